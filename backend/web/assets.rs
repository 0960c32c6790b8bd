//! The static files, which are inside the program. Their address changes with their content, so browsers keep them.

use axum::extract::Path;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::IntoResponse;

use super::Reply;
use crate::error::Error;

macro_rules! built {
    ($name:literal, $kind:literal) => {
        ($name, $kind, include_bytes!(concat!(env!("OUT_DIR"), "/", $name)))
    };
}

const FILES: [(&str, &str, &[u8]); 4] = [
    built!("islands_bg.wasm", "application/wasm"),
    built!("islands.js", "text/javascript"),
    built!("style.css", "text/css"),
    built!("icon.svg", "image/svg+xml"),
];

pub const PREFIX: &str = concat!("/static/", env!("ASSETS_VERSION"));

/// False if this was built without Rust's WebAssembly target.
pub const HAS_ISLANDS: bool = !FILES[0].2.is_empty();

pub async fn serve(Path((version, name)): Path<(String, String)>) -> Reply {
    let file = FILES.iter().find(|file| file.0 == name && version == env!("ASSETS_VERSION"));
    let (_, kind, content) = file.ok_or(Error::NotFound("file"))?;
    Ok(([(CONTENT_TYPE, *kind), (CACHE_CONTROL, "public, max-age=31536000, immutable")], *content).into_response())
}
