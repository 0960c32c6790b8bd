//! Everything that is done as a job's owner: starting the job, and opening the owner's files.
//!
//! The server only asks, and a helper process answers. Started as root, that stays root, and each owner has a uid of
//! their own. Started by an ordinary user, all is done under that user's uid.

mod archive;
pub(crate) mod disk;
mod files;
mod folders;
mod helper;
mod identity;
mod mounts;
mod places;
mod provision;
mod shelf;
mod start;
mod storage;
mod verbs;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

pub use archive::{Unpacked, stem_of_archive};
pub use files::{Entry, Listing, Window, from_shown, set_permissions, shown};
pub(crate) use files::{make_folder, open_regular};
pub use folders::{BLOCK_BYTES, Folder, Item, ItemKind};
pub(crate) use helper::Worker;
pub use helper::serve as serve_helper;
pub(crate) use identity::Identity;
pub use identity::{Owner, uid_of};
pub use places::{Place, Spot};
pub use provision::Person;
pub(crate) use shelf::Shelf;
pub use start::{DataDir, StartError};
pub use storage::{CachedImage, Fill, Storage};
use verbs::{Answer, Verb};

use crate::embedded::{Launch, system_program};
use crate::site::Engine;
use crate::slurm::{Batch, Receipt, Step};
use crate::units::JobId;

const UNLINKED: &str = "the account is linked to no Unix account on the cluster";

#[derive(Clone)]
pub struct Host(Arc<Channel>);

struct Channel {
    socket: OwnedFd,
    spool_lock: File,
    as_root: bool,
    engine: Engine,
    has_cgroups: bool,
    provisions: bool,
}

impl Host {
    /// Whether owners have uids of their own.
    pub fn separates_owners(&self) -> bool {
        self.0.as_root
    }

    /// Without root, only to the portal's own account, and only where no sandbox is meant to hide that from jobs.
    pub fn can_link(&self) -> bool {
        self.0.as_root || self.0.engine == Engine::Slurm
    }

    /// What must be done before a job can have a network, if anything.
    pub fn network_fix(&self) -> Option<String> {
        let needed = [("slirp4netns", "slirp4netns"), ("nft", "nftables")].into_iter();
        let missing: Vec<_> =
            needed.filter(|(program, _)| system_program(program).is_none()).map(|needed| needed.1).collect();
        let rights = if self.0.as_root { rustix::fs::Access::EXISTS } else { rustix::fs::Access::WRITE_OK };
        match rustix::fs::access(mounts::TUNNEL, rights) {
            _ if !missing.is_empty() => Some(format!("apt install {}", missing.join(" "))),
            Err(_) => Some(format!("modprobe tun; chmod 666 {}", mounts::TUNNEL)),
            Ok(()) => None,
        }
    }

    pub fn has_cgroups(&self) -> bool {
        self.0.has_cgroups
    }

    /// Whether the site has a command that makes Unix accounts.
    pub fn provisions(&self) -> bool {
        self.0.provisions
    }

    /// Has the site's command make the Unix account, unless it exists.
    pub async fn provision(&self, person: Person) -> io::Result<()> {
        self.ask(Verb::Provision(person)).await.map(drop)
    }

    pub async fn storage(&self, owner: &Owner) -> io::Result<Storage> {
        self.ask(Verb::Measure(owner.clone())).await?.value()
    }

    pub async fn delete_image(&self, owner: &Owner, name: &str) -> io::Result<()> {
        self.ask(Verb::DeleteImage(owner.clone(), name.into())).await.map(drop)
    }

    /// Calls sbatch as the owner. No later portal starts before that has ended, even if this one is killed.
    pub async fn submit(&self, batch: Batch) -> Receipt {
        let (channel, verb) = (self.0.clone(), Verb::Submit(Box::new(batch)));
        let ask = move || Worker::start(&channel.socket)?.ask(&verb, Some(channel.spool_lock.as_fd()));
        match tokio::task::spawn_blocking(ask).await.map_err(io::Error::from).flatten() {
            Ok(Ok(answer)) => answer.value().unwrap_or_else(|cause| Receipt::Unknown(cause.to_string())),
            Ok(Err(cause)) => Receipt::Refused(format!("It could not be handed to Slurm: {cause}.")),
            Err(cause) => Receipt::Unknown(cause.to_string()),
        }
    }

    /// Has a worker run the interactive step of one of Slurm's jobs, and returns the way to it.
    pub fn attend(&self, step: Step) -> io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        Worker::start(&self.0.socket)?.tell(&Verb::Attend(Box::new(step)), Some(theirs.as_fd())).map(|()| ours)
    }

    /// Starts a job's supervisor, unless that job was started before. It is the `idle` worker, if that is still there.
    /// Returns a pipe that breaks when the job is over, or nothing if it is over already.
    pub(crate) async fn spawn(&self, launch: Launch, idle: Option<Worker>) -> io::Result<(Option<OwnedFd>, Worker)> {
        let (channel, verb) = (self.0.clone(), Verb::Spawn(Box::new(launch)));
        let spawn = move || {
            let ask = |worker: Worker| io::Result::Ok((worker.ask(&verb, Some(channel.spool_lock.as_fd()))?, worker));
            let (answer, worker) =
                idle.and_then(|idle| ask(idle).ok()).map_or_else(|| ask(Worker::start(&channel.socket)?), Ok)?;
            Ok((answer?.descriptor, worker))
        };
        tokio::task::spawn_blocking(spawn).await?
    }

    /// Removes what a job has left whose supervisor died.
    pub(crate) async fn clear(&self, job: JobId) -> io::Result<()> {
        self.ask(Verb::Clear(job)).await.map(drop)
    }

    async fn ask(&self, verb: Verb) -> io::Result<Answer> {
        let channel = self.0.clone();
        tokio::task::spawn_blocking(move || Worker::start(&channel.socket)?.ask(&verb, None)?).await?
    }

    /// For a worker that a slow client can keep waiting. That takes none of the server's threads.
    async fn ask_patiently(&self, verb: Verb, given: OwnedFd) -> io::Result<Answer> {
        let channel = self.0.clone();
        let tell = move || {
            Worker::start(&channel.socket).and_then(|worker| worker.tell(&verb, Some(given.as_fd())).map(|()| worker))
        };
        tokio::task::spawn_blocking(tell).await??.hear_later().await
    }
}
