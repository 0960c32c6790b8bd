//! Which folders are open to a user, and the paths that name them: `home/…`, `projects/NAME/…` and `scratch/…`.

use std::path::Path;

use frontend::data::PlaceInfo;
use scheduler_bridge::host::{Owner, Place, Spot};
use scheduler_bridge::units::JobId;

use crate::accounts::Actor;
use crate::app::App;
use crate::db::{Connection, gathered};
use crate::error::{Error, Result};

const MAX_PATH_BYTES: usize = 4000;
/// Of so many running jobs, the scratch folders are offered.
const SCRATCHES: u32 = 8;

async fn of(app: &App, db: &mut Connection, owner: &Owner) -> Result<Vec<(PlaceInfo, Place)>> {
    let query = sqlx::query(
        "SELECT json_array(
            (SELECT jsonb_group_array(json_array(id, name) ORDER BY name) FROM members JOIN projects ON id = project_id WHERE user_id = ?1),
            (SELECT jsonb_group_array(id) FROM (SELECT id FROM jobs WHERE state = 'RUNNING' AND +user_id = ?1 LIMIT ?2)))",
    );
    let (projects, running): (Vec<(u32, String)>, Vec<JobId>) =
        gathered(db, query.bind(owner.id).bind(SCRATCHES)).await?;
    let info = |path: &str, title: &str, folder: &str| PlaceInfo {
        path: path.into(),
        title: title.into(),
        folder: folder.into(),
    };
    let of_site = |path: &str, title: &str, pattern: Option<&String>| {
        let folder = pattern?.replace("{user}", owner.link.as_ref()?).replace("{project}", title);
        Some((info(path, title, &folder), Place::Site(folder)))
    };
    let (folders, mut places) = (&app.machine.site.folders, vec![(info("home", "Home", "~"), Place::Home)]);
    for (id, name) in projects {
        let path = format!("projects/{name}");
        places.extend(match app.slurm {
            Some(_) => of_site(&path, &name, folders.project.as_ref()),
            None => Some((info(&path, &name, &format!("/{path}")), Place::Project(id, name))),
        });
    }
    places.extend(of_site("scratch", "Scratch", folders.scratch.as_ref().filter(|_| app.slurm.is_some())));
    let scratch =
        |job| (info(&format!("scratch/{job}"), &format!("Scratch of job {job}"), "/tmp"), Place::Scratch(job));
    places.extend(running.into_iter().filter(|_| app.slurm.is_none()).map(scratch));
    Ok(places)
}

fn spot(owner: &Owner, place: Place, path: &Path) -> Spot {
    let projects = if let Place::Project(id, name) = &place { vec![(*id, name.clone())] } else { Vec::new() };
    Spot { owner: Owner { projects, ..owner.clone() }, place, path: path.display().to_string() }
}

pub fn above(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(above, _)| above)
}

pub async fn list(app: &App, actor: &Actor) -> Result<Vec<PlaceInfo>> {
    Ok(of(app, &mut *app.db.read().await?, &actor.owner()).await?.into_iter().map(|(info, _)| info).collect())
}

/// A path that is open to its user.
pub struct Located {
    pub spot: Spot,
    pub place: PlaceInfo,
}

impl Located {
    /// It also takes a path as a job would write it, such as `~/data`. Not even an admin reaches another's files.
    pub async fn find(app: &App, actor: &Actor, path: &str) -> Result<Self> {
        if path.is_empty()
            || path.len() > MAX_PATH_BYTES
            || path.contains('\0')
            || path.split('/').any(|part| part == "..")
        {
            return Err(Error::invalid(
                "",
                format!("A path has 1 to {MAX_PATH_BYTES} bytes, and neither “..” nor a NUL."),
            ));
        }
        let (owner, path) = (actor.owner(), Path::new(path));
        let path = &path.strip_prefix(owner.home()).map_or(path.into(), |rest| Path::new("~").join(rest));
        let found = of(app, &mut *app.db.read().await?, &owner).await?.into_iter().find_map(|(info, place)| {
            let as_in_job = || path.strip_prefix(&info.folder).ok().filter(|_| !matches!(place, Place::Scratch(_)));
            let rest = std::path::PathBuf::from_iter(path.strip_prefix(&info.path).ok().or_else(as_in_job)?);
            Some(Self { spot: spot(&owner, place, &rest), place: info })
        });
        found.ok_or(Error::NotFound("folder"))
    }

    /// For what the top of a place is not: something to write, move or delete.
    pub async fn beneath(app: &App, actor: &Actor, path: &str) -> Result<Self> {
        let found = Self::find(app, actor, path).await?;
        if found.spot.path.is_empty() {
            Err(Error::invalid("", format!("Name something in {}.", found.place.path)))
        } else {
            Ok(found)
        }
    }

    /// In its plain form.
    pub fn path(&self) -> String {
        format!("{}/{}", self.place.path, self.spot.path).trim_end_matches('/').into()
    }

    /// The folder that it is in, as a job sees that.
    pub fn folder_in_job(&self) -> String {
        let above = self.spot.path.rsplit_once('/').map(|(above, _)| format!("/{above}"));
        self.place.folder.clone() + &above.unwrap_or_default()
    }
}

/// A job's working folder, if it is in one of its owner's places. On Slurm, any folder is.
pub(super) async fn as_seen_by_job(
    app: &App,
    db: &mut Connection,
    owner: &Owner,
    folder: &str,
) -> Result<Option<Spot>> {
    if app.slurm.is_some() {
        return Ok(Some(spot(owner, Place::Site(folder.into()), Path::new(""))));
    }
    Ok(of(app, db, owner).await?.into_iter().find_map(|(info, place)| {
        let top = match place {
            Place::Home => owner.home(),
            Place::Scratch(_) => return None,
            _ => info.folder,
        };
        Some(spot(owner, place, Path::new(folder).strip_prefix(top).ok()?))
    }))
}
