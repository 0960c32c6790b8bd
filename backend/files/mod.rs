//! Users' files. The server opens none itself: it asks the host, which opens them as their owner, beneath their home.

pub mod handlers;
mod log;
pub mod storage;
pub mod upload;

use std::fs::File;
use std::io::{self, ErrorKind};

use frontend::data::{Job, LogPiece};
use scheduler_bridge::host::{Listing, Owner};
use scheduler_bridge::output::{Names, Task};
use scheduler_bridge::recipe::Recipe;
use scheduler_bridge::site::{self, hostlist};
use scheduler_bridge::units::JobId;

use crate::accounts::store;
use crate::app::App;
use crate::error::{Error, Result};
use crate::jobs;

/// The files of a job that the actor was allowed to open.
#[derive(Clone)]
pub struct JobFiles {
    app: App,
    owner: Owner,
    folder: String,
    /// Nothing if it is thrown away.
    log: Option<String>,
    /// Likewise, if they have a file of their own.
    errors: Option<String>,
    pub recipe: Recipe,
    started: bool,
    ended: bool,
}

/// Whatever a job has put in a file's place, such as a link or a pipe, counts as no file.
pub fn if_there<T>(outcome: io::Result<T>) -> Result<Option<T>> {
    use ErrorKind::{InvalidFilename, InvalidInput, NotADirectory, NotFound, PermissionDenied};
    match outcome {
        Err(error)
            if matches!(error.kind(), NotFound | PermissionDenied | NotADirectory | InvalidInput | InvalidFilename) =>
        {
            Ok(None)
        }
        other => Ok(Some(other?)),
    }
}

impl JobFiles {
    pub async fn of(app: &App, job: &Job) -> Result<Self> {
        let mut db = app.db.read().await?;
        let owner =
            store::by_username(&mut db, &job.user).await?.filter(|_| job.open).ok_or(Error::NotFound("job"))?.owner();
        let terms = jobs::store::terms(&mut db, job.first()).await?;
        let (name, nodes) = (job.name.as_deref().unwrap_or_default(), job.node.as_deref().unwrap_or_default());
        let (folder, first_node) =
            (jobs::folder(job.first()), hostlist::expand(nodes, site::Names::MOST).unwrap_or_default());
        let names = Names {
            job: job.slurm_raw_id.map_or(job.id, JobId),
            task: job.task.map(|task| Task { array: job.slurm_id.map_or(task.array, JobId), ..task }),
            user: owner.link.as_ref().filter(|_| app.slurm.is_some()).unwrap_or(&job.user),
            node: first_node.first().map_or("", String::as_str),
            name,
        };
        let [log, errors] = terms.output.files(&names, &folder);
        let (started, ended) =
            (!job.imported && (job.started_at.is_some() || job.restarts > 0), !job.state.is_active());
        Ok(Self {
            app: app.clone(),
            owner,
            folder,
            errors: errors.filter(|errors| log.as_ref() != Some(errors)),
            log,
            recipe: terms.recipe,
            started,
            ended,
        })
    }

    pub async fn list(&self) -> Result<Listing> {
        if !self.started {
            return Ok(Listing::default());
        }
        Ok(if_there(self.app.host.list(&self.owner, &self.folder).await)?.unwrap_or_default())
    }

    /// `path` is relative to the job's folder.
    pub async fn open(&self, path: &str) -> Result<File> {
        let inside = self.started && path.split('/').all(|part| !["", ".."].contains(&part));
        let path = format!("{}/{path}", self.folder);
        let file = if inside { if_there(self.app.host.read(&self.owner, &path).await)? } else { None };
        file.ok_or(Error::NotFound("file"))
    }

    /// The same, with a log that is the job's errors, if those have a file of their own.
    pub fn errors(&self) -> Option<Self> {
        Some(Self { log: Some(self.errors.clone()?), errors: None, ..self.clone() })
    }

    pub async fn open_log(&self) -> Result<Option<File>> {
        let Some(log) = self.log.as_ref().filter(|_| self.started) else { return Ok(None) };
        if_there(self.app.host.read_log(&self.owner, log).await)
    }

    /// The output from the byte `offset` on or, without one, its end.
    pub async fn log(&self, offset: Option<u64>) -> Result<LogPiece> {
        let file = self.open_log().await?;
        let (ended, at) = (self.ended, offset.unwrap_or(0));
        let Some(file) = file else {
            return Ok(LogPiece { offset: at, next_offset: at, text: String::new(), complete: ended });
        };
        Ok(tokio::task::spawn_blocking(move || log::read(&file, offset, ended)).await.map_err(io::Error::from)??)
    }
}
