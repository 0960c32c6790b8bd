//! The jobs that a search finds, as a file.

use frontend::Form;
use frontend::data::Job;
use serde_json::{Value, json};

use super::query;
use super::search::Search;
use crate::accounts::Actor;
use crate::app::App;
use crate::error::Result;
use crate::spreadsheet::{Format, Pieces, Sheet};

const HEADINGS: &str = "id number name user project state gpu_type gpus cpus memory_mb partition qos node submitted_at \
    started_at ended_at exit_code restarts gpu_seconds charged_gpu_seconds refunded_gpu_seconds";

fn row(job: Job) -> Vec<Value> {
    let texts = [Some(job.number()), job.name, Some(job.user), Some(job.project)].map(Value::from);
    let asked = [json!(job.state), job.gpu_type.into(), job.gpus.into(), job.cpus.into(), job.memory_mb.0.into()];
    let place = [job.partition, job.qos, job.node].map(Value::from);
    let times = [Some(job.submitted_at), job.started_at, job.ended_at].map(|at| json!(at));
    let amounts =
        [job.gpu_seconds, job.charged_gpu_seconds, Some(job.refunded_gpu_seconds)].map(|amount| json!(amount));
    let end = [job.exit_code.into(), job.restarts.into()];
    [job.id.0.into()]
        .into_iter()
        .chain(texts)
        .chain(asked)
        .chain(place)
        .chain(times)
        .chain(end)
        .chain(amounts)
        .collect()
}

async fn write(app: &App, actor: &Actor, mut search: Search, sheet: &mut Sheet) -> Result {
    loop {
        let jobs = query::found(app, actor, &search, Sheet::BATCH).await?;
        sheet.add(jobs.items.into_iter().map(row).collect()).await?;
        let Some(next) = jobs.next.and_then(|next| next.parse().ok()) else { return Ok(()) };
        search.after = next;
    }
}

pub async fn file(app: App, actor: Actor, form: &Form, format: Format) -> Result<Pieces> {
    let search = Search::read(&mut *app.db.read().await?, &actor, form, app.machine.site.zone()).await?;
    let (mut sheet, pieces) = Sheet::new(format, HEADINGS.split(' ').collect(), &app.db.folder)?;
    tokio::spawn(async move {
        let outcome = write(&app, &actor, search, &mut sheet).await;
        sheet.finish(outcome).await;
    });
    Ok(pieces)
}
