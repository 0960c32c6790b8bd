use std::collections::BTreeMap;

use scheduler_bridge::scheduler::{JobState, Reading, Silence};
use scheduler_bridge::slurm::Finding;
use scheduler_bridge::units::{GpuSeconds, MebiBytes};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Job, Time};
use crate::ui::text::memory;

/// A drain or, with times, a maintenance window.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Outage {
    pub id: i64,
    /// Every node, if none.
    pub node: Option<String>,
    /// The whole node, if none.
    pub gpu: Option<u32>,
    pub from: Option<Time>,
    pub until: Option<Time>,
    pub reason: String,
}

impl Outage {
    pub fn what(&self) -> String {
        match (&self.node, self.gpu) {
            (None, None) => "The whole machine".into(),
            (None, Some(gpu)) => format!("GPU {gpu}"),
            (Some(node), None) => node.clone(),
            (Some(node), Some(gpu)) => format!("GPU {gpu} of {node}"),
        }
    }

    /// Whether it has begun by `at`, for that card.
    pub fn covers(&self, node: &str, gpu: u32, at: Time) -> bool {
        self.node.as_ref().is_none_or(|name| name == node)
            && self.gpu.is_none_or(|own| own == gpu)
            && self.from <= Some(at)
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct MachineState {
    /// Whether all jobs may reach it.
    pub internet: bool,
    pub outages: Vec<Outage>,
}

/// The readings from this time up to the next point's.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Point {
    pub at: Time,
    #[serde(flatten)]
    pub reading: Reading,
}

/// What the sensors of an attempt's cards add up to, over the time that they were read.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct GpuUse {
    pub measured_gpu_seconds: i64,
    pub idle_gpu_seconds: i64,
    pub energy_joules: Option<i64>,
    /// On its fullest card.
    pub peak_gpu_memory_mb: Option<i64>,
    /// The cards that were idle when last read, each with the seconds that it had been so.
    pub idle_for: BTreeMap<u32, i64>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Attempt {
    pub number: u32,
    /// Nothing while it runs.
    pub state: Option<JobState>,
    pub started_at: Time,
    pub ended_at: Option<Time>,
    pub charged_gpu_seconds: Option<GpuSeconds>,
    pub peak_memory_mb: Option<MebiBytes>,
    pub gpu_use: Option<GpuUse>,
}

impl Attempt {
    /// How well it used what it had, as far as that was measured.
    pub fn verdict(&self, job: &Job) -> Option<String> {
        let measured = self.gpu_use.as_ref().filter(|used| used.measured_gpu_seconds > 0);
        let idle = measured.map(|used| 100.0 * used.idle_gpu_seconds as f64 / used.measured_gpu_seconds as f64);
        let gpus = idle.map(|idle| format!("GPU{} idle {idle:.0}% of the time", if job.gpus > 1 { "s" } else { "" }));
        let asked = if gpus.is_some() { "asked" } else { "Asked" };
        let used = self
            .peak_memory_mb
            .map(|peak| format!("{asked} for {} of memory, used {}", memory(job.memory_mb), memory(peak)));
        gpus.into_iter().chain(used).reduce(|first, second| format!("{first}; {second}"))
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct History {
    /// The latest first.
    pub attempts: Vec<Attempt>,
    /// This and the readings are of the latest.
    pub verdict: Option<String>,
    pub readings: Vec<Point>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Storage {
    /// Nothing for a linked account.
    pub home_bytes: Option<u64>,
    /// For the home and the images together.
    pub quota_bytes: u64,
    pub images: Vec<Image>,
    /// Nothing if the machine has no container runtime.
    pub registries: Option<Vec<String>>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Image {
    pub name: String,
    /// How a script asks for it.
    pub option: String,
    pub bytes: u64,
    pub changed_at: Time,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct SlurmState {
    /// Its name and version.
    pub cluster: String,
    pub silence: Option<Silence>,
    /// When its database was last compared with the portal's.
    pub checked_at: Option<Time>,
    pub findings: Vec<Finding>,
    /// Whether the portal changes Slurm's database.
    pub managing: bool,
    /// What would have to change there.
    pub plan: Vec<String>,
    /// The plan was carried out, and this is what did not take effect.
    pub failed: bool,
    pub plan_version: String,
    /// What Slurm said to that, or why it could not be read.
    pub failure: Option<String>,
    /// How many of its users no sign-in is linked to.
    pub unlinked: i64,
}

/// One line of a list of links.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct LinkRow {
    pub line: u32,
    pub unix_account: String,
    pub username: String,
    /// Their name and address.
    pub person: String,
    /// What they take over.
    pub jobs: i64,
    pub projects: i64,
    pub problem: Option<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Benchmark {
    pub job: scheduler_bridge::units::JobId,
    pub gpu_type: Option<String>,
    pub node: Option<String>,
    pub card: Option<u32>,
    pub ended_at: Option<Time>,
    /// Nothing while it is under way.
    pub outcome: Option<kernels::benchmark::Outcome>,
}
