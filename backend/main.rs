mod allocator;

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: allocator::Allocator = allocator::Allocator::new();

fn main() -> ExitCode {
    client::run().unwrap_or_else(portal)
}

fn portal() -> ExitCode {
    gpuport::cli::run().unwrap_or_else(|error| {
        eprintln!("gpuport: {error:#}");
        ExitCode::FAILURE
    })
}
