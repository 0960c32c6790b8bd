//! The API's calls about a user's files.

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::HeaderMap;
use frontend::data::{Located as Shown, PlaceInfo, Quota, Received};
use scheduler_bridge::host::{Folder, Unpacked};

use super::places::{self, Located};
use super::transfer::{self, Piece};
use super::{download, manage, room};
use crate::error::{Error, Result};
use crate::web::{After, Caller, Done, Fields, Reply};

async fn shown(call: &Caller, found: Located) -> Result<Json<Shown>> {
    Ok(Json(Shown { item: manage::look(&call.app, &found).await?, path: found.path() }))
}

pub async fn places(call: Caller) -> Result<Json<Vec<PlaceInfo>>> {
    places::list(&call.app, &call.actor).await.map(Json)
}

pub async fn quota(Caller { app, actor, .. }: Caller, Path(path): Path<String>) -> Result<Json<Quota>> {
    let spot = Located::find(&app, &actor, &path).await?.spot;
    room::quota(&app, &spot, Duration::from_secs(100)).await?.map(Json).ok_or(Error::Busy)
}

pub async fn look(call: Caller, Path(path): Path<String>) -> Result<Json<Shown>> {
    shown(&call, Located::find(&call.app, &call.actor, &path).await?).await
}

pub async fn browse(call: Caller, Path(path): Path<String>, Query(page): Query<After<String>>) -> Result<Json<Folder>> {
    manage::browse(&call.app, &Located::find(&call.app, &call.actor, &path).await?, &page.after).await.map(Json)
}

pub async fn make_folder(call: Caller, Path(path): Path<String>) -> Result<Json<Shown>> {
    shown(&call, manage::make_folder(&call.app, &call.actor, &path).await?).await
}

pub async fn download(call: Caller, Path(path): Path<String>, headers: HeaderMap) -> Reply {
    download::any(&call.app, &call.actor, &path, &headers).await
}

pub async fn upload(
    call: Caller,
    Path(path): Path<String>,
    Query(piece): Query<Piece>,
    body: Body,
) -> Result<Json<Received>> {
    transfer::receive(&call.app, &call.actor, &path, piece, body.into_data_stream()).await.map(Json)
}

pub async fn remove(call: Caller, Path(path): Path<String>) -> Result<Done> {
    manage::remove(&call.app, &call.actor, &path).await.map(Done)
}

pub async fn move_to(call: Caller, fields: Fields) -> Result<Json<Shown>> {
    shown(&call, manage::move_to(&call.app, &call.actor, fields.text("path"), fields.text("new_path")).await?).await
}

pub async fn unpack(call: Caller, fields: Fields) -> Result<Json<Unpacked>> {
    manage::unpack(&call.app, &call.actor, fields.text("path")).await.map(Json)
}
