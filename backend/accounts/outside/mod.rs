//! Logging in through OpenID Connect or LDAP.
//!
//! An outside identity is its issuer and its subject, and opens only the account that it was attached to: one that it
//! registered, or one whose owner attached it while logged in. A matching name or address opens nothing.

pub mod ldap;
pub mod oidc;
pub mod pages;

use std::net::IpAddr;

use frontend::data::Identity;
use scheduler_bridge::host::Owner;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sqlx::Row;
use sqlx::sqlite::SqliteRow;

use super::links::{self, Purpose};
use super::login::{self, Entry};
use super::{Recent, SecurityEvent, User, UserId, store};
use crate::app::App;
use crate::audit::By;
use crate::clock::MINUTE;
use crate::db::{Columns, Connection};
use crate::error::{Error, Result};

/// Someone whom a provider has vouched for.
#[derive(Serialize, Deserialize)]
pub struct Arrival {
    issuer: String,
    subject: String,
    /// The provider's name here.
    pub provider: String,
    /// These three only fill in the form.
    pub username: String,
    pub name: String,
    pub email: String,
    email_verified: bool,
    unix_account: Option<String>,
    /// The site lets in everyone whom this provider knows.
    pub approved: bool,
}

impl Arrival {
    pub async fn open(db: &mut Connection, token: &str, now: i64) -> Result<Self> {
        Ok(serde_json::from_str(&links::open(db, Purpose::Arrival, token, now).await?.proves.unwrap_or_default())?)
    }

    pub fn proves(&self, email: &str) -> bool {
        self.email_verified && self.email.eq_ignore_ascii_case(email)
    }

    pub fn label(&self) -> String {
        let who = [&self.username, &self.email, &self.subject].into_iter().find(|text| !text.is_empty());
        format!("{} at {}", scheduler_bridge::problem::brief(who.unwrap_or(&self.subject)), self.provider)
    }
}

pub enum Welcome {
    Known(Entry),
    /// The token with which to register, or to attach the identity.
    Stranger(String),
}

pub async fn welcome(app: &App, arrival: Arrival, from: IpAddr, now: i64) -> Result<Welcome> {
    let query = sqlx::query_as(
        "SELECT u.* FROM identities i JOIN users u ON u.id = i.user_id WHERE issuer = ? AND subject = ?",
    );
    let user: Option<User> =
        query.bind(&arrival.issuer).bind(&arrival.subject).fetch_optional(&mut *app.db.read().await?).await?;
    if let Some(user) = user {
        return login::admit(app, user, &arrival.provider, from, now).await.map(Welcome::Known);
    }
    let mut tx = app.db.write().await?;
    let token =
        links::issue(&mut tx, Purpose::Arrival, None, Some(&serde_json::to_string(&arrival)?), now, 30 * MINUTE)
            .await?;
    tx.commit().await.map(|()| Welcome::Stranger(token))
}

/// The Unix account that the directory names, if jobs can run as it.
pub(super) async fn unix_account(app: &App, arrival: &Arrival) -> Result<Option<String>> {
    let Some(name) = &arrival.unix_account else { return Ok(None) };
    let owner = Owner { id: 0, name: "new".into(), link: Some(name.clone()), projects: Vec::new() };
    let checked = app.host.check(&owner).await.inspect_err(|cause| tracing::warn!("cannot link {name:?}: {cause}"));
    Ok(checked.ok().map(|()| name.clone()))
}

/// Returns the identity's label.
pub(super) async fn attach(db: &mut Connection, token: &str, user: UserId, by: &By) -> Result<String> {
    let arrival = Arrival::open(db, token, by.at).await?;
    links::spend(db, Purpose::Arrival, token, by.at).await?;
    let insert = sqlx::query(
        "INSERT OR IGNORE INTO identities (user_id, issuer, subject, label, created_at) VALUES (?, ?, ?, ?, ?)",
    );
    let insert = insert.bind(user.0).bind(&arrival.issuer).bind(&arrival.subject).bind(arrival.label()).bind(by.at);
    if insert.execute(&mut *db).await?.rows_affected() == 0 {
        return Err(Error::invalid("", "That identity belongs to an account already. Log in with it."));
    }
    by.did(db, "identity.proved", &by.name, json!({ "issuer": arrival.issuer, "subject": arrival.subject })).await?;
    Ok(arrival.label())
}

pub async fn attach_to_own(app: &App, Recent(actor): Recent<'_>, token: &str, now: i64) -> Result {
    let (mut tx, by) = (app.db.write().await?, actor.at(now));
    let detail = &format!("It is {}.", attach(&mut tx, token, actor.id, &by).await?);
    let event = SecurityEvent { event: "identity.added", what: "A way to log in was added", detail };
    event.record(&mut tx, &app.post, &by, actor.id).await?;
    tx.commit().await
}

pub async fn detach(app: &App, Recent(actor): Recent<'_>, id: i64, now: i64) -> Result {
    let mut tx = app.db.write().await?;
    let delete = sqlx::query_scalar("DELETE FROM identities WHERE id = ? AND user_id = ? RETURNING label");
    let label: String =
        delete.bind(id).bind(actor.id.0).fetch_optional(&mut *tx).await?.ok_or(Error::NotFound("way to log in"))?;
    if !store::by_id(&mut tx, actor.id).await?.account.has_password && !has_identity(&mut tx, actor.id).await? {
        return Err(Error::invalid("", "That is your only way to log in."));
    }
    let event = SecurityEvent {
        event: "identity.removed",
        what: "A way to log in was removed",
        detail: &format!("It was {label}."),
    };
    event.record(&mut tx, &app.post, &actor.at(now), actor.id).await?;
    tx.commit().await
}

pub async fn identities(db: &mut Connection, user: UserId) -> Result<Vec<Identity>> {
    let identity = |row: SqliteRow| {
        Ok(Identity { id: row.try_get("id")?, label: row.try_get("label")?, created_at: row.time("created_at")? })
    };
    Ok(sqlx::query("SELECT * FROM identities WHERE user_id = ? ORDER BY id")
        .bind(user.0)
        .try_map(identity)
        .fetch_all(db)
        .await?)
}

pub(super) async fn has_identity(db: &mut Connection, user: UserId) -> Result<bool> {
    Ok(!identities(db, user).await?.is_empty())
}

/// The cause goes to the log alone.
fn unreachable_provider(label: &str, cause: &anyhow::Error) -> Error {
    tracing::warn!("logging in through {label} failed: {cause:#}");
    Error::invalid(
        "",
        format!(
            "Logging in through {label} did not work. Try again, or tell an admin: the portal's log has the cause."
        ),
    )
}
