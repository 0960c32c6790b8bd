//! What is missing or unsafe about a cluster, for the portal.

use std::collections::BTreeSet;

use serde::Serialize;

use super::associations::Associations;
use super::plan::Wanted;
use super::setup::Setup;
use super::tres::{GPUS, UNTYPED};
use crate::problem::listed;
use crate::rules::Raise;
use crate::site::{Site, hostlist};
use crate::units::Minutes;

const OLDEST: (u32, u32) = (22, 5);

#[derive(Clone, Debug, Serialize, schemars::JsonSchema)]
pub struct Finding {
    /// Until it is mended, the portal cannot count right, or must not set limits. Otherwise it is a warning.
    pub grave: bool,
    /// What is wrong, and how to mend it.
    pub message: String,
}

impl Finding {
    pub fn warning(message: String) -> Self {
        Self { grave: false, message }
    }
}

impl Setup {
    fn problems(&self, associations: &Associations) -> impl Iterator<Item = String> {
        let me = nix::unistd::User::from_uid(nix::unistd::geteuid())
            .ok()
            .flatten()
            .map(|user| user.name)
            .unwrap_or_default();
        let mut numbers = self.version().split('.').map(|number| number.parse().unwrap_or(0));
        let version = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
        let operator = match associations.users.get(&me) {
            Some((_, true)) => None,
            Some(_) => Some(format!("modify user where name={me} set")),
            None => Some(format!("add user {me} account=root")),
        };
        let enforces = |what| self.lists("AccountingStorageEnforce", what);
        let found = [
            (version < OLDEST).then(|| format!("This is Slurm {}, and the portal needs 22.05 or later.", self.version())),
            (!self.lists("AccountingStorageTRES", GPUS)).then(|| {
                format!("Slurm does not track GPUs, so GPU-hours cannot be counted. Add {GPUS} to AccountingStorageTRES in slurm.conf.")
            }),
            operator.map(|how| {
                format!(
                    "The portal runs as {me}, who is no operator in Slurm. So it cannot cancel or extend others' jobs, set \
                     limits, or see what PrivateData hides. Run: sacctmgr {how} adminlevel=operator"
                )
            }),
            (!enforces("safe")).then(|| {
                let harm = if enforces("limits") { "kill running jobs" } else { "not stop jobs from SSH" };
                format!("A spent allocation would {harm}. Add limits and safe to AccountingStorageEnforce in slurm.conf.")
            }),
        ];
        found.into_iter().flatten()
    }

    fn qos_warnings(&self) -> impl Iterator<Item = String> {
        let of_each = self.qos.iter().flat_map(|qos| {
            let name = &qos.name;
            [
                qos.has_gpu_budget.then(|| {
                    format!(
                        "The QoS {name} has a GrpTRESMins for GPUs, which overrides a project's budget for jobs from SSH. \
                         To clear it, run: sacctmgr modify qos {name} set GrpTRESMins={GPUS}=-1"
                    )
                }),
                qos.has_submit_limit.then(|| {
                    format!("The QoS {name} has a GrpSubmitJobs, which overrides the block on a suspended user. Clear it.")
                }),
                (qos.usage_factor != 1.0).then(|| {
                    format!("The QoS {name} has a UsageFactor of {}, so Slurm weighs its jobs otherwise than the ledger.", qos.usage_factor)
                }),
            ]
        });
        let free = self.qos.len() > 1 && !self.lists("AccountingStorageEnforce", "qos");
        let free =
            free.then(|| "Anyone can use any QoS over SSH. Add qos to AccountingStorageEnforce in slurm.conf.".into());
        of_each.flatten().chain(free)
    }

