//! Copies to the portal.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Take};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, bail, ensure};
use scheduler_bridge::host::shown;
use serde_json::Value;
use ureq::SendBody;

use super::{Local, Transfer, encoded, persist};

const PIECE_BYTES: u64 = 256 << 20;
/// A smaller file goes in one request.
const SMALL_BYTES: u64 = 1 << 20;
const AT_ONCE: usize = 4;

fn version(status: &fs::Metadata) -> String {
    format!("{}.{}.{}", status.ino(), status.mtime(), status.mtime_nsec())
}

/// It holds its last bytes back if its file is no longer of that version. So no mixture of two is ever whole.
struct Piece<'a>(Take<&'a File>, &'a str);

impl Piece<'_> {
    fn check(&self) -> io::Result<()> {
        if version(&self.0.get_ref().metadata()?) == self.1 {
            Ok(())
        } else {
            Err(io::Error::other("it is being changed"))
        }
    }
}

impl Read for Piece<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        if length == 0 || self.0.limit() == 0 { self.check().map(|()| length) } else { Ok(length) }
    }
}

impl Transfer {
    fn upload(&self, source: &Path, target: &str) -> Result<()> {
        let mut file = File::open(source).with_context(|| Local(source.into()))?;
        let status = file.metadata()?;
        let (size, version) = (status.len(), version(&status));
        let key = if size > SMALL_BYTES { format!("&key={version}") } else { String::new() };
        let mut shown = 0;
        persist(&self.bar, |reached| {
            // A long file's first piece is empty, and asks how much is there already.
            let (mut offset, mut length) = (0, if key.is_empty() { size } else { 0 });
            loop {
                file.seek(SeekFrom::Start(offset))?;
                let piece = Piece((&file).take(length), &version);
                piece.check().with_context(|| Local(source.into()))?;
                let request =
                    self.client.request("PUT", &format!("/files/{}?size={size}&offset={offset}{key}", encoded(target)));
                let mut piece = self.bar.wrap_read(piece);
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

    pub fn send(&self, sources: &[PathBuf], target: &str) -> Result<()> {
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
}
