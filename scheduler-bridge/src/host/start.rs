//! The data folder, and the two ways to start on it. All of this runs before the process has a second thread.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use nix::unistd::{setgid, setgroups, setuid};
use rustix::fs::Mode;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};
use rustix::process::{Resource, Rlimit, geteuid, getrlimit, setrlimit, umask};

use super::identity::{Policy, provide};
use super::{Channel, Host, Shelf, mounts};
use crate::embedded::{Cgroups, Spool};
use crate::site::Engine;
use crate::slurm;

/// What jobs find beside the program.
const JOB_TOOLS: [(&str, &str); 3] = [
    ("bashrc", concat!(include_str!("../../job-tools/bashrc"), include_str!("../../job-tools/modules"))),
    ("contain", include_str!("../../job-tools/contain")),
    ("pull", include_str!("../../job-tools/pull")),
];

/// An empty folder, since making one follows no link that the server may have put there.
const SLURM_MARK: &str = "slurm";
/// Tells a data folder from any other that has a `state` in it.
const MARK: &str = "gpuport-data";

/// A data folder, locked against a second gpuport for as long as this value lives.
pub struct DataDir {
    path: PathBuf,
    _lock: File,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("another gpuport is using the data folder {0}")]
    Locked(PathBuf),
    #[error("the data folder {path} belongs to uid {owner}. Start gpuport as that user, or choose another --data-dir")]
    Foreign { path: PathBuf, owner: u32 },
    #[error("{0} holds other files and no gpuport data. Choose an empty or new folder with --data-dir")]
    Occupied(PathBuf),
    #[error("cannot use the data folder {path}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
}

impl DataDir {
    /// Where a restore unpacks.
    pub const STAGE: &str = "restoring";

    pub fn is_setting(name: &str) -> bool {
        [".toml", ".crt", ".key", ".pem"].iter().any(|ending| name.ends_with(ending))
    }

    /// Where the database and the admin socket are: the one folder, besides the spool, that the server can write.
    pub fn state_in(data_dir: &Path) -> PathBuf {
        data_dir.join("state")
    }

    pub fn is_one(path: &Path) -> io::Result<bool> {
        path.join(MARK).try_exists()
    }

    pub fn is_for_slurm(data_dir: &Path) -> bool {
        Self::state_in(data_dir).join(SLURM_MARK).exists()
    }

