//! Packs a folder, and unpacks what users bring. Nothing in an archive can be written outside its new folder.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Write};
use std::path::{Component, Path, PathBuf};

use cap_std::fs::{Dir, MetadataExt};
use flate2::read::MultiGzDecoder;
use serde::{Deserialize, Serialize};
use tar::{EntryType, Header};
use zip::CompressionMethod::{Deflated, Stored};

use super::files::{self, folder_of, from_shown, shown};
use super::folders::{Found, MAX_DEPTH, charge, check_free, staged, store, too_deep, walk};
use super::identity::refusal;
use crate::problem::brief;

const ENDINGS: [&str; 4] = [".zip", ".tar", ".tar.gz", ".tgz"];
const MAX_ENTRIES: u32 = 200_000;
/// The tar library keeps long names in memory.
const MAX_HEADER_BYTES: u64 = 1 << 20;
const MAX_LEFT_OUT_BYTES: usize = 1 << 20;

#[derive(Debug, Default, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Unpacked {
    /// The name of the new folder.
    pub folder: String,
    pub files: u32,
    /// Devices, pipes, and links that lead outside.
    pub left_out: u32,
}

/// The name without its ending, if that is an archive's.
pub fn stem_of_archive(name: &str) -> Option<&str> {
    let ending = ENDINGS.into_iter().find(|ending| name.to_ascii_lowercase().ends_with(ending))?;
    Some(&name[..name.len() - ending.len()]).filter(|stem| !["", ".", ".."].contains(stem))
}

/// As one folder with that `name`. What cannot be read is named in a last file.
pub(super) fn pack(top: &Dir, path: &str, name: &str, to: File) -> io::Result<()> {
    let (path, mut left_out) = (from_shown(path), Vec::new());
    let (name, folder) = (&from_shown(name), top.open_dir(Path::new(".").join(&path))?);
    let mut archive = tar::Builder::new(BufWriter::with_capacity(256 << 10, to));
    walk(&folder, Path::new("."), name, &mut |name, found| {
        let (found, status) = match found {
            Ok(found) => found,
            Err(cause) if left_out.len() > MAX_LEFT_OUT_BYTES => return Err(cause),
            Err(cause) => return writeln!(left_out, "{}: {cause}", shown(name)),
        };
        let header = |kind, bytes| header(kind, bytes, status.mode(), status.mtime());
        match found {
            Found::Folder => archive.append_data(&mut header(EntryType::Directory, 0), name, io::empty()),
            Found::Link(target) => archive.append_link(&mut header(EntryType::Symlink, 0), name, target),
            // A job may be changing its length.
            Found::File(file) => {
                let content = file.chain(io::repeat(0)).take(status.len());
                archive.append_data(&mut header(EntryType::Regular, status.len()), name, content)
            }
        }
    })?;
    if !left_out.is_empty() {
        let mut header = header(EntryType::Regular, left_out.len() as u64, 0o644, 0);
        archive.append_data(&mut header, name.join("LEFT-OUT.txt"), left_out.as_slice())?;
    }
    archive.into_inner()?.flush()
}

fn header(kind: EntryType, bytes: u64, mode: u32, changed_at: i64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(bytes);
    header.set_mode(mode & 0o777);
    header.set_mtime(changed_at.max(0).unsigned_abs());
    header.set_uid(0);
    header.set_gid(0);
    header
}

enum Member {
    Folder,
    File { mode: u32 },
    Link(PathBuf),
    SameAs(PathBuf),
    Other,
}

struct Unpacker {
    folder: Dir,
    room: u64,
    entries: u32,
    outcome: Unpacked,
}

/// By the words of the path alone. Nothing if it leads above its start.
fn resolved(path: &Path) -> Option<PathBuf> {
    path.components().try_fold(PathBuf::new(), |mut whole, part| match part {
        Component::Normal(name) => Some(whole.join(name)),
        Component::CurDir => Some(whole),
        Component::ParentDir => whole.pop().then_some(whole),
        Component::RootDir | Component::Prefix(_) => None,
    })
}

impl Unpacker {
    fn add(&mut self, name: &Path, member: Member, content: impl Read) -> io::Result<()> {
        let outside =
            |name| refusal(format!("it holds “{}”, which would land outside its folder", brief(&shown(name))));
        let (path, folder) = (resolved(name).ok_or_else(|| outside(name))?, &self.folder);
        self.entries += 1;
        if self.entries > MAX_ENTRIES {
            return Err(refusal(format!("it holds more than {MAX_ENTRIES} files. Unpack it in a job")));
        } else if path.iter().count() > MAX_DEPTH {
            return Err(too_deep());
        } else if path.as_os_str().is_empty() || path.starts_with("__MACOSX") {
            return Ok(());
        }
        // Through a link, a later one could point elsewhere than its words say.
        if path.ancestors().skip(1).any(|above| folder.symlink_metadata(above).is_ok_and(|status| status.is_symlink()))
        {
            return Err(outside(name));
        }
        let missing = |above: &&Path| !above.as_os_str().is_empty() && !folder.is_dir(above);
        let takes_a_block = !matches!(member, Member::File { .. });
        path.ancestors()
            .skip(usize::from(!takes_a_block))
            .take_while(missing)
            .try_for_each(|_| charge(&mut self.room, 0))?;
        folder.create_dir_all(folder_of(&path))?;
        // Of two with one name, the later counts.
        let _ = folder.remove_file(&path);
        let climbs_late = |target: &Path| {
            target
                .components()
                .skip_while(|part| *part == Component::ParentDir)
                .any(|part| part == Component::ParentDir)
        };
        match member {
            Member::Folder => return folder.create_dir_all(path),
            Member::File { mode } => {
                drop(store(folder, &path, if mode & 0o100 == 0 { 0o666 } else { 0o777 }, content, &mut self.room)?)
            }
            Member::Link(target) if !climbs_late(&target) && resolved(&folder_of(&path).join(&target)).is_some() => {
                folder.symlink_contents(target, path)?
            }
            Member::SameAs(other) if folder.symlink_metadata(&other).is_ok_and(|status| status.is_file()) => {
                folder.hard_link(other, folder, path)?
            }
            _ => {
                self.outcome.left_out += 1;
                return Ok(());
            }
        }
        self.outcome.files += 1;
        Ok(())
    }

