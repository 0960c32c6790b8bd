//! The helper, and how the server talks to it.
//!
//! They share one Unix socket that has no name, so nobody else can connect. For each question the server sends
//! the end of a fresh socket over it. On that go the verb one way, and a descriptor and the reply the other.
//! The helper has one thread, and forks for each question, so a job's supervisor starts without loading a program.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use nix::sys::signal::{SigHandler, Signal, signal};
use nix::unistd::{ForkResult, dup2_stderr, dup2_stdin, dup2_stdout, fork};
use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};
use serde::{Deserialize, Serialize};

use super::verbs::{Answer, Verb, Verbs};

/// A script of the largest size, with every byte escaped, and room to spare.
const MAX_VERB_BYTES: u64 = 8 << 20;

/// The kinds of error that the server tells apart.
const KINDS: [ErrorKind; 7] = [
    ErrorKind::ResourceBusy,
    ErrorKind::NotFound,
    ErrorKind::PermissionDenied,
    ErrorKind::InvalidInput,
    ErrorKind::InvalidFilename,
    ErrorKind::NotADirectory,
    ErrorKind::StorageFull,
];

#[derive(Serialize, Deserialize)]
struct Failure {
    /// An index into [`KINDS`].
    kind: Option<usize>,
    message: String,
}

/// The helper's whole life. Its socket is standard input, the lock on the spool is standard output, and its working
/// folder is the data folder. It ends when the server does.
#[expect(unsafe_code)]
pub fn serve() -> io::Result<()> {
    // SAFETY: the process has just started, so no Rust value owns a descriptor above 2, and no handler is replaced.
    unsafe {
        libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, 0);
        signal(Signal::SIGCHLD, SigHandler::SigIgn)?;
    }
    let (verbs, null) = (Verbs::new()?, std::fs::File::options().read(true).write(true).open("/dev/null")?);
    while let Some(descriptor) = receive(io::stdin().as_fd())? {
        // If no process can start, the stream closes, and that one question fails.
        let Some(stream) = descriptor.map(UnixStream::from) else { continue };
        // SAFETY: this process has one thread, so its child may do anything.
        if let Ok(ForkResult::Child) = unsafe { fork() } {
            // SAFETY: the default runs no code of ours.
            unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
            dup2_stdin(&null).and(dup2_stderr(&null))?;
            return answer(&verbs, stream, || Ok(dup2_stdout(&null)?));
        }
    }
    Ok(())
}

fn answer(verbs: &Verbs, mut stream: UnixStream, unlock_spool: impl Fn() -> io::Result<()>) -> io::Result<()> {
    let (mut question, mut supervisor) = (Vec::with_capacity(8 << 10), None);
    (&stream).take(MAX_VERB_BYTES).read_to_end(&mut question)?;
    let verb = serde_json::from_slice(&question)?;
    if !matches!(verb, Verb::Spawn(_)) {
        unlock_spool()?;
    }
    let (descriptor, reply) = match verbs.perform(verb, &mut supervisor) {
        Ok(answer) => (answer.descriptor, Ok(answer.value)),
        Err(error) => {
            let kind = KINDS.iter().position(|kind| *kind == error.kind());
            (None, Err(Failure { kind, message: error.to_string() }))
        }
    };
    unlock_spool()?;
    // A job that is on record starts, even if the server has died meanwhile.
    let _ =
        send(stream.as_fd(), descriptor.as_ref().map(AsFd::as_fd)).and(stream.write_all(&serde_json::to_vec(&reply)?));
    drop((stream, descriptor));
    supervisor.map_or(Ok(()), |supervisor| supervisor.run(&verbs.shelf, verbs.cgroups.as_ref()))
}

pub(super) fn ask(socket: &OwnedFd, verb: &Verb) -> io::Result<Answer> {
    let (mut ours, theirs) = UnixStream::pair()?;
    send(socket.as_fd(), Some(theirs.as_fd()))?;
    drop(theirs);
    ours.write_all(&serde_json::to_vec(verb)?)?;
    ours.shutdown(Shutdown::Write)?;
    let descriptor = receive(ours.as_fd())?.ok_or_else(|| io::Error::other("the helper did not answer"))?;
    match serde_json::from_reader::<_, Result<serde_json::Value, Failure>>(io::BufReader::new(ours))? {
        Ok(value) => Ok(Answer { descriptor, value }),
        Err(Failure { kind, message }) => {
            Err(io::Error::new(kind.and_then(|index| KINDS.get(index).copied()).unwrap_or(ErrorKind::Other), message))
        }
    }
}

/// Sends one byte, with or without a descriptor.
fn send(socket: BorrowedFd, descriptor: Option<BorrowedFd>) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut extra = SendAncillaryBuffer::new(&mut space);
    if descriptor.is_some() {
        extra.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
    }
    retry_on_intr(|| sendmsg(socket, &[IoSlice::new(&[0])], &mut extra, SendFlags::NOSIGNAL))?;
    Ok(())
}

/// What [`send`] sent, or nothing if the other end has closed.
fn receive(socket: BorrowedFd) -> io::Result<Option<Option<OwnedFd>>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut extra = RecvAncillaryBuffer::new(&mut space);
    let message =
        retry_on_intr(|| recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut extra, RecvFlags::CMSG_CLOEXEC))?;
    let descriptor = extra.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    Ok((message.bytes > 0).then_some(descriptor))
}
