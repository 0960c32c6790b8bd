//! What a job has printed and written.

use std::fs::File;
use std::os::unix::fs::MetadataExt;

use frontend::data::{Job, LogPiece};
use scheduler_bridge::host::{Listing, Place, Spot, Window};
use scheduler_bridge::output::{Names, Task};
use scheduler_bridge::recipe::Recipe;
use scheduler_bridge::site::{self, hostlist};
use scheduler_bridge::units::JobId;

use super::{if_there, log, places};
use crate::accounts::store;
use crate::app::App;
use crate::error::{Error, Result};
use crate::jobs;

/// By how many seconds the clocks of a cluster's nodes and of its file server may differ.
const SKEW: i64 = 2;

/// The files of a job that the actor was allowed to open.
#[derive(Clone)]
pub struct JobFiles {
    app: App,
    home: Spot,
    /// Its working folder, unless that is out of reach.
    folder: Option<Spot>,
    /// Set if that folder is not the job's own. Its files are then those that were last written while it ran.
    window: Option<Window>,
    /// Nothing if it is thrown away.
    log: Option<String>,
    /// Likewise, if they have a file of their own.
    errors: Option<String>,
    pub recipe: Recipe,
    started: bool,
    ended: bool,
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
        let home = Spot::in_home(&owner, "");
        let began = job.started_at.filter(|_| job.restarts == 0).unwrap_or(job.submitted_at).timestamp();
        let ran =
            began - i64::from(app.slurm.is_some()) * SKEW..=job.ended_at.map_or(i64::MAX, |end| end.timestamp() + SKEW);
        let (folder, window) = match &terms.recipe.directory {
            None => (Some(home.at(folder)), None),
            Some(directory) => (places::as_seen_by_job(app, &mut db, &owner, directory).await?, Some(ran)),
        };
        Ok(Self {
            app: app.clone(),
            home,
            folder,
            window,
            errors: errors.filter(|errors| log.as_ref() != Some(errors)),
            log,
            recipe: terms.recipe,
            started,
            ended,
        })
    }

    pub async fn list(&self) -> Result<Listing> {
        let Some(folder) = self.folder.as_ref().filter(|_| self.started) else { return Ok(Listing::default()) };
        Ok(if_there(self.app.host.list(folder, self.window.clone()).await)?.unwrap_or_default())
    }

    /// `path` is relative to the job's working folder.
    pub async fn open(&self, path: &str) -> Result<File> {
        let is_portals = self.window.is_some() && path.starts_with("portal/");
        let hidden = |part: &str| ["", ".."].contains(&part) || (self.window.is_some() && part.starts_with('.'));
        let folder = self.folder.as_ref().filter(|_| self.started && !path.split('/').any(hidden) && !is_portals);
        let spot =
            folder.map(|folder| folder.at(format!("./{}/{path}", folder.path))).ok_or(Error::NotFound("file"))?;
        let is_its_own = |file: &File| {
            self.window.as_ref().is_none_or(|ran| file.metadata().is_ok_and(|status| ran.contains(&status.mtime())))
        };
        if_there(self.app.host.read(&spot).await)?.filter(is_its_own).ok_or(Error::NotFound("file"))
    }

    /// As the job sees them: its working folder, and where its errors and its output go.
    pub fn full_paths(&self) -> [String; 3] {
        let home = self.home.owner.home();
        let own = self.folder.as_ref().map(|folder| &folder.path);
        let paths =
            [self.recipe.directory.as_ref().or(own), self.errors.as_ref().or(self.log.as_ref()), self.log.as_ref()];
        paths.map(|path| path.map_or("/dev/null".into(), |path| scheduler_bridge::output::absolute(&home, &home, path)))
    }

    /// The same, with a log that is the job's errors, if those have a file of their own.
    pub fn errors(&self) -> Option<Self> {
        Some(Self { log: Some(self.errors.clone()?), errors: None, ..self.clone() })
    }

    pub async fn open_log(&self) -> Result<Option<File>> {
        let Some(log) = self.log.as_ref().filter(|_| self.started) else { return Ok(None) };
        // One of Slurm's may lie wherever its owner can write.
        let spot = match log.rsplit_once('/').filter(|_| log.starts_with('/')) {
            Some((folder, name)) => Spot { place: Place::Site(format!("{folder}/")), ..self.home.at(name) },
            None => self.home.at(log),
        };
        if_there(self.app.host.read(&spot).await)
    }

    /// The output from the byte `offset` on or, without one, its end.
    pub async fn log(&self, offset: Option<u64>) -> Result<LogPiece> {
        let file = self.open_log().await?;
        let (ended, at) = (self.ended, offset.unwrap_or(0));
        let Some(file) = file else {
            return Ok(LogPiece { offset: at, next_offset: at, complete: ended, ..LogPiece::default() });
        };
        log::piece(file, offset, ended).await
    }
}
