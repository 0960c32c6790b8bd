//! Deciding. A decision and all that follows from it are one transaction, which first checks that the request still
//! waits. So of two people who decide at once, the second is told what the first did.

use frontend::Form;
use frontend::data::{Kind, Request, RequestState, Role, Wish};

use super::query;
use super::read::{self, Asker};
use super::store::{self, Granted};
use crate::accounts::{Actor, UserId, admin};
use crate::app::App;
use crate::audit::By;
use crate::clock;
use crate::db::{Connection, word};
use crate::error::{Error, Result};
use crate::exceptions::{self, extension, limits};
use crate::input::Check;
use crate::machine::conditions;
use crate::mail::Letter;
use crate::projects::ledger::{self, Entry};
use crate::projects::{AllocationId, ProjectId, allocations, manage, members};

/// Who asked, and the contact if there is one.
pub async fn parties(db: &mut Connection, id: i64) -> Result<(Asker, Option<UserId>)> {
    let query = sqlx::query_as("SELECT user_id, project_id, contact_id FROM requests WHERE id = ?").bind(id);
    let (user, project, contact): (i64, Option<i64>, Option<i64>) = query.fetch_one(db).await?;
    Ok((Asker { user: UserId(user), project: project.map(ProjectId) }, contact.map(UserId)))
}

/// Mails the request's new state to those whom it concerns, but for `actor`.
pub async fn tell(app: &App, db: &mut Connection, request: &Request, actor: UserId, now: i64) -> Result {
    let (asker, contact) = parties(db, request.id).await?;
    let mut told: Vec<_> = [Some(asker.user), contact].into_iter().flatten().collect();
    if let Some(project) = asker.project.filter(|_| request.ends_at.is_some()) {
        told.extend(members::leaders(db, project).await?);
    }
    told.retain(|user| *user != actor);
    app.post.send(db, &told, Letter::Decided { request }, now).await
}

fn too_late(request: &Request) -> Error {
    let by = (request.state != RequestState::Expired).then(|| format!(" by {}", request.latest_word().0));
    let (title, state) = (request.title(), word(request.state));
    Error::invalid("", format!("{title} is not waiting for a decision: it was {state}{}.", by.unwrap_or_default()))
}

async fn undecided(db: &mut Connection, actor: &Actor, id: i64) -> Result<Request> {
    match query::load(db, actor, id).await? {
        request if !request.decides => Err(Error::Forbidden("This request is not yours to decide.")),
        request if request.state != RequestState::Waiting => Err(too_late(&request)),
        request => Ok(request),
    }
}

async fn carry_out(app: &App, db: &mut Connection, (id, asker): (i64, Asker), wish: &Wish, by: &By) -> Result {
    let (site, project) = (&app.machine.site, asker.project.unwrap_or_default());
    match wish {
        Wish::Account { project, role } => {
            admin::let_in(db, &app.post, asker.user, (project.as_deref(), *role), by).await
        }
        Wish::Project { name, title, allocation } => {
            let project = manage::insert(db, name, title, by.at).await?;
            allocations::create(db, project, allocation, site.zone(), by).await?;
            sqlx::query("UPDATE requests SET project_id = ? WHERE id = ?")
                .bind(project.0)
                .bind(id)
                .execute(&mut *db)
                .await?;
            members::join(db, project, asker.user, Role::Lead).await
        }
        Wish::Renewal { allocation } => allocations::create(db, project, allocation, site.zone(), by).await.map(drop),
        Wish::TopUp { gpu_seconds } => {
            let current = AllocationId(allocations::to_top_up(db, project, by.at).await?.id);
            ledger::append(db, current, Entry::Grant { by: &by.name }, *gpu_seconds, by.at).await
        }
        Wish::Join { role } => members::join(db, project, asker.user, *role).await,
        Wish::Limit { .. } => limits::reconsider(db, site, (asker.user, asker.project), None, by.at).await,
        Wish::Extension { job, minutes } => extension::grant(db, *job, *minutes, by.at).await,
        Wish::Reset => Ok(()),
        Wish::Network { .. } if site.is_slurm() => Ok(()),
        Wish::Network { .. } => conditions::check_network(&app.host),
    }
}