    fn zip(&mut self, file: File) -> io::Result<()> {
        let mut archive = zip::ZipArchive::new(BufReader::new(file))?;
        for index in 0..archive.len() {
            if archive
                .by_index_raw(index)
                .map(|entry| entry.encrypted() || ![Stored, Deflated].contains(&entry.compression()))?
            {
                return Err(refusal(
                    "it has a password, or a compression other than Deflate. Unpack it in a job".into(),
                ));
            }
            let mut entry = archive.by_index(index)?;
            let name = entry.name()?.replace('\\', "/");
            let member = if name.ends_with('/') {
                Member::Folder
            } else if entry.is_symlink() {
                Member::Link(io::read_to_string((&mut entry).take(4096))?.into())
            } else {
                Member::File { mode: entry.unix_mode().unwrap_or(0) }
            };
            self.add(name.as_ref(), member, entry)?;
        }
        Ok(())
    }

    fn tar(&mut self, source: impl Read) -> io::Result<()> {
        let allowance = Cell::new(MAX_HEADER_BYTES);
        let mut archive = tar::Archive::new(Metered(source, &allowance));
        for entry in archive.entries()? {
            let mut entry = entry?;
            let target = entry.link_name()?.unwrap_or_default().into_owned();
            let member = match entry.header().entry_type() {
                EntryType::Directory => Member::Folder,
                EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                    Member::File { mode: entry.header().mode()? }
                }
                EntryType::Symlink => Member::Link(target),
                EntryType::Link => Member::SameAs(target),
                EntryType::XGlobalHeader => continue,
                _ => Member::Other,
            };
            allowance.set(u64::MAX);
            let path = entry.path()?.into_owned();
            self.add(&path, member, &mut entry)?;
            let skipped = io::copy(&mut entry.take(self.room.saturating_add(1)), &mut io::sink())?;
            self.room = self.room.checked_sub(skipped).ok_or(ErrorKind::QuotaExceeded)?;
            allowance.set(MAX_HEADER_BYTES);
        }
        // Only at its end does gzip check what it has given.
        io::copy(&mut archive.into_inner().0.take(64 * MAX_HEADER_BYTES), &mut io::sink()).map(drop)
    }
}

struct Metered<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        let left = self.1.get().checked_sub(length as u64).ok_or_else(|| io::Error::other("a header is too long"))?;
        self.1.set(left);
        Ok(length)
    }
}

/// An archive that holds one folder gives that folder. Any other gives one with its own name.
pub(super) fn unpack(top: &Dir, path: &str, room: u64) -> io::Result<Unpacked> {
    let (archive, name) = (from_shown(path), path.rsplit('/').next().unwrap_or_default());
    let stem = stem_of_archive(name)
        .ok_or_else(|| refusal(format!("its name does not end in {}", crate::problem::listed(ENDINGS, "or"))))?;
    let file = File::from(files::read(top, path, true)?);
    staged(top, &archive, |stage, folder| {
        let mut unpacker = Unpacker { folder, room, entries: 0, outcome: Unpacked::default() };
        let read = match name[stem.len()..].to_ascii_lowercase().as_str() {
            ".zip" => unpacker.zip(file),
            ".tar" => unpacker.tar(BufReader::new(file)),
            _ => unpacker.tar(MultiGzDecoder::new(file)),
        };
        read.map_err(|cause| match cause.kind() {
            ErrorKind::QuotaExceeded | ErrorKind::StorageFull => cause,
            ErrorKind::InvalidInput if cause.to_string().starts_with("it") => cause,
            _ => refusal(format!("it is damaged, or not what its name says ({})", brief(&cause.to_string()))),
        })?;
        let entries = Vec::from_iter(unpacker.folder.entries()?.flatten().take(2));
        let (made, new) = match entries.as_slice() {
            [] => return Err(refusal("it holds no file".into())),
            [only] if only.metadata()?.is_dir() => (stage.join(only.file_name()), only.file_name().into()),
            _ => (stage.into(), from_shown(stem)),
        };
        let target = folder_of(&archive).join(&new);
        check_free(top, &target).and_then(|()| top.rename(made, top, target))?;
        Ok(Unpacked { folder: shown(&new), ..unpacker.outcome })
    })
}
