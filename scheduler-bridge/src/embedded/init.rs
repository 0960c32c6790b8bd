//! The sandbox's first process. It runs as the job's owner and enforces nothing: the supervisor does that, outside.
//!
//! It passes TERM on to every process and waits for them all, so that a program has its grace period even though the
//! shell above it ends at once. It also stands between the job and its log: given the file itself,
//! `echo > /dev/stderr` would open it anew and erase it.

use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getpid};

/// As the target of a signal: every other process in the sandbox.
const EVERYONE: Pid = Pid::from_raw(-1);

/// Runs the script, and returns its exit code as a shell would give it.
pub fn init(script: &Path) -> io::Result<ExitCode> {
    if getpid().as_raw() != 1 {
        return Err(io::Error::other("this runs only as the first process of a sandbox"));
    }
    let (output, errors) = (
        File::from(io::stdout().as_fd().try_clone_to_owned()?),
        File::from(io::stderr().as_fd().try_clone_to_owned()?),
    );
    let (reader, writer) = io::pipe()?;
    let mut command = Command::new(script);
    let mut copies = Vec::new();
    // One pipe for one file keeps the two streams in order.
    if output.metadata()?.ino() == errors.metadata()?.ino() {
        command.stderr(writer.try_clone()?);
    } else {
        let (reader, writer) = io::pipe()?;
        command.stderr(writer);
        copies.push((reader, errors));
    }
    copies.push((reader, output));
    let child = match command.stdout(writer).spawn() {
        Ok(child) => Pid::from_raw(child.id().cast_signed()),
        Err(cause) => {
            eprintln!("The program that the script's #! line names cannot be started: {cause}");
            return Ok(127.into());
        }
    };
    drop(command);
    // Blocked only now, since the script would inherit that; and before the threads, which must.
    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGCHLD]);
    signals.thread_block()?;
    std::thread::scope(|scope| {
        copies.into_iter().for_each(|(pipe, file)| drop(scope.spawn(|| copy(pipe, file))));
        let code = reap(child, signals);
        let _ = kill(EVERYONE, Signal::SIGKILL);
        code
    })
}

/// Returns when the script has ended or, after TERM, when every process has.
fn reap(script: Pid, signals: SigSet) -> io::Result<ExitCode> {
    let (mut code, mut terminating) = (None, false);
    loop {
        match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
            Ok(WaitStatus::Exited(pid, exit)) if pid == script => code = Some(exit as u8),
            Ok(WaitStatus::Signaled(pid, signal, _)) if pid == script => code = Some(128 + signal as u8),
            Ok(WaitStatus::StillAlive) if code.is_none() || terminating => {
                if signals.wait()? == Signal::SIGTERM {
                    terminating = true;
                    let _ = kill(EVERYONE, Signal::SIGTERM);
                }
            }
            Ok(WaitStatus::StillAlive) | Err(_) => return Ok(code.unwrap_or(1).into()),
            Ok(_) => {}
        }
    }
}

/// Goes on reading when the file cannot be written, so that a full disk does not block the job.
fn copy(mut pipe: PipeReader, mut file: File) {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(length @ 1..) = pipe.read(&mut buffer) {
        let _ = file.write_all(&buffer[..length]);
    }
}
