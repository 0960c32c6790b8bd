//! Jobs that wait for others are kept from the scheduler, by a `not_before` that never comes.
//! They are looked at again in the transaction that records a start or an end, so that no crash can lose their turn.

use std::collections::BTreeSet;

use scheduler_bridge::request::{Condition, Dependency, JobRequest, When};
use scheduler_bridge::units::JobId;
use sqlx::Row;

use super::store::Terms;
use crate::clock::MINUTE;
use crate::db::{Columns, Connection};
use crate::error::Result;

/// The `not_before` of a job whose dependency is not yet met.
pub const UNKNOWN: i64 = i64::MAX;

#[derive(Clone)]
enum Status {
    /// From this time on.
    Met(i64),
    /// For this submission. Nothing changes before this job of it does.
    Waits((i64, i64)),
    Never(String),
    Missing(String),
}

/// An array's id stands for all of its tasks, which have the ids that follow it.
async fn status(db: &mut Connection, Condition { when, job, task, delay_minutes }: &Condition) -> Result<Status> {
    let name = task.map_or(job.to_string(), |task| format!("{job}_{task}"));
    let query = sqlx::query_as(
        "SELECT submission_id, id, iif(?2 IS NULL AND id = submission_id, (SELECT max(id) FROM jobs
         WHERE submission_id = ?1), id)
         FROM jobs WHERE (?2 IS NULL AND id = ?1) OR (submission_id = ?1 AND array_index = ?2)",
    );
    let found: Option<(i64, i64, i64)> = query.bind(job.0).bind(task).fetch_optional(&mut *db).await?;
    let Some((submission, first, last)) = found else { return Ok(Status::Missing(format!("there is no job {name}"))) };
    let query = sqlx::query_as(
        "SELECT (SELECT max(id) FROM jobs WHERE state = 'PENDING' AND id BETWEEN ?1 AND ?2),
            (SELECT max(id) FROM jobs WHERE state = 'RUNNING' AND id BETWEEN ?1 AND ?2)",
    );
    let (waiting, running): (Option<i64>, Option<i64>) = query.bind(first).bind(last).fetch_one(&mut *db).await?;
    if let Some(job) = waiting.or(running.filter(|_| *when != When::Started)) {
        return Ok(Status::Waits((submission, job)));
    }
    let failed =
        sqlx::query("SELECT 1 FROM jobs WHERE state <> 'COMPLETED' AND id BETWEEN ? AND ?").bind(first).bind(last);
    Ok(match (when, failed.fetch_optional(&mut *db).await?.is_some()) {
        (When::Succeeded | When::TaskSucceeded, true) => Status::Never(format!("job {name} did not succeed")),
        (When::Failed, false) => Status::Never(format!("job {name} did not fail")),
        (When::Started, _) if *delay_minutes > 0 => {
            let began = sqlx::query_scalar::<_, i64>(
                "SELECT max(coalesce((SELECT max(started_at) FROM attempts WHERE job_id = j.id), ended_at))
                 FROM jobs j WHERE id BETWEEN ? AND ?",
            );
            Status::Met(began.bind(first).bind(last).fetch_one(db).await? + MINUTE * i64::from(*delay_minutes))
        }
        _ => Status::Met(0),
    })
}

/// `aftercorr` is about the task of the same `index` or, as in Slurm, about the whole job if it has none.
async fn statuses(db: &mut Connection, conditions: &[Condition], index: Option<u32>) -> Result<Vec<Status>> {
    let mut all = Vec::new();
    for condition in conditions {
        let own = Condition { task: condition.task.or(index), ..condition.clone() };
        all.push(match status(db, &own).await? {
            Status::Missing(_) if own != *condition => status(db, condition).await?,
            found => found,
        });
    }
    Ok(all)
}

fn by_task(condition: &Condition) -> bool {
    condition.when == When::TaskSucceeded && condition.task.is_none()
}

/// Why the conditions can never be met together, or why none can if one is enough.
fn never(all: &[Status], any: bool) -> Option<&String> {
    let mut reasons =
        all.iter().map(|status| if let Status::Never(why) | Status::Missing(why) = status { Some(why) } else { None });
    if any && reasons.clone().any(|why| why.is_none()) { None } else { reasons.find_map(|why| why) }
}

/// The request's dependency as written, and why the job would wait for ever or for a job that does not exist.
/// Slurm judges what names its own ids.
pub async fn hopeless(db: &mut Connection, request: &JobRequest, on_slurm: bool) -> Result<Option<(String, String)>> {
    let Some((dependency, written)) = request.dependency.as_ref().zip(request.text("dependency")) else {
        return Ok(None);
    };
    let mut all = statuses(db, &dependency.conditions, None).await?;
    for (status, condition) in all.iter_mut().zip(&dependency.conditions) {
        // Other tasks may have succeeded.
        let partly = matches!(status, Status::Never(_)) && by_task(condition) && request.array.is_some();
        if partly || (on_slurm && condition.job.0 <= crate::slurm::KEYS_ABOVE) {
            *status = Status::Met(0);
        }
    }
    let missing = all.iter().find_map(|status| if let Status::Missing(why) = status { Some(why) } else { None });
    let why = missing.or(never(&all, dependency.any).filter(|_| !(dependency.any && dependency.singleton)));
    Ok(why.map(|why| (written.into(), format!("The dependency can never be met: {why}."))))
}

