//! Which Unix ids and which home an owner has. Ids come from the policy and the user database, never from the server.

use std::ffi::CString;
use std::fs::{DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::ops::RangeInclusive;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use nix::unistd::{Group, User, getgrouplist};
use rustix::fs::Mode;
use rustix::process::{Gid, Uid, getegid, geteuid, umask};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use serde::{Deserialize, Serialize};

use super::Shelf;
use crate::site::Engine;

pub(super) const NEEDS_ROOT: &str = "to run jobs as that account, gpuport must be started as root";

/// A portal account, as far as running its jobs goes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Owner {
    pub id: u32,
    pub name: String,
    /// The Unix account that an admin linked it to. Without one it is managed.
    pub link: Option<String>,
    /// The id and name of each of its projects.
    pub projects: Vec<(u32, String)>,
}

impl Owner {
    /// Where its jobs see its home.
    pub fn home(&self) -> String {
        let linked = self.link.as_deref().and_then(|name| User::from_name(name).ok()?);
        linked.map_or_else(|| format!("/home/{}", self.name), |user| user.dir.display().to_string())
    }
}

/// What the helper may do, from `helper.toml` in the data folder.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Policy {
    /// The first is the server's own. Account N has the uid and gid 2N + 1 above it, and project N the gid 2N + 2.
    reserved_ids: [u32; 2],
    linked_uids: [u32; 2],
    /// The program that makes a Unix account, and its arguments.
    pub provision: Vec<String>,
    /// Whom the server runs as. Without one it has the first reserved id or, since Slurm grants rights by name, is `gpuport`.
    server_user: Option<String>,
}

impl Default for Policy {
    fn default() -> Self {
        // Above the ranges that Debian, systemd, subuid and SSSD hand out, and below 2³¹.
        Self {
            reserved_ids: [2_100_000_000, 2_100_999_999],
            linked_uids: [1000, 60_000],
            provision: Vec::new(),
            server_user: None,
        }
    }
}

impl Policy {
    const FILE: &str = "helper.toml";

    pub fn load(data_dir: &Path) -> io::Result<Self> {
        let mut file = match File::open(data_dir.join(Self::FILE)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::default()),
            other => other?,
        };
        let status = file.metadata()?;
        if status.uid() != 0 || status.mode() & 0o022 != 0 {
            return Err(refusal(format!("{} must belong to root, and be writable by root alone", Self::FILE)));
        }
        let mut text = String::new();
        file.read_to_string(&mut text)?;
        let policy: Self = toml::from_str(&text).map_err(|error| refusal(format!("{}: {error}", Self::FILE)))?;
        let (reserved, linked) = (policy.reserved(), policy.linked());
        let overlap = reserved.contains(linked.start()) || linked.contains(reserved.start());
        if *reserved.start() < 1000 || *linked.start() == 0 || *reserved.end() >= 1 << 31 || overlap {
            let rule = "reserved_ids must lie between 1000 and 2³¹, apart from linked_uids, which must exclude root";
            return Err(refusal(format!("{}: {rule}", Self::FILE)));
        }
        if policy.provision.first().is_some_and(|program| !program.starts_with('/')) {
            return Err(refusal(format!("{}: provision must name its program by its full path", Self::FILE)));
        }
        Ok(policy)
    }

    fn server_name(&self) -> &str {
        self.server_user.as_deref().unwrap_or("gpuport")
    }

    /// Its uid and gid.
    pub fn server_ids(&self, engine: Engine) -> io::Result<(u32, u32)> {
        if engine == Engine::Embedded && self.server_user.is_none() {
            return self.reserved_id(0, None).map(|id| (id, id));
        }
        let name = self.server_name();
        let user = User::from_name(name)?.filter(|user| !user.uid.is_root() && user.gid.as_raw() != 0);
        user.map(|user| (user.uid.as_raw(), user.gid.as_raw())).ok_or_else(|| {
            refusal(format!(
                "the server runs as the Unix account “{name}”, and there is no such account besides root. \
                 Make it with `useradd --system {name}`, or name another as server_user in {}",
                Self::FILE
            ))
        })
    }

    fn reserved(&self) -> RangeInclusive<u32> {
        self.reserved_ids[0]..=self.reserved_ids[1]
    }

    fn linked(&self) -> RangeInclusive<u32> {
        self.linked_uids[0]..=self.linked_uids[1]
    }

    /// The user database may be slow, so it is asked only until the id has its `folder`.
    fn reserved_id(&self, offset: u64, folder: Option<&Path>) -> io::Result<u32> {
        let id = u32::try_from(u64::from(self.reserved_ids[0]) + offset).ok().filter(|id| self.reserved().contains(id));
        let id = id.ok_or_else(|| refusal(format!("reserved_ids in {} has no id left", Self::FILE)))?;
        let settled = folder.is_some_and(|folder| folder.metadata().is_ok_and(|status| status.gid() == id));
        if !settled && (User::from_uid(id.into())?.is_some() || Group::from_gid(id.into())?.is_some()) {
            return Err(refusal(format!("the id {id} is in use; choose other reserved_ids in {}", Self::FILE)));
        }
        Ok(id)
    }

    fn linked_user(&self, name: &str) -> io::Result<User> {
        let user = User::from_name(name)?.ok_or_else(|| refusal(format!("there is no Unix account “{name}”")))?;
        let no_login = user.shell.ends_with("nologin") || user.shell.ends_with("false");
        if !self.linked().contains(&user.uid.as_raw())
            || user.gid.as_raw() == 0
            || no_login
            || name == self.server_name()
        {
            let [low, high] = self.linked_uids;
            let rule =
                format!("a linked account has a login shell, a group other than root, and a uid from {low} to {high}");
            return Err(refusal(format!("“{name}” is a system account: {rule}")));
        }
        Ok(user)
    }
}

