//! A job goes one way: its script is admitted, the engine hands it to the scheduler, and its events are recorded.

pub mod admit;
pub mod api;
pub mod cancel;
pub mod cluster;
pub mod dependencies;
pub mod engine;
pub mod expiry;
mod export;
pub mod form;
mod history;
pub mod index;
pub mod number;
pub mod orders;
mod outlook;
pub mod pages;
pub mod query;
pub mod queue;
pub mod record;
pub mod requeue;
pub mod runnable;
pub mod saved;
pub mod search;
pub mod store;
pub mod submission;
#[cfg(test)]
mod tests;
mod tickets;

use scheduler_bridge::units::JobId;

/// A job's working folder, relative to its owner's home. The tasks of an array share that of the first.
pub fn folder(first_job: JobId) -> String {
    format!("portal/jobs/{first_job}")
}
