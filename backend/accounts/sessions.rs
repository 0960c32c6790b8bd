//! Logins, kept in the database by user so that all of one person's can be ended. Visitors have no session.

use std::fmt;
use std::net::IpAddr;

use async_trait::async_trait;
use frontend::data;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sqlx::Row;
use sqlx::sqlite::SqliteRow;
use tower_sessions::cookie::time::OffsetDateTime;
use tower_sessions::session::{Id, Record};
use tower_sessions::{Expiry, Session, SessionStore, session_store};

use super::links::{self, Purpose};
use super::{Actor, User, UserId, store};
use crate::app::App;
use crate::clock::{self, DAY, MINUTE};
use crate::db::{Connection, Db};
use crate::error::{Error, Result};
use crate::secret;

const KEY: &str = "login";
const LIFETIME: i64 = 14 * DAY;
const RECENT: i64 = 15 * MINUTE;

#[derive(Clone, Serialize, Deserialize)]
pub struct Login {
    user: UserId,
    password_version: i64,
    pub csrf: String,
    /// Names it in the user's list, and opens nothing.
    key: String,
    at: i64,
    client: IpAddr,
    browser: String,
}

impl Login {
    /// A browser that was left logged in must not be enough to take an account over.
    pub fn is_recent(&self, now: i64) -> bool {
        now - self.at < RECENT
    }
}

/// Such as `Firefox on Linux`. The names are in the order in which they impersonate each other.
fn browser(user_agent: &str) -> String {
    let first =
        |names: &[(&str, &'static str)]| names.iter().find(|name| user_agent.contains(name.0)).map(|name| name.1);
    let program = first(&[("Edg", "Edge"), ("Firefox", "Firefox"), ("Chrom", "Chrome"), ("Safari", "Safari")]);
    let system = first(&[
        ("Android", "Android"),
        ("like Mac", "iOS"),
        ("Mac", "macOS"),
        ("Windows", "Windows"),
        ("Linux", "Linux"),
    ]);
    program.unwrap_or("Unknown browser").to_owned() + &system.map(|system| format!(" on {system}")).unwrap_or_default()
}

/// Logs `user` in under a new session id and a new CSRF token.
pub async fn begin(session: &Session, user: &User, (client, user_agent): (IpAddr, &str), now: i64) -> Result {
    session.cycle_id().await?;
    session.set_expiry(OffsetDateTime::from_unix_timestamp(now + LIFETIME).ok().map(Expiry::AtDateTime));
    let (csrf, key, browser) = (secret::random(16)?, secret::random(8)?, browser(user_agent));
    let login = Login { user: user.id(), password_version: user.password_version, csrf, key, at: now, client, browser };
    Ok(session.insert(KEY, login).await?)
}

/// Who is logged in.
pub async fn current(app: &App, session: &Session) -> Result<Option<(User, Login)>> {
    let Some(login) = session.get::<Login>(KEY).await? else { return Ok(None) };
    let user = store::by_id(&mut *app.db.read().await?, login.user).await?;
    // A login that was checked against the old password while it was being changed must not count.
    Ok((user.password_version == login.password_version).then_some((user, login)))
}

/// Ends every login of the user, and any that is halfway. Returns the user as they now are.
pub async fn end_all(db: &mut Connection, user: UserId) -> Result<User> {
    sqlx::query("DELETE FROM sessions WHERE user_id = ?").bind(user.0).execute(&mut *db).await?;
    links::revoke(db, Purpose::SecondStep, user).await?;
    let update = sqlx::query_as("UPDATE users SET password_version = password_version + 1 WHERE id = ? RETURNING *");
    Ok(update.bind(user.0).fetch_one(db).await?)
}

/// The latest first.
pub async fn list(db: &Db, actor: &Actor, current: &Login, now: i64) -> Result<Vec<data::Login>> {
    let query = sqlx::query(
        "SELECT record ->> 'login' AS login FROM sessions WHERE user_id = ? AND expires_at > ?
         ORDER BY expires_at DESC LIMIT 100",
    );
    let rows = query.bind(actor.id.0).bind(now).fetch_all(&mut *db.read().await?).await?;
    let shown = |row: &SqliteRow| {
        let Login { key, at, client, browser, .. } = serde_json::from_str(row.try_get("login")?)?;
        let client = client.to_canonical().to_string();
        Ok(data::Login { current: key == current.key, key, browser, client, created_at: clock::time(at) })
    };
    rows.iter().map(shown).collect()
}

/// Ends the login with that key or, given none, all but the current one.
pub async fn end(db: &Db, actor: &Actor, key: &str, current: &Login, now: i64) -> Result {
    let mut tx = db.write().await?;
    let delete = sqlx::query(
        "DELETE FROM sessions WHERE user_id = ?1 AND record ->> '$.login.key' <> ?3 AND ?2 IN ('', record ->> '$.login.key')",
    );
    let ended = delete.bind(actor.id.0).bind(key).bind(&current.key).execute(&mut *tx).await?.rows_affected();
    actor.at(now).did(&mut tx, "login.ended", &actor.username, json!({ "logins": ended })).await?;
    tx.commit().await
}

#[derive(Clone)]
pub struct Store(pub App);

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("sessions")
    }
}

fn key(id: &Id) -> Vec<u8> {
    secret::hash(&id.to_string())
}

async fn backend<T>(work: impl Future<Output = Result<T>>) -> session_store::Result<T> {
    work.await.map_err(|error| session_store::Error::Backend(error.to_string()))
}

#[async_trait]
impl SessionStore for Store {
    async fn create(&self, record: &mut Record) -> session_store::Result<()> {
        backend(async {
            let login: Login = serde_json::from_value(record.data.get(KEY).cloned().unwrap_or_default())?;
            let mut tx = self.0.db.write().await?;
            sqlx::query("DELETE FROM sessions WHERE expires_at <= ?").bind(clock::now()).execute(&mut *tx).await?;
            sqlx::query("INSERT INTO sessions (id_hash, user_id, record, expires_at) VALUES (?, ?, ?, ?)")
                .bind(key(&record.id))
                .bind(login.user.0)
                .bind(serde_json::to_string(&record.data)?)
                .bind(record.expiry_date.unix_timestamp())
                .execute(&mut *tx)
                .await?;
            tx.commit().await
        })
        .await
    }

    /// A login never changes: a new one gets a new id. So no late request can bring back one that was ended.
    async fn save(&self, _: &Record) -> session_store::Result<()> {
        Err(session_store::Error::Backend("a stored login cannot be changed".into()))
    }

    async fn load(&self, id: &Id) -> session_store::Result<Option<Record>> {
        backend(async {
            let query = sqlx::query_as("SELECT record, expires_at FROM sessions WHERE id_hash = ? AND expires_at > ?");
            let row = query.bind(key(id)).bind(clock::now()).fetch_optional(&mut *self.0.db.read().await?).await?;
            let Some((data, expires_at)): Option<(String, i64)> = row else { return Ok(None) };
            let expiry_date =
                OffsetDateTime::from_unix_timestamp(expires_at).map_err(|cause| Error::Internal(cause.into()))?;
            Ok(Some(Record { id: *id, data: serde_json::from_str(&data)?, expiry_date }))
        })
        .await
    }

    async fn delete(&self, id: &Id) -> session_store::Result<()> {
        backend(async {
            let mut tx = self.0.db.write().await?;
            sqlx::query("DELETE FROM sessions WHERE id_hash = ?").bind(key(id)).execute(&mut *tx).await?;
            tx.commit().await
        })
        .await
    }
}
