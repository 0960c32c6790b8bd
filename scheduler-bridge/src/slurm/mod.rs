//! Slurm, through its own commands. Running one, reading what it prints, and deciding what follows are kept apart.

mod associations;
mod call;
mod doctor;
mod draft;
pub mod export;
mod jobs;
mod nodes;
mod orders;
pub mod plan;
mod reasons;
mod setup;
mod step;
mod submit;
#[cfg(test)]
mod tests;
mod tres;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use associations::{Association, Associations};
pub(crate) use call::environment;
pub use call::{Commands, Failure};
pub use doctor::Finding;
pub use jobs::{Ended, Key, Phase, Queued, Sighting};
pub use nodes::Node;
pub use orders::Order;
pub use reasons::code_of;
pub use setup::Setup;
pub use step::Step;
pub use submit::{Batch, Receipt, script_path};
pub use tres::{Card, Tres, UNTYPED};

use crate::scheduler::{Outlook, Scheduler, Silence, Ticket};
use crate::units::JobId;

/// What the latest poll found, for all viewers.
#[derive(Clone, Default)]
pub struct Slurm(Arc<Mutex<Seen>>);

#[derive(Default)]
struct Seen {
    outlooks: HashMap<JobId, Outlook>,
    turns: Arc<[JobId]>,
    nodes: Arc<HashMap<String, Node>>,
    silence: Option<Silence>,
}

impl Slurm {
    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn show_waiting(&self, mut waiting: Vec<(JobId, &Queued)>) {
        waiting.sort_by_key(|(job, queued)| (std::cmp::Reverse(queued.priority), *job));
        let mut worded = HashMap::new();
        let outlooks = waiting.iter().map(|(job, queued)| {
            let reason: &Arc<str> =
                worded.entry(&queued.reason).or_insert_with(|| reasons::plain(&queued.reason).into());
            (*job, Outlook { reason: reason.clone(), start: queued.estimate })
        });
        let (outlooks, turns) = (outlooks.collect(), waiting.iter().map(|(job, _)| *job).collect());
        let mut seen = self.seen();
        (seen.outlooks, seen.turns) = (outlooks, turns);
    }

    pub fn show_nodes(&self, nodes: Vec<Node>) {
        self.seen().nodes = Arc::new(nodes.into_iter().map(|node| (node.name.clone(), node)).collect());
    }

    pub fn show_silence(&self, silence: Option<Silence>) {
        self.seen().silence = silence;
    }

    pub fn nodes(&self) -> Arc<HashMap<String, Node>> {
        self.seen().nodes.clone()
    }

    /// Whether the controller failed to answer.
    pub fn is_down(&self) -> bool {
        self.silence().is_some_and(|silence| !silence.accounting_only)
    }
}

impl Scheduler for Slurm {
    fn outlook(&self, job: JobId) -> Outlook {
        let known = self.seen().outlooks.get(&job).cloned();
        let waits = "Slurm does not answer, so it waits in the portal until it does";
        known.unwrap_or_else(|| Outlook::unplanned(if self.is_down() { waits } else { "Joining Slurm's queue" }))
    }

    fn foresee(&self, _: Ticket) -> Outlook {
        Outlook::unplanned(match self.is_down() {
            true => "Slurm does not answer, so the job would wait in the portal until it does",
            false => "Slurm estimates the start once it has the job",
        })
    }

    fn turns(&self) -> Arc<[JobId]> {
        self.seen().turns.clone()
    }

    fn silence(&self) -> Option<Silence> {
        self.seen().silence.clone()
    }
}
