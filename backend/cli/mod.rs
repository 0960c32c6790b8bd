//! The command line.

mod admin;
mod check;
mod client;
mod sbatch;
mod serve;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use scheduler_bridge::embedded::steps;
use scheduler_bridge::host;
use scheduler_bridge::script;
use scheduler_bridge::site::Site;

use crate::demo;

/// A web portal for GPU servers and clusters
#[derive(Parser)]
#[command(name = "gpuport", version)]
enum Command {
    /// Run the portal
    Serve(serve::Options),
    /// Run the portal on a data folder of its own, filled with invented history
    Demo {
        #[command(flatten)]
        options: serve::Options,
        #[command(flatten)]
        size: demo::Size,
    },
    /// Judge a batch script against a site's rules, with no server
    Check(check::Options),
    /// Submit a batch script with sbatch's options, to the portal in GPUPORT_URL with the token in GPUPORT_TOKEN
    Sbatch,
    /// Act on a portal's data, whether or not it is running
    Admin(admin::Options),
    /// Run a built-in workload
    #[command(subcommand)]
    Kernel(kernels::Kernel),
}

pub fn run() -> Result<ExitCode> {
    let mut words: Vec<_> = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    // Slurm's commands read their own options. Inside a job, the program also stands under the first two names.
    words.iter_mut().take(1).for_each(|path| *path = path.rsplit('/').next().unwrap_or_default().into());
    match words.as_slice() {
        [name, rest @ ..] if name == "srun" => return Ok(as_in_slurm(name, steps::srun(rest))),
        [name, rest @ ..] if name == "scontrol" => return Ok(as_in_slurm(name, steps::scontrol(rest))),
        [_, name, rest @ ..] if name == "sbatch" => return Ok(as_in_slurm(name, sbatch::run(rest))),
        // Every supervisor is a copy of this process, so it is kept small.
        [_, name] if name == "helper" => return Ok(host::serve_helper().map(|()| ExitCode::SUCCESS)?),
        _ => {}
    }
    let command = Command::parse();
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    match command {
        Command::Serve(options) => serve::run(options, None)?,
        Command::Demo { options, size } => serve::run(options, Some(size))?,
        Command::Check(options) => return check::run(options),
        Command::Sbatch => return sbatch::run(&[]),
        Command::Admin(options) => admin::run(options)?,
        Command::Kernel(kernel) => kernel.run()?,
    }
    Ok(ExitCode::SUCCESS)
}

/// `/var/lib/NAME` for root, and `~/.local/share/NAME` for anyone else.
fn default_data_dir(name: &str) -> Result<PathBuf> {
    if rustix::process::geteuid().is_root() {
        return Ok(PathBuf::from("/var/lib").join(name));
    }
    let shared = std::env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let shared = shared.or_else(|| Some(std::env::home_dir()?.join(".local/share")));
    Ok(shared.context("there is no home folder; give --data-dir")?.join(name))
}

/// At most one byte more than a script may have, which is enough for its own rule to refuse it. `-` is standard input.
fn read_script(path: &Path) -> Result<Vec<u8>> {
    let source = match path.as_os_str() == "-" {
        true => Ok(Box::new(io::stdin()) as Box<dyn Read>),
        false => File::open(path).map(|file| Box::new(file) as _),
    };
    let mut bytes = Vec::new();
    let read = source.and_then(|source| source.take(script::MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {}", path.display())).map(|_| bytes)
}

/// Reports a failure as Slurm's commands do.
fn as_in_slurm(command: &str, outcome: Result<ExitCode, impl std::fmt::Display>) -> ExitCode {
    outcome.unwrap_or_else(|error| {
        eprintln!("{command}: error: {}", printable(&format!("{error:#}")));
        ExitCode::FAILURE
    })
}

/// A message may quote a script, which must not be able to drive the terminal.
fn printable(message: &str) -> String {
    message.replace(char::is_control, " ")
}

/// A site that names no time zone is in the machine's.
fn load_site(name_or_path: Option<&str>) -> Result<Site> {
    let mut site =
        name_or_path.map(|name| Site::load(name).with_context(|| name.to_owned())).transpose()?.unwrap_or_default();
    site.timezone = site.timezone.or_else(|| iana_time_zone::get_timezone().ok()?.parse().ok());
    Ok(site)
}
