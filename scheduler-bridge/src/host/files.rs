//! Work on an owner's files. Every path is resolved beneath the handle on their home, so no link leads outside.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt, Permissions, PermissionsExt};
use rustix::fs::{OFlags, PROC_SUPER_MAGIC, fcntl_getfl, fcntl_setfl, fstatfs};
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
    let file = home.open_with(from_shown(path), options.custom_flags(flags)).map_err(irregular_is_missing)?;
    if !file.metadata()?.is_file() {
        return Err(irregular_is_missing(io::Error::from_raw_os_error(libc::ENXIO)));
    }
    fcntl_setfl(&file, fcntl_getfl(&file)? - OFlags::NONBLOCK)?;
    Ok(file.into())
}

/// For a log of Slurm's, which may lie wherever its owner can write. `/proc` would show this very process.
pub(super) fn read_anywhere(path: &str) -> io::Result<OwnedFd> {
    let folder = Dir::open_ambient_dir(folder_of(path), cap_std::ambient_authority())?;
    if fstatfs(&folder)?.f_type == PROC_SUPER_MAGIC {
        return Err(ErrorKind::NotFound.into());
    }
    open_regular(&folder, path.rsplit('/').next().unwrap_or_default(), OpenOptions::new().read(true))
}

fn irregular_is_missing(error: io::Error) -> io::Error {
    match error.raw_os_error() {
        Some(libc::ELOOP | libc::ENXIO) => io::Error::new(ErrorKind::NotFound, "it is not a regular file"),
        _ => error,
    }
}

/// Makes a folder and those above it, and opens any that their owner has closed with `chmod`.
/// Otherwise someone with no shell could never again run the job that would undo it.
pub(crate) fn make_folder(home: &Dir, path: &Path) -> io::Result<()> {
    for folder in path.ancestors().filter(|folder| folder.file_name().is_some()).collect::<Vec<_>>().into_iter().rev() {
        match home.metadata(folder).map(|status| status.permissions().mode()) {
            Ok(mode) if mode & 0o700 == 0o700 => {}
            Ok(mode) => home.set_permissions(folder, Permissions::from_mode(mode | 0o700))?,
            Err(_) => home.create_dir_all(folder)?,
        }
    }
    Ok(())
}

/// A name that is not UTF-8 is shown with each stray byte as `�` and two hexadecimal digits, so that
/// it can be asked for.
fn shown(path: &Path) -> String {
    let chunks = path.as_os_str().as_bytes().utf8_chunks();
    let stray = |bytes: &[u8]| bytes.iter().map(|byte| format!("�{byte:02X}")).collect::<String>();
    chunks.map(|chunk| chunk.valid().replace('�', &stray("�".as_bytes())) + &stray(chunk.invalid())).collect()
}

fn from_shown(path: &str) -> PathBuf {
    let mut parts = path.split('�');
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        let stray = part.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok());
        bytes.extend(
            stray.map_or_else(|| format!("�{part}").into_bytes(), |byte| [&[byte], &part.as_bytes()[2..]].concat()),
        );
    }
    OsString::from_vec(bytes).into()
}

pub(super) fn create(home: &Dir, path: &str) -> io::Result<OwnedFd> {
    make_folder(home, folder_of(path))?;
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
                    listing.files.push(Entry { path: shown(&path), bytes: status.len() });
                }
                _ => {}
            }
        }
    }
    listing.files.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(listing)
}
