//! What pages show. The API returns the same values as JSON.

mod accounts;
mod jobs;
mod projects;
mod usage;

pub use accounts::*;
pub use jobs::*;
pub use projects::*;
use serde::Serialize;
pub use usage::*;

pub type Time = chrono::DateTime<chrono::Utc>;

/// One page of a list.
#[derive(Debug, Serialize)]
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
