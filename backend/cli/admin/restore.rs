//! `gpuport admin restore`. All is unpacked and checked before anything is replaced, and what is replaced is kept.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, chown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use scheduler_bridge::host::{DataDir, StartError};
use scheduler_bridge::site::Engine;
use tempfile::TempDir;

use super::archive::{self, FOLDERS, MANIFEST, Manifest, names_in};
use crate::operation::restored::{self, Taken};
use crate::{clock, db};

/// One that an interrupted restore has left is removed.
fn stage_in(folder: &Path) -> Result<TempDir> {
    fs::create_dir_all(folder)?;
    let path = folder.join(DataDir::STAGE);
    if path.exists() {
        fs::remove_dir_all(&path).with_context(|| format!("cannot remove {}", path.display()))?;
    }
    Ok(tempfile::Builder::new().prefix(DataDir::STAGE).rand_bytes(0).tempdir_in(folder)?)
}

fn unpack(file: &Path, stage: &Path, which: &[String]) -> Result<String> {
    let mut tar = archive::tar();
    tar.args(["--extract", "--preserve-permissions", "-C"]).arg(stage).args(which).stdin(File::open(file)?);
    archive::run(&mut tar, &[": File name too long", ": Cannot hard link to"])
}

/// Unpacks the database and the settings. The copy that a migration makes counts as a backup of the database alone.
fn open(file: &Path, stage: &Path, data_dir: &Path) -> Result<Manifest> {
    if file.extension().is_some_and(|ending| ending == "db") {
        let (engine, status) =
            (if DataDir::is_for_slurm(data_dir) { Engine::Slurm } else { Engine::Embedded }, file.metadata()?);
        ensure!(fs::copy(file, stage.join(db::FILE))? > 0, "it is empty");
        return Ok(Manifest { taken_at: status.mtime(), engine, has_homes: false, uid: status.uid() });
    }
    unpack(file, stage, &FOLDERS.map(|name| format!("--exclude={name}")))?;
    let is_plain = names_in(stage)?.iter().all(|name| !stage.join(name).is_symlink());
    ensure!(is_plain && stage.join(db::FILE).is_file(), "it lacks a database, or has links for files");
    Ok(serde_json::from_slice(&fs::read(stage.join(MANIFEST)).context("it is cut short")?)?)
}

fn ids_in(folder: &Path) -> Vec<i64> {
    names_in(folder).unwrap_or_default().iter().filter_map(|name| name.parse().ok()).collect()
}

/// Renames, each within one disk, of which all are made or none.
struct Moves {
    aside: String,
    pairs: Vec<[PathBuf; 2]>,
}

impl Moves {
    fn replace(&mut self, folder: &Path, old: &[String], stage: &Path, new: &[String]) {
        let there = old.iter().filter(|name| folder.join(name).symlink_metadata().is_ok());
        self.pairs.extend(there.map(|name| [folder.join(name), folder.join(&self.aside).join(name)]));
        self.pairs.extend(new.iter().map(|name| [stage.join(name), folder.join(name)]));
    }

    fn make(&self) -> Result<()> {
        for (done, [from, to]) in self.pairs.iter().enumerate() {
            let folder = DirBuilder::new().recursive(true).mode(0o700).create(to.parent().unwrap_or(to));
            if let Err(cause) = folder.and_then(|()| fs::rename(from, to)) {
                let undone = self.pairs[..done].iter().rev().try_for_each(|[from, to]| fs::rename(to, from));
                undone.with_context(|| format!("{cause}, and what was moved to {} cannot be put back", self.aside))?;
                return Err(cause).with_context(|| format!("cannot move {}, so nothing was changed", from.display()));
            }
        }
        Ok(())
    }
}

