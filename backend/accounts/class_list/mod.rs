//! Enrols a class in a project, from a table of names and addresses. Importing a list twice changes nothing.

pub mod pages;
mod read;

use std::collections::HashMap;

use frontend::data::{ClassRow, Enrolment, Status};
use serde_json::json;

use super::store::{self, NewUser, Profile};
use super::{Actor, admin, links, standing};
use crate::app::App;
use crate::audit::By;
use crate::db::{Connection, word};
use crate::error::{Error, Result};
use crate::input::Check;
use crate::projects::{ProjectId, manage, members};

/// Rows in one transaction, so that a long list keeps no job waiting.
const BATCH: usize = 50;

/// A user name from an address, with a number if it is taken here or earlier in the list.
async fn free_name(db: &mut Connection, email: &str, listed: &HashMap<String, u64>) -> Result<String> {
    let local = email.split(['@', '+']).next().unwrap_or_default().to_ascii_lowercase();
    let stem: String = local.chars().filter(|c| c.is_ascii_alphanumeric() || "._-".contains(*c)).take(27).collect();
    let stem = Some(stem.trim_start_matches(['.', '_', '-'])).filter(|stem| !stem.is_empty()).unwrap_or("user");
    let mut name = stem.to_owned();
    for number in 2.. {
        if !listed.contains_key(&name) && store::by_username(db, &name).await?.is_none() {
            break;
        }
        name = format!("{stem}{number}");
    }
    Ok(name)
}

/// The line on which each address and each user name of the list was first seen.
type Seen = HashMap<String, u64>;

async fn plan(
    db: &mut Connection,
    project: ProjectId,
    entry: &read::Entry,
    seen: &mut Seen,
) -> Result<(ClassRow, Profile)> {
    let (mut profile, mut check) = (entry.profile.clone(), Check::default());
    let owner = store::owner_of_email(db, &profile.email).await?;
    match &owner {
        Some(owner) => profile.username = owner.account.username.clone(),
        None if profile.username.is_empty() => profile.username = free_name(db, &profile.email, seen).await?,
        None => {}
    }
    if profile.name.is_empty() {
        profile.name = owner.as_ref().map_or(&profile.username, |owner| &owner.account.name).clone();
    }
    let (profile, role) = (profile.checked(&mut check), check.role("role", &entry.role));
    let (address, name) = (profile.email.to_lowercase(), &profile.username);
    let outcome = match (check.problems.first(), &owner) {
        _ if entry.overlong => {
            Err("This row has more cells than the header. Put quotes around a cell that holds the separator.".into())
        }
        _ if address.is_empty() => Err("There is no address.".into()),
        (Some(problem), _) => Err(format!("{}: {}", read::title(&problem.field), problem.message)),
        _ if let Some(line) = seen.get(&address) => Err(format!("This address is on line {line} too.")),
        _ if let Some(line) = seen.get(name) => Err(format!("This user name is on line {line} too.")),
        (_, Some(owner)) if owner.account.status != Status::Active => {
            Err(format!("The account {name} has this address, and is {}.", word(owner.account.status)))
        }
        (_, Some(owner)) if members::role_of(db, project, owner.id()).await?.is_some() => Ok(Enrolment::AlreadyMember),
        (_, Some(_)) => Ok(Enrolment::Joins),
        _ if store::by_username(db, name).await?.is_some() => {
            Err(format!("The user name {name} belongs to someone with another address."))
        }
        _ => Ok(Enrolment::NewAccount),
    };
    if outcome.is_ok() {
        seen.extend([(address, entry.line), (name.clone(), entry.line)]);
    }
    let (name, email, username) = (profile.name.clone(), profile.email.clone(), profile.username.clone());
    Ok((ClassRow { line: entry.line, name, email, username, role, outcome, link: None }, profile))
}

/// What an import would do with each row.
pub async fn preview(
    app: &App,
    actor: &Actor,
    project: &str,
    text: &str,
    expires: &str,
    now: i64,
) -> Result<Vec<ClassRow>> {
    actor.require_admin()?;
    Check::alone(|check| standing::expiry(app, check, expires, now))?;
    let entries = read::entries(text).map_err(|why| Error::invalid("list", why))?;
    let (mut db, mut seen, mut rows) = (app.db.read().await?, Seen::new(), Vec::new());
    let project = manage::existing(&mut db, project).await?;
    for entry in &entries {
        rows.push(plan(&mut db, project, entry, &mut seen).await?.0);
    }
    Ok(rows)
}

struct Class<'a> {
    id: ProjectId,
    name: &'a str,
    expires_at: Option<i64>,
}

async fn enrol(
    app: &App,
    db: &mut Connection,
    class: &Class<'_>,
    (row, profile): &mut (ClassRow, Profile),
    by: &By,
) -> Result {
    if row.outcome == Ok(Enrolment::NewAccount) {
        let (user, token) = admin::enrol(db, &app.post, NewUser::plain(profile), (class.name, row.role), by).await?;
        sqlx::query("UPDATE users SET expires_at = ? WHERE id = ?")
            .bind(class.expires_at)
            .bind(user.0)
            .execute(db)
            .await?;
        row.link = (!app.post.on).then(|| format!("{}{}", app.base_url, links::reset_path(&token)));
    } else if row.outcome == Ok(Enrolment::Joins) {
        let user = store::existing(db, &row.username).await?;
        members::set(db, &app.post, (class.id, class.name), &user, Some(row.role), by).await?;
    }
    Ok(())
}

/// Carries out the rows that have no error. `expires` is the last day of the accounts that it makes.
pub async fn import(
    app: &App,
    actor: &Actor,
    project: &str,
    text: &str,
    expires: &str,
    now: i64,
) -> Result<Vec<ClassRow>> {
    actor.require_admin()?;
    let expires_at = Check::alone(|check| standing::expiry(app, check, expires, now))?;
    let entries = read::entries(text).map_err(|why| Error::invalid("list", why))?;
    let id = manage::existing(&mut *app.db.read().await?, project).await?;
    let class = Class { id, name: &crate::input::short_name(project), expires_at };
    let (by, mut seen, mut rows) = (actor.at(now), Seen::new(), Vec::new());
    let mut tx = app.db.write().await?;
    by.did(&mut tx, "member.class_imported", class.name, json!({ "rows": entries.len(), "accounts_until": expires }))
        .await?;
    for batch in entries.chunks(BATCH) {
        for entry in batch {
            let mut planned = plan(&mut tx, id, entry, &mut seen).await?;
            enrol(app, &mut tx, &class, &mut planned, &by).await?;
            rows.push(planned.0);
        }
        tx.commit().await?;
        tx = app.db.write().await?;
    }
    Ok(rows)
}
