//! Which mail a user wants.

use frontend::data::{MailChoices, Topic};
use frontend::pages::account::JOB_MAIL;
use sqlx::Row;

use crate::accounts::Actor;
use crate::db::{Columns, Db};
use crate::error::{Error, Result};

pub async fn get(db: &Db, actor: &Actor, now: i64) -> Result<MailChoices> {
    let query = sqlx::query(
        "SELECT muted, job_mail,
            (SELECT proves FROM links WHERE user_id = ?1 AND purpose = 'confirm' AND expires_at > ?2) AS pending
         FROM users WHERE id = ?1",
    );
    let row = query.bind(actor.id.0).bind(now).fetch_one(&mut *db.read().await?).await?;
    Ok(MailChoices {
        muted: row.json("muted")?,
        job_mail: row.try_get("job_mail")?,
        pending_email: row.try_get("pending")?,
    })
}

pub async fn set(db: &Db, actor: &Actor, muted: &[Topic], job_mail: &str) -> Result {
    if JOB_MAIL.iter().all(|(value, _)| *value != job_mail) {
        return Err(Error::invalid("job_mail", "Choose one from the list."));
    }
    let mut tx = db.write().await?;
    let update = sqlx::query("UPDATE users SET muted = ?, job_mail = ? WHERE id = ?");
    update.bind(serde_json::to_string(muted)?).bind(job_mail).bind(actor.id.0).execute(&mut *tx).await?;
    tx.commit().await
}
