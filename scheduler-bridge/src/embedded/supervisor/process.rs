//! A running sandbox: bubblewrap outside, and its first process inside.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Lines, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

use rustix::process::{
    Pid, PidfdFlags, Resource, Rlimit, Signal, WaitId, WaitIdOptions, pidfd_open, pidfd_send_signal, prlimit, waitid,
};
use rustix::thread::{CpuSet, sched_setaffinity};
use serde::Deserialize;

use super::cgroup::Cgroup;
use super::inside::Inside;
use crate::embedded::sandbox::{Job, Plan};

/// A line that bubblewrap reports: first the sandbox's first process, then the script's exit code if it ever ran.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Report {
    child_pid: Option<i32>,
    mnt_namespace: Option<u64>,
    exit_code: Option<i32>,
}

struct First {
    pid: Pid,
    handle: OwnedFd,
    mounts: u64,
}

/// Dropping it kills all that is inside, and waits until that is gone.
pub struct Sandbox {
    outer: OwnedFd,
    /// Nothing if bubblewrap failed before it had one.
    first: Option<First>,
    reports: Lines<BufReader<PipeReader>>,
    /// The command starts when this is closed.
    gate: Option<PipeWriter>,
    inside: Option<Inside>,
    terminating: bool,
}

impl Sandbox {
    /// The command inside waits for [`Self::open_gate`].
    pub fn start(mut plan: Plan, job: &Job, streams: [PipeWriter; 2], cgroup: Option<&Cgroup>) -> io::Result<Self> {
        let ((reports, reporter), (waiter, gate)) = (io::pipe()?, io::pipe()?);
        let (reporter, waiter) = (plan.pass(reporter), plan.pass(waiter));
        plan.add(&[&"--json-status-fd", &reporter, &"--block-fd", &waiter]);
        let bubblewrap =
            super::spawn::bubblewrap(plan.finish()?, streams, job.identity, cgroup.map(Cgroup::members).transpose()?);
        let bubblewrap = bubblewrap.map_err(|cause| io::Error::other(format!("cannot run bwrap: {cause}")))?;
        let outer = pidfd_open(bubblewrap, PidfdFlags::empty())?;
        let (reports, gate) = (BufReader::new(reports).lines(), Some(gate));
        let mut this = Self { outer, first: None, reports, gate, inside: None, terminating: false };
        this.first = this.next_report().and_then(|report| {
            let pid = Pid::from_raw(report.child_pid?)?;
            Some(First { pid, handle: pidfd_open(pid, PidfdFlags::empty()).ok()?, mounts: report.mnt_namespace? })
        });
        let Some(pid) = this.pid() else { return Ok(this) };
        let mut cpus = CpuSet::new();
        job.launch.cpus.iter().filter(|cpu| **cpu < CpuSet::MAX_CPU).for_each(|cpu| cpus.set(*cpu));
        // Set inside the sandbox's user namespace, this limit counts the job's processes, and not all of its owner's.
        let most = rustix::process::getrlimit(Resource::Nproc).maximum.unwrap_or(u64::MAX);
        let most = Some(most.min(job.launch.bounds.processes.into()));
        let limit = || prlimit(Some(pid), Resource::Nproc, Rlimit { current: most, maximum: most });
        // The owner has every right in that namespace. Root, in a container, may lack this one.
        match job.identity.as_owner(|| Ok(sched_setaffinity(Some(pid), &cpus).and_then(|()| limit())))? {
            Ok(_) | Err(rustix::io::Errno::SRCH) => Ok(this),
            Err(cause) => Err(io::Error::other(format!("cannot set its limits: {cause}"))),
        }
    }

    fn next_report(&mut self) -> Option<Report> {
        Some(serde_json::from_str(&self.reports.next()?.ok()?).unwrap_or_default())
    }

    pub fn open_gate(&mut self) {
        self.gate = None;
    }

    fn pid(&self) -> Option<Pid> {
        self.first.as_ref().map(|first| first.pid)
    }

    pub fn network_namespace(&self) -> io::Result<File> {
        File::open(format!("/proc/{}/ns/net", self.pid().ok_or(io::ErrorKind::NotFound)?))
    }

    /// Nothing while the sandbox is being built.
    pub fn inside(&mut self) -> Option<&Inside> {
        if self.inside.is_none() {
            let first = self.first.as_ref()?;
            self.inside = Inside::find(&PathBuf::from(format!("/proc/{}", first.pid)), first.mounts);
        }
        self.inside.as_ref()
    }

    /// Readable when the script has ended or, after [`Self::terminate`], when every process has.
    pub fn end(&self) -> BorrowedFd<'_> {
        self.first.as_ref().filter(|_| self.terminating).map_or(self.outer.as_fd(), |first| first.handle.as_fd())
    }

    /// Sends TERM to every process. Returns whether there is any point in waiting.
    pub fn terminate(&mut self) -> bool {
        // Bubblewrap would end the sandbox with the script's shell, and so cut short the grace of its programs.
        self.terminating = pidfd_send_signal(&self.outer, Signal::STOP).is_ok();
        self.inside().map(|inside| [Signal::CONT, Signal::TERM].map(|signal| inside.signal(signal, |_| true))).is_some()
    }

    /// When the first process dies, the kernel kills the others, and it is reaped last. So then the cards are free.
    fn kill(&mut self) {
        self.first.iter().for_each(|first| _ = pidfd_send_signal(&first.handle, Signal::KILL));
        if pidfd_send_signal(&self.outer, Signal::KILL).is_ok() {
            let _ = waitid(WaitId::PidFd(self.outer.as_fd()), WaitIdOptions::EXITED);
        }
        self.first
            .take()
            .into_iter()
            .for_each(|first| _ = waitid(WaitId::PidFd(first.handle.as_fd()), WaitIdOptions::EXITED));
    }

    /// Returns the command's exit code, if it ran and ended by itself.
    pub fn finish(mut self) -> Option<i32> {
        self.kill();
        std::iter::from_fn(|| self.next_report()).find_map(|report| report.exit_code)
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.kill();
    }
}
