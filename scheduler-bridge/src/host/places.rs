//! The folders that an owner can reach, and what can be done beneath them.

use std::fs::File;
use std::io::{self, ErrorKind, PipeWriter};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use serde::{Deserialize, Serialize};

use super::archive::{self, Unpacked};
use super::files::{self, Listing, Window};
use super::folders::{self, Folder, Item};
use super::storage::Fill;
use super::verbs::{Answer, Verb};
use super::{Host, Identity, Owner, Shelf, UNLINKED, identity};
use crate::site::Engine;
use crate::units::JobId;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Place {
    Home,
    /// With its id and its name.
    Project(u32, String),
    /// What a running job has as `/tmp`.
    Scratch(JobId),
    /// A folder of the site's, by its full path. It is for linked accounts, whom its own permissions bind.
    Site(String),
}

/// A path that cannot lead out of its place. The caller has decided that the place is open to the owner.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spot {
    pub owner: Owner,
    pub place: Place,
    pub path: String,
}

impl Spot {
    pub fn in_home(owner: &Owner, path: &str) -> Self {
        Self { owner: owner.clone(), place: Place::Home, path: path.into() }
    }

    /// Another path in the same place.
    pub fn at(&self, path: impl Into<String>) -> Self {
        Self { path: path.into(), ..self.clone() }
    }

    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

#[derive(Serialize, Deserialize)]
pub(super) enum Access {
    Enter,
    Read { through_link: bool },
    Create,
    Discard,
    List(Option<Window>),
    Look,
    Browse { after: String },
    MakeFolder,
    Remove,
    Move { to: Place, path: String, room: u64 },
    OpenPart,
    Publish { path: String, replace: bool },
    Pack { name: String },
    Unpack { room: u64 },
    Connect,
}

impl Place {
    /// Where it is on this machine.
    pub(super) fn folder(&self, identity: &Identity, shelf: &Shelf) -> io::Result<PathBuf> {
        match self {
            Self::Home => Ok(identity.home().into()),
            Self::Project(id, _) => Ok(shelf.project(*id)),
            Self::Scratch(job) => Ok(shelf.scratch(*job)),
            Self::Site(path) if identity.linked => Ok(path.into()),
            Self::Site(_) => Err(identity::refusal(UNLINKED.into())),
        }
    }
}

/// In a worker, which has no rights but the owner's afterwards. `given` is what the server sent along.
pub(super) fn perform(
    (identity, shelf): (&Identity, &Shelf),
    Spot { place, path, .. }: Spot,
    access: Access,
    given: Option<OwnedFd>,
) -> io::Result<Answer> {
    identity.adopt()?;
    let open = |place: &Place| Dir::open_ambient_dir(place.folder(identity, shelf)?, ambient_authority());
    let (top, path) = (&open(&place)?, &path);
    match access {
        Access::Enter => Ok(Answer::default()),
        Access::Read { through_link } => files::read(top, path, through_link).map(Answer::holding),
        Access::Create => files::create(top, path).map(Answer::holding),
        Access::Discard => Answer::of(files::discard(top, path)?),
        Access::List(window) => Answer::of(files::list(top, path, window)?),
        Access::Look => Answer::of(folders::look(top, path)?),
        Access::Browse { after } => Answer::of(folders::browse(top, path, &after)?),
        Access::MakeFolder => Answer::of(top.create_dir_all(files::from_shown(path))?),
        Access::Remove => Answer::of(folders::remove(top, &files::from_shown(path))?),
        Access::Move { to, path: new, .. } if to == place => Answer::of(folders::rename(top, path, &new)?),
        Access::Move { to, path: new, room } => Answer::of(folders::carry((top, path), (&open(&to)?, &new), room)?),
        Access::OpenPart => files::open_part(top, path).map(Answer::holding),
        Access::Publish { path: new, replace } => Answer::of(files::publish(top, path, &new, replace)?),
        Access::Pack { name } => {
            Answer::of(archive::pack(top, path, &name, File::from(given.ok_or(ErrorKind::InvalidInput)?))?)
        }
        Access::Unpack { room } => Answer::of(archive::unpack(top, path, room)?),
        Access::Connect => files::connect(top, path).map(Answer::holding),
    }
}

impl Host {
    /// Checks that jobs can run as `owner`.
    pub async fn check(&self, owner: &Owner) -> io::Result<()> {
        self.open(&Spot::in_home(owner, ""), Access::Enter).await.map(drop)
    }

