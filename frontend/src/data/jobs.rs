use scheduler_bridge::host::Listing;
use scheduler_bridge::output::Task;
use scheduler_bridge::problem::Problem;
use scheduler_bridge::rules::Needs;
use scheduler_bridge::scheduler::{JobState, Reading, Silence};
use scheduler_bridge::units::{GpuSeconds, JobId, MebiBytes, Minutes, Price};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{History, Outage, Paged, Time};

/// Who or what keeps a job from starting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Hold {
    Owner,
    Admin,
    Funds,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Job {
    pub id: JobId,
    /// Nothing until Slurm has it. An array's tasks share it, and each has a raw id too.
    pub slurm_id: Option<i64>,
    pub slurm_raw_id: Option<i64>,
    /// A state of Slurm's that is none of [`JobState`].
    pub slurm_state: Option<String>,
    /// It came to Slurm another way than through the portal.
    pub direct: bool,
    /// It was entered after its end, and has no files.
    pub imported: bool,
    /// In the queue, how many tasks of its array it stands for, if more than itself.
    pub folded_tasks: Option<usize>,
    /// What one of Slurm's commands said about it.
    pub notice: Option<String>,
    /// Hidden in the queue from people outside its project.
    pub name: Option<String>,
    pub user: String,
    pub project: String,
    /// Its place in an array.
    pub task: Option<Task>,
    /// Known once it has started.
    pub partition: Option<String>,
    pub qos: Option<String>,
    pub state: JobState,
    /// Why it waits, which of its GPUs are idle, or what went wrong outside its own commands.
    pub reason: Option<String>,
    /// If all jobs before it run to their limits.
    pub estimated_start: Option<Time>,
    pub hold: Option<Hold>,
    /// How often it has been requeued. Its place and times are those of the present attempt.
    pub restarts: u32,
    pub cancel_requested: bool,
    pub requeue_requested: bool,
    /// As allocated, or as requested until then.
    pub gpu_type: Option<String>,
    pub gpus: u32,
    pub simulated: bool,
    pub cpus: u32,
    pub memory_mb: MebiBytes,
    pub time_limit_minutes: Minutes,
    pub node: Option<String>,
    pub cards: Vec<u32>,
    pub submitted_at: Time,
    pub started_at: Option<Time>,
    pub ended_at: Option<Time>,
    pub exit_code: Option<i32>,
    pub held_gpu_seconds: GpuSeconds,
    /// Cards × time, over the attempts that have ended.
    pub gpu_seconds: Option<GpuSeconds>,
    /// The same at the card's price.
    pub charged_gpu_seconds: Option<GpuSeconds>,
    /// The part of that which was given back.
    pub refunded_gpu_seconds: GpuSeconds,
    /// Whether the viewer may open it.
    #[serde(skip)]
    pub open: bool,
}

impl Job {
    /// The first job of its array, or itself.
    pub fn first(&self) -> JobId {
        self.task.map_or(self.id, |task| task.array)
    }

    /// The id that users know it by.
    pub fn number(&self) -> String {
        match (self.slurm_id, self.task) {
            (Some(id), Some(task)) => format!("{id}_{}", task.index),
            (id, _) => id.unwrap_or(self.id.0).to_string(),
        }
    }

    /// That of its array, or its own.
    pub fn first_number(&self) -> i64 {
        self.slurm_id.unwrap_or(self.first().0)
    }

    /// Slurm lets a job run with none.
    pub fn time_limit(&self) -> Option<Minutes> {
        Some(self.time_limit_minutes)
            .filter(|limit| (self.slurm_id.is_none() && !self.imported) || *limit < Needs::LONGEST)
    }

