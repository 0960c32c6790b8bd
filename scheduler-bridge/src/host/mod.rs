//! Everything that is done as a job's owner: starting the job, stopping it, and opening the owner's files.
//!
//! The server only asks. Started as root, a helper process answers, and each owner has a uid of their own.
//! Started by an ordinary user, the same code answers inside the server, under that user's uid.

mod files;
mod helper;
mod identity;
mod mounts;
mod provision;
mod start;
mod verbs;

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

pub use files::{Entry, Listing};
pub(crate) use files::{make_folder, open_regular};
pub use helper::serve as serve_helper;
pub(crate) use identity::Identity;
pub use identity::{Owner, uid_of};
pub(crate) use mounts::{enter_private_namespace, stage};
pub use provision::Person;
pub use start::{DataDir, StartError};
use verbs::{Access, Answer, Verb, Verbs};

use crate::embedded::{Launch, Order};
use crate::units::JobId;

#[derive(Clone)]
pub struct Host(Arc<Channel>);

enum Channel {
    InProcess(Verbs),
    Helper { socket: OwnedFd, provisions: bool },
}

impl Host {
    /// Whether owners have uids of their own, which linking an account needs.
    pub fn has_helper(&self) -> bool {
        matches!(*self.0, Channel::Helper { .. })
    }

    /// Whether the site has a command that makes Unix accounts.
    pub fn provisions(&self) -> bool {
        matches!(*self.0, Channel::Helper { provisions: true, .. })
    }

    /// Has the site's command make the Unix account, unless it exists.
    pub async fn provision(&self, person: Person) -> io::Result<()> {
        self.ask(Verb::Provision(person)).await.map(drop)
    }

    /// Checks that jobs can run as `owner`.
    pub async fn check(&self, owner: &Owner) -> io::Result<()> {
        self.open(owner, "", Access::Home).await.map(drop)
    }

    /// Opens a regular file. Like every path here, `path` cannot lead out of the owner's home.
    pub async fn read(&self, owner: &Owner, path: &str) -> io::Result<File> {
        self.open(owner, path, Access::Read).await?.file()
    }

    /// Makes a new executable file, and the folders above it.
    pub async fn create(&self, owner: &Owner, path: &str) -> io::Result<File> {
        self.open(owner, path, Access::Create).await?.file()
    }

    /// Removes a file, and its folder if that is then empty.
    pub async fn remove(&self, owner: &Owner, path: &str) -> io::Result<()> {
        self.open(owner, path, Access::Remove).await.map(drop)
    }

    pub async fn list(&self, owner: &Owner, path: &str) -> io::Result<Listing> {
        Ok(self.open(owner, path, Access::List).await?.listing)
    }

    /// Starts a job's supervisor, unless that job was started before.
    /// Returns a pipe that breaks when the supervisor is gone, or nothing if it is gone already.
    pub(crate) async fn spawn(&self, launch: Launch) -> io::Result<Option<OwnedFd>> {
        Ok(self.ask(Verb::Spawn(Box::new(launch))).await?.descriptor)
    }

    pub(crate) async fn signal(&self, job: JobId, order: Order) -> io::Result<()> {
        self.ask(Verb::Signal(job, order)).await.map(drop)
    }

    async fn open(&self, owner: &Owner, path: &str, access: Access) -> io::Result<Answer> {
        self.ask(Verb::Open { owner: owner.clone(), path: path.into(), access }).await
    }

    async fn ask(&self, verb: Verb) -> io::Result<Answer> {
        let channel = self.0.clone();
        tokio::task::spawn_blocking(move || match &*channel {
            Channel::InProcess(verbs) => verbs.perform(verb),
            Channel::Helper { socket, .. } => helper::ask(socket, &verb),
        })
        .await?
    }
}