/// By name alone, even if the name is all digits.
pub fn uid_of(unix_account: &str) -> Option<u32> {
    Some(User::from_name(unix_account).ok()??.uid.as_raw())
}

pub(super) fn refusal(message: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, message)
}

/// An owner, resolved.
#[derive(Clone, Debug)]
pub(crate) struct Identity {
    pub owner: u32,
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    /// Further groups to take, if ids are switched at all.
    groups: Option<Vec<u32>>,
    pub linked: bool,
    home: PathBuf,
    /// Each project's name and shared folder.
    pub projects: Vec<(String, PathBuf)>,
}

impl Identity {
    /// Makes the owner's managed home and project folders if they are missing. Without a policy, ids are not switched.
    pub(super) fn resolve(owner: &Owner, shelf: &Shelf, policy: Option<&Policy>) -> io::Result<Self> {
        let plain = |name: &String| !name.is_empty() && !name.starts_with('.') && !name.contains(['/', ':', '\n']);
        if !owner.projects.iter().map(|(_, name)| name).chain([owner.link.as_ref().unwrap_or(&owner.name)]).all(plain) {
            return Err(refusal("a user or project name is not a plain folder name".into()));
        }
        let mut identity = Self {
            owner: owner.id,
            name: owner.name.clone(),
            uid: geteuid().as_raw(),
            gid: getegid().as_raw(),
            groups: None,
            linked: owner.link.is_some(),
            home: shelf.home(owner.id),
            projects: Vec::new(),
        };
        match (&owner.link, policy) {
            (Some(name), None) => {
                let user = User::from_name(name)?.filter(|user| user.uid.as_raw() == identity.uid);
                let user = user.ok_or_else(|| refusal(NEEDS_ROOT.into()))?;
                (identity.name, identity.home) = (user.name, user.dir);
            }
            (Some(name), Some(policy)) => {
                let user = policy.linked_user(name)?;
                let groups = getgrouplist(&CString::new(user.name.as_str())?, user.gid)?;
                identity.groups = Some(groups.iter().map(|gid| gid.as_raw()).filter(|gid| *gid != 0).collect());
                (identity.uid, identity.gid) = (user.uid.as_raw(), user.gid.as_raw());
                (identity.name, identity.home) = (user.name, user.dir);
            }
            (None, Some(policy)) => {
                let id = policy.reserved_id(2 * u64::from(owner.id) + 1, Some(&identity.home))?;
                (identity.uid, identity.gid, identity.groups) = (id, id, Some(Vec::new()));
                provide(&identity.home, Some(id), Some(id), 0o700)?;
            }
            (None, None) => provide(&identity.home, None, None, 0o700)?,
        }
        for (id, name) in &owner.projects {
            let folder = shelf.project(*id);
            let gid = policy.map(|policy| policy.reserved_id(2 * u64::from(*id) + 2, Some(&folder))).transpose()?;
            provide(&folder, None, gid, 0o2770)?;
            identity.groups.iter_mut().for_each(|groups| groups.extend(gid));
            identity.projects.push((name.clone(), folder));
        }
        Ok(identity)
    }

