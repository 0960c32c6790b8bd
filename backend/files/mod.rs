//! Users' files. The server opens none itself: it asks the host, which opens them as their owner, beneath their home.

pub mod handlers;
mod log;
pub mod upload;

use std::fs::File;
use std::io::{self, ErrorKind};

use frontend::data::{Job, LogPiece};
use scheduler_bridge::host::{Listing, Owner};
use scheduler_bridge::units::JobId;

use crate::accounts::store;
use crate::app::App;
use crate::error::{Error, Result};
use crate::jobs;

/// The files of a job that the actor was allowed to open.
pub struct JobFiles {
    app: App,
    owner: Owner,
    job: JobId,
    started: bool,
    ended: bool,
}

/// Whatever a job has put in a file's place, such as a link or a pipe, counts as no file.
fn if_there<T>(outcome: io::Result<T>) -> Result<Option<T>> {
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
        let user = store::by_username(&mut *app.db.read().await?, &job.user).await?.filter(|_| job.open);
        let owner = user.ok_or(Error::NotFound("job"))?.owner();
        Ok(Self {
            app: app.clone(),
            owner,
            job: job.id,
            started: job.started_at.is_some(),
            ended: !job.state.is_active(),
        })
    }

    pub async fn list(&self) -> Result<Listing> {
        if !self.started {
            return Ok(Listing::default());
        }
        Ok(if_there(self.app.host.list(&self.owner, &jobs::folder(self.job)).await)?.unwrap_or_default())
    }

    /// `path` is relative to the job's folder.
    pub async fn open(&self, path: &str) -> Result<File> {
        let inside = self.started && path.split('/').all(|part| !["", ".."].contains(&part));
        let path = format!("{}/{path}", jobs::folder(self.job));
        let file = if inside { if_there(self.app.host.read(&self.owner, &path).await)? } else { None };
        file.ok_or(Error::NotFound("file"))
    }

    pub async fn open_log(&self) -> Result<Option<File>> {
        if self.started { if_there(self.app.host.read(&self.owner, &jobs::log_path(self.job)).await) } else { Ok(None) }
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
