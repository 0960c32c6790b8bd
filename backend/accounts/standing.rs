//! Suspending, expiring, reactivating and closing accounts, and making admins. The portal always keeps an admin.

use frontend::Form;
use frontend::data::{Account, Status};

use super::admin::{issue_reset, state_of};
use super::{Actor, SecurityEvent, UserId, sessions, store, totp};
use crate::app::App;
use crate::audit::By;
use crate::clock::{self, DAY};
use crate::db::{Connection, Db, word};
use crate::error::{Error, Result};
use crate::input::Check;
use crate::jobs::cancel::{self, Jobs};
use crate::mail::{Letter, Post};
use crate::requests;

const REMIND_BEFORE: i64 = 14 * DAY;

/// An admin whose account will expire does not count.
async fn keep_an_admin(db: &mut Connection) -> Result {
    let left = sqlx::query("SELECT 1 FROM users WHERE admin AND status = 'active' AND expires_at IS NULL");
    let refusal = || Error::invalid("", "That would leave the portal with no lasting admin. Make another admin first.");
    left.fetch_optional(db).await?.map(drop).ok_or_else(refusal)
}

/// All that a closed account loses. Its row, its jobs and its ledger entries stay, and so do its outside
/// identities, so that a provider does not let the same person in anew.
const ERASED: [&str; 5] = [
    "DELETE FROM members WHERE user_id = ?",
    "DELETE FROM ssh_keys WHERE user_id = ?",
    "DELETE FROM recovery_codes WHERE user_id = ?",
    "DELETE FROM saved_jobs WHERE user_id = ?",
    "UPDATE users SET password_hash = '', totp_secret = NULL, admin = 0, expires_at = NULL WHERE id = ?",
];

async fn set_status(db: &mut Connection, post: &Post, id: UserId, (status, reason): (Status, &str), by: &By) -> Result {
    let was = store::by_id(db, id).await?.account;
    let update = sqlx::query(
        "UPDATE users SET status = ?1, status_reason = iif(?1 = 'active', NULL, nullif(?2, '')),
            expires_at = iif(?1 = 'active' AND expires_at <= ?3, NULL, expires_at) WHERE id = ?4",
    );
    update.bind(word(status)).bind(reason).bind(by.at).bind(id.0).execute(&mut *db).await?;
    if status != Status::Active {
        sessions::end_all(db, id).await?;
        let ways_in = [
            "DELETE FROM api_tokens WHERE user_id = ?",
            "DELETE FROM links WHERE user_id = ?",
            "DELETE FROM invitations WHERE invited_by = ?",
        ];
        for sql in ways_in.into_iter().chain(ERASED.into_iter().filter(|_| status == Status::Closed)) {
            sqlx::query(sql).bind(id.0).execute(&mut *db).await?;
        }
        let why = format!("Cancelled, because its owner's account is {}.", word(status));
        match status {
            Status::Expired => cancel::if_waiting(db, Jobs::OfUser(id), &why).await?,
            _ => cancel::all(db, id, None, &why, by.at).await?,
        }
    }
    if status == Status::Closed {
        requests::store::lapse_all_of(db, id, by).await?;
    }
    let event = format!("account.{}", if status == Status::Active { "reactivated".into() } else { word(status) });
    let now = store::by_id(db, id).await?.account;
    by.changed(db, &event, &was.username, state_of(&was), state_of(&now)).await?;
    post.send(db, &[id], Letter::Standing { username: &was.username, status, reason }, by.at).await
}

/// `status` is `suspended`, `closed` or `active`.
pub async fn change(app: &App, actor: &Actor, username: &str, status: &str, reason: &str, now: i64) -> Result {
    actor.require_admin()?;
    let mut check = Check::default();
    let status = check.choice("", status, "a status").unwrap_or(Status::Active);
    let reason = if status == Status::Active { String::new() } else { check.reason("reason", reason) };
    check.finish()?;
    let mut tx = app.db.write().await?;
    let user = store::existing(&mut tx, username).await?;
    let possible = match user.account.status {
        Status::Active => [Status::Suspended, Status::Closed].contains(&status),
        Status::Suspended | Status::Expired => [Status::Active, Status::Closed].contains(&status),
        _ => false,
    };
    if !possible {
        let (is, wanted) = (word(user.account.status), word(status));
        return Err(Error::invalid("", format!("This account is {is}, and cannot be made {wanted}.")));
    }
    set_status(&mut tx, &app.post, user.id(), (status, &reason), &actor.at(now)).await?;
    keep_an_admin(&mut tx).await?;
    tx.commit().await
}

/// Reads an account's last day, which may be none, and returns when that ends.
pub(super) fn expiry(app: &App, check: &mut Check, last_day: &str, now: i64) -> Option<i64> {
    let (zone, given) = (app.machine.site.zone(), !last_day.trim().is_empty());
    given.then(|| clock::end_of(check.last_day("expires", last_day, clock::day_of(now, zone), 50), zone))
}

