//! Lets a process without root's rights reach a few folders that lie in private places.
//! The mounts exist for that process and its children alone.

use std::fs::DirBuilder;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use rustix::fs::{CWD, FileType, Mode, chmod, mknodat};
use rustix::mount::{
    MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags, mount, mount_bind_recursive,
    mount_change, move_mount, open_tree, unmount,
};
use rustix::process::umask;
use rustix::thread::{UnshareFlags, unshare_unsafe};

/// Exists on every system, and holds nothing that a sandbox is built from.
const STAGE: &str = "/dev/shm";
pub(super) const TUNNEL: &str = "/dev/net/tun";

/// Call this while the process has one thread, and before opening any folder that is to be mounted.
#[expect(unsafe_code)]
fn enter_private_namespace() -> io::Result<()> {
    // SAFETY: only unsharing the descriptor table is unsafe, and that flag is not given.
    unsafe { unshare_unsafe(UnshareFlags::NEWNS) }?;
    Ok(mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?)
}

/// Mounts each of the working folder's `folders` where any user can reach it, and returns the folder above them there.
pub(super) fn stage(folders: &[&str], with_cgroups: bool) -> io::Result<PathBuf> {
    enter_private_namespace()?;
    // Bubblewrap reads the list of all mounts again for each one that it makes.
    let _ = [STAGE, "/dev/pts"].map(|place| while unmount(place, UnmountFlags::DETACH).is_ok() {});
    cover(Path::new(STAGE))?;
    if !with_cgroups {
        let _ = bare_sys();
    }
    for name in folders {
        attach(&Dir::open_ambient_dir(name, ambient_authority())?, &Path::new(STAGE).join(name))?;
    }
    if let Err(cause) = share_tunnel() {
        eprintln!("jobs can have no network, because {TUNNEL} cannot be opened to them: {cause}");
    }
    Ok(STAGE.into())
}

/// Leaves out what is mounted beneath `/sys`, which no job needs. In a container that may not be allowed.
fn bare_sys() -> io::Result<()> {
    let bare = open_tree(CWD, "/sys", OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC)?;
    unmount("/sys", UnmountFlags::DETACH)?;
    Ok(move_mount(bare, "", CWD, "/sys", MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

/// slirp4netns runs as a job's owner. Where the machine's node is root's alone, as in a container, it gets a copy.
/// No job sees either.
fn share_tunnel() -> io::Result<()> {
    let Some(node) = Path::new(TUNNEL).metadata().ok().filter(|node| node.mode() & 0o006 != 0o006) else {
        return Ok(());
    };
    mount("gpuport", "/dev/net", "tmpfs", MountFlags::NOSUID, c"mode=755,size=4k")?;
    mknodat(CWD, TUNNEL, FileType::CharacterDevice, Mode::empty(), node.rdev())?;
    Ok(chmod(TUNNEL, Mode::from_raw_mode(0o666))?)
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
    Ok(mount("gpuport", folder, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, c"mode=755,size=64m")?)
}

fn attach(folder: &Dir, place: &Path) -> io::Result<()> {
    let mask = umask(Mode::empty());
    let made = DirBuilder::new().recursive(true).mode(0o755).create(place);
    umask(mask);
    made?;
    Ok(mount_bind_recursive(format!("/proc/self/fd/{}", folder.as_fd().as_raw_fd()), place)?)
}
