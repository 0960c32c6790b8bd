//! Work on an owner's single files. Every path is resolved beneath the handle on its place, so no link leads outside.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileExt, MetadataExt as _};
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, FileTypeExt, MetadataExt, OpenOptions, OpenOptionsExt, Permissions, PermissionsExt};
use rustix::fs::{Mode, OFlags, PROC_SUPER_MAGIC, fchmod, fcntl_getfl, fcntl_setfl, fstatfs};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, socket_with};
use serde::{Deserialize, Serialize};

use super::folders::{self, Item};

/// A listing stops at this many files, or after looking at ten times as many.
const MAX_ENTRIES: usize = 1000;

/// A first and a last Unix second.
pub type Window = std::ops::RangeInclusive<i64>;

#[derive(Debug, Default, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Listing {
    pub files: Vec<Entry>,
    /// There were too many to list them all.
    pub truncated: bool,
}

#[derive(Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Entry {
    /// Relative to the listed folder.
    pub path: String,
    pub bytes: u64,
}

/// Opens a regular file and nothing else, not even a link to one. A pipe or a device in its place could block for ever.
pub(crate) fn open_regular(home: &Dir, path: &str, options: &mut OpenOptions) -> io::Result<OwnedFd> {
    open_with_flags(home, &from_shown(path), options, libc::O_NOFOLLOW)
}

pub(super) fn open_with_flags(top: &Dir, path: &Path, options: &mut OpenOptions, flags: i32) -> io::Result<OwnedFd> {
    let options = options.custom_flags(flags | libc::O_NONBLOCK | libc::O_NOCTTY);
    let file = top.open_with(path, options).map_err(irregular_is_missing)?;
    // `/proc` would show this very process.
    if !file.metadata()?.is_file() || fstatfs(&file)?.f_type == PROC_SUPER_MAGIC {
        return Err(irregular_is_missing(io::Error::from_raw_os_error(libc::ENXIO)));
    }
    fcntl_setfl(&file, fcntl_getfl(&file)? - OFlags::NONBLOCK)?;
    Ok(file.into())
}

pub(super) fn read(top: &Dir, path: &str, through_link: bool) -> io::Result<OwnedFd> {
    let flags = if through_link { 0 } else { libc::O_NOFOLLOW };
    open_with_flags(top, &from_shown(path), OpenOptions::new().read(true), flags)
}

/// A socket's address is short, and the kernel would follow links in it. So it is named by a descriptor.
pub(super) fn connect(top: &Dir, path: &str) -> io::Result<OwnedFd> {
    let handle = top.open_with(path, OpenOptions::new().read(true).custom_flags(libc::O_PATH | libc::O_NOFOLLOW))?;
    if !handle.metadata()?.file_type().is_socket() {
        return Err(ErrorKind::NotFound.into());
    }
    // A job that accepts nobody must not keep this waiting.
    let socket = socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::NONBLOCK, None)?;
    rustix::net::connect(&socket, &SocketAddrUnix::new(format!("/proc/self/fd/{}", handle.as_raw_fd()))?)?;
    Ok(socket)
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
pub fn shown(path: &Path) -> String {
    let chunks = path.as_os_str().as_bytes().utf8_chunks();
    let stray = |bytes: &[u8]| bytes.iter().map(|byte| format!("�{byte:02X}")).collect::<String>();
    chunks.map(|chunk| chunk.valid().replace('�', &stray("�".as_bytes())) + &stray(chunk.invalid())).collect()
}

/// No byte below 128 is ever escaped. So none is read back, and a path that was checked gains no dot, slash or NUL.
pub fn from_shown(path: &str) -> PathBuf {
    let mut parts = path.split('�');
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        let stray =
            part.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok()).filter(|byte| !byte.is_ascii());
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

pub(super) fn discard(home: &Dir, path: &str) -> io::Result<()> {
    home.remove_file(path)?;
    match home.remove_dir(folder_of(path)) {
        Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => Ok(()),
        other => other,
    }
}

pub(super) fn open_part(top: &Dir, path: &str) -> io::Result<OwnedFd> {
    top.create_dir_all(folder_of(&from_shown(path)))?;
    open_regular(top, path, OpenOptions::new().read(true).write(true).create(true))
}

/// Gives a file that has arrived whole the permissions of the one that it `replaces`. A new one is executable if it is a
/// script or a program.
pub fn set_permissions(file: &File, replaces: Option<u32>) -> io::Result<()> {
    let mut head = [0; 4];
    file.read_at(&mut head, 0)?;
    let (own, runs) = (file.metadata()?.mode(), head.starts_with(b"#!") || &head == b"\x7fELF");
    let mode = replaces.unwrap_or(own | if runs { (own & 0o444) >> 2 } else { 0 });
    Ok(fchmod(file, Mode::from_raw_mode(mode & 0o777))?)
}

/// A link to a file stays, and that file is replaced.
pub(super) fn publish(top: &Dir, part: &str, path: &str, replace: bool) -> io::Result<Item> {
    let (file, new) = (File::from(read(top, part, false)?), from_shown(path));
    let new = top.canonicalize(&new).ok().filter(|real| replace && top.is_file(real)).unwrap_or(new);
    match top.symlink_metadata(&new) {
        Ok(old) if old.is_dir() || !replace => return Err(taken(&new)),
        old => set_permissions(&file, old.ok().filter(|old| old.is_file()).map(|old| old.permissions().mode()))?,
    }
    file.sync_all()?;
    top.rename(from_shown(part), top, &new)?;
    top.open(folder_of(&new))?.sync_all()?;
    folders::look(top, path)
}

pub(super) fn taken(path: &Path) -> io::Error {
    let name = shown(path.file_name().unwrap_or_default().as_ref());
    io::Error::new(ErrorKind::AlreadyExists, format!("there is a “{name}” already"))
}

pub(super) fn folder_of(path: &(impl AsRef<Path> + ?Sized)) -> &Path {
    path.as_ref().parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The regular files in a folder and below it, sorted. Links are not followed.
/// With a `window`, hidden folders and the portal's own are passed over.
pub(super) fn list(home: &Dir, path: &str, window: Option<Window>) -> io::Result<Listing> {
    let top = home.open_dir(Path::new(".").join(path)).map_err(irregular_is_missing)?;
    let (mut listing, mut seen) = (Listing::default(), 0);
    let mut folders = VecDeque::from([PathBuf::new()]);
    'walk: while let Some(folder) = folders.pop_front() {
        // A running job may remove or close a folder at any moment.
        let Ok(entries) = top.read_dir(Path::new(".").join(&folder)) else { continue };
        for entry in entries.flatten() {
            seen += 1;
            if seen > 10 * MAX_ENTRIES || listing.files.len() == MAX_ENTRIES {
                listing.truncated = true;
                break 'walk;
            }
            let path = folder.join(entry.file_name());
            match entry.metadata() {
                _ if window.is_some()
                    && (entry.file_name().as_bytes().starts_with(b".") || path == Path::new("portal")) => {}
                Ok(status) if status.is_dir() => folders.push_back(path),
                Ok(status)
                    if status.is_file() && window.as_ref().is_none_or(|during| during.contains(&status.mtime())) =>
                {
                    listing.files.push(Entry { path: shown(&path), bytes: status.len() });
                }
                _ => {}
            }
        }
    }
    listing.files.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(listing)
}
