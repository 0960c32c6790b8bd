//! Making projects, and changing who is in them.

use frontend::data::Role;
use serde::Deserialize;

use super::{ProjectId, allocations};
use crate::accounts::{Actor, UserId, store};
use crate::app::App;
use crate::db::{Connection, Db, word};
use crate::error::{Error, Result};
use crate::input::{Check, short_name};
use crate::jobs;

async fn find(db: &mut Connection, name: &str) -> Result<Option<ProjectId>> {
    let query = sqlx::query_scalar("SELECT id FROM projects WHERE name = ?").bind(short_name(name));
    Ok(query.fetch_optional(db).await?.map(ProjectId))
}

/// The project that a URL names.
pub(super) async fn existing(db: &mut Connection, name: &str) -> Result<ProjectId> {
    find(db, name).await?.ok_or(Error::NotFound("project"))
}

/// The project that a form's field `project` names, with its stored name.
pub async fn chosen(db: &mut Connection, name: &str) -> Result<(ProjectId, String)> {
    let id = find(db, name).await?.ok_or_else(|| Error::invalid("project", "Choose one of the projects."))?;
    Ok((id, short_name(name)))
}

pub async fn insert(db: &mut Connection, name: &str, title: &str, now: i64) -> Result<ProjectId> {
    if find(db, name).await?.is_some() {
        return Err(Error::invalid("name", format!("There is a project named {name} already.")));
    }
    let insert = sqlx::query("INSERT INTO projects (name, title, created_at) VALUES (?, ?, ?)");
    Ok(ProjectId(insert.bind(name).bind(title).bind(now).execute(db).await?.last_insert_rowid()))
}

/// Makes the user a member, or changes their role.
pub async fn join(db: &mut Connection, project: ProjectId, user: UserId, role: Role) -> Result {
    let insert = sqlx::query("INSERT OR REPLACE INTO members (project_id, user_id, role) VALUES (?, ?, ?)");
    insert.bind(project.0).bind(user.0).bind(word(role)).execute(db).await?;
    Ok(())
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NewProject {
    name: String,
    title: String,
    hours: String,
    until: String,
    lead: String,
}

/// Returns the project's name.
pub async fn create(app: &App, actor: &Actor, new: &NewProject, now: i64) -> Result<String> {
    actor.require_admin()?;
    let mut check = Check::default();
    let (name, title) = (check.short_name("name", &new.name), check.line("title", &new.title, 200));
    check.filled("title", &title);
    let (amount, span) = allocations::terms(&mut check, &new.hours, &new.until, now, app.machine.site.zone());
    check.finish()?;
    let mut tx = app.db.write().await?;
    let project = insert(&mut tx, &name, &title, now).await?;
    allocations::insert(&mut tx, project, span, amount, actor.id, now).await?;
    if !new.lead.trim().is_empty() {
        let lead = store::active(&mut tx, "lead", &new.lead).await?;
        join(&mut tx, project, lead.id(), Role::Lead).await?;
    }
    tx.commit().await.map(|()| name)
}

pub async fn add_member(db: &Db, actor: &Actor, project: &str, username: &str, role: Role) -> Result {
    actor.require_admin()?;
    let mut tx = db.write().await?;
    let (project, user) = (existing(&mut tx, project).await?, store::active(&mut tx, "username", username).await?);
    join(&mut tx, project, user.id(), role).await?;
    tx.commit().await
}

/// Their jobs in the project are cancelled, since those spend its hours and can write its folder.
pub async fn remove_member(db: &Db, actor: &Actor, project: &str, username: &str) -> Result {
    actor.require_admin()?;
    let mut tx = db.write().await?;
    let (project, user) = (existing(&mut tx, project).await?, store::active(&mut tx, "username", username).await?);
    let delete = sqlx::query("DELETE FROM members WHERE project_id = ? AND user_id = ?");
    delete.bind(project.0).bind(user.id().0).execute(&mut *tx).await?;
    jobs::cancel::all_in_project(&mut tx, user.id(), project).await?;
    tx.commit().await
}
