//! Where the folders that jobs use are, for the helper and its children.

use std::io;
use std::path::{Path, PathBuf};

use super::identity::provide;
use super::mounts;
use crate::units::JobId;

/// In the data folder. Anyone who gets that far may pass through them, and list only the programs.
const FOLDERS: [(&str, u32); 5] =
    [("bin", 0o755), ("homes", 0o711), ("images", 0o711), ("projects", 0o711), ("scratch", 0o711)];

pub(crate) struct Shelf {
    path: PathBuf,
    private: Vec<PathBuf>,
}

impl Shelf {
    pub(super) fn lay_out(data_dir: &Path) -> io::Result<()> {
        FOLDERS.iter().try_for_each(|(name, mode)| provide(&data_dir.join(name), None, None, *mode))
    }

    /// The working folder is the data folder. Owners with uids of their own cannot reach it, so root mounts its folders
    /// elsewhere. Under the server's own uid, permissions keep nothing from a job, so what is the server's is private.
    pub(super) fn open(as_root: bool, with_cgroups: bool) -> io::Result<Self> {
        if as_root {
            return Ok(Self {
                path: mounts::stage(&FOLDERS.map(|folder| folder.0), with_cgroups)?,
                private: Vec::new(),
            });
        }
        let path = std::env::current_dir()?;
        let private =
            [Some(path.clone()), std::env::home_dir()].into_iter().flatten().flat_map(|path| path.canonicalize());
        Ok(Self { private: private.collect(), path })
    }

    /// What a job must not see, even inside a folder that it is shown.
    pub fn private(&self) -> &[PathBuf] {
        &self.private
    }

    /// Somewhere on the data folder's disk.
    pub fn path(&self) -> PathBuf {
        self.path.join("homes")
    }

    pub fn programs(&self) -> PathBuf {
        self.path.join("bin")
    }

    pub fn home(&self, owner: u32) -> PathBuf {
        self.path.join(format!("homes/{owner}"))
    }

    pub fn images(&self, owner: u32) -> PathBuf {
        self.path.join(format!("images/{owner}"))
    }

    pub fn project(&self, project: u32) -> PathBuf {
        self.path.join(format!("projects/{project}"))
    }

    pub fn scratch(&self, job: JobId) -> PathBuf {
        self.path.join(format!("scratch/{job}"))
    }

    /// The file that a job sees as `/etc/hosts`. Under root it is in memory.
    pub fn hosts(&self, job: JobId) -> PathBuf {
        self.path.join(format!("{job}.hosts"))
    }
}
