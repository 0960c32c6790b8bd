//! `gpuport cp`. A file gets its name only when it is whole, and a transfer that breaks goes on where it was.

mod fetch;
mod send;

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use scheduler_bridge::host::shown;
use serde_json::{Value, json};

use crate::api::{Client, Refusal, is_final, pause};

/// With no progress, for about a minute.
const TRIES: u32 = 24;

#[derive(clap::Args)]
#[command(
    after_help = "A path on the portal starts with a colon: :data/a.csv is in your home, and :/projects/NAME/a.csv in a \
    project's folder.\nID: stands for the files that a job wrote, and ID:a.csv for one of them. The target - is standard output."
)]
pub struct Options {
    /// The sources, and then where they go
    #[arg(required = true, num_args = 2.., value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Copy folders too
    #[arg(short, short_alias = 'R', long)]
    recursive: bool,
    /// Print the counts as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) struct Transfer {
    pub client: Client,
    recursive: bool,
    pub bar: ProgressBar,
    files: AtomicU64,
}

/// The job, which may be none, and the path.
fn remote(path: &Path) -> Option<(String, String)> {
    let text = shown(path);
    let (job, path) =
        text.split_once(':').filter(|(job, _)| job.bytes().all(|byte| byte.is_ascii_digit() || byte == b'_'))?;
    let whole = if job.is_empty() && !path.starts_with(['/', '~']) { format!("home/{path}") } else { path.into() };
    Some((job.into(), whole))
}

pub(crate) fn encoded(path: &str) -> impl std::fmt::Display {
    utf8_percent_encode(path, NON_ALPHANUMERIC)
}

/// Tries again while the connection is at fault. `step` says how far it has come.
fn persist<T>(bar: &ProgressBar, mut step: impl FnMut(&mut u64) -> Result<T>) -> Result<T> {
    let (mut tries, mut reached) = (0, 0);
    loop {
        let before = reached;
        match step(&mut reached) {
            Err(error) if !is_final(&error) && !error.is::<Local>() && tries < TRIES => {
                tries = if reached > before { 1 } else { tries + 1 };
                bar.set_message("reconnecting");
                pause(tries);
            }
            outcome => return outcome.inspect(|_| bar.set_message("")),
        }
    }
}

/// Marks an error as this machine's own.
#[derive(Debug)]
struct Local(PathBuf);

impl std::fmt::Display for Local {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.display().fmt(out)
    }
}

impl Transfer {
    pub fn new(recursive: bool) -> Result<Self> {
        let style = ProgressStyle::with_template("{bytes} of {total_bytes}, {bytes_per_sec} {wide_bar} {msg}")?;
        Ok(Self {
            client: Client::from_environment(true)?,
            recursive,
            bar: ProgressBar::new(0).with_style(style),
            files: 0.into(),
        })
    }

    /// Nothing if nothing is there.
    fn look(&self, path: &str) -> Result<Option<Value>> {
        match self.client.ask(&format!("/items/{}", encoded(path)), None) {
            Err(error) if error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.status == 404) => Ok(None),
            other => other.map(Some),
        }
    }
}

pub fn run(Options { paths, recursive, json }: Options) -> Result<()> {
    let (target, sources) = paths.split_last().context("give a source and a target")?;
    let transfer = Transfer::new(recursive)?;
    match (Vec::from_iter(sources.iter().filter_map(|source| remote(source))), remote(target)) {
        (far, Some((job, path))) if far.is_empty() && job.is_empty() => transfer.send(sources, &path)?,
        (far, None) if far.len() == sources.len() => {
            ensure!(
                far.len() == 1 || target.is_dir() || shown(target).ends_with('/'),
                "for several sources, the target must be a folder"
            );
            far.into_iter().try_for_each(|source| transfer.fetch(source, target))?
        }
        _ => bail!("either the sources or the target must be on the portal, as in :data/a.csv"),
    }
    transfer.bar.finish_and_clear();
    if json {
        println!("{}", json!({ "files": transfer.files.into_inner(), "bytes": transfer.bar.position() }));
    }
    Ok(())
}
