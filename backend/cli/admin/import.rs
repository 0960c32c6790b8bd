//! The part of `import-sacct` that reads the file. Nothing is sent to the portal until every row has been found sound.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use chrono_tz::Tz;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use scheduler_bridge::host::DataDir;
use scheduler_bridge::slurm::export::{Export, Pass, Row, Zone};
use scheduler_bridge::units::grouped;
use serde::{Deserialize, Serialize};

use super::Command;
use super::socket::Portal;
use crate::cli::adopt::SITE_FILE;
use crate::history::Spool;

/// Reading stops after so many bad rows.
const FAULTS: usize = 20;

#[derive(clap::Args, Serialize, Deserialize)]
pub struct Options {
    /// Or - for standard input
    #[serde(skip)]
    file: PathBuf,
    #[arg(skip)]
    pub name: String,
    /// That of the file's times [default: the site's]
    #[arg(long, value_name = "TZ", value_parser = super::zone)]
    timezone: Option<Tz>,
    /// Which is meant by a time in the hour that comes twice, where a file without ElapsedRaw leaves that open
    #[arg(long, value_parser = ["first", "second"])]
    repeated_hour: Option<String>,
}

/// It is drawn only on a terminal.
fn bar(what: &'static str, bytes: Option<u64>) -> Result<ProgressBar> {
    let template = if bytes.is_some() { "{msg:9} {wide_bar} {percent:>3}%, {eta} left" } else { "{msg:9} {bytes}" };
    let bar = bytes.map_or_else(ProgressBar::no_length, ProgressBar::new).with_finish(ProgressFinish::AndClear);
    Ok(bar.with_style(ProgressStyle::with_template(template)?).with_message(what))
}

/// Returns how many jobs have not ended.
fn check(export: Export, spool: &mut Spool) -> Result<u64> {
    let (mut faults, mut unfinished) = (Vec::new(), 0);
    for row in export {
        match row? {
            Row::Jobs(records) => {
                records.iter().try_for_each(|record| spool.push(record)).context("cannot keep its rows")?
            }
            Row::Unfinished => unfinished += 1,
            Row::Other => {}
            Row::Bad { .. } if faults.len() == FAULTS => bail!("{}\nand more", faults.join("\n")),
            Row::Bad { line, cause } => faults.push(format!("line {line}: {}", client::printable(&cause))),
        }
    }
    ensure!(faults.is_empty(), faults.join("\n"));
    Ok(unfinished)
}

/// A folder that is not there is made, as by the first start. Returns the text of its site file.
fn found(path: &Path) -> Result<Option<String>> {
    if DataDir::is_one(path).unwrap_or(true) {
        return Ok(None);
    }
    let (data_dir, file) = (DataDir::claim(path)?, path.join(SITE_FILE));
    let (site, text) = crate::cli::load_site(file.to_str().filter(|_| file.exists()))?;
    data_dir.lay_out(site.scheduler).with_context(|| format!("cannot use the data folder {}", path.display()))?;
    Ok(Some(text))
}

pub fn run(path: &Path, mut options: Options) -> Result<String> {
    options.name = options.file.display().to_string();
    let (file, bytes): (Box<dyn Read>, _) = match options.name.as_str() {
        "-" => (Box::new(io::stdin()), None),
        name => {
            let file = File::open(&options.file).with_context(|| format!("cannot open {name}"))?;
            let bytes = file.metadata()?.len();
            (Box::new(file), Some(bytes).filter(|bytes| *bytes > 0))
        }
    };
    let portal = Portal::reach(path, found(path)?.as_deref())?;
    let (usual, has_history): (Tz, bool) = serde_json::from_str(&portal.ask(&Command::Zone, [])?)?;
    let zone = options.timezone.unwrap_or(usual);
    let pass = options.repeated_hour.as_deref().map(|pass| if pass == "first" { Pass::First } else { Pass::Second });
    let (mut spool, file) = (Spool::new(&portal.scratch())?, bar("Checking", bytes)?.wrap_read(file));
    let checked = Export::open(file, Zone { zone, pass })
        .map_err(anyhow::Error::msg)
        .and_then(|export| check(export, &mut spool));
    let mut send = |what, command| {
        let (pieces, bar) = (spool.pieces()?, bar(what, Some(spool.bytes))?);
        let pieces = pieces.inspect(|piece| bar.inc(piece.as_ref().map_or(0, Vec::len) as u64));
        portal.ask(&command, pieces.chain([Ok(Vec::new())]))
    };
    let checked = checked.and_then(|unfinished| {
        has_history.then(|| send("Comparing", Command::CheckZone)).transpose().map(|_| unfinished)
    });
    let unfinished = checked.map_err(|cause| anyhow!("nothing was imported from {}:\n{cause:#}", options.name))?;
    let done = send("Importing", Command::ImportSacct(options))?;
    let left = (unfinished > 0).then(|| format!(" Not ended, so passed over: {}.", grouped(unfinished)));
    Ok(format!("{done}{} Times were read as {zone}.", left.unwrap_or_default()))
}
