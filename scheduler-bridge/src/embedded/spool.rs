//! What links the portal to a running job across a restart: two files a job, in a folder that no job can see.
//!
//! `ID.record` is made once for each attempt, so none runs twice. Its first line is the outcome if the supervisor were
//! to vanish now, and at the end the true one. Its second is the launch. `ID.control` is a pipe on which the supervisor
//! reads orders, and a pipe without a reader means that it is gone. No process id is kept, so none can be mistaken.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, fchmod, fstat, mkfifoat, openat, statat, unlinkat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::Device;
use super::queue::Start;
use crate::network::Access;
use crate::scheduler::{JobState, Outcome};
use crate::site::Bounds;
use crate::units::{JobId, Minutes};

/// The first line is one sector long, so that rewriting it needs no free space and is never done in part.
const OUTCOME_BYTES: usize = 512;

/// What the server asks to have started.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Launch {
    pub start: Start,
    pub devices: Vec<Device>,
    /// As this machine numbers them.
    pub cpus: Vec<usize>,
    pub bounds: Bounds,
    pub access: Access,
}

/// All that a supervisor has been told since the launch, as a line of JSON.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Orders {
    pub cancel: bool,
    pub limit: Option<Minutes>,
    pub access: Option<Access>,
}

pub(super) fn lost() -> Outcome {
    let reason = "The machine restarted, or the job's supervisor was killed, while the job ran.";
    Outcome::new(JobState::NodeFail, Some(reason.into()))
}

fn first_line(outcome: &Outcome) -> io::Result<Vec<u8>> {
    let mut outcome = outcome.clone();
    loop {
        let mut line = serde_json::to_vec(&outcome)?;
        if line.len() < OUTCOME_BYTES {
            line.resize(OUTCOME_BYTES - 1, b' ');
            line.push(b'\n');
            return Ok(line);
        }
        outcome.reason = outcome.reason.map(|reason| reason[..reason.floor_char_boundary(reason.len() * 3 / 4)].into());
    }
}

pub(super) fn write_outcome(record: &File, outcome: &Outcome) -> io::Result<()> {
    record.write_all_at(&first_line(outcome)?, 0)
}

/// The server owns this folder, and root works in it, so links are never followed.
pub(crate) struct Spool(OwnedFd);

impl Spool {
    pub fn open(data_dir: &Path) -> io::Result<Self> {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(Self(openat(CWD, data_dir.join("spool"), flags, Mode::empty())?))
    }

    /// Waits until nothing that an earlier portal asked for can add a record, and keeps later ones waiting likewise.
    pub fn lock(self) -> io::Result<File> {
        let folder = File::from(self.0);
        folder.lock().map(|()| folder)
    }

    fn file(&self, job: JobId, kind: &str, flags: OFlags) -> Result<OwnedFd, Errno> {
        openat(&self.0, format!("{job}.{kind}"), flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR)
    }

    pub fn has(&self, job: JobId) -> bool {
        statat(&self.0, format!("{job}.record"), AtFlags::SYMLINK_NOFOLLOW).is_ok()
    }

    pub fn has_scratch(&self, job: JobId) -> bool {
        statat(&self.0, format!("../scratch/{job}"), AtFlags::SYMLINK_NOFOLLOW).is_ok()
    }

    /// Returns the supervisor's ends of the pipe and the record.
    pub fn create(&self, launch: &Launch) -> io::Result<(File, File)> {
        let job = launch.start.ticket.job;
        let mut record = File::from(self.file(job, "record", OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?);
        let mut fill = || {
            fchmod(&record, Mode::from_raw_mode(0o644))?;
            record.write_all(&[first_line(&lost())?, serde_json::to_vec(launch)?].concat())?;
            mkfifoat(&self.0, format!("{job}.control"), Mode::RUSR | Mode::WUSR)?;
            only_pipe(self.file(job, "control", OFlags::RDWR)?)
        };
        let control = fill().inspect_err(|_| drop(self.remove(job)))?;
        Ok((control.into(), record))
    }

    /// The writing end of the pipe, if the supervisor is still there.
    pub fn watch(&self, job: JobId) -> io::Result<Option<OwnedFd>> {
        match self.file(job, "control", OFlags::WRONLY | OFlags::NONBLOCK) {
            Err(Errno::NXIO | Errno::NOENT) => Ok(None),
            pipe => only_pipe(pipe?).map(Some),
        }
    }

    /// The jobs that an earlier run of the portal started and has not recorded as ended.
    pub fn launches(&self) -> io::Result<Vec<Launch>> {
        let mut launches = Vec::new();
        for entry in Dir::read_from(&self.0)? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            let Some(job) = name.strip_suffix(".record").and_then(|id| id.parse().ok()).map(JobId) else { continue };
            let mut bytes = Vec::new();
            File::from(self.file(job, "record", OFlags::RDONLY)?).read_to_end(&mut bytes)?;
            match serde_json::from_slice(bytes.get(OUTCOME_BYTES..).unwrap_or_default()) {
                Ok(launch) => launches.push(launch),
                Err(cause) if cause.is_data() => {
                    let advice = "Start the version that ran it, until the job has ended";
                    return Err(io::Error::other(format!("cannot read the record of job {job} ({cause}). {advice}")));
                }
                // A supervisor syncs its record before it starts anything, so this job never ran.
                Err(_) => self.remove(job)?,
            }
        }
        Ok(launches)
    }

    /// How a job ended, if its supervisor is gone.
    pub fn outcome(&self, job: JobId) -> io::Result<Outcome> {
        let mut line = Vec::new();
        File::from(self.file(job, "record", OFlags::RDONLY)?).take(OUTCOME_BYTES as u64).read_to_end(&mut line)?;
        Ok(serde_json::from_slice(&line).unwrap_or_else(|_| lost()))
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

fn only_pipe(file: OwnedFd) -> io::Result<OwnedFd> {
    match FileType::from_raw_mode(fstat(&file)?.st_mode) {
        FileType::Fifo => Ok(file),
        _ => Err(io::Error::new(ErrorKind::InvalidData, "a control file in the spool is not a pipe")),
    }
}
