//! API tokens. They carry a prefix so that scanners can find a leaked one, and are stored hashed.

use frontend::data::ApiToken;
use sqlx::Row;
use sqlx::sqlite::SqliteRow;

use super::{Actor, User, UserId};
use crate::db::{Columns, Db};
use crate::error::{Error, Result};
use crate::input::Check;
use crate::secret;

const MAX_PER_USER: i64 = 100;

/// Returns the token, which cannot be seen again.
pub async fn create(db: &Db, actor: &Actor, user: UserId, label: &str, now: i64) -> Result<String> {
    if user != actor.id {
        actor.require_admin()?;
    }
    let mut check = Check::default();
    let label = check.filled("label", label);
    let label = check.line("label", label, 100);
    let mut tx = db.write().await?;
    let count = sqlx::query_scalar::<_, i64>("SELECT count(*) FROM api_tokens WHERE user_id = ?").bind(user.0);
    if count.fetch_one(&mut *tx).await? >= MAX_PER_USER {
        check.fail("label", format!("An account can have {MAX_PER_USER} tokens. Revoke one first."));
    }
    check.finish()?;
    let token = format!("gpuport_{}", secret::random(24)?);
    sqlx::query("INSERT INTO api_tokens (user_id, label, token_hash, created_at) VALUES (?, ?, ?, ?)")
        .bind(user.0)
        .bind(label)
        .bind(secret::hash(&token))
        .bind(now)
        .execute(&mut *tx)
        .await?;
    tx.commit().await.map(|()| token)
}

pub async fn list(db: &Db, actor: &Actor) -> Result<Vec<ApiToken>> {
    let query =
        sqlx::query("SELECT id, label, created_at FROM api_tokens WHERE user_id = ? ORDER BY id").bind(actor.id.0);
    let token = |row: SqliteRow| {
        Ok(ApiToken { id: row.try_get("id")?, label: row.try_get("label")?, created_at: row.time("created_at")? })
    };
    Ok(query.try_map(token).fetch_all(&mut *db.read().await?).await?)
}

pub async fn revoke(db: &Db, actor: &Actor, id: i64) -> Result {
    let mut tx = db.write().await?;
    let delete = sqlx::query("DELETE FROM api_tokens WHERE id = ? AND user_id = ?").bind(id).bind(actor.id.0);
    if delete.execute(&mut *tx).await?.rows_affected() == 0 {
        return Err(Error::NotFound("token"));
    }
    tx.commit().await
}

pub async fn authenticate(db: &Db, token: &str) -> Result<Actor> {
    let query = sqlx::query_as("SELECT users.* FROM api_tokens JOIN users ON users.id = user_id WHERE token_hash = ?");
    let user: Option<User> = query.bind(secret::hash(token)).fetch_optional(&mut *db.read().await?).await?;
    user.ok_or(Error::Unauthenticated)?.actor()
}
