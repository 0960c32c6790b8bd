//! The audit log as a page, a file and an API call.

use axum::Json;
use axum::extract::Query;
use frontend::data::{AuditEntry, Paged};
use frontend::pages::audit;
use serde_json::{Value, json};

use super::search::{self, Filter, PAGE};
use crate::error::Result;
use crate::spreadsheet::{Format, Sheet};
use crate::web::{Caller, Member, Posted, Reply, download};

pub async fn page(visit: Member, Query(filter): Query<Filter>, query: Query<Vec<(String, String)>>) -> Reply {
    let typed = Posted::of_query(query);
    let (entries, form) = match search::find(&visit.app, &visit.actor, &filter, PAGE).await {
        Ok(entries) => (entries, typed.form),
        Err(error) => (Paged { items: Vec::new(), next: None }, typed.refused(error)?),
    };
    visit.form_page(form, |form| audit::page(entries, form))
}

fn row(AuditEntry { id, at, actor, client, event, subject, before, after }: AuditEntry) -> Vec<Value> {
    let text = |value: Value| Some(value).filter(|value| !value.is_null()).map(|value| value.to_string()).into();
    vec![id.into(), json!(at), actor.into(), client.into(), event.into(), subject.into(), text(before), text(after)]
}

/// It holds no connection between two batches.
async fn write(visit: &Member, mut filter: Filter, sheet: &mut Sheet) -> Result {
    loop {
        let Paged { items, next } = search::find(&visit.app, &visit.actor, &filter, Sheet::BATCH as u32).await?;
        filter.after = items.last().map(|entry| entry.id);
        sheet.add(items.into_iter().map(row).collect()).await?;
        if next.is_none() {
            return Ok(());
        }
    }
}

pub async fn file(visit: Member, Query(mut filter): Query<Filter>) -> Reply {
    filter.after = None;
    search::find(&visit.app, &visit.actor, &filter, 0).await?;
    let mut tx = visit.app.db.write().await?;
    visit.actor.at(visit.now).did(&mut tx, "audit.exported", "audit log", json!(null)).await?;
    tx.commit().await?;
    let headings = vec!["id", "at", "actor", "client", "event", "subject", "before", "after"];
    let (mut sheet, pieces) = Sheet::new(Format::Csv, headings, &visit.app.db.folder)?;
    tokio::spawn(async move {
        let outcome = write(&visit, filter, &mut sheet).await;
        sheet.finish(outcome).await;
    });
    download("audit", Format::Csv, pieces).await
}

pub async fn api(call: Caller, Query(filter): Query<Filter>) -> Result<Json<Paged<AuditEntry>>> {
    search::find(&call.app, &call.actor, &filter, PAGE).await.map(Json)
}
