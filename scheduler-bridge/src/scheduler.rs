//! The contract between the portal and whatever runs its jobs.
//!
//! Every call is safe to repeat, and an event may be reported again after a restart, until the job is forgotten.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::host::Owner;
use crate::output::{Output, Task};
use crate::rules::{Cap, Needs};
use crate::units::{JobId, Minutes};

pub trait Scheduler: Send + Sync {
    /// A ticket for a job that still waits replaces the earlier one.
    fn submit(&self, tickets: Vec<Ticket>);

    /// Ends jobs. Each is reported as [`Event::Ended`] or, if it had not started, [`Event::Withdrawn`].
    fn cancel(&self, jobs: &[(JobId, Cancel)]);

    /// Changes the time limit of a running job. One that has run for longer already is stopped.
    fn set_time_limit(&self, job: JobId, limit: Minutes);

    /// The job's end is on record, so what is kept about it can go.
    fn forget(&self, job: JobId);

    /// Why a waiting job has not started, in plain words.
    fn waiting_reason(&self, job: JobId) -> String;

    /// Why no job at all can start, with the fix.
    fn fault(&self) -> Option<String>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cancel {
    Always,
    /// A job that has started carries on.
    IfWaiting,
}

/// An admitted job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ticket {
    pub job: JobId,
    pub name: String,
    pub account: String,
    pub owner: Owner,
    pub needs: Arc<Needs>,
    pub caps: Vec<Cap>,
    pub task: Option<Task>,
    pub script: Arc<str>,
    /// The working folder, relative to the owner's home.
    pub folder: String,
    pub output: Output,
}

/// What a job was given.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
        job: JobId,
        at: i64,
        placement: Placement,
    },
    Ended {
        job: JobId,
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
}

/// Named as Slurm names them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum JobState {
    Pending,
    Running,
    Completed,
    Failed,
    Cancelled,
    Timeout,
    NodeFail,
}

impl JobState {
    pub fn is_active(self) -> bool {
        matches!(self, Self::Pending | Self::Running)
    }
}
