//! The mail that waits, as admins see it.

use frontend::data::{MailHealth, Paged, QueuedMail};
use serde_json::json;
use sqlx::Row;
use sqlx::sqlite::SqliteRow;

use crate::accounts::Actor;
use crate::app::App;
use crate::db::Columns;
use crate::error::Result;

const PAGE: u32 = 50;

pub async fn health(app: &App, actor: &Actor) -> Result<MailHealth> {
    actor.require_admin()?;
    if !app.post.on {
        return Ok(MailHealth::Off);
    }
    let sql = "SELECT count(*), 'to ' || recipient || ': ' || last_error, max(next_try_at) FROM outbox
        WHERE last_error IS NOT NULL";
    let (waiting, error): (i64, Option<String>) = sqlx::query_as(sql).fetch_one(&mut *app.db.read().await?).await?;
    Ok(error.map_or(MailHealth::Working, |error| MailHealth::Failing { waiting, error }))
}

pub async fn list(app: &App, actor: &Actor, after: i64) -> Result<Paged<QueuedMail>> {
    actor.require_admin()?;
    let mail = |row: SqliteRow| {
        Ok(QueuedMail {
            id: row.try_get("id")?,
            recipient: row.try_get("recipient")?,
            subject: row.try_get("subject")?,
            created_at: row.time("created_at")?,
            tries: row.try_get("tries")?,
            next_try_at: row.time("next_try_at")?,
            last_error: row.try_get("last_error")?,
        })
    };
    let query = sqlx::query("SELECT * FROM outbox WHERE id > ? ORDER BY id LIMIT ?").bind(after).bind(PAGE + 1);
    let mails = query.try_map(mail).fetch_all(&mut *app.db.read().await?).await?;
    Ok(Paged::new(mails, PAGE, |mail| mail.id.to_string()))
}

pub async fn retry_all(app: &App, actor: &Actor, now: i64) -> Result {
    actor.require_admin()?;
    let mut tx = app.db.write().await?;
    sqlx::query("UPDATE outbox SET next_try_at = ?").bind(now).execute(&mut *tx).await?;
    tx.commit().await
}

/// The only way in which a mail is ever given up.
pub async fn discard(app: &App, actor: &Actor, id: i64, now: i64) -> Result {
    actor.require_admin()?;
    let mut tx = app.db.write().await?;
    let delete = sqlx::query_as::<_, (String, String)>("DELETE FROM outbox WHERE id = ? RETURNING recipient, subject");
    if let Some((recipient, subject)) = delete.bind(id).fetch_optional(&mut *tx).await? {
        actor.at(now).did(&mut tx, "mail.discarded", &recipient, json!({ "subject": subject })).await?;
    }
    tx.commit().await
}
