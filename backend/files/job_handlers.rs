//! A job's files, uploads and log, for pages and for the API.

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::Event;
use frontend::Screen;
use frontend::data::LogPiece;
use scheduler_bridge::host::Listing;
use scheduler_bridge::site::Kind;
use serde::Deserialize;

use super::{JobFiles, download, upload};
use crate::accounts::Actor;
use crate::app::App;
use crate::error::{Error, Result};
use crate::jobs;
use crate::jobs::number::Number;
use crate::web::{Caller, Member, Reply, live};

const LOG_POLL: Duration = Duration::from_millis(250);

async fn files(app: &App, actor: &Actor, job: Number) -> Result<JobFiles> {
    JobFiles::of(app, &jobs::query::one(app, actor, job).await?).await
}

pub async fn download(visit: Member, Path((job, path)): Path<(Number, String)>, headers: HeaderMap) -> Reply {
    download::file(files(&visit.app, &visit.actor, job).await?.open(&path).await?, &path, &headers)
}

pub async fn download_log(visit: Member, Path(job): Path<Number>, headers: HeaderMap) -> Reply {
    let job = jobs::query::one(&visit.app, &visit.actor, job).await?;
    let log = JobFiles::of(&visit.app, &job).await?.open_log().await?;
    download::file(log.ok_or(Error::NotFound("file"))?, &format!("slurm-{}.out", job.number()), &headers)
}

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct From {
    /// The byte to start at.
    offset: u64,
    /// Give the log's end, whatever the offset.
    end: bool,
    /// Read the file of `--error`, if the job has one.
    errors: bool,
}

/// Each event has the lines that can no longer change, and then the rest. The first replaces all that is shown.
pub async fn live_log(visit: Member, Path(job): Path<Number>, Query(from): Query<From>) -> Reply {
    files(&visit.app, &visit.actor, job).await?;
    let next = move |visit: Member, (mut screen, offset, first, rested): (Screen, u64, bool, bool)| async move {
        if !rested {
            tokio::time::sleep(LOG_POLL).await;
        }
        let files = files(&visit.app, &visit.actor, job).await?;
        let mut piece = files.log(Some(offset)).await?;
        // A job can print faster than a browser can show. Then it skips to the end, and says so.
        if piece.size > piece.next_offset + 8 * LogPiece::BYTES {
            piece = files.log(None).await?;
            let skipped = piece.offset.saturating_sub(offset);
            screen.feed(&format!("\x1b[m\n[{skipped} bytes are left out here. Download the log to read all.]\n"));
        }
        screen.feed(&piece.text);
        let data = serde_json::to_string(&(first, screen.take_settled(), screen.html()))?;
        let (event, behind) = (
            (first || !piece.text.is_empty()).then(|| Event::default().data(data)),
            piece.next_offset + 4 < piece.size,
        );
        Ok(live::Step { event, next: (!piece.complete).then_some((screen, piece.next_offset, false, first && behind)) })
    };
    live::stream(visit, (Screen::default(), from.offset, true, true), next)
}

pub async fn api_log(call: Caller, Path(job): Path<Number>, Query(from): Query<From>) -> Result<Json<LogPiece>> {
    let files = files(&call.app, &call.actor, job).await?;
    files.errors().filter(|_| from.errors).unwrap_or(files).log((!from.end).then_some(from.offset)).await.map(Json)
}

pub async fn api_list(call: Caller, Path(job): Path<Number>) -> Result<Json<Listing>> {
    files(&call.app, &call.actor, job).await?.list().await.map(Json)
}

pub async fn api_download(call: Caller, Path((job, path)): Path<(Number, String)>, headers: HeaderMap) -> Reply {
    download::file(files(&call.app, &call.actor, job).await?.open(&path).await?, &path, &headers)
}

#[derive(serde::Serialize, schemars::JsonSchema)]
pub struct Stored {
    /// In the home.
    path: String,
}

#[derive(Deserialize, schemars::JsonSchema)]
pub struct Upload {
    /// A `program`, which is the default, is taken only if it could run.
    kind: Option<Kind>,
}

pub async fn api_upload(
    call: Caller,
    Path(name): Path<String>,
    Query(upload): Query<Upload>,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<Stored>)> {
    upload::check_length(&call.app, &headers, 0)?;
    let path =
        upload::receive(&call.app, &call.actor, &name, upload.kind.unwrap_or(Kind::Program), body.into_data_stream())
            .await?;
    Ok((StatusCode::CREATED, Json(Stored { path })))
}
