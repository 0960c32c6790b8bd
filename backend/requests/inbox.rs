//! The admins' inbox, and their list of the exceptions in force.

use axum::extract::Query;
use frontend::Form;
use frontend::data::{Kind, Paged, Wish};
use frontend::pages::inbox::{self, Inbox};
use frontend::pages::requests;
use futures_util::future::join_all;
use scheduler_bridge::problem::Problem;
use serde::Deserialize;

use super::query::{self, Filter, Shown};
use super::{background, decide};
use crate::error::{Error, Result};
use crate::mail::outbox;
use crate::projects;
use crate::web::{After, Member, Posted, Reply, local};

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct View {
    pub kind: Option<Kind>,
    pub after: i64,
}

async fn show(visit: &Member, view: View, form: Form) -> Reply {
    let (app, actor) = (&visit.app, &visit.actor);
    let Paged { items, next } = query::inbox(&app.db, actor, view.kind, view.after).await?;
    let mut cases = Vec::new();
    for request in items {
        cases.push(background::case(app, actor, request, visit.now).await?);
    }
    let (projects, mail) = (projects::query::names(&app.db, actor).await?, outbox::health(app, actor).await?);
    visit.form_page(form, |form| inbox::page(Inbox { waiting: Paged { items: cases, next }, projects, mail }, form))
}

pub async fn page(visit: Member, Query(view): Query<View>) -> Reply {
    show(&visit, view, Form::default()).await
}

/// The form's project is for new accounts that were invited to none.
async fn decide_one(visit: &Member, id: i64, posted: &Posted) -> Result {
    let (app, actor, answer) = (&visit.app, &visit.actor, posted.text("answer"));
    let request = query::load(&mut *app.db.read().await?, actor, id).await?;
    let mut changes = Form::of([("answer", answer.into())]);
    if let Wish::Account { project: None, .. } = request.asked {
        changes.set("project", posted.text("project"));
    }
    let outcome = match posted.text("verdict") {
        "approve" => decide::approve(app, actor, id, &changes, visit.now).await,
        "reject" => decide::reject(app, actor, id, answer, visit.now).await,
        _ => Err(Error::invalid("", "Choose to approve or to reject.")),
    };
    match outcome {
        Err(error @ Error::Invalid(_)) => {
            Err(Error::invalid("", format!("{} was not decided now. {error}", request.title())))
        }
        other => other.map(drop),
    }
}

/// Each is decided by itself, so that one which cannot be holds up no other.
pub async fn decide_many(mut visit: Member, mut posted: Posted) -> Reply {
    visit.actor.require_admin()?;
    let shown = if posted.text("all") == "true" { "shown" } else { "request" };
    let ids: Vec<i64> = posted.form.all(shown).filter_map(|id| id.parse().ok()).take(100).collect();
    let mut problems = Vec::from_iter(ids.is_empty().then(|| Problem::new("", "Tick the requests to decide.")));
    let mut done = 0;
    for outcome in join_all(ids.iter().map(|id| decide_one(&visit, *id, &posted))).await {
        match outcome {
            Ok(()) => done += 1,
            Err(error @ (Error::Invalid(_) | Error::NotFound(_))) => problems.push(Problem::new("", error.to_string())),
            Err(error) => return Err(error),
        }
    }
    let verdict = if posted.text("verdict") == "reject" { "rejected" } else { "approved" };
    let message = format!("{done} of {} {verdict}.", ids.len());
    if problems.is_empty() {
        return visit.done(local(posted.text("back"), "/admin"), &message);
    }
    if done > 0 {
        visit.keep("flash", &message);
    }
    posted.form.problems = problems;
    visit.refresh().await?;
    show(&visit, View::default(), posted.form).await
}

pub async fn exceptions(visit: Member, Query(After { after }): Query<After<Option<i64>>>) -> Reply {
    let list =
        query::list(&visit.app.db, &visit.actor, Filter { state: Shown::InForce, everyone: true, after }).await?;
    visit.page(|| requests::exceptions(list))
}
