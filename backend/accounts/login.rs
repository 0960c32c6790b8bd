//! Logging in. Only failures count against the limits, and they count by what was typed, so that neither
//! a reply nor a limit shows whether an account exists.

use std::net::IpAddr;

use frontend::data::{Account, Status};
use serde_json::json;

use super::links::{self, Purpose};
use super::{User, store};
use crate::app::App;
use crate::audit::By;
use crate::clock::MINUTE;
use crate::db::word;
use crate::error::{Error, Result};
use crate::input::short_name;
use crate::throttle::{Counter, Limit, client};

/// The tight limit binds one client alone, so that a stranger's few guesses do not lock the owner out.
const BY_NAME_AND_CLIENT: Limit = Limit { name: "login by name and client", attempts: 5, seconds: 5 * MINUTE };
const BY_NAME: Limit = Limit { name: "login by name", attempts: 50, seconds: 15 * MINUTE };
const BY_CLIENT: Limit = Limit { name: "login by client", attempts: 100, seconds: 15 * MINUTE };

fn counters(app: &App, name: &str, from: IpAddr) -> [Counter; 3] {
    let (name, from, throttle) = (short_name(name), client(from), &app.throttle);
    [
        throttle.counter(BY_NAME_AND_CLIENT, (&name, from)),
        throttle.counter(BY_NAME, &name),
        throttle.counter(BY_CLIENT, from),
    ]
}

/// Someone who has just reset their password is not held back by the guesses that led them there.
pub(super) fn pardon(app: &App, user: &User, from: IpAddr) {
    for name in [&user.account.username, &user.account.email] {
        app.throttle.clear(&counters(app, name, from)[..2]);
    }
}

/// An address stands for its owner, and for the latest registration that does not own it yet. Both are always tried,
/// so that registering with an address and logging in with it shows nothing about an owner.
async fn first_match(app: &App, name: &str, password: &str) -> Result<Option<User>> {
    let mut db = app.db.read().await?;
    let candidates = if name.contains('@') {
        let latest = sqlx::query_as(
            "SELECT * FROM users WHERE email = ? AND NOT owns_email AND status <> 'closed' ORDER BY id DESC LIMIT 1",
        );
        vec![store::owner_of_email(&mut db, name).await?, latest.bind(name.trim()).fetch_optional(&mut *db).await?]
    } else {
        vec![store::by_username(&mut db, name).await?]
    };
    drop(db);
    for user in candidates {
        if app.passwords.verify(password, user.as_ref().map(|user| user.password_hash.as_str())).await? {
            return Ok(user);
        }
    }
    Ok(None)
}

/// Runs `attempt` under the limits on guessing. Finding nobody is a failure, and is logged.
pub(super) async fn throttled<T>(
    app: &App,
    (name, from): (&str, IpAddr),
    attempt: impl Future<Output = Result<Option<T>>>,
    now: i64,
) -> Result<Option<T>> {
    let counters = counters(app, name, from);
    app.throttle.count(&counters, now)?;
    let found = attempt.await;
    if !matches!(found, Ok(None)) {
        app.throttle.forgive(&counters);
        return found;
    }
    let mut tx = app.db.write().await?;
    // What was typed is not logged unless it is an account's, since it may be a password in the wrong field.
    let known = store::by_username(&mut tx, name).await?.or(store::owner_of_email(&mut tx, name).await?);
    let subject = known.map_or("an unknown name".into(), |user| user.account.username);
    By::new("a visitor", Some(from), now).did(&mut tx, "login.failed", &subject, json!({ "with": "password" })).await?;
    tx.commit().await.map(|()| None)
}

/// `name` is a user name or an e-mail address. Returns the user if the password is theirs.
pub(super) async fn verify(app: &App, name: &str, password: &str, from: IpAddr, now: i64) -> Result<Option<User>> {
    throttled(app, (name, from), first_match(app, name, password), now).await
}

pub(super) fn wrong() -> Error {
    Error::invalid("", "The user name or the password is wrong.")
}

pub enum Entry {
    In(Box<User>),
    /// The token with which to give a code.
    SecondStep(String),
}

/// Every way of logging in passes through here, once someone has proved who they are. `with` names the proof.
pub async fn admit(app: &App, user: User, with: &str, from: IpAddr, now: i64) -> Result<Entry> {
    let Account { username, status, status_reason, has_totp, .. } = &user.account;
    let (mut tx, by) = (app.db.write().await?, By::new(username, Some(from), now));
    if let Status::Suspended | Status::Expired | Status::Closed = status {
        by.did(&mut tx, "login.refused", username, json!({ "with": with, "status": status })).await?;
        tx.commit().await?;
        let reason = status_reason.as_ref().map(|reason| format!(" The reason given: {reason}")).unwrap_or_default();
        return Err(Error::invalid("", format!("This account is {}. Ask an admin.{reason}", word(status))));
    }
    if *has_totp {
        let token = links::issue(&mut tx, Purpose::SecondStep, Some(user.id()), Some(with), now, 10 * MINUTE).await?;
        return tx.commit().await.map(|()| Entry::SecondStep(token));
    }
    by.did(&mut tx, "login.succeeded", username, json!({ "with": with })).await?;
    tx.commit().await.map(|()| Entry::In(Box::new(user)))
}

pub async fn log_in(app: &App, name: &str, password: &str, from: IpAddr, now: i64) -> Result<Entry> {
    admit(app, verify(app, name, password, from, now).await?.ok_or_else(wrong)?, "password", from, now).await
}
