//! What all handlers share: who is asking, how to answer, and the guards around every request.

mod assets;
mod caller;
mod failure;
mod guards;
pub mod live;
mod posted;
pub mod routes;
mod visit;

pub use caller::Caller;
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
