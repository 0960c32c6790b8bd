//! What people change about their own account: the password, known or forgotten, and the time zone.

use std::net::IpAddr;
use std::time::Duration;

use chrono_tz::Tz;

use super::links::{self, Purpose};
use super::{Actor, User, login, register, store};
use crate::app::App;
use crate::clock::{HOUR, MINUTE};
use crate::db::Connection;
use crate::error::{Error, Result};
use crate::input::Check;
use crate::mail::Letter;
use crate::throttle::{Limit, client};

const RESETS_BY_CLIENT: Limit = Limit { name: "resets by client", attempts: 60, seconds: 15 * MINUTE };
/// Every reset request takes this long, so that its time does not show whether there was anything to do.
const RESET_REPLY: Duration = Duration::from_millis(250);

/// Ends every login of the user, and returns them as they now are.
async fn store_password(app: &App, db: &mut Connection, user: &User, hash: &str, now: i64) -> Result<User> {
    let changed = sqlx::query_as(
        "UPDATE users
         SET password_hash = ?, password_version = password_version + 1, password_temporary = 0, reset_asked_at = NULL
         WHERE id = ? AND password_version = ? RETURNING *",
    );
    let changed = changed.bind(hash).bind(user.id().0).bind(user.password_version).fetch_optional(&mut *db).await?;
    let changed =
        changed.ok_or_else(|| Error::invalid("", "The password was changed elsewhere just now. Start again."))?;
    sqlx::query("DELETE FROM sessions WHERE user_id = ?").bind(user.id().0).execute(&mut *db).await?;
    links::revoke(db, Purpose::Reset, user.id()).await?;
    if !user.password_temporary {
        let letter = Letter::PasswordChanged { username: &user.account.username };
        app.post.queue(db, &user.account.email, letter, now).await?;
    }
    Ok(changed)
}

/// Takes a user and not an actor, because this is the one thing that a temporary password allows.
pub async fn change_password(app: &App, user: &User, current: &str, new: &str, from: IpAddr, now: i64) -> Result<User> {
    user.approved()?;
    let mut check = Check::default();
    if login::verify(app, &user.account.username, current, from, now).await?.is_none() {
        check.fail("current", "This is not your current password.");
    } else if current == new {
        check.fail("password", "Choose a password other than the current one.");
    }
    let hash = app.passwords.accept(check, new, user.known_words()).await?;
    let mut tx = app.db.write().await?;
    let user = store_password(app, &mut tx, user, &hash, now).await?;
    tx.commit().await.map(|()| user)
}

/// Mails a link or, with mail off, puts the request in the admins' inbox.
pub async fn ask_reset(app: &App, email: &str, from: IpAddr, now: i64) -> Result {
    let mut check = Check::default();
    let email = check.email("email", email);
    check.finish()?;
    let throttle = &app.throttle;
    let by_address = throttle.counter(register::BY_ADDRESS, email.to_lowercase());
    throttle.count(&[throttle.counter(RESETS_BY_CLIENT, client(from)), by_address], now)?;
    let ask = async {
        let mut tx = app.db.write().await?;
        match store::owner_of_email(&mut tx, &email).await? {
            Some(user) if app.post.on => {
                let token = &links::issue(&mut tx, Purpose::Reset, Some(user.id()), now, HOUR).await?;
                let letter = Letter::Reset { username: &user.account.username, token };
                app.post.queue(&mut tx, &user.account.email, letter, now).await?;
            }
            Some(user) => {
                let sql = "UPDATE users SET reset_asked_at = ? WHERE id = ? AND status = 'active'";
                sqlx::query(sql).bind(now).bind(user.id().0).execute(&mut *tx).await?;
            }
            None => {}
        }
        tx.commit().await
    };
    tokio::join!(ask, tokio::time::sleep(RESET_REPLY)).0
}

/// Whom a reset link is for.
pub async fn to_reset(app: &App, token: &str, now: i64) -> Result<User> {
    let mut db = app.db.read().await?;
    let id = links::holder(&mut db, Purpose::Reset, token, now).await?;
    store::by_id(&mut db, id).await
}

/// A reset is how a stolen account is taken back, so it revokes the API tokens too.
pub async fn reset_password(app: &App, token: &str, new: &str, from: IpAddr, now: i64) -> Result<User> {
    let user = to_reset(app, token, now).await?;
    let hash = app.passwords.accept(Check::default(), new, user.known_words()).await?;
    let mut tx = app.db.write().await?;
    links::spend(&mut tx, Purpose::Reset, token, now).await?;
    sqlx::query("DELETE FROM api_tokens WHERE user_id = ?").bind(user.id().0).execute(&mut *tx).await?;
    let user = store_password(app, &mut tx, &user, &hash, now).await?;
    login::pardon(app, &user, from);
    tx.commit().await.map(|()| user)
}

pub async fn set_zone(app: &App, actor: &Actor, zone: &str) -> Result {
    let zone: Tz = zone.parse().map_err(|_| Error::invalid("timezone", "Choose a time zone from the list."))?;
    let mut tx = app.db.write().await?;
    sqlx::query("UPDATE users SET timezone = ? WHERE id = ?")
        .bind(zone.name())
        .bind(actor.id.0)
        .execute(&mut *tx)
        .await?;
    tx.commit().await
}
