//! What admins decide about accounts.

use std::io::ErrorKind;

use frontend::data::{Account, Paged, Role, Status};
use frontend::pages::inbox::Inbox;
use frontend::pages::users::Dossier;
use scheduler_bridge::host::Owner;

use super::links::{self, Purpose};
use super::store::{self, NewUser, Profile};
use super::{Actor, User, UserId};
use crate::app::App;
use crate::clock::DAY;
use crate::db::{Connection, Db};
use crate::error::{Error, Result};
use crate::input::Check;
use crate::mail::Letter;
use crate::projects::{self, manage};
use crate::{jobs, secret};

const INBOX_PAGE: u32 = 20;
const USERS_PAGE: u32 = 50;

fn accounts(users: Vec<User>) -> Vec<Account> {
    users.into_iter().map(|user| user.account).collect()
}

pub async fn inbox_count(db: &Db, actor: &Actor) -> Result<i64> {
    actor.require_admin()?;
    Ok(sqlx::query_scalar("SELECT count(*) FROM users WHERE in_inbox").fetch_one(&mut *db.read().await?).await?)
}

pub async fn inbox(app: &App, actor: &Actor, after: i64) -> Result<Inbox> {
    actor.require_admin()?;
    let projects = projects::query::names(&app.db, actor).await?;
    let mut db = app.db.read().await?;
    let query = sqlx::query_as("SELECT * FROM users WHERE in_inbox AND id > ? ORDER BY id LIMIT ?");
    let waiting = accounts(query.bind(after).bind(INBOX_PAGE + 1).fetch_all(&mut *db).await?);
    let waiting = Paged::new(waiting, INBOX_PAGE, |account| account.id.to_string());
    Ok(Inbox { waiting, projects, mail: app.post.health(&mut db).await? })
}

/// Of two admins deciding the same request, the second is told so.
async fn undecided(db: &mut Connection, id: UserId) -> Result<Account> {
    let account = store::by_id(db, id).await?.account;
    match account.status {
        Status::Pending => Ok(account),
        _ => Err(Error::invalid("", format!("The request of {} is not waiting for a decision.", account.username))),
    }
}

/// With mail off, the admin's approval also vouches for the address.
pub async fn approve(app: &App, actor: &Actor, id: UserId, project: &str, role: Role, now: i64) -> Result<Account> {
    actor.require_admin()?;
    let mut tx = app.db.write().await?;
    let account = undecided(&mut tx, id).await?;
    if let Some(owner) = store::owner_of_email(&mut tx, &account.email).await?.filter(|owner| owner.id() != id) {
        let owner = owner.account.username;
        return Err(Error::invalid("", format!("This address belongs to the account {owner}. Reject this request.")));
    }
    let (project_id, project) = manage::chosen(&mut tx, project).await?;
    sqlx::query("UPDATE users SET status = 'active' WHERE id = ?").bind(id.0).execute(&mut *tx).await?;
    manage::join(&mut tx, project_id, id, role).await?;
    app.post
        .queue(&mut tx, &account.email, Letter::Approved { username: &account.username, project: &project }, now)
        .await?;
    tx.commit().await.map(|()| account)
}

pub async fn reject(app: &App, actor: &Actor, id: UserId, reason: &str, now: i64) -> Result<Account> {
    actor.require_admin()?;
    let mut check = Check::default();
    let reason = &check.line("reason", reason, 500);
    check.finish()?;
    let mut tx = app.db.write().await?;
    let account = undecided(&mut tx, id).await?;
    let sql = "UPDATE users SET status = 'rejected', rejection = nullif(?, '') WHERE id = ?";
    sqlx::query(sql).bind(reason).bind(id.0).execute(&mut *tx).await?;
    if account.email_confirmed {
        app.post.queue(&mut tx, &account.email, Letter::Rejected { username: &account.username, reason }, now).await?;
    }
    tx.commit().await.map(|()| account)
}

