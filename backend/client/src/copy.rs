//! `gpuport cp`. A file gets its name only when it is whole, and a transfer that breaks goes on where it was.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use scheduler_bridge::host::shown;
use serde_json::{Value, json};
use ureq::SendBody;

use crate::api::{Client, Refusal, is_final, pause};

const PIECE_BYTES: u64 = 256 << 20;
/// A smaller file goes in one request.
const SMALL_BYTES: u64 = 1 << 20;
/// With no progress, for about a minute.
const TRIES: u32 = 24;
const AT_ONCE: usize = 4;

#[derive(clap::Args)]
#[command(
    after_help = "A path on the portal starts with a colon: :data/a.csv is in your home, and :/projects/NAME/a.csv in a \
    project's folder.\nID: stands for the files that a job wrote, and ID:a.csv for one of them."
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

struct Transfer {
    client: Client,
    recursive: bool,
    bar: ProgressBar,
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

fn encoded(path: &str) -> impl std::fmt::Display {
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
    /// Nothing if nothing is there.
    fn look(&self, path: &str) -> Result<Option<Value>> {
        match self.client.ask(&format!("/items/{}", encoded(path)), None) {
            Err(error) if error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.status == 404) => Ok(None),
            other => other.map(Some),
        }
    }

    fn upload(&self, source: &Path, target: &str) -> Result<()> {
        let mut file = File::open(source).with_context(|| Local(source.into()))?;
        let status = file.metadata()?;
        let (size, version) = (status.len(), |status: &fs::Metadata| {
            format!("{}.{}.{}", status.ino(), status.mtime(), status.mtime_nsec())
        });
        let key = if size > SMALL_BYTES { format!("&key={}", version(&status)) } else { String::new() };
        let mut shown = 0;
        persist(&self.bar, |reached| {
            // A long file's first piece is empty, and asks how much is there already.
            let (mut offset, mut length) = (0, if key.is_empty() { size } else { 0 });
            loop {
                if version(&file.metadata()?) != version(&status) {
                    return Err(io::Error::other("it is being changed")).context(Local(source.into()));
                }
                file.seek(SeekFrom::Start(offset))?;
                let request =
                    self.client.request("PUT", &format!("/files/{}?size={size}&offset={offset}{key}", encoded(target)));
                let mut piece = self.bar.wrap_read((&file).take(length));
                let reply =
                    self.client.stream(request.header("content-length", length), SendBody::from_reader(&mut piece));
                shown += file.stream_position()? - offset;
                let answer: Value = serde_json::from_slice(&reply?.into_body().read_to_vec()?)?;
                offset = answer["received"].as_u64().context("the answer has no length")?;
                if offset > shown {
                    self.bar.inc(offset - shown)
                } else {
                    self.bar.dec(shown - offset)
                }
                (shown, *reached, length) = (offset, offset, PIECE_BYTES.min(size.saturating_sub(offset)));
                if !answer["file"].is_null() {
                    return Ok(_ = self.files.fetch_add(1, Relaxed));
                }
            }
        })
    }

    /// Adds the files to send, each with its target. A link to a file is sent as that file.
    fn gather(&self, source: &Path, target: String, files: &mut Vec<(PathBuf, String)>) -> Result<()> {
        let entries = || fs::read_dir(source)?.collect::<io::Result<Vec<_>>>();
        let entries = entries().with_context(|| Local(source.into()))?;
        if entries.is_empty() {
            self.client.ask(&format!("/folders/{}", encoded(&target)), Some(&Value::Null))?;
        }
        for entry in entries {
            let (path, target) = (entry.path(), format!("{target}/{}", shown(entry.file_name().as_ref())));
            match () {
                () if entry.file_type()?.is_dir() => self.gather(&path, target, files)?,
                () if path.is_file() => files.push((path, target)),
                () => eprintln!(
                    "gpuport: {} is left out, since it is no file or folder of its own",
                    crate::printable(&shown(&path))
                ),
            }
        }
        Ok(())
    }

    fn send(&self, sources: &[PathBuf], target: &str) -> Result<()> {
        let into_folder = self.look(target)?.is_some_and(|item| item["kind"] == "folder") || target.ends_with('/');
        ensure!(
            into_folder || sources.len() == 1,
            "for several sources, the target must be a folder. End it with a slash to have it made"
        );
        let mut files = Vec::new();
        for source in sources {
            let name = source.file_name().filter(|_| into_folder).map(|name| format!("/{}", shown(name.as_ref())));
            let (target, status) = (
                format!("{target}{}", name.unwrap_or_default()),
                source.metadata().with_context(|| Local(source.into()))?,
            );
            match () {
                () if status.is_file() => files.push((source.clone(), target)),
                () if status.is_dir() && self.recursive => self.gather(source, target, &mut files)?,
                () if status.is_dir() => bail!("{} is a folder. Add -r", source.display()),
                () => bail!("{} is no regular file", source.display()),
            }
        }
        self.bar.set_length(files.iter().filter_map(|(path, _)| path.metadata().ok()).map(|status| status.len()).sum());
        let files = Mutex::new(files);
        let work = || {
            while let Some((source, target)) = files.lock().ok().and_then(|mut files| files.pop()) {
                self.upload(&source, &target)
                    .with_context(|| shown(&source))
                    .inspect_err(|_| drop(files.lock().map(|mut files| files.clear())))?;
            }
            Ok(())
        };
        std::thread::scope(|scope| {
            [(); AT_ONCE]
                .map(|()| scope.spawn(work))
                .into_iter()
                .try_for_each(|worker| worker.join().unwrap_or_else(|_| bail!("a thread failed")))
        })
    }

