//! Invitations to a project, by e-mail. Whoever holds the link may accept, and so may the address's confirmed owner.

use frontend::data::{Invitation, Project, Role};
use serde_json::json;
use sqlx::sqlite::SqliteRow;
use sqlx::{QueryBuilder, Row, Sqlite};

use super::{ProjectId, members};
use crate::accounts::{Actor, UserId, address, store};
use crate::app::App;
use crate::audit::By;
use crate::clock::DAY;
use crate::db::{Columns, Connection, Db, word};
use crate::error::{Error, Result};
use crate::input::Check;
use crate::mail::{Letter, Post};
use crate::secret;
use crate::throttle::Limit;

const LIFETIME: i64 = 14 * DAY;
const MAX_AT_ONCE: usize = 50;
const BY_USER: Limit = Limit { name: "invitations by user", attempts: 200, seconds: DAY };

/// Those that still work. Ends in `AND`.
fn select(now: i64) -> QueryBuilder<Sqlite> {
    let mut sql = QueryBuilder::new(
        "SELECT i.*, p.name AS project, u.username, u.admin FROM invitations i CROSS JOIN projects p ON p.id = i.project_id
            CROSS JOIN users u ON u.id = i.invited_by WHERE i.expires_at > ",
    );
    sql.push_bind(now).push(" AND ");
    sql
}

async fn fetch(db: &mut Connection, mut sql: QueryBuilder<Sqlite>) -> Result<Vec<Invitation>> {
    let invitation = |row: SqliteRow| {
        Ok(Invitation {
            id: row.try_get("id")?,
            project: row.try_get("project")?,
            email: row.try_get("email")?,
            role: row.word("role")?,
            by: row.try_get("username")?,
            by_admin: row.try_get("admin")?,
            mailed: row.try_get("mailed")?,
            expires_at: row.time("expires_at")?,
        })
    };
    Ok(sql.push(" ORDER BY i.id LIMIT 500").build().try_map(invitation).fetch_all(db).await?)
}

fn gone() -> Error {
    Error::LinkSpent("Ask for a new invitation.")
}

pub async fn open(db: &mut Connection, token: &str, now: i64) -> Result<Invitation> {
    let mut sql = select(now);
    sql.push("i.token_hash = ").push_bind(secret::hash(token.trim()));
    fetch(db, sql).await?.pop().ok_or_else(gone)
}

pub async fn latest_for(db: &mut Connection, email: &str, now: i64) -> Result<Option<Invitation>> {
    let mut sql = select(now);
    sql.push("i.email = ").push_bind(email);
    Ok(fetch(db, sql).await?.pop())
}

/// Those to the actor's confirmed address.
pub async fn own(db: &Db, actor: &Actor, now: i64) -> Result<Vec<Invitation>> {
    let mut sql = select(now);
    sql.push("i.email = (SELECT email FROM users WHERE email_confirmed AND id = ").push_bind(actor.id.0).push(")");
    fetch(&mut *db.read().await?, sql).await
}

/// For those who manage it.
pub async fn of_project(db: &Db, actor: &Actor, project: &Project, now: i64) -> Result<Vec<Invitation>> {
    let mut sql = select(now);
    sql.push("i.project_id = ").push_bind(project.id).push(" AND ").push_bind(actor.is_admin() || project.is_managed());
    fetch(&mut *db.read().await?, sql).await
}

