//! Slurm's commands, and a user's others. They are a crate of their own so that their code lies together in the program: each further part
//! of its file that a command touches costs as much as a hundredth of a submission.

mod api;
pub mod copy;
pub mod login;
pub mod logs;
pub mod offload;
mod relay;
mod sbatch;
mod srun;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result};
use scheduler_bridge::script;

pub const LOCAL_HOSTS: [&str; 3] = ["localhost", "127.0.0.1", "[::1]"];

pub const SLURMS: [&str; 7] = ["sbatch", "srun", "squeue", "sacct", "scancel", "sinfo", "scontrol"];

/// Runs one of Slurm's commands, by the program's own name or its first word. Returns the exit code, or nothing if the
/// program was called for something else.
pub fn run() -> Option<u8> {
    let words: Vec<_> = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    let (own, rest) = words.split_first().and_then(|(path, rest)| Some((path.rsplit('/').next()?, rest)))?;
    let (name, words) = match rest.split_first() {
        // Inside one of the embedded executor's jobs, these two act on that job.
        _ if ["srun", "scontrol"].contains(&own) && std::env::var_os("GPUPORT_SIMULATED").is_some() => return None,
        _ if SLURMS.contains(&own) => (own, rest),
        Some((name, words)) if SLURMS.contains(&name.as_str()) => (name.as_str(), words),
        _ => return None,
    };
    let outcome = match name {
        _ if matches!(words, [only] if only == "--version" || only == "-V") => {
            println!("gpuport {}", env!("CARGO_PKG_VERSION"));
            Ok(0)
        }
        "sbatch" => sbatch::run(words),
        "srun" => srun::run(words),
        _ => relay::run(name, words),
    };
    Some(outcome.unwrap_or_else(|error| complain(name, error)))
}

/// At most one byte more than a script may have, which is enough for its own rule to refuse it. `-` is standard input.
pub fn read_script(path: &Path) -> Result<Vec<u8>> {
    let source = match path.as_os_str() == "-" {
        true => Ok(Box::new(io::stdin()) as Box<dyn Read>),
        false => File::open(path).map(|file| Box::new(file) as _),
    };
    let mut bytes = Vec::new();
    let read = source.and_then(|source| source.take(script::MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {}", path.display())).map(|_| bytes)
}

/// Reports a failure as Slurm's commands do, and returns their exit code.
pub fn complain(command: &str, error: impl std::fmt::Display) -> u8 {
    eprintln!("{command}: error: {}", printable(&format!("{error:#}")));
    1
}

/// A message may quote a script, which must not be able to drive the terminal.
pub fn printable(message: &str) -> String {
    message.replace(char::is_control, " ")
}

/// Makes it the default too, which the HTTP clients need.
pub fn prepare_tls() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    #[expect(deprecated, reason = "mail and LDAP use ring, and the other choice is a second, large library")]
    let provider = rustls::crypto::ring::default_provider();
    let _ = provider.clone().install_default();
    provider.into()
}
