//! Runs an interactive step's command, as the job's owner: inside the sandbox, or in front of Slurm's own srun.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::Duration;

use nix::sys::signal::{SigHandler, SigSet, Signal, kill, signal};
use nix::unistd::{Pid, alarm};
use rustix::io::{FdFlags, fcntl_setfd, ioctl_fionbio};
use rustix::process::{ioctl_tiocsctty, setsid};
use rustix::termios::{Winsize, tcsetwinsize};
use tungstenite::WebSocket;
use tungstenite::protocol::Role;

use super::{Control, Event, Link, PATIENCE, SOCKET, Start, config};

fn resize(terminal: impl AsFd, [ws_row, ws_col]: [u16; 2]) -> io::Result<()> {
    Ok(tcsetwinsize(terminal, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 })?)
}

#[expect(unsafe_code)]
fn spawn(
    link: &mut Link<&UnixStream>,
    mut command: Command,
    terminal: Option<(String, [u16; 2])>,
) -> io::Result<Child> {
    let has_terminal = terminal.is_some();
    if let Some((kind, size)) = terminal {
        let nix::pty::OpenptyResult { master, slave } = nix::pty::openpty(None, None)?;
        [&master, &slave].into_iter().try_for_each(|end| fcntl_setfd(end, FdFlags::CLOEXEC))?;
        resize(&master, size)?;
        command.env("TERM", kind).stdin(slave.try_clone()?).stdout(slave.try_clone()?).stderr(slave);
        (link.sinks[0], link.sources[1]) = (Some(master.try_clone()?.into()), Some(master.into()));
    } else {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    }
    let enter = move || {
        SigSet::empty().thread_set_mask()?;
        // A portal that was started in the background has these ignored, and passes that on.
        for key in [Signal::SIGINT, Signal::SIGQUIT, Signal::SIGHUP, Signal::SIGTSTP] {
            // SAFETY: the default runs no code of ours.
            unsafe { signal(key, SigHandler::SigDfl) }?;
        }
        setsid()?;
        Ok(if has_terminal { ioctl_tiocsctty(rustix::stdio::stdin()) } else { Ok(()) }?)
    };
    // SAFETY: the closure makes plain system calls.
    let mut child = unsafe { command.pre_exec(enter) }.spawn()?;
    if !has_terminal {
        link.sinks[0] = child.stdin.take().map(OwnedFd::from).map(File::from);
        link.sources = [None, child.stdout.take().map(OwnedFd::from), child.stderr.take().map(OwnedFd::from)]
            .map(|pipe| pipe.map(File::from));
    }
    link.sinks.iter().chain(&link.sources).flatten().try_for_each(|file| ioctl_fionbio(file, true))?;
    Ok(child)
}

/// Returns the command's exit code, or nothing if the caller left first. `command` makes it from what the caller asks.
pub(crate) fn attend(caller: &UnixStream, command: impl FnOnce(&Start) -> Command) -> io::Result<Option<u8>> {
    let socket = WebSocket::from_raw_socket(caller, Role::Server, config());
    let mut link = Link::new(socket, caller.as_fd(), &[Signal::SIGCHLD, Signal::SIGTERM])?;
    let Event::Told(Control::Start(start)) = link.wait()? else { return Ok(None) };
    let command = command(&start);
    let program = command.get_program().display().to_string();
    let mut child = match spawn(&mut link, command, start.terminal) {
        Ok(child) => child,
        Err(cause) => {
            link.sources = Default::default();
            return link.finish(&Control::Exit(127, Some(format!("{program}: {cause}")))).map(|()| Some(127));
        }
    };
    link.tell(&Control::Started)?;
    let process = Pid::from_raw(child.id().cast_signed());
    loop {
        match link.wait()? {
            Event::Told(Control::Resize(size)) => _ = link.sinks[0].as_ref().map(|terminal| resize(terminal, size)),
            Event::Told(Control::Signal(number)) => _ = kill(process, Signal::try_from(number)?),
            Event::Told(_) => {}
            // An interactive shell does not heed the TERM with which its job is ended.
            Event::Caught(Signal::SIGTERM) if link.sources[2].is_none() => _ = kill(process, Signal::SIGHUP),
            Event::Caught(_) => {
                let Some(status) = child.try_wait()? else { continue };
                let code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8;
                return link.finish(&Control::Exit(code, None)).map(|()| Some(code));
            }
            Event::Closed => return Ok(kill(process, Signal::SIGHUP).map(|()| None)?),
        }
    }
}

/// All that the embedded executor's job does.
pub fn in_job() -> io::Result<ExitCode> {
    let path = Path::new("/tmp").join(SOCKET);
    let listener = UnixListener::bind(&path)?;
    alarm::set(PATIENCE);
    let (caller, _) = listener.accept()?;
    alarm::cancel();
    std::fs::remove_file(path)?;
    let code = attend(&caller, |Start { command, terminal, label }| {
        let srun = ["srun"].into_iter().chain(label.then_some("--label")).chain(["--"]).filter(|_| terminal.is_none());
        let mut words = srun.chain(command.iter().map(String::as_str));
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words);
        command
    });
    let Some(code) = code? else {
        // The portal now cancels the job, unless it is the one that has gone.
        SigSet::empty().thread_set_mask()?;
        std::thread::park_timeout(Duration::from_secs(5));
        return Ok((128 + Signal::SIGHUP as u8).into());
    };
    Ok(code.into())
}
