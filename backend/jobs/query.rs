//! Jobs as someone may see them. A job opens for its owner and for admins. The queue shows everyone who holds what,
//! and a job's name only within its project, unless the site shows names to all.

use std::collections::HashMap;

use frontend::Form;
use frontend::data::{Job, JobDetail, Paged};
use scheduler_bridge::output::Task;
use scheduler_bridge::scheduler::JobState;
use scheduler_bridge::units::{GpuSeconds, JobId, MebiBytes, Minutes};
use sqlx::sqlite::SqliteRow;
use sqlx::{QueryBuilder, Row, Sqlite};

use super::number::Number;
use super::search::Search;
use super::{history, outlook};
use crate::accounts::{Actor, UserId};
use crate::app::App;
use crate::db::{Columns, Connection};
use crate::error::{Error, Result};

pub(super) const PAGE: usize = 50;
const RECENT: u32 = 6;

/// Ends in `WHERE`.
fn select(actor: &Actor) -> QueryBuilder<Sqlite> {
    let mut sql = QueryBuilder::new(
        "SELECT j.id, j.submission_id, j.array_index, j.not_before, nullif(j.qos, '') AS qos, a.partition_name,
         j.name, j.user_id, u.username, p.name AS project, j.state, j.reason, j.stop, j.hold, j.restarts,
            j.slurm_id, j.slurm_raw_id, j.slurm_state, j.notice, j.direct, j.imported,
            coalesce(a.gpu_type, j.gpu_type) AS gpu_type, j.gpus, j.cpus, j.memory_mb, j.time_limit_minutes, j.held,
            j.submitted_at, j.ended_at, a.started_at, a.node, a.cards, a.simulated, a.exit_code,
            iif(j.restarts, (SELECT sum(gpu_seconds) FROM attempts WHERE job_id = j.id), a.gpu_seconds) AS gpu_seconds,
            iif(j.restarts, (SELECT sum(charged) FROM attempts WHERE job_id = j.id), a.charged) AS charged,
            iif(j.restarts, (SELECT sum(refunded) FROM attempts WHERE job_id = j.id), a.refunded) AS refunded,
            EXISTS (SELECT 1 FROM members WHERE project_id = j.project_id AND user_id = ",
    );
    sql.push_bind(actor.id.0).push(
        ") AS in_project
         FROM jobs j CROSS JOIN users u ON u.id = j.user_id CROSS JOIN projects p ON p.id = j.project_id
            LEFT JOIN attempts a ON a.job_id = j.id AND a.restarts = j.restarts
         WHERE ",
    );
    sql
}

async fn fetch(app: &App, actor: &Actor, mut sql: QueryBuilder<Sqlite>) -> Result<Vec<Job>> {
    let job = |row: SqliteRow| {
        let (id, state) = (JobId(row.try_get("id")?), row.word::<JobState>("state")?);
        let open = actor.is_admin() || UserId(row.try_get("user_id")?) == actor.id;
        let amount = |column| row.try_get::<Option<i64>, _>(column).map(|amount| amount.map(GpuSeconds));
        let stop = row.try_get::<Option<&str>, _>("stop")?.filter(|_| state.is_active());
        let job = Job {
            id,
            slurm_id: row.try_get("slurm_id")?,
            slurm_raw_id: row.try_get("slurm_raw_id")?,
            slurm_state: row.try_get("slurm_state")?,
            direct: row.try_get("direct")?,
            imported: row.try_get("imported")?,
            folded_tasks: None,
            notice: if open { row.try_get("notice")? } else { None },
            name: if open || app.machine.site.show_job_names || row.try_get("in_project")? {
                row.try_get("name")?
            } else {
                None
            },
            user: row.try_get("username")?,
            project: row.try_get("project")?,
            task: row
                .try_get::<Option<u32>, _>("array_index")?
                .zip(row.try_get("submission_id").ok())
                .map(|(index, array)| Task { array: JobId(array), index }),
            partition: row.try_get("partition_name")?,
            qos: row.try_get("qos")?,
            state,
            reason: row.try_get::<Option<String>, _>("reason")?.filter(|_| stop.is_none()),
            estimated_start: None,
            hold: row.word_if_any("hold")?.filter(|_| state.is_active()),
            restarts: row.try_get("restarts")?,
            cancel_requested: stop.is_some_and(|stop| stop != "requeue"),
            requeue_requested: stop == Some("requeue"),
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
        };
        Ok((job, row.try_get("not_before")?))
    };
    let mut jobs: Vec<(Job, Option<i64>)> = sql.build().try_map(job).fetch_all(&mut *app.db.read().await?).await?;
    let waiting = jobs.iter_mut().filter(|(job, _)| job.state == JobState::Pending).map(|(job, at)| (job, *at));
    outlook::explain(app, waiting.collect()).await?;
    Ok(jobs.into_iter().map(|(job, _)| job).collect())
}

pub async fn one(app: &App, actor: &Actor, number: impl Into<Number>) -> Result<Job> {
    let number = number.into();
    let is_key = number.task.is_none() && (app.slurm.is_none() || number.id.0 > crate::slurm::KEYS_ABOVE);
    let job = if is_key { number.id } else { number.key(&mut *app.db.read().await?).await? };
    let mut sql = select(actor);
    sql.push("j.id = ").push_bind(job.0);
    fetch(app, actor, sql).await?.pop().filter(|job| job.open).ok_or(Error::NotFound("job"))
}

pub async fn detail(app: &App, actor: &Actor, id: impl Into<Number>) -> Result<JobDetail> {
    let job = one(app, actor, id).await?;
    let script = sqlx::query_scalar("SELECT script FROM submissions WHERE id = ?").bind(job.first().0);
    let (folder, history) = (super::folder(job.first()), history::of(app, &job).await?);
    Ok(JobDetail { job, history, script: script.fetch_one(&mut *app.db.read().await?).await?, folder })
}

/// In the order of `ids`. The caller has decided that the actor may see them.
pub(super) async fn these(app: &App, actor: &Actor, ids: &[JobId]) -> Result<Vec<Job>> {
    let mut sql = select(actor);
    sql.push("j.id IN (SELECT value FROM json_each(").push_bind(serde_json::to_string(ids)?).push("))");
    let mut jobs: HashMap<_, _> = fetch(app, actor, sql).await?.into_iter().map(|job| (job.id, job)).collect();
    Ok(ids.iter().filter_map(|id| jobs.remove(id)).collect())
}

pub(super) async fn found(app: &App, actor: &Actor, search: &Search, size: usize) -> Result<Paged<Job>> {
    let Paged { items, next } = search.page(&mut *app.db.read().await?, size).await?;
    Ok(Paged { items: these(app, actor, &items).await?, next })
}

pub async fn list(app: &App, actor: &Actor, filters: &Form) -> Result<Paged<Job>> {
    let search = Search::read(&mut *app.db.read().await?, actor, filters, app.machine.site.zone()).await?;
    found(app, actor, &search, PAGE).await
}

/// A few of the actor's own: the oldest that are active, which run first, and then the latest.
pub async fn recent(app: &App, actor: &Actor) -> Result<Vec<Job>> {
    let mut sql = select(actor);
    sql.push("j.id IN (SELECT * FROM (SELECT id FROM jobs WHERE ended_at IS NULL AND user_id = ").push_bind(actor.id.0);
    sql.push(format!(" ORDER BY id LIMIT {RECENT}) UNION ALL SELECT * FROM (SELECT id FROM jobs WHERE user_id = "));
    sql.push_bind(actor.id.0).push(format!(" ORDER BY submitted_at DESC, id DESC LIMIT {RECENT}))"));
    sql.push(format!(
        " ORDER BY j.state <> 'RUNNING', j.ended_at IS NOT NULL, j.submitted_at DESC, j.id DESC LIMIT {RECENT}"
    ));
    fetch(app, actor, sql).await
}

/// No more than the hardware holds. Of Slurm's, only those that have GPUs.
pub async fn running(app: &App, actor: &Actor) -> Result<Vec<Job>> {
    let mut sql = select(actor);
    sql.push("j.state = 'RUNNING' AND (j.gpus OR j.slurm_id IS NULL) ORDER BY j.id");
    fetch(app, actor, sql).await
}

/// How many of the user's jobs wait or run.
pub async fn active_count(db: &mut Connection, user: UserId) -> Result<u32> {
    let sql = "SELECT coalesce(sum(jobs), 0) FROM active_jobs WHERE user_id = ?";
    Ok(sqlx::query_scalar(sql).bind(user.0).fetch_one(db).await?)
}
