//! The root helper, and how the server talks to it.
//!
//! They share one Unix socket that has no name, so nobody else can connect. For each question the server sends
//! the end of a fresh socket over it. On that go the verb one way, and a descriptor and the reply the other.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};
use serde::{Deserialize, Serialize};

use super::files::Listing;
use super::identity::Policy;
use super::verbs::{Answer, Verb, Verbs};

/// A script of the largest size, with every byte escaped, and room to spare.
const MAX_VERB_BYTES: u64 = 8 << 20;

/// The kinds of error that the server tells apart.
const KINDS: [ErrorKind; 6] = [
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

/// The helper's whole life: its socket is standard input, and its working folder is the data folder.
/// It ends when the server does.
pub fn serve() -> io::Result<()> {
    let verbs = Verbs::new(".".into(), Some(Policy::load(Path::new("."))?))?;
    std::thread::scope(|scope| {
        while let Some(descriptor) = receive(io::stdin().as_fd())? {
            if let Some(stream) = descriptor.map(UnixStream::from) {
                let verbs = &verbs;
                // If no thread can start, the stream closes, and that one question fails.
                let _ = std::thread::Builder::new().spawn_scoped(scope, move || answer(verbs, stream));
            }
        }
        Ok(())
    })
}

fn answer(verbs: &Verbs, mut stream: UnixStream) -> io::Result<()> {
    let mut question = Vec::new();
    (&stream).take(MAX_VERB_BYTES).read_to_end(&mut question)?;
    let (descriptor, reply) = match verbs.perform(serde_json::from_slice(&question)?) {
        Ok(answer) => (answer.descriptor, Ok(answer.listing)),
        Err(error) => {
            let kind = KINDS.iter().position(|kind| *kind == error.kind());
            (None, Err(Failure { kind, message: error.to_string() }))
        }
    };
    send(stream.as_fd(), descriptor.as_ref().map(AsFd::as_fd))?;
    stream.write_all(&serde_json::to_vec(&reply)?)
}

pub(super) fn ask(socket: &OwnedFd, verb: &Verb) -> io::Result<Answer> {
    let (mut ours, theirs) = UnixStream::pair()?;
    send(socket.as_fd(), Some(theirs.as_fd()))?;
    drop(theirs);
    ours.write_all(&serde_json::to_vec(verb)?)?;
    ours.shutdown(Shutdown::Write)?;
    let descriptor = receive(ours.as_fd())?.ok_or_else(|| io::Error::other("the helper did not answer"))?;
    match serde_json::from_reader::<_, Result<Listing, Failure>>(io::BufReader::new(ours))? {
        Ok(listing) => Ok(Answer { descriptor, listing }),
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
