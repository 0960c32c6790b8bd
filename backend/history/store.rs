//! Writes many ended jobs at once, each with its one run if it had any.

use scheduler_bridge::rules::Needs;
use scheduler_bridge::scheduler::JobState;
use scheduler_bridge::site::Site;
use scheduler_bridge::slurm::Card;
use scheduler_bridge::slurm::export::Record;
use scheduler_bridge::units::{GpuSeconds, Price};

use crate::accounts::UserId;
use crate::db::Connection;
use crate::error::Result;
use crate::projects::{AllocationId, ProjectId};
use crate::slurm::KEYS_ABOVE;
use crate::usage::totals;

pub struct Past<'a> {
    pub record: &'a Record,
    pub user: UserId,
    pub project: ProjectId,
    pub cards: Vec<Card>,
    pub invented: Option<Invented>,
}

/// What a job of the demo has, and an imported one has not.
pub struct Invented {
    pub allocation: AllocationId,
    pub script: String,
    /// The indexes of its simulated cards.
    pub cards: Vec<u32>,
}

/// That of its run.
pub fn key(Record { row, has_raw_id, .. }: &Record) -> Option<String> {
    match row.job.key.task.filter(|_| !has_raw_id) {
        Some(task) => {
            Some(format!("{} {}_{task} {} {}", row.cluster, row.job.key.id, row.job.submitted_at, row.job.started_at?))
        }
        None => row.attempt_key(),
    }
}

pub fn exit_code(Record { row, has_exit_code, .. }: &Record) -> Option<i32> {
    (*has_exit_code && matches!(row.state(), JobState::Completed | JobState::Failed)).then_some(row.exit_code)
}

/// Selects `first`, and then each element of the rows that are bound.
fn rows(first: &str, count: usize) -> String {
    let columns = Vec::from_iter((0..count).map(|at| format!("value ->> {at}"))).join(", ");
    format!("SELECT {first}, {columns} FROM jsonb_each(?1)")
}

pub async fn insert(db: &mut Connection, all: &[Past<'_>], site: &Site) -> Result {
    if all.is_empty() {
        return Ok(());
    }
    let last = sqlx::query_as("SELECT (SELECT max(id, ?) FROM last_job), coalesce((SELECT max(id) FROM attempts), 0)");
    let (last_job, last_run): (i64, i64) =
        last.bind(if site.is_slurm() { KEYS_ABOVE } else { 0 }).fetch_one(&mut *db).await?;
    let (mut jobs, mut runs, mut scripts) = (Vec::new(), Vec::new(), Vec::new());
    for (id, Past { record: record @ Record { row, .. }, user, project, cards, invented }) in (last_job + 1..).zip(all)
    {
        let (job, allocation, real) = (&row.job, invented.as_ref().map(|job| job.allocation.0), invented.is_none());
        let types = Vec::from_iter(cards.iter().map(|card| card.gpu_type.as_str())).join("+");
        let (types, end) = (
            Some(types).filter(|types| !types.is_empty()),
            row.ended_at.max(job.started_at.unwrap_or(0) + row.elapsed_seconds),
        );
        let limit = job.limit.unwrap_or(Needs::LONGEST).min(Needs::LONGEST);
        let in_slurm = (
            real.then_some(job.key.id),
            (real && record.has_raw_id).then_some(job.raw_id),
            real.then_some(job.submitted_at),
        );
        let (tres, state) = (&job.tres, row.state());
        let asked = (types.clone().filter(|_| tres.typed.len() == 1), tres.gpus, tres.cpus, tres.memory, limit);
        jobs.push(flat(
            (id, job.key.task, user, project.0, allocation, &job.name, state, &job.qos, job.submitted_at, end),
            (
                asked.0,
                asked.1,
                asked.2,
                asked.3,
                asked.4,
                in_slurm.0,
                in_slurm.1,
                in_slurm.2,
                job.odd_state(),
                invented.as_ref().is_none_or(|job| job.script.is_empty()),
            ),
        )?);
        scripts.push((id, invented.as_ref().map_or("", |job| &job.script)));
        let Some(start) = job.started_at else { continue };
        let rate = Price(cards.iter().map(|card| card.count * card.price).sum());
        let place = serde_json::to_string(invented.as_ref().map_or(&[][..], |job| &job.cards))?;
        let mix = (cards.len() > 1).then(|| serde_json::to_string(cards)).transpose()?;
        let [partition, qos] = [&job.partition, &job.qos].map(|name| Some(name).filter(|name| !name.is_empty()));
        runs.push(flat(
            (
                id,
                allocation,
                user,
                project.0,
                &job.nodes,
                place,
                types,
                tres.gpus,
                tres.cpus,
                tres.memory,
                partition,
                qos,
            ),
            (
                !real,
                rate.0 / tres.gpus.max(1),
                mix,
                key(record).filter(|_| real),
                start,
                end,
                state,
                exit_code(record),
                tres.gpus * row.elapsed_seconds,
                rate.of(GpuSeconds(row.elapsed_seconds)),
                start - job.submitted_at,
            ),
        )?);
    }
    let statements = [
        (
            "INSERT INTO submissions (id, script, terms) SELECT value ->> 0, value ->> 1, '{}' FROM jsonb_each(?1)".into(),
            serde_json::to_string(&scripts)?,
        ),
        (
            format!(
                "INSERT INTO jobs (submission_id, held, mail, imported, id, array_index, user_id, project_id, allocation_id, name, state,
                    qos, submitted_at, ended_at, gpu_type, gpus, cpus, memory_mb, time_limit_minutes, slurm_id, slurm_raw_id,
                    slurm_submitted_at, slurm_state, direct)
                 {}",
                rows("value ->> 0, 0, '', 1", 20)
            ),
            format!("[{}]", jobs.join(",")),
        ),
        (
            format!(
                "INSERT INTO attempts (restarts, job_id, allocation_id, user_id, project_id, node, cards, gpu_type, gpus, cpus, memory_mb,
                    partition_name, qos, simulated, price, mix, slurm_key, started_at, ended_at, state, exit_code, gpu_seconds, charged,
                    waited)
                 {}",
                rows("0", 23)
            ),
            format!("[{}]", runs.join(",")),
        ),
    ];
    for (sql, values) in statements {
        sqlx::query(sqlx::AssertSqlSafe(sql)).bind(values).execute(&mut *db).await?;
    }
    let follow = sqlx::query(
        "INSERT INTO jobs_to_index (job_id) SELECT id FROM jobs WHERE id > ?1;
         INSERT INTO ledger (at, allocation_id, kind, amount, job_id, attempt_id)
         SELECT ended_at, allocation_id, 'charge', charged, job_id, id FROM attempts WHERE id > ?2 AND allocation_id IS NOT NULL",
    );
    follow.bind(last_job).bind(last_run).execute(&mut *db).await?;
    totals::count(db, last_run + 1..=i64::MAX, 1).await
}

/// Two tuples as one JSON list, since a tuple has sixteen elements at most.
fn flat(first: impl serde::Serialize, second: impl serde::Serialize) -> Result<String> {
    let (first, second) = (serde_json::to_string(&first)?, serde_json::to_string(&second)?);
    Ok(format!("{},{}", &first[..first.len() - 1], &second[1..]))
}
