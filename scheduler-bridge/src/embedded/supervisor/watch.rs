//! Waits for a sandbox to end, and ends it when a limit or an order says so.

use std::fs::File;
use std::io::{self, Read};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::Signal;

use super::cgroup::Cgroup;
use super::gateway::{Gateway, Hosts};
use super::memory::{Meter, Use};
use super::not_started;
use super::process::Sandbox;
use super::quota::Quotas;
use crate::embedded::sandbox::{Job, REQUEUE_MARK};
use crate::embedded::spool::{self, Orders};
use crate::network::Access;
use crate::rules::Needs;
use crate::scheduler::{JobState, Outcome};
use crate::units::{MebiBytes, Minutes};

/// A job is looked at again before it could reach its memory limit at this rate, within these bounds.
const FASTEST_GROWTH: f64 = 4e9;
const PAUSES: [Duration; 2] = [Duration::from_millis(25), Duration::from_millis(500)];
const FIRST_LOOK: Duration = Duration::from_millis(100);
/// How often the record is brought up to date. After a power cut, the job is charged up to what reached the disk.
const HEARTBEAT: Duration = Duration::from_secs(2);
/// Building a sandbox takes milliseconds, unless a folder's server is slow.
const BUILDING: Duration = Duration::from_secs(60);

pub struct Watch<'a> {
    job: &'a Job<'a>,
    control: &'a File,
    record: &'a File,
    /// All time is counted from here, so that setting the date changes no limit and no charge.
    began: Instant,
    limit: Minutes,
    access: Access,
    /// The start of a line of orders.
    unread: Vec<u8>,
    warned: bool,
    /// Why the job is being ended, and when its grace is over.
    stopped: Option<(Outcome, Instant)>,
    peak: Option<u64>,
    noted: Option<Instant>,
    meter: Meter,
    quotas: Option<Quotas>,
    pub cgroup: Option<Cgroup>,
}

/// Whether the sandbox has ended, and whether there are orders to read.
fn wait(sandbox: &Sandbox, control: &File, until: Instant) -> io::Result<[bool; 2]> {
    let end = sandbox.end();
    let mut sources = [PollFd::new(&end, PollFlags::IN), PollFd::new(control, PollFlags::IN)];
    let patience = Timespec::try_from(until.saturating_duration_since(Instant::now())).map_err(io::Error::other)?;
    match poll(&mut sources, Some(&patience)) {
        Ok(_) | Err(Errno::INTR) => Ok(sources.map(|source| !source.revents().is_empty())),
        Err(error) => Err(error.into()),
    }
}

impl<'a> Watch<'a> {
    pub fn new(job: &'a Job, control: &'a File, record: &'a File) -> Self {
        let (limit, access) = (job.launch.start.ticket.needs.time_limit, job.launch.access.clone());
        let (unread, warned, stopped, peak, noted, meter, quotas, cgroup) = Default::default();
        let began = Instant::now();
        Self { job, control, record, began, limit, access, unread, warned, stopped, peak, noted, meter, quotas, cgroup }
    }

    /// With the time and memory so far. A job that never ran is charged nothing.
    pub fn close(&self, outcome: Outcome) -> Outcome {
        let ran = outcome.exit_code.is_some() || outcome.state != JobState::Failed || self.peak.is_some();
        let elapsed_seconds = if ran { (self.began.elapsed().as_secs_f64().round() as i64).max(1) } else { 0 };
        Outcome {
            elapsed_seconds,
            peak_memory: self.peak.map(|peak| MebiBytes(peak.div_ceil(1 << 20) as i64)),
            ..outcome
        }
    }

    /// A sandbox with `hosts` has a network of its own, which gets what the job may reach. `lasts` is called
    /// whenever it is seen to be still running.
    pub fn follow(
        &mut self,
        mut sandbox: Sandbox,
        hosts: Option<Hosts>,
        mut lasts: impl FnMut(),
    ) -> io::Result<Outcome> {
        let (mut gateway, since) = (hosts.map(|hosts| Gateway::new(hosts, self.job.identity)), Instant::now());
        if let Some(gateway) = gateway.as_mut().filter(|_| self.access != Access::default()) {
            while sandbox.inside().is_none() && since.elapsed() < BUILDING {
                if wait(&sandbox, self.control, Instant::now() + Duration::from_millis(1))?[0] {
                    return Ok(self.outcome(sandbox.finish(), since));
                }
            }
            gateway.allow(&sandbox, &self.access);
            gateway.wait_until_open()?;
        }
        sandbox.open_gate();
        let mut next_look = Instant::now() + FIRST_LOOK;
        loop {
            let [ended, told] = wait(&sandbox, self.control, next_look)?;
            if ended || self.stopped.as_ref().is_some_and(|(_, over)| *over <= Instant::now()) {
                return Ok(self.outcome(sandbox.finish(), since));
            }
            lasts();
            if told && self.read_orders()? {
                self.stop(&mut sandbox, JobState::Cancelled);
            }
            let look = Instant::now();
            let pause = match sandbox.inside().is_some() {
                true => {
                    gateway.iter_mut().for_each(|gateway| gateway.allow(&sandbox, &self.access));
                    self.look(&mut sandbox)
                }
                false if since.elapsed() < BUILDING => PAUSES[0],
                false => return Ok(not_started(&"its sandbox could not be built in time")),
            };
            // Looking takes a tenth of a CPU at most.
            next_look = Instant::now() + pause.max(10 * look.elapsed());
            next_look = self.stopped.as_ref().map_or(next_look, |(_, over)| next_look.min(*over));
        }
    }

