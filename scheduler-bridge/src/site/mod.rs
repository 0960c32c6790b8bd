//! A site's hardware, rules, prices and presets, from one TOML file. `docs/site.md` describes every key.

mod check;
mod examples;
mod executor;
pub mod hostlist;
mod preset;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::num::NonZeroU8;
use std::path::PathBuf;
use std::str::FromStr;

pub use check::{SiteError, is_plain};
use chrono_tz::Tz;
pub(crate) use executor::Bounds;
pub use executor::Executor;
pub use preset::{Field, Kind, Preset, Rendered};
use serde::{Deserialize, Deserializer, Serialize};

use crate::units::{MebiBytes, Minutes, Price};

/// The site files that ship inside the program.
const EXAMPLES: [(&str, &str); 4] = [
    ("lille", include_str!("../../sites/lille.toml")),
    ("graham", include_str!("../../sites/graham.toml")),
    ("proxima", include_str!("../../sites/proxima.toml")),
    ("lingen", include_str!("../../sites/lingen.toml")),
];

/// Reads an amount from text such as `7d` or `128G`.
fn spelt<'de, D: Deserializer<'de>, T: FromStr<Err: Display>, Field: From<T>>(from: D) -> Result<Field, D::Error> {
    let hint = |_| serde::de::Error::custom("write this as text with a unit, such as \"60m\" or \"16G\"");
    String::deserialize(from).map_err(hint)?.parse::<T>().map(Field::from).map_err(serde::de::Error::custom)
}

fn time<'de, D: Deserializer<'de>, Field: From<Minutes>>(from: D) -> Result<Field, D::Error> {
    spelt::<_, Minutes, _>(from)
}

fn memory<'de, D: Deserializer<'de>, Field: From<MebiBytes>>(from: D) -> Result<Field, D::Error> {
    spelt::<_, MebiBytes, _>(from)
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Site {
    pub name: Option<String>,
    pub scheduler: Engine,
    pub slurm: SlurmSettings,
    pub folders: Folders,
    /// Where days and months begin. The machine's own zone, if not given.
    pub timezone: Option<Tz>,
    /// To people outside the job's project.
    pub show_job_names: bool,
    /// What a request that names no type gets. Any type, if not given.
    pub default_gpu_type: Option<String>,
    /// Shown beside the job form.
    pub notes: Vec<String>,
    /// What `--gres` may name besides `gpu`.
    pub other_gres: Vec<String>,
    /// Software and data-set folders that every job may read.
    pub read_only: Vec<PathBuf>,
    /// Where pip looks. Jobs that install packages reach it, whatever else is closed to them.
    pub package_index: Option<url::Url>,
    pub limits: Limits,
    pub executor: Executor,
    pub gpus: BTreeMap<String, GpuType>,
    /// This machine as it is found, if not given.
    pub nodes: Vec<NodeGroup>,
    pub partitions: BTreeMap<String, Partition>,
    pub qos: BTreeMap<String, Qos>,
    presets: Vec<Preset>,
}

/// What runs the jobs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    #[default]
    Embedded,
    Slurm,
}

/// On a cluster. `{user}` stands for the Unix account, and `{project}` for the project's name.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Folders {
    pub project: Option<String>,
    pub scratch: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SlurmSettings {
    pub poll_seconds: NonZeroU8,
    /// For each of Slurm's commands.
    pub timeout_seconds: NonZeroU8,
}

