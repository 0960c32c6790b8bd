//! `gpuport srun`: submits a job, joins it when it starts, and carries its streams or its terminal.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::Signal;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use scheduler_bridge::terminal::{Control, Event, Link, Start};
use serde_json::{Value, json};

use crate::api::{Client, Stream, variable};
use crate::sbatch::{job_when, keep_token_out, read, report, with_options};

const USAGE: &str = "Usage: gpuport srun [OPTION]... COMMAND [ARGUMENT]...

Runs COMMAND in a job, with your standard input and output. The job ends when this command does.
It takes sbatch's options for resources, such as -G, -c, --mem, -t and -A, and:

      --pty        give it a terminal, as in: gpuport srun -G 1 --pty bash
  -l, --label      put each task's number before its lines
  -Q, --quiet      do not say that it waits
      --json       at the end, print the job as JSON to standard error";
const FLAGS: [(&str, &str); 6] = [
    ("--pty", "pty"),
    ("-l", "label"),
    ("--label", "label"),
    ("-u", "unbuffered"),
    ("--unbuffered", "unbuffered"),
    ("--json", "json"),
];
/// Those of sbatch that make no sense for a job that is joined.
const UNSUPPORTED: [&str; 11] =
    ["array", "error", "hold", "input", "open-mode", "output", "parsable", "requeue", "test-only", "wait", "wrap"];
const PASSED_ON: [Signal; 5] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGUSR1, Signal::SIGUSR2];

/// A job that starts within this time is not said to wait.
const AT_ONCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 700_000_000 };

/// Has the terminal pass every key on, for as long as it lives.
struct Raw(Termios);

impl Raw {
    fn begin() -> io::Result<Self> {
        let usual = tcgetattr(io::stdin())?;
        let mut raw = usual.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Drain, &raw)?;
        Ok(Self(usual))
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), OptionalActions::Drain, &self.0);
    }
}

fn size() -> [u16; 2] {
    tcgetwinsize(io::stdin()).map_or([24, 80], |size| [size.ws_row, size.ws_col])
}

fn copy_of(stream: impl AsFd) -> Option<File> {
    stream.as_fd().try_clone_to_owned().ok().map(File::from)
}

/// Returns the exit code, or nothing if the connection closed first. A second Ctrl-C leaves, which cancels the job.
fn carry(mut link: Link<Box<dyn Stream>>, has_terminal: bool, on_start: Option<String>) -> Result<Option<u8>> {
    let (mut _raw, mut is_heard, mut outcome) = (None, false, None);
    link.pings = true;
    link.sinks = [None, copy_of(io::stdout()), copy_of(io::stderr())];
    loop {
        match link.wait()? {
            Event::Told(Control::Started) => {
                on_start.iter().for_each(|news| eprintln!("{news}"));
                (_raw, is_heard) = (has_terminal.then(Raw::begin).transpose()?, true);
                link.sources[0] = copy_of(io::stdin());
            }
            Event::Told(Control::Exit(code, trouble)) => {
                trouble.map(|trouble| crate::complain("srun", trouble));
                // Closing first would tell the portal to cancel the job.
                (link.sources[0], outcome) = (None, Some(code));
            }
            Event::Told(_) => {}
            Event::Caught(Signal::SIGWINCH) => link.tell(&Control::Resize(size()))?,
            Event::Caught(signal @ (Signal::SIGUSR1 | Signal::SIGUSR2)) => {
                link.tell(&Control::Signal(signal as i32))?
            }
            Event::Caught(Signal::SIGINT) if std::mem::take(&mut is_heard) => {
                link.tell(&Control::Signal(Signal::SIGINT as i32))?
            }
            Event::Caught(signal) => return Ok(Some(128 + signal as u8)),
            Event::Closed => return Ok(outcome),
        }
    }
}

pub fn run(words: &[String]) -> Result<u8> {
    let (request, own, command) = read(words, &FLAGS)
        .map_err(|error| anyhow::anyhow!(error.to_string().replace("sbatch has", "gpuport srun has")))?;
    let given = |option| own.iter().any(|setting| setting.option == option);
    if given("help") || given("usage") {
        println!("{USAGE}");
        return Ok(0);
    } else if let Some(option) = UNSUPPORTED.into_iter().find(|option| given(option) || request.has(option)) {
        bail!("--{option} is not supported. Use sbatch for it");
    }
    let name = command.first().context("give the command to run")?.rsplit('/').next();
    ensure!(!given("pty") || io::stdin().is_terminal(), "--pty needs a terminal as standard input");
    let client = Client::from_environment(false)?;
    let submission = json!({ "script": "#!/bin/bash\n#SBATCH --no-requeue --output=/dev/null\n", "interactive": true, "file": name });
    let submission = with_options(submission, &request);
    keep_token_out(&client, &json!([submission, command]))?;
    let (_, job) = client.call("/jobs", Some(&submission))?;
    if !report("srun", &job) {
        return Ok(1);
    }
    let (id, number) = (
        job["id"].as_i64().context("the answer names no job")?,
        job["slurm_id"].as_i64().or(job["id"].as_i64()).unwrap_or(0),
    );
    let cancel = |_: &anyhow::Error| drop(client.call(&format!("/jobs/{id}/cancel"), Some(&Value::Null)));
    let (socket, connection) = client.websocket(&format!("/jobs/{id}/terminal")).inspect_err(cancel)?;
    let mut link = Link::new(socket, connection.as_fd(), &[&PASSED_ON[..], &[Signal::SIGWINCH]].concat())?;
    let terminal = given("pty").then(|| (variable("TERM").unwrap_or("xterm".into()), size()));
    link.tell(&Control::Start(Start { command: command.into(), terminal, label: given("label") }))?;
    let waits = !given("quiet") && poll(&mut [PollFd::new(&connection, PollFlags::IN)], Some(&AT_ONCE))? == 0;
    if waits {
        eprintln!("srun: job {number} queued and waiting for resources");
    }
    let code = carry(link, given("pty"), waits.then(|| format!("srun: job {number} has been allocated resources")))?;
    drop(connection);
    nix::sys::signal::SigSet::empty().thread_set_mask()?;
    if code.is_some_and(|code| code <= 128) && !given("json") {
        return Ok(code.unwrap_or(1));
    }
    // It was killed, or cut off. The portal knows why, unless that is what is gone.
    client.ask(&format!("/jobs/{id}"), None).context("the connection to the job has ended")?;
    let (_, job) = job_when(&client, id, |_| false);
    match job["state"].as_str() {
        _ if given("json") => eprintln!("{job}"),
        Some("FAILED") if code.is_some() => {}
        state => {
            _ = crate::complain(
                "srun",
                format!(
                    "job {number} has ended as {}. {}",
                    state.unwrap_or("unknown"),
                    job["reason"].as_str().unwrap_or_default()
                ),
            )
        }
    }
    Ok(code.unwrap_or(1))
}
