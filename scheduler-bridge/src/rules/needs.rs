//! A request with the site's defaults filled in.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::units::{GpuSeconds, MebiBytes, Minutes, Price};

/// Amounts are for one job, or one task of an array, over all of its nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Needs {
    /// The types that could run it, each at today's price. Empty for a job without GPUs.
    pub gpu_types: BTreeMap<String, Price>,
    pub gpus: i64,
    pub cpus: i64,
    pub memory: MebiBytes,
    pub time_limit: Minutes,
    pub nodes: i64,
    pub tasks: i64,
    pub cpus_per_task: i64,
    /// The nodes that could run it, as a Slurm host list, and those among them that it must not get.
    pub allowed: String,
    pub excluded: String,
    /// Those that it could run in.
    pub partitions: Vec<String>,
    pub qos: Option<String>,
    /// The project that pays.
    pub account: String,
    /// How many jobs the submission makes.
    pub copies: u64,
    /// An array's lowest and highest index.
    pub indexes: (u64, u64),
    /// The most GPUs that its owner may have running under its QoS.
    pub running_gpus_per_user: Option<u32>,
}

/// A limit on what all running jobs with the same key take together.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cap {
    pub key: String,
    pub limit: i64,
    pub takes: i64,
    /// What a job that it holds back is told.
    pub reason: String,
}

impl Needs {
    /// A job with no time limit is held for, and stopped after, this long.
    pub const LONGEST: Minutes = Minutes(366 * 1440);

    pub fn dearest(&self) -> Price {
        self.gpu_types.values().max().copied().unwrap_or_default()
    }

    /// For one job: GPUs × time limit, at the dearest price that it could get.
    pub fn hold(&self) -> GpuSeconds {
        self.dearest().of(GpuSeconds(self.time_limit.min(Self::LONGEST).seconds().saturating_mul(self.gpus)))
    }

    /// For every task of an array.
    pub fn total_hold(&self) -> GpuSeconds {
        GpuSeconds(self.hold().0.saturating_mul(i64::try_from(self.copies).unwrap_or(i64::MAX)))
    }
}
