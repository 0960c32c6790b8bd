use std::process::ExitCode;

fn main() -> ExitCode {
    gpuport::cli::run().unwrap_or_else(|error| {
        eprintln!("gpuport: {error:#}");
        ExitCode::FAILURE
    })
}
