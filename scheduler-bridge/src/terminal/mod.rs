//! An interactive step. `gpuport srun` and the agent that runs the command talk WebSocket, and the portal passes the bytes
//! on. A message's first byte is a stream's number, or says that JSON follows.

mod agent;

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};

pub(crate) use agent::attend;
pub use agent::in_job;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{Shutdown, shutdown};
use serde::{Deserialize, Serialize};
use tungstenite::protocol::WebSocketConfig;
use tungstenite::{Message, WebSocket};

/// In a job's scratch folder.
pub const SOCKET: &str = ".gpuport-terminal";
/// The script of such a job has this line.
pub const MARK: &str = "# Holds the allocation for gpuport srun.";
/// A job that nobody has joined in so many seconds ends.
const PATIENCE: u32 = 60;
const CONTROL: u8 = 3;
/// Says that a message of input has been taken.
const TAKEN: u8 = 4;
/// So many messages of input may be under way. The agent keeps that many, so it always hears a signal, or that its caller has left.
const WINDOW: usize = 16;
/// Proxies close a connection that is silent for a minute.
const PING: Timespec = Timespec { tv_sec: 20, tv_nsec: 0 };

/// The commands of the job that holds an interactive step.
pub fn script(on_slurm: bool) -> String {
    let commands = if on_slurm { crate::slurm::Step::placeholder(PATIENCE) } else { "exec gpuport attend".into() };
    format!("{MARK}\n{commands}")
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Start {
    pub command: Vec<String>,
    /// `$TERM`, and the rows and columns. Without one, the streams are pipes.
    pub terminal: Option<(String, [u16; 2])>,
    pub label: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Control {
    Start(Start),
    Started,
    Resize([u16; 2]),
    Signal(i32),
    /// With what went wrong, if the command did not start.
    Exit(u8, Option<String>),
}

pub enum Event {
    Told(Control),
    Caught(Signal),
    Closed,
}

/// One end. It reads no more than the other takes, and never waits to write while it could read.
pub struct Link<S> {
    socket: WebSocket<S>,
    /// That beneath the socket, which must not block.
    descriptor: File,
    signals: SignalFd,
    /// By the numbers of the streams.
    pub sources: [Option<File>; 3],
    pub sinks: [Option<File>; 3],
    /// What a sink has not taken yet.
    backlog: VecDeque<(usize, Vec<u8>)>,
    /// Messages of input that were sent and not yet taken.
    untaken: usize,
    /// Only the caller does, so that the portal finds its connection idle when the caller has vanished.
    pub pings: bool,
}

pub fn config() -> Option<WebSocketConfig> {
    Some(WebSocketConfig::default().write_buffer_size(0).max_message_size(Some(4 << 20)))
}

fn would_block<T>(outcome: &tungstenite::Result<T>) -> bool {
    matches!(outcome, Err(tungstenite::Error::Io(cause)) if cause.kind() == ErrorKind::WouldBlock)
}

impl<S: Read + Write> Link<S> {
    /// The process must have one thread.
    pub fn new(socket: WebSocket<S>, descriptor: BorrowedFd, signals: &[Signal]) -> io::Result<Self> {
        let signals = SigSet::from_iter(signals.iter().copied());
        signals.thread_block()?;
        let signals = SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        rustix::io::ioctl_fionbio(descriptor, true)?;
        let descriptor = descriptor.try_clone_to_owned()?.into();
        Ok(Self {
            socket,
            descriptor,
            signals,
            sources: Default::default(),
            sinks: Default::default(),
            backlog: VecDeque::new(),
            untaken: 0,
            pings: false,
        })
    }

    /// What cannot go now is kept. A broken connection shows when it is read.
    fn send(&mut self, kind: u8, bytes: &[u8]) {
        let _ = self.socket.send(Message::binary([&[kind], bytes].concat()));
    }

    pub fn tell(&mut self, control: &Control) -> io::Result<()> {
        self.send(CONTROL, &serde_json::to_vec(control)?);
        Ok(())
    }

    /// Sends what the sources hold now, and then the last word. A process that is left behind is not waited for.
    pub fn finish(mut self, last: &Control) -> io::Result<()> {
        rustix::io::ioctl_fionbio(&self.descriptor, false)?;
        for stream in 0..3 {
            // No pipe or terminal holds more than this many pieces.
            (0..64).take_while(|_| self.forward(stream)).for_each(drop);
        }
        self.tell(last)?;
        Ok(shutdown(&self.descriptor, Shutdown::Both)?)
    }

    /// Returns whether there was something. An empty message ends a stream.
    fn forward(&mut self, stream: usize) -> bool {
        let mut buffer = [0; 64 << 10];
        let length = match self.sources[stream].as_ref().map(|mut source| source.read(&mut buffer)) {
            None => return false,
            Some(Err(cause)) if cause.kind() == ErrorKind::WouldBlock => return false,
            // A terminal ends with an error.
            Some(read) => read.unwrap_or(0),
        };
        self.send(stream as u8, &buffer[..length]);
        self.untaken += usize::from(stream == 0);
        self.sources[stream].take_if(|_| length == 0).is_none()
    }

    fn deliver(&mut self) {
        while let Some((stream, bytes)) = self.backlog.front_mut() {
            match self.sinks[*stream].as_ref().filter(|_| !bytes.is_empty()).map(|mut sink| sink.write(bytes)) {
                Some(Ok(length)) if length < bytes.len() => return drop(bytes.drain(..length)),
                Some(Err(cause)) if cause.kind() == ErrorKind::WouldBlock => return,
                Some(Ok(_)) => {}
                Some(Err(_)) | None => self.sinks[*stream] = None,
            }
            if let Some((0, _)) = self.backlog.pop_front() {
                self.send(TAKEN, &[]);
            }
        }
    }

    fn listens(&self) -> bool {
        self.backlog.back().is_none_or(|(stream, _)| *stream == 0 && self.backlog.len() <= WINDOW)
    }

    /// Moves the streams until something happens.
    pub fn wait(&mut self) -> io::Result<Event> {
        loop {
            if let Some(caught) = self.signals.read_signal()? {
                return Ok(Event::Caught(Signal::try_from(caught.ssi_signo.cast_signed())?));
            }
            self.deliver();
            let mut received = false;
            if self.listens() {
                received = true;
                match self.socket.read() {
                    Ok(Message::Binary(bytes)) => match bytes.split_first() {
                        Some((&CONTROL, json)) => return Ok(Event::Told(serde_json::from_slice(json)?)),
                        Some((&TAKEN, _)) => self.untaken = self.untaken.saturating_sub(1),
                        Some((stream @ ..CONTROL, rest)) => self.backlog.push_back(((*stream).into(), rest.into())),
                        _ => return Err(ErrorKind::InvalidData.into()),
                    },
                    Ok(_) => {}
                    waiting if would_block(&waiting) => received = false,
                    Err(_) => return Ok(Event::Closed),
                }
            }
            let congested = would_block(&self.socket.flush());
            let mut wanted = PollFlags::empty();
            wanted.set(PollFlags::IN, self.listens());
            wanted.set(PollFlags::OUT, congested);
            let open = (usize::from(self.untaken >= WINDOW)..3).filter(|_| !congested);
            let sources = Vec::from_iter(open.filter_map(|stream| Some((stream, self.sources[stream].as_ref()?))));
            let sink = self.backlog.front().and_then(|(stream, _)| self.sinks[*stream].as_ref());
            let mut watched = Vec::from_iter(sources.iter().map(|(_, source)| PollFd::new(source, PollFlags::IN)));
            watched.push(PollFd::from_borrowed_fd(self.signals.as_fd(), PollFlags::IN));
            watched.extend((!wanted.is_empty()).then(|| PollFd::new(&self.descriptor, wanted)));
            watched.extend(sink.map(|sink| PollFd::new(sink, PollFlags::OUT)));
            let patience = if received { Some(Timespec::default()) } else { self.pings.then_some(PING) };
            if rustix::io::retry_on_intr(|| poll(&mut watched, patience.as_ref()))? == 0 && !received {
                let _ = self.socket.send(Message::Ping(Default::default()));
                continue;
            }
            let ready = sources.iter().zip(&watched).filter(|(_, watch)| !watch.revents().is_empty());
            for stream in Vec::from_iter(ready.map(|((stream, _), _)| *stream)) {
                self.forward(stream);
            }
        }
    }
}