pub fn run(path: &Path, file: &Path) -> Result<String> {
    File::open(file).with_context(|| format!("cannot read {}", file.display()))?;
    let data_dir = match DataDir::claim(path) {
        locked @ Err(StartError::Locked(_)) => locked.context("the portal must be stopped for a restore")?,
        other => other?,
    };
    let (path, now) = (data_dir.path(), clock::now());
    ensure!(
        !data_dir.has_running_jobs()?,
        "jobs still run on this data folder. Start the portal, and cancel them first"
    );
    let broken = || format!("{} is no whole backup of gpuport's, and nothing was changed", file.display());
    let (stage, state) = (stage_in(path)?, DataDir::state_in(path));
    let manifest = open(file, stage.path(), path).with_context(broken)?;
    let settings = Vec::from_iter(names_in(stage.path())?.into_iter().filter(|name| DataDir::is_setting(name)));
    DataDir::server_ids(if settings.is_empty() { path } else { stage.path() }, manifest.engine)
        .context("its helper.toml does not fit this machine, and nothing was changed")?;
    ensure!(
        !manifest.has_homes || (manifest.uid == 0) == rustix::process::geteuid().is_root(),
        "its homes are those of a portal that was started as uid {}. Restore it as that user",
        manifest.uid
    );
    data_dir.mark()?;

    let mut moves =
        Moves { aside: format!("before-restore-{}", clock::time(now).format("%Y%m%d-%H%M%S")), pairs: Vec::new() };
    ensure!(!path.join(&moves.aside).exists(), "another restore has only just ended");
    let last = |folder: &Path| ids_in(folder).into_iter().max().unwrap_or(0);
    let mut folders = [last(&path.join("homes")).max(last(&path.join("images"))), last(&path.join("projects"))];
    let (mut left_out, mut stages) = (String::new(), Vec::new());
    for (name, highest) in FOLDERS.into_iter().zip(&mut folders).filter(|_| manifest.has_homes) {
        let (folder, own) = (path.join(name), stage_in(&path.join(name))?);
        left_out += &unpack(file, own.path(), &[name.into()]).with_context(broken)?;
        let brought = own.path().join(name);
        ensure!(!brought.is_symlink(), broken());
        let [old, new] = [&folder, &brought].map(|folder| Vec::from_iter(ids_in(folder).iter().map(i64::to_string)));
        moves.replace(&folder, &old, &brought, &new);
        *highest = last(&brought).max(*highest);
        stages.push(own);
    }
    let ready = stage.path().join("ready.db");
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let db = db::Db::open(stage.path()).await.context("nothing was changed")?;
        let taken = Taken { folders, job: restored::last_job(&state.join(db::FILE)).await.unwrap_or(0) };
        restored::make_safe(&db, manifest.taken_at, taken, now).await?;
        db::versions::copy(&mut db.long_reader().await?, &ready).await
    })?;
    moves.replace(path, &[&settings[..], &["state".into(), "spool".into()]].concat(), stage.path(), &settings);
    moves.make()?;
    data_dir.lay_out(manifest.engine)?;
    chown(&ready, Some(state.metadata()?.uid()), Some(state.metadata()?.gid()))?;
    fs::rename(ready, state.join(db::FILE))?;
    for folder in ["state", FOLDERS[0], FOLDERS[1]] {
        rustix::fs::syncfs(File::open(path.join(folder))?)?;
    }

    let asides = ["", FOLDERS[0], FOLDERS[1]].map(|folder| path.join(folder).join(&moves.aside));
    let asides = Vec::from_iter(asides.iter().filter(|aside| aside.exists()).map(|aside| aside.display().to_string()));
    Ok(format!(
        "Restored the backup of {}. It held {}.{left_out}\n{}\
         Jobs and mail are paused. Start the portal, look at the queue and the mail, and resume them under Admin, Portal.",
        clock::time(manifest.taken_at),
        if settings.is_empty() { "the database alone" } else { manifest.contents() },
        if asides.is_empty() { String::new() } else { format!("What it replaced is in {}.\n", asides.join(", ")) },
    ))
}
