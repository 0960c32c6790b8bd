//! Mail is written to the outbox in the transaction that causes it, and sent from there until the server takes it.

mod letter;
mod sender;

use askama::Template;
use frontend::data::MailHealth;
pub use letter::Letter;
pub use sender::Sender;

use crate::db::Connection;
use crate::error::Result;
use crate::secret;

/// What is needed to write a letter.
#[derive(Clone)]
pub struct Post {
    /// With mail off, nothing is queued.
    pub on: bool,
    pub site_name: String,
    pub base_url: String,
}

#[derive(Template)]
#[template(path = "layout.txt")]
struct Plain<'a> {
    layout: &'a Layout<'a>,
}

#[derive(Template)]
#[template(path = "layout.html")]
struct Layout<'a> {
    post: &'a Post,
    subject: &'a str,
    text: &'a str,
    label: &'a str,
    url: &'a str,
}

impl Post {
    pub async fn queue(&self, db: &mut Connection, recipient: &str, letter: Letter<'_>, now: i64) -> Result {
        if !self.on {
            return Ok(());
        }
        let (subject, label, path) = letter.envelope();
        let (text, url) = (letter.render()?, format!("{}{path}", self.base_url));
        let layout = Layout { post: self, subject: &subject, text: text.trim(), label, url: &url };
        sqlx::query(
            "INSERT INTO outbox (message_id, recipient, subject, plain, html, created_at, next_try_at)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?6)",
        )
        .bind(secret::random(16)?)
        .bind(recipient)
        .bind(format!("[{}] {subject}", self.site_name))
        .bind(Plain { layout: &layout }.render()?)
        .bind(layout.render()?)
        .bind(now)
        .execute(db)
        .await?;
        Ok(())
    }

    pub async fn health(&self, db: &mut Connection) -> Result<MailHealth> {
        if !self.on {
            return Ok(MailHealth::Off);
        }
        let sql = "SELECT count(*), 'to ' || recipient || ': ' || last_error, max(next_try_at) FROM outbox
            WHERE last_error IS NOT NULL";
        let (waiting, error): (i64, Option<String>) = sqlx::query_as(sql).fetch_one(db).await?;
        Ok(error.map_or(MailHealth::Working, |error| MailHealth::Failing { waiting, error }))
    }
}
