//! The API's calls about jobs.

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::http::header::LOCATION;
use axum::response::IntoResponse;
use frontend::data::{Cluster, Job, JobDetail, Paged, Preview, Queue};
use scheduler_bridge::advisor::{self, Advice, Work};
use scheduler_bridge::units::JobId;

use super::query::{self, Filter};
use super::submission::Submission;
use super::{admit, cancel, cluster};
use crate::error::Result;
use crate::web::{After, Caller, Reply};

pub async fn submit(call: Caller, Json(submission): Json<Submission>) -> Reply {
    let id = admit::submit(&call.app, &call.actor, &submission.draft(&call.app.machine.site), None, call.now).await?;
    let job = query::one(&call.app, &call.actor, id).await?;
    Ok((StatusCode::CREATED, [(LOCATION, format!("/api/v1/jobs/{id}"))], Json(job)).into_response())
}

pub async fn check(call: Caller, Json(submission): Json<Submission>) -> Result<Json<Preview>> {
    admit::preview(&call.app, &call.actor, &submission.draft(&call.app.machine.site), call.now).await.map(Json)
}

pub async fn advice(call: Caller, Query(work): Query<Work>) -> Json<Vec<Advice>> {
    Json(advisor::advise(&call.app.machine.site, work))
}

#[derive(serde::Deserialize)]
pub struct Scope {
    #[serde(default)]
    array: bool,
}

pub async fn list(call: Caller, Query(filter): Query<Filter>) -> Result<Json<Paged<Job>>> {
    query::list(&call.app, &call.actor, filter).await.map(Json)
}

pub async fn one(call: Caller, Path(id): Path<JobId>) -> Result<Json<JobDetail>> {
    query::detail(&call.app, &call.actor, id).await.map(Json)
}

pub async fn cancel(call: Caller, Path(id): Path<JobId>, Query(scope): Query<Scope>) -> Result<Json<Job>> {
    cancel::cancel(&call.app, &call.actor, id, scope.array, call.now).await?;
    query::one(&call.app, &call.actor, id).await.map(Json)
}

pub async fn queue(call: Caller, Query(page): Query<After<i64>>) -> Result<Json<Queue>> {
    query::queue(&call.app, &call.actor, page.after).await.map(Json)
}

pub async fn cluster(call: Caller) -> Result<Json<Cluster>> {
    cluster::cluster(&call.app, &call.actor).await.map(Json)
}
