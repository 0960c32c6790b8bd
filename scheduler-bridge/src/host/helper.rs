//! The helper, and how the server talks to it.
//!
//! They share one Unix socket that has no name, so nobody else can connect. Over it the server sends the end of a fresh
//! socket, and the helper, which has one thread, forks a worker for that. So no supervisor has to load a program.
//! A question to a worker is a descriptor, such as the lock on the spool, and a line with the verb; its answer a descriptor and a line.

use std::io::{self, BufRead, BufReader, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use nix::sys::signal::{SigHandler, Signal, signal};
use nix::unistd::{ForkResult, dup2_stderr, dup2_stdin, fork};
use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::verbs::{Answer, Verb, Verbs};

/// A script of the largest size, with every byte escaped, and room to spare.
const MAX_VERB_BYTES: u64 = 8 << 20;

/// The kinds of error that the server tells apart.
const KINDS: [ErrorKind; 10] = [
    ErrorKind::AlreadyExists,
    ErrorKind::InvalidData,
    ErrorKind::QuotaExceeded,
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

/// The helper's whole life. Its socket is standard input, and its working folder is the data folder. It ends when the
/// server does.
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
            while answer(&verbs, &stream)? {}
            break;
        }
    }
    Ok(())
}

fn read_line<T: DeserializeOwned>(stream: impl Read) -> io::Result<T> {
    let mut line = Vec::new();
    BufReader::new(stream).read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice(&line)?)
}

fn write_line(mut stream: &UnixStream, value: &impl Serialize) -> io::Result<()> {
    stream.write_all(&[serde_json::to_vec(value)?.as_slice(), b"\n"].concat())
}

/// Returns whether this process is fit for another question.
fn answer(verbs: &Verbs, stream: &UnixStream) -> io::Result<bool> {
    let Some(given) = receive(stream.as_fd())? else { return Ok(false) };
    let (verb, mut supervisor) = (read_line(stream.take(MAX_VERB_BYTES))?, None);
    let (descriptor, reply) = match verbs.perform(verb, given, &mut supervisor) {
        Ok(answer) => (answer.descriptor, Ok(answer.value)),
        Err(error) => {
            let kind = KINDS.iter().position(|kind| *kind == error.kind());
            (None, Err(Failure { kind, message: error.to_string() }))
        }
    };
    // A job that is on record starts, even if the server has died meanwhile.
    let _ = send(stream.as_fd(), descriptor.as_ref().map(AsFd::as_fd)).and(write_line(stream, &reply));
    drop(descriptor);
    supervisor.map_or(Ok(false), |supervisor| supervisor.run(&verbs.shelf, verbs.cgroups.as_ref()))
}

/// A fork of the helper.
pub(crate) struct Worker(UnixStream);

impl Worker {
    pub(super) fn start(helper: &OwnedFd) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        send(helper.as_fd(), Some(theirs.as_fd())).map(|()| Self(ours))
    }

    /// It keeps what it is `given` until it has done as it was told.
    pub(super) fn tell(&self, verb: &Verb, given: Option<BorrowedFd>) -> io::Result<()> {
        send(self.0.as_fd(), given).and_then(|()| write_line(&self.0, verb))
    }

    /// The outer error means that the worker is gone.
    pub(super) fn ask(&self, verb: &Verb, given: Option<BorrowedFd>) -> io::Result<io::Result<Answer>> {
        self.tell(verb, given).and_then(|()| self.hear())
    }

    pub(super) async fn hear_later(self) -> io::Result<Answer> {
        self.0.set_nonblocking(true)?;
        let stream = tokio::net::UnixStream::from_std(self.0)?;
        stream.readable().await?;
        let this = Self(stream.into_std()?);
        this.0.set_nonblocking(false)?;
        tokio::task::spawn_blocking(move || this.hear()?).await?
    }

    fn hear(&self) -> io::Result<io::Result<Answer>> {
        let descriptor = receive(self.0.as_fd())?.ok_or_else(|| io::Error::other("the helper did not answer"))?;
        Ok(read_line::<Result<_, Failure>>(&self.0)?.map(|value| Answer { descriptor, value }).map_err(|failure| {
            io::Error::new(
                *failure.kind.and_then(|index| KINDS.get(index)).unwrap_or(&ErrorKind::Other),
                failure.message,
            )
        }))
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
