//! The API's calls about requests. They take the fields of the pages' forms.

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use frontend::data::{Kind, Paged, Request};

use super::inbox::View;
use super::query::{self, Filter};
use super::{ask, decide};
use crate::error::Result;
use crate::input::Check;
use crate::web::{Caller, Fields};

pub async fn list(call: Caller, Query(filter): Query<Filter>) -> Result<Json<Paged<Request>>> {
    query::list(&call.app.db, &call.actor, filter).await.map(Json)
}

pub async fn inbox(call: Caller, Query(view): Query<View>) -> Result<Json<Paged<Request>>> {
    query::inbox(&call.app.db, &call.actor, view.kind, view.after).await.map(Json)
}

pub async fn one(call: Caller, Path(id): Path<i64>) -> Result<Json<Request>> {
    query::load(&mut *call.app.db.read().await?, &call.actor, id).await.map(Json)
}

pub async fn ask(call: Caller, fields: Fields) -> Result<(StatusCode, Json<Request>)> {
    let kinds = "one of project, renewal, top_up, join, limit, extension and network";
    let kind = Check::alone(|check| check.choice("kind", fields.text("kind"), kinds))?.unwrap_or(Kind::Reset);
    let subject = match kind {
        Kind::Project => &[][..],
        Kind::Extension => &["job"],
        _ => &["project"],
    };
    let form = fields.among(&[&["kind", "reason"], subject, kind.terms()].concat())?;
    let id = ask::ask(&call.app, &call.actor, kind, &form, call.now).await?;
    Ok((StatusCode::CREATED, one(call, Path(id)).await?))
}

pub async fn approve(call: Caller, Path(id): Path<i64>, fields: Fields) -> Result<Json<Request>> {
    let kind = query::load(&mut *call.app.db.read().await?, &call.actor, id).await?.asked.kind();
    decide::approve(&call.app, &call.actor, id, &fields.among(&[&["answer"], kind.terms()].concat())?, call.now)
        .await
        .map(Json)
}

pub async fn reject(call: Caller, Path(id): Path<i64>, fields: Fields) -> Result<Json<Request>> {
    decide::reject(&call.app, &call.actor, id, fields.text("answer"), call.now).await.map(Json)
}

pub async fn end(call: Caller, Path(id): Path<i64>, fields: Fields) -> Result<Json<Request>> {
    decide::end(&call.app, &call.actor, id, fields.text("answer"), call.now).await.map(Json)
}
