//! An address is the account's once a link that was mailed to it has been followed.
//!
//! Giving an address that another account owns is answered like any other. Only its owner learns of it, by mail.

use std::net::IpAddr;

use frontend::data::Status;
use serde_json::json;

use super::links::{self, Purpose};
use super::{Actor, Recent, SecurityEvent, User, UserId, register, store};
use crate::app::App;
use crate::audit::By;
use crate::clock::{DAY, HOUR};
use crate::db::Connection;
use crate::error::{Error, Result};
use crate::input::Check;
use crate::mail::{Letter, Post};
use crate::throttle::Limit;

pub const CONFIRM_WITHIN: i64 = 2 * DAY;
/// All that strangers can have sent to an address, so that the portal cannot be used to flood a mailbox.
pub const BY_ADDRESS: Limit = Limit { name: "mails by address", attempts: 5, seconds: HOUR };
const CHANGES_BY_USER: Limit = Limit { name: "address changes by user", attempts: 10, seconds: HOUR };

/// Earlier links of the user stop working.
pub(super) async fn ask_proof(
    post: &Post,
    db: &mut Connection,
    (id, username): (UserId, &str),
    email: &str,
    now: i64,
) -> Result {
    links::revoke(db, Purpose::Confirm, id).await?;
    if !post.on {
        return Ok(());
    }
    let token = &links::issue(db, Purpose::Confirm, Some(id), Some(email), now, CONFIRM_WITHIN).await?;
    let registering = store::by_id(db, id).await?.account.status == Status::Unconfirmed;
    match store::owner_of_email(db, email).await?.filter(|owner| owner.id() != id) {
        Some(owner) => {
            post.send(db, &[owner.id()], Letter::AlreadyRegistered { username: &owner.account.username }, now).await
        }
        None => post.send_to_prove(db, email, Letter::Confirm { username, token, registering }, now).await,
    }
}

pub(super) fn count_mail(app: &App, email: &str, now: i64) -> Result {
    app.throttle.count(&[app.throttle.counter(BY_ADDRESS, email.to_lowercase())], now)
}

async fn set(db: &mut Connection, post: &Post, user: &User, (email, confirmed): (&str, bool), by: &By) -> Result {
    let (id, was) = (user.id(), &user.account.email);
    if let Some(owner) = store::owner_of_email(db, email).await?.filter(|owner| owner.id() != id) {
        // Whoever has proved the address reads that mailbox, so they may know.
        let whose =
            if confirmed { format!("the account {}", owner.account.username) } else { "another account".into() };
        return Err(Error::invalid("email", format!("This address already belongs to {whose}.")));
    }
    if !was.eq_ignore_ascii_case(email) {
        let (what, detail) = ("Your address was changed", &format!("It was {was}, and is now {email}."));
        SecurityEvent { event: "address.changed", what, detail }.record(db, post, by, id).await?;
        links::revoke(db, Purpose::Reset, id).await?;
    }
    let update = sqlx::query("UPDATE users SET email = ?, email_confirmed = ? WHERE id = ?");
    update.bind(email).bind(confirmed).bind(id.0).execute(&mut *db).await?;
    let (before, after) = (
        json!({ "email": was, "confirmed": user.account.email_confirmed }),
        json!({ "email": email, "confirmed": confirmed }),
    );
    by.changed(db, "address.set", &user.account.username, before, after).await
}

async fn offer(app: &App, actor: &Actor, user: &User, email: &str, now: i64) -> Result {
    let email = &Check::alone(|check| check.email("email", email))?;
    if user.account.email_confirmed && user.account.email == *email {
        return Err(Error::invalid("email", "That is the address already, and it is confirmed."));
    }
    app.throttle.count(&[app.throttle.counter(CHANGES_BY_USER, user.id())], now)?;
    count_mail(app, email, now)?;
    let mut tx = app.db.write().await?;
    if !app.post.on {
        set(&mut tx, &app.post, user, (email, false), &actor.at(now)).await?;
    }
    ask_proof(&app.post, &mut tx, (user.id(), &user.account.username), email, now).await?;
    actor.at(now).did(&mut tx, "address.proposed", &user.account.username, json!({ "email": email })).await?;
    tx.commit().await
}

/// The old address stays until the new one is confirmed. With mail off it changes at once.
pub async fn change(app: &App, Recent(actor): Recent<'_>, email: &str, now: i64) -> Result {
    let user = store::by_id(&mut *app.db.read().await?, actor.id).await?;
    offer(app, actor, &user, email, now).await
}

/// For an address that is not confirmed yet.
pub async fn send_again(app: &App, actor: &Actor, now: i64) -> Result {
    let user = store::by_id(&mut *app.db.read().await?, actor.id).await?;
    offer(app, actor, &user, &user.account.email, now).await
}

/// For someone who has lost their mailbox, or whose address was mistyped. They confirm the new one themselves.
pub async fn change_for(app: &App, actor: &Actor, username: &str, email: &str, now: i64) -> Result {
    actor.require_admin()?;
    let user = store::active(&mut *app.db.read().await?, "", username).await?;
    offer(app, actor, &user, email, now).await
}

/// Whom a confirmation link is for.
pub async fn to_confirm(app: &App, token: &str, now: i64) -> Result<User> {
    let mut db = app.db.read().await?;
    let id = links::open(&mut db, Purpose::Confirm, token, now).await?.user;
    store::by_id(&mut db, id).await
}

/// Returns whether that completed a registration.
pub async fn confirm(app: &App, token: &str, from: IpAddr, now: i64) -> Result<bool> {
    let mut tx = app.db.write().await?;
    let link = links::spend(&mut tx, Purpose::Confirm, token, now).await?;
    let user = store::by_id(&mut tx, link.user).await?;
    let by = By::new(&user.account.username, Some(from), now);
    set(&mut tx, &app.post, &user, (&link.proves.unwrap_or_default(), true), &by).await?;
    let registering = user.account.status == Status::Unconfirmed;
    if registering {
        register::await_decision(&mut tx, &app.post, user.id(), &by).await?;
    }
    tx.commit().await.map(|()| registering)
}
