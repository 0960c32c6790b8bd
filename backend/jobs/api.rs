//! The API's calls about jobs.

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::http::header::LOCATION;
use axum::response::IntoResponse;
use frontend::data::{Cluster, Job, JobDetail, NodeDetail, Paged, Preview, Queue};
use scheduler_bridge::advisor::{self, Advice, Work};
use scheduler_bridge::problem::Problem;
use scheduler_bridge::units::JobId;

use super::admit::{self, Extras};
use super::cluster;
use super::number::Number;
use super::orders::{self, Order};
use super::submission::Submission;
use super::{export, query, queue};
use crate::error::Result;
use crate::spreadsheet::Format;
use crate::web::{After, Caller, Pairs, Posted, Reply, download};

#[derive(serde::Deserialize)]
pub struct Detail {
    /// Answer with the job's id alone, and not the whole job.
    #[serde(default)]
    brief: bool,
}

#[derive(serde::Serialize)]
struct Submitted {
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<JobId>,
    /// Null until Slurm has the job.
    #[serde(skip_serializing_if = "Option::is_none")]
    slurm_id: Option<Option<i64>>,
    #[serde(flatten)]
    job: Option<Job>,
    warnings: Vec<Problem>,
}

pub async fn submit(
    Caller { app, actor, now }: Caller,
    Query(Detail { brief }): Query<Detail>,
    Json(submission): Json<Submission>,
) -> Reply {
    let draft = submission.draft_for(&app.machine.site, &actor.owner()).await;
    let extras = Extras { once: None, arguments: &submission.arguments, name: submission.file_name() };
    let (id, mut warnings) = admit::submit(&app, &actor, &draft, extras, now).await?;
    let mut job = if brief && app.slurm.is_none() { None } else { Some(query::one(&app, &actor, id).await?) };
    let slurm_id = job.take_if(|_| brief).map(|job| job.slurm_id);
    if submission.directory.is_some()
        && !draft.script.request.has("chdir")
        && draft.script.body().contains("SLURM_SUBMIT_DIR")
    {
        let cause = "The job cannot see the folder that you are in, so $SLURM_SUBMIT_DIR is a new, empty one. \
            Put its files on the portal's machine, in your home, and give --chdir.";
        warnings.push(Problem::new("script", cause));
    }
    let submitted = Submitted { id: brief.then_some(id), slurm_id, job, warnings };
    Ok((StatusCode::CREATED, [(LOCATION, format!("/api/v1/jobs/{id}"))], Json(submitted)).into_response())
}

pub async fn check(Caller { app, actor, now }: Caller, Json(submission): Json<Submission>) -> Result<Json<Preview>> {
    admit::preview(&app, &actor, &submission.draft_for(&app.machine.site, &actor.owner()).await, now).await.map(Json)
}

pub async fn advice(call: Caller, Query(work): Query<Work>) -> Json<Vec<Advice>> {
    Json(advisor::advise(&call.app.machine.site, work))
}

#[derive(serde::Deserialize)]
pub struct Scope {
    #[serde(default)]
    array: bool,
}

pub async fn list(call: Caller, filters: Query<Pairs>) -> Result<Json<Paged<Job>>> {
    query::list(&call.app, &call.actor, &Posted::of_query(filters).form).await.map(Json)
}

pub async fn file(call: Caller, format: Format, filters: Query<Pairs>) -> Reply {
    download("jobs", format, export::file(call.app, call.actor, &Posted::of_query(filters).form, format).await?).await
}

pub async fn one(call: Caller, Path(id): Path<Number>) -> Result<Json<JobDetail>> {
    query::detail(&call.app, &call.actor, id).await.map(Json)
}

pub async fn order(
    call: Caller,
    Path((id, order)): Path<(Number, String)>,
    Query(scope): Query<Scope>,
) -> Result<Json<Job>> {
    orders::give(&call.app, &call.actor, id, Order::named(&order)?, scope.array, call.now).await?;
    query::one(&call.app, &call.actor, id).await.map(Json)
}

pub async fn queue(call: Caller, Query(page): Query<After<usize>>) -> Result<Json<Queue>> {
    queue::queue(&call.app, &call.actor, page.after).await.map(Json)
}

pub async fn cluster(call: Caller) -> Result<Json<Cluster>> {
    cluster::cluster(&call.app, &call.actor, call.now).await.map(Json)
}

pub async fn node(call: Caller, Path(name): Path<String>) -> Result<Json<NodeDetail>> {
    cluster::node(&call.app, &call.actor, &name, call.now).await.map(Json)
}
