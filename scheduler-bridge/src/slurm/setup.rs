//! How a cluster is configured.

use std::collections::BTreeMap;

use super::call::{Commands, Failure, records};
use super::nodes::Node;
use super::tres::{GPUS, Tres, amounts};
use crate::site::is_plain;
use crate::units::Minutes;

const QOS_FIELDS: &str = "Name,UsageFactor,GrpTRESMins,GrpSubmit,MaxWall,MaxTRES,MaxTRESMins,MaxTRESPU,MaxSubmitPU";

#[derive(Clone, Debug, Default)]
pub struct Setup {
    pub(super) config: BTreeMap<String, String>,
    pub(super) partitions: Vec<Partition>,
    pub(super) nodes: Vec<Node>,
    pub(super) qos: Vec<Qos>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Partition {
    pub name: String,
    pub default: bool,
    pub default_time: Option<Minutes>,
    pub max_time: Option<Minutes>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Qos {
    pub name: String,
    pub usage_factor: f64,
    /// It has these limits itself, and they take the place of an association's.
    pub has_gpu_budget: bool,
    pub has_submit_limit: bool,
    pub max_time: Option<Minutes>,
    pub per_job: Tres,
    pub minutes_per_job: Tres,
    pub per_user: Tres,
    pub jobs_per_user: Option<u32>,
}

fn finite(time: &str) -> Option<Minutes> {
    Minutes::from_slurm(time).filter(|limit| *limit != Minutes::UNLIMITED)
}

fn partition(line: &str) -> Option<Partition> {
    let fields: BTreeMap<_, _> = line.split(' ').filter_map(|field| field.split_once('=')).collect();
    Some(Partition {
        name: (*fields.get("PartitionName")?).into(),
        default: fields.get("Default") == Some(&"YES"),
        default_time: finite(fields.get("DefaultTime")?),
        max_time: finite(fields.get("MaxTime")?),
    })
}

fn qos([name, factor, budget, submitted, time, per_job, minutes, per_user, jobs]: [&str; 9]) -> Qos {
    Qos {
        name: name.into(),
        usage_factor: factor.parse().unwrap_or(1.0),
        has_gpu_budget: amounts(budget).any(|(name, _)| name == GPUS),
        has_submit_limit: !submitted.is_empty(),
        max_time: finite(time),
        per_job: Tres::read(per_job),
        minutes_per_job: Tres::read(minutes),
        per_user: Tres::read(per_user),
        jobs_per_user: jobs.parse().ok(),
    }
}

impl Setup {
    pub(super) fn setting(&self, name: &str) -> &str {
        self.config.get(name).map_or("", String::as_str)
    }

    /// Whether a setting that is a list has this entry.
    pub(super) fn lists(&self, name: &str, entry: &str) -> bool {
        self.setting(name).split(',').any(|each| each.eq_ignore_ascii_case(entry))
    }

    pub fn cluster(&self) -> &str {
        self.setting("ClusterName")
    }

    pub fn version(&self) -> &str {
        self.setting("SLURM_VERSION")
    }

    pub fn tracks(&self, gpu_type: &str) -> bool {
        self.lists("AccountingStorageTRES", &format!("{GPUS}:{gpu_type}"))
    }
}

impl Commands {
    pub async fn setup(self) -> Result<Setup, Failure> {
        let config = self.ask("scontrol show config").await?;
        let config = config.lines().filter_map(|line| line.split_once(" = "));
        let config = config.map(|(name, value)| (name.trim().into(), value.trim().into())).collect();
        let mut setup = Setup { config, ..Setup::default() };
        if !is_plain(setup.cluster()) {
            return Err(Failure::unreadable("scontrol", &format!("ClusterName = {}", setup.cluster())));
        } else if !setup.setting("AccountingStorageType").ends_with("slurmdbd") {
            let cause = "Slurm keeps no accounts. The portal needs slurmdbd, with AccountingStorageType=accounting_storage/slurmdbd";
            return Err(Failure { cause: cause.into(), unheard: false });
        }
        setup.partitions =
            self.ask("scontrol --all --oneliner show partition").await?.lines().filter_map(partition).collect();
        setup.nodes = self.nodes().await?;
        let all = self.ask(&format!("sacctmgr --noheader --parsable show qos format={QOS_FIELDS}")).await?;
        setup.qos = records("sacctmgr", &all, "|").map(|fields| fields.map(qos)).collect::<Result<_, _>>()?;
        Ok(setup)
    }
}
