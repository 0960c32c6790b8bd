//! The API's calls about jobs.

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::header::LOCATION;
use axum::http::{HeaderMap, StatusCode};
use frontend::data::{Cluster, Job, JobDetail, NodeDetail, Paged, Preview, Queue, SavedJob};
use scheduler_bridge::advisor::{self, Advice, Work};
use scheduler_bridge::problem::Problem;
use scheduler_bridge::site::Preset;
use scheduler_bridge::units::JobId;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::admit::{self, Extras};
use super::cluster;
use super::number::Number;
use super::orders::{self, Order};
use super::submission::Submission;
use super::{export, query, queue, saved};
use crate::error::{Error, Result};
use crate::spreadsheet::Format;
use crate::web::{After, Caller, Done, Pairs, Posted, Reply, download};

#[derive(Deserialize, JsonSchema)]
pub struct Detail {
    /// Answer with the job's id alone, and not the whole job.
    #[serde(default)]
    brief: bool,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum Made {
    Whole(Box<Job>),
    Brief {
        id: JobId,
        /// Only on Slurm, and null until that has the job.
        #[serde(skip_serializing_if = "Option::is_none")]
        slurm_id: Option<Option<i64>>,
    },
}

/// The job, or an array's first task.
#[derive(Serialize, JsonSchema)]
pub struct Submitted {
    #[serde(flatten)]
    job: Made,
    warnings: Vec<Problem>,
}

pub fn idempotency_key(headers: &HeaderMap) -> Option<String> {
    headers.get(admit::KEY).map(|key| hex::encode(key.as_bytes())).filter(|key| !key.is_empty())
}

pub async fn submit(
    Caller { app, actor, now, .. }: Caller,
    Query(Detail { brief }): Query<Detail>,
    headers: HeaderMap,
    Json(submission): Json<Submission>,
) -> Result<(StatusCode, HeaderMap, Json<Submitted>)> {
    let (draft, elsewhere) = submission.draft_for(&app.machine.site, &actor.owner()).await;
    let once = idempotency_key(&headers);
    let extras = Extras { once: once.as_deref(), arguments: &submission.arguments, name: submission.file_name() };
    let (id, mut warnings) = admit::submit(&app, &actor, &draft, extras, now).await?;
    warnings.extend(elsewhere);
    let job = match brief {
        true if app.slurm.is_none() => Made::Brief { id, slurm_id: None },
        true => Made::Brief { id, slurm_id: Some(query::one(&app, &actor, id).await?.slurm_id) },
        false => Made::Whole(Box::new(query::one(&app, &actor, id).await?)),
    };
    let location = format!("/api/v1/jobs/{id}").parse().map(|path| (LOCATION, path));
    Ok((StatusCode::CREATED, HeaderMap::from_iter(location), Json(Submitted { job, warnings })))
}

pub async fn check(
    Caller { app, actor, now, .. }: Caller,
    Json(submission): Json<Submission>,
) -> Result<Json<Preview>> {
    let (draft, elsewhere) = submission.draft_for(&app.machine.site, &actor.owner()).await;
    let mut preview = admit::preview(&app, &actor, &draft, now).await?;
    preview.warnings.extend(elsewhere);
    Ok(Json(preview))
}

pub async fn advice(call: Caller, Query(work): Query<Work>) -> Json<Vec<Advice>> {
    Json(advisor::advise(&call.app.machine.site, &call.app.rates.of_cards(), work))
}

#[derive(Deserialize, JsonSchema)]
pub struct Scope {
    /// Every task of its array.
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

pub async fn presets(call: Caller) -> Json<Vec<Preset>> {
    Json(call.app.machine.site.presets().cloned().collect())
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ToSave {
    name: String,
    /// Offer it to the members of its project.
    #[serde(default)]
    share: bool,
    job: Submission,
}

#[derive(Serialize, JsonSchema)]
pub struct Saved {
    id: i64,
    script: String,
}

pub async fn saved_list(call: Caller) -> Result<Json<Vec<SavedJob>>> {
    saved::list(&call.app.db, &call.actor).await.map(Json)
}

pub async fn saved_one(call: Caller, Path(id): Path<i64>) -> Result<Json<Saved>> {
    Ok(Json(Saved { id, script: saved::open(&call.app.db, &call.actor, id).await?.0 }))
}

pub async fn save(call: Caller, Json(ToSave { name, share, job }): Json<ToSave>) -> Result<Json<Saved>> {
    let draft = job.draft(&call.app.machine.site);
    if !draft.problems.is_empty() {
        return Err(Error::Invalid(draft.problems));
    }
    let id = saved::save(&call.app.db, &call.actor, &name, share, &draft).await?;
    saved_one(call, Path(id)).await
}

pub async fn delete_saved(call: Caller, Path(id): Path<i64>) -> Result<Done> {
    saved::delete(&call.app.db, &call.actor, id).await.map(Done)
}
