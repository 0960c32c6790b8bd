//! Finding and making projects.

use frontend::Form;
use frontend::data::Role;

use super::{ProjectId, allocations, members};
use crate::accounts::{Actor, store};
use crate::app::App;
use crate::db::Connection;
use crate::error::{Error, Result};
use crate::input::{Check, short_name};
use crate::{audit, secret};

async fn find(db: &mut Connection, name: &str) -> Result<Option<ProjectId>> {
    let query = sqlx::query_scalar("SELECT id FROM projects WHERE name = ?").bind(short_name(name));
    Ok(query.fetch_optional(db).await?.map(ProjectId))
}

/// The project that a URL names.
pub async fn existing(db: &mut Connection, name: &str) -> Result<ProjectId> {
    find(db, name).await?.ok_or(Error::NotFound("project"))
}

/// The project that a form's field `project` names, with its stored name.
pub async fn chosen(db: &mut Connection, name: &str) -> Result<(ProjectId, String)> {
    let id = find(db, name).await?.ok_or_else(|| Error::invalid("project", "Choose one of the projects."))?;
    Ok((id, short_name(name)))
}

/// That of an account of Slurm's, which is made if need be. What could not stand in a URL becomes an underscore,
/// and such a name ends in a hash, so that two accounts never share a project.
pub async fn of_account(db: &mut Connection, account: &str, now: i64) -> Result<ProjectId> {
    let account = if account.is_empty() { "no-account" } else { account };
    let name = short_name(account).replace(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c), "_");
    let name = if name == short_name(account) {
        name
    } else {
        format!("{name}-{}", &hex::encode(secret::hash(&short_name(account)))[..6])
    };
    match find(db, &name).await? {
        Some(project) => Ok(project),
        None => insert(db, &name, account, now).await,
    }
}

pub async fn check_free(db: &mut Connection, name: &str) -> Result {
    let taken = |_| Err(Error::invalid("name", format!("There is a project named {name} already.")));
    find(db, name).await?.map_or(Ok(()), taken)
}

pub async fn insert(db: &mut Connection, name: &str, title: &str, now: i64) -> Result<ProjectId> {
    check_free(db, name).await?;
    let insert = sqlx::query("INSERT INTO projects (name, title, created_at) VALUES (?, ?, ?)");
    Ok(ProjectId(insert.bind(name).bind(title).bind(now).execute(db).await?.last_insert_rowid()))
}

/// A project's short name and title.
pub fn read_names(check: &mut Check, form: &Form) -> (String, String) {
    let (name, title) = (check.short_name("name", form.text("name")), check.line("title", form.text("title"), 200));
    check.filled("title", &title);
    (name, title)
}

/// An admin's way to a project, with no request. Returns its name.
pub async fn create(app: &App, actor: &Actor, form: &Form, now: i64) -> Result<String> {
    actor.require_admin()?;
    let site = &app.machine.site;
    let ((name, title), grant) =
        Check::alone(|check| (read_names(check, form), allocations::read(check, form, site, now, now)))?;
    let (mut tx, by) = (app.db.write().await?, actor.at(now));
    let project = insert(&mut tx, &name, &title, now).await?;
    allocations::create(&mut tx, project, &grant, site.zone(), &by).await?;
    by.did(&mut tx, "project.created", &name, audit::values(grant.fields())).await?;
    if !form.text("lead").trim().is_empty() {
        let lead = store::active(&mut tx, "lead", form.text("lead")).await?;
        members::set(&mut tx, &app.post, (project, &name), &lead, Some(Role::Lead), &by).await?;
    }
    tx.commit().await.map(|()| name)
}
