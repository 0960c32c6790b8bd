//! Which of the portal's jobs a row of Slurm's is about. Slurm uses ids again, and a requeue resets the submit time.

use scheduler_bridge::output::Output;
use scheduler_bridge::recipe::Recipe;
use scheduler_bridge::rules::Needs;
use scheduler_bridge::site::Site;
use scheduler_bridge::slurm::{Sighting, script_path};
use scheduler_bridge::units::JobId;

use super::{KEYS_ABOVE, handover};
use crate::accounts::imported;
use crate::clock::{DAY, MINUTE};
use crate::db::Connection;
use crate::error::Result;
use crate::jobs::{self, store::Terms};
use crate::projects::manage;

/// By how much the controller's clock may be behind ours.
const SKEW: i64 = 5 * MINUTE;
/// The longest that a job is taken to have been requeued for, before it was first seen.
const LONGEST_PAST: i64 = 30 * DAY;

#[derive(sqlx::FromRow, serde::Deserialize)]
pub struct Known {
    pub id: i64,
    pub submission_id: i64,
    pub project_id: i64,
    pub allocation_id: Option<i64>,
    pub state: String,
    pub restarts: u32,
    pub held: i64,
    submitted_at: i64,
    pub slurm_submitted_at: Option<i64>,
    pub ended_at: Option<i64>,
    pub direct: bool,
    same_user: bool,
}

/// What a row says about other runs of its job.
#[derive(Clone, Copy)]
pub struct Kinship {
    /// Whether one came before it, if the row tells.
    pub follows: Option<bool>,
    /// One may come after it.
    pub precedes: bool,
}

impl Known {
    pub fn job(&self) -> JobId {
        JobId(self.id)
    }

    /// The lower, the surer. Nothing if it is another job.
    pub fn likeness(&self, seen: &Sighting, kin: Kinship) -> Option<u8> {
        let at = seen.submitted_at;
        let Some(latest) = self.slurm_submitted_at else { return (at >= self.submitted_at - SKEW).then_some(1) };
        let requeued_at_once =
            ["NODE_FAIL", "PREEMPTED"].contains(&self.state.as_str()) && self.ended_at > Some(at - MINUTE);
        let goes_on = self.ended_at.is_none() || (self.state == "REQUEUED" && at - latest < LONGEST_PAST);
        let same = match at.cmp(&latest) {
            std::cmp::Ordering::Equal => return Some(0),
            std::cmp::Ordering::Less => {
                at >= self.submitted_at || (kin.precedes && self.submitted_at - at < LONGEST_PAST)
            }
            std::cmp::Ordering::Greater => kin.follows.unwrap_or(goes_on || requeued_at_once),
        };
        (same && self.same_user).then_some(2)
    }
}

async fn look(db: &mut Connection, seen: &Sighting, kin: Kinship) -> Result<Option<Known>> {
    let query = sqlx::query_as::<_, Known>(
        "SELECT j.*, (SELECT unix_account IS ? FROM users WHERE id = user_id) AS same_user
         FROM jobs j WHERE slurm_id = ? AND array_index IS ? ORDER BY submitted_at DESC",
    );
    let all = query.bind(&seen.user).bind(seen.key.id).bind(seen.key.task).fetch_all(db).await?;
    let rated = all.into_iter().filter_map(|known| Some((known.likeness(seen, kin)?, known)));
    Ok(rated.min_by_key(|(likeness, _)| *likeness).map(|(_, known)| known))
}

/// If this is a job of ours whose id sbatch has not told, takes that from here.
async fn claim(db: &mut Connection, seen: &Sighting) -> Result<bool> {
    let query = sqlx::query_scalar(
        "SELECT s.id FROM submissions s CROSS JOIN jobs j ON j.id = s.id CROSS JOIN users u ON u.id = j.user_id
         WHERE s.handover IS NOT NULL AND s.id = ? AND u.unix_account = ? AND j.submitted_at <= ?",
    );
    let is_named = |id: &i64| seen.origin.contains(&format!("/{}", script_path(&jobs::folder(JobId(*id)))));
    let Some(named) = seen.origin.split('/').filter_map(|part| part.parse().ok()).find(is_named) else {
        return Ok(false);
    };
    let found = query.bind(named).bind(&seen.user).bind(seen.submitted_at + SKEW).fetch_optional(&mut *db).await?;
    let Some(submission) = found else { return Ok(false) };
    handover::taken(db, JobId(submission), seen.key.id, None).await.map(|()| true)
}

pub async fn find(db: &mut Connection, seen: &Sighting, kin: Kinship) -> Result<Option<Known>> {
    match look(db, seen, kin).await? {
        None if claim(db, seen).await? => look(db, seen, kin).await,
        found => Ok(found),
    }
}

/// Of a job that came to Slurm another way. It keeps today's prices.
pub async fn set_terms(db: &mut Connection, submission: JobId, site: &Site, seen: &Sighting, output: Output) -> Result {
    let gpu_types = site.gpus.iter().map(|(name, gpu)| (name.clone(), gpu.price)).collect();
    let recipe = Recipe { directory: Some(seen.directory.clone()), ..Recipe::default() };
    let terms = Terms { needs: Needs { gpu_types, ..Needs::default() }, output, recipe, ..Terms::default() };
    let insert = sqlx::query(
        "INSERT INTO submissions (id, terms, script) VALUES (?1, ?2, '') ON CONFLICT DO UPDATE SET terms = ?2",
    );
    insert.bind(submission.0).bind(serde_json::to_string(&terms)?).execute(db).await?;
    Ok(())
}

/// Enters such a job, as waiting.
pub async fn add(db: &mut Connection, site: &Site, seen: &Sighting, output: Output, now: i64) -> Result<Known> {
    let (user, project) =
        (imported::holder(db, &seen.user, now).await?, manage::of_account(db, &seen.account, now).await?);
    let id: i64 =
        sqlx::query_scalar("SELECT max(id, ?) + 1 FROM last_job").bind(KEYS_ABOVE).fetch_one(&mut *db).await?;
    let array = sqlx::query_scalar(
        "SELECT submission_id FROM jobs WHERE slurm_id = ? AND ? IS NOT NULL AND array_index IS NOT NULL AND +user_id = ? AND NOT imported
            AND (submitted_at = ? OR +ended_at IS NULL) LIMIT 1",
    );
    let array = array.bind(seen.key.id).bind(seen.key.task).bind(user.0).bind(seen.submitted_at);
    let submission = array.fetch_optional(&mut *db).await?.unwrap_or(id);
    if submission == id {
        set_terms(db, JobId(id), site, seen, output).await?;
    }
    let insert = sqlx::query_as(
        "INSERT INTO jobs (id, submission_id, array_index, user_id, project_id, submitted_at, slurm_submitted_at, slurm_id,
            time_limit_minutes, name, state, qos, gpus, cpus, memory_mb, held, mail, direct)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?6, ?7, ?8, '', 'PENDING', '', 0, 0, 0, 0, '', 1)
         RETURNING *, 1 AS same_user",
    );
    let insert = insert.bind(id).bind(submission).bind(seen.key.task).bind(user.0).bind(project.0);
    Ok(insert.bind(seen.submitted_at).bind(seen.key.id).bind(Needs::LONGEST.0).fetch_one(db).await?)
}