    /// The part's name holds the file's version, so that a later run goes on only with the same file.
    fn download(&self, address: &str, target: &Path) -> Result<()> {
        let (here, mut counted) = (|| Local(target.into()), false);
        let part = persist(&self.bar, |reached| {
            let mut reply = self.client.stream(self.client.request("GET", address), ())?;
            let tag = reply
                .headers()
                .get("etag")
                .and_then(|tag| tag.to_str().ok())
                .context("the answer has no version")?
                .to_owned();
            let part = target.with_file_name(format!(
                "gpuport-{}.part",
                tag.replace(|letter: char| !letter.is_ascii_hexdigit(), "")
            ));
            let mut file = File::options().append(true).create(true).open(&part).with_context(here)?;
            let (size, had) = (reply.body().content_length().unwrap_or(0), file.metadata()?.len());
            if !std::mem::replace(&mut counted, true) {
                self.bar.inc_length(size);
                self.bar.inc(had);
            }
            if had >= size {
                return Ok(part);
            } else if had > 0 {
                reply = self.client.stream(
                    self.client
                        .request("GET", address)
                        .header("range", format!("bytes={had}-"))
                        .header("if-range", &tag),
                    (),
                )?;
                ensure!(reply.status() == 206, "it is being changed");
            }
            let (mut content, mut buffer) = (self.bar.wrap_read(reply.into_body().into_reader()), vec![0; 256 << 10]);
            while let length @ 1.. = content.read(&mut buffer)? {
                io::Write::write_all(&mut file, &buffer[..length]).with_context(here)?;
                *reached += length as u64;
            }
            Ok(part)
        })?;
        self.files.fetch_add(1, Relaxed);
        fs::rename(part, target).with_context(here)
    }

    /// It is unpacked beside its place, and moved there once it is whole.
    fn download_folder(&self, address: &str, target: &Path) -> Result<()> {
        fs::create_dir_all(target).with_context(|| Local(target.into()))?;
        let stage = tempfile::Builder::new().prefix("gpuport-").suffix(".part").tempdir_in(target)?;
        let mut content =
            self.bar.wrap_read(self.client.stream(self.client.request("GET", address), ())?.into_body().into_reader());
        tar::Archive::new(&mut content).unpack(stage.path())?;
        io::copy(&mut content, &mut io::sink())?;
        self.merge(&fs::read_dir(stage.path())?.next().context("the archive is empty")??.path(), target)
    }

    fn merge(&self, from: &Path, into: &Path) -> Result<()> {
        for entry in fs::read_dir(from)? {
            let (entry, is_folder) = entry.and_then(|entry| entry.file_type().map(|kind| (entry, kind.is_dir())))?;
            let target = into.join(entry.file_name());
            if is_folder {
                // A link that an earlier copy has brought must not lead this one elsewhere.
                ensure!(!target.is_symlink(), "{} is a link", target.display());
                fs::create_dir_all(&target).with_context(|| Local(target.clone()))?;
                self.merge(&entry.path(), &target)?;
            } else {
                fs::rename(entry.path(), &target).with_context(|| Local(target))?;
                self.files.fetch_add(1, Relaxed);
            }
        }
        Ok(())
    }

    fn fetch(&self, (job, path): (String, String), target: &Path) -> Result<()> {
        let into_folder = target.is_dir() || shown(target).ends_with('/');
        let place = |path: &str| match Path::new(path).file_name().filter(|_| into_folder) {
            Some(name) => fs::create_dir_all(target).map(|()| target.join(name)),
            None => Ok(target.into()),
        };
        if job.is_empty() {
            let item = self.look(&path)?.with_context(|| format!("there is no {path}"))?;
            let plain = item["path"].as_str().unwrap_or_default();
            let (address, target) = (format!("/files/{}", encoded(plain)), place(plain)?);
            ensure!(item["kind"] != "folder" || self.recursive, "{path} is a folder. Add -r");
            return if item["kind"] == "folder" {
                self.download_folder(&address, &target)
            } else {
                self.download(&address, &target)
            };
        } else if !path.is_empty() {
            return self.download(&format!("/jobs/{job}/files/{}", encoded(&path)), &place(&path)?);
        }
        let listing = self.client.ask(&format!("/jobs/{job}/files"), None)?;
        ensure!(listing["truncated"] == false, "job {job} has more files than can be listed. Copy its folder with -r");
        for path in listing["files"].as_array().into_iter().flatten().filter_map(|file| file["path"].as_str()) {
            ensure!(
                Path::new(path).components().all(|part| matches!(part, std::path::Component::Normal(_))),
                "the portal names a file outside the job"
            );
            let target = target.join(path);
            target.parent().map(fs::create_dir_all).transpose()?;
            self.download(&format!("/jobs/{job}/files/{}", encoded(path)), &target)?;
        }
        Ok(())
    }
}

pub fn run(Options { paths, recursive, json }: Options) -> Result<()> {
    let (target, sources) = paths.split_last().context("give a source and a target")?;
    let bar = ProgressBar::new(0)
        .with_style(ProgressStyle::with_template("{bytes} of {total_bytes}, {bytes_per_sec} {wide_bar} {msg}")?);
    let transfer = Transfer { client: Client::from_environment(true)?, recursive, bar, files: 0.into() };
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
