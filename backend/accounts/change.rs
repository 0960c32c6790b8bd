//! What people change about their own account: the password, known or forgotten, and the profile.

use std::net::IpAddr;
use std::time::Duration;

use chrono_tz::Tz;
use frontend::data::{Account, Status, Wish};
use serde_json::{Value, json};

use super::links::{self, Purpose};
use super::store::Profile;
use super::{Actor, SecurityEvent, User, address, admin, login, outside, sessions, store};
use crate::app::App;
use crate::audit::By;
use crate::clock::{HOUR, MINUTE};
use crate::db::Connection;
use crate::error::{Error, Result};
use crate::input::Check;
use crate::mail::Letter;
use crate::requests::{self, store::Filing};
use crate::throttle::{Limit, client};

const RESETS_BY_CLIENT: Limit = Limit { name: "resets by client", attempts: 60, seconds: 15 * MINUTE };
/// Every reset request takes this long, so that its time does not show whether there was anything to do.
const RESET_REPLY: Duration = Duration::from_millis(250);

/// Ends every login of the user, and returns them as they now are.
async fn store_password(app: &App, db: &mut Connection, user: &User, hash: &str, by: &By) -> Result<User> {
    let update =
        sqlx::query("UPDATE users SET password_hash = ?, password_temporary = 0 WHERE id = ? AND password_version = ?");
    if update.bind(hash).bind(user.id().0).bind(user.password_version).execute(&mut *db).await?.rows_affected() == 0 {
        return Err(Error::invalid("", "The password was changed elsewhere just now. Start again."));
    }
    links::revoke(db, Purpose::Reset, user.id()).await?;
    requests::store::lapse_reset(db, user.id(), by).await?;
    if user.password_temporary || !user.account.has_password {
        by.did(db, "password.chosen", &user.account.username, Value::Null).await?;
    } else {
        let (what, detail) = ("Your password was changed", "Every other browser was logged out.");
        SecurityEvent { event: "password.changed", what, detail }.record(db, &app.post, by, user.id()).await?;
    }
    sessions::end_all(db, user.id()).await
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
    let user = store_password(app, &mut tx, user, &hash, &By::new(&user.account.username, Some(from), now)).await?;
    tx.commit().await.map(|()| user)
}

async fn offer_reset(app: &App, db: &mut Connection, user: &User, by: &By) -> Result {
    let (id, Account { username, email, email_confirmed, has_password, .. }) = (user.id(), &user.account);
    by.did(db, "password.reset_asked", username, Value::Null).await?;
    // A password of our own would outlast the institution's say over who may log in.
    if !has_password && outside::has_identity(db, id).await? {
        app.post.send(db, &[id], Letter::NoPassword { username }, by.at).await
    } else if app.post.on && !has_password {
        admin::offer_password(db, &app.post, (id, username, email), None, by.at).await.map(drop)
    } else if app.post.on && *email_confirmed {
        let token = &links::issue(db, Purpose::Reset, Some(id), Some(email), by.at, HOUR).await?;
        app.post.send(db, &[id], Letter::Reset { username, token }, by.at).await
    } else if user.approved().is_ok() {
        requests::store::file(db, &app.post, Filing::own(id, Wish::Reset, ""), by).await.map(drop)
    } else {
        Ok(())
    }
}

/// Mails a link or, if the address is not confirmed or mail is off, puts the request in the admins' inbox.
pub async fn ask_reset(app: &App, email: &str, from: IpAddr, now: i64) -> Result {
    let mut check = Check::default();
    let email = check.email("email", email);
    check.finish()?;
    let throttle = &app.throttle;
    let by_address = throttle.counter(address::BY_ADDRESS, email.to_lowercase());
    throttle.count(&[throttle.counter(RESETS_BY_CLIENT, client(from)), by_address], now)?;
    let ask = async {
        let mut tx = app.db.write().await?;
        let owner = store::owner_of_email(&mut tx, &email).await?;
        if let Some(user) = owner.filter(|user| matches!(user.account.status, Status::Active | Status::Pending)) {
            offer_reset(app, &mut tx, &user, &By::new("a visitor", Some(from), now)).await?;
        }
        tx.commit().await
    };
    tokio::join!(ask, tokio::time::sleep(RESET_REPLY)).0
}

/// Whom a reset link is for.
pub async fn to_reset(app: &App, token: &str, now: i64) -> Result<User> {
    let mut db = app.db.read().await?;
    let id = links::open(&mut db, Purpose::Reset, token, now).await?.user;
    store::by_id(&mut db, id).await
}

/// A reset is how a stolen account is taken back, so it revokes the API tokens too.
pub async fn reset_password(app: &App, token: &str, new: &str, from: IpAddr, now: i64) -> Result<User> {
    let user = to_reset(app, token, now).await?;
    let hash = app.passwords.accept(Check::default(), new, user.known_words()).await?;
    let mut tx = app.db.write().await?;
    let mailed_to = links::spend(&mut tx, Purpose::Reset, token, now).await?.proves;
    let confirm = sqlx::query("UPDATE users SET email_confirmed = 1 WHERE id = ? AND email = ?");
    confirm.bind(user.id().0).bind(mailed_to).execute(&mut *tx).await?;
    sqlx::query("DELETE FROM api_tokens WHERE user_id = ?").bind(user.id().0).execute(&mut *tx).await?;
    let user = store_password(app, &mut tx, &user, &hash, &By::new(&user.account.username, Some(from), now)).await?;
    login::pardon(app, &user, from);
    tx.commit().await.map(|()| user)
}

pub async fn set_profile(app: &App, actor: &Actor, profile: &Profile, now: i64) -> Result {
    let mut check = Check::default();
    let (name, affiliation) = profile.described(&mut check);
    if profile.timezone.parse::<Tz>().is_err() {
        check.fail("timezone", "Choose a time zone from the list.");
    }
    check.finish()?;
    let mut tx = app.db.write().await?;
    let was = store::by_id(&mut tx, actor.id).await?.account;
    let update = sqlx::query("UPDATE users SET name = ?, affiliation = ?, timezone = ? WHERE id = ?");
    update.bind(&name).bind(&affiliation).bind(&profile.timezone).bind(actor.id.0).execute(&mut *tx).await?;
    let [before, after] = [(was.name, was.affiliation), (name, affiliation)]
        .map(|(name, affiliation)| json!({ "name": name, "affiliation": affiliation }));
    if before != after {
        actor.at(now).changed(&mut tx, "account.renamed", &actor.username, before, after).await?;
    }
    tx.commit().await
}
