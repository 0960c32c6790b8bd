//! The few things that the server can ask for. The helper may run this as root, so it trusts nothing in a request.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::identity::{Identity, Owner, Policy};
use super::places::{self, Access, Spot};
use super::provision::{self, Person};
use super::{Shelf, storage};
use crate::embedded::{Cgroups, Launch, Spool, Supervisor, clear};
use crate::slurm::{Batch, Step};
use crate::units::JobId;

#[derive(Serialize, Deserialize)]
pub(super) enum Verb {
    Spawn(Box<Launch>),
    Clear(JobId),
    Open(Spot, Access),
    Measure(Owner),
    Fill(Spot),
    DeleteImage(Owner, String),
    Provision(Person),
    Submit(Box<Batch>),
    Attend(Box<Step>),
}

#[derive(Default)]
pub(super) struct Answer {
    pub descriptor: Option<OwnedFd>,
    pub value: Value,
}

impl Answer {
    fn with(descriptor: Option<OwnedFd>) -> Self {
        Self { descriptor, ..Self::default() }
    }

    pub fn holding(descriptor: OwnedFd) -> Self {
        Self::with(Some(descriptor))
    }

    pub fn of(value: impl Serialize) -> io::Result<Self> {
        Ok(Self { descriptor: None, value: serde_json::to_value(value)? })
    }

    pub fn file(self) -> io::Result<File> {
        self.descriptor.map(File::from).ok_or_else(|| io::Error::other("the helper passed no file"))
    }

    pub fn value<T: DeserializeOwned>(self) -> io::Result<T> {
        Ok(serde_json::from_value(self.value)?)
    }
}

pub(super) struct Verbs {
    spool: Spool,
    pub shelf: Shelf,
    pub cgroups: Option<Cgroups>,
    /// Given exactly when this runs as root, with the mount namespace that it was started in.
    root: Option<(Policy, File)>,
}

impl Verbs {
    /// The working folder is the data folder.
    pub fn new() -> io::Result<Self> {
        let (here, as_root) = (Path::new("."), rustix::process::geteuid().is_root());
        let root =
            as_root.then(|| io::Result::Ok((Policy::load(here)?, File::open("/proc/self/ns/mnt")?))).transpose()?;
        let cgroups = Cgroups::find();
        Ok(Self { spool: Spool::open(here)?, shelf: Shelf::open(as_root, cgroups.is_some())?, cgroups, root })
    }

    /// After a spawn, this process is to become the `supervisor`. A descriptor that is `given` stays open until the end.
    pub fn perform(
        &self,
        verb: Verb,
        given: Option<OwnedFd>,
        supervisor: &mut Option<Supervisor>,
    ) -> io::Result<Answer> {
        let shelf = &self.shelf;
        match verb {
            Verb::Spawn(launch) => {
                let job = launch.start.ticket.job;
                if !self.spool.has(job) {
                    let identity = self.identify(&launch.start.ticket.owner)?;
                    *supervisor = Some(Supervisor::prepare(*launch, identity, shelf, &self.spool)?);
                }
                self.spool.watch(job).map(Answer::with)
            }
            Verb::Clear(job) if self.spool.watch(job)?.is_some() => Err(io::Error::other("the job is running")),
            Verb::Clear(job) => Answer::of(clear(shelf, self.cgroups.as_ref(), job)?),
            Verb::Measure(owner) => Answer::of(storage::measure(&self.identify(&owner)?, shelf)),
            Verb::Fill(spot) => Answer::of(storage::fill(&self.identify(&spot.owner)?, shelf, &spot.place)?),
            Verb::DeleteImage(owner, name) => Answer::of(storage::delete_image(&self.identify(&owner)?, shelf, &name)?),
            Verb::Provision(person) => {
                let (policy, _) = self.root.as_ref().ok_or(io::ErrorKind::PermissionDenied)?;
                // What the command mounts must exist for the whole machine.
                self.see_all_mounts()?;
                Answer::of(provision::run(&policy.provision, &person)?)
            }
            Verb::Submit(batch) => Answer::of(batch.submit(|owner| self.identify(owner)?.only_linked())?),
            Verb::Attend(step) => {
                let (caller, identity) =
                    (given.ok_or(io::ErrorKind::InvalidInput)?.into(), self.identify(&step.owner)?);
                // The helper's own have no terminals.
                self.see_all_mounts()?;
                Answer::of(step.attend(&identity.only_linked()?, caller)?)
            }
            Verb::Open(spot, access) => places::perform((&self.identify(&spot.owner)?, shelf), spot, access, given),
        }
    }

    fn see_all_mounts(&self) -> io::Result<()> {
        Ok(self
            .root
            .iter()
            .try_for_each(|(_, mounts)| rustix::thread::move_into_link_name_space(mounts.as_fd(), None))?)
    }

    fn identify(&self, owner: &Owner) -> io::Result<Identity> {
        Identity::resolve(owner, &self.shelf, self.root.as_ref().map(|(policy, _)| policy))
    }
}
