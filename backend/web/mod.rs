//! What all handlers share: who is asking, how to answer, and the guards around every request.

mod assets;
mod caller;
mod failure;
mod guards;
pub mod live;
mod posted;
pub mod routes;
mod visit;

use axum::body::Body;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::IntoResponse;
pub use caller::{Bearer, Caller, Fields};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
pub use posted::Posted;
pub use visit::{Member, Visit};

pub type Reply = crate::error::Result<axum::response::Response>;

/// The job form holds its script three times. This leaves room for the largest, so that its own rule
/// refuses a longer one.
pub const MAX_JOB_BYTES: usize = 8 * scheduler_bridge::script::MAX_BYTES;

/// Where a page of a list begins.
#[derive(Default, serde::Deserialize)]
pub struct After<T: Default> {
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

/// `path` if it is on this site, or else `fallback`. Browsers read `//host` and `/\host` as another site, and drop
/// tabs and line breaks first.
pub fn local<'a>(path: &'a str, fallback: &'a str) -> &'a str {
    let here =
        path.starts_with('/') && !path.starts_with("//") && path.chars().all(|c| c.is_ascii_graphic() && c != '\\');
    if here { path } else { fallback }
}
