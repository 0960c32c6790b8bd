//! A requeued job is admitted again: by today's limits, on the allocation that is in force, and with its first time
//! limit. If that cannot pay for another attempt, the job waits until it can.

use frontend::data::Allocation;
use scheduler_bridge::rules::Needs;
use scheduler_bridge::scheduler::{JobState, Outcome, Run};
use scheduler_bridge::site::Site;
use scheduler_bridge::units::JobId;

use super::cancel::{self, Jobs};
use super::store;
use crate::accounts::{self, UserId};
use crate::app::App;
use crate::db::Connection;
use crate::error::Result;
use crate::exceptions::{extension, limits};
use crate::mail;
use crate::projects::ledger::{self, Entry};
use crate::projects::{AllocationId, ProjectId, allocations};

/// Stops a script that requeues itself at once, whatever it costs.
const MAX_ATTEMPTS: u32 = 1000;

pub struct Fate {
    /// The attempt's and, unless it runs again, the job's.
    pub state: JobState,
    pub reason: Option<String>,
    pub again: bool,
}

#[derive(sqlx::FromRow)]
struct Waiting {
    id: i64,
    submission_id: i64,
    user_id: i64,
    project_id: i64,
}

async fn waiting(db: &mut Connection, job: JobId) -> Result<Waiting> {
    Ok(sqlx::query_as("SELECT * FROM jobs WHERE id = ?").bind(job.0).fetch_one(db).await?)
}

/// `stop` is the job's.
pub async fn fate(db: &mut Connection, run: Run, stop: Option<&str>, outcome: &Outcome) -> Result<Fate> {
    let state = match (outcome.state, stop) {
        (JobState::Cancelled, Some("requeue")) => JobState::Requeued,
        (JobState::Requeued, Some("cancel")) => JobState::Cancelled,
        (state, _) => state,
    };
    let mut fate = Fate { state, reason: outcome.reason.clone(), again: false };
    if matches!(state, JobState::Requeued | JobState::NodeFail) && stop != Some("cancel") {
        let submission = JobId(waiting(db, run.job).await?.submission_id);
        let asked = state == JobState::Requeued || stop == Some("requeue");
        // One that the machine could not start has not run, whatever its options say.
        let unstarted = state == JobState::Requeued && outcome.elapsed_seconds == 0;
        let wanted = unstarted || store::terms(db, submission).await?.recipe.requeue.unwrap_or(asked);
        fate.again = wanted && run.restarts + 1 < MAX_ATTEMPTS;
    }
    if state == JobState::Requeued && !fate.again {
        let reason = format!("It was not requeued: it has --no-requeue, or has had {MAX_ATTEMPTS} attempts.");
        (fate.state, fate.reason) = (JobState::Failed, Some(reason));
    }
    Ok(fate)
}

/// The job's attempt has been charged, and its hold freed.
pub async fn put_back(db: &mut Connection, id: JobId, site: &Site, now: i64) -> Result {
    let job = waiting(db, id).await?;
    let needs = store::terms(db, JobId(job.submission_id)).await?.needs;
    let update = sqlx::query_scalar(
        "UPDATE jobs SET state = 'PENDING', restarts = restarts + 1, hold = 'funds', held = 0, stop = NULL, reason = NULL,
            queued_at = NULL, relimited = 0, time_limit_minutes = ? WHERE id = ? RETURNING mail",
    );
    let events: String = update.bind(needs.time_limit.0).bind(id.0).fetch_one(&mut *db).await?;
    extension::lapse(db, id, now).await?;
    mail::jobs::requeued(db, id, &events, now).await?;
    let owner = UserId(job.user_id);
    let bar = match accounts::store::by_id(db, owner).await?.approved() {
        Err(_) => "its owner's account has ended",
        Ok(_) if !limits::still_allow(db, site, JobId(job.submission_id), owner, now).await? => {
            "the limits no longer allow it"
        }
        Ok(_) => return fund(db, &job, &needs, now).await,
    };
    cancel::if_waiting(db, Jobs::These(&[id]), &format!("Cancelled when it was requeued, because {bar}.")).await
}

async fn payer(db: &mut Connection, job: &Waiting, needs: &Needs, now: i64) -> Result<Option<Allocation>> {
    let allocation = allocations::in_force(db, ProjectId(job.project_id), UserId(job.user_id), now).await?;
    Ok(allocation.filter(|allocation| allocations::pays_for(allocation, needs.hold(), needs.gpu_types.keys())))
}

async fn fund(db: &mut Connection, job: &Waiting, needs: &Needs, now: i64) -> Result {
    let Some(allocation) = payer(db, job, needs, now).await? else { return Ok(()) };
    let update = sqlx::query(
        "UPDATE jobs SET hold = NULL, not_before = 0, allocation_id = ?, held = ?
         WHERE id = ? AND hold = 'funds' AND ended_at IS NULL",
    );
    if update.bind(allocation.id).bind(needs.hold().0).bind(job.id).execute(&mut *db).await?.rows_affected() > 0 {
        ledger::append(db, AllocationId(allocation.id), Entry::Hold(JobId(job.id)), needs.hold(), now).await?;
    }
    Ok(())
}

/// Lets go those that can be paid for now.
pub async fn fund_due(app: &App, now: i64) -> Result {
    let query = sqlx::query_as("SELECT * FROM jobs WHERE ended_at IS NULL AND hold = 'funds' ORDER BY id");
    let unfunded: Vec<Waiting> = query.fetch_all(&mut *app.db.read().await?).await?;
    for tasks in unfunded.chunk_by(|one, next| one.submission_id == next.submission_id) {
        let needs = store::terms(&mut *app.db.read().await?, JobId(tasks[0].submission_id)).await?.needs;
        if payer(&mut *app.db.read().await?, &tasks[0], &needs, now).await?.is_some() {
            let mut tx = app.db.write().await?;
            for task in tasks {
                fund(&mut tx, task, &needs, now).await?;
            }
            tx.commit().await?;
        }
    }
    Ok(())
}
