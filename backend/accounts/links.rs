//! Links that work once, for a limited time.

use serde::Serialize;

use super::UserId;
use crate::db::{Connection, word};
use crate::error::{Error, Result};
use crate::secret;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    Setup,
    Confirm,
    Reset,
    /// Between a right password and its second step.
    SecondStep,
    /// An outside identity that has been proved, and belongs to no account yet.
    Arrival,
}

pub fn reset_path(token: &str) -> String {
    format!("/reset/new?token={token}")
}

/// Returns the link's token.
pub async fn issue(
    db: &mut Connection,
    purpose: Purpose,
    user: Option<UserId>,
    proves: Option<&str>,
    now: i64,
    lifetime: i64,
) -> Result<String> {
    let token = secret::random(20)?;
    sqlx::query("DELETE FROM links WHERE expires_at <= ?").bind(now).execute(&mut *db).await?;
    sqlx::query("INSERT INTO links (token_hash, purpose, user_id, proves, expires_at) VALUES (?, ?, ?, ?, ?)")
        .bind(secret::hash(&token))
        .bind(word(purpose))
        .bind(user.map(|user| user.0))
        .bind(proves)
        .bind(now + lifetime)
        .execute(db)
        .await?;
    Ok(token)
}

pub struct Link {
    /// A link that is nobody's has the id 0.
    pub user: UserId,
    /// The address that it was mailed to, or the identity that has arrived.
    pub proves: Option<String>,
}

/// The link, if it still works.
pub async fn open(db: &mut Connection, purpose: Purpose, token: &str, now: i64) -> Result<Link> {
    let sql = "SELECT coalesce(user_id, 0), proves FROM links WHERE token_hash = ? AND purpose = ? AND expires_at > ?";
    let link = sqlx::query_as(sql).bind(secret::hash(token.trim())).bind(word(purpose)).bind(now);
    let link = link.fetch_optional(db).await?.map(|(user, proves)| Link { user: UserId(user), proves });
    link.ok_or(Error::LinkSpent(match purpose {
        Purpose::Setup => "If there is no admin yet, start gpuport again for a new one.",
        Purpose::Confirm => "Log in to have it sent again, or register again.",
        Purpose::Reset => "Ask for a new one on the login page.",
        Purpose::SecondStep | Purpose::Arrival => "Log in again.",
    }))
}

pub async fn revoke(db: &mut Connection, purpose: Purpose, user: UserId) -> Result {
    let sql = "DELETE FROM links WHERE purpose = ? AND user_id IS nullif(?, 0)";
    sqlx::query(sql).bind(word(purpose)).bind(user.0).execute(db).await?;
    Ok(())
}

/// Uses the link up, and with it the holder's other links of that purpose.
pub async fn spend(db: &mut Connection, purpose: Purpose, token: &str, now: i64) -> Result<Link> {
    let link = open(db, purpose, token, now).await?;
    let delete = sqlx::query("DELETE FROM links WHERE token_hash = ? OR (purpose = ? AND user_id = ?)");
    delete.bind(secret::hash(token.trim())).bind(word(purpose)).bind(link.user.0).execute(db).await?;
    Ok(link)
}
