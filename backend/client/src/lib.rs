//! Slurm's commands. They are a crate of their own so that their code lies together in the program: each further part
//! of its file that a command touches costs as much as a hundredth of a submission.

mod api;
mod sbatch;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result};
use scheduler_bridge::script;

pub const LOCAL_HOSTS: [&str; 3] = ["localhost", "127.0.0.1", "[::1]"];

/// The exit code, or nothing if the program was called for something else.
pub fn run() -> Option<u8> {
    let words: Vec<_> = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    let (name, words) = words.split_first().filter(|(name, _)| *name == "sbatch")?;
    Some(sbatch::run(words).unwrap_or_else(|error| complain(name, error)))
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
