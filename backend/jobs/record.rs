//! Writes what the scheduler reports: job state, attempt, ledger, totals and mail, together or not at all.
//! An event that was recorded before changes nothing.

use chrono_tz::Tz;
use scheduler_bridge::scheduler::{Event, JobState, Outcome, Placement};
use scheduler_bridge::units::{GpuSeconds, JobId, Minutes, Price};
use sqlx::{FromRow, Row};

use super::dependencies;
use super::store::Terms;
use crate::db::{Columns, Connection, word};
use crate::error::Result;
use crate::mail;
use crate::projects::AllocationId;
use crate::projects::ledger::{self, Entry};
use crate::usage::totals;

pub async fn apply(db: &mut Connection, event: &Event, zone: Tz, now: i64) -> Result {
    match event {
        Event::Started { job, at, placement } => start(db, *job, *at, placement).await,
        Event::Ended { job, outcome } => end(db, *job, outcome, zone).await,
        Event::Withdrawn { job } => withdraw(db, *job, now).await,
    }
}

async fn start(db: &mut Connection, job: JobId, at: i64, placement: &Placement) -> Result {
    // A job that started before its allocation's expiry reached the scheduler finishes on that allocation.
    let update = sqlx::query(
        "UPDATE jobs SET state = 'RUNNING', stop = nullif(stop, 'expiry'), reason = iif(stop = 'cancel', reason, NULL)
         WHERE id = ? AND state = 'PENDING'
         RETURNING mail, time_limit_minutes, (SELECT terms FROM submissions WHERE id = submission_id) AS terms",
    );
    let Some(row) = update.bind(job.0).fetch_optional(&mut *db).await? else { return Ok(()) };
    let prices = row.json::<Terms>("terms")?.needs.gpu_types;
    let price = placement.gpu_type.as_ref().and_then(|name| prices.get(name)).copied().unwrap_or_default();
    sqlx::query(
        "INSERT INTO attempts (job_id, user_id, project_id, cpus, memory_mb, qos, partition_name, node, cards,
         gpu_type, gpus, simulated, price, started_at)
         SELECT id, user_id, project_id, cpus, memory_mb, nullif(qos, ''), ?, ?, ?, ?, ?, ?, ?, ? FROM jobs
             WHERE id = ?",
    )
    .bind(&placement.partition)
    .bind(&placement.node)
    .bind(serde_json::to_string(&placement.cards)?)
    .bind(&placement.gpu_type)
    .bind(placement.cards.len() as i64)
    .bind(placement.simulated)
    .bind(price.0)
    .bind(at)
    .bind(job.0)
    .execute(&mut *db)
    .await?;
    mail::jobs::started(db, job, row.try_get("mail")?, Minutes(row.try_get("time_limit_minutes")?), at).await?;
    dependencies::after_change(db, job).await
}

async fn end(db: &mut Connection, job: JobId, outcome: &Outcome, zone: Tz) -> Result {
    let open = sqlx::query_as("SELECT id, gpus, price, started_at FROM attempts WHERE job_id = ? AND ended_at IS NULL");
    let open: Option<(i64, i64, i64, i64)> = open.bind(job.0).fetch_optional(&mut *db).await?;
    let Some((attempt, gpus, price, started_at)) = open else { return Ok(()) };
    let (ended_at, used) = (started_at + outcome.elapsed_seconds, GpuSeconds(gpus * outcome.elapsed_seconds));
    let charged = Price(price).of(used);
    let row = sqlx::query(
        "UPDATE attempts SET ended_at = ?, state = ?, exit_code = ?, gpu_seconds = ?, charged = ? WHERE id = ?
         RETURNING *",
    )
    .bind(ended_at)
    .bind(word(outcome.state))
    .bind(outcome.exit_code)
    .bind(used.0)
    .bind(charged.0)
    .bind(attempt)
    .fetch_one(&mut *db)
    .await?;
    totals::add(db, &totals::Use::from_row(&row)?, zone).await?;
    match close(db, job, outcome.state, outcome.reason.as_deref(), ended_at).await? {
        Some(allocation) => ledger::append(db, allocation, Entry::Charge { job, attempt }, charged, ended_at).await,
        None => Ok(()),
    }
}

async fn withdraw(db: &mut Connection, job: JobId, now: i64) -> Result {
    let waiting = sqlx::query("SELECT 1 FROM jobs WHERE id = ? AND state = 'PENDING'").bind(job.0);
    if waiting.fetch_optional(&mut *db).await?.is_some() {
        close(db, job, JobState::Cancelled, None, now).await?;
    }
    Ok(())
}

/// Ends the job and frees its hold. Returns the allocation that it was on, unless it had ended already.
async fn close(
    db: &mut Connection,
    job: JobId,
    state: JobState,
    reason: Option<&str>,
    at: i64,
) -> Result<Option<AllocationId>> {
    let query =
        sqlx::query_as("SELECT allocation_id, held, submission_id, mail FROM jobs WHERE id = ? AND ended_at IS NULL")
            .bind(job.0);
    let Some((allocation, held, submission, events)): Option<(i64, i64, i64, String)> =
        query.fetch_optional(&mut *db).await?
    else {
        return Ok(None);
    };
    // Who asked for a cancel is kept only if that is what ended the job.
    sqlx::query(
        "UPDATE jobs SET state = ?1, reason = iif(?1 = 'CANCELLED', reason, ?2), ended_at = ?3, held = 0 WHERE id = ?4",
    )
    .bind(word(state))
    .bind(reason)
    .bind(at)
    .bind(job.0)
    .execute(&mut *db)
    .await?;
    ledger::append(db, AllocationId(allocation), Entry::Release(job), GpuSeconds(held), at).await?;
    mail::jobs::ended(db, job, JobId(submission), &events, at).await?;
    dependencies::after_change(db, job).await?;
    Ok(Some(AllocationId(allocation)))
}
