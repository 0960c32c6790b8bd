//! Runs the site's own command to make a Unix account. Only root's policy says which command that is.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, Mode, memfd_create};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open, umask};
use serde::{Deserialize, Serialize};

use super::identity::{refusal, uid_of};

const PATIENCE: Timespec = Timespec { tv_sec: 60, tv_nsec: 0 };

#[derive(Serialize, Deserialize)]
pub struct Person {
    pub unix_account: String,
    pub username: String,
    pub name: String,
    pub email: String,
}

#[expect(unsafe_code)]
pub(super) fn run(command: &[String], person: &Person) -> io::Result<()> {
    let (program, arguments) = command.split_first().ok_or_else(|| refusal("no command makes accounts here".into()))?;
    let name = &person.unix_account;
    // So that no command takes it for an option, a uid or a path.
    let plain = name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "._-".contains(c));
    if !plain || name.len() > 32 || !name.starts_with(|c: char| c.is_ascii_lowercase()) {
        let rule = "1 to 32 small letters, digits, dots, hyphens and underscores, starting with a letter";
        return Err(refusal(format!("the name of a new Unix account has {rule}")));
    }
    if uid_of(name).is_some() {
        return Err(refusal(format!("there is a Unix account “{name}” already; if it is theirs, link it as it is")));
    }
    let mut output = File::from(memfd_create("provision", MemfdFlags::CLOEXEC)?);
    let mut command = Command::new(program);
    command.args(arguments).arg(name).current_dir("/").process_group(0).env_clear().envs([
        ("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"),
        ("GPUPORT_USER", &person.username),
        ("GPUPORT_NAME", &person.name),
        ("GPUPORT_EMAIL", &person.email),
    ]);
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?);
    let usual_umask = || {
        umask(Mode::from_raw_mode(0o022));
        Ok(())
    };
    // SAFETY: the closure makes one plain system call.
    let child = unsafe { command.pre_exec(usual_umask) }.spawn();
    let mut child = child.map_err(|cause| refusal(format!("{program} cannot be started: {cause}")))?;
    let exit = pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?;
    let late = poll(&mut [PollFd::new(&exit, PollFlags::IN)], Some(&PATIENCE))? == 0;
    if late {
        kill_process_group(Pid::from_child(&child), Signal::KILL)?;
    }
    let status = child.wait()?;
    if status.success() {
        return Ok(());
    }
    let mut said = Vec::new();
    output.seek(io::SeekFrom::Start(output.metadata()?.len().saturating_sub(500)))?;
    output.take(500).read_to_end(&mut said)?;
    let how = if late { format!("took over {} s", PATIENCE.tv_sec) } else { format!("failed ({status})") };
    Err(refusal(format!("{program} {how}, and said “{}”", String::from_utf8_lossy(&said).trim())))
}
