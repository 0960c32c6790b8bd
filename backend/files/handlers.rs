//! Downloads, uploads and logs, for pages and for the API.

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::header::CONTENT_LENGTH;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::response::sse::Event;
use frontend::data::LogPiece;
use scheduler_bridge::host::Listing;
use scheduler_bridge::site::Kind;
use serde::Deserialize;
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio_util::io::ReaderStream;

use super::log::PIECE_BYTES;
use super::{JobFiles, upload};
use crate::accounts::Actor;
use crate::app::App;
use crate::error::{Error, Result};
use crate::jobs;
use crate::jobs::number::Number;
use crate::web::{self, Caller, Member, Reply, live};

const LOG_POLL: Duration = Duration::from_millis(250);

async fn files(app: &App, actor: &Actor, job: Number) -> Result<JobFiles> {
    JobFiles::of(app, &jobs::query::one(app, actor, job).await?).await
}

/// Always as an attachment of no type: a user's file must never render on the portal's origin.
fn attachment(file: std::fs::File, path: &str) -> Reply {
    let (length, name) = (file.metadata()?.len(), path.rsplit('/').next().unwrap_or_default());
    let content = ReaderStream::with_capacity(tokio::fs::File::from_std(file).take(length), 256 << 10);
    let reply = web::attachment(name, "application/octet-stream", Body::from_stream(content))?;
    Ok(([(CONTENT_LENGTH, length.to_string())], reply).into_response())
}

pub async fn download(visit: Member, Path((job, path)): Path<(Number, String)>) -> Reply {
    attachment(files(&visit.app, &visit.actor, job).await?.open(&path).await?, &path)
}

pub async fn download_log(visit: Member, Path(job): Path<Number>) -> Reply {
    let job = jobs::query::one(&visit.app, &visit.actor, job).await?;
    let log = JobFiles::of(&visit.app, &job).await?.open_log().await?;
    attachment(log.ok_or(Error::NotFound("file"))?, &format!("slurm-{}.out", job.number()))
}

#[derive(Deserialize)]
pub struct From {
    #[serde(default)]
    offset: u64,
    /// For the API: the file of `--error`, if the job has one.
    #[serde(default)]
    errors: bool,
}

/// Each event's id is the offset reached, which a browser sends back when it reconnects.
pub async fn live_log(visit: Member, Path(job): Path<Number>, Query(from): Query<From>, headers: HeaderMap) -> Reply {
    files(&visit.app, &visit.actor, job).await?;
    let resumed = headers.get("last-event-id").and_then(|id| id.to_str().ok()?.parse().ok());
    let next = move |visit: Member, (offset, first): (u64, bool)| async move {
        if !first {
            tokio::time::sleep(LOG_POLL).await;
        }
        let files = files(&visit.app, &visit.actor, job).await?;
        let mut piece = files.log(Some(offset)).await?;
        // A job can print faster than a browser can show. Then it skips to the end, and says so.
        if piece.next_offset - piece.offset + 4 >= PIECE_BYTES {
            let end = files.log(None).await?;
            if end.offset > piece.next_offset + 8 * PIECE_BYTES {
                let text = format!(
                    "\n[{} bytes are left out here. Download the log to read all.]\n{}",
                    end.offset - offset,
                    end.text
                );
                piece = LogPiece { text, ..end };
            }
        }
        let event = Event::default().id(piece.next_offset.to_string()).data(serde_json::to_string(&piece.text)?);
        Ok(live::Step {
            event: (!piece.text.is_empty()).then_some(event),
            next: (!piece.complete).then_some((piece.next_offset, false)),
        })
    };
    live::stream(visit, (resumed.unwrap_or(from.offset), true), next)
}

pub async fn api_log(call: Caller, Path(job): Path<Number>, Query(from): Query<From>) -> Result<Json<LogPiece>> {
    let files = files(&call.app, &call.actor, job).await?;
    files.errors().filter(|_| from.errors).unwrap_or(files).log(Some(from.offset)).await.map(Json)
}

pub async fn api_list(call: Caller, Path(job): Path<Number>) -> Result<Json<Listing>> {
    files(&call.app, &call.actor, job).await?.list().await.map(Json)
}

pub async fn api_download(call: Caller, Path((job, path)): Path<(Number, String)>) -> Reply {
    attachment(files(&call.app, &call.actor, job).await?.open(&path).await?, &path)
}

#[derive(Deserialize)]
pub struct Upload {
    kind: Option<Kind>,
}

pub async fn api_upload(
    call: Caller,
    Path(name): Path<String>,
    Query(upload): Query<Upload>,
    headers: HeaderMap,
    body: Body,
) -> Reply {
    upload::check_length(&call.app, &headers, 0)?;
    let path =
        upload::receive(&call.app, &call.actor, &name, upload.kind.unwrap_or(Kind::Program), body.into_data_stream())
            .await?;
    Ok((StatusCode::CREATED, Json(json!({ "path": path }))).into_response())
}
