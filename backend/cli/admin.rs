//! `gpuport admin`. A command goes through the running server's socket, or takes the folder's lock if it is down.
//! Either way the same function carries it out. Only those who can open the data folder can reach the socket.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use scheduler_bridge::host::{DataDir, StartError};
use scheduler_bridge::site::Site;
use serde::{Deserialize, Serialize};
use sqlx::Connection;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixListener;

use crate::accounts::{self, Actor, ssh_keys, standing, store, tokens};
use crate::app::App;
use crate::db::{Db, settings};
use crate::error::{Error, Result};
use crate::exceptions::nftables;
use crate::mail::Post;
use crate::projects::ledger;
use crate::usage::totals;
use crate::{clock, slurm};

/// How the portal last wrote its mail and its links, for commands to do likewise while it is down.
pub const POST_SETTING: &str = "post";
/// Likewise, the text of its site file.
pub const SITE_SETTING: &str = "site";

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
    /// Print a new API token for a user
    Token { user: String },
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
    /// Check balances, attempts and totals against the ledger
    Verify,
    /// Draft the site file from a Slurm cluster, and import its accounts, users and history. It changes nothing in Slurm
    AdoptSlurm {
        /// The first day of history, as YYYY-MM-DD [default: a year ago]
        #[arg(long, value_name = "DATE")]
        since: Option<chrono::NaiveDate>,
    },
    /// Say what is missing or unsafe about the Slurm cluster; exit with 1 if something must be mended
    Doctor,
}

/// What to print: the result, or why there is none.
type Answer = std::result::Result<String, String>;

async fn cluster(db: &Db) -> Result<Site> {
    let site = super::parse_site(&settings::get(&mut *db.read().await?, SITE_SETTING).await?.unwrap_or_default())?;
    let refusal =
        || Error::invalid("", "this portal has the embedded executor, and the command is for one in front of Slurm");
    Some(site).filter(Site::is_slurm).ok_or_else(refusal)
}

async fn perform(db: &Db, command: Command, now: i64) -> Result<String> {
    let (operator, post) = (Actor::operator(), settings::get(&mut *db.read().await?, POST_SETTING).await?);
    let post = &post.map_or_else(|| Ok(Post::default()), |post| serde_json::from_str(&post))?;
    match command {
        Command::Token { user } => {
            let user = store::active(&mut *db.read().await?, "", &user).await?;
            tokens::create(db, post, &operator, user.id(), "Made with gpuport admin", now).await
        }
        Command::ResetLink { user } => accounts::admin::reset_link(db, post, &operator, &user, now).await,
        Command::Recover { user, make_admin } => standing::recover(db, post, &operator, &user, make_admin, now).await,
        Command::SshToken => ssh_keys::new_token(db, &operator, now).await,
        Command::Nftables => nftables::file(db, &operator, now).await,
        Command::AdoptSlurm { since } => slurm::adopt::import(db, &operator, &cluster(db).await?, since, now).await,
        Command::Doctor => slurm::adopt::doctor(&operator, &cluster(db).await?).await,
        Command::Verify => {
            let mut reader = db.read().await?;
            let mut snapshot = reader.begin().await?;
            let wrong =
                [ledger::discrepancies(&mut snapshot).await?, totals::discrepancies(&mut snapshot).await?].concat();
            match wrong.is_empty() {
                true => Ok("Balances, attempts and totals agree with the ledger.".into()),
                false => Err(Error::invalid("", wrong.join("\n"))),
            }
        }
    }
}

async fn answer(db: &Db, command: Command) -> Answer {
    perform(db, command, clock::now()).await.map_err(|error| format!("{error:#}"))
}

/// A socket's path may be only 107 bytes long, so it is reached through a handle on its folder.
fn with_socket<T>(data_dir: &Path, work: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let folder = File::open(DataDir::state_in(data_dir))?;
    work(Path::new(&format!("/proc/self/fd/{}/admin.sock", folder.as_raw_fd())))
}

pub fn bind(data_dir: &Path) -> io::Result<UnixListener> {
    with_socket(data_dir, |path| {
        let _ = std::fs::remove_file(path);
        UnixListener::bind(path)
    })
}

pub async fn listen(app: App, listener: UnixListener) {
    loop {
        let Ok((mut stream, _)) = listener.accept().await else {
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            continue;
        };
        let app = app.clone();
        tokio::spawn(async move {
            let mut question = Vec::new();
            (&mut stream).take(1 << 16).read_to_end(&mut question).await?;
            let answer = answer(&app.db, serde_json::from_slice(&question)?).await;
            stream.write_all(&serde_json::to_vec(&answer)?).await
        });
    }
}

fn ask_server(data_dir: &Path, command: &Command) -> io::Result<Answer> {
    let mut stream = with_socket(data_dir, |path| std::os::unix::net::UnixStream::connect(path))?;
    stream.write_all(&serde_json::to_vec(command)?)?;
    stream.shutdown(std::net::Shutdown::Write)?;
    Ok(serde_json::from_reader(io::BufReader::new(stream))?)
}

pub fn run(Options { data_dir, command }: Options) -> anyhow::Result<()> {
    let path = data_dir.map_or_else(|| super::default_data_dir("gpuport"), Ok)?;
    let adopted = matches!(command, Command::AdoptSlurm { .. }).then(|| super::adopt::prepare(&path)).transpose()?;
    match DataDir::is_one(&path) {
        Ok(true) => {}
        Ok(false) => bail!("{} holds no gpuport data; give the portal's folder with --data-dir", path.display()),
        Err(cause) => bail!("cannot open {} ({cause}); run this as the user who starts gpuport", path.display()),
    }
    let answer = match DataDir::lock(&path) {
        Err(StartError::Locked(_)) => {
            ask_server(&path, &command).context("the portal does not answer yet; try again")?
        }
        locked => {
            let data_dir = locked?;
            data_dir.act_as_server()?;
            let offline = async {
                let db = Db::open(&DataDir::state_in(data_dir.path())).await?;
                if let Some((site, _)) = &adopted {
                    let mut tx = db.write().await?;
                    settings::set(&mut tx, SITE_SETTING, site).await?;
                    tx.commit().await?;
                }
                anyhow::Ok(answer(&db, command).await)
            };
            tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(offline)?
        }
    };
    println!("{}", answer.map_err(anyhow::Error::msg)?);
    adopted.into_iter().for_each(|(_, next)| println!("{next}"));
    Ok(())
}
