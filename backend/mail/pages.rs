//! The outbox's page, and its calls in the API.

use axum::Json;
use axum::extract::{Path, Query};
use frontend::data::{Paged, QueuedMail};
use frontend::pages::outbox as outbox_page;

use super::outbox;
use crate::error::Result;
use crate::web::{After, Caller, Done, Member, Posted, Reply};

pub async fn page(visit: Member, Query(page): Query<After<i64>>) -> Reply {
    let (app, actor) = (&visit.app, &visit.actor);
    let (mails, health) = (outbox::list(app, actor, page.after).await?, outbox::health(app, actor).await?);
    visit.page(|| outbox_page::page(mails, health))
}

pub async fn retry(visit: Member, _: Posted) -> Reply {
    outbox::retry_all(&visit.app, &visit.actor, visit.now).await?;
    visit.done("/admin/mail", "All mail is being tried again.")
}

pub async fn discard(visit: Member, Path(id): Path<i64>, _: Posted) -> Reply {
    outbox::discard(&visit.app, &visit.actor, id, visit.now).await?;
    visit.done("/admin/mail", "The mail is discarded.")
}

pub async fn api_list(call: Caller, Query(page): Query<After<i64>>) -> Result<Json<Paged<QueuedMail>>> {
    outbox::list(&call.app, &call.actor, page.after).await.map(Json)
}

pub async fn api_retry(call: Caller) -> Result<Done> {
    outbox::retry_all(&call.app, &call.actor, call.now).await.map(Done)
}

pub async fn api_discard(call: Caller, Path(id): Path<i64>) -> Result<Done> {
    outbox::discard(&call.app, &call.actor, id, call.now).await.map(Done)
}
