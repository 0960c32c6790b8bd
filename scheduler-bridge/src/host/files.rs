//! Work on an owner's files. Every path is resolved beneath the handle on their home, so no link leads outside.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use serde::{Deserialize, Serialize};

/// A listing stops after looking at this many files and folders.
const MAX_ENTRIES: usize = 1000;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Listing {
    pub files: Vec<Entry>,
    /// There were too many to list them all.
    pub truncated: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    /// Relative to the listed folder.
    pub path: String,
    pub bytes: u64,
}

/// Opens a regular file and nothing else, not even a link to one. A pipe or a device in its place could block for ever.
pub(crate) fn open_regular(home: &Dir, path: &str, options: &mut OpenOptions) -> io::Result<OwnedFd> {
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY | libc::O_NOFOLLOW;
    let file = home.open_with(path, options.custom_flags(flags)).map_err(irregular_is_missing)?;
    if !file.metadata()?.is_file() {
        return Err(irregular_is_missing(io::Error::from_raw_os_error(libc::ENXIO)));
    }
    fcntl_setfl(&file, fcntl_getfl(&file)? - OFlags::NONBLOCK)?;
    Ok(file.into())
}

fn irregular_is_missing(error: io::Error) -> io::Error {
    match error.raw_os_error() {
        Some(libc::ELOOP | libc::ENXIO) => io::Error::new(ErrorKind::NotFound, "it is not a regular file"),
        _ => error,
    }
}

pub(super) fn create(home: &Dir, path: &str) -> io::Result<OwnedFd> {
    home.create_dir_all(folder_of(path))?;
    open_regular(home, path, OpenOptions::new().write(true).create_new(true).mode(0o700))
}

pub(super) fn remove(home: &Dir, path: &str) -> io::Result<()> {
    home.remove_file(path)?;
    match home.remove_dir(folder_of(path)) {
        Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => Ok(()),
        other => other,
    }
}

fn folder_of(path: &str) -> &Path {
    Path::new(path).parent().unwrap_or(Path::new(""))
}

/// The regular files in a folder and below it, sorted. Links are not followed.
pub(super) fn list(home: &Dir, path: &str) -> io::Result<Listing> {
    let top = home.open_dir(path).map_err(irregular_is_missing)?;
    let (mut listing, mut seen) = (Listing::default(), 0);
    let mut folders = VecDeque::from([PathBuf::new()]);
    'walk: while let Some(folder) = folders.pop_front() {
        // A running job may remove or close a folder at any moment.
        let Ok(entries) = top.read_dir(Path::new(".").join(&folder)) else { continue };
        for entry in entries.flatten() {
            seen += 1;
            if seen > MAX_ENTRIES {
                listing.truncated = true;
                break 'walk;
            }
            let path = folder.join(entry.file_name());
            match entry.metadata() {
                Ok(status) if status.is_dir() => folders.push_back(path),
                Ok(status) if status.is_file() => {
                    listing.files.push(Entry { path: path.to_string_lossy().into(), bytes: status.len() });
                }
                _ => {}
            }
        }
    }
    listing.files.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(listing)
}
