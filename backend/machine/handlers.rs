//! The admins' page about the machine, a card's last day, and their calls in the API.

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use frontend::Form;
use frontend::data::{MachineState, Outage, Point};
use frontend::pages::{machine as machine_page, node};

use super::sensors::{self, Subject};
use super::{conditions, outages};
use crate::accounts::Actor;
use crate::app::App;
use crate::error::{Error, Result};
use crate::input::Check;
use crate::jobs::cluster::cluster;
use crate::jobs::query;
use crate::web::{Caller, Fields, Member, Posted, Reply};

const PAGE: &str = "/admin/machine";

async fn state(app: &App, actor: &Actor, now: i64) -> Result<MachineState> {
    super::require_keeper(app, actor)?;
    let mut db = app.db.read().await?;
    Ok(MachineState {
        internet: conditions::internet(&mut db).await?,
        outages: conditions::outages(&mut db, now).await?,
    })
}

async fn set_internet(app: &App, actor: &Actor, typed: &str, now: i64) -> Result {
    super::require_keeper(app, actor)?;
    let open = Check::alone(|check| check.switch("open", typed))?;
    let mut tx = app.db.write().await?;
    conditions::set_internet(&mut tx, &app.host, open, &actor.at(now)).await?;
    tx.commit().await
}

async fn last_day(app: &App, _: &Actor, card: u32) -> Result<Vec<Point>> {
    app.machine
        .nodes()
        .find(|(_, node)| app.machine.cards(node).len() > card as usize)
        .ok_or(Error::NotFound("GPU"))?;
    Ok(sensors::trace(&mut *app.db.read().await?, Subject::Card(card)).await?.points)
}

async fn show(visit: &Member, form: Form) -> Reply {
    let Member { actor, .. } = visit;
    let (internet, cluster) =
        (state(&visit.app, actor, visit.now).await?.internet, cluster(&visit.app, actor, visit.now).await?);
    let running = query::running(&visit.app, actor).await?;
    visit.form_page(form, |form| machine_page::page(internet, cluster, &running, form))
}

async fn answer<T>(visit: &Member, posted: Posted, outcome: Result<T>, message: &str) -> Reply {
    match outcome {
        Ok(_) => visit.done(PAGE, message),
        Err(error) => show(visit, posted.refused(error)?).await,
    }
}

pub async fn page(visit: Member) -> Reply {
    show(&visit, Form::default()).await
}

pub async fn internet(visit: Member, posted: Posted) -> Reply {
    let outcome = set_internet(&visit.app, &visit.actor, posted.text("open"), visit.now).await;
    let message =
        if posted.text("open") == "true" { "Jobs can reach the internet." } else { "The internet is closed to jobs." };
    answer(&visit, posted, outcome, message).await
}

pub async fn add_outage(visit: Member, posted: Posted) -> Reply {
    let zone = visit.logged_in()?.zone.unwrap_or(visit.app.machine.site.zone());
    let outcome = outages::add(&visit.app, &visit.actor, &posted.form, zone, visit.now).await;
    let done = if outcome.as_ref().is_ok_and(|outage| outage.from.is_some()) {
        "It is booked."
    } else {
        "It gets no new job."
    };
    answer(&visit, posted, outcome, &format!("{done} Running jobs carry on.")).await
}

pub async fn end_outage(visit: Member, Path(id): Path<i64>, _: Posted) -> Reply {
    outages::end(&visit.app, &visit.actor, id, visit.now).await?;
    visit.done(PAGE, "It is lifted.")
}

pub async fn card(visit: Member, Path(card): Path<u32>) -> Reply {
    let points = last_day(&visit.app, &visit.actor, card).await?;
    visit.page(|| node::card_history(card, &points))
}

pub async fn api_card(call: Caller, Path(card): Path<u32>) -> Result<Json<Vec<Point>>> {
    last_day(&call.app, &call.actor, card).await.map(Json)
}

pub async fn api_state(call: Caller) -> Result<Json<MachineState>> {
    state(&call.app, &call.actor, call.now).await.map(Json)
}

pub async fn api_internet(call: Caller, fields: Fields) -> Result<Json<MachineState>> {
    set_internet(&call.app, &call.actor, fields.text("open"), call.now).await?;
    api_state(call).await
}

pub async fn api_add_outage(call: Caller, fields: Fields) -> Result<(StatusCode, Json<Outage>)> {
    let (form, zone) = (fields.0, call.app.machine.site.zone());
    Ok((StatusCode::CREATED, Json(outages::add(&call.app, &call.actor, &form, zone, call.now).await?)))
}

pub async fn api_end_outage(call: Caller, Path(id): Path<i64>) -> Result<Json<MachineState>> {
    outages::end(&call.app, &call.actor, id, call.now).await?;
    api_state(call).await
}
