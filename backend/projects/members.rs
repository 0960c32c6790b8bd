//! Who is in a project. Leads govern everyone in it, and managers its plain members. Only an admin adds someone unasked.

use frontend::data::{Member, Paged, Project, Role};
use scheduler_bridge::units::GpuSeconds;
use serde_json::json;
use sqlx::Row;
use sqlx::sqlite::SqliteRow;

use super::ProjectId;
use crate::accounts::{Actor, User, UserId, store};
use crate::app::App;
use crate::audit::By;
use crate::db::{Columns, Connection, Db, word};
use crate::error::{Error, Result};
use crate::input::Check;
use crate::jobs::cancel;
use crate::mail::{Letter, Post};
use crate::requests;

const PAGE: u32 = 50;

pub async fn role_of(db: &mut Connection, project: ProjectId, user: UserId) -> Result<Option<Role>> {
    let query =
        sqlx::query("SELECT role FROM members WHERE project_id = ? AND user_id = ?").bind(project.0).bind(user.0);
    Ok(query.try_map(|row| row.word("role")).fetch_optional(db).await?)
}

/// The leads and managers who can log in.
pub async fn leaders(db: &mut Connection, project: ProjectId) -> Result<Vec<UserId>> {
    let sql = "SELECT id FROM members CROSS JOIN users ON id = user_id WHERE project_id = ? AND role <> 'member' AND status = 'active'";
    Ok(sqlx::query_scalar(sql).bind(project.0).fetch_all(db).await?.into_iter().map(UserId).collect())
}

/// Who answers for the project: its leaders or, while it has none, the admins.
pub async fn answerable(db: &mut Connection, project: ProjectId) -> Result<Vec<UserId>> {
    let leaders = leaders(db, project).await?;
    if leaders.is_empty() { store::admins(db).await } else { Ok(leaders) }
}

/// Fails unless the actor may give `role` in the project, and take it away.
pub async fn require_governs(db: &mut Connection, actor: &Actor, project: ProjectId, role: Role) -> Result {
    match role_of(db, project, actor.id).await? {
        _ if actor.is_admin() => Ok(()),
        Some(own) if own.governs(role) => Ok(()),
        Some(Role::Manager) => Err(Error::Forbidden("Only a lead can name or remove leads and managers.")),
        Some(_) => Err(Error::Forbidden("Only the project's leads and managers can do this.")),
        None => Err(Error::NotFound("project")),
    }
}

/// Makes the user a member, or changes their role. An invitation that they had is then of no more use.
pub async fn join(db: &mut Connection, project: ProjectId, user: UserId, role: Role) -> Result {
    let insert = sqlx::query("INSERT OR REPLACE INTO members (project_id, user_id, role) VALUES (?, ?, ?)");
    insert.bind(project.0).bind(user.0).bind(word(role)).execute(&mut *db).await?;
    let delete =
        sqlx::query("DELETE FROM invitations WHERE project_id = ? AND email = (SELECT email FROM users WHERE id = ?)");
    delete.bind(project.0).bind(user.0).execute(db).await?;
    Ok(())
}

/// Gives a role or, with none, removes the member. Their jobs in the project are then cancelled, since those spend
/// its hours and can write its folder.
pub async fn set(
    db: &mut Connection,
    post: &Post,
    (project, name): (ProjectId, &str),
    user: &User,
    role: Option<Role>,
    by: &By,
) -> Result {
    let (id, username) = (user.id(), &user.account.username);
    let was = role_of(db, project, id).await?;
    if was == role {
        return Ok(());
    }
    if let Some(role) = role {
        join(db, project, id, role).await?;
        requests::store::lapse_join(db, project, id, by).await?;
    } else {
        sqlx::query("DELETE FROM members WHERE project_id = ? AND user_id = ?")
            .bind(project.0)
            .bind(id.0)
            .execute(&mut *db)
            .await?;
        requests::store::lapse_in(db, project, id, by).await?;
        cancel::all(db, id, Some(project), "Cancelled, because its owner was removed from the project.", by.at).await?;
    }
    if role != Some(Role::Lead) {
        let delete = sqlx::query("DELETE FROM invitations WHERE project_id = ? AND invited_by = ?");
        delete.bind(project.0).bind(id.0).execute(&mut *db).await?;
    }
    let event = match (was, role) {
        (None, _) => "member.added",
        (_, None) => "member.removed",
        _ => "member.role_changed",
    };
    let [before, after] = [was, role].map(|role| role.map(|role| json!({ "role": role })).unwrap_or_default());
    by.changed(db, event, &format!("{username} in {name}"), before, after).await?;
    let told = Vec::from_iter((by.name != *username).then_some(id));
    post.send(db, &told, Letter::Membership { project: name, by: &by.name, role: role.map(Role::name) }, by.at).await
}

/// `role` is as typed. With none the user is removed, or leaves.
pub async fn change(
    app: &App,
    actor: &Actor,
    project: &Project,
    username: &str,
    role: Option<&str>,
    now: i64,
) -> Result {
    let (id, role) = (ProjectId(project.id), Check::alone(|check| role.map(|role| check.role("role", role)))?);
    let mut tx = app.db.write().await?;
    let leaving = role.is_none() && username == actor.username;
    if !leaving {
        require_governs(&mut tx, actor, id, role.unwrap_or_default()).await?;
    }
    let member = match store::by_username(&mut tx, username).await? {
        Some(user) => role_of(&mut tx, id, user.id()).await?.map(|was| (user, was)),
        None => None,
    };
    let (user, was) = match member {
        Some((user, was)) => (user, Some(was)),
        None if actor.is_admin() => (store::active(&mut tx, "username", username).await?, None),
        None => {
            return Err(Error::invalid(
                "",
                "There is no such member. Invite them by e-mail, or have them ask to join.",
            ));
        }
    };
    if let Some(was) = was.filter(|_| !leaving) {
        require_governs(&mut tx, actor, id, was).await?;
    }
    set(&mut tx, &app.post, (id, &project.name), &user, role, &actor.at(now)).await?;
    let lead = sqlx::query(
        "SELECT 1 FROM members JOIN users ON id = user_id WHERE project_id = ? AND role = 'lead' AND status = 'active'",
    )
    .bind(id.0);
    if was == Some(Role::Lead) && !actor.is_admin() && lead.fetch_optional(&mut *tx).await?.is_none() {
        return Err(Error::invalid("", "A project needs a lead. Name another one first."));
    }
    tx.commit().await
}

pub async fn list(db: &Db, actor: &Actor, project: &Project, after: &str) -> Result<Paged<Member>> {
    let query = sqlx::query(
        "SELECT username, name, role, id = ?1 OR ?2 AS shown,
            coalesce((SELECT taken FROM shares WHERE allocation_id = ?3 AND shares.user_id = id), 0) AS taken
         FROM members CROSS JOIN users ON id = user_id WHERE project_id = ?4 AND username > ?5 ORDER BY username LIMIT ?6",
    );
    let member = |row: SqliteRow| {
        let taken = row.try_get::<bool, _>("shown")?.then_some(GpuSeconds(row.try_get("taken")?));
        Ok(Member { username: row.try_get("username")?, name: row.try_get("name")?, role: row.word("role")?, taken })
    };
    let query = query
        .bind(actor.id.0)
        .bind(actor.is_admin() || project.is_managed())
        .bind(project.allocation.as_ref().map(|each| each.id));
    let members =
        query.bind(project.id).bind(after).bind(PAGE + 1).try_map(member).fetch_all(&mut *db.read().await?).await?;
    Ok(Paged::new(members, PAGE, |member| member.username.clone()))
}