    fn site_warnings(&self, site: &Site) -> impl Iterator<Item = String> {
        let types: BTreeSet<_> = self.nodes.iter().flat_map(|node| node.cards.keys()).collect();
        let untracked =
            Vec::from_iter(types.iter().filter(|name| **name != UNTYPED && !self.tracks(name) && types.len() > 1));
        let described =
            site.nodes.iter().flat_map(|group| group.names.all.iter().map(|name| (name.as_str(), group.gpus.clone())));
        let real = self.nodes.iter().map(|node| (node.name.as_str(), node.cards.clone()));
        let (described, real) = (BTreeSet::from_iter(described), BTreeSet::from_iter(real));
        let differing = BTreeSet::from_iter(described.symmetric_difference(&real).map(|(name, _)| *name));
        let partitions = self.partitions.iter().map(|each| &each.name).filter(|name| {
            !site.partitions.contains_key(*name) && self.nodes.iter().any(|node| node.partitions.contains(*name))
        });
        let qos = self.qos.iter().map(|each| &each.name).filter(|name| !site.qos.contains_key(*name));
        let unknown = Vec::from_iter(
            partitions.map(|name| format!("the partition {name}")).chain(qos.map(|name| format!("the QoS {name}"))),
        );
        let again = "Run `gpuport admin adopt-slurm` for a fresh draft.";
        let found = [
            (!untracked.is_empty()).then(|| {
                format!(
                    "Slurm does not track the type of {} cards. On a node with several types they are charged as the \
                     cheapest, and an allocation cannot bar them. Add {} to AccountingStorageTRES.",
                    listed(&untracked, "and"),
                    untracked.iter().map(|name| format!("{GPUS}:{name}")).collect::<Vec<_>>().join(",")
                )
            }),
            (!differing.is_empty()).then(|| {
                format!(
                    "The site file and Slurm differ about {}, or their GPUs. {again}",
                    hostlist::compress(differing)
                )
            }),
            (!unknown.is_empty()).then(|| {
                format!(
                    "The site file lacks {}, so no job from the portal can use that. {again}",
                    listed(unknown, "and")
                )
            }),
        ];
        found.into_iter().flatten()
    }

    /// What keeps the portal's budgets and types from binding as they should.
    pub fn loopholes(&self, wanted: &Wanted, associations: &Associations) -> Vec<Finding> {
        let parents =
            Vec::from_iter(associations.parents().into_iter().filter(|name| wanted.accounts.contains_key(*name)));
        let typed = Vec::from_iter(
            wanted.accounts.iter().filter(|(_, each)| !each.barred_types.is_empty()).map(|(name, _)| name),
        );
        let found = [
            (!parents.is_empty()).then(|| {
                format!(
                    "There are accounts below {}, so the budget is set on each member instead. Over SSH, several members \
                     at once can overdraw it.",
                    listed(parents, "and")
                )
            }),
            (!typed.is_empty()).then(|| {
                format!(
                    "The GPU types of {} bind over SSH only on jobs that name a type. A job_submit plugin can make all do so.",
                    listed(typed, "and")
                )
            }),
        ];
        found.into_iter().flatten().map(Finding::warning).chain(self.unraised(wanted)).collect()
    }

    /// The raised limits that a QoS or a partition keeps from taking effect, since the portal leaves those as they are.
    fn unraised(&self, wanted: &Wanted) -> Option<Finding> {
        let raises = wanted.accounts.values().flat_map(|account| account.members.values()).map(|member| &member.raise);
        let most = raises.fold(Raise::default(), Raise::and);
        let is_below = |limit: Option<Minutes>| limit.is_some() && limit < most.time_minutes;
        let partitions = self.partitions.iter().filter(|each| is_below(each.max_time));
        let qos = self.qos.iter().filter(|qos| {
            let gpus = [qos.per_job.gpus, qos.per_user.gpus]
                .iter()
                .any(|limit| (1..most.gpus.unwrap_or(0).into()).contains(limit));
            is_below(qos.max_time) || gpus || (qos.jobs_per_user.is_some() && qos.jobs_per_user < most.jobs)
        });
        let names = partitions
            .map(|each| format!("the partition {}", each.name))
            .chain(qos.map(|each| format!("the QoS {}", each.name)));
        let names = Vec::from_iter(names);
        (!names.is_empty()).then(|| {
            Finding::warning(format!(
                "An exception in force is above the limits of {}, which still bind there. If it is meant for that, \
                 grant a QoS with higher limits.",
                listed(names, "and")
            ))
        })
    }

    /// The grave ones come first.
    pub fn examine(&self, associations: &Associations, site: &Site) -> Vec<Finding> {
        let grave = self.problems(associations).map(|message| Finding { grave: true, message });
        grave.chain(self.qos_warnings().chain(self.site_warnings(site)).map(Finding::warning)).collect()
    }
}
