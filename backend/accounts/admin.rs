//! What admins do about accounts: let them in, make them, and look them up.

use frontend::data::{Account, NO_PROJECT, Paged, Role, Status};
use frontend::pages::user::Dossier;
use serde_json::{Value, json};

use super::links::{self, Purpose};
use super::store::{self, NewUser, Profile};
use super::{Actor, SecurityEvent, User, UserId, outside};
use crate::app::App;
use crate::audit::By;
use crate::clock::DAY;
use crate::db::{Columns, Connection, Db};
use crate::error::{Error, Result};
use crate::input::Check;
use crate::mail::{Letter, Post};
use crate::projects::{manage, members};
use crate::{requests, secret};

const USERS_PAGE: u32 = 50;

/// With mail off, the admin's approval also gives the account its address, which stays unconfirmed.
pub async fn let_in(
    db: &mut Connection,
    post: &Post,
    id: UserId,
    (project, role): (Option<&str>, Role),
    by: &By,
) -> Result {
    let account = store::by_id(db, id).await?.account;
    if let Some(owner) = store::owner_of_email(db, &account.email).await?.filter(|owner| owner.id() != id) {
        let owner = owner.account.username;
        return Err(Error::invalid("", format!("This address belongs to the account {owner}. Reject this request.")));
    }
    sqlx::query("UPDATE users SET status = 'active' WHERE id = ?").bind(id.0).execute(&mut *db).await?;
    if let Some(project) = project {
        let project = manage::chosen(db, project).await?.0;
        members::join(db, project, id, role).await?;
    }
    post.send(db, &[id], Letter::Approved { username: &account.username, project }, by.at).await
}

pub async fn turn_away(db: &mut Connection, post: &Post, id: UserId, reason: &str, now: i64) -> Result {
    let update = sqlx::query_scalar(
        "UPDATE users SET status = 'rejected', status_reason = nullif(?, ''), unix_account = NULL WHERE id = ?
         RETURNING username",
    );
    let username: String = update.bind(reason).bind(id.0).fetch_one(&mut *db).await?;
    post.send(db, &[id], Letter::Rejected { username: &username, reason }, now).await
}

/// Mails the link with which an account that an admin made gets its first password. Returns that link's token.
pub(super) async fn offer_password(
    db: &mut Connection,
    post: &Post,
    (id, username, email): (UserId, &str, &str),
    project: Option<&str>,
    now: i64,
) -> Result<String> {
    let token = links::issue(db, Purpose::Reset, Some(id), post.on.then_some(email), now, 7 * DAY).await?;
    post.send_to_prove(db, email, Letter::Invited { username, project, token: &token }, now).await.map(|()| token)
}

/// Makes an active account. Returns the token of the link with which its password is chosen.
pub async fn enrol(
    db: &mut Connection,
    post: &Post,
    new: NewUser<'_>,
    (project, role): (&str, Role),
    by: &By,
) -> Result<(UserId, String)> {
    let (Profile { username, email, .. }, admin) = (new.profile, new.admin);
    let chosen = if project == NO_PROJECT { None } else { Some(manage::chosen(db, project).await?) };
    let id = store::insert(db, new, by.at).await?;
    if let Some((project, _)) = &chosen {
        members::join(db, *project, id, role).await?;
    }
    let project = chosen.as_ref().map(|(_, name)| name.as_str());
    by.did(
        db,
        "account.created",
        username,
        json!({ "email": email, "admin": admin, "project": project, "role": role }),
    )
    .await?;
    Ok((id, offer_password(db, post, (id, username, email), project, by.at).await?))
}

/// Returns the user name and a temporary password.
pub async fn create_user(
    app: &App,
    actor: &Actor,
    profile: &Profile,
    (project, role, admin): (&str, &str, bool),
    now: i64,
) -> Result<(String, String)> {
    actor.require_admin()?;
    let (profile, role) = &Check::alone(|check| (profile.checked(check), check.role("role", role)))?;
    let password = secret::random(10)?;
    let password_hash = &app.passwords.hash(&password).await?;
    let mut tx = app.db.write().await?;
    let new = NewUser { admin, password_hash, password_temporary: true, ..NewUser::plain(profile) };
    enrol(&mut tx, &app.post, new, (project, *role), &actor.at(now)).await?;
    tx.commit().await.map(|()| (profile.username.clone(), password))
}

pub(super) async fn issue_reset(db: &mut Connection, post: &Post, id: UserId, by: &By) -> Result<String> {
    let token = links::issue(db, Purpose::Reset, Some(id), None, by.at, DAY).await?;
    requests::store::answer_reset(db, id, by).await?;
    let (what, detail) = ("An admin made a reset link", "Whoever holds it can choose your password, for a day.");
    SecurityEvent { event: "password.reset_link_made", what, detail }.record(db, post, by, id).await?;
    Ok(format!("{}{}", post.base_url, links::reset_path(&token)))
}

/// Returns the link.
pub async fn reset_link(db: &Db, post: &Post, actor: &Actor, username: &str, now: i64) -> Result<String> {
    actor.require_admin()?;
    let mut tx = db.write().await?;
    let id = store::active(&mut tx, "", username).await?.id();
    let link = issue_reset(&mut tx, post, id, &actor.at(now)).await?;
    tx.commit().await.map(|()| link)
}

pub async fn search(db: &Db, actor: &Actor, text: &str, status: Option<Status>, after: &str) -> Result<Paged<Account>> {
    actor.require_admin()?;
    let query = sqlx::query_as::<_, User>(
        "SELECT * FROM users WHERE username > ? AND instr(lower(username || ' ' || name || ' ' || email), lower(?))
            AND status = coalesce(?, status) ORDER BY username LIMIT ?",
    );
    let query = query.bind(after).bind(text.trim()).bind(status.map(crate::db::word)).bind(USERS_PAGE + 1);
    let accounts = query.fetch_all(&mut *db.read().await?).await?.into_iter().map(|user| user.account).collect();
    Ok(Paged::new(accounts, USERS_PAGE, |account: &Account| account.username.clone()))
}

pub async fn dossier(app: &App, actor: &Actor, username: &str) -> Result<Dossier> {
    actor.require_admin()?;
    let mut db = app.db.read().await?;
    let user = store::existing(&mut db, username).await?;
    let sql = "SELECT name, role FROM members JOIN projects ON id = project_id WHERE user_id = ? ORDER BY name";
    let membership = |row: sqlx::sqlite::SqliteRow| Ok((sqlx::Row::try_get(&row, "name")?, row.word("role")?));
    let projects = sqlx::query(sql).bind(user.id().0).try_map(membership).fetch_all(&mut *db).await?;
    let identities = outside::identities(&mut db, user.id()).await?;
    Ok(Dossier {
        account: user.account,
        projects,
        identities,
        can_link: app.host.can_link(),
        can_provision: app.host.provisions(),
    })
}

/// What the audit log says of an account's standing.
pub(super) fn state_of(account: &Account) -> Value {
    json!({ "status": account.status, "admin": account.admin, "expires_at": account.expires_at, "reason": account.status_reason })
}