    /// Locks a folder that exists.
    pub fn lock(path: &Path) -> Result<Self, StartError> {
        let failed = |cause| StartError::Io { path: path.into(), cause };
        let lock = File::open(path).map_err(failed)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StartError::Locked(path.into()),
            TryLockError::Error(cause) => failed(cause),
        })?;
        Ok(Self { path: path.canonicalize().map_err(failed)?, _lock: lock })
    }

    /// Makes the folder if need be, and locks it. A folder that is in use for anything else is refused,
    /// because its permissions would be changed.
    pub fn claim(path: &Path) -> Result<Self, StartError> {
        let failed = |cause| StartError::Io { path: path.into(), cause };
        fs::create_dir_all(path).map_err(failed)?;
        let this = Self::lock(path)?;
        let owner = this.path.metadata().map_err(failed)?.uid();
        let names: Vec<_> =
            fs::read_dir(&this.path).map_err(failed)?.flatten().map(|entry| entry.file_name()).collect();
        let used = Self::is_one(&this.path).map_err(failed)?;
        let is_bare = |name: &str| {
            fs::read_dir(this.path.join(name))
                .is_ok_and(|all| all.flatten().all(|each| each.file_name() == "lost+found"))
        };
        let may_precede_data = |name: &str| match name {
            "lost+found" | Self::STAGE => true,
            // A disk of their own may be mounted there.
            "homes" | "projects" => is_bare(name),
            _ => Self::is_setting(name),
        };
        if !used && !names.iter().all(|name| may_precede_data(&name.to_string_lossy())) {
            return Err(StartError::Occupied(this.path));
        }
        if owner != geteuid().as_raw() && (used || !geteuid().is_root()) {
            return Err(StartError::Foreign { path: this.path, owner });
        }
        Ok(this)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes a file that only the starting user can read, unless it exists, and returns what it holds.
    pub fn private_file(&self, name: &str, default: &str) -> io::Result<String> {
        let path = self.path.join(name);
        if !path.exists() {
            File::options().write(true).create_new(true).mode(0o600).open(&path)?.write_all(default.as_bytes())?;
        }
        fs::read_to_string(path)
    }

    /// Whether a job of an earlier portal still runs.
    pub fn has_running_jobs(&self) -> io::Result<bool> {
        let Ok(spool) = Spool::open(&self.path) else { return Ok(false) };
        Ok(spool.launches()?.iter().any(|launch| spool.watch(launch.start.ticket.job).is_ok_and(|pipe| pipe.is_some())))
    }

    /// Lays the folder out and starts the helper. As root, it then gives up root for good.
    pub fn start(&self, engine: Engine) -> Result<Host, StartError> {
        self.try_start(engine).map_err(|cause| StartError::Io { path: self.path.clone(), cause })
    }

    /// Makes the folders, and settles for good which scheduler they are for.
    pub fn lay_out(&self, engine: Engine) -> io::Result<()> {
        umask(Mode::from_raw_mode(0o077));
        let state = Self::state_in(&self.path);
        // The two number their jobs differently, and run the server as different users.
        match (state.join("gpuport.db").exists(), Self::is_for_slurm(&self.path), engine) {
            (true, true, Engine::Embedded) => Err("it is for Slurm. Give its site file with --site"),
            (true, false, Engine::Slurm) => Err("it is for the embedded executor. For Slurm, choose a new --data-dir"),
            _ => Ok(()),
        }
        .map_err(io::Error::other)?;
        let (uid, gid) = Self::server_ids(&self.path, engine)?.unzip();
        provide(&self.path, uid.map(|_| 0), gid, if uid.is_some() { 0o750 } else { 0o700 })?;
        self.mark()?;
        provide(&state, uid, gid, 0o700)?;
        provide(&self.path.join("spool"), uid, gid, 0o700)?;
        if engine == Engine::Slurm {
            fs::create_dir_all(state.join(SLURM_MARK))?;
        }
        Shelf::lay_out(&self.path)
    }

    /// From now on it counts as a data folder.
    pub fn mark(&self) -> io::Result<()> {
        self.private_file(MARK, "").map(drop)
    }

    /// Nothing unless this is root.
    fn policy(folder: &Path) -> io::Result<Option<Policy>> {
        geteuid().is_root().then(|| Policy::load(folder)).transpose()
    }

    /// The user and group that the settings in a folder give the server, if this is root.
    pub fn server_ids(folder: &Path, engine: Engine) -> io::Result<Option<(u32, u32)>> {
        Self::policy(folder)?.map(|policy| policy.server_ids(engine)).transpose()
    }

    #[expect(unsafe_code)]
    fn try_start(&self, engine: Engine) -> io::Result<Host> {
        // Each viewer and each running job takes a descriptor.
        let files = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: files.maximum.map(|most| most.min(1 << 16)), ..files })?;
        self.lay_out(engine)?;
        let policy = Self::policy(&self.path)?;
        let mut cgroup = None;
        if engine == Engine::Embedded {
            self.copy_program()?;
            self.write_job_tools()?;
            cgroup = Cgroups::set_up().unwrap_or_else(|cause| {
                tracing::warn!("the delegated cgroup cannot be used, so supervisors limit memory themselves: {cause}");
                None
            });
        }
        let spool_lock = Spool::open(&self.path)?.lock()?;
        let (ours, theirs) = socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        // This very program, even if its file has been replaced, with no more of our environment than finds Slurm.
        // In a process group of its own, it is not ended by Ctrl-C in the server's terminal.
        let (has_cgroups, mut helper) = (cgroup.is_some(), Command::new("/proc/self/exe"));
        // SAFETY: the closure makes one plain system call.
        let mut helper =
            unsafe { helper.pre_exec(move || cgroup.iter().try_for_each(|mut members| members.write_all(b"0"))) }
                .arg0("gpuport")
                .arg("helper")
                .env_clear()
                .envs(std::env::var_os("HOME").map(|home| ("HOME", home)))
                .envs(slurm::environment())
                .process_group(0)
                .current_dir(&self.path)
                .stdin(theirs)
                .stdout(Stdio::null())
                .spawn()?;
        self.act_as_server()?;
        std::thread::spawn(move || match helper.wait() {
            // We closed its socket, on our own way out.
            Ok(status) if status.success() => {}
            // Without root, no new helper can be started. All state is on disk, and jobs carry on.
            other => {
                tracing::error!("the helper ended ({other:?}); start gpuport again");
                std::process::exit(1)
            }
        });
        Ok(Host(Arc::new(Channel {
            socket: ours,
            spool_lock,
            as_root: policy.is_some(),
            engine,
            has_cgroups,
            provisions: policy.is_some_and(|policy| !policy.provision.is_empty()),
        })))
    }

    /// Also for commands that open the database while the server is down: no file may come to belong to root.
    pub fn act_as_server(&self) -> io::Result<()> {
        umask(Mode::from_raw_mode(0o077));
        let state = Self::state_in(&self.path).metadata()?;
        if geteuid().is_root() { self.give_up_root(state.uid(), state.gid()) } else { Ok(()) }
    }

    fn give_up_root(&self, server: u32, group: u32) -> io::Result<()> {
        std::env::set_current_dir("/")?;
        mounts::keep_reachable(&self.path).map_err(|cause| {
            io::Error::other(format!(
                "it lies in a private folder, and mounting failed ({cause}). Try /var/lib/gpuport"
            ))
        })?;
        setgroups(&[])?;
        setgid(group.into()).and_then(|()| setuid(server.into())).map_err(|cause| {
            io::Error::other(format!("cannot switch to the id {server} ({cause}). Set reserved_ids in helper.toml"))
        })
    }

    /// A running job may be reading one, so each is replaced whole, and only if it differs.
    fn write_job_tools(&self) -> io::Result<()> {
        let (folder, new) = (self.path.join("bin"), self.path.join("bin/.new"));
        for (name, text) in JOB_TOOLS {
            if fs::read(folder.join(name)).ok().as_deref() != Some(text.as_bytes()) {
                fs::write(&new, text)?;
                fs::set_permissions(&new, Permissions::from_mode(0o755))?;
                fs::rename(&new, folder.join(name))?;
            }
        }
        let missing = ["srun", "scontrol"].map(|name| folder.join(name)).into_iter().filter(|link| !link.is_symlink());
        missing.into_iter().try_for_each(|link| std::os::unix::fs::symlink("gpuport", link))
    }

    /// Jobs run built-in workloads from this copy, since the original may lie where they cannot reach.
    fn copy_program(&self) -> io::Result<()> {
        let folder = self.path.join("bin");
        let mut original = File::open("/proc/self/exe")?;
        let stamp = |status: fs::Metadata| Ok::<_, io::Error>((status.len(), status.modified()?));
        let wanted = stamp(original.metadata()?)?;
        if folder.join("gpuport").metadata().and_then(stamp).ok() == Some(wanted) {
            return Ok(());
        }
        let mut copy = File::create(folder.join(".new"))?;
        io::copy(&mut original, &mut copy)?;
        copy.set_permissions(Permissions::from_mode(0o755))?;
        copy.set_modified(wanted.1)?;
        copy.sync_all()?;
        fs::rename(folder.join(".new"), folder.join("gpuport"))
    }
}
