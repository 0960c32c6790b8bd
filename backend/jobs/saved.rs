//! Job forms that users keep, for themselves or for a project.

use frontend::data::SavedJob;
use scheduler_bridge::draft::{Draft, Values};
use sqlx::Row;
use sqlx::sqlite::SqliteRow;

use crate::accounts::Actor;
use crate::db::{Columns, Db};
use crate::error::{Error, Result};
use crate::input::Check;

const MAX_PER_USER: i64 = 100;

/// Replaces the actor's own of that name. `share` gives it to the members of the project that the job names.
pub async fn save(db: &Db, actor: &Actor, name: &str, share: bool, draft: &Draft) -> Result<i64> {
    let mut check = Check::default();
    let name = check.filled("save_as", name);
    let name = check.line("save_as", name, 60);
    let mut tx = db.write().await?;
    let project = sqlx::query_scalar::<_, i64>(
        "SELECT id FROM members JOIN projects ON id = project_id WHERE user_id = ? AND name = ? AND ?",
    );
    let project =
        project.bind(actor.id.0).bind(draft.values.get("project")).bind(share).fetch_optional(&mut *tx).await?;
    let others = sqlx::query_scalar::<_, i64>("SELECT count(*) FROM saved_jobs WHERE user_id = ? AND name <> ?");
    if others.bind(actor.id.0).bind(&name).fetch_one(&mut *tx).await? >= MAX_PER_USER {
        check.fail("save_as", format!("You can keep {MAX_PER_USER} jobs. Delete one first."));
    } else if share && project.is_none() {
        check.fail("save_as", "To share it, choose one of your projects.");
    }
    check.finish()?;
    let insert = sqlx::query_scalar(
        "INSERT INTO saved_jobs (user_id, name, project_id, script, fields) VALUES (?1, ?2, ?3, ?4, ?5)
         ON CONFLICT (user_id, name) DO UPDATE SET project_id = ?3, script = ?4, fields = ?5 RETURNING id",
    );
    let insert = insert
        .bind(actor.id.0)
        .bind(name)
        .bind(project)
        .bind(draft.script.text())
        .bind(serde_json::to_string(&draft.was)?);
    let id = insert.fetch_one(&mut *tx).await?;
    tx.commit().await.map(|()| id)
}

/// The actor's own first, and then those shared with their projects.
pub async fn list(db: &Db, actor: &Actor) -> Result<Vec<SavedJob>> {
    let query = sqlx::query(
        "SELECT s.id, s.name, s.user_id = ?1 AS own, u.username, p.name AS project
         FROM saved_jobs s CROSS JOIN users u ON u.id = s.user_id LEFT JOIN projects p ON p.id = s.project_id
         WHERE s.user_id = ?1 OR s.project_id IN (SELECT project_id FROM members WHERE user_id = ?1)
         ORDER BY own DESC, s.name LIMIT 500",
    );
    let saved = |row: SqliteRow| {
        let (id, name, own) = (row.try_get("id")?, row.try_get("name")?, row.try_get("own")?);
        Ok(SavedJob { id, name, own, user: row.try_get("username")?, shared_with: row.try_get("project")? })
    };
    Ok(query.bind(actor.id.0).try_map(saved).fetch_all(&mut *db.read().await?).await?)
}

/// Its script, and the form's fields.
pub async fn open(db: &Db, actor: &Actor, id: i64) -> Result<(String, Values)> {
    let query = sqlx::query(
        "SELECT script, fields FROM saved_jobs
         WHERE id = ?2 AND (user_id = ?1 OR project_id IN (SELECT project_id FROM members WHERE user_id = ?1))",
    );
    let row = query
        .bind(actor.id.0)
        .bind(id)
        .fetch_optional(&mut *db.read().await?)
        .await?
        .ok_or(Error::NotFound("saved job"))?;
    Ok((row.try_get("script")?, row.json("fields")?))
}

pub async fn delete(db: &Db, actor: &Actor, id: i64) -> Result {
    let mut tx = db.write().await?;
    if sqlx::query("DELETE FROM saved_jobs WHERE id = ? AND user_id = ?")
        .bind(id)
        .bind(actor.id.0)
        .execute(&mut *tx)
        .await?
        .rows_affected()
        == 0
    {
        return Err(Error::NotFound("saved job"));
    }
    tx.commit().await
}
