//! Backups are plain tar archives, written and read by GNU tar, which keeps owners, holes and links, and follows none.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use scheduler_bridge::host::DataDir;
use scheduler_bridge::site::Engine;
use serde::{Deserialize, Serialize};

use super::super::adopt::SITE_FILE;
use super::socket::Portal;
use crate::{clock, db};

const MANIFEST: &str = "backup.json";
const FOLDERS: [&str; 2] = ["homes", "projects"];
const SHOWN: usize = 10;
const KEEP: [&str; 3] = ["--numeric-owner", "--sparse", "--acls"];

#[derive(clap::Args, Serialize, Deserialize)]
pub struct Options {
    /// The archive to write
    file: PathBuf,
    /// Leave out the managed homes and the projects' folders
    #[arg(long)]
    without_homes: bool,
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    taken_at: i64,
    engine: Engine,
    has_homes: bool,
    /// Whose portal it was.
    uid: u32,
}

impl Manifest {
    fn contents(&self) -> &'static str {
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

fn names_in(folder: &Path) -> Result<Vec<String>> {
    Ok(fs::read_dir(folder)?.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect())
}

fn is_setting(name: &str) -> bool {
    [".toml", ".crt", ".key", ".pem"].iter().any(|ending| name.ends_with(ending)) && !name.starts_with('.')
}

/// No user's file may stop the whole. So this returns tar's first complaints that end in `bearable`, and fails at any other.
fn run_tar(tar: &mut Command, bearable: &str) -> Result<String> {
    let mut tar = tar.env("LC_ALL", "C").stderr(Stdio::piped()).spawn().context("cannot run tar")?;
    let (mut shown, mut borne, mut fault) = (String::new(), 0, None);
    for line in tar.stderr.take().into_iter().flat_map(|said| BufReader::new(said).lines()) {
        let line = line?;
        let text = line.trim_start_matches("tar: ");
        if FOLDERS.iter().any(|name| text.split('/').next() == Some(name)) && text.ends_with(bearable) {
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

/// A command gives up root if the portal is down, and tar needs it. So the database is asked from another process.
fn ask_apart(data_dir: &Path, words: &[&str]) -> Result<String> {
    let done = Command::new("/proc/self/exe").arg("admin").arg("--data-dir").arg(data_dir).args(words).output()?;
    ensure!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr).trim().trim_start_matches("gpuport: "));
    Ok(String::from_utf8(done.stdout)?)
}

pub fn backup(data_dir: &Path, Options { file, without_homes }: Options) -> Result<String> {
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
    let (part, own) = (tempfile::Builder::new().suffix(".part").tempfile_in(&folder)?, tempfile::tempdir()?);
    let name = format!("snapshot-{}.db", std::process::id());
    let snapshot = tempfile::TempPath::try_from_path(DataDir::state_in(data_dir).join(&name))?;
    // The rules in force, wherever their file is.
    let site = ask_apart(data_dir, &["snapshot", &name])?;
    fs::write(own.path().join(MANIFEST), serde_json::to_string(&manifest)?)?;
    fs::write(own.path().join(SITE_FILE), site)?;
    let mut tar = Command::new("tar");
    tar.args(KEEP).args([
        "--create",
        "--ignore-failed-read",
        "--warning=no-file-changed",
        "--warning=no-file-removed",
        "--warning=no-file-ignored",
    ]);
    tar.arg(format!("--transform=s,^state/{name}$,{},", db::FILE)).arg("-C").arg(data_dir).arg(format!("state/{name}"));
    let settings = names_in(data_dir)?.into_iter().filter(|name| is_setting(name) && name != SITE_FILE);
    tar.args(settings.map(|name| format!("--add-file={name}")));
    tar.args(FOLDERS.into_iter().filter(|_| manifest.has_homes));
    // tar takes an archive that is cut between two files for a whole one, so the manifest comes last.
    tar.arg("-C").arg(own.path()).args([SITE_FILE, MANIFEST]).stdout(part.reopen()?);
    let left_out = run_tar(&mut tar, "Permission denied").context("no backup was written")?;
    drop(snapshot);
    part.as_file().sync_all()?;
    let size = part.persist(&file)?.metadata()?.len();
    File::open(folder)?.sync_all()?;
    Ok(format!("{} ({}) holds {}.{left_out}", file.display(), frontend::bytes(size), manifest.contents()))
}

/// All is unpacked and checked before anything is replaced, and what is replaced is kept.
pub fn restore(path: &Path, file: &Path) -> Result<String> {
    let archive = File::open(file).with_context(|| format!("cannot read {}", file.display()))?;
    let data_dir = DataDir::claim(path).context("the portal must be stopped for a restore")?;
    let path = data_dir.path().to_owned();
    ensure!(
        !data_dir.has_running_jobs()?,
        "jobs still run on this data folder. Start the portal, and cancel them first"
    );
    let stage = tempfile::Builder::new().prefix("restoring-").tempdir_in(&path)?;
    let mut tar = Command::new("tar");
    tar.args(KEEP).args(["--extract", "--preserve-permissions", "-C"]).arg(stage.path()).stdin(archive);
    let broken = || format!("{} is no whole backup of gpuport's, and nothing was changed", file.display());
    let left_out = run_tar(&mut tar, "File name too long").with_context(broken)?;
    let is_plain = |name: &String| is_setting(name) || !stage.path().join(name).is_symlink();
    let manifest = fs::read(stage.path().join(MANIFEST)).ok().and_then(|text| serde_json::from_slice(&text).ok());
    let manifest: Manifest = manifest.with_context(broken)?;
    ensure!(stage.path().join(db::FILE).is_file() && names_in(stage.path())?.iter().all(is_plain), broken());
    DataDir::server_ids(stage.path(), manifest.engine)
        .context("its helper.toml does not fit this machine, and nothing was changed")?;
    let uid = rustix::process::geteuid().as_raw();
    ensure!(
        !manifest.has_homes || (manifest.uid == 0) == (uid == 0),
        "its homes are those of a portal that was started as uid {}. Restore it as that user",
        manifest.uid
    );
    let last_folder = |name: &str| {
        let names = [&path, stage.path()].into_iter().flat_map(|data| names_in(&data.join(name)).unwrap_or_default());
        names.filter_map(|id| id.parse::<i64>().ok()).max().unwrap_or(0)
    };
    let last_folders = [last_folder("homes").max(last_folder("images")), last_folder("projects")];
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let db = db::Db::open(stage.path()).await.context("nothing was changed")?;
        crate::operation::status::after_restore(&db, manifest.taken_at, last_folders, clock::now()).await?;
        db::versions::copy(&mut db.long_reader().await?, &stage.path().join("ready.db")).await
    })?;
    data_dir.mark()?;
    let aside = path.join(format!("before-restore-{}", clock::time(clock::now()).format("%Y%m%d-%H%M%S")));
    let brought = Vec::from_iter(
        names_in(stage.path())?.into_iter().filter(|name| is_setting(name) || FOLDERS.contains(&name.as_str())),
    );
    for name in brought.iter().map(String::as_str).chain(["state", "spool"]).filter(|name| path.join(name).exists()) {
        std::os::unix::fs::DirBuilderExt::mode(fs::DirBuilder::new().recursive(true), 0o700).create(&aside)?;
        fs::rename(path.join(name), aside.join(name))
            .with_context(|| format!("cannot move {name} to {}", aside.display()))?;
    }
    brought.iter().try_for_each(|name| fs::rename(stage.path().join(name), path.join(name)))?;
    data_dir.lay_out(manifest.engine)?;
    let (state, ready) = (DataDir::state_in(&path), stage.path().join("ready.db"));
    chown(&ready, Some(state.metadata()?.uid()), Some(state.metadata()?.gid()))?;
    fs::rename(ready, state.join(db::FILE))?;
    rustix::fs::syncfs(File::open(&state)?)?;
    let mut said = Vec::new();
    writeln!(
        said,
        "Restored the backup of {}. It held {}.{left_out}",
        clock::time(manifest.taken_at),
        manifest.contents()
    )?;
    aside.exists().then(|| writeln!(said, "What it replaced is in {}.", aside.display())).transpose()?;
    write!(
        said,
        "Jobs and mail are paused. Start the portal, look at the queue and the mail, and resume them under Admin, Portal."
    )?;
    Ok(String::from_utf8(said)?)
}
