//! Marks jobs to be stopped. The engine tells the scheduler, and the job ends when the scheduler says that it has.

use scheduler_bridge::units::JobId;
use sqlx::{QueryBuilder, Sqlite};

use crate::accounts::UserId;
use crate::db::Connection;
use crate::error::Result;
use crate::mail;
use crate::projects::ProjectId;

/// The mark, and the condition, of a cancel that also ends running jobs.
pub const ALWAYS: (&str, &str) = ("cancel", "stop IS NOT 'cancel'");

/// How long a block may take to reach Slurm.
const BLOCK_SECONDS: i64 = 60;

#[derive(Clone, Copy)]
pub enum Jobs<'a> {
    These(&'a [JobId]),
    Submissions(&'a [JobId]),
    OfUser(UserId),
    OfMember(UserId, ProjectId),
}

impl Jobs<'_> {
    /// Ends a statement with the condition that picks them. Returns how many it changed.
    pub(super) async fn update(
        self,
        db: &mut Connection,
        mut sql: QueryBuilder<Sqlite>,
        condition: &str,
    ) -> Result<u64> {
        sql.push(format!(" WHERE ended_at IS NULL AND {condition} AND "));
        match self {
            Self::These(ids) => {
                sql.push("id IN (SELECT value FROM json_each(").push_bind(serde_json::to_string(ids)?).push("))")
            }
            Self::Submissions(ids) => sql
                .push("submission_id IN (SELECT value FROM json_each(")
                .push_bind(serde_json::to_string(ids)?)
                .push("))"),
            Self::OfUser(user) => sql.push("user_id = ").push_bind(user.0),
            Self::OfMember(user, project) => {
                sql.push("user_id = ").push_bind(user.0).push(" AND project_id = ").push_bind(project.0)
            }
        };
        Ok(sql.build().execute(db).await?.rows_affected())
    }
}

pub async fn mark(db: &mut Connection, jobs: Jobs<'_>, (stop, condition): (&str, &str), reason: &str) -> Result<u64> {
    let mut sql = QueryBuilder::new("UPDATE jobs SET stop = ");
    sql.push_bind(stop).push(", reason = ").push_bind(reason);
    jobs.update(db, sql, condition).await
}

/// All of a user's jobs, or those in one project, whether they wait or run.
pub async fn all(db: &mut Connection, user: UserId, project: Option<ProjectId>, reason: &str, now: i64) -> Result {
    let insert = sqlx::query("INSERT OR REPLACE INTO sweeps VALUES (?, ?, ?, ?)").bind(user.0);
    insert.bind(project.map_or(0, |project| project.0)).bind(now).bind(reason).execute(&mut *db).await?;
    mark(db, project.map_or(Jobs::OfUser(user), |project| Jobs::OfMember(user, project)), ALWAYS, reason)
        .await
        .map(drop)
}

/// For a job that came to Slurm another way, and is seen only after such a cancel, which still stands.
pub async fn if_swept(db: &mut Connection, job: JobId) -> Result {
    let query = sqlx::query_scalar::<_, String>(
        "SELECT s.reason FROM jobs j CROSS JOIN sweeps s ON s.user_id = j.user_id AND s.project_id IN (0, j.project_id)
         WHERE j.id = ? AND j.submitted_at <= s.at + ? AND iif(s.project_id,
            NOT EXISTS (SELECT 1 FROM members WHERE project_id = j.project_id AND user_id = j.user_id),
            (SELECT status <> 'active' FROM users WHERE id = j.user_id))",
    );
    let Some(reason) = query.bind(job.0).bind(BLOCK_SECONDS).fetch_optional(&mut *db).await? else { return Ok(()) };
    mark(db, Jobs::These(&[job]), ALWAYS, &reason).await.map(drop)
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
