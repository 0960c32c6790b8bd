//! The portal in front of Slurm. Four tasks do all the talking: one polls, one hands jobs over, one passes orders on, and
//! one reconciles. Pages read only what they leave in the database and in the [`Link`].

pub mod adopt;
pub mod handlers;
pub mod handover;
mod identify;
mod links;
mod mirror;
mod missing;
pub mod nodes;
mod orders;
mod poll;
mod reconcile;
#[cfg(test)]
mod tests;
mod wanted;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

pub use identify::{Kinship, Known};
pub use mirror::Mirror;
pub use poll::READ_UNTIL;
use scheduler_bridge::site::Site;
use scheduler_bridge::slurm::{Commands, Slurm};
use scheduler_bridge::units::JobId;
use tokio::sync::{Notify, watch};

use crate::app::App;

/// The portal's keys for jobs lie above every id of Slurm's, so that either can stand in a URL or a dependency.
pub const KEYS_ABOVE: i64 = 100_000_000;

pub struct Link {
    pub seen: Slurm,
    pub commands: Commands,
    period: Duration,
    pulse: Mutex<Pulse>,
    report: watch::Sender<Arc<reconcile::Report>>,
    /// Has the reconciler go round at once.
    nudge: Notify,
}

/// What the tasks must know of each other.
#[derive(Default)]
struct Pulse {
    /// When the latest poll that squeue answered began, and the jobs that it showed as waiting or running, each
    /// with whether the database has it so too.
    polled: Option<Instant>,
    live: HashMap<JobId, bool>,
    /// Since when every poll has been answered in full, and when the latest of those began.
    healthy: Option<(Instant, Instant)>,
    /// When a hold or a time limit last reached Slurm. An earlier poll says nothing about those.
    ordered: Option<Instant>,
    /// Jobs whose row in the next poll counts even if it has not changed.
    to_read_anew: HashSet<JobId>,
}

impl Link {
    pub fn new(site: &Site) -> Self {
        let (seen, pulse, report, nudge) = Default::default();
        let period = Duration::from_secs(site.slurm.poll_seconds.get().into());
        Self { seen, commands: Commands::new(site.slurm), period, pulse, report, nudge }
    }

    fn pulse(&self) -> MutexGuard<'_, Pulse> {
        self.pulse.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For how long Slurm has been seen to answer in full, counted from `since` at the earliest.
    fn answered_for(&self, since: Instant) -> Duration {
        self.pulse()
            .healthy
            .map_or(Duration::ZERO, |(first, latest)| latest.saturating_duration_since(first.max(since)))
    }

    /// What admins are told on every page.
    pub fn alarm(&self) -> Option<&'static str> {
        self.report.borrow().alarm()
    }
}

pub async fn run(app: App, link: Arc<Link>) {
    tokio::spawn(poll::run(app.clone(), link.clone()));
    drop(app.status.subscribe().wait_for(|status| !status.jobs_paused).await);
    tokio::spawn(handover::run(app.clone(), link.clone()));
    tokio::spawn(orders::run(app.clone(), link.clone()));
    reconcile::run(app, link).await;
}
