//! The command line.

mod admin;
mod adopt;
mod check;
mod kernel;
mod serve;
mod shell;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser};
use scheduler_bridge::embedded::steps;
use scheduler_bridge::host;
use scheduler_bridge::site::Site;

pub(crate) use admin::SITE_SETTING;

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
    /// Store a token, with which the commands below call a portal
    Login(client::login::Options),
    /// Revoke the stored token
    Logout {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Copy files to or from the portal
    Cp(client::copy::Options),
    /// Print a job's output
    Logs(client::logs::Options),
    /// Submit a batch script
    Sbatch,
    /// Run a command in a job, with your terminal
    Srun,
    #[command(flatten)]
    Slurm(crate::commands::Command),
    /// Make links in a folder, through which this program answers to Slurm's names
    Links { folder: PathBuf },
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the manual's pages into a folder
    #[command(hide = true)]
    Manual { folder: PathBuf },
    /// Act on a portal's data, whether or not it is running
    Admin(admin::Options),
    /// Run a built-in workload
    Kernel(kernel::Options),
}

pub fn run() -> Result<ExitCode> {
    let words: Vec<_> = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    let step =
        |name, outcome: Result<ExitCode, _>| outcome.unwrap_or_else(|error| client::complain(name, error).into());
    if std::env::var_os("SLURM_JOB_ID").is_some() {
        scheduler_bridge::embedded::allow_huge_pages();
    }
    // Inside a job, the program also stands under two of Slurm's names.
    match words.split_first().and_then(|(path, rest)| Some((path.rsplit('/').next()?, rest))) {
        Some((name @ "srun", rest)) => return Ok(step(name, steps::srun(rest))),
        Some((name @ "scontrol", rest)) => return Ok(step(name, steps::scontrol(rest))),
        // Every supervisor is a copy of this process, so it is kept small.
        Some((_, [name])) if name == "helper" => return Ok(host::serve_helper().map(|()| ExitCode::SUCCESS)?),
        Some((_, [name])) if name == "attend" => return Ok(scheduler_bridge::terminal::in_job()?),
        _ => {}
    }
    let command = Command::parse();
    // A full disk must not turn a line of the log into a panic.
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    if std::io::stderr().is_terminal() {
        log.init()
    } else {
        log.json().flatten_event(true).init()
    }
    match command {
        Command::Serve(options) => serve::run(options, None)?,
        Command::Demo { options, size } => serve::run(options, Some(size))?,
        Command::Check(options) => return check::run(options),
        Command::Login(options) => client::login::log_in(options)?,
        Command::Logout { json } => client::login::log_out(json)?,
        Command::Cp(options) => client::copy::run(options)?,
        Command::Logs(options) => client::logs::run(options)?,
        Command::Links { folder } => shell::link(&folder)?,
        Command::Completions { shell } => shell::complete(shell, Command::command()),
        Command::Manual { folder } => clap_mangen::generate_to(Command::command(), folder)?,
        Command::Sbatch | Command::Srun | Command::Slurm(_) => unreachable!("Slurm's commands are run before main"),
        Command::Admin(options) => admin::run(options)?,
        Command::Kernel(options) => return kernel::run(options),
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
pub(crate) fn parse_site(text: &str) -> Result<Site> {
    let mut site = Site::parse(text)?;
    site.timezone = site.timezone.or_else(|| iana_time_zone::get_timezone().ok()?.parse().ok());
    Ok(site)
}

/// The site file in a data folder, if it has one.
fn kept_site(data_dir: &std::path::Path) -> Option<String> {
    Some(data_dir.join(adopt::SITE_FILE)).filter(|file| file.exists()).map(|file| file.display().to_string())
}

/// With its text.
fn load_site(name_or_path: Option<&str>) -> Result<(Site, String)> {
    let load = || {
        let text = name_or_path.map(Site::text).transpose()?.unwrap_or_default();
        anyhow::Ok((parse_site(&text)?, text))
    };
    load().with_context(|| name_or_path.unwrap_or_default().to_owned())
}
