//! Copies from the portal.

use std::fs::{self, File};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Component, Path};
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use scheduler_bridge::host::{from_shown, set_permissions, shown};

use super::{Local, Transfer, encoded, persist};

impl Transfer {
    /// For a target that is no file, such as a pipe. That can neither be replaced nor resumed.
    fn pour(&self, address: &str, mut target: File) -> Result<()> {
        io::copy(
            &mut self.client.stream(self.client.request("GET", address), ())?.into_body().into_reader(),
            &mut target,
        )?;
        Ok(_ = self.files.fetch_add(1, Relaxed))
    }

    /// The part's name stands for the source and its version, so that a later run goes on only with the same file.
    fn download(&self, address: &str, target: &Path) -> Result<()> {
        let (here, mut counted, old) = (|| Local(target.into()), false, target.metadata().ok());
        if ["-", "/dev/stdout"].map(Path::new).contains(&target) {
            return self.pour(address, io::stdout().as_fd().try_clone_to_owned()?.into());
        } else if old.as_ref().is_some_and(|old| !old.is_file()) {
            return self.pour(address, File::options().write(true).open(target).with_context(here)?);
        }
        let (target, mode) = (&target.canonicalize().unwrap_or(target.into()), old.map(|old| old.mode()));
        let (part, file) = persist(&self.bar, |reached| {
            let mut reply = self.client.stream(self.client.request("GET", address), ())?;
            let tag = reply.headers().get("etag").context("the answer has no version")?.clone();
            let name = BuildHasherDefault::<DefaultHasher>::new().hash_one((&self.client.base, address, target, &tag));
            let (part, mut options) = (target.with_file_name(format!("gpuport-{name:x}.part")), File::options());
            options.read(true).append(true).create(true).mode(mode.map_or(0o666, |_| 0o600));
            let mut file = options.open(&part).with_context(here)?;
            let (size, had) = (reply.body().content_length().unwrap_or(0), file.metadata()?.len());
            if !std::mem::replace(&mut counted, true) {
                self.bar.inc_length(size);
                self.bar.inc(had);
            }
            if had >= size {
                return Ok((part, file));
            } else if had > 0 {
                let rest = self.client.request("GET", address).header("range", format!("bytes={had}-"));
                reply = self.client.stream(rest.header("if-range", &tag), ())?;
                ensure!(reply.status() == 206, "it is being changed");
            }
            let (mut content, mut buffer) = (self.bar.wrap_read(reply.into_body().into_reader()), vec![0; 256 << 10]);
            while let length @ 1.. = content.read(&mut buffer)? {
                file.write_all(&buffer[..length]).with_context(here)?;
                *reached += length as u64;
            }
            Ok((part, file))
        })?;
        self.files.fetch_add(1, Relaxed);
        set_permissions(&file, mode).and_then(|()| fs::rename(part, target)).with_context(here)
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

    pub fn fetch(&self, (job, path): (String, String), target: &Path) -> Result<()> {
        let into_folder = target.is_dir() || shown(target).ends_with('/');
        let place = |path: &str| match from_shown(path).file_name().filter(|_| into_folder) {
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
        }
        let listing = self.client.ask(&format!("/jobs/{job}/files"), None)?;
        let all = listing["files"].as_array().into_iter().flatten().filter_map(|file| file["path"].as_str());
        let below =
            all.filter_map(|file| Some((file, from_shown(file).strip_prefix(from_shown(&path)).ok()?.to_owned())));
        let below = Vec::from_iter(below.filter(|(_, rest)| !rest.as_os_str().is_empty()));
        let (address, target) = (|path: &str| format!("/jobs/{job}/files/{}", encoded(path)), place(&path)?);
        if below.is_empty() && !path.is_empty() {
            return self.download(&address(&path), &target);
        }
        ensure!(listing["truncated"] == false, "job {job} has more files than can be listed. Copy its folder with -r");
        for (file, rest) in below {
            ensure!(
                rest.components().all(|part| matches!(part, Component::Normal(_))),
                "the portal names a file outside the job"
            );
            let target = target.join(rest);
            target.parent().map(fs::create_dir_all).transpose()?;
            self.download(&address(file), &target)?;
        }
        Ok(())
    }
}