/// `changes` holds any of the request's fields, and the decider's `answer`, which an amendment needs.
pub async fn approve(app: &App, actor: &Actor, id: i64, changes: &Form, now: i64) -> Result<Request> {
    let (mut tx, by, site) = (app.db.write().await?, actor.at(now), &app.machine.site);
    let request = undecided(&mut tx, actor, id).await?;
    let (kind, (asker, _), mut check) = (request.asked.kind(), parties(&mut tx, id).await?, Check::default());
    let answer = check.prose("answer", changes.text("answer"), 2000);
    let mut form =
        Form::of(request.asked.fields().into_iter().filter(|(name, _)| *name == "job" || changes.get(name).is_none()));
    form.values.extend(changes.values.iter().filter(|(name, _)| name != "job").cloned());
    let wish = read::wish(&mut tx, site, (kind, asker), &form, check, now).await?;
    if let (Wish::Join { role }, Some(project)) = (&wish, asker.project) {
        members::require_governs(&mut tx, actor, project, *role).await?;
    }
    if answer.is_empty() && wish.amends(&request.asked, Some(clock::day_of(now, site.zone()))) {
        return Err(Error::invalid("answer", "You have changed what was asked for. Say why."));
    }
    let granted = Granted { wish: &wish, ends_at: wish.until().map(|day| clock::end_of(day, site.zone())) };
    store::settle(&mut tx, &request, RequestState::Approved, Some(granted), &answer, &by).await?;
    carry_out(app, &mut tx, (id, asker), &wish, &by).await?;
    let request = query::load(&mut tx, actor, id).await?;
    if kind != Kind::Account {
        tell(app, &mut tx, &request, actor.id, now).await?;
    }
    tx.commit().await.map(|()| request)
}

/// A registration or a reset may come from anyone, and so may be turned down without a reason.
pub async fn reject(app: &App, actor: &Actor, id: i64, answer: &str, now: i64) -> Result<Request> {
    let mut tx = app.db.write().await?;
    let request = undecided(&mut tx, actor, id).await?;
    let kind = request.asked.kind();
    let answer = &Check::alone(|check| match kind {
        Kind::Account | Kind::Reset => check.line("answer", answer, 500),
        _ => check.reason("answer", answer),
    })?;
    let request = store::settle(&mut tx, &request, RequestState::Rejected, None, answer, &actor.at(now)).await?;
    match kind {
        Kind::Account => {
            let user = parties(&mut tx, id).await?.0.user;
            admin::turn_away(&mut tx, &app.post, user, answer, now).await?;
        }
        Kind::Reset => {}
        _ => tell(app, &mut tx, &request, actor.id, now).await?,
    }
    tx.commit().await.map(|()| request)
}

/// Withdraws a request that waits, or revokes an exception. Revoking another's needs a reason.
pub async fn end(app: &App, actor: &Actor, id: i64, answer: &str, now: i64) -> Result<Request> {
    let (mut tx, by) = (app.db.write().await?, actor.at(now));
    let request = query::load(&mut tx, actor, id).await?;
    if !request.may_end {
        return Err(match request.state {
            RequestState::Waiting => Error::Forbidden("Only whoever asked can withdraw a request."),
            _ if request.in_force() => Error::Forbidden("This exception is not yours to revoke."),
            _ => too_late(&request),
        });
    }
    let own = request.user == actor.username;
    let answer =
        &Check::alone(|check| if own { check.prose("answer", answer, 2000) } else { check.reason("answer", answer) })?;
    let ended = match request.state {
        RequestState::Waiting => store::settle(&mut tx, &request, RequestState::Withdrawn, None, answer, &by).await?,
        _ => exceptions::end(&mut tx, &app.machine.site, &request, (RequestState::Revoked, answer), &by).await?,
    };
    tell(app, &mut tx, &ended, actor.id, now).await?;
    tx.commit().await.map(|()| ended)
}
