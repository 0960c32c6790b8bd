//! The pages on which requests are made, followed and decided.

use axum::extract::{Path, Query};
use frontend::Form;
use frontend::data::{Kind, Request};
use frontend::pages::{request, request_form, requests};

use super::query::{self, Filter};
use super::{ask, background, decide, offer};
use crate::clock;
use crate::db::word;
use crate::error::{Error, Result};
use crate::projects::{self, allocations, manage};
use crate::web::{Member, Posted, Reply, local};

pub async fn list(visit: Member, Query(filter): Query<Filter>) -> Reply {
    let list = query::list(&visit.app.db, &visit.actor, filter).await?;
    visit.page(|| requests::page(list))
}

async fn show_form(visit: &Member, kind: Kind, mut form: Form) -> Reply {
    if [Kind::Account, Kind::Reset].contains(&kind) {
        return Err(Error::NotFound("page"));
    }
    let mut db = visit.app.db.read().await?;
    let projects = ask::projects_for(&mut db, &visit.actor, kind).await?;
    // A renewal starts from the terms of the latest allocation.
    let renewed = projects.iter().find(|name| form.get("project").is_none_or(|chosen| chosen == *name));
    if let Some(name) = renewed.filter(|_| kind == Kind::Renewal && form.get("csrf").is_none()) {
        let (project, zone) = (manage::existing(&mut db, name).await?, visit.app.machine.site.zone());
        let from = clock::day_of(allocations::next_start(&mut db, project, visit.now).await?, zone);
        let latest = allocations::all(&mut db, project, visit.actor.id).await?.into_iter().next();
        let terms = latest.map(|latest| latest.terms(zone).renewed(from).fields()).unwrap_or_default();
        form.values.splice(..0, Form::of(terms).values);
    }
    drop(db);
    visit.form_page(form, |form| request_form::page(kind, form, offer(&visit.app, projects)))
}

/// The URL's query can fill in any field.
pub async fn form(visit: Member, Path(kind): Path<Kind>, query: Query<Vec<(String, String)>>) -> Reply {
    show_form(&visit, kind, Posted::of_query(query).form).await
}

pub async fn ask(visit: Member, Path(kind): Path<Kind>, posted: Posted) -> Reply {
    match ask::ask(&visit.app, &visit.actor, kind, &posted.form, visit.now).await {
        Ok(id) => visit.done(&format!("/requests/{id}"), "Your request is sent."),
        Err(error) => show_form(&visit, kind, posted.refused(error)?).await,
    }
}

async fn show(visit: &Member, id: i64, form: Form) -> Reply {
    let (app, actor) = (&visit.app, &visit.actor);
    let request = query::load(&mut *app.db.read().await?, actor, id).await?;
    let projects =
        if request.asked.kind() == Kind::Account { projects::query::names(&app.db, actor).await? } else { Vec::new() };
    let case = background::case(app, actor, request, visit.now).await?;
    visit.form_page(form, |form| request::page(case, offer(app, projects), form))
}

pub async fn one(visit: Member, Path(id): Path<i64>) -> Reply {
    show(&visit, id, Form::default()).await
}

/// Goes back to where the decision was made or, if it was refused, to the request with the problems.
async fn decided(visit: &Member, id: i64, outcome: Result<Request>, posted: Posted) -> Reply {
    match outcome {
        Ok(request) => {
            let message = format!("{}: {}.", request.title(), word(request.state));
            visit.done(local(posted.text("back"), &format!("/requests/{id}")), &message)
        }
        Err(error) => show(visit, id, posted.refused(error)?).await,
    }
}

pub async fn approve(visit: Member, Path(id): Path<i64>, posted: Posted) -> Reply {
    decided(&visit, id, decide::approve(&visit.app, &visit.actor, id, &posted.form, visit.now).await, posted).await
}

pub async fn reject(visit: Member, Path(id): Path<i64>, posted: Posted) -> Reply {
    decided(&visit, id, decide::reject(&visit.app, &visit.actor, id, posted.text("answer"), visit.now).await, posted)
        .await
}

pub async fn end(visit: Member, Path(id): Path<i64>, posted: Posted) -> Reply {
    decided(&visit, id, decide::end(&visit.app, &visit.actor, id, posted.text("answer"), visit.now).await, posted).await
}
