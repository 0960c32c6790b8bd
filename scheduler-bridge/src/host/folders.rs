//! Looking into folders, and moving and removing what they hold.

use std::collections::BinaryHeap;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, DirBuilder, DirBuilderExt, Metadata, MetadataExt, OpenOptions, OpenOptionsExt};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::files::{folder_of, from_shown, open_with_flags, shown, taken};
use super::identity::refusal;

/// What a folder, a link or the smallest file takes on a disk.
pub const BLOCK_BYTES: u64 = 4096;
const PAGE: usize = 200;
pub(super) const MAX_DEPTH: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ItemKind {
    Folder,
    File,
    /// A pipe, a socket, or a link that leads nowhere or out of its place.
    Other,
}

#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Item {
    pub name: String,
    pub kind: ItemKind,
    pub bytes: u64,
    pub changed_at: DateTime<Utc>,
    /// Where it points, if it is a link. The other facts are then those of what it points to.
    pub link: Option<String>,
}

/// One page of a folder: folders before files, each kind by name, and hidden ones last.
#[derive(Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Folder {
    pub items: Vec<Item>,
    /// Pass this as `after` for the next page.
    pub next: Option<String>,
    /// On all pages.
    pub count: u64,
}

fn item(top: &Dir, path: &Path) -> io::Result<Item> {
    let own = top.symlink_metadata(path)?;
    let link = own.is_symlink().then(|| top.read_link_contents(path)).transpose()?.map(|target| shown(&target));
    let status = link.as_ref().and_then(|_| top.metadata(path).ok()).unwrap_or(own);
    let kind = match () {
        () if status.is_dir() => ItemKind::Folder,
        () if status.is_file() => ItemKind::File,
        () => ItemKind::Other,
    };
    // A file may claim any year, and RFC 3339 has four digits for it.
    let changed_at = DateTime::from_timestamp(status.mtime().clamp(0, 253_402_300_799), status.mtime_nsec() as u32);
    Ok(Item {
        name: shown(path.file_name().unwrap_or_default().as_ref()),
        bytes: if kind == ItemKind::File { status.len() } else { 0 },
        changed_at: changed_at.unwrap_or_default(),
        kind,
        link,
    })
}

pub(super) fn look(top: &Dir, path: &str) -> io::Result<Item> {
    item(top, &Path::new(".").join(from_shown(path)))
}

/// It keeps one page of names at a time, and looks closer at those alone. A folder's `after` ends in a slash.
pub(super) fn browse(top: &Dir, path: &str, after: &str) -> io::Result<Folder> {
    let key = |is_folder: bool, name: &str| (name.starts_with('.'), !is_folder, name.to_lowercase(), name.to_owned());
    let (folder, after) = (
        Path::new(".").join(from_shown(path)),
        key(after.is_empty() || after.ends_with('/'), after.trim_end_matches('/')),
    );
    let (mut first, mut count, mut later) = (BinaryHeap::new(), 0, 0);
    for entry in top.read_dir(&folder)? {
        let entry = entry?;
        let key = key(entry.file_type().is_ok_and(|kind| kind.is_dir()), &shown(entry.file_name().as_ref()));
        count += 1;
        if key > after {
            later += 1;
            if first.len() < PAGE {
                first.push(key);
            } else if let Some(mut last) = first.peek_mut().filter(|last| key < **last) {
                *last = key;
            }
        }
    }
    let first = first.into_sorted_vec();
    let next = first
        .last()
        .filter(|_| later > PAGE)
        .map(|(_, is_file, _, name)| format!("{name}{}", if *is_file { "" } else { "/" }));
    // A job may remove one at any moment.
    let items = first.iter().filter_map(|(.., name)| item(top, &folder.join(from_shown(name))).ok());
    Ok(Folder { items: items.collect(), next, count })
}

pub(super) fn remove(top: &Dir, path: &Path) -> io::Result<()> {
    if top.symlink_metadata(path)?.is_dir() { top.remove_dir_all(path) } else { top.remove_file(path) }
}

pub(super) fn check_free(top: &Dir, path: &Path) -> io::Result<()> {
    match top.symlink_metadata(path) {
        Ok(_) => Err(taken(path)),
        Err(_) if top.is_dir(folder_of(path)) => Ok(()),
        Err(_) => Err(refusal(format!("there is no folder “{}” to put it in", shown(folder_of(path))))),
    }
}

pub(super) fn rename(top: &Dir, path: &str, new: &str) -> io::Result<()> {
    let (path, new) = (from_shown(path), from_shown(new));
    top.symlink_metadata(&path).and_then(|_| check_free(top, &new))?;
    if new.starts_with(&path) {
        return Err(refusal("a folder cannot go into itself".into()));
    }
    top.rename(path, top, new)
}

