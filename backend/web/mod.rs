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

/// Room for a script of the largest size with every byte escaped, so that its own rule refuses a longer one.
pub const MAX_JOB_BYTES: usize = 4 * scheduler_bridge::script::MAX_BYTES;

/// Where a page of a list begins.
#[derive(Default, serde::Deserialize)]
pub struct After<T: Default> {
    #[serde(default)]
    pub after: T,
}
