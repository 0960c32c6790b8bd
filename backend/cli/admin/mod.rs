//! `gpuport admin`: its commands and their options.

mod archive;
mod backup;
mod import;
mod perform;
mod restore;
mod setup;
mod socket;

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use chrono_tz::Tz;
use serde::{Deserialize, Serialize};
use socket::{Portal, ask_apart};
pub use socket::{bind, listen};

use crate::config::{self, Config};
use crate::operation::doctor::SiteFile;
use crate::spreadsheet::Format;
use crate::web::https::Pem;

/// How the portal last wrote its mail and its links, for commands to do likewise while it is down.
pub const POST_SETTING: &str = "post";
/// Likewise, the text of its site file.
pub const SITE_SETTING: &str = "site";
/// Where that came from. Empty if there was none.
pub const SOURCE_SETTING: &str = "site_source";

#[derive(clap::Args)]
pub struct Options {
    /// The portal's data folder [default: as for serve]
    #[arg(long, value_name = "DIR", global = true)]
    data_dir: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand, Serialize, Deserialize)]
enum Command {
    /// Set the portal's address, HTTPS and mail
    Setup(setup::Options),
    /// Print a new link that makes the first admin
    SetupLink,
    /// Check the site file, sandbox, GPUs, mail, disk and scheduler, each with its fix; exit with 1 if something must be mended
    Doctor {
        #[arg(skip)]
        site: SiteFile,
    },
    /// Send a mail at once, and say what the server answers
    TestMail { address: String },
    /// Put the site file, and a renewed certificate, in force without a restart
    Reload,
    /// Show a text on every page. An empty one takes it away
    Announce { text: String },
    /// Write the database, the settings and the managed homes to a tar archive, while the portal runs or not
    Backup(backup::Options),
    /// Put a backup in the data folder. The portal must be stopped, and then starts with jobs and mail paused
    Restore { file: PathBuf },
    /// End a pause that a restore has made
    Resume {
        #[arg(value_parser = ["jobs", "mail"], required = true)]
        what: Vec<String>,
    },
    /// Copies the database to a file beside it, and prints the site file in force.
    #[command(hide = true)]
    Snapshot { name: String },
    #[command(hide = true)]
    SiteSource,
    #[command(skip)]
    Replace { site: String, pem: Option<Pem> },
    /// Print a new API token for a user
    Token {
        user: String,
        /// What it may do
        #[arg(long, default_value = "read,jobs,files,manage,admin")]
        scopes: String,
        /// How long it lasts, up to 366
        #[arg(long, default_value = crate::accounts::tokens::USUAL_DAYS)]
        days: String,
    },
    /// Print a link with which a user chooses a new password
    ResetLink { user: String },
    /// Let a locked-out admin back in: reactivate them, turn two-step login off, and print a reset link
    Recover {
        user: String,
        /// Also if the user is no admin yet
        #[arg(long)]
        make_admin: bool,
    },
    /// Print a new token with which sshd's AuthorizedKeysCommand fetches keys; the earlier one stops working
    SshToken,
    /// Print the network exceptions in force as an nftables file
    Nftables,
    /// Print a new token with which Prometheus reads /metrics, in place of the last one
    MetricsToken,
    /// Check balances, attempts and totals against the ledger
    Verify {
        /// First work the totals and the index of jobs out anew. The portal takes no job meanwhile
        #[arg(long)]
        rebuild: bool,
    },
    /// Import the jobs in a file that `sacct -P` wrote. What is on record already is passed over
    ImportSacct(import::Options),
    /// Print GPU-hours and all other figures, grouped and filtered
    Usage(Usage),
    /// The site's zone, and whether a file's must be checked.
    #[command(skip)]
    Zone,
    #[command(skip)]
    CheckZone,
    /// Draft the site file from a Slurm cluster, and import its accounts, users and history. It changes nothing in Slurm
    AdoptSlurm {
        /// The first day of history, as YYYY-MM-DD [default: a year ago]
        #[arg(long, value_name = "DATE")]
        since: Option<chrono::NaiveDate>,
    },
}

