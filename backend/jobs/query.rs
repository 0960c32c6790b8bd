//! Jobs as someone may see them. A job opens for its owner and for admins. The queue shows everyone who holds what,
//! and a job's name only within its project.

use frontend::data::{Job, JobDetail, Paged, Queue};
use scheduler_bridge::output::Task;
use scheduler_bridge::scheduler::JobState;
use scheduler_bridge::units::{GpuSeconds, JobId, MebiBytes, Minutes};
use serde::Deserialize;
use sqlx::sqlite::SqliteRow;
use sqlx::{QueryBuilder, Row, Sqlite};

use super::dependencies;
use crate::accounts::{Actor, UserId};
use crate::app::App;
use crate::db::{Columns, Connection};
use crate::error::{Error, Result};

const PAGE: u32 = 50;
const RECENT: u32 = 6;

/// Ends in `WHERE`.
fn select(actor: &Actor) -> QueryBuilder<Sqlite> {
    let mut sql = QueryBuilder::new(
        "SELECT j.id, j.submission_id, j.array_index, j.not_before, nullif(j.qos, '') AS qos, a.partition_name,
         j.name, j.user_id, u.username, p.name AS project, j.state, j.reason, j.stop IS NOT NULL AS stopping,
            coalesce(a.gpu_type, j.gpu_type) AS gpu_type, j.gpus, j.cpus, j.memory_mb, j.time_limit_minutes, j.held,
            j.submitted_at, j.ended_at, a.started_at, a.node, a.cards, a.simulated, a.exit_code, a.gpu_seconds,
            a.charged, a.refunded,
            EXISTS (SELECT 1 FROM members WHERE project_id = j.project_id AND user_id = ",
    );
    sql.push_bind(actor.id.0).push(
        ") AS in_project
         FROM jobs j CROSS JOIN users u ON u.id = j.user_id CROSS JOIN projects p ON p.id = j.project_id
            LEFT JOIN attempts a ON a.id = (SELECT max(id) FROM attempts WHERE job_id = j.id)
         WHERE ",
    );
    sql
}

async fn fetch(app: &App, actor: &Actor, mut sql: QueryBuilder<Sqlite>) -> Result<Vec<Job>> {
    let job = |row: SqliteRow| {
        let (id, state) = (JobId(row.try_get("id")?), row.word::<JobState>("state")?);
        let open = actor.is_admin() || UserId(row.try_get("user_id")?) == actor.id;
        let amount = |column| row.try_get::<Option<i64>, _>(column).map(|amount| amount.map(GpuSeconds));
        Ok(Job {
            id,
            name: if open || row.try_get("in_project")? { row.try_get("name")? } else { None },
            user: row.try_get("username")?,
            project: row.try_get("project")?,
            task: row
                .try_get::<Option<u32>, _>("array_index")?
                .zip(row.try_get("submission_id").ok())
                .map(|(index, array)| Task { array: JobId(array), index }),
            partition: row.try_get("partition_name")?,
            qos: row.try_get("qos")?,
            state,
            reason: match state {
                JobState::Pending => Some(match row.try_get("not_before")? {
                    Some(dependencies::UNKNOWN) => "It depends on other jobs".into(),
                    Some(_) => "Its start time has not come".into(),
                    None => app.scheduler.waiting_reason(id),
                }),
                JobState::Running => None,
                _ => row.try_get("reason")?,
            },
            cancel_requested: row.try_get("stopping")?,
            gpu_type: row.try_get("gpu_type")?,
            gpus: row.try_get("gpus")?,
            simulated: row.try_get::<Option<bool>, _>("simulated")?.unwrap_or(app.machine.is_simulated()),
            cpus: row.try_get("cpus")?,
            memory_mb: MebiBytes(row.try_get("memory_mb")?),
            time_limit_minutes: Minutes(row.try_get("time_limit_minutes")?),
            node: row.try_get("node")?,
            cards: row.json("cards")?,
            submitted_at: row.time("submitted_at")?,
            started_at: row.time_if_any("started_at")?,
            ended_at: row.time_if_any("ended_at")?,
            exit_code: row.try_get("exit_code")?,
            held_gpu_seconds: GpuSeconds(row.try_get("held")?),
            gpu_seconds: amount("gpu_seconds")?,
            charged_gpu_seconds: amount("charged")?,
            refunded_gpu_seconds: amount("refunded")?.unwrap_or_default(),
            open,
        })
    };
    Ok(sql.build().try_map(job).fetch_all(&mut *app.db.read().await?).await?)
}

pub async fn one(app: &App, actor: &Actor, job: JobId) -> Result<Job> {
    let mut sql = select(actor);
    sql.push("j.id = ").push_bind(job.0);
    fetch(app, actor, sql).await?.pop().filter(|job| job.open).ok_or(Error::NotFound("job"))
}

pub async fn detail(app: &App, actor: &Actor, id: JobId) -> Result<JobDetail> {
    let job = one(app, actor, id).await?;
    let script = sqlx::query_scalar("SELECT script FROM submissions WHERE id = ?").bind(job.first().0);
    let folder = super::folder(job.first());
    Ok(JobDetail { job, script: script.fetch_one(&mut *app.db.read().await?).await?, folder })
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum States {
    #[default]
    All,
    Active,
    Completed,
    Failed,
    Cancelled,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    state: States,
    /// For admins.
    pub everyone: bool,
    after: Option<i64>,
}

/// Newest first.
pub async fn list(app: &App, actor: &Actor, filter: Filter) -> Result<Paged<Job>> {
    let mut sql = select(actor);
    sql.push("j.id < ").push_bind(filter.after.unwrap_or(i64::MAX));
    if filter.everyone {
        actor.require_admin()?;
    } else {
        sql.push(" AND j.user_id = ").push_bind(actor.id.0);
    }
    sql.push(match filter.state {
        States::All => "",
        States::Active if filter.everyone => " AND j.state IN ('PENDING', 'RUNNING')",
        States::Active => " AND j.ended_at IS NULL",
        States::Completed => " AND j.state = 'COMPLETED'",
        States::Failed => " AND j.state IN ('FAILED', 'TIMEOUT', 'NODE_FAIL')",
        States::Cancelled => " AND j.state = 'CANCELLED'",
    });
    sql.push(" ORDER BY j.id DESC LIMIT ").push_bind(PAGE + 1);
    Ok(Paged::new(fetch(app, actor, sql).await?, PAGE, |job| job.id.to_string()))
}

/// A few of the actor's own: the oldest that are active, which run first, and then the latest.
pub async fn recent(app: &App, actor: &Actor) -> Result<Vec<Job>> {
    let mut sql = select(actor);
    sql.push("j.id IN (SELECT * FROM (SELECT id FROM jobs WHERE ended_at IS NULL AND user_id = ").push_bind(actor.id.0);
    sql.push(format!(" ORDER BY id LIMIT {RECENT}) UNION ALL SELECT * FROM (SELECT id FROM jobs WHERE user_id = "));
    sql.push_bind(actor.id.0).push(format!(" ORDER BY id DESC LIMIT {RECENT}))"));
    sql.push(format!(" ORDER BY j.state <> 'RUNNING', j.ended_at IS NOT NULL, j.id DESC LIMIT {RECENT}"));
    fetch(app, actor, sql).await
}

/// No more than the hardware holds.
pub async fn running(app: &App, actor: &Actor) -> Result<Vec<Job>> {
    let mut sql = select(actor);
    sql.push("j.state = 'RUNNING' ORDER BY j.id");
    fetch(app, actor, sql).await
}

/// `after` pages the waiting jobs, which come in the order of their turn.
pub async fn queue(app: &App, actor: &Actor, after: i64) -> Result<Queue> {
    let mut sql = select(actor);
    sql.push("j.state = 'PENDING' AND j.id > ").push_bind(after).push(" ORDER BY j.id LIMIT ").push_bind(PAGE + 1);
    let mut waiting = fetch(app, actor, sql).await?;
    let running = running(app, actor).await?;
    // A job may have started between the two queries.
    waiting.retain(|job| running.iter().all(|other| other.id != job.id));
    let count = sqlx::query_scalar("SELECT count(*) FROM jobs WHERE state = 'PENDING'");
    let waiting_count = count.fetch_one(&mut *app.db.read().await?).await?;
    Ok(Queue { running, waiting: Paged::new(waiting, PAGE, |job| job.id.to_string()), waiting_count })
}

/// How many of the user's jobs wait or run.
pub async fn active_count(db: &mut Connection, user: UserId) -> Result<u32> {
    let sql = "SELECT coalesce(sum(jobs), 0) FROM active_jobs WHERE user_id = ?";
    Ok(sqlx::query_scalar(sql).bind(user.0).fetch_one(db).await?)
}
