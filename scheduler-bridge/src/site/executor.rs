//! The site file's `[executor]`: what the embedded executor allows each job.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{memory, time};
use crate::container::Image;
use crate::problem::listed;
use crate::rules::Needs;
use crate::units::{MebiBytes, Minutes};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Executor {
    /// Between TERM and KILL.
    pub grace_seconds: u16,
    /// Each thread counts.
    pub max_processes: u32,
    #[serde(deserialize_with = "memory")]
    pub max_log: MebiBytes,
    #[serde(deserialize_with = "memory")]
    pub home_quota: MebiBytes,
    #[serde(deserialize_with = "memory")]
    pub project_quota: MebiBytes,
    #[serde(deserialize_with = "memory")]
    pub scratch_quota: MebiBytes,
    pub max_celsius: u16,
    /// For all cards that run jobs, each counted at its power limit.
    pub max_gpu_watts: Option<u32>,
    /// The owner of a card that has been idle for this long is told.
    #[serde(deserialize_with = "time")]
    pub idle_after: Minutes,
    /// Apptainer. Looked for among the system's programs, if not given.
    pub container_runtime: Option<PathBuf>,
    pub registries: Vec<String>,
}

impl Default for Executor {
    fn default() -> Self {
        Self {
            grace_seconds: 30,
            max_processes: 8192,
            max_log: MebiBytes(1 << 10),
            home_quota: MebiBytes(200 << 10),
            project_quota: MebiBytes(1 << 20),
            scratch_quota: MebiBytes(200 << 10),
            max_celsius: 90,
            max_gpu_watts: None,
            idle_after: Minutes(30),
            container_runtime: None,
            registries: Vec::new(),
        }
    }
}

impl Executor {
    /// For how many seconds a job with this time limit may have the hardware.
    pub fn longest_run(&self, limit: Minutes) -> i64 {
        limit.min(Needs::LONGEST).seconds() + i64::from(self.grace_seconds)
    }

    /// Why the image cannot be had, if it is in a registry that is not listed.
    pub fn bars(&self, image: &Image) -> Option<String> {
        let Image::Remote { registry, .. } = image else { return None };
        let allowed = match self.registries.as_slice() {
            all if all.iter().any(|listed| listed.eq_ignore_ascii_case(registry)) => return None,
            [] => "This site lists no registry; use a .sqsh or .sif file".into(),
            all => format!("This site lists {}", listed(all, "and")),
        };
        Some(format!("Images cannot be pulled from {registry}. {allowed}."))
    }
}

/// What a supervisor needs to know of the site.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Bounds {
    pub grace_seconds: u16,
    pub processes: u32,
    pub log: MebiBytes,
    pub home: MebiBytes,
    pub project: MebiBytes,
    pub scratch: MebiBytes,
    pub read_only: Vec<PathBuf>,
    pub container_runtime: Option<PathBuf>,
}

impl super::Site {
    pub(crate) fn bounds(&self) -> Bounds {
        let executor = &self.executor;
        Bounds {
            grace_seconds: executor.grace_seconds,
            processes: executor.max_processes,
            log: executor.max_log,
            home: executor.home_quota,
            project: executor.project_quota,
            scratch: executor.scratch_quota,
            read_only: self.read_only.clone(),
            container_runtime: executor.container_runtime.clone(),
        }
    }
}
