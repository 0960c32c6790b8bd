//! Mail is written to the outbox in the transaction that causes it, and sent from there until the server takes it.
//! It goes to confirmed addresses alone, but for the letters that ask an address to be proved.

pub mod choices;
pub mod digest;
pub mod jobs;
mod letter;
pub mod outbox;
pub mod pages;
mod sender;

use askama::Template;
pub use letter::Letter;
pub use sender::{Sender, send_outbox};
use serde::{Deserialize, Serialize};

use crate::accounts::UserId;
use crate::db::{Connection, word};
use crate::error::Result;
use crate::secret;

/// What is needed to write a letter.
#[derive(Clone, Default, Serialize, Deserialize)]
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
    paragraphs: Vec<&'a str>,
    quote: &'a str,
    label: &'a str,
    url: &'a str,
    optional: bool,
}

impl Post {
    /// Passes over those whose address is not confirmed, and those who do not want the letter's topic.
    pub async fn send(&self, db: &mut Connection, users: &[UserId], letter: Letter<'_>, now: i64) -> Result {
        if !self.on {
            return Ok(());
        }
        let query = sqlx::query_scalar(
            "SELECT email FROM users WHERE id IN (SELECT value FROM json_each(?1)) AND email_confirmed
                AND (?2 IS NULL OR (status = 'active' AND ?2 NOT IN (SELECT value FROM json_each(muted))))",
        );
        let query = query.bind(serde_json::to_string(users)?).bind(letter.topic().map(word));
        let addresses: Vec<String> = query.fetch_all(&mut *db).await?;
        self.queue(db, &addresses, letter, now).await
    }

    /// For the letters whose link proves the address.
    pub async fn send_to_prove(&self, db: &mut Connection, address: &str, letter: Letter<'_>, now: i64) -> Result {
        if self.on { self.queue(db, &[address.into()], letter, now).await } else { Ok(()) }
    }

    async fn queue(&self, db: &mut Connection, addresses: &[String], letter: Letter<'_>, now: i64) -> Result {
        let (subject, label, path) = letter.envelope();
        let (text, url) = (letter.render()?, format!("{}{path}", self.base_url));
        let paragraphs = text.split("\n\n").map(str::trim).filter(|paragraph| !paragraph.is_empty()).collect();
        let (quote, optional) = (letter.quote(), letter.topic().is_some());
        let layout = Layout { post: self, subject: &subject, paragraphs, quote, label, url: &url, optional };
        let (plain, html) = (Plain { layout: &layout }.render()?, layout.render()?);
        let subject = format!("[{}] {subject}", self.site_name).replace(char::is_control, " ");
        for address in addresses {
            let insert = sqlx::query(
                "INSERT INTO outbox (message_id, recipient, subject, plain, html, created_at, next_try_at)
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?6)",
            );
            let insert = insert.bind(secret::random(16)?).bind(address).bind(&subject).bind(&plain).bind(&html);
            insert.bind(now).execute(&mut *db).await?;
        }
        Ok(())
    }
}