    /// Opens a regular file, and no link to one.
    pub async fn read(&self, spot: &Spot) -> io::Result<File> {
        self.open(spot, Access::Read { through_link: false }).await?.file()
    }

    /// The same, or a link to one within the place.
    pub async fn read_through_link(&self, spot: &Spot) -> io::Result<File> {
        self.open(spot, Access::Read { through_link: true }).await?.file()
    }

    /// Makes a new executable file, and the folders above it.
    pub async fn create(&self, spot: &Spot) -> io::Result<File> {
        self.open(spot, Access::Create).await?.file()
    }

    /// Removes a file, and its folder if that is then empty.
    pub async fn discard(&self, spot: &Spot) -> io::Result<()> {
        self.open(spot, Access::Discard).await.map(drop)
    }

    /// The files in a folder and below it or, given a `window`, those that were last written in that.
    pub async fn list(&self, spot: &Spot, window: Option<Window>) -> io::Result<Listing> {
        self.open(spot, Access::List(window)).await?.value()
    }

    pub async fn look(&self, spot: &Spot) -> io::Result<Item> {
        self.open(spot, Access::Look).await?.value()
    }

    /// One page of a folder.
    pub async fn browse(&self, spot: &Spot, after: &str) -> io::Result<Folder> {
        self.open(spot, Access::Browse { after: after.into() }).await?.value()
    }

    pub async fn make_folder(&self, spot: &Spot) -> io::Result<()> {
        self.open(spot, Access::MakeFolder).await.map(drop)
    }

    /// With all that it holds. Of a link, only the link goes.
    pub async fn remove(&self, spot: &Spot) -> io::Result<()> {
        self.open(spot, Access::Remove).await.map(drop)
    }

    /// It replaces nothing. Another place has `room` bytes for it.
    pub async fn move_to(&self, spot: &Spot, to: &Spot, room: u64) -> io::Result<()> {
        let mut spot = spot.clone();
        spot.owner.projects.extend(to.owner.projects.clone());
        self.open(&spot, Access::Move { to: to.place.clone(), path: to.path.clone(), room }).await.map(drop)
    }

    /// Opens the file in which an upload grows, and makes it and its folders if need be.
    pub async fn open_part(&self, part: &Spot) -> io::Result<File> {
        self.open(part, Access::OpenPart).await?.file()
    }

    /// Gives a whole upload its name, in one step.
    pub async fn publish(&self, part: &Spot, path: &str, replace: bool) -> io::Result<Item> {
        self.open(part, Access::Publish { path: path.into(), replace }).await?.value()
    }

    /// Writes a folder as a tar archive.
    pub async fn pack(&self, spot: &Spot, name: String, to: PipeWriter) -> io::Result<()> {
        self.ask_patiently(Verb::Open(self.reachable(spot)?, Access::Pack { name }), to.into()).await.map(drop)
    }

    /// Into a new folder beside it, or not at all.
    pub async fn unpack(&self, spot: &Spot, room: u64) -> io::Result<Unpacked> {
        self.open(spot, Access::Unpack { room }).await?.value()
    }

    /// To a socket on which a job listens.
    pub async fn connect(&self, spot: &Spot) -> io::Result<UnixStream> {
        Ok(OwnedFd::from(self.open(spot, Access::Connect).await?.file()?).into())
    }

    /// Of the whole place.
    pub async fn fill(&self, spot: &Spot) -> io::Result<Fill> {
        self.ask(Verb::Fill(self.reachable(spot)?)).await?.value()
    }

    async fn open(&self, spot: &Spot, access: Access) -> io::Result<Answer> {
        self.ask(Verb::Open(self.reachable(spot)?, access)).await
    }

    fn reachable(&self, spot: &Spot) -> io::Result<Spot> {
        match spot.owner.link {
            Some(_) if !self.can_link() => Err(identity::refusal(identity::NEEDS_ROOT.into())),
            None if self.0.engine == Engine::Slurm => Err(identity::refusal(UNLINKED.into())),
            _ => Ok(spot.clone()),
        }
    }
}
