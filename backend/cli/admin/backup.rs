//! `gpuport admin backup`.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use scheduler_bridge::host::DataDir;
use scheduler_bridge::site::Engine;
use serde::{Deserialize, Serialize};

use super::super::adopt::SITE_FILE;
use super::archive::{self, FOLDERS, MANIFEST, Manifest, names_in};
use super::socket::{Portal, ask_apart};
use crate::{clock, db};

#[derive(clap::Args, Serialize, Deserialize)]
pub struct Options {
    /// The archive to write
    file: PathBuf,
    /// Leave out the managed homes and the projects' folders
    #[arg(long)]
    without_homes: bool,
}

/// Those that interrupted backups have left.
fn remove_snapshots(state: &Path) -> Result<()> {
    for name in names_in(state)? {
        let process = name.strip_prefix("snapshot-").and_then(|rest| rest.strip_suffix(".db"));
        if process.is_some_and(|process| !Path::new("/proc").join(process).exists()) {
            fs::remove_file(state.join(name))?;
        }
    }
    Ok(())
}

pub fn run(data_dir: &Path, Options { file, without_homes }: Options) -> Result<String> {
    Portal::check(data_dir)?;
    let (file, data_dir) = (std::path::absolute(file)?, &data_dir.canonicalize()?);
    let folder = file
        .parent()
        .and_then(|folder| folder.canonicalize().ok())
        .with_context(|| format!("{} has no folder to go in", file.display()))?;
    ensure!(!folder.starts_with(data_dir), "a backup in the data folder would be lost with it. Choose another place");
    ensure!(!file.exists() || file.is_file(), "{} is no regular file", file.display());
    let engine = if DataDir::is_for_slurm(data_dir) { Engine::Slurm } else { Engine::Embedded };
    let manifest = Manifest {
        taken_at: clock::now(),
        engine,
        has_homes: !without_homes && engine == Engine::Embedded,
        uid: data_dir.metadata()?.uid(),
    };
    let part = tempfile::Builder::new().prefix("gpuport-").suffix(".part").tempfile_in(&folder)?;
    let own = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir()?;
    remove_snapshots(&DataDir::state_in(data_dir))?;
    let name = format!("snapshot-{}.db", std::process::id());
    let snapshot = tempfile::TempPath::try_from_path(DataDir::state_in(data_dir).join(&name))?;
    // The rules in force, wherever their file is.
    let site = ask_apart(data_dir, &["snapshot", &name])?;
    // Copied, since any of them may be a link.
    for name in names_in(data_dir)?.iter().filter(|name| DataDir::is_setting(name) && data_dir.join(name).is_file()) {
        fs::copy(data_dir.join(name), own.path().join(name)).with_context(|| format!("cannot read {name}"))?;
    }
    fs::write(own.path().join(SITE_FILE), site)?;
    let settings = names_in(own.path())?;
    fs::write(own.path().join(MANIFEST), serde_json::to_string(&manifest)?)?;
    let mut tar = archive::tar();
    tar.args([
        "--create",
        "--ignore-failed-read",
        "--warning=no-file-changed",
        "--warning=no-file-removed",
        "--warning=no-file-ignored",
    ]);
    tar.arg(format!("--transform=s,^state/{name}$,{},", db::FILE)).arg("-C").arg(data_dir).arg(format!("state/{name}"));
    for name in FOLDERS.into_iter().filter(|_| manifest.has_homes) {
        tar.args([format!("--exclude={name}/./[!0-9]*"), format!("{name}/.")]);
    }
    tar.arg("-C").arg(own.path()).args(settings.iter().map(|name| format!("--add-file={name}")));
    // tar takes an archive that is cut between two files for a whole one, so the manifest comes last.
    tar.arg(MANIFEST).stdout(part.reopen()?);
    let left_out = archive::run(&mut tar, &[": Permission denied"]).context("no backup was written")?;
    drop(snapshot);
    part.as_file().sync_all()?;
    let size = part.persist(&file)?.metadata()?.len();
    File::open(folder)?.sync_all()?;
    Ok(format!("{} ({}) holds {}.{left_out}", file.display(), frontend::bytes(size), manifest.contents()))
}
