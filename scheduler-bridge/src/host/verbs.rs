//! The few things that the server can ask for. The helper runs this as root, so it trusts nothing in a request.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use cap_std::fs::OpenOptions;
use serde::{Deserialize, Serialize};

use super::files::{self, Listing};
use super::identity::{Identity, Owner, Policy};
use super::provision::{self, Person};
use crate::embedded::{Launch, Order, Orders, Spool};
use crate::units::JobId;

#[derive(Serialize, Deserialize)]
pub(super) enum Verb {
    Spawn(Box<Launch>),
    Open { owner: Owner, path: String, access: Access },
    Signal(JobId, Order),
    Provision(Person),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Access {
    Home,
    Read,
    Create,
    Remove,
    List,
}

#[derive(Default)]
pub(super) struct Answer {
    pub descriptor: Option<OwnedFd>,
    pub listing: Listing,
}

impl Answer {
    fn with(descriptor: Option<OwnedFd>) -> Self {
        Self { descriptor, ..Self::default() }
    }

    pub fn file(self) -> io::Result<File> {
        self.descriptor.map(File::from).ok_or_else(|| io::Error::other("the helper passed no file"))
    }
}

pub(super) struct Verbs {
    data_dir: PathBuf,
    spool: Spool,
    /// Given exactly when this runs as root.
    policy: Option<Policy>,
}

impl Verbs {
    pub fn new(data_dir: PathBuf, policy: Option<Policy>) -> io::Result<Self> {
        Ok(Self { spool: Spool::open(&data_dir)?, data_dir, policy })
    }

    pub fn perform(&self, verb: Verb) -> io::Result<Answer> {
        match verb {
            Verb::Spawn(launch) => self.spawn(*launch).map(Answer::with),
            Verb::Signal(job, order) => self.spool.signal(job, order).map(|()| Answer::default()),
            Verb::Provision(person) => {
                let command = self.policy.as_ref().map_or(&[][..], |policy| &policy.provision);
                provision::run(command, &person).map(|()| Answer::default())
            }
            Verb::Open { owner, path, access } => self.identify(&owner)?.in_home(|home| match access {
                Access::Home => Ok(Answer::default()),
                Access::Read => {
                    Ok(Answer::with(Some(files::open_regular(&home, &path, OpenOptions::new().read(true))?)))
                }
                Access::Create => Ok(Answer::with(Some(files::create(&home, &path)?))),
                Access::Remove => files::remove(&home, &path).map(|()| Answer::default()),
                Access::List => Ok(Answer { descriptor: None, listing: files::list(&home, &path)? }),
            }),
        }
    }

    fn identify(&self, owner: &Owner) -> io::Result<Identity> {
        Identity::resolve(owner, &self.data_dir, self.policy.as_ref())
    }

    fn spawn(&self, launch: Launch) -> io::Result<Option<OwnedFd>> {
        let job = launch.ticket.job;
        if !self.spool.has(job) {
            let identity = self.identify(&launch.ticket.owner)?;
            let (control, record) = self.spool.create(&Orders { launch, identity, data_dir: self.data_dir.clone() })?;
            let mut supervisor = this_program("supervise");
            supervisor.current_dir(&self.data_dir).stdin(control).stdout(record).stderr(Stdio::null());
            let mut supervisor = supervisor.spawn()?;
            std::thread::Builder::new().stack_size(64 << 10).spawn(move || supervisor.wait())?;
        }
        self.spool.watch(job)
    }
}

/// This very program, even if its file has since been replaced, with none of our environment.
/// In a process group of its own, it is not ended by Ctrl-C in the server's terminal.
pub(super) fn this_program(subcommand: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("gpuport").arg(subcommand).env_clear().process_group(0);
    command.envs(std::env::var_os("HOME").map(|home| ("HOME", home)));
    command
}
