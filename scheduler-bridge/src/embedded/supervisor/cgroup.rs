//! Limits memory and processes through cgroup v2, where the portal has been given a part of the tree.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::inside::field;
use crate::embedded::Launch;
use crate::units::JobId;

/// Where the portal's own processes stay, since a cgroup that has children holds none.
const OWN: &str = "portal";

/// The cgroup that was delegated.
pub(crate) struct Cgroups(PathBuf);

pub struct Cgroup(PathBuf);

/// Being able to write is no leave to do so. systemd marks what `Delegate=` hands over.
fn is_delegated(folder: &Path) -> bool {
    let marked = |name| rustix::fs::getxattr(folder, name, &mut [0; 1]).is_ok();
    let controllers = fs::read_to_string(folder.join("cgroup.controllers")).unwrap_or_default();
    ["user.delegate", "trusted.delegate"].into_iter().any(marked)
        && ["memory", "pids"].iter().all(|wanted| controllers.split_whitespace().any(|name| name == *wanted))
}

impl Cgroups {
    fn delegated() -> Option<PathBuf> {
        let own = fs::read_to_string("/proc/self/cgroup").ok()?;
        let own = Path::new("/sys/fs/cgroup").join(own.lines().find_map(|line| line.strip_prefix("0::/"))?);
        let top = if own.ends_with(OWN) { own.parent()? } else { &own };
        is_delegated(top).then(|| top.into())
    }

    /// Clears the way for the jobs' cgroups, and returns the file by which the helper joins its place beside them.
    /// `GPUPORT_CGROUP` names a service of their own. systemd could not restart the portal's while jobs run beneath it.
    pub fn set_up() -> io::Result<Option<File>> {
        let named = std::env::var_os("GPUPORT_CGROUP").map(PathBuf::from).filter(|top| is_delegated(top));
        let Some(top) = named.or_else(Self::delegated) else { return Ok(None) };
        fs::create_dir_all(top.join(OWN))?;
        let members = top.join(OWN).join("cgroup.procs");
        fs::read_to_string(top.join("cgroup.procs"))?.lines().try_for_each(|process| fs::write(&members, process))?;
        fs::write(top.join("cgroup.subtree_control"), "+memory +pids")?;
        File::options().write(true).open(members).map(Some)
    }

    /// Nothing unless [`Self::set_up`] has worked.
    pub fn find() -> Option<Self> {
        let enabled = |top: &PathBuf| {
            fs::read_to_string(top.join("cgroup.subtree_control")).is_ok_and(|all| all.contains("memory"))
        };
        Self::delegated().filter(enabled).map(Self)
    }

    fn of(&self, job: JobId) -> PathBuf {
        self.0.join(format!("job-{job}"))
    }

    pub(super) fn make(&self, launch: &Launch) -> io::Result<Cgroup> {
        let ticket = &launch.start.ticket;
        let folder = self.of(ticket.job);
        fs::create_dir_all(&folder)?;
        fs::write(folder.join("memory.max"), ticket.needs.memory.bytes().to_string())?;
        fs::write(folder.join("memory.oom.group"), "1")?;
        fs::write(folder.join("pids.max"), launch.bounds.processes.to_string())?;
        // A kernel without swap has no such file.
        let _ = fs::write(folder.join("memory.swap.max"), "0");
        Ok(Cgroup(folder))
    }

    pub(super) fn remove(&self, job: JobId) {
        let _ = fs::remove_dir(self.of(job));
    }
}

impl Cgroup {
    /// A process joins by writing 0 to this.
    pub fn members(&self) -> io::Result<File> {
        File::options().write(true).open(self.0.join("cgroup.procs"))
    }

    fn sum(&self, file: &str, names: &[&str]) -> u64 {
        let lines = fs::read_to_string(self.0.join(file)).unwrap_or_default();
        names.iter().filter_map(|name| field(&lines, name)).sum()
    }

    /// In bytes, without the cache of files.
    pub fn used(&self) -> u64 {
        self.sum("memory.stat", &["anon", "shmem"])
    }

    pub fn ran_out(&self) -> bool {
        self.sum("memory.events", &["oom"]) > 0 && self.sum("memory.events", &["oom_kill"]) > 0
    }
}
