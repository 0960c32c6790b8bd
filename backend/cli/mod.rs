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
    #[command(disable_help_flag = true)]
    Sbatch {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        words: Vec<String>,
    },
    /// Act on a portal's data, whether or not it is running
    Admin(admin::Options),
    /// Run a built-in workload
    #[command(subcommand)]
    Kernel(kernels::Kernel),
    #[command(hide = true)]
    Helper,
}

pub fn run() -> Result<ExitCode> {
    // Inside a job, the program also stands under these two names.
    let words = || std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect::<Vec<_>>();
    match PathBuf::from(std::env::args_os().next().unwrap_or_default()).file_name().and_then(|name| name.to_str()) {
        Some("srun") => return Ok(as_in_slurm("srun", steps::srun(&words()))),
        Some("scontrol") => return Ok(as_in_slurm("scontrol", steps::scontrol(&words()))),
        _ => {}
    }
    let command = Command::parse();
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    match command {
        Command::Serve(options) => serve::run(options, None)?,
        Command::Demo { options, size } => serve::run(options, Some(size))?,
        Command::Check(options) => return check::run(options),
        Command::Sbatch { words } => return Ok(as_in_slurm("sbatch", sbatch::run(&words))),
        Command::Admin(options) => admin::run(options)?,
        Command::Kernel(kernel) => kernel.run()?,
        Command::Helper => host::serve_helper()?,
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
