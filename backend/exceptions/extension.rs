//! More time for a running job. It enlarges the job's hold, at the price that the job runs at.

use frontend::Form;
use frontend::data::RequestState;
use scheduler_bridge::rules::{Funds, Needs};
use scheduler_bridge::units::{GpuSeconds, JobId, Minutes, Price};

use crate::accounts::{Actor, UserId};
use crate::audit::By;
use crate::db::Connection;
use crate::error::{Error, Result};
use crate::input::Check;
use crate::jobs::number::Number;
use crate::projects::ledger::{self, Entry};
use crate::projects::{AllocationId, ProjectId, allocations};
use crate::requests::{query, store};

pub struct Running {
    user: UserId,
    allocation: AllocationId,
    price: Price,
    held: GpuSeconds,
    pub gpus: i64,
    pub started_at: i64,
    pub limit: Minutes,
}

impl Running {
    pub fn cost(&self, more: Minutes) -> GpuSeconds {
        self.price.of(GpuSeconds(self.gpus * more.seconds()))
    }

    pub async fn funds(&self, db: &mut Connection) -> Result<Funds> {
        Ok(allocations::funds(&allocations::by_id(db, self.allocation, self.user).await?))
    }
}

pub async fn running(db: &mut Connection, job: JobId) -> Result<Option<Running>> {
    let query = sqlx::query_as(
        "SELECT j.user_id, j.allocation_id, a.price, a.gpus, a.started_at, j.time_limit_minutes, j.held
         FROM jobs j JOIN attempts a ON a.job_id = j.id AND a.ended_at IS NULL 
         WHERE j.id = ? AND j.stop IS NULL AND j.allocation_id IS NOT NULL",
    );
    Ok(query.bind(job.0).fetch_optional(db).await?.map(|(user, allocation, price, gpus, started_at, limit, held)| {
        Running {
            held: GpuSeconds(held),
            user: UserId(user),
            allocation: AllocationId(allocation),
            price: Price(price),
            gpus,
            started_at,
            limit: Minutes(limit),
        }
    }))
}

async fn job_of(db: &mut Connection, form: &Form) -> Result<JobId> {
    match Number::try_from(form.text("job").to_owned()).unwrap_or_default().key(db).await {
        Err(Error::NotFound(_)) => Ok(JobId(0)),
        found => found,
    }
}

pub async fn project_of(db: &mut Connection, form: &Form) -> Result<Option<ProjectId>> {
    let query = sqlx::query_scalar("SELECT project_id FROM jobs WHERE id = ?").bind(job_of(db, form).await?.0);
    Ok(query.fetch_optional(db).await?.map(ProjectId))
}

pub async fn read(db: &mut Connection, check: &mut Check, form: &Form, owner: UserId) -> Result<(JobId, Minutes)> {
    let (job, time) = (job_of(db, form).await?, check.filled("time", form.text("time")));
    let minutes = check.time("time", time).unwrap_or_default();
    match running(db, job).await?.filter(|running| running.user == owner) {
        None => check.fail("job", "Only a job that is running can get more time, and only its owner can ask."),
        Some(running) if running.limit.0 + minutes.0 > Needs::LONGEST.0 => {
            check.fail("time", format!("No job can run for more than {}.", Needs::LONGEST));
        }
        Some(_) => {}
    }
    Ok((job, minutes))
}

async fn shift(db: &mut Connection, job: JobId, minutes: i64, held: i64) -> Result {
    let sql =
        "UPDATE jobs SET time_limit_minutes = time_limit_minutes + ?, held = held + ?, relimited = 1 WHERE id = ?";
    sqlx::query(sql).bind(minutes).bind(held).bind(job.0).execute(db).await?;
    Ok(())
}

pub async fn grant(db: &mut Connection, job: JobId, more: Minutes, now: i64) -> Result {
    let running = running(db, job).await?.ok_or_else(|| Error::invalid("", "The job is no longer running."))?;
    let (cost, funds) = (running.cost(more), running.funds(db).await?);
    if !funds.covers(cost) {
        let (cost, left) = (cost.in_hours(), funds.spendable().in_hours());
        return Err(Error::invalid(
            "time",
            format!("That holds {cost} GPU-hours, and {left} are left. Give less time, or more hours."),
        ));
    }
    ledger::append(db, running.allocation, Entry::Hold(job), cost, now).await?;
    shift(db, job, more.0, cost.0).await
}

/// A job that is past its earlier limit is stopped.
pub async fn take_back(db: &mut Connection, job: JobId, more: Minutes, now: i64) -> Result {
    let Some(running) = running(db, job).await? else { return Ok(()) };
    // On Slurm, the limit may have been cut by hand meanwhile.
    let more = more.min(Minutes(running.limit.0 - 1));
    let freed = running.cost(more).min(running.held);
    ledger::append(db, running.allocation, Entry::Release(job), freed, now).await?;
    shift(db, job, -more.0, -freed.0).await
}

/// More time is for one attempt, so it ends when the job is requeued.
pub async fn lapse(db: &mut Connection, job: JobId, now: i64) -> Result {
    let sql = "SELECT id FROM requests WHERE state IN ('waiting', 'approved') AND kind = 'extension' AND job_id = ?";
    for id in sqlx::query_scalar(sql).bind(job.0).fetch_all(&mut *db).await? {
        let request = query::load(db, &Actor::operator(), id).await?;
        store::settle(db, &request, RequestState::Expired, None, "The job was requeued.", &By::portal(now)).await?;
    }
    Ok(())
}
