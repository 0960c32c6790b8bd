//! The admins' pages about Slurm, and their calls in the API.

use axum::Json;
use axum::extract::Request;
use frontend::Form;
use frontend::data::{LinkRow, SlurmState};
use frontend::pages::slurm as page;

use super::{links, reconcile};
use crate::error::{Error, Result};
use crate::input::Check;
use crate::web::{Caller, Fields, Member, Posted, Reply};

fn switch(form: &Form, field: &str) -> Result<bool> {
    Check::alone(|check| check.switch(field, form.text(field)))
}

async fn show(visit: &Member, form: Form) -> Reply {
    let state = reconcile::state(&visit.app, &visit.actor).await?;
    visit.form_page(form, |form| page::page(state, form))
}

pub async fn page(visit: Member) -> Reply {
    show(&visit, Form::default()).await
}

pub async fn manage(visit: Member, posted: Posted) -> Reply {
    let on = posted.text("managing") == "true";
    match reconcile::set_managing(&visit.app, &visit.actor, on, posted.text("plan_version"), visit.now).await {
        Ok(()) if on => visit.done("/admin/slurm", "The portal now keeps Slurm in step."),
        Ok(()) => visit.done("/admin/slurm", "The portal changes nothing more in Slurm. The limits that it set stay."),
        Err(error) => show(&visit, posted.refused(error)?).await,
    }
}

pub async fn links_form(visit: Member) -> Reply {
    let list = links::suggestions(&visit.app, &visit.actor).await?;
    visit.page(|| page::links(Form::of([("list", list)]), None))
}

pub async fn links(visit: Member, request: Request) -> Reply {
    visit.actor.require_admin()?;
    let posted = Posted::with_text_file(request, "list", 3 * links::MAX_BYTES).await?;
    let apply = posted.text("action") == "link";
    let outcome = match posted.form.problems.clone() {
        unreadable if !unreadable.is_empty() => Err(Error::Invalid(unreadable)),
        _ => links::take(&visit.app, &visit.actor, posted.text("list"), apply, visit.now).await,
    };
    match outcome {
        Ok(rows) if apply => visit.page(|| page::linked(rows)),
        Ok(rows) => visit.page(|| page::links(posted.form, Some(rows))),
        Err(error) => visit.refuse(error, posted, |form| page::links(form, None)),
    }
}

pub async fn api_state(call: Caller) -> Result<Json<SlurmState>> {
    reconcile::state(&call.app, &call.actor).await.map(Json)
}

pub async fn api_manage(call: Caller, fields: Fields) -> Result<Json<SlurmState>> {
    call.actor.require_admin()?;
    let form = fields.0;
    reconcile::set_managing(&call.app, &call.actor, switch(&form, "managing")?, form.text("plan_version"), call.now)
        .await?;
    api_state(call).await
}

pub async fn api_links(call: Caller, fields: Fields) -> Result<Json<Vec<LinkRow>>> {
    call.actor.require_admin()?;
    let form = fields.0;
    links::take(&call.app, &call.actor, form.text("list"), switch(&form, "apply")?, call.now).await.map(Json)
}
