//! What the two schedulers have in common: what pages ask of them, and the states and outcomes that they report.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::host::Owner;
use crate::network::Permit;
use crate::output::{Output, Task};
use crate::recipe::Recipe;
use crate::rules::{Cap, Needs};
use crate::units::{GpuSeconds, JobId, MebiBytes};

/// No answer waits for another program, so pages work whatever state the scheduler is in.
pub trait Scheduler: Send + Sync {
    fn outlook(&self, job: JobId) -> Outlook;

    /// The outlook that a job would have if it were submitted now.
    fn foresee(&self, ticket: Ticket) -> Outlook;

    /// The waiting jobs, in the order of their turn.
    fn turns(&self) -> Arc<[JobId]>;

    /// The most memory that a running job has been seen to use.
    fn peak_memory(&self, _: JobId) -> Option<MebiBytes> {
        None
    }

    /// The latest of each card that has sensors.
    fn readings(&self) -> Vec<CardReading> {
        Vec::new()
    }

    /// Why no job at all can start, with the fix.
    fn fault(&self) -> Option<String> {
        None
    }

    /// Nothing while what the portal shows is current.
    fn silence(&self) -> Option<Silence> {
        None
    }
}

/// A part of Slurm does not answer.
#[derive(Clone, Debug, Serialize, schemars::JsonSchema)]
pub struct Silence {
    /// The controller answers, and its database does not.
    pub accounting_only: bool,
    /// When it last did, in Unix seconds.
    pub since: i64,
    pub cause: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cancel {
    Always,
    /// A job that has started carries on.
    IfWaiting,
}

/// One attempt at a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub job: JobId,
    /// How often it had been requeued before.
    pub restarts: u32,
}

/// An admitted job.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ticket {
    pub job: JobId,
    pub restarts: u32,
    pub name: String,
    pub owner: Owner,
    pub needs: Arc<Needs>,
    pub caps: Vec<Cap>,
    /// From when its age counts, in Unix seconds.
    pub queued_at: i64,
    pub task: Option<Task>,
    pub script: Arc<str>,
    /// The job's own folder, relative to the owner's home.
    pub folder: String,
    pub output: Arc<Output>,
    pub recipe: Arc<Recipe>,
}

impl Ticket {
    pub fn run(&self) -> Run {
        Run { job: self.job, restarts: self.restarts }
    }
}

/// What a user was charged in a project around the time `at`.
pub struct PastUse {
    pub project: String,
    pub user: u32,
    pub at: i64,
    pub charged: GpuSeconds,
}

/// What admins have decided, beyond single jobs.
#[derive(Clone, Debug, Default)]
pub struct Conditions {
    pub outages: Vec<Outage>,
    pub internet: bool,
    pub package_index: Option<url::Url>,
    /// Each is for a project's jobs or, given none, for the user's.
    pub permits: Vec<(u32, Option<String>, Permit)>,
}

/// Hardware that is to get no job. Running jobs carry on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outage {
    /// Every node, if none.
    pub node: Option<String>,
    /// The whole node, if none.
    pub card: Option<u32>,
    /// A maintenance window's start and end, for whole nodes. Without one it is a drain, from now until further notice.
    pub window: Option<(i64, i64)>,
    pub reason: String,
}

/// Why a job waits, in plain words, and when it should start if all jobs run to their limits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outlook {
    pub reason: Arc<str>,
    pub start: Option<i64>,
}

impl Outlook {
    pub fn unplanned(reason: &str) -> Self {
        Self { reason: reason.into(), start: None }
    }
}

/// What a card's sensors show. A value that the card does not give is missing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Reading {
    pub busy_percent: Option<f32>,
    pub memory_mb: Option<f32>,
    pub celsius: Option<f32>,
    pub watts: Option<f32>,
}

#[derive(Clone, Debug)]
pub struct CardReading {
    pub card: u32,
    pub at: i64,
    pub run: Option<Run>,
    pub reading: Reading,
    /// Why it gets no new job.
    pub trouble: Option<String>,
}

impl CardReading {
    pub const HOT: &str = "is too hot";
}

/// What a job was given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    pub node: String,
    pub partition: Option<String>,
    pub gpu_type: Option<String>,
    /// Indexes of cards on the node.
    pub cards: Vec<u32>,
    pub simulated: bool,
}

#[derive(Clone, Debug)]
pub enum Event {
    /// `at` is in Unix seconds.
    Started {
        run: Run,
        at: i64,
        placement: Placement,
    },
    Ended {
        run: Run,
        outcome: Outcome,
    },
    /// Cancelled before it started.
    Withdrawn {
        job: JobId,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    pub state: JobState,
    /// By a clock that setting the date does not move.
    pub elapsed_seconds: i64,
    pub exit_code: Option<i32>,
    /// What went wrong outside the job's own commands.
    pub reason: Option<String>,
    /// Unknown if the job ended before it was first measured.
    pub peak_memory: Option<MebiBytes>,
}

impl Outcome {
    /// With no time run.
    pub fn new(state: JobState, reason: Option<String>) -> Self {
        Self { state, elapsed_seconds: 0, exit_code: None, reason, peak_memory: None }
    }
}

/// Named as Slurm names them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum JobState {
    Pending,
    Running,
    Completed,
    Failed,
    Cancelled,
    Timeout,
    OutOfMemory,
    NodeFail,
    Preempted,
    /// How an attempt ends. A job ends so only in a history that lacks its later runs.
    Requeued,
}

impl JobState {
    pub fn is_active(self) -> bool {
        matches!(self, Self::Pending | Self::Running)
    }
}
