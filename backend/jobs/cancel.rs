//! Marks jobs to be stopped. The engine tells the scheduler, and the job ends when the scheduler says that it has.

use scheduler_bridge::units::JobId;
use serde_json::json;
use sqlx::QueryBuilder;

use super::query;
use crate::accounts::{Actor, UserId};
use crate::app::App;
use crate::db::Connection;
use crate::error::Result;
use crate::mail;
use crate::projects::ProjectId;

/// Does nothing to a job that has ended. `whole_array` cancels every task of the job's array.
pub async fn cancel(app: &App, actor: &Actor, id: JobId, whole_array: bool, now: i64) -> Result {
    let job = query::one(app, actor, id).await?;
    let mut tx = app.db.write().await?;
    let jobs = if whole_array { Jobs::Submissions(&[job.first()]) } else { Jobs::These(&[id]) };
    all(&mut tx, jobs, &format!("Cancelled by {}.", actor.username)).await?;
    if job.user != actor.username && job.state.is_active() {
        let details = json!({ "owner": job.user, "whole_array": whole_array });
        actor.at(now).did(&mut tx, "job.cancelled", &format!("job {id}"), details).await?;
    }
    tx.commit().await
}

#[derive(Clone, Copy)]
pub enum Jobs<'a> {
    These(&'a [JobId]),
    Submissions(&'a [JobId]),
    OfUser(UserId),
    OfMember(UserId, ProjectId),
}

async fn mark(db: &mut Connection, jobs: Jobs<'_>, (stop, condition): (&str, &str), reason: &str) -> Result {
    let mut sql = QueryBuilder::new("UPDATE jobs SET stop = ");
    sql.push_bind(stop)
        .push(", reason = ")
        .push_bind(reason)
        .push(format!(" WHERE ended_at IS NULL AND {condition} AND "));
    match jobs {
        Jobs::These(ids) => {
            sql.push("id IN (SELECT value FROM json_each(").push_bind(serde_json::to_string(ids)?).push("))")
        }
        Jobs::Submissions(ids) => {
            sql.push("submission_id IN (SELECT value FROM json_each(").push_bind(serde_json::to_string(ids)?).push("))")
        }
        Jobs::OfUser(user) => sql.push("user_id = ").push_bind(user.0),
        Jobs::OfMember(user, project) => {
            sql.push("user_id = ").push_bind(user.0).push(" AND project_id = ").push_bind(project.0)
        }
    };
    sql.build().execute(db).await?;
    Ok(())
}

/// Whether they wait or run.
pub async fn all(db: &mut Connection, jobs: Jobs<'_>, reason: &str) -> Result {
    mark(db, jobs, ("cancel", "stop IS NOT 'cancel'"), reason).await
}

/// For when something that they need has ended. Those that run carry on. The owner of the others is told by mail.
pub async fn if_waiting(db: &mut Connection, jobs: Jobs<'_>, reason: &str) -> Result {
    mark(db, jobs, ("expiry", "+state = 'PENDING' AND stop IS NULL"), reason).await?;
    let update = sqlx::query(
        "UPDATE jobs SET mail = mail || ?1 WHERE ended_at IS NULL AND instr(mail, ?1) = 0 AND submission_id IN (
            SELECT submission_id FROM jobs WHERE ended_at IS NULL AND stop IS NOT NULL AND stop = 'expiry')",
    );
    update.bind(mail::jobs::stored(["EXPIRY"])).execute(db).await?;
    Ok(())
}
