use std::process::ExitCode;

/// glibc's allocator keeps the 19 MiB of each password hash, and the server would grow by that at each login.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    gpuport::cli::run().unwrap_or_else(|error| {
        eprintln!("gpuport: {error:#}");
        ExitCode::FAILURE
    })
}
