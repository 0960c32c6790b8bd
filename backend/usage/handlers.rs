//! The usage page, its file, and its API call.

use axum::Json;
use axum::extract::Query;
use frontend::data::{Project, Usage};
use frontend::pages::usage;

use super::report::{self, Filter};
use crate::db::word;
use crate::error::Result;
use crate::projects;
use crate::web::{Caller, Member, Reply, attachment};

pub async fn page(visit: Member, Query(filter): Query<Filter>) -> Reply {
    let report = report::report(&visit.app, &visit.actor, &filter, visit.now).await?;
    let projects = projects::query::own(&visit.app, &visit.actor, visit.now).await?;
    let whose = match projects.iter().any(Project::is_managed) {
        _ if visit.actor.is_admin() => "Everyone’s jobs that have ended.",
        true => "Jobs that have ended: yours, and all in the projects that you lead or manage.",
        false => "Your jobs that have ended.",
    };
    visit.page(|| usage::page(report, projects, whose))
}

/// The table's rows, with exact figures.
pub async fn file(visit: Member, Query(filter): Query<Filter>) -> Reply {
    let report = report::report(&visit.app, &visit.actor, &filter, visit.now).await?;
    attachment("usage.csv", "text/csv; charset=utf-8", csv(&report)?)
}

/// Names start with a letter or a digit, so a spreadsheet takes none for a formula.
fn csv(report: &Usage) -> anyhow::Result<Vec<u8>> {
    let mut file = csv::Writer::from_writer(Vec::new());
    let columns =
        ["since", "gpu_hours", "charged_gpu_hours", "gpu_seconds", "charged_gpu_seconds", "simulated_gpu_seconds"];
    file.serialize((word(report.by), columns))?;
    for group in &report.groups {
        let amounts = [group.gpu_seconds, group.charged_gpu_seconds];
        let hours = amounts.map(|amount| format!("{:.4}", amount.hours()));
        file.serialize((&group.name, report.periods[0], hours, amounts, group.simulated_gpu_seconds))?;
    }
    Ok(file.into_inner()?)
}

pub async fn api(call: Caller, Query(filter): Query<Filter>) -> Result<Json<Usage>> {
    report::report(&call.app, &call.actor, &filter, call.now).await.map(Json)
}