/// What a walk comes upon.
pub(super) enum Found {
    Folder,
    File(File),
    Link(PathBuf),
}

/// Visits `path` and all beneath it, each under `name` and the rest of its path. It follows no link, and passes over pipes,
/// sockets and devices.
pub(super) fn walk(
    top: &Dir,
    path: &Path,
    name: &Path,
    visit: &mut impl FnMut(&Path, io::Result<(Found, Metadata)>) -> io::Result<()>,
) -> io::Result<()> {
    let status = match top.symlink_metadata(path) {
        Ok(status) => status,
        Err(cause) => return visit(name, Err(cause)),
    };
    if status.is_symlink() {
        visit(name, top.read_link_contents(path).map(|target| (Found::Link(target), status)))
    } else if status.is_file() {
        let file = open_with_flags(top, path, OpenOptions::new().read(true), libc::O_NOFOLLOW);
        visit(name, file.map(|file| (Found::File(file.into()), status)))
    } else if status.is_dir() && name.iter().count() > MAX_DEPTH {
        visit(name, Err(too_deep()))
    } else if status.is_dir() {
        match top.read_dir(path) {
            Err(cause) => visit(name, Err(cause)),
            Ok(mut entries) => visit(name, Ok((Found::Folder, status))).and_then(|()| {
                entries.try_for_each(|entry| {
                    let next = entry?.file_name();
                    walk(top, &path.join(&next), &name.join(&next), visit)
                })
            }),
        }
    } else {
        Ok(())
    }
}

pub(super) fn too_deep() -> io::Error {
    refusal(format!("its folders are nested more than {MAX_DEPTH} deep"))
}

/// Builds something under a name of its own, which is removed if that fails.
pub(super) fn staged<T>(top: &Dir, beside: &Path, build: impl FnOnce(&Path, Dir) -> io::Result<T>) -> io::Result<T> {
    let stage = folder_of(beside).join(format!("gpuport-{:x}.part", RandomState::new().hash_one(0)));
    top.create_dir(&stage)?;
    let outcome = top.open_dir(&stage).and_then(|folder| build(&stage, folder));
    let _ = top.remove_dir_all(&stage);
    outcome
}

pub(super) fn charge(room: &mut u64, bytes: u64) -> io::Result<()> {
    *room = room.checked_sub(bytes.max(1).next_multiple_of(BLOCK_BYTES)).ok_or(ErrorKind::QuotaExceeded)?;
    Ok(())
}

/// Makes a new file, and takes its size off the `room`.
pub(super) fn store(folder: &Dir, path: &Path, mode: u32, content: impl Read, room: &mut u64) -> io::Result<File> {
    let mut file =
        folder.open_with(path, OpenOptions::new().write(true).create_new(true).mode(mode & 0o777))?.into_std();
    let bytes = io::copy(&mut content.take(room.saturating_add(1)), &mut file)?;
    charge(room, bytes).map(|()| file)
}

/// Moves to another place, where files get that place's group. The original goes only once the copy is on disk, and only
/// if it has not changed meanwhile.
pub(super) fn carry((top, path): (&Dir, &str), (other, new): (&Dir, &str), mut room: u64) -> io::Result<()> {
    let (path, new, copy, hasher) = (from_shown(path), from_shown(new), Path::new("copy"), RandomState::new());
    top.symlink_metadata(&path).and_then(|_| check_free(other, &new))?;
    staged(other, &new, |stage, folder| {
        let mut difference = 0;
        let mut note = |name: &Path, status: &Metadata| {
            difference ^= hasher.hash_one((name, status.len(), status.mtime(), status.mtime_nsec()));
        };
        walk(top, &path, copy, &mut |name, found| {
            let (found, status) = found?;
            note(name, &status);
            match found {
                Found::Folder => charge(&mut room, 0)
                    .and_then(|()| folder.create_dir_with(name, DirBuilder::new().mode(status.mode() & 0o777 | 0o700))),
                Found::Link(target) => charge(&mut room, 0).and_then(|()| folder.symlink_contents(target, name)),
                Found::File(file) => {
                    store(&folder, name, status.mode(), file, &mut room)?.set_modified(status.modified()?.into_std())
                }
            }
        })?;
        rustix::fs::syncfs(folder.open(".")?)?;
        walk(top, &path, copy, &mut |name, found| found.map(|(_, status)| note(name, &status)))?;
        if difference != 0 {
            return Err(refusal("it has changed while it was copied. Move it when no job writes to it".into()));
        }
        other.rename(stage.join(copy), other, &new)
    })?;
    remove(top, &path)
}
