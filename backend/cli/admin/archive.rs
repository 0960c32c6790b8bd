//! Backups are plain tar archives, written and read by GNU tar, which keeps owners, holes and links, and follows none.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use scheduler_bridge::site::Engine;
use serde::{Deserialize, Serialize};

pub const MANIFEST: &str = "backup.json";
/// Each holds a folder for each id, and may be a link or a mount point.
pub const FOLDERS: [&str; 2] = ["homes", "projects"];
const SHOWN: usize = 10;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub taken_at: i64,
    pub engine: Engine,
    pub has_homes: bool,
    /// Whose portal it was.
    pub uid: u32,
}

impl Manifest {
    pub fn contents(&self) -> &'static str {
        match (self.has_homes, self.engine) {
            (true, _) => {
                "the database, the settings, the managed homes and the projects' folders, but no linked account's home"
            }
            (false, Engine::Slurm) => {
                "the database and the settings. Users' files are the cluster's, and are not in it"
            }
            (false, Engine::Embedded) => {
                "the database and the settings, but NOT the managed homes or the projects' folders"
            }
        }
    }
}

pub fn names_in(folder: &Path) -> Result<Vec<String>> {
    Ok(fs::read_dir(folder)?.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect())
}

pub fn tar() -> Command {
    let mut tar = Command::new("tar");
    tar.args(["--numeric-owner", "--sparse", "--acls", "--anchored", "--warning=no-timestamp"]);
    tar
}

/// No user's file may stop the whole. So this returns tar's first complaints that are `bearable`, and fails at any other.
pub fn run(tar: &mut Command, bearable: &[&str]) -> Result<String> {
    let mut tar = tar.env("LC_ALL", "C").stderr(Stdio::piped()).spawn().context("cannot run tar")?;
    let (mut shown, mut borne, mut fault) = (String::new(), 0, None);
    for line in tar.stderr.take().into_iter().flat_map(|said| BufReader::new(said).lines()) {
        let line = line?;
        let text = line.trim_start_matches("tar: ");
        if FOLDERS.iter().any(|name| text.split('/').next() == Some(name))
            && bearable.iter().any(|words| text.contains(words))
        {
            borne += 1;
            shown.extend((borne <= SHOWN).then(|| format!("\n  {text:.200}")));
        } else if !text.starts_with("Exiting with failure status") && !text.contains("File shrank by") {
            fault.get_or_insert(line);
        }
    }
    // 1 means that a job changed a file meanwhile.
    let is_done = tar.wait()?.code().is_some_and(|code| code <= 1 || borne > 0);
    ensure!(is_done && fault.is_none(), "{}", fault.unwrap_or("tar was stopped".into()));
    Ok(if borne > 0 { format!("\nLEFT OUT, {borne} in all:{shown}") } else { shown })
}
