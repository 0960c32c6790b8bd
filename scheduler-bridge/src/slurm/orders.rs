//! What the portal tells Slurm to do with jobs, as its operator.

use super::call::{Commands, Failure};
use super::jobs::Key;
use crate::units::Minutes;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Order {
    Cancel,
    CancelIfWaiting,
    /// Its owner can release it.
    Hold,
    HoldAsAdmin,
    Release,
    Requeue,
    Limit(Minutes),
}

impl Order {
    /// As many as one call takes, so that no argument grows past what Linux allows.
    pub const MOST_JOBS: usize = 5000;
}

/// The tasks of an array stand together, as `12_[1,2]`, and are then one request to the controller.
fn spelt(jobs: &[Key]) -> Vec<String> {
    let same = |jobs: &[Key]| {
        let tasks: Vec<_> = jobs.iter().filter_map(|job| Some(job.task?.to_string())).collect();
        if tasks.is_empty() { jobs[0].id.to_string() } else { format!("{}_[{}]", jobs[0].id, tasks.join(",")) }
    };
    jobs.chunk_by(|one, next| one.id == next.id).map(same).collect()
}

impl Commands {
    pub async fn order(self, order: Order, jobs: &[Key]) -> Result<(), Failure> {
        let (apart, joined) = (spelt(jobs).join(" "), spelt(jobs).join(","));
        let words = match order {
            Order::Cancel => format!("scancel {apart}"),
            Order::CancelIfWaiting => format!("scancel --state=PENDING {apart}"),
            Order::Hold => format!("scontrol uhold {joined}"),
            Order::HoldAsAdmin => format!("scontrol hold {joined}"),
            Order::Release => format!("scontrol release {joined}"),
            Order::Requeue => format!("scontrol requeue {joined}"),
            Order::Limit(limit) => format!("scontrol update JobId={joined} TimeLimit={}", limit.slurm()),
        };
        self.ask(&words).await.map(drop)
    }
}