impl Default for SlurmSettings {
    fn default() -> Self {
        let seconds = |count: u8| NonZeroU8::MIN.saturating_add(count - 1);
        Self { poll_seconds: seconds(5), timeout_seconds: seconds(60) }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    #[serde(deserialize_with = "time")]
    pub default_time: Minutes,
    #[serde(deserialize_with = "time")]
    pub max_time: Minutes,
    /// A shorter job gets a warning.
    #[serde(deserialize_with = "time")]
    pub warn_below: Minutes,
    /// A shorter job is a test, and is let off the nodes' CPU ratios.
    #[serde(deserialize_with = "time")]
    pub test_below: Minutes,
    #[serde(deserialize_with = "memory")]
    pub memory_per_cpu: MebiBytes,
    /// Waiting or running. Each task of an array counts.
    pub jobs_per_user: u32,
    pub running_jobs_per_user: Option<u32>,
    pub max_array_index: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            default_time: Minutes(60),
            max_time: Minutes(7 * 1440),
            warn_below: Minutes(0),
            test_below: Minutes(0),
            memory_per_cpu: MebiBytes(1024),
            jobs_per_user: 10_000,
            running_jobs_per_user: None,
            max_array_index: 1000,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Precision {
    Fp64,
    Fp64Tensor,
    Fp32,
    Tf32,
    Bf16,
    Fp16,
    Fp8,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GpuType {
    pub price: Price,
    pub memory_gb: Option<u32>,
    /// A card's power limit.
    pub watts: Option<u32>,
    pub bandwidth_gbs: Option<u32>,
    pub compute_capability: Option<String>,
    /// Peak rates. One that is left out is unknown, or does not exist.
    pub tflops: BTreeMap<Precision, f64>,
    #[serde(deserialize_with = "time")]
    pub max_time: Option<Minutes>,
    /// What the job form starts with, for each GPU.
    pub cpus: Option<u32>,
    #[serde(deserialize_with = "memory")]
    pub memory: Option<MebiBytes>,
    /// What the job form puts before the commands.
    pub modules: Vec<String>,
    pub preamble: String,
}

/// Nodes that are all alike.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NodeGroup {
    pub names: Names,
    pub cpus: u32,
    /// What a job may ask for.
    #[serde(deserialize_with = "memory")]
    pub memory: MebiBytes,
    /// How many cards of each type a node has.
    #[serde(default)]
    pub gpus: BTreeMap<String, u32>,
    #[serde(default)]
    pub partitions: Vec<String>,
    #[serde(default)]
    pub features: Vec<String>,
    /// Where these cards have other memory than their type.
    pub gpu_memory_gb: Option<u32>,
    /// Times the job's GPUs on a node, rounded down.
    pub max_cpus_per_gpu: Option<f64>,
    /// A job gets these nodes only through `--nodelist`.
    #[serde(default)]
    pub by_name_only: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "String")]
pub struct Names {
    /// As written, such as `gra[1-160]`.
    pub pattern: String,
    pub all: Vec<String>,
}

impl Names {
    pub const MOST: usize = 50_000;
}

impl TryFrom<String> for Names {
    type Error = String;
    fn try_from(pattern: String) -> Result<Self, String> {
        let all = hostlist::expand(&pattern, Self::MOST)
            .filter(|all| !all.is_empty() && all.iter().all(|name| check::is_plain(name)));
        Ok(Self {
            all: all.ok_or_else(|| format!("“{pattern}” is not a list of nodes, such as gpu1 or gpu[01-12]"))?,
            pattern,
        })
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Partition {
    /// Without a default one, a request must name a partition or a GPU type.
    pub default: bool,
    #[serde(deserialize_with = "time")]
    pub default_time: Option<Minutes>,
    #[serde(deserialize_with = "time")]
    pub max_time: Option<Minutes>,
    pub gpu_jobs_only: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Qos {
    pub default: bool,
    /// The projects that may use it. All, if not given.
    pub projects: Option<Vec<String>>,
    /// Its jobs are ordered as if they had waited this much longer.
    #[serde(deserialize_with = "time")]
    pub head_start: Minutes,
    /// GPUs × time limit, for one job.
    pub max_gpu_hours: Option<u32>,
    #[serde(deserialize_with = "time")]
    pub max_time: Option<Minutes>,
    pub max_gpus: Option<u32>,
    pub max_cpus: Option<u32>,
    #[serde(deserialize_with = "memory")]
    pub max_memory: Option<MebiBytes>,
    pub running_gpus_per_user: Option<u32>,
    pub jobs_per_user: Option<u32>,
}

impl Qos {
    pub fn admits(&self, project: &str) -> bool {
        self.projects.as_ref().is_none_or(|projects| projects.iter().any(|name| name == project))
    }
}

impl Site {
    /// That of a built-in example by its name, or else of a file.
    pub fn text(name_or_path: &str) -> Result<String, SiteError> {
        let known = EXAMPLES.map(|(name, _)| name).join(", ");
        match EXAMPLES.iter().find(|(name, _)| *name == name_or_path) {
            Some((_, text)) => Ok((*text).into()),
            None => std::fs::read_to_string(name_or_path).map_err(|cause| SiteError::Unreadable { cause, known }),
        }
    }

    #[cfg(test)]
    pub(crate) fn load(name_or_path: &str) -> Result<Self, SiteError> {
        Self::parse(&Self::text(name_or_path)?)
    }

    pub fn is_slurm(&self) -> bool {
        self.scheduler == Engine::Slurm
    }

    pub fn zone(&self) -> Tz {
        self.timezone.unwrap_or(Tz::UTC)
    }

    /// The built-in presets, each replaced by the site's own of that id, and then the site's others.
    pub fn presets(&self) -> impl Iterator<Item = &Preset> {
        let own = |id: &str| self.presets.iter().find(|preset| preset.id == id);
        let added = self.presets.iter().filter(|own| preset::built_in().iter().all(|preset| preset.id != own.id));
        preset::built_in()
            .iter()
            .map(move |preset| own(&preset.id).unwrap_or(preset))
            .chain(added)
            .filter(|preset| !preset.hidden)
    }

    pub fn preset(&self, id: &str) -> Option<&Preset> {
        self.presets().find(|preset| preset.id == id)
    }
}
