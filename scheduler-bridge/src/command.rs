//! Runs another program to its end, or to a deadline.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

pub struct Ran {
    /// Nothing if it was killed at the deadline.
    pub status: Option<ExitStatus>,
    pub output: String,
    pub errors: String,
}

impl Ran {
    pub fn succeeded(&self) -> bool {
        self.status.is_some_and(|status| status.success())
    }
}

/// A file in memory, read from its start. Unlike a pipe, it never makes its writer wait.
pub fn memory_file(bytes: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create("gpuport", MemfdFlags::CLOEXEC)?);
    file.write_all(bytes).and_then(|()| file.rewind()).map(|()| file)
}

fn text_of(mut file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The end of what a program said, on one line.
pub fn last_words(text: &str) -> String {
    let text = &text[text.ceil_char_boundary(text.len().saturating_sub(500))..];
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

pub fn run_within(command: &mut Command, input: &str, patience: Duration) -> io::Result<Ran> {
    let (output, errors) = (memory_file(b"")?, memory_file(b"")?);
    command.stdin(memory_file(input.as_bytes())?).stdout(output.try_clone()?).stderr(errors.try_clone()?);
    let mut child = command.process_group(0).spawn()?;
    let pid = Pid::from_child(&child);
    let (done, ended) = std::sync::mpsc::channel();
    // It is not reaped yet, so its id stays its own until it has been killed.
    let wait = move || retry_on_intr(|| waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT));
    std::thread::spawn(move || done.send(wait().is_ok()));
    let in_time = ended.recv_timeout(patience).is_ok();
    if !in_time {
        let _ = kill_process_group(pid, Signal::KILL);
    }
    Ok(Ran { status: in_time.then_some(child.wait()?), output: text_of(output)?, errors: text_of(errors)? })
}
