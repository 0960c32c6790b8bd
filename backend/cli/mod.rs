//! The command line.

mod admin;
mod adopt;
mod check;
mod serve;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use scheduler_bridge::embedded::steps;
use scheduler_bridge::host;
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
    let words: Vec<_> = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    let step =
        |name, outcome: Result<ExitCode, _>| outcome.unwrap_or_else(|error| client::complain(name, error).into());
    // Inside a job, the program also stands under two of Slurm's names.
    match words.split_first().and_then(|(path, rest)| Some((path.rsplit('/').next()?, rest))) {
        Some((name @ "srun", rest)) => return Ok(step(name, steps::srun(rest))),
        Some((name @ "scontrol", rest)) => return Ok(step(name, steps::scontrol(rest))),
        // Every supervisor is a copy of this process, so it is kept small.
        Some((_, [name])) if name == "helper" => return Ok(host::serve_helper().map(|()| ExitCode::SUCCESS)?),
        _ => {}
    }
    let command = Command::parse();
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    match command {
        Command::Serve(options) => serve::run(options, None)?,
        Command::Demo { options, size } => serve::run(options, Some(size))?,
        Command::Check(options) => return check::run(options),
        Command::Sbatch => unreachable!("Slurm's commands are run before main"),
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

/// A site that names no time zone is in the machine's.
fn parse_site(text: &str) -> Result<Site> {
    let mut site = Site::parse(text)?;
    site.timezone = site.timezone.or_else(|| iana_time_zone::get_timezone().ok()?.parse().ok());
    Ok(site)
}

/// With its text.
fn load_site(name_or_path: Option<&str>) -> Result<(Site, String)> {
    let load = || {
        let text = name_or_path.map(Site::text).transpose()?.unwrap_or_default();
        anyhow::Ok((parse_site(&text)?, text))
    };
    load().with_context(|| name_or_path.unwrap_or_default().to_owned())
}
