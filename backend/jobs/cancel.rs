//! Marks jobs to be stopped. The engine tells the scheduler, and the job ends when the scheduler says that it has.

use scheduler_bridge::units::JobId;

use super::query;
use crate::accounts::{Actor, UserId};
use crate::app::App;
use crate::db::Connection;
use crate::error::Result;
use crate::projects::ProjectId;

/// Does nothing to a job that has ended. `whole_array` cancels every task of the job's array.
pub async fn cancel(app: &App, actor: &Actor, job: JobId, whole_array: bool) -> Result {
    let array = query::one(app, actor, job).await?.task.filter(|_| whole_array).map(|task| task.array.0);
    let mut tx = app.db.write().await?;
    let update = sqlx::query(
        "UPDATE jobs SET stop = 'cancel', reason = ?
         WHERE (id = ? OR submission_id = ?) AND ended_at IS NULL AND stop IS NOT 'cancel'",
    );
    update.bind(format!("Cancelled by {}.", actor.username)).bind(job.0).bind(array).execute(&mut *tx).await?;
    tx.commit().await
}

pub async fn all_in_project(db: &mut Connection, user: UserId, project: ProjectId) -> Result {
    let update = sqlx::query(
        "UPDATE jobs SET stop = 'cancel', reason = 'Cancelled, because its owner was removed from the project.'
         WHERE user_id = ? AND project_id = ? AND ended_at IS NULL",
    );
    update.bind(user.0).bind(project.0).execute(db).await?;
    Ok(())
}
