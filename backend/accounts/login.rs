//! Checks a password. Only failures count against the limits, and they count by what was typed, so that neither
//! a reply nor a limit shows whether an account exists.

use std::net::IpAddr;

use super::{User, store};
use crate::app::App;
use crate::clock::MINUTE;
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
        let latest = sqlx::query_as("SELECT * FROM users WHERE email = ? AND NOT owns_email ORDER BY id DESC LIMIT 1");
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

/// `name` is a user name or an e-mail address. Returns the user if the password is theirs.
pub(super) async fn verify(app: &App, name: &str, password: &str, from: IpAddr, now: i64) -> Result<Option<User>> {
    let counters = counters(app, name, from);
    app.throttle.count(&counters, now)?;
    let found = first_match(app, name, password).await;
    if !matches!(found, Ok(None)) {
        app.throttle.forgive(&counters);
    }
    found
}

pub async fn log_in(app: &App, name: &str, password: &str, from: IpAddr, now: i64) -> Result<User> {
    verify(app, name, password, from, now)
        .await?
        .ok_or_else(|| Error::invalid("", "The user name or the password is wrong."))
}
