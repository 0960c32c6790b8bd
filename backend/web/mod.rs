//! What all handlers share: who is asking, how to answer, and the guards around every request.

mod arrival;
mod assets;
mod caller;
mod calls;
pub mod door;
mod failure;
mod guards;
pub mod https;
pub mod live;
mod openapi;
mod posted;
pub mod routes;
mod visit;

use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::response::IntoResponse;
pub use caller::{Bearer, Caller, Done, Fields};
pub use failure::as_json;
use futures_util::{StreamExt, stream};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
pub use posted::Posted;
pub use visit::{Member, Visit};

use crate::app::App;
use crate::db::word;
use crate::spreadsheet::{Format, Pieces};

/// A query, as it was given.
pub type Pairs = Vec<(String, String)>;
pub type Reply = crate::error::Result<axum::response::Response>;

/// The job form holds its script three times. This leaves room for the largest, so that its own rule
/// refuses a longer one.
pub const MAX_JOB_BYTES: usize = 8 * scheduler_bridge::script::MAX_BYTES;

/// Where a page of a list begins.
#[derive(Default, serde::Deserialize, schemars::JsonSchema)]
pub struct After<T: Default> {
    /// The `next` of the page before.
    #[serde(default)]
    pub after: T,
}

/// A file to save.
pub fn attachment(name: &str, kind: &str, content: impl Into<Body>) -> Reply {
    let plain: String =
        name.chars().map(|c| if c.is_ascii_alphanumeric() || ".-".contains(c) { c } else { '_' }).collect();
    let disposition =
        format!("attachment; filename=\"{plain}\"; filename*=UTF-8''{}", utf8_percent_encode(name, NON_ALPHANUMERIC));
    Ok(([(CONTENT_TYPE, kind.into()), (CONTENT_DISPOSITION, disposition)], content.into()).into_response())
}

/// A table's file. An error before its first piece is the answer, and a later one breaks the connection.
pub async fn download(name: &str, format: Format, mut pieces: Pieces) -> Reply {
    let first = pieces.recv().await.transpose()?;
    let rest = stream::poll_fn(move |context| pieces.poll_recv(context));
    let body = Body::from_stream(stream::iter(first.map(Ok)).chain(rest));
    attachment(&format!("{name}.{}", word(format)), format.media_type(), body)
}

/// By the path's extension. Without one it is JSON.
impl FromRequestParts<App> for Format {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self, Self::Rejection> {
        let extension = parts.uri.path().rsplit('.').next().unwrap_or_default();
        Ok(serde_json::from_value(extension.into()).unwrap_or(Self::Json))
    }
}

/// `path` if it is on this site, or else `fallback`. Browsers read `//host` and `/\host` as another site, and drop
/// tabs and line breaks first.
pub fn local<'a>(path: &'a str, fallback: &'a str) -> &'a str {
    let here =
        path.starts_with('/') && !path.starts_with("//") && path.chars().all(|c| c.is_ascii_graphic() && c != '\\');
    if here { path } else { fallback }
}
