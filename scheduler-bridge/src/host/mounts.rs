//! Lets a process that is about to give up root reach a few folders that lie in private places.
//! The mounts exist for that process and its children alone.

use std::fs::DirBuilder;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use rustix::fs::Mode;
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_bind_recursive, mount_change};
use rustix::process::umask;
use rustix::thread::{UnshareFlags, unshare_unsafe};

/// Exists on every system, and holds nothing that a sandbox is built from.
const STAGE: &str = "/dev/shm";

/// Call this while the process has one thread, and before opening any folder that is to be mounted.
#[expect(unsafe_code)]
pub(crate) fn enter_private_namespace() -> io::Result<()> {
    // SAFETY: only unsharing the descriptor table is unsafe, and that flag is not given.
    unsafe { unshare_unsafe(UnshareFlags::NEWNS) }?;
    Ok(mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?)
}

/// Mounts each folder where any user can reach it, and returns those places.
pub(crate) fn stage(folders: &[Dir]) -> io::Result<Vec<PathBuf>> {
    cover(Path::new(STAGE))?;
    let place = |(index, folder): (usize, &Dir)| {
        let place = Path::new(STAGE).join(index.to_string());
        attach(folder, &place).map(|()| place)
    };
    folders.iter().enumerate().map(place).collect()
}

/// Keeps `folder` reachable at its own path, by hiding the rest of the topmost private folder above it.
pub(super) fn keep_reachable(folder: &Path) -> io::Result<()> {
    let closed = |above: &&Path| above.metadata().is_ok_and(|status| status.mode() & 0o001 == 0);
    let Some(private) = folder.ancestors().skip(1).filter(closed).last() else { return Ok(()) };
    enter_private_namespace()?;
    let handle = Dir::open_ambient_dir(folder, ambient_authority())?;
    cover(private)?;
    attach(&handle, folder)
}

fn cover(folder: &Path) -> io::Result<()> {
    Ok(mount("gpuport", folder, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, c"mode=755,size=64k")?)
}

fn attach(folder: &Dir, place: &Path) -> io::Result<()> {
    let mask = umask(Mode::empty());
    let made = DirBuilder::new().recursive(true).mode(0o755).create(place);
    umask(mask);
    made?;
    Ok(mount_bind_recursive(format!("/proc/self/fd/{}", folder.as_fd().as_raw_fd()), place)?)
}
