//! The admins' page of benchmarks, and their calls in the API.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::Query;
use axum::http::StatusCode;
use frontend::Form;
use frontend::data::{Benchmark, Job, Paged};
use frontend::pages::benchmarks as view;
use kernels::Rate;

use super::benchmarks;
use crate::error::Result;
use crate::jobs::query;
use crate::projects;
use crate::web::{Caller, Fields, Member, Pairs, Posted, Reply};

async fn show(visit: &Member, form: Form) -> Reply {
    let (app, filters) = (&visit.app, visit.filters());
    let runs =
        benchmarks::list(app, &visit.actor, filters.text("gpu_type"), filters.text("after").parse().ok()).await?;
    let projects =
        projects::query::own(app, &visit.actor, visit.now).await?.into_iter().map(|project| project.name).collect();
    visit.form_page(form, |form| view::page(&app.machine.site, projects, runs, form))
}

pub async fn page(visit: Member) -> Reply {
    show(&visit, Form::default()).await
}

pub async fn start(visit: Member, posted: Posted) -> Reply {
    match benchmarks::start(&visit.app, &visit.actor, &posted.form, visit.now).await {
        Ok(job) => visit
            .done(&format!("/jobs/{job}"), "The benchmark is submitted. Its figures appear under Admin, Benchmarks."),
        Err(error) => show(&visit, posted.refused(error)?).await,
    }
}

pub async fn api_list(call: Caller, filters: Query<Pairs>) -> Result<Json<Paged<Benchmark>>> {
    let filters = Posted::of_query(filters).form;
    benchmarks::list(&call.app, &call.actor, filters.text("gpu_type"), filters.text("after").parse().ok())
        .await
        .map(Json)
}

pub async fn api_start(call: Caller, fields: Fields) -> Result<(StatusCode, Json<Job>)> {
    let job = benchmarks::start(&call.app, &call.actor, &fields.0, call.now).await?;
    Ok((StatusCode::CREATED, Json(query::one(&call.app, &call.actor, job).await?)))
}

pub async fn api_rates(call: Caller) -> Json<BTreeMap<String, BTreeMap<Rate, f64>>> {
    Json(call.app.rates.of_jobs())
}
