//! What pages show. The API returns the same values as JSON.

mod accounts;
mod admin;
mod files;
mod jobs;
mod machine;
mod projects;
mod requests;
mod usage;
mod wish;

pub use accounts::*;
pub use admin::*;
pub use files::*;
pub use jobs::*;
pub use machine::*;
pub use projects::*;
pub use requests::*;
use schemars::JsonSchema;
use serde::Serialize;
pub use usage::*;
pub use wish::*;

pub type Time = chrono::DateTime<chrono::Utc>;

/// One page of a list.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "PageOf{T}")]
pub struct Paged<T> {
    pub items: Vec<T>,
    /// Pass this as `after` for the next page.
    pub next: Option<String>,
}

impl<T> Paged<T> {
    /// `items` was fetched with room for one more than `size`, which tells whether a next page exists.
    pub fn new(mut items: Vec<T>, size: u32, key: impl Fn(&T) -> String) -> Self {
        let more = items.len() > size as usize;
        items.truncate(size as usize);
        Self { next: items.last().filter(|_| more).map(key), items }
    }
}
