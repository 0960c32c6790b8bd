//! What the portal knows of a user when it judges their request.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::units::{GpuSeconds, Minutes};

/// The default is someone with nothing queued, no exception, and any account.
#[derive(Clone, Debug, Default)]
pub struct Standing {
    /// Their jobs that wait or run, by QoS. Without QoS, under the empty name.
    pub active_jobs: BTreeMap<String, u32>,
    /// Their projects, each with its funds if it has an allocation in force.
    pub projects: Option<Vec<(String, Option<Funds>)>>,
    /// The raised limits in force, each with the project that it is for, unless it is the user's own.
    pub raises: Vec<(Option<String>, Raise)>,
    /// Their user name, and their home as jobs see it.
    pub home: Option<(String, String)>,
    /// The script's dependency as written, and why it can never be met, if it cannot.
    pub hopeless_dependency: Option<(String, String)>,
}

/// What one member can spend of an allocation.
#[derive(Clone, Debug, Default)]
pub struct Funds {
    /// Neither used nor held.
    pub left: GpuSeconds,
    /// Empty if all are allowed.
    pub gpu_types: Vec<String>,
    /// The cap on each member, and what this one has left under it.
    pub share: Option<(GpuSeconds, GpuSeconds)>,
}

impl Funds {
    pub fn spendable(&self) -> GpuSeconds {
        self.share.map_or(self.left, |(_, left)| left.min(self.left))
    }

    /// A job that costs nothing is covered even by an overdrawn allocation.
    pub fn covers(&self, hold: GpuSeconds) -> bool {
        hold <= self.spendable().max(GpuSeconds(0))
    }

    pub fn allows(&self, gpu_type: &str) -> bool {
        self.gpu_types.is_empty() || self.gpu_types.iter().any(|name| name == gpu_type)
    }
}

/// Limits that are higher than the site's. None of them ever lowers one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct Raise {
    /// For one job, whatever its partition, GPU type or QoS allows, in time or in GPU-hours.
    pub time_minutes: Option<Minutes>,
    /// For one job, and for all that a user has running.
    pub gpus: Option<u32>,
    /// Waiting or running.
    pub jobs: Option<u32>,
    /// Restricted ones that may be used.
    pub qos: Vec<String>,
}

impl Raise {
    /// The higher of each.
    pub fn and(mut self, other: &Self) -> Self {
        self.qos.extend(other.qos.iter().cloned());
        Self {
            time_minutes: self.time_minutes.max(other.time_minutes),
            gpus: self.gpus.max(other.gpus),
            jobs: self.jobs.max(other.jobs),
            qos: self.qos,
        }
    }

    pub(super) fn time(&self, limit: Minutes) -> Minutes {
        limit.max(self.time_minutes.unwrap_or_default())
    }
}

impl Standing {
    /// All that is raised for the user's jobs in a project.
    pub(super) fn raise(&self, project: &str) -> Raise {
        let own = self.raises.iter().filter(|(of, _)| of.as_ref().is_none_or(|name| name == project));
        own.fold(Raise::default(), |sum, (_, raise)| sum.and(raise))
    }
}
