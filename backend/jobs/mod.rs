//! A job goes one way: a submission is admitted, the engine hands it to the scheduler, and its events are recorded.

pub mod admit;
pub mod api;
pub mod cancel;
pub mod cluster;
pub mod engine;
mod expiry;
pub mod form;
pub mod pages;
pub mod query;
pub mod record;
pub mod submission;
#[cfg(test)]
mod tests;

use scheduler_bridge::units::JobId;

/// A job's working folder, relative to its owner's home.
pub fn folder(job: JobId) -> String {
    format!("portal/jobs/{job}")
}

/// Named as Slurm names it.
pub fn log_path(job: JobId) -> String {
    format!("{}/slurm-{job}.out", folder(job))
}