/// Lets the jobs with these ids go, or cancels them. Returns what they still wait for.
async fn settle(
    db: &mut Connection,
    (first, last): (i64, i64),
    all: &[Status],
    any: bool,
    begin: i64,
) -> Result<Vec<(i64, i64)>> {
    let met = all.iter().map(|status| if let Status::Met(at) = status { Some(*at) } else { None });
    let met = if any {
        met.flatten().min()
    } else {
        met.collect::<Option<Vec<_>>>().map(|all| all.into_iter().fold(0, i64::max))
    };
    let update = match (never(all, any), met) {
        (Some(why), _) => sqlx::query(
            "UPDATE jobs SET stop = 'dependency', reason = ?
             WHERE id BETWEEN ? AND ? AND +not_before = ? AND ended_at IS NULL AND stop IS NULL",
        )
        .bind(format!("Cancelled, because its dependency can never be met: {why}.")),
        (None, Some(at)) => sqlx::query("UPDATE jobs SET not_before = ? WHERE id BETWEEN ? AND ? AND +not_before = ?")
            .bind(begin.max(at)),
        (None, None) => return Ok(awaited(all).collect()),
    };
    update.bind(first).bind(last).bind(UNKNOWN).execute(db).await?;
    Ok(Vec::new())
}

fn awaited(all: &[Status]) -> impl Iterator<Item = (i64, i64)> {
    all.iter().filter_map(|status| if let Status::Waits(on) = status { Some(*on) } else { None })
}

/// A job that has started or ended: its submission, and its index in an array.
type Change = (i64, Option<u32>);

/// Lets a submission's jobs go, cancels them, or notes what they still wait for.
pub async fn review(db: &mut Connection, submission: JobId, change: Option<Change>) -> Result {
    let query = sqlx::query(
        "SELECT s.terms, j.user_id, j.name, j.array_index IS NOT NULL AS is_array,
            (SELECT max(id) FROM jobs WHERE submission_id = s.id) AS last
         FROM submissions s JOIN jobs j ON j.id = s.id WHERE s.id = ?",
    );
    let row = query.bind(submission.0).fetch_one(&mut *db).await?;
    let (Terms { dependency, begin, .. }, is_array): (_, bool) = (row.json("terms")?, row.try_get("is_array")?);
    let Dependency { conditions, singleton, any } = dependency.unwrap_or_default();
    let (own, common): (Vec<_>, Vec<_>) = conditions.into_iter().partition(|each| is_array && by_task(each));
    let mut common = statuses(db, &common, None).await?;
    if singleton {
        let earlier = sqlx::query_as(
            "SELECT submission_id, id FROM jobs WHERE user_id = ? AND ended_at IS NULL AND name = ? AND id < ?
             ORDER BY id DESC LIMIT 1",
        );
        let earlier =
            earlier.bind(row.try_get::<i64, _>("user_id")?).bind(row.try_get::<&str, _>("name")?).bind(submission.0);
        common.push(earlier.fetch_optional(&mut *db).await?.map_or(Status::Met(0), Status::Waits));
    }
    let mut waits = BTreeSet::new();
    if own.is_empty() {
        waits.extend(settle(db, (submission.0, row.try_get("last")?), &common, any, begin).await?);
    } else {
        // While an array goes on, the change of one of its tasks concerns one of ours at most.
        waits.extend(awaited(&common).chain(awaited(&statuses(db, &own, None).await?).map(|(array, _)| (array, 0))));
        let only = change.filter(|(changed, _)| waits.contains(&(*changed, 0))).and_then(|(_, index)| index);
        let tasks = sqlx::query_as(match only {
            Some(_) => {
                "SELECT id, array_index FROM jobs WHERE submission_id = ?1 AND +not_before = ?2 AND array_index = ?3"
            }
            None => "SELECT id, array_index FROM jobs WHERE submission_id = ?1 AND +not_before = ?2 AND ?3 IS NULL",
        });
        let tasks: Vec<(i64, u32)> = tasks.bind(submission.0).bind(UNKNOWN).bind(only).fetch_all(&mut *db).await?;
        for (id, index) in tasks {
            let all = [common.clone(), statuses(db, &own, Some(index)).await?].concat();
            settle(db, (id, id), &all, any, begin).await?;
        }
    }
    sqlx::query("DELETE FROM waits WHERE submission_id = ?").bind(submission.0).execute(&mut *db).await?;
    let insert = sqlx::query("INSERT INTO waits SELECT ?, value ->> 0, value ->> 1 FROM json_each(?)");
    insert.bind(submission.0).bind(serde_json::to_string(&waits)?).execute(db).await?;
    Ok(())
}

/// Reviews whatever waits for a job that has just started or ended.
pub async fn after_change(db: &mut Connection, job: JobId) -> Result {
    let query = sqlx::query_as(
        "SELECT DISTINCT w.submission_id, j.submission_id, j.array_index
         FROM jobs j CROSS JOIN waits w ON w.on_submission_id = j.submission_id AND w.on_job_id IN (0, j.id) WHERE j.id = ?",
    );
    for (submission, changed, index) in query.bind(job.0).fetch_all(&mut *db).await? {
        review(db, JobId(submission), Some((changed, index))).await?;
    }
    Ok(())
}
