//! The outbox's page.

use axum::extract::{Path, Query};
use frontend::pages::outbox as outbox_page;

use super::outbox;
use crate::web::{After, Member, Posted, Reply};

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
