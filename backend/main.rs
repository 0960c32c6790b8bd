mod allocator;

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: allocator::Allocator = allocator::Allocator::new();

/// Setting up mimalloc and Rust's runtime, and taking them down, is a tenth of a submission, which needs neither. So the
/// loader calls this before them, just after the standard library has taken the arguments, which has priority 99.
#[expect(unsafe_code)]
#[used]
// SAFETY: the section holds pointers to functions of this type.
#[unsafe(link_section = ".init_array.00100")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn slurms_commands() {
        if let Some(code) = client::run() {
            // SAFETY: all that it printed were whole lines, which are written at once.
            unsafe { libc::_exit(code.into()) }
        }
    }
    slurms_commands
};

fn main() -> ExitCode {
    gpuport::cli::run().unwrap_or_else(|error| {
        eprintln!("gpuport: {error:#}");
        ExitCode::FAILURE
    })
}