/// `emails` holds one or several. Returns each with its link if mail is off, for the inviter to pass on.
pub async fn invite(
    app: &App,
    actor: &Actor,
    project: &Project,
    emails: &str,
    role: &str,
    now: i64,
) -> Result<Vec<(String, String)>> {
    let (id, mut check) = (ProjectId(project.id), Check::default());
    let role = check.role("role", role);
    let mut tx = app.db.write().await?;
    members::require_governs(&mut tx, actor, id, role).await?;
    let typed = check.filled("emails", emails).split(|c: char| c.is_whitespace() || ",;<>".contains(c));
    // Mail programs put a name before each address in brackets.
    let named = emails.contains('<');
    let mut emails: Vec<_> = typed
        .filter(|email| if named { email.contains('@') } else { !email.is_empty() })
        .take(MAX_AT_ONCE + 1)
        .collect();
    emails.sort_by_key(|email| email.to_lowercase());
    emails.dedup_by_key(|email| email.to_lowercase());
    if emails.len() > MAX_AT_ONCE {
        check.fail("emails", format!("Invite at most {MAX_AT_ONCE} people at once."));
    }
    for email in emails.iter().filter(|email| Check::alone(|check| check.email("", email)).is_err()) {
        check.fail("emails", format!("“{}” is not an e-mail address.", scheduler_bridge::problem::brief(email)));
    }
    check.finish()?;
    sqlx::query("DELETE FROM invitations WHERE expires_at <= ?").bind(now).execute(&mut *tx).await?;
    let (mut links, mut anyone) = (Vec::new(), false);
    for email in emails {
        if let Some(owner) = store::owner_of_email(&mut tx, email).await?
            && members::role_of(&mut tx, id, owner.id()).await?.is_some()
        {
            continue;
        }
        let earlier =
            sqlx::query("SELECT role FROM invitations WHERE project_id = ? AND email = ?").bind(id.0).bind(email);
        if let Some(role) = earlier.try_map(|row| row.word("role")).fetch_optional(&mut *tx).await? {
            members::require_governs(&mut tx, actor, id, role).await?;
        }
        anyone = true;
        let throttle = &app.throttle;
        throttle.count(
            &[throttle.counter(BY_USER, actor.id), throttle.counter(address::BY_ADDRESS, email.to_lowercase())],
            now,
        )?;
        let token = &secret::random(20)?;
        let insert = sqlx::query(
            "INSERT OR REPLACE INTO invitations (token_hash, project_id, email, role, invited_by, mailed, expires_at)
             VALUES (?, ?, ?, ?, ?, ?, ?)",
        );
        let insert = insert.bind(secret::hash(token)).bind(id.0).bind(email).bind(word(role)).bind(actor.id.0);
        insert.bind(app.post.on).bind(now + LIFETIME).execute(&mut *tx).await?;
        actor
            .at(now)
            .did(&mut tx, "member.invited", &format!("{email} in {}", project.name), json!({ "role": role }))
            .await?;
        app.post
            .send_to_prove(
                &mut tx,
                email,
                Letter::Invitation { by: &actor.username, project: &project.name, token },
                now,
            )
            .await?;
        links.extend((!app.post.on).then(|| (email.into(), format!("{}/invitation?token={token}", app.base_url))));
    }
    if !anyone {
        return Err(Error::invalid("emails", "There is no address here that is not a member's already."));
    }
    tx.commit().await.map(|()| links)
}

/// Deletes it, and returns its project with that project's name, its address and its role.
async fn remove(db: &mut Connection, id: i64) -> Result<(ProjectId, String, String, Role)> {
    let delete = sqlx::query(
        "DELETE FROM invitations WHERE id = ? RETURNING *, (SELECT name FROM projects WHERE id = project_id) AS name",
    );
    let row = delete.bind(id).fetch_optional(db).await?.ok_or_else(gone)?;
    Ok((ProjectId(row.try_get("project_id")?), row.try_get("name")?, row.try_get("email")?, row.word("role")?))
}

pub async fn withdraw(app: &App, actor: &Actor, project: &Project, id: &str, now: i64) -> Result {
    let mut tx = app.db.write().await?;
    members::require_governs(&mut tx, actor, ProjectId(project.id), Role::Member).await?;
    let (project, name, email, role) = remove(&mut tx, id.parse().unwrap_or(0)).await?;
    members::require_governs(&mut tx, actor, project, role).await?;
    actor
        .at(now)
        .did(&mut tx, "member.invitation_withdrawn", &format!("{email} in {name}"), json!({ "role": role }))
        .await?;
    tx.commit().await
}

/// Someone who is a member already keeps their role.
pub async fn take_up(db: &mut Connection, post: &Post, id: i64, user: UserId, by: &By) -> Result {
    let (project, name, _, role) = remove(db, id).await?;
    let (role, user) = (members::role_of(db, project, user).await?.unwrap_or(role), store::by_id(db, user).await?);
    members::set(db, post, (project, &name), &user, Some(role), by).await
}

/// The invitation is named by its link's token or, if it is among the actor's own, by its id. Returns its project.
pub async fn answer(app: &App, actor: &Actor, (token, id): (&str, &str), accept: bool, now: i64) -> Result<String> {
    let invitation = match own(&app.db, actor, now).await?.into_iter().find(|own| own.id.to_string() == id) {
        Some(own) => own,
        None => open(&mut *app.db.read().await?, token, now).await?,
    };
    let (mut tx, by) = (app.db.write().await?, actor.at(now));
    let event = if accept { "member.invitation_accepted" } else { "member.invitation_declined" };
    by.did(
        &mut tx,
        event,
        &format!("{} in {}", invitation.email, invitation.project),
        json!({ "invited_by": invitation.by }),
    )
    .await?;
    if accept {
        take_up(&mut tx, &app.post, invitation.id, actor.id, &by).await?
    } else {
        remove(&mut tx, invitation.id).await.map(drop)?
    }
    tx.commit().await.map(|()| invitation.project)
}
