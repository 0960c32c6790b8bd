//! The admins' page about the portal, its calls in the API, and the help page.

use axum::Json;
use frontend::Form;
use frontend::data::{Checkup, PortalStatus};
use frontend::pages::{help, portal};
use serde_json::Value;

use super::{doctor, status};
use crate::accounts::Actor;
use crate::app::App;
use crate::error::{Error, Result};
use crate::web::{Caller, Done, Fields, Member, Posted, Reply};

pub async fn test_mail(app: &App, actor: &Actor, to: &str, now: i64) -> Result {
    actor.require_admin()?;
    let sender = app
        .sender
        .as_ref()
        .ok_or_else(|| Error::invalid("email", "Mail is off. Run “gpuport admin setup”, and restart the portal."))?;
    sender
        .send_test(to, &app.base_url)
        .await
        .map_err(|cause| Error::invalid("email", format!("It was not sent: {cause}.")))?;
    let mut tx = app.db.write().await?;
    actor.at(now).did(&mut tx, "mail.tested", to.trim(), Value::Null).await?;
    tx.commit().await
}

async fn show(visit: &Member, form: Form) -> Reply {
    let checkups = doctor::examine(&visit.app, &visit.actor).await?;
    visit.form_page(form, |form| portal::page(checkups, form))
}

async fn answer(visit: &Member, posted: Posted, outcome: Result, message: &str) -> Reply {
    match outcome {
        Ok(()) => visit.done("/admin/portal", message),
        Err(error) => show(visit, posted.refused(error)?).await,
    }
}

pub async fn page(visit: Member) -> Reply {
    show(&visit, Form::default()).await
}

pub async fn announce(visit: Member, posted: Posted) -> Reply {
    let outcome = status::announce(&visit.app, &visit.actor, posted.text("announcement"), visit.now).await;
    answer(&visit, posted, outcome, "The announcement is saved.").await
}

pub async fn resume(visit: Member, posted: Posted) -> Reply {
    let outcome = status::resume(&visit.app, &visit.actor, posted.text("what"), visit.now).await;
    answer(&visit, posted, outcome, "It goes on.").await
}

pub async fn send_test(visit: Member, posted: Posted) -> Reply {
    let outcome = test_mail(&visit.app, &visit.actor, posted.text("email"), visit.now).await;
    answer(&visit, posted, outcome, "The mail server has taken it.").await
}

pub async fn help(visit: Member) -> Reply {
    visit.page(|| help::page(&visit.app.machine.site, &visit.app.base_url))
}

pub async fn api_status(call: Caller) -> Json<PortalStatus> {
    Json(call.app.status.borrow().clone())
}

pub async fn api_doctor(call: Caller) -> Result<Json<Vec<Checkup>>> {
    doctor::examine(&call.app, &call.actor).await.map(Json)
}

pub async fn api_announce(call: Caller, fields: Fields) -> Result<Done> {
    status::announce(&call.app, &call.actor, fields.text("announcement"), call.now).await.map(Done)
}

pub async fn api_resume(call: Caller, fields: Fields) -> Result<Done> {
    status::resume(&call.app, &call.actor, fields.text("what"), call.now).await.map(Done)
}

pub async fn api_test_mail(call: Caller, fields: Fields) -> Result<Done> {
    test_mail(&call.app, &call.actor, fields.text("email"), call.now).await.map(Done)
}