    /// Returns whether the job is cancelled.
    fn read_orders(&mut self) -> io::Result<bool> {
        let mut bytes = [0; 4096];
        let length = self.control.read(&mut bytes)?;
        self.unread.extend(&bytes[..length]);
        let whole = self.unread.iter().rposition(|byte| *byte == b'\n').unwrap_or(0);
        let (lines, mut cancelled) = (self.unread.drain(..whole).collect::<Vec<_>>(), false);
        for orders in lines.split(|byte| *byte == b'\n').flat_map(serde_json::from_slice::<Orders>) {
            cancelled |= orders.cancel;
            self.warned &= orders.limit.is_none_or(|limit| limit <= self.limit);
            self.limit = orders.limit.unwrap_or(self.limit);
            orders.access.into_iter().for_each(|access| self.access = access);
        }
        Ok(cancelled)
    }

    /// Sends TERM, unless that has been done.
    fn stop(&mut self, sandbox: &mut Sandbox, state: JobState) {
        self.stopped.get_or_insert_with(|| {
            let grace = if sandbox.terminate() { self.job.launch.bounds.grace_seconds } else { 0 };
            (Outcome::new(state, None), Instant::now() + Duration::from_secs(grace.into()))
        });
    }

    fn kill(&mut self, outcome: Outcome) {
        self.stopped = Some((self.stopped.take().map_or(outcome, |(first, _)| first), Instant::now()));
    }

    fn asks_for_requeue(&self) -> bool {
        self.job.shelf.scratch(self.job.launch.start.ticket.job).join(REQUEUE_MARK).symlink_metadata().is_ok()
    }

    /// Enforces every limit. Returns how long the job can be left alone.
    fn look(&mut self, sandbox: &mut Sandbox) -> Duration {
        let ticket = &self.job.launch.start.ticket;
        let limit = Duration::from_secs(self.limit.min(Needs::LONGEST).seconds().unsigned_abs());
        let left = limit.saturating_sub(self.began.elapsed());
        if left.is_zero() {
            self.stop(sandbox, JobState::Timeout);
        } else if self.asks_for_requeue() {
            self.stop(sandbox, JobState::Requeued);
        }
        let Some(inside) = sandbox.inside() else { return PAUSES[0] };
        // A script gets a moment to set its trap, however short its limit.
        let due = |seconds: u16| left.as_secs() < seconds.into() && self.began.elapsed() >= HEARTBEAT;
        if let Some(warning) =
            ticket.recipe.warning.as_ref().filter(|each| !self.warned && due(each.seconds_before_end.max(1)))
        {
            self.warned = true;
            Signal::from_named_raw(warning.number())
                .into_iter()
                .for_each(|signal| inside.warn(signal, warning.batch_shell_only));
        }

        let (processes, most, peak) = (inside.processes(), ticket.needs.memory.bytes(), self.peak.unwrap_or(0));
        let used = match &self.cgroup {
            Some(cgroup) => Use { at_least: cgroup.used().min(most), at_most: 0 },
            None => self.meter.measure(&processes, peak),
        };
        self.peak = Some(peak.max(used.at_least));
        if used.at_least > most {
            self.kill(Outcome::new(JobState::OutOfMemory, None));
        }
        if let Some(why) = self.quotas.get_or_insert_with(|| Quotas::watch(self.job)).breach(&processes) {
            self.kill(Outcome::new(JobState::Failed, Some(why)));
        }
        if self.noted.is_none_or(|noted| noted.elapsed() >= HEARTBEAT) {
            self.noted = Some(Instant::now());
            // A failing disk must not stop the limits from being enforced.
            let _ = spool::write_outcome(self.record, &self.close(spool::lost()));
        }
        Duration::from_secs_f64(most.saturating_sub(used.at_most) as f64 / FASTEST_GROWTH).clamp(PAUSES[0], PAUSES[1])
    }

    /// `since` is when the sandbox was started.
    fn outcome(&mut self, exit_code: Option<i32>, since: Instant) -> Outcome {
        if self.cgroup.as_ref().is_some_and(Cgroup::ran_out) {
            self.peak = Some(self.job.launch.start.ticket.needs.memory.bytes());
            self.kill(Outcome::new(JobState::OutOfMemory, None));
        }
        match (self.stopped.take().map(|(outcome, _)| outcome), exit_code) {
            // Scripts ask for it when they get the TERM of their time limit.
            (None | Some(Outcome { state: JobState::Timeout, .. }), _) if self.asks_for_requeue() => {
                Outcome::new(JobState::Requeued, None)
            }
            (Some(outcome), _) => outcome,
            (None, Some(code)) => Outcome {
                exit_code,
                ..Outcome::new(if code == 0 { JobState::Completed } else { JobState::Failed }, None)
            },
            (None, None) if since.elapsed() < HEARTBEAT => not_started(&"the log says why"),
            (None, None) => Outcome::new(JobState::Failed, Some("The job's sandbox was killed from outside.".into())),
        }
    }
}
