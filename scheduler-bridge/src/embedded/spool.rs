//! What links the portal to a running job across a restart: two files a job, in a folder that no job can see.
//!
//! `ID.record` holds the supervisor's orders on its first line and, once the job has ended, the outcome on its second.
//! It is made once, so no job runs twice. `ID.control` is a pipe on which the supervisor reads orders,
//! and a pipe without a reader means that the supervisor is gone. No process id is kept, so none can be mistaken.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, fchmod, fstat, mkfifoat, openat, statat, unlinkat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::Device;
use crate::host::Identity;
use crate::scheduler::{JobState, Outcome, Placement, Ticket};
use crate::units::{JobId, Minutes};

/// What the server asks to have started.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Launch {
    pub ticket: Ticket,
    pub placement: Placement,
    pub devices: Vec<Device>,
    pub read_only: Vec<PathBuf>,
    /// Unix seconds.
    pub at: i64,
}

/// A launch, with what the host adds to it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Orders {
    pub launch: Launch,
    pub identity: Identity,
    pub data_dir: PathBuf,
}

/// What a supervisor is told while its job runs, as a line of JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Order {
    None,
    Cancel,
    Limit(Minutes),
}

/// The server owns this folder, and root works in it, so links are never followed.
pub(crate) struct Spool(OwnedFd);

impl Spool {
    pub fn open(data_dir: &Path) -> io::Result<Self> {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(Self(openat(CWD, data_dir.join("spool"), flags, Mode::empty())?))
    }

    fn file(&self, job: JobId, kind: &str, flags: OFlags) -> Result<OwnedFd, Errno> {
        openat(&self.0, format!("{job}.{kind}"), flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR)
    }

    pub fn has(&self, job: JobId) -> bool {
        statat(&self.0, format!("{job}.record"), AtFlags::SYMLINK_NOFOLLOW).is_ok()
    }

    /// Returns the supervisor's ends of the pipe and the record.
    pub fn create(&self, orders: &Orders) -> io::Result<(OwnedFd, File)> {
        let job = orders.launch.ticket.job;
        let record = self.file(job, "record", OFlags::RDWR | OFlags::APPEND | OFlags::CREATE | OFlags::EXCL)?;
        fchmod(&record, Mode::from_raw_mode(0o644))?;
        let mut record = File::from(record);
        append(&mut record, orders)?;
        mkfifoat(&self.0, format!("{job}.control"), Mode::RUSR | Mode::WUSR)?;
        Ok((only_pipe(self.file(job, "control", OFlags::RDWR)?)?, record))
    }

    /// The writing end of the pipe, if the supervisor is still there.
    pub fn watch(&self, job: JobId) -> io::Result<Option<OwnedFd>> {
        match self.file(job, "control", OFlags::WRONLY | OFlags::NONBLOCK) {
            Err(Errno::NXIO | Errno::NOENT) => Ok(None),
            pipe => only_pipe(pipe?).map(Some),
        }
    }

    pub fn signal(&self, job: JobId, order: Order) -> io::Result<()> {
        let line = serde_json::to_string(&order)? + "\n";
        match self.watch(job)?.map(|pipe| rustix::io::write(pipe, line.as_bytes())) {
            None | Some(Ok(_) | Err(Errno::PIPE | Errno::AGAIN)) => Ok(()),
            Some(Err(error)) => Err(error.into()),
        }
    }

    /// The jobs that an earlier run of the portal started and has not recorded as ended.
    pub fn launches(&self) -> io::Result<Vec<Launch>> {
        let mut launches = Vec::new();
        for entry in Dir::read_from(&self.0)? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            let Some(job) = name.strip_suffix(".record").and_then(|id| id.parse().ok()).map(JobId) else { continue };
            match serde_json::from_slice::<Orders>(&self.lines(job)?.0) {
                Ok(orders) => launches.push(orders.launch),
                // A supervisor syncs its orders before it starts anything, so this job never ran.
                Err(_) => self.remove(job)?,
            }
        }
        Ok(launches)
    }

    /// How a job ended. Ask only when its supervisor is gone.
    pub fn outcome(&self, launch: &Launch) -> io::Result<Outcome> {
        let (_, outcome, last_alive) = self.lines(launch.ticket.job)?;
        Ok(serde_json::from_slice(&outcome).unwrap_or_else(|_| Outcome {
            state: JobState::NodeFail,
            elapsed_seconds: (last_alive - launch.at).max(0),
            exit_code: None,
            reason: Some("The machine restarted, or the job's supervisor was killed, while the job ran.".into()),
        }))
    }

    /// The record's two lines, and when it was last touched.
    fn lines(&self, job: JobId) -> io::Result<(Vec<u8>, Vec<u8>, i64)> {
        let mut record = File::from(self.file(job, "record", OFlags::RDONLY)?);
        let mut first = Vec::new();
        record.read_to_end(&mut first)?;
        let second = first.split_off(first.iter().position(|byte| *byte == b'\n').unwrap_or(first.len()));
        Ok((first, second, record.metadata()?.mtime()))
    }

    pub fn remove(&self, job: JobId) -> io::Result<()> {
        for kind in ["control", "record"] {
            match unlinkat(&self.0, format!("{job}.{kind}"), AtFlags::empty()) {
                Ok(()) | Err(Errno::NOENT) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}

pub(super) fn append(record: &mut File, line: &impl Serialize) -> io::Result<()> {
    let mut bytes = serde_json::to_vec(line)?;
    bytes.push(b'\n');
    record.write_all(&bytes)
}

fn only_pipe(file: OwnedFd) -> io::Result<OwnedFd> {
    match FileType::from_raw_mode(fstat(&file)?.st_mode) {
        FileType::Fifo => Ok(file),
        _ => Err(io::Error::new(ErrorKind::InvalidData, "a control file in the spool is not a pipe")),
    }
}
