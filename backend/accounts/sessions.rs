//! Logins, kept in the database by user so that all of one person's can be ended. Visitors have no session.

use std::fmt;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tower_sessions::cookie::time::OffsetDateTime;
use tower_sessions::session::{Id, Record};
use tower_sessions::{Expiry, Session, SessionStore, session_store};

use super::{User, UserId, store};
use crate::app::App;
use crate::clock::{self, DAY};
use crate::error::{Error, Result};
use crate::secret;

const KEY: &str = "login";
const LIFETIME: i64 = 14 * DAY;

#[derive(Serialize, Deserialize)]
struct Login {
    user: UserId,
    password_version: i64,
    csrf: String,
}

/// Logs `user` in under a new session id and a new CSRF token.
pub async fn begin(session: &Session, user: &User, now: i64) -> Result {
    session.cycle_id().await?;
    session.set_expiry(OffsetDateTime::from_unix_timestamp(now + LIFETIME).ok().map(Expiry::AtDateTime));
    let login = Login { user: user.id(), password_version: user.password_version, csrf: secret::random(16)? };
    Ok(session.insert(KEY, login).await?)
}

/// Who is logged in, and their CSRF token.
pub async fn current(app: &App, session: &Session) -> Result<Option<(User, String)>> {
    let Some(login) = session.get::<Login>(KEY).await? else { return Ok(None) };
    let user = store::by_id(&mut *app.db.read().await?, login.user).await?;
    // A login that was checked against the old password while it was being changed must not count.
    Ok((user.password_version == login.password_version).then_some((user, login.csrf)))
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
