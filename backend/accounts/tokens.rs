//! API tokens. They carry a prefix so that scanners can find a leaked one, and are stored hashed.

use frontend::Form;
use frontend::data::{ApiToken, Scope};
use sqlx::sqlite::SqliteRow;
use sqlx::{FromRow, Row};
use subtle::ConstantTimeEq;

use super::{Actor, SecurityEvent, User, UserId};
use crate::clock::DAY;
use crate::db::{Columns, Connection, Db, settings};
use crate::error::{Error, Result};
use crate::input::Check;
use crate::mail::Post;
use crate::secret;

const MAX_PER_USER: i64 = 100;
const MAX_DAYS: u32 = 366;
pub const USUAL_DAYS: &str = "90";

/// The one that a call came with.
#[derive(Clone)]
pub struct Token {
    pub id: i64,
    pub scopes: Vec<Scope>,
    pub expires_at: i64,
}

/// From a `label`, `scopes` and `days`. Returns the token, which cannot be seen again.
pub async fn create(db: &Db, post: &Post, actor: &Actor, user: UserId, form: &Form, now: i64) -> Result<String> {
    if user != actor.id {
        actor.require_admin()?;
    }
    let mut check = Check::default();
    let label = check.filled("label", form.text("label"));
    let label = check.line("label", label, 100);
    let scopes = check.among("scopes", form, Scope::ALL.map(|scope| scope.name().to_owned()).iter());
    if form.all("scopes").next().is_none() {
        check.fail("scopes", "Choose what it may do.");
    }
    let days = form.text("days").trim().parse().ok().filter(|days| (1..=MAX_DAYS).contains(days));
    if days.is_none() {
        check.fail("days", format!("A token lasts from 1 to {MAX_DAYS} days."));
    }
    let mut tx = db.write().await?;
    sqlx::query("DELETE FROM api_tokens WHERE user_id = ? AND expires_at <= ?")
        .bind(user.0)
        .bind(now)
        .execute(&mut *tx)
        .await?;
    let count = sqlx::query_scalar::<_, i64>("SELECT count(*) FROM api_tokens WHERE user_id = ?").bind(user.0);
    if count.fetch_one(&mut *tx).await? >= MAX_PER_USER {
        check.fail("label", format!("An account can have {MAX_PER_USER} tokens. Revoke one first."));
    }
    check.finish()?;
    let token = format!("gpuport_{}", secret::random(24)?);
    sqlx::query(
        "INSERT INTO api_tokens (user_id, label, token_hash, created_at, scopes, expires_at) VALUES (?, ?, ?, ?, ?, ?)",
    )
    .bind(user.0)
    .bind(&label)
    .bind(secret::hash(&token))
    .bind(now)
    .bind(serde_json::to_string(&scopes)?)
    .bind(now + DAY * i64::from(days.unwrap_or_default()))
    .execute(&mut *tx)
    .await?;
    let detail = &format!("Its name is “{label}”.");
    let event = SecurityEvent { event: "token.made", what: "An API token was made", detail };
    event.record(&mut tx, post, &actor.at(now), user).await?;
    tx.commit().await.map(|()| token)
}

pub async fn list(db: &Db, actor: &Actor) -> Result<Vec<ApiToken>> {
    let query = sqlx::query("SELECT * FROM api_tokens WHERE user_id = ? ORDER BY id").bind(actor.id.0);
    let token = |row: SqliteRow| {
        Ok(ApiToken {
            id: row.try_get("id")?,
            label: row.try_get("label")?,
            scopes: row.json("scopes")?,
            created_at: row.time("created_at")?,
            expires_at: row.time("expires_at")?,
        })
    };
    Ok(query.try_map(token).fetch_all(&mut *db.read().await?).await?)
}

pub async fn revoke(db: &Db, actor: &Actor, id: i64, now: i64) -> Result {
    let mut tx = db.write().await?;
    let delete = sqlx::query_scalar("DELETE FROM api_tokens WHERE id = ? AND user_id = ? RETURNING label");
    let label: String =
        delete.bind(id).bind(actor.id.0).fetch_optional(&mut *tx).await?.ok_or(Error::NotFound("token"))?;
    actor.at(now).did(&mut tx, "token.revoked", &actor.username, label.into()).await?;
    tx.commit().await
}

pub async fn authenticate(db: &Db, token: &str, now: i64) -> Result<(User, Token)> {
    let query = sqlx::query(
        "SELECT users.*, t.id AS token, scopes, t.expires_at AS token_ends FROM api_tokens t JOIN users ON users.id = user_id
         WHERE token_hash = ? AND t.expires_at > ?",
    );
    let row = query.bind(secret::hash(token)).bind(now).fetch_optional(&mut *db.read().await?).await?;
    let row = row.ok_or(Error::Unauthenticated)?;
    let token =
        Token { id: row.try_get("token")?, scopes: row.json("scopes")?, expires_at: row.try_get("token_ends")? };
    Ok((User::from_row(&row)?, token))
}

/// A token with which other programs read one thing, and nothing else. There is one of each.
pub struct Service {
    name: &'static str,
    event: &'static str,
    holder: &'static str,
    refusal: &'static str,
}

impl Service {
    pub const SSH: Self = Self {
        name: "ssh",
        event: "ssh_key.token_made",
        holder: "login nodes",
        refusal: "This takes the token that “gpuport admin ssh-token” prints.",
    };
    pub const METRICS: Self = Self {
        name: "metrics",
        event: "token.metrics_made",
        holder: "Prometheus",
        refusal: "This takes the token that “gpuport admin metrics-token” prints.",
    };

    fn setting(&self) -> String {
        format!("{}_token_hash", self.name)
    }

    /// In place of any earlier one.
    pub async fn renew(&self, db: &Db, actor: &Actor, now: i64) -> Result<String> {
        actor.require_admin()?;
        let (token, mut tx) = (format!("gpuport_{}_{}", self.name, secret::random(24)?), db.write().await?);
        settings::set(&mut tx, &self.setting(), &hex::encode(secret::hash(&token))).await?;
        actor.at(now).did(&mut tx, self.event, self.holder, serde_json::Value::Null).await?;
        tx.commit().await.map(|()| token)
    }

    pub async fn check(&self, db: &mut Connection, token: &str) -> Result {
        let expected = settings::get(db, &self.setting()).await?.unwrap_or_default();
        let is_right = hex::encode(secret::hash(token)).as_bytes().ct_eq(expected.as_bytes());
        if is_right.into() { Ok(()) } else { Err(Error::Forbidden(self.refusal)) }
    }
}
