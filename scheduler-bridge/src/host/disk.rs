//! Measures and removes folders that a job has filled, however deep they are and whatever their permissions.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::fs::statvfs;

use crate::embedded::SYSTEM_PATH;

/// With less than this free, no job starts.
const ROOM_BYTES: u64 = 8 << 20;

/// An ordinary user may override the permissions of their own files, in a user namespace.
fn overriding(program: &str) -> Command {
    let mut command = Command::new(if rustix::process::geteuid().is_root() { program } else { "bwrap" });
    if command.get_program() != program {
        command.args(["--unshare-user", "--cap-add", "CAP_DAC_OVERRIDE", "--dev-bind", "/", "/", program]);
    }
    command.env_clear().env("PATH", SYSTEM_PATH).stdin(Stdio::null());
    command
}

/// Bytes on the disk. A folder that is missing has none.
pub(crate) fn size_of(folders: &[PathBuf]) -> u64 {
    let output =
        overriding("du").args(["--summarize", "--total", "--one-file-system", "--block-size=1"]).args(folders).output();
    let total = |output: std::process::Output| {
        String::from_utf8(output.stdout).ok()?.lines().last()?.split('\t').next()?.parse().ok()
    };
    output.ok().and_then(total).unwrap_or(0)
}

/// Bytes in use on the whole disk of a folder, or of the folder above it.
pub(crate) fn used(folder: &Path) -> u64 {
    folder
        .ancestors()
        .find_map(|folder| statvfs(folder).ok())
        .map_or(0, |disk| (disk.f_blocks - disk.f_bfree) * disk.f_frsize)
}

/// What may be filled, so that jobs can still start.
pub(crate) fn free(folder: &Path) -> io::Result<u64> {
    let disk = statvfs(folder)?;
    Ok((disk.f_bavail * disk.f_frsize).saturating_sub(ROOM_BYTES))
}

pub(crate) fn check_room(folder: &Path) -> io::Result<()> {
    if free(folder)? == 0 { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
}

pub(crate) fn remove_all(folder: &Path) -> io::Result<()> {
    match std::fs::remove_dir(folder) {
        Err(error) if error.kind() != ErrorKind::NotFound => {}
        _ => return Ok(()),
    }
    let output = overriding("rm").args(["-rf", "--one-file-system", "--"]).arg(folder).output()?;
    if output.status.success() {
        Ok(())
    } else {
        Err(io::Error::other(String::from_utf8_lossy(&output.stderr).into_owned()))
    }
}