#[derive(clap::Args, Serialize, Deserialize)]
struct Usage {
    /// Any of project, user, gpu_type, partition and qos, and one of day, week and month, between commas
    #[arg(long, default_value = "project")]
    by: String,
    /// The first day, as YYYY-MM-DD [default: 29 days before the last]
    #[arg(long, value_name = "DATE")]
    from: Option<String>,
    /// The last day, which counts too [default: today]
    #[arg(long, value_name = "DATE")]
    to: Option<String>,
    #[arg(long)]
    project: Option<String>,
    #[arg(long)]
    user: Option<String>,
    #[arg(long, value_name = "TYPE")]
    gpu_type: Option<String>,
    #[arg(long)]
    partition: Option<String>,
    #[arg(long)]
    qos: Option<String>,
    /// Where days begin. Any but the site's takes a reading of every job [default: the site's]
    #[arg(long, value_name = "TZ", value_parser = zone)]
    timezone: Option<Tz>,
    #[arg(long, value_enum, default_value = "csv")]
    format: Format,
}

fn zone(name: &str) -> Result<Tz, &'static str> {
    let known = chrono_tz::TZ_VARIANTS.into_iter().find(|zone| zone.name().eq_ignore_ascii_case(name.trim()));
    known.ok_or("give a time zone's name, such as Europe/Paris or UTC")
}

/// The site file that the portal was last started with, or else the one that it keeps.
fn site_file(data_dir: &Path) -> anyhow::Result<Option<String>> {
    let source = ask_apart(data_dir, &["site-source"])?;
    Ok(source.lines().next().map(String::from).or_else(|| super::kept_site(data_dir)))
}

fn doctor(data_dir: &Path) -> anyhow::Result<String> {
    let name = site_file(data_dir)?;
    let site = SiteFile { fault: super::load_site(name.as_deref()).err().map(|fault| format!("{fault:#}")), name };
    Portal::reach(data_dir, None)?.ask(&Command::Doctor { site }, [])
}

/// The files are read here, since the server may not read them.
fn reload(data_dir: &Path) -> anyhow::Result<String> {
    let (site, settings) = (super::load_site(site_file(data_dir)?.as_deref())?.1, data_dir.join(config::FILE));
    let https = Config::parse(&std::fs::read_to_string(&settings)?, &settings)?.https;
    let pem = https.map(|https| https.given(data_dir)).transpose()?.flatten();
    Portal::reach(data_dir, None)?.ask(&Command::Replace { site, pem }, [])
}

pub fn run(Options { data_dir, command }: Options) -> anyhow::Result<()> {
    let path = data_dir.map_or_else(|| super::default_data_dir("gpuport"), Ok)?;
    let said = match command {
        Command::Setup(options) => setup::run(&path, options)?,
        Command::Backup(options) => backup::run(&path, options)?,
        Command::Restore { file } => restore::run(&path, &file)?,
        Command::Doctor { .. } => doctor(&path)?,
        Command::Reload => reload(&path).context("the old rules stay in force")?,
        Command::ImportSacct(options) => import::run(&path, options)?,
        Command::AdoptSlurm { .. } => {
            let (site, next) = super::adopt::prepare(&path)?;
            Portal::reach(&path, Some(&site))?.ask(&command, [])? + "\n" + &next
        }
        _ => {
            let is_binary = matches!(command, Command::Usage(Usage { format: Format::Xlsx, .. }));
            ensure!(!is_binary || !std::io::stdout().is_terminal(), "send the workbook to a file, with > usage.xlsx");
            Portal::reach(&path, None)?.ask(&command, [])?
        }
    };
    if !said.is_empty() {
        println!("{said}");
    }
    Ok(())
}
