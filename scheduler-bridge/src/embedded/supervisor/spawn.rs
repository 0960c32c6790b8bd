//! Starts bubblewrap as a job's owner. The child borrows this process's memory until it has loaded the program: the
//! standard library would copy that first, which costs a twentieth of a short job.

use std::ffi::{CString, OsString};
use std::fs::File;
use std::io::{self, PipeWriter, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;

use nix::sched::{CloneFlags, clone};
use nix::unistd::{dup2_stderr, dup2_stdout};
use rustix::fs::{Mode, OFlags, open};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, Signal, WaitOptions, chdir, getpid, getppid, set_parent_process_death_signal, waitpid};

use crate::embedded::{SYSTEM_PATH, allow_huge_pages, system_program};
use crate::host::Identity;

const STACK_BYTES: usize = 64 << 10;

/// The program inherits `files`. It joins the cgroup whose list of `members` is given.
#[expect(unsafe_code)]
pub fn bubblewrap(
    (words, files): (Vec<OsString>, Vec<OwnedFd>),
    [output, errors]: [PipeWriter; 2],
    identity: &Identity,
    members: Option<File>,
) -> io::Result<Pid> {
    let program = system_program("bwrap").ok_or(io::ErrorKind::NotFound)?.into_os_string();
    let words = [program].into_iter().chain(words).map(|word| CString::new(word.into_vec()));
    let (words, path) = (words.collect::<Result<Vec<_>, _>>()?, CString::new(format!("PATH={SYSTEM_PATH}"))?);
    let arguments: Vec<_> = words.iter().map(|word| word.as_ptr()).chain([std::ptr::null()]).collect();
    let (environment, switch, supervisor) = ([path.as_ptr(), std::ptr::null()], identity.switch(), getpid());
    let run = || -> io::Result<()> {
        members.iter().try_for_each(|mut members| members.write_all(b"0"))?;
        // If the machine runs out of memory, the kernel is to end a job, and not the portal.
        rustix::io::write(open(c"/proc/self/oom_score_adj", OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?, b"500")?;
        files.iter().try_for_each(|file| fcntl_setfd(file, FdFlags::empty()))?;
        dup2_stdout(&output).and(dup2_stderr(&errors))?;
        chdir(c"/")?;
        allow_huge_pages();
        switch()?;
        // Bubblewrap asks for the same a moment later; no job may outlive a supervisor that dies before then.
        set_parent_process_death_signal(Some(Signal::KILL))?;
        if getppid() == Some(supervisor) {
            // SAFETY: the default runs no code of ours. Both lists end with null, and point to strings that live on.
            unsafe {
                libc::signal(libc::SIGPIPE, libc::SIG_DFL);
                libc::execve(arguments[0], arguments.as_ptr(), environment.as_ptr());
            }
        }
        Err(io::Error::last_os_error())
    };
    let (mut failure, mut stack) = (None, vec![0; STACK_BYTES]);
    let child = Box::new(|| {
        failure = run().err();
        1
    });
    // SAFETY: this thread sleeps until the child has called execve or ended. The child has descriptors and signal
    // handlers of its own, makes plain system calls, and neither allocates nor locks.
    let pid = unsafe { clone(child, &mut stack, CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK, Some(libc::SIGCHLD)) }?;
    let pid = Pid::from_raw(pid.as_raw()).ok_or(io::ErrorKind::NotFound)?;
    failure.map_or(Ok(pid), |cause| waitpid(Some(pid), WaitOptions::empty()).map_err(io::Error::from).and(Err(cause)))
}
