//! Jobs that wait for others are kept from the scheduler, by a `not_before` that never comes.
//! They are looked at again in the transaction that records a start or an end, so that no crash can lose their turn.

use scheduler_bridge::request::{Condition, Dependency, JobRequest, When};
use scheduler_bridge::units::JobId;
use sqlx::Row;

use super::store::Terms;
use crate::db::{Columns, Connection};
use crate::error::Result;

/// The `not_before` of a job whose dependency is not yet met.
pub const UNKNOWN: i64 = i64::MAX;

#[derive(PartialEq)]
enum Status {
    Met,
    /// For a job of this submission.
    Waits(i64),
    Never(String),
    Missing(String),
}

/// An array's id stands for all of its tasks, which have the ids that follow it.
async fn status(db: &mut Connection, Condition { when, job, task, .. }: &Condition) -> Result<Status> {
    let name = task.map_or(job.to_string(), |task| format!("{job}_{task}"));
    let query = sqlx::query_as(
        "SELECT submission_id, id, iif(?2 IS NULL AND id = submission_id, (SELECT max(id) FROM jobs
         WHERE submission_id = ?1), id)
         FROM jobs WHERE (?2 IS NULL AND id = ?1) OR (submission_id = ?1 AND array_index = ?2)",
    );
    let found: Option<(i64, i64, i64)> = query.bind(job.0).bind(task).fetch_optional(&mut *db).await?;
    let Some((submission, first, last)) = found else { return Ok(Status::Missing(format!("there is no job {name}"))) };
    let mut any = async |sql: &'static str| {
        sqlx::query(sql).bind(first).bind(last).fetch_optional(&mut *db).await.map(|row| row.is_some())
    };
    if any("SELECT 1 FROM jobs WHERE state = 'PENDING' AND id BETWEEN ? AND ?").await?
        || (*when != When::Started && any("SELECT 1 FROM jobs WHERE state = 'RUNNING' AND id BETWEEN ? AND ?").await?)
    {
        return Ok(Status::Waits(submission));
    }
    Ok(match (when, any("SELECT 1 FROM jobs WHERE state <> 'COMPLETED' AND id BETWEEN ? AND ?").await?) {
        (When::Succeeded, true) => Status::Never(format!("job {name} did not succeed")),
        (When::Failed, false) => Status::Never(format!("job {name} did not fail")),
        _ => Status::Met,
    })
}

async fn statuses(db: &mut Connection, dependency: &Dependency) -> Result<Vec<Status>> {
    let mut all = Vec::new();
    for condition in &dependency.conditions {
        all.push(status(db, condition).await?);
    }
    Ok(all)
}

/// Why the conditions can never be met together, or why none can if one is enough.
fn never(all: &[Status], any: bool) -> Option<&String> {
    let mut reasons =
        all.iter().map(|status| if let Status::Never(why) | Status::Missing(why) = status { Some(why) } else { None });
    if any && reasons.clone().any(|why| why.is_none()) { None } else { reasons.find_map(|why| why) }
}

/// The request's dependency as written, and why the job would wait for ever or for a job that does not exist.
pub async fn hopeless(db: &mut Connection, request: &JobRequest) -> Result<Option<(String, String)>> {
    let Some((dependency, written)) = request.dependency.as_ref().zip(request.text("dependency")) else {
        return Ok(None);
    };
    let all = statuses(db, dependency).await?;
    let missing = all.iter().find_map(|status| if let Status::Missing(why) = status { Some(why) } else { None });
    let why = missing.or(never(&all, dependency.any).filter(|_| !(dependency.any && dependency.singleton)));
    Ok(why.map(|why| (written.into(), format!("The dependency can never be met: {why}."))))
}

/// Lets a submission's jobs go, cancels them, or notes what they still wait for.
pub async fn review(db: &mut Connection, submission: JobId) -> Result {
    let query =
        sqlx::query("SELECT s.terms, j.user_id, j.name FROM submissions s JOIN jobs j ON j.id = s.id WHERE s.id = ?");
    let row = query.bind(submission.0).fetch_one(&mut *db).await?;
    let terms: Terms = row.json("terms")?;
    let dependency = terms.dependency.unwrap_or_default();
    let mut all = statuses(db, &dependency).await?;
    if dependency.singleton {
        let earlier = sqlx::query_scalar(
            "SELECT submission_id FROM jobs WHERE user_id = ? AND ended_at IS NULL AND name = ? AND id < ?
             ORDER BY id DESC LIMIT 1",
        );
        let earlier =
            earlier.bind(row.try_get::<i64, _>("user_id")?).bind(row.try_get::<&str, _>("name")?).bind(submission.0);
        all.push(earlier.fetch_optional(&mut *db).await?.map_or(Status::Met, Status::Waits));
    }
    sqlx::query("DELETE FROM waits WHERE submission_id = ?").bind(submission.0).execute(&mut *db).await?;
    let met = |status: &Status| *status == Status::Met;
    let update = match never(&all, dependency.any) {
        Some(why) => sqlx::query(
            "UPDATE jobs SET stop = 'dependency', reason = ?
             WHERE submission_id = ? AND ended_at IS NULL AND stop IS NULL",
        )
        .bind(format!("Cancelled, because its dependency can never be met: {why}.")),
        None if all.iter().all(met) || (dependency.any && all.iter().any(met)) => {
            sqlx::query("UPDATE jobs SET not_before = ? WHERE submission_id = ? AND ended_at IS NULL").bind(terms.begin)
        }
        None => {
            let awaited: Vec<_> =
                all.iter().filter_map(|status| if let Status::Waits(on) = status { Some(on) } else { None }).collect();
            sqlx::query(
                "INSERT OR IGNORE INTO waits (submission_id, on_submission_id) SELECT ?2, value FROM json_each(?1)",
            )
            .bind(serde_json::to_string(&awaited)?)
        }
    };
    update.bind(submission.0).execute(db).await?;
    Ok(())
}

/// Reviews whatever waits for a job that has just started or ended.
pub async fn after_change(db: &mut Connection, job: JobId) -> Result {
    let query = sqlx::query_scalar(
        "SELECT w.submission_id FROM jobs j JOIN waits w ON w.on_submission_id = j.submission_id WHERE j.id = ?",
    );
    for submission in query.bind(job.0).fetch_all(&mut *db).await? {
        review(db, JobId(submission)).await?;
    }
    Ok(())
}