    pub(super) fn only_linked(self) -> io::Result<Self> {
        if self.linked { Ok(self) } else { Err(refusal(super::UNLINKED.into())) }
    }

    /// Where the home is on this machine.
    pub fn home(&self) -> &Path {
        &self.home
    }

    /// Where a job sees the home.
    pub fn home_in_sandbox(&self) -> PathBuf {
        if self.linked { self.home.clone() } else { Path::new("/home").join(&self.name) }
    }

    /// What the quota of a home is for.
    pub fn counted_folders(&self, shelf: &Shelf) -> Vec<PathBuf> {
        (!self.linked).then(|| self.home.clone()).into_iter().chain([shelf.images(self.owner)]).collect()
    }

    /// Makes a folder that is the owner's alone.
    pub fn provide_folder(&self, folder: &Path) -> io::Result<()> {
        let id = |id| self.groups.as_ref().map(|_| id);
        provide(folder, id(self.uid), id(self.gid), 0o700)
    }

    fn groups(&self) -> Option<Vec<Gid>> {
        self.groups.as_ref().map(|groups| groups.iter().map(|gid| Gid::from_raw(*gid)).collect())
    }

    /// Runs `work` with a handle on the home, and with the owner's file permissions and no others.
    pub fn in_home<T>(&self, work: impl FnOnce(Dir) -> io::Result<T>) -> io::Result<T> {
        self.as_owner(|| work(Dir::open_ambient_dir(&self.home, ambient_authority())?))
    }

    /// Runs `work` in this thread with the owner's rights and no others.
    pub fn as_owner<T>(&self, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let Some(groups) = self.groups() else { return work() };
        // The real uid stays root's, so that the owner cannot signal this process.
        set_thread_groups(&groups)?;
        set_thread_res_gid(None, Gid::from_raw(self.gid), None)?;
        set_thread_res_uid(None, Uid::from_raw(self.uid), None)?;
        let outcome = work();
        set_thread_res_uid(None, Uid::ROOT, None)?;
        set_thread_res_gid(None, Gid::ROOT, None)?;
        set_thread_groups(&[])?;
        outcome
    }

    /// The group is the owner's own, except in project folders, where it is the project's.
    pub fn set_umask(&self) {
        umask(Mode::from_raw_mode(if self.gid == self.uid { 0o007 } else { 0o027 }));
    }

    /// Gives this thread the owner's rights for good. Its real uid is nobody's, so that the owner cannot signal it.
    pub(super) fn adopt(&self) -> io::Result<()> {
        self.set_umask();
        let Some(groups) = self.groups() else { return Ok(()) };
        let (gid, nobody) = (Gid::from_raw(self.gid), Uid::from_raw(65534));
        set_thread_groups(&groups)?;
        set_thread_res_gid(gid, gid, gid)?;
        Ok(set_thread_res_uid(nobody, Uid::from_raw(self.uid), nobody)?)
    }

    /// What makes a child the owner's for good. It makes plain system calls, and neither allocates nor locks.
    pub fn switch(&self) -> impl Fn() -> io::Result<()> + use<> {
        let (groups, uid, gid) = (self.groups(), Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        move || {
            let Some(groups) = &groups else { return Ok(()) };
            set_thread_groups(groups)?;
            set_thread_res_gid(gid, gid, gid)?;
            Ok(set_thread_res_uid(uid, uid, uid)?)
        }
    }
}

/// Makes a folder if it is missing. Ownership is set each time, so that a crash halfway leaves nothing wrong.
pub(super) fn provide(folder: &Path, uid: Option<u32>, gid: Option<u32>, mode: u32) -> io::Result<()> {
    let make = |_| DirBuilder::new().recursive(true).mode(0o700).create(folder).and_then(|()| folder.metadata());
    let now = folder.metadata().or_else(make)?;
    if uid.is_some_and(|uid| uid != now.uid()) || gid.is_some_and(|gid| gid != now.gid()) {
        chown(folder, uid, gid)?;
    }
    if now.mode() & 0o7777 != mode {
        std::fs::set_permissions(folder, Permissions::from_mode(mode))?;
    }
    Ok(())
}