/// Returns the user name and a temporary password.
pub async fn create_user(
    app: &App,
    actor: &Actor,
    profile: &Profile,
    (project, role, admin): (&str, Role, bool),
    now: i64,
) -> Result<(String, String)> {
    actor.require_admin()?;
    let mut check = Check::default();
    let profile = &profile.checked(&mut check);
    check.finish()?;
    let password = secret::random(10)?;
    let password_hash = &app.passwords.hash(&password).await?;

    let mut tx = app.db.write().await?;
    let (project_id, project) = manage::chosen(&mut tx, project).await?;
    let new = NewUser { profile, status: Status::Active, admin, password_hash, password_temporary: true };
    let id = store::insert(&mut tx, new, now).await?;
    manage::join(&mut tx, project_id, id, role).await?;
    let token = &links::issue(&mut tx, Purpose::Reset, Some(id), now, 7 * DAY).await?;
    let letter = Letter::Invited { username: &profile.username, project: &project, token };
    app.post.queue(&mut tx, &profile.email, letter, now).await?;
    tx.commit().await.map(|()| (profile.username.clone(), password))
}

/// Returns the link's path.
pub async fn reset_link(db: &Db, actor: &Actor, username: &str, now: i64) -> Result<String> {
    actor.require_admin()?;
    let mut tx = db.write().await?;
    let id = store::active(&mut tx, "", username).await?.id();
    let token = links::issue(&mut tx, Purpose::Reset, Some(id), now, DAY).await?;
    clear_reset_request(&mut tx, id).await?;
    tx.commit().await.map(|()| links::reset_path(&token))
}

pub async fn dismiss_reset(db: &Db, actor: &Actor, id: UserId) -> Result {
    actor.require_admin()?;
    let mut tx = db.write().await?;
    clear_reset_request(&mut tx, id).await?;
    tx.commit().await
}

async fn clear_reset_request(db: &mut Connection, id: UserId) -> Result {
    sqlx::query("UPDATE users SET reset_asked_at = NULL WHERE id = ?").bind(id.0).execute(db).await?;
    Ok(())
}

pub async fn search(db: &Db, actor: &Actor, text: &str, after: &str) -> Result<Paged<Account>> {
    actor.require_admin()?;
    let query = sqlx::query_as(
        "SELECT * FROM users WHERE username > ? AND instr(lower(username || ' ' || name || ' ' || email), lower(?))
         ORDER BY username LIMIT ?",
    );
    let users = query.bind(after).bind(text.trim()).bind(USERS_PAGE + 1).fetch_all(&mut *db.read().await?).await?;
    Ok(Paged::new(accounts(users), USERS_PAGE, |account| account.username.clone()))
}

pub async fn dossier(app: &App, actor: &Actor, username: &str) -> Result<Dossier> {
    actor.require_admin()?;
    let mut db = app.db.read().await?;
    let account = store::by_username(&mut db, username).await?.ok_or(Error::NotFound("user"))?.account;
    let sql = "SELECT name FROM members JOIN projects ON id = project_id WHERE user_id = ? ORDER BY name";
    let projects = sqlx::query_scalar(sql).bind(account.id).fetch_all(&mut *db).await?;
    Ok(Dossier { account, projects, can_link: app.host.has_helper() })
}

/// Links the user to a Unix account or, given an empty name, makes them managed again.
pub async fn link(app: &App, actor: &Actor, username: &str, unix_account: &str) -> Result {
    actor.require_admin()?;
    let refuse = |message: String| Error::invalid("unix_account", message);
    let user = store::active(&mut *app.db.read().await?, "", username).await?;
    let link = Some(unix_account.trim().to_owned()).filter(|name| !name.is_empty());
    app.host.check(&Owner { link: link.clone(), ..user.owner() }).await.map_err(|cause| match cause.kind() {
        ErrorKind::InvalidInput => refuse(format!("This cannot be linked: {cause}.")),
        ErrorKind::NotFound | ErrorKind::PermissionDenied => refuse(format!("Its home cannot be opened: {cause}.")),
        _ => cause.into(),
    })?;
    let mut tx = app.db.write().await?;
    if jobs::query::active_count(&mut tx, user.id()).await? > 0 {
        return Err(refuse("They have jobs waiting or running. Change the link when those have ended.".into()));
    }
    let other = sqlx::query_scalar::<_, String>("SELECT username FROM users WHERE unix_account = ? AND id <> ?");
    if let Some(other) = other.bind(&link).bind(user.id().0).fetch_optional(&mut *tx).await? {
        return Err(refuse(format!("That Unix account is linked to {other}.")));
    }
    sqlx::query("UPDATE users SET unix_account = ? WHERE id = ?")
        .bind(link)
        .bind(user.id().0)
        .execute(&mut *tx)
        .await?;
    tx.commit().await
}
