use std::collections::BTreeMap;

use scheduler_bridge::scheduler::{JobState, Reading};
use scheduler_bridge::units::{GpuSeconds, MebiBytes};
use serde::{Deserialize, Serialize};

use super::{Job, Time};
use crate::ui::text::memory;

/// A drain or, with times, a maintenance window.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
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

#[derive(Debug, Serialize)]
pub struct MachineState {
    /// Whether all jobs may reach it.
    pub internet: bool,
    pub outages: Vec<Outage>,
}

/// The readings from this time up to the next point's.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Point {
    pub at: Time,
    #[serde(flatten)]
    pub reading: Reading,
}

/// What the sensors of an attempt's cards add up to, over the time that they were read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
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

#[derive(Debug, Serialize)]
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

#[derive(Debug, Serialize)]
pub struct History {
    /// The latest first.
    pub attempts: Vec<Attempt>,
    /// This and the readings are of the latest.
    pub verdict: Option<String>,
    pub readings: Vec<Point>,
}

#[derive(Debug, Serialize)]
pub struct Storage {
    /// Nothing for a linked account.
    pub home_bytes: Option<u64>,
    /// For the home and the images together.
    pub quota_bytes: u64,
    pub images: Vec<Image>,
    /// Nothing if the machine has no container runtime.
    pub registries: Option<Vec<String>>,
}

#[derive(Debug, Serialize)]
pub struct Image {
    pub name: String,
    /// How a script asks for it.
    pub option: String,
    pub bytes: u64,
    pub changed_at: Time,
}
