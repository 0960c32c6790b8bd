//! A visitor asks for an account, and confirms their address.
//!
//! A taken address is treated like any other, down to the row that is stored. Only its owner learns of it, by mail.

use std::net::IpAddr;

use frontend::data::Status;

use super::links::{self, Purpose};
use super::store::{self, NewUser, Profile};
use super::{User, UserId};
use crate::app::App;
use crate::clock::{DAY, HOUR};
use crate::db::Connection;
use crate::error::{Error, Result};
use crate::input::Check;
use crate::mail::Letter;
use crate::throttle::{Limit, client};

pub const CONFIRM_WITHIN: i64 = 2 * DAY;

/// Roomy enough for a class behind one address.
const BY_CLIENT: Limit = Limit { name: "registrations by client", attempts: 200, seconds: HOUR };
/// Registrations and reset requests together, so that the portal cannot be used to flood a mailbox.
pub(super) const BY_ADDRESS: Limit = Limit { name: "mails by address", attempts: 5, seconds: HOUR };

pub async fn register(app: &App, profile: &Profile, password: &str, from: IpAddr, now: i64) -> Result {
    app.throttle.count(&[app.throttle.counter(BY_CLIENT, client(from))], now)?;
    let mut check = Check::default();
    let profile = &profile.checked(&mut check);
    check.filled("affiliation", &profile.affiliation);
    check.filled("purpose", &profile.purpose);
    let password_hash = &app.passwords.accept(check, password, profile.known_words()).await?;

    let mut tx = app.db.write().await?;
    let status = if app.post.on { Status::Unconfirmed } else { Status::Pending };
    let id = store::insert(
        &mut tx,
        NewUser { profile, status, admin: false, password_hash, password_temporary: false },
        now,
    )
    .await?;
    ask_confirmation(app, &mut tx, (id, &profile.username), &profile.email, now).await?;
    tx.commit().await
}

async fn ask_confirmation(
    app: &App,
    db: &mut Connection,
    (id, username): (UserId, &str),
    email: &str,
    now: i64,
) -> Result {
    app.throttle.count(&[app.throttle.counter(BY_ADDRESS, email.to_lowercase())], now)?;
    let token = &links::issue(db, Purpose::Confirm, Some(id), now, CONFIRM_WITHIN).await?;
    let owner = store::owner_of_email(db, email).await?;
    let letter = match &owner {
        Some(owner) => Letter::AlreadyRegistered { username: &owner.account.username },
        None => Letter::Confirm { username, token },
    };
    app.post.queue(db, email, letter, now).await
}

/// For a mail that was lost, or an address that was mistyped. Earlier links stop working.
pub async fn send_again(app: &App, user: &User, email: &str, from: IpAddr, now: i64) -> Result {
    app.throttle.count(&[app.throttle.counter(BY_CLIENT, client(from))], now)?;
    let mut check = Check::default();
    let email = check.email("email", email);
    let mut tx = app.db.write().await?;
    let update = sqlx::query("UPDATE users SET email = ?, created_at = ? WHERE id = ? AND status = 'unconfirmed'");
    if update.bind(&email).bind(now).bind(user.id().0).execute(&mut *tx).await?.rows_affected() == 0 {
        check.fail("", "Your address needs no confirming.");
    }
    check.finish()?;
    links::revoke(&mut tx, Purpose::Confirm, user.id()).await?;
    ask_confirmation(app, &mut tx, (user.id(), &user.account.username), &email, now).await?;
    tx.commit().await
}

/// If mail has been turned off, those who were still to confirm go to the admins like any new registration.
pub async fn skip_confirmations(app: &App) -> Result {
    let mut tx = app.db.write().await?;
    let update = sqlx::query("UPDATE users SET status = 'pending' WHERE status = 'unconfirmed' AND NOT ?");
    update.bind(app.post.on).execute(&mut *tx).await?;
    tx.commit().await
}

/// Whom a confirmation link is for.
pub async fn to_confirm(app: &App, token: &str, now: i64) -> Result<User> {
    let mut db = app.db.read().await?;
    let id = links::holder(&mut db, Purpose::Confirm, token, now).await?;
    store::by_id(&mut db, id).await
}

pub async fn confirm(app: &App, token: &str, now: i64) -> Result {
    let mut tx = app.db.write().await?;
    let id = links::spend(&mut tx, Purpose::Confirm, token, now).await?;
    let account = store::by_id(&mut tx, id).await?.account;
    // Whoever holds the link reads that mailbox, so they may know.
    if let Some(owner) = store::owner_of_email(&mut tx, &account.email).await? {
        let username = owner.account.username;
        return Err(Error::invalid(
            "",
            format!("This address already belongs to the account {username}. Log in as that."),
        ));
    }
    let sql = "UPDATE users SET status = 'pending', email_confirmed = 1 WHERE id = ? AND status = 'unconfirmed'";
    sqlx::query(sql).bind(id.0).execute(&mut *tx).await?;
    let admins: Vec<String> = sqlx::query_scalar("SELECT email FROM users WHERE admin").fetch_all(&mut *tx).await?;
    for admin in admins {
        let letter =
            Letter::NewRequest { username: &account.username, name: &account.name, affiliation: &account.affiliation };
        app.post.queue(&mut tx, &admin, letter, now).await?;
    }
    tx.commit().await
}
