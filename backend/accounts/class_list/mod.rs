//! Enrols a class in a project, from a table of names and addresses. Importing a list twice changes nothing.

pub mod pages;
mod read;

use std::collections::HashMap;

use frontend::data::{Account, ClassRow, Enrolment, Status};
use serde_json::json;

use super::store::{self, NewUser, Profile};
use super::{Actor, admin, links, standing};
use crate::app::App;
use crate::audit::By;
use crate::db::{Connection, word};
use crate::error::{Error, Result};
use crate::input::{Check, short_name};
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

struct Class {
    id: ProjectId,
    name: String,
    /// The end of the accounts that it makes. One that would end sooner lasts as long.
    expires_at: Option<i64>,
}

impl Class {
    async fn read(
        app: &App,
        actor: &Actor,
        project: &str,
        (text, expires): (&str, &str),
        now: i64,
    ) -> Result<(Self, Vec<read::Entry>)> {
        actor.require_admin()?;
        let expires_at = Check::alone(|check| standing::expiry(app, check, expires, now))?;
        let entries = read::entries(text).map_err(|why| Error::invalid("list", why))?;
        let id = manage::existing(&mut *app.db.read().await?, project).await?;
        Ok((Self { id, name: short_name(project), expires_at }, entries))
    }

    fn prolongs(&self, account: &Account) -> bool {
        [Status::Active, Status::Expired].contains(&account.status)
            && account.expires_at.is_some_and(|end| Some(end.timestamp()) < self.expires_at)
    }

    /// So that the admin sees whom an address really stands for.
    fn note(&self, account: &Account) -> String {
        let doubt = if account.email_confirmed { "" } else { ", who has not confirmed this address" };
        let end = match account.expires_at {
            Some(_) if self.prolongs(account) => " It will last until the class's last day.",
            Some(_) => " It keeps its own last day.",
            None => "",
        };
        format!("The account of {}{doubt}.{end}", account.name)
    }
}

/// The line on which each address and each user name of the list was first seen.
type Seen = HashMap<String, u64>;

async fn plan(db: &mut Connection, class: &Class, entry: &read::Entry, seen: &mut Seen) -> Result<(ClassRow, Profile)> {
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
        _ if address.rsplit_once('@').is_some_and(|(_, domain)| !domain.contains('.')) => {
            Err("Address: Its domain has no dot.".into())
        }
        (Some(problem), _) => Err(format!("{}: {}", read::title(&problem.field), problem.message)),
        _ if let Some(line) = seen.get(&address) => Err(format!("This address is on line {line} too.")),
        _ if let Some(line) = seen.get(name) => Err(format!("This user name is on line {line} too.")),
        (_, Some(owner)) if owner.account.status != Status::Active && !class.prolongs(&owner.account) => {
            Err(format!("The account {name} has this address, and is {}.", word(owner.account.status)))
        }
        (_, Some(owner)) if members::role_of(db, class.id, owner.id()).await?.is_some() => Ok(Enrolment::AlreadyMember),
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
    Ok((
        ClassRow {
            line: entry.line,
            name,
            email,
            username,
            role,
            outcome,
            note: owner.map(|owner| class.note(&owner.account)).unwrap_or_default(),
        },
        profile,
    ))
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
    let (class, entries) = Class::read(app, actor, project, (text, expires), now).await?;
    let (mut db, mut seen, mut rows) = (app.db.read().await?, Seen::new(), Vec::new());
    for entry in &entries {
        rows.push(plan(&mut db, &class, entry, &mut seen).await?.0);
    }
    Ok(rows)
}

async fn enrol(
    app: &App,
    db: &mut Connection,
    class: &Class,
    (row, profile): &mut (ClassRow, Profile),
    by: &By,
) -> Result {
    if row.outcome == Ok(Enrolment::NewAccount) {
        let (user, token) = admin::enrol(db, &app.post, NewUser::plain(profile), (&class.name, row.role), by).await?;
        sqlx::query("UPDATE users SET expires_at = ? WHERE id = ?")
            .bind(class.expires_at)
            .bind(user.0)
            .execute(db)
            .await?;
        row.note = if app.post.on { String::new() } else { format!("{}{}", app.base_url, links::reset_path(&token)) };
    } else if row.outcome.is_ok() {
        let user = store::existing(db, &row.username).await?;
        if let Some(end) = class.expires_at.filter(|_| class.prolongs(&user.account)) {
            standing::prolong(db, &app.post, &user.account, end, by).await?;
        }
        if row.outcome == Ok(Enrolment::Joins) {
            members::set(db, &app.post, (class.id, &class.name), &user, Some(row.role), by).await?;
        }
    }
    Ok(())
}

/// Carries out the rows that have no error.
pub async fn import(
    app: &App,
    actor: &Actor,
    project: &str,
    text: &str,
    expires: &str,
    now: i64,
) -> Result<Vec<ClassRow>> {
    let (class, entries) = Class::read(app, actor, project, (text, expires), now).await?;
    let (by, mut seen, mut rows) = (actor.at(now), Seen::new(), Vec::new());
    let mut tx = app.db.write().await?;
    by.did(&mut tx, "member.class_imported", &class.name, json!({ "rows": entries.len(), "accounts_until": expires }))
        .await?;
    for batch in entries.chunks(BATCH) {
        for entry in batch {
            let mut planned = plan(&mut tx, &class, entry, &mut seen).await?;
            enrol(app, &mut tx, &class, &mut planned, &by).await?;
            rows.push(planned.0);
        }
        tx.commit().await?;
        tx = app.db.write().await?;
    }
    Ok(rows)
}
