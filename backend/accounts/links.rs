//! Links that work once, for a limited time.

use serde::Serialize;

use super::UserId;
use crate::db::{Connection, word};
use crate::error::{Error, Result};
use crate::secret;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Purpose {
    Setup,
    Confirm,
    Reset,
}

pub fn reset_path(token: &str) -> String {
    format!("/reset/new?token={token}")
}

/// Returns the link's token.
pub async fn issue(
    db: &mut Connection,
    purpose: Purpose,
    user: Option<UserId>,
    now: i64,
    lifetime: i64,
) -> Result<String> {
    let token = secret::random(20)?;
    sqlx::query("DELETE FROM links WHERE expires_at <= ?").bind(now).execute(&mut *db).await?;
    sqlx::query("INSERT INTO links (token_hash, purpose, user_id, expires_at) VALUES (?, ?, ?, ?)")
        .bind(secret::hash(&token))
        .bind(word(purpose))
        .bind(user.map(|user| user.0))
        .bind(now + lifetime)
        .execute(db)
        .await?;
    Ok(token)
}

/// Whose link this is, if it still works. The setup link is nobody's, which is the id 0.
pub async fn holder(db: &mut Connection, purpose: Purpose, token: &str, now: i64) -> Result<UserId> {
    let sql = "SELECT coalesce(user_id, 0) FROM links WHERE token_hash = ? AND purpose = ? AND expires_at > ?";
    let user = sqlx::query_scalar(sql).bind(secret::hash(token.trim())).bind(word(purpose)).bind(now);
    user.fetch_optional(db).await?.map(UserId).ok_or(Error::LinkSpent(match purpose {
        Purpose::Setup => "If there is no admin yet, start gpuport again for a new one.",
        Purpose::Confirm => "Log in to see where your request stands, or register again.",
        Purpose::Reset => "Ask for a new one on the login page.",
    }))
}

pub async fn revoke(db: &mut Connection, purpose: Purpose, user: UserId) -> Result {
    let sql = "DELETE FROM links WHERE purpose = ? AND user_id IS nullif(?, 0)";
    sqlx::query(sql).bind(word(purpose)).bind(user.0).execute(db).await?;
    Ok(())
}

/// Uses the link up, and with it the holder's other links of that purpose.
pub async fn spend(db: &mut Connection, purpose: Purpose, token: &str, now: i64) -> Result<UserId> {
    let user = holder(db, purpose, token, now).await?;
    revoke(db, purpose, user).await.map(|()| user)
}