pub async fn set_terms(app: &App, actor: &Actor, username: &str, form: &Form, now: i64) -> Result {
    actor.require_admin()?;
    let (expires_at, admin) =
        (Check::alone(|check| expiry(app, check, form.text("expires"), now))?, form.text("admin") == "true");
    let (mut tx, by) = (app.db.write().await?, actor.at(now));
    let was = store::active(&mut tx, "", username).await?;
    if form.get("version").is_some_and(|seen| seen != was.account.version()) {
        return Err(Error::changed_meanwhile());
    }
    let update = sqlx::query(
        "UPDATE users SET admin = ?1, expiry_reminded = expiry_reminded AND expires_at IS ?2, expires_at = ?2 WHERE id = ?3",
    );
    update.bind(admin).bind(expires_at).bind(was.id().0).execute(&mut *tx).await?;
    keep_an_admin(&mut tx).await?;
    let is = store::by_id(&mut tx, was.id()).await?.account;
    by.changed(&mut tx, "account.changed", &is.username, state_of(&was.account), state_of(&is)).await?;
    if admin != was.account.admin {
        let what = if admin { "You were made an admin" } else { "You are no longer an admin" };
        let letter =
            Letter::Security { username: &is.username, what, detail: &format!("The admin {} did this.", by.name) };
        app.post.send(&mut tx, &[was.id()], letter, now).await?;
    }
    tx.commit().await
}

/// Lets an account last until `expires_at`, if it would end sooner or has expired.
pub(super) async fn prolong(db: &mut Connection, post: &Post, was: &Account, expires_at: i64, by: &By) -> Result {
    let update = sqlx::query("UPDATE users SET expires_at = ?, expiry_reminded = 0 WHERE id = ?");
    update.bind(expires_at).bind(was.id).execute(&mut *db).await?;
    if was.status == Status::Expired {
        return set_status(db, post, UserId(was.id), (Status::Active, ""), by).await;
    }
    let is = store::by_id(db, UserId(was.id)).await?.account;
    by.changed(db, "account.changed", &is.username, state_of(was), state_of(&is)).await
}

/// Clears all that could keep an admin out, and returns a link that sets their password.
pub async fn recover(db: &Db, post: &Post, actor: &Actor, username: &str, promote: bool, now: i64) -> Result<String> {
    actor.require_admin()?;
    let (mut tx, by) = (db.write().await?, actor.at(now));
    let user = store::existing(&mut tx, username).await?;
    let (id, status) = (user.id(), user.account.status);
    if ![Status::Active, Status::Suspended, Status::Expired].contains(&status) {
        return Err(Error::invalid("", format!("The account {username} is {}.", word(status))));
    } else if !user.account.admin && !promote {
        return Err(Error::invalid("", format!("{username} is no admin. To make them one, add --make-admin.")));
    }
    sqlx::query("UPDATE users SET admin = 1, expires_at = NULL WHERE id = ?").bind(id.0).execute(&mut *tx).await?;
    if status != Status::Active {
        set_status(&mut tx, post, id, (Status::Active, ""), &by).await?;
    }
    totp::erase(&mut tx, id).await?;
    sessions::end_all(&mut tx, id).await?;
    let (what, detail) = ("Your account was recovered on the server", "It is an admin's, with no two-step login.");
    SecurityEvent { event: "account.recovered", what, detail }.record(&mut tx, post, &by, id).await?;
    let link = issue_reset(&mut tx, post, id, &by).await?;
    tx.commit().await.map(|()| link)
}

/// Expires the accounts whose time is up, and warns those whose time nearly is.
pub async fn expire_due(app: &App, now: i64) -> Result {
    let sql = "SELECT id, username, expires_at FROM users
        WHERE status = 'active' AND expires_at <= ?2 AND (expires_at <= ?1 OR (email_confirmed AND NOT expiry_reminded))";
    let due = || sqlx::query_as::<_, (i64, String, i64)>(sql).bind(now).bind(now + REMIND_BEFORE);
    if due().fetch_optional(&mut *app.db.read().await?).await?.is_none() {
        return Ok(());
    }
    let mut tx = app.db.write().await?;
    for (id, username, expires_at) in due().fetch_all(&mut *tx).await? {
        if expires_at <= now {
            set_status(&mut tx, &app.post, UserId(id), (Status::Expired, ""), &By::portal(now)).await?;
        } else {
            let last_day = clock::last_day(expires_at, app.machine.site.zone());
            app.post.send(&mut tx, &[UserId(id)], Letter::AccountEnding { username: &username, last_day }, now).await?;
            sqlx::query("UPDATE users SET expiry_reminded = 1 WHERE id = ?").bind(id).execute(&mut *tx).await?;
        }
    }
    tx.commit().await
}
