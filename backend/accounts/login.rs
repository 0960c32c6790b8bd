//! Checks a password. Only failures count against the limits, and they count by what was typed, so that neither
//! a reply nor a limit shows whether an account exists.

use std::net::IpAddr;

use super::{User, store};
use crate::app::App;
use crate::clock::MINUTE;
use crate::error::{Error, Result};
use crate::input::short_name;
use crate::throttle::{Limit, client};

/// The tight limit binds one client alone, so that a stranger's few guesses do not lock the owner out.
const BY_NAME_AND_CLIENT: Limit = Limit { name: "login by name and client", attempts: 5, seconds: 5 * MINUTE };
const BY_NAME: Limit = Limit { name: "login by name", attempts: 50, seconds: 15 * MINUTE };
const BY_CLIENT: Limit = Limit { name: "login by client", attempts: 100, seconds: 15 * MINUTE };

/// `name` is a user name or an e-mail address. Returns the user if the password is theirs.
pub(super) async fn verify(app: &App, name: &str, password: &str, from: IpAddr, now: i64) -> Result<Option<User>> {
    let (name, from, throttle) = (short_name(name), client(from), &app.throttle);
    let counters = [
        throttle.counter(BY_NAME_AND_CLIENT, (&name, from)),
        throttle.counter(BY_NAME, &name),
        throttle.counter(BY_CLIENT, from),
    ];
    throttle.count(&counters, now)?;
    let user = match name.contains('@') {
        true => store::owner_of_email(&mut *app.db.read().await?, &name).await?,
        false => store::by_username(&mut *app.db.read().await?, &name).await?,
    };
    let verdict = app.passwords.verify(password, user.as_ref().map(|user| user.password_hash.as_str())).await;
    if !matches!(verdict, Ok(false)) {
        throttle.forgive(&counters);
    }
    Ok(if verdict? { user } else { None })
}

pub async fn log_in(app: &App, name: &str, password: &str, from: IpAddr, now: i64) -> Result<User> {
    verify(app, name, password, from, now)
        .await?
        .ok_or_else(|| Error::invalid("", "The user name or the password is wrong."))
}
