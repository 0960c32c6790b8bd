//! The small process that stands beside each job. It enforces the limits, obeys orders, and writes the outcome.
//! It needs nothing from the portal, so a job outlives a restart.

mod cgroup;
mod gateway;
mod inside;
mod logs;
mod memory;
mod process;
mod quota;
mod spawn;
mod watch;

use std::ffi::CStr;
use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

pub(crate) use cgroup::Cgroups;
pub(super) use inside::field;
use logs::Logs;
use process::Sandbox;
use rustix::io::Errno;
use rustix::process::{WaitOptions, getpid, set_child_subreaper, wait};
use watch::Watch;

use super::sandbox::{Job, Plan};
use super::spool::{self, Launch};
use crate::host::{Identity, Shelf, disk};
use crate::scheduler::{JobState, Outcome};
use crate::units::JobId;

/// As `ps` shows it.
pub(super) const NAME: &CStr = c"gpuport-job";

/// A job that is on record and ready to start.
pub(crate) struct Supervisor {
    launch: Launch,
    identity: Identity,
    control: File,
    record: File,
    logs: io::Result<Logs>,
}

pub(super) fn not_started(cause: &dyn std::fmt::Display) -> Outcome {
    Outcome::new(JobState::Failed, Some(format!("The job could not be started: {cause}.")))
}

/// Removes what a job that has ended left on the machine.
pub(crate) fn clear(shelf: &Shelf, cgroups: Option<&Cgroups>, job: JobId) -> io::Result<()> {
    cgroups.into_iter().for_each(|cgroups| cgroups.remove(job));
    let _ = std::fs::remove_file(shelf.hosts(job));
    disk::remove_all(&shelf.scratch(job))
}

impl Supervisor {
    /// On an error, nothing is on record, and the job can be tried again.
    pub fn prepare(launch: Launch, identity: Identity, shelf: &Shelf, spool: &spool::Spool) -> io::Result<Self> {
        disk::check_room(&shelf.path())?;
        let (control, record) = spool.create(&launch)?;
        identity.set_umask();
        let logs = identity.in_home(|home| Logs::open(&home, &launch));
        Ok(Self { launch, identity, control, record, logs })
    }

    /// Takes over this process, which must have one thread. Returns whether it is as good as new afterwards, as it is
    /// after a short job: it has no other thread and no child.
    pub fn run(self, shelf: &Shelf, cgroups: Option<&Cgroups>) -> io::Result<bool> {
        let Self { launch, identity, control, record, logs } = self;
        let job = Job { launch: &launch, identity: &identity, shelf };
        let mut watch = Watch::new(&job, &control, &record);
        let outcome = become_supervisor(&record).and(logs).and_then(|logs| attempt(&job, &mut watch, logs, cgroups));
        let outcome = watch.close(outcome.unwrap_or_else(|error| not_started(&error)));
        spool::write_outcome(&record, &outcome)?;
        let cleared = clear(shelf, cgroups, launch.start.ticket.job);
        // The portal goes on at once. The sync is for when it is down.
        drop(control);
        record.sync_data().and(cleared)?;
        // A folder has two links, and one more for each that it holds.
        Ok(std::fs::metadata("/proc/self/task")?.nlink() == 3 && matches!(wait(WaitOptions::NOHANG), Err(Errno::CHILD)))
    }
}

#[expect(unsafe_code)]
fn become_supervisor(record: &File) -> io::Result<()> {
    // In a container, the session may have begun outside, and its id is then 0.
    if nix::unistd::getsid(None)? != nix::unistd::getpid() {
        rustix::process::setsid()?;
    }
    rustix::thread::set_name(NAME)?;
    set_child_subreaper(Some(getpid()))?;
    // The session keyring of whoever started the portal, with its tickets, is not the job's.
    // SAFETY: the keyring's name may be null.
    unsafe { libc::syscall(libc::SYS_keyctl, libc::KEYCTL_JOIN_SESSION_KEYRING, std::ptr::null::<libc::c_char>()) };
    record.sync_all()
}

fn attempt(job: &Job, watch: &mut Watch, logs: Logs, cgroups: Option<&Cgroups>) -> io::Result<Outcome> {
    let ticket = &job.launch.start.ticket;
    job.identity.provide_folder(&job.shelf.scratch(ticket.job))?;
    let hosts = File::create(job.shelf.hosts(ticket.job))?;
    hosts.set_permissions(Permissions::from_mode(0o644))?;
    let hosts = gateway::Hosts { file: hosts, node: job.launch.start.placement.node.clone() };
    hosts.write(&[])?;
    watch.cgroup = cgroups.map(|cgroups| cgroups.make(job.launch)).transpose()?;
    let mut stage = |plan: Plan, hosts| {
        // The owner's, so that the job can open them again as /dev/stdout.
        let (pipes, mut copies) = job.identity.as_owner(|| logs.pipes())?;
        let sandbox = Sandbox::start(plan, job, pipes, watch.cgroup.as_ref())?;
        // The copies end with the sandbox's last process. What a very short job prints waits in the pipe until then.
        std::thread::scope(|scope| {
            let outcome =
                watch.follow(sandbox, hosts, || copies.drain(..).for_each(|copy| drop(scope.spawn(|| copy.run()))));
            copies.drain(..).for_each(logs::Copy::run);
            outcome
        })
    };
    for image in job.images() {
        let Some(pull) = job.pull(image)? else { continue };
        match stage(pull, None)? {
            Outcome { state: JobState::Completed, .. } => {}
            Outcome { state: JobState::Failed, reason: None, .. } => {
                return Ok(not_started(&"its image could not be pulled, and the log says why"));
            }
            stopped => return Ok(stopped),
        }
    }
    stage(job.plan()?, Some(hosts)).inspect(|outcome| logs.mark(ticket.job, outcome.state))
}
