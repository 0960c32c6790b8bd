//! The small process that stands beside each job. It enforces the time limit, obeys orders, and writes the outcome.
//! It needs nothing from the portal, so a job outlives a restart.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};
use std::os::fd::{AsFd, OwnedFd};
use std::process::Child;
use std::time::{Duration, Instant, UNIX_EPOCH};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::process::{
    Pid, PidfdFlags, Signal, WaitOptions, getpid, pidfd_open, pidfd_send_signal, set_child_subreaper, wait,
};
use serde::Deserialize;

use super::sandbox;
use super::spool::{self, Launch, Order, Orders};
use crate::rules::Needs;
use crate::scheduler::{JobState, Outcome};
use crate::units::Minutes;

/// Between TERM and KILL.
const GRACE: Duration = Duration::from_secs(5);
/// How often the record is touched. After a power cut, the job is charged up to the last touch.
const HEARTBEAT: Duration = Duration::from_secs(30);

/// A line that bubblewrap reports: first the sandbox's first process, then the script's exit code if it ever ran.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Status {
    child_pid: Option<i32>,
    exit_code: Option<i32>,
}

/// Standard input is the job's control pipe, and standard output its record.
pub fn supervise() -> io::Result<()> {
    shed_inheritance();
    let mut record = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    record.rewind()?;
    let orders: Orders = serde_json::from_reader(BufReader::new(&record))?;
    record.sync_all()?;
    let outcome = run(&orders, &record).unwrap_or_else(|error| not_started(&error));
    spool::append(&mut record, &outcome)?;
    record.sync_all()
}

pub(super) fn not_started(cause: &dyn std::fmt::Display) -> Outcome {
    let reason = Some(format!("The job could not be started: {cause}."));
    Outcome { state: JobState::Failed, elapsed_seconds: 0, exit_code: None, reason }
}

/// Drops what the shell that started the portal may have passed down: open files, and a keyring with its tickets.
#[expect(unsafe_code)]
fn shed_inheritance() {
    // SAFETY: the process has just started, so no Rust value owns a descriptor above 2. The keyring's name may be null.
    unsafe {
        libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, 0);
        libc::syscall(libc::SYS_keyctl, libc::KEYCTL_JOIN_SESSION_KEYRING, std::ptr::null::<libc::c_char>());
    }
}

fn run(orders: &Orders, record: &File) -> io::Result<Outcome> {
    set_child_subreaper(Some(getpid()))?;
    let (reader, writer) = io::pipe()?;
    let writer = OwnedFd::from(writer);
    fcntl_setfd(&writer, FdFlags::empty())?;
    let began = Instant::now();
    let mut bubblewrap = sandbox::start(orders, &writer)?;
    drop(writer);
    let mut reports = BufReader::new(reader)
        .lines()
        .map_while(Result::ok)
        .map(|line| serde_json::from_str::<Status>(&line).unwrap_or_default());
    let init = reports.next().and_then(|status| Pid::from_raw(status.child_pid?));
    let init = init.and_then(|init| pidfd_open(init, PidfdFlags::empty()).ok());

    let stopped = watch(&bubblewrap, init.as_ref(), record, &orders.launch, began);

    // When its first process dies, the kernel kills every other process in the sandbox.
    // That first process is reaped last, so once we have no child left, the cards are free.
    if let Some(handle) = init {
        let _ = pidfd_send_signal(handle, Signal::KILL);
    }
    let _ = bubblewrap.kill();
    while !matches!(wait(WaitOptions::empty()), Err(Errno::CHILD)) {}

    let elapsed_seconds = (began.elapsed().as_secs_f64().round() as i64).max(1);
    let exit_code = reports.find_map(|status| status.exit_code);
    Ok(match (stopped?, exit_code) {
        (Some(state), _) => Outcome { state, elapsed_seconds, exit_code: None, reason: None },
        (None, Some(code)) => {
            let state = if code == 0 { JobState::Completed } else { JobState::Failed };
            Outcome { state, elapsed_seconds, exit_code, reason: None }
        }
        (None, None) if began.elapsed() < GRACE => not_started(&"the sandbox failed, and the log has its message"),
        (None, None) => {
            let reason = Some("The job's sandbox was killed from outside.".into());
            Outcome { state: JobState::Failed, elapsed_seconds, exit_code: None, reason }
        }
    })
}

/// Waits until the script ends or must be killed. Returns why it was stopped, if it was.
fn watch(
    bubblewrap: &Child,
    init: Option<&OwnedFd>,
    record: &File,
    launch: &Launch,
    began: Instant,
) -> io::Result<Option<JobState>> {
    let (exit, control) = (pidfd_open(Pid::from_child(bubblewrap), PidfdFlags::empty())?, io::stdin());
    let after = |limit: Minutes| began + Duration::from_secs(limit.min(Needs::LONGEST).seconds().unsigned_abs());
    let (mut stopped, mut deadline) = (None, after(launch.ticket.needs.time_limit));
    loop {
        let mut sources = [PollFd::new(&exit, PollFlags::IN), PollFd::new(&control, PollFlags::IN)];
        let listening = if stopped.is_none() { 2 } else { 1 };
        let patience = Timespec::try_from(deadline.saturating_duration_since(Instant::now()).min(HEARTBEAT));
        match poll(&mut sources[..listening], Some(&patience.map_err(io::Error::other)?)) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let [exited, told] = sources.map(|source| !source.revents().is_empty());
        let mut cancelled = false;
        for order in if told { read_orders(&control)? } else { Vec::new() } {
            match order {
                Order::None => {}
                Order::Cancel => cancelled = true,
                Order::Limit(limit) => deadline = after(limit),
            }
        }
        let overdue = Instant::now() >= deadline;
        if exited || (overdue && stopped.is_some()) {
            return Ok(stopped);
        }
        if cancelled || overdue {
            stopped = Some(if cancelled { JobState::Cancelled } else { JobState::Timeout });
            deadline = Instant::now() + GRACE;
            let _ = init.map(|init| pidfd_send_signal(init, Signal::TERM));
        }
        // The time is counted from the start, so that setting the date changes no charge.
        // A full disk must not stop the job's limits from being enforced.
        let _ = record.set_modified(UNIX_EPOCH + Duration::from_secs(launch.at.unsigned_abs()) + began.elapsed());
    }
}

/// Each order is one short write, and the buffer holds a whole pipe, so none is read in part.
fn read_orders(control: &io::Stdin) -> io::Result<Vec<Order>> {
    let mut bytes = vec![0; 64 << 10];
    let length = rustix::io::read(control, &mut bytes[..])?;
    Ok(serde_json::Deserializer::from_slice(&bytes[..length]).into_iter().map_while(Result::ok).collect())
}
