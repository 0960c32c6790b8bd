//! The project pages, and their API calls.

use axum::Json;
use axum::extract::{Path, Query};
use frontend::Form;
use frontend::data::{Paged, Project, Range};
use frontend::pages::{project, projects};
use serde::Deserialize;

use super::{allocations, manage, query};
use crate::error::Result;
use crate::input::short_name;
use crate::web::{After, Caller, Member, Posted, Reply};

pub async fn list(visit: Member, Query(page): Query<After<String>>) -> Reply {
    let projects = query::list(&visit.app, &visit.actor, &page.after, visit.now).await?;
    visit.page(|| projects::list(projects))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct View {
    range: Range,
    after: String,
}

async fn show(visit: &Member, name: &str, view: View, form: Form) -> Reply {
    let overview = query::overview(&visit.app, &visit.actor, name, view.range, &view.after, visit.now).await?;
    visit.form_page(form, |form| project::page(overview, form))
}

pub async fn one(visit: Member, Path(name): Path<String>, Query(view): Query<View>) -> Reply {
    show(&visit, &name, view, Form::default()).await
}

pub async fn new_form(visit: Member) -> Reply {
    visit.actor.require_admin()?;
    visit.page(|| projects::new(Form::default()))
}

pub async fn create(visit: Member, posted: Posted) -> Reply {
    match manage::create(&visit.app, &visit.actor, &posted.parse()?, visit.now).await {
        Ok(name) => visit.done(&format!("/projects/{name}"), "The project is ready."),
        Err(error) => visit.refuse(error, posted, projects::new),
    }
}

/// Goes back to the project's page, with the message or with the problems.
async fn changed(visit: &Member, name: &str, outcome: Result, posted: Posted, message: &str) -> Reply {
    match outcome {
        Ok(()) => visit.done(&format!("/projects/{}", short_name(name)), message),
        Err(error) => show(visit, name, View::default(), posted.refused(error)?).await,
    }
}

pub async fn add_member(visit: Member, Path(name): Path<String>, posted: Posted) -> Reply {
    let outcome = manage::add_member(&visit.app.db, &visit.actor, &name, posted.text("username"), posted.role()?).await;
    changed(&visit, &name, outcome, posted, "The membership is saved.").await
}

pub async fn remove_member(visit: Member, Path(name): Path<String>, posted: Posted) -> Reply {
    let outcome = manage::remove_member(&visit.app.db, &visit.actor, &name, posted.text("username")).await;
    changed(
        &visit,
        &name,
        outcome,
        posted,
        "The member is removed, and any jobs of theirs in this project are cancelled.",
    )
    .await
}

pub async fn grant(visit: Member, Path(name): Path<String>, posted: Posted) -> Reply {
    let outcome =
        allocations::grant(&visit.app, &visit.actor, &name, posted.text("hours"), posted.text("until"), visit.now)
            .await;
    changed(&visit, &name, outcome, posted, "The allocation is granted.").await
}

pub async fn top_up(visit: Member, Path(name): Path<String>, posted: Posted) -> Reply {
    let outcome =
        allocations::top_up(&visit.app, &visit.actor, &name, posted.text("extra"), posted.text("granted"), visit.now)
            .await;
    changed(&visit, &name, outcome, posted, "The GPU-hours are added.").await
}

pub async fn api_list(call: Caller, Query(page): Query<After<String>>) -> Result<Json<Paged<Project>>> {
    query::list(&call.app, &call.actor, &page.after, call.now).await.map(Json)
}

pub async fn api_one(call: Caller, Path(name): Path<String>) -> Result<Json<Project>> {
    query::one(&call.app, &call.actor, &name, call.now).await.map(Json)
}