    /// When its time limit ends it, if it is running.
    pub fn deadline(&self) -> Option<Time> {
        self.time_limit().and(self.started_at).map(|start| start + chrono::Duration::minutes(self.time_limit_minutes.0))
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct JobDetail {
    #[serde(flatten)]
    pub job: Job,
    #[serde(flatten)]
    pub history: History,
    pub script: String,
    /// The working folder, relative to the owner's home.
    pub folder: String,
}

/// A stretch of a job's output.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct LogPiece {
    /// The byte at which it starts.
    pub offset: u64,
    /// Ask for this offset to read on.
    pub next_offset: u64,
    pub text: String,
    /// The job has ended, and this is the last of its output.
    pub complete: bool,
    /// Of the whole log so far, in bytes.
    pub size: u64,
}

impl LogPiece {
    /// The most that one holds.
    pub const BYTES: u64 = 128 << 10;
}

/// Everything on a job's page that changes, but for the log.
#[derive(Debug)]
pub struct JobProgress {
    pub job: Job,
    pub history: History,
    pub files: Listing,
    /// The end of the file of `--error`.
    pub errors: Option<String>,
    /// That of `--chdir`.
    pub directory: Option<String>,
    pub no_requeue: bool,
    /// It is a task of an array, of which some wait or run.
    pub array_active: bool,
    /// For the owner of a running notebook: whether it can be opened yet.
    pub notebook: Option<bool>,
}

/// What would happen if a request were submitted now.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Preview {
    pub accepted: bool,
    pub problems: Vec<Problem>,
    pub warnings: Vec<Problem>,
    pub script: String,
    /// Those that could run it.
    pub gpu_types: Vec<String>,
    /// More than one for an array.
    pub jobs: u64,
    /// Nothing while the request cannot be priced.
    pub hold_gpu_seconds: Option<GpuSeconds>,
    pub left_gpu_seconds: Option<GpuSeconds>,
    pub estimated_start: Option<Time>,
    /// Until then.
    pub wait_seconds: Option<i64>,
    /// Why it would not start at once.
    pub wait_reason: Option<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Queue {
    pub running: Vec<Job>,
    /// On a large cluster, more than are listed.
    pub running_count: usize,
    pub waiting: Paged<Job>,
    pub waiting_count: usize,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Cluster {
    pub simulated: bool,
    /// Why no job can start, if none can.
    pub fault: Option<String>,
    pub silence: Option<Silence>,
    pub gpu_types: Vec<GpuSupply>,
    pub nodes: Vec<NodeUse>,
    pub outages: Vec<Outage>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct GpuSupply {
    pub name: String,
    pub memory_gb: Option<u32>,
    pub price: Price,
    pub total: usize,
    pub free: usize,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct NodeUse {
    pub name: String,
    /// Its place among the site's groups of like nodes.
    #[serde(skip)]
    pub group: usize,
    pub partitions: Vec<String>,
    pub state: CardState,
    pub out_of_service: Option<String>,
    pub cpus: u32,
    pub cpus_used: u32,
    pub memory_mb: MebiBytes,
    pub memory_used_mb: MebiBytes,
    pub cards: Vec<CardUse>,
}

/// Of a card, or of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum CardState {
    Free,
    Busy,
    /// It works, and gets no new job.
    Drained,
    Down,
    Hot,
}

impl CardState {
    pub const ALL: [Self; 5] = [Self::Free, Self::Busy, Self::Drained, Self::Down, Self::Hot];

    pub fn of(busy: bool) -> Self {
        if busy { Self::Busy } else { Self::Free }
    }

    pub fn name(self) -> &'static str {
        ["free", "busy", "drained", "down", "hot"][self as usize]
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct NodeDetail {
    #[serde(flatten)]
    pub node: NodeUse,
    pub features: Vec<String>,
    pub simulated: bool,
    pub jobs: Vec<Job>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct CardUse {
    pub index: u32,
    pub gpu_type: String,
    pub state: CardState,
    /// One that is out of service may still run a job.
    pub busy: bool,
    pub job: Option<Job>,
    /// Nothing without NVML.
    pub reading: Option<Reading>,
    /// Why it gets no new job.
    pub out_of_service: Option<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct SavedJob {
    pub id: i64,
    pub name: String,
    pub user: String,
    /// The viewer saved it.
    pub own: bool,
    pub shared_with: Option<String>,
}
