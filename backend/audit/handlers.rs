//! The audit log as a page, a file and an API call.

use axum::Json;
use axum::body::Body;
use axum::extract::Query;
use frontend::data::{AuditEntry, Paged};
use frontend::pages::audit;
use futures_util::stream;
use serde_json::{Value, json};

use super::search::{self, Filter, PAGE};
use crate::error::Result;
use crate::spreadsheet;
use crate::web::{Caller, Member, Posted, Reply, attachment};

/// An export reads this many entries at a time, and holds no connection in between.
const BATCH: u32 = 2000;

pub async fn page(visit: Member, Query(filter): Query<Filter>, query: Query<Vec<(String, String)>>) -> Reply {
    let typed = Posted::of_query(query);
    let (entries, form) = match search::find(&visit.app, &visit.actor, &filter, PAGE).await {
        Ok(entries) => (entries, typed.form),
        Err(error) => (Paged { items: Vec::new(), next: None }, typed.refused(error)?),
    };
    visit.form_page(form, |form| audit::page(entries, form))
}

fn rows(entries: &[AuditEntry], with_header: bool) -> anyhow::Result<Vec<u8>> {
    let mut file = csv::Writer::from_writer(Vec::new());
    if with_header {
        file.write_record(["id", "at", "actor", "client", "event", "subject", "before", "after"])?;
    }
    let text = |value: &Value| if value.is_null() { String::new() } else { value.to_string() };
    for AuditEntry { id, at, actor, client, event, subject, before, after } in entries {
        let (actor, subject) = (spreadsheet::inert(actor), spreadsheet::inert(subject));
        file.serialize((id, at, actor, client, event, subject, text(before), text(after)))?;
    }
    Ok(file.into_inner()?)
}

pub async fn file(visit: Member, Query(mut filter): Query<Filter>) -> Reply {
    filter.after = None;
    search::find(&visit.app, &visit.actor, &filter, 0).await?;
    let mut tx = visit.app.db.write().await?;
    visit.actor.at(visit.now).did(&mut tx, "audit.exported", "audit log", json!(null)).await?;
    tx.commit().await?;
    let batches = stream::try_unfold((visit, Some(filter)), async |(visit, filter)| {
        let Some(mut filter) = filter else { return anyhow::Ok(None) };
        let entries = search::find(&visit.app, &visit.actor, &filter, BATCH).await?;
        let bytes = rows(&entries.items, filter.after.is_none())?;
        filter.after = entries.items.last().map(|entry| entry.id);
        Ok(Some((bytes, (visit, entries.next.map(|_| filter)))))
    });
    attachment("audit.csv", "text/csv; charset=utf-8", Body::from_stream(batches))
}

pub async fn api(call: Caller, Query(filter): Query<Filter>) -> Result<Json<Paged<AuditEntry>>> {
    search::find(&call.app, &call.actor, &filter, PAGE).await.map(Json)
}
