//! The pages of projects and their allocations.

use axum::extract::{Path, Query};
use frontend::Form;
use frontend::pages::{allocations as allocations_page, job, project, projects};

use super::{allocations, invitations, manage, query, refunds};
use crate::error::Result;
use crate::input::short_name;
use crate::jobs::number::Number;
use crate::web::{After, Member, Posted, Reply};
use crate::{jobs, requests, usage};

pub async fn list(visit: Member, Query(page): Query<After<String>>) -> Reply {
    let projects = query::list(&visit.app, &visit.actor, &page.after, visit.now).await?;
    let invitations = invitations::own(&visit.app.db, &visit.actor, visit.now).await?;
    visit.page(|| projects::list(projects, invitations))
}

pub async fn one(visit: Member, Path(name): Path<String>) -> Reply {
    let (app, actor) = (&visit.app, &visit.actor);
    let project = query::one(app, actor, &name, visit.now).await?;
    let (usage, burn_down) = usage::report::of_project(app, actor, &project, &visit.filters(), visit.now).await?;
    let open = requests::query::open_in(&app.db, actor, project.id).await?;
    visit.page(|| project::page(project, usage, burn_down, open))
}

pub async fn new_form(visit: Member) -> Reply {
    visit.actor.require_admin()?;
    visit.page(|| projects::new(Form::of([("hours", "1000".into())]), requests::offer(&visit.app, Vec::new())))
}

pub async fn create(visit: Member, posted: Posted) -> Reply {
    match manage::create(&visit.app, &visit.actor, &posted.form, visit.now).await {
        Ok(name) => visit.done(&format!("/projects/{name}"), "The project is ready."),
        Err(error) => visit.refuse(error, posted, |form| projects::new(form, requests::offer(&visit.app, Vec::new()))),
    }
}

async fn show_allocations(visit: &Member, name: &str, form: Form) -> Reply {
    let project = query::one(&visit.app, &visit.actor, name, visit.now).await?;
    let (history, offer) =
        (query::history(&visit.app.db, &visit.actor, &project, None).await?, requests::offer(&visit.app, Vec::new()));
    visit.form_page(form, |form| allocations_page::page(project, history, offer, form))
}

pub async fn allocations(visit: Member, Path(name): Path<String>) -> Reply {
    show_allocations(&visit, &name, Form::default()).await
}

/// Goes back to the allocations, with the message or with the problems.
async fn changed(visit: &Member, name: &str, outcome: Result, posted: Posted, message: &str) -> Reply {
    match outcome {
        Ok(()) => visit.done(&format!("/projects/{}/allocations", short_name(name)), message),
        Err(error) => show_allocations(visit, name, posted.refused(error)?).await,
    }
}

pub async fn grant(visit: Member, Path(name): Path<String>, posted: Posted) -> Reply {
    let outcome = allocations::grant(&visit.app, &visit.actor, &name, &posted.form, visit.now).await;
    changed(&visit, &name, outcome, posted, "The allocation is granted.").await
}

pub async fn top_up(visit: Member, Path(name): Path<String>, posted: Posted) -> Reply {
    let outcome = allocations::top_up(&visit.app, &visit.actor, &name, &posted.form, visit.now).await;
    changed(&visit, &name, outcome, posted, "The GPU-hours are added.").await
}

pub async fn amend(visit: Member, Path(name): Path<String>, posted: Posted) -> Reply {
    let outcome = allocations::amend(&visit.app, &visit.actor, &name, &posted.form, visit.now).await;
    changed(&visit, &name, outcome, posted, "The allocation is changed.").await
}

pub async fn refund(visit: Member, Path(id): Path<Number>, posted: Posted) -> Reply {
    match refunds::refund(&visit.app, &visit.actor, id, &posted.form, visit.now).await {
        Ok(()) => visit.done(&format!("/jobs/{id}"), "The job is refunded."),
        Err(error) => {
            let (form, job) = (posted.refused(error)?, jobs::query::one(&visit.app, &visit.actor, id).await?);
            visit.form_page(form, |form| job::refund(&job, form))
        }
    }
}
