//! Writes what the scheduler reports: job state, attempt, ledger, totals and mail, together or not at all.
//! An event that was recorded before changes nothing.

use scheduler_bridge::scheduler::{Event, JobState, Outcome, Placement, Run};
use scheduler_bridge::site::Site;
use scheduler_bridge::units::{GpuSeconds, JobId, Minutes, Price};
use sqlx::Row;

use super::store::Terms;
use super::{dependencies, requeue};
use crate::db::{Columns, Connection, word};
use crate::error::Result;
use crate::mail;
use crate::projects::AllocationId;
use crate::projects::ledger::{self, Entry};
use crate::usage::totals;

pub async fn apply(db: &mut Connection, event: &Event, site: &Site, now: i64) -> Result {
    match event {
        Event::Started { run, at, placement } => start(db, *run, *at, placement).await,
        Event::Ended { run, outcome } => end(db, *run, outcome, site, now).await,
        Event::Withdrawn { job } => withdraw(db, *job, now).await,
    }
}

/// Returns the job's terms and whether others wait for it, unless it was not waiting.
pub async fn mark_running(db: &mut Connection, Run { job, restarts }: Run, at: i64) -> Result<Option<(Terms, bool)>> {
    // A job that started before its allocation's expiry, or a hold, reached the scheduler carries on.
    let update = sqlx::query(
        "UPDATE jobs SET state = 'RUNNING', stop = nullif(stop, 'expiry'), reason = iif(stop = 'cancel', reason, NULL),
            hold = NULL, not_before = NULL
         WHERE id = ? AND state = 'PENDING' AND restarts = ?
         RETURNING mail, time_limit_minutes, (SELECT terms FROM submissions WHERE id = submission_id) AS terms,
            EXISTS (SELECT 1 FROM waits WHERE on_submission_id = jobs.submission_id) AS awaited",
    );
    let Some(row) = update.bind(job.0).bind(restarts).fetch_optional(&mut *db).await? else { return Ok(None) };
    mail::jobs::started(db, job, row.try_get("mail")?, Minutes(row.try_get("time_limit_minutes")?), at).await?;
    Ok(Some((row.json("terms")?, row.try_get("awaited")?)))
}

async fn start(db: &mut Connection, run @ Run { job, .. }: Run, at: i64, placement: &Placement) -> Result {
    let Some((terms, awaited)) = mark_running(db, run, at).await? else { return Ok(()) };
    let prices = terms.needs.gpu_types;
    let price = placement.gpu_type.as_ref().and_then(|name| prices.get(name)).copied().unwrap_or_default();
    sqlx::query(
        "INSERT INTO attempts (job_id, restarts, allocation_id, user_id, project_id, cpus, memory_mb, qos,
            partition_name, node, cards, gpu_type, gpus, simulated, price, started_at)
         SELECT id, restarts, allocation_id, user_id, project_id, cpus, memory_mb, nullif(qos, ''), ?, ?, ?, ?, ?, ?, ?, ?
         FROM jobs WHERE id = ?",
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
    if awaited { dependencies::after_change(db, job).await } else { Ok(()) }
}

async fn end(db: &mut Connection, Run { job, restarts }: Run, outcome: &Outcome, site: &Site, now: i64) -> Result {
    let open = sqlx::query_as(
        "SELECT a.id, a.gpus, a.price, a.started_at, j.stop FROM attempts a CROSS JOIN jobs j ON j.id = a.job_id
         WHERE a.job_id = ? AND a.restarts = ? AND a.ended_at IS NULL",
    );
    let open: Option<(i64, i64, i64, i64, Option<String>)> =
        open.bind(job.0).bind(restarts).fetch_optional(&mut *db).await?;
    let Some((attempt, gpus, price, started_at, stop)) = open else { return Ok(()) };
    let (ended_at, used) = (started_at + outcome.elapsed_seconds, GpuSeconds(gpus * outcome.elapsed_seconds));
    let fate = requeue::fate(db, Run { job, restarts }, stop.as_deref(), outcome).await?;
    let outcome = &Outcome { state: fate.state, ..outcome.clone() };
    charge(db, attempt, outcome, ended_at, [used, Price(price).of(used)]).await?;
    if fate.again {
        ledger::release_all(db, job, ended_at).await?;
        requeue::put_back(db, job, site, now).await
    } else {
        close(db, job, fate.state, fate.reason.as_deref(), ended_at).await
    }
}

/// Ends an attempt, for its time on the cards and the price of that.
pub async fn charge(
    db: &mut Connection,
    attempt: i64,
    outcome: &Outcome,
    ended_at: i64,
    [used, charged]: [GpuSeconds; 2],
) -> Result {
    let row = sqlx::query(
        "UPDATE attempts SET ended_at = ?, state = ?, exit_code = ?, gpu_seconds = ?, charged = ?, peak_memory_mb = ?,
            waited = (SELECT max(0, attempts.started_at - submitted_at) FROM jobs j WHERE id = attempts.job_id
                AND NOT EXISTS (SELECT 1 FROM attempts other WHERE other.job_id = j.id AND other.waited IS NOT NULL))
         WHERE id = ? RETURNING allocation_id, job_id",
    )
    .bind(ended_at)
    .bind(word(outcome.state))
    .bind(outcome.exit_code)
    .bind(used.0)
    .bind(charged.0)
    .bind(outcome.peak_memory.map(|peak| peak.0))
    .bind(attempt)
    .fetch_one(&mut *db)
    .await?;
    totals::count(db, attempt..=attempt, 1).await?;
    let Some(allocation) = row.try_get("allocation_id")? else { return Ok(()) };
    let entry = Entry::Charge { job: JobId(row.try_get("job_id")?), attempt };
    ledger::append(db, AllocationId(allocation), entry, charged, ended_at).await
}

async fn withdraw(db: &mut Connection, job: JobId, now: i64) -> Result {
    let waiting = sqlx::query("SELECT 1 FROM jobs WHERE id = ? AND state = 'PENDING'").bind(job.0);
    if waiting.fetch_optional(&mut *db).await?.is_some() {
        close(db, job, JobState::Cancelled, None, now).await?;
    }
    Ok(())
}

pub async fn close(db: &mut Connection, job: JobId, state: JobState, reason: Option<&str>, at: i64) -> Result {
    ledger::release_all(db, job, at).await?;
    // Who asked for a cancel is kept only if that is what ended the job.
    let update = sqlx::query_as(
        "UPDATE jobs SET state = ?1, reason = iif(?1 = 'CANCELLED' AND stop IS NOT NULL, reason, ?2), ended_at = ?3, held = 0
         WHERE id = ?4 RETURNING submission_id, mail, EXISTS (SELECT 1 FROM waits WHERE on_submission_id = jobs.submission_id)",
    );
    let update = update.bind(word(state)).bind(reason).bind(at).bind(job.0);
    let (submission, events, awaited): (i64, String, bool) = update.fetch_one(&mut *db).await?;
    mail::jobs::ended(db, job, JobId(submission), &events, at).await?;
    if awaited { dependencies::after_change(db, job).await } else { Ok(()) }
}
