//! Writes a site file that describes a cluster.

use std::collections::{BTreeMap, BTreeSet};

use toml::{Table, Value, toml};

use super::associations::Associations;
use super::setup::{Qos, Setup};
use crate::request::Array;
use crate::site::{hostlist, is_plain};
use crate::units::{MebiBytes, Minutes};

const HEAD: &str =
    "# Drafted from the cluster's own configuration. Set each GPU type's price: an hour on one of its cards takes
# that many GPU-hours from an allocation. Restart gpuport after a change.
";

/// Leaves out what has no value.
fn table<const N: usize>(entries: [(&str, Option<Value>); N]) -> Value {
    Value::Table(entries.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect())
}

fn time(limit: Option<Minutes>) -> Option<Value> {
    limit.map(|limit| limit.to_string().into())
}

fn count(amount: i64) -> Option<Value> {
    (amount > 0).then(|| amount.into())
}

impl Setup {
    fn node_groups(&self) -> Vec<Value> {
        let mut groups = BTreeMap::<_, Vec<&str>>::new();
        for node in &self.nodes {
            let features = Vec::from_iter(node.features.iter().filter(|name| is_plain(name)).cloned());
            let cards = BTreeMap::from_iter(node.cards.clone().into_iter().filter(|(_, count)| *count > 0));
            let kind = (cards, Vec::from_iter(node.partitions.clone()), node.cpus, node.memory, features);
            groups.entry(kind).or_default().push(&node.name);
        }
        let groups = groups.into_iter().map(|((cards, partitions, cpus, memory, features), names)| {
            table([
                ("names", Some(hostlist::compress(names).into())),
                ("partitions", Some(partitions.into())),
                ("cpus", Some(cpus.into())),
                ("memory", Some(memory.to_string().into())),
                ("features", (!features.is_empty()).then(|| features.into())),
                ("gpus", (!cards.is_empty()).then(|| cards.into())),
            ])
        });
        groups.collect()
    }

    fn qos_tables(&self, associations: &Associations) -> Table {
        let root = associations.get("root", "").cloned().unwrap_or_default();
        let open = |qos: &Qos| root.limits.contains_key(&format!("QOS={}", qos.name));
        let default =
            self.qos.iter().min_by_key(|qos| (qos.name != root.default_qos, !open(qos), qos.name != "normal"));
        let describe = |qos: &Qos| {
            let granted =
                associations.all.iter().filter(|(_, each)| each.limits.contains_key(&format!("QOS={}", qos.name)));
            let projects = Vec::from_iter(BTreeSet::from_iter(granted.map(|((account, _), _)| account.clone())));
            let restricted = self.lists("AccountingStorageEnforce", "qos") && !open(qos);
            table([
                ("default", default.is_some_and(|default| default.name == qos.name).then(|| true.into())),
                ("projects", restricted.then(|| projects.into())),
                ("max_time", time(qos.max_time)),
                ("max_gpus", count(qos.per_job.gpus)),
                ("max_cpus", count(qos.per_job.cpus)),
                ("max_memory", count(qos.per_job.memory.0).map(|_| qos.per_job.memory.to_string().into())),
                ("max_gpu_hours", count((qos.minutes_per_job.gpus + 59) / 60)),
                ("running_gpus_per_user", count(qos.per_user.gpus)),
                ("jobs_per_user", qos.jobs_per_user.map(Value::from)),
            ])
        };
        self.qos.iter().filter(|qos| is_plain(&qos.name)).map(|qos| (qos.name.clone(), describe(qos))).collect()
    }

    pub fn site_file(&self, associations: &Associations) -> String {
        let number = |name| self.setting(name).parse::<i64>().ok();
        let limits = table([
            ("max_time", Some("unlimited".into())),
            (
                "memory_per_cpu",
                number("DefMemPerCPU").filter(|size| *size > 0).map(|size| MebiBytes(size).to_string().into()),
            ),
            ("jobs_per_user", number("MaxJobCount").map(Value::from)),
            ("max_array_index", number("MaxArraySize").map(|size| (size.clamp(1, Array::MAX_TASKS as i64) - 1).into())),
        ]);
        let used =
            self.partitions.iter().filter(|each| self.nodes.iter().any(|node| node.partitions.contains(&each.name)));
        let partitions = used.map(|each| {
            let default = ("default", each.default.then(|| true.into()));
            (
                each.name.clone(),
                table([default, ("default_time", time(each.default_time)), ("max_time", time(each.max_time))]),
            )
        });
        let gpus =
            self.nodes.iter().flat_map(|node| node.cards.keys()).map(|name| (name.clone(), toml! { price = 1 }.into()));
        let others =
            Vec::from_iter(self.setting("GresTypes").split(',').filter(|name| *name != "gpu" && is_plain(name)));
        let site = table([
            ("name", Some(self.cluster().into())),
            ("scheduler", Some("slurm".into())),
            ("other_gres", (!others.is_empty()).then(|| others.into())),
            ("gpus", Some(Table::from_iter(gpus).into())),
            ("limits", Some(limits)),
            ("partitions", Some(Table::from_iter(partitions).into())),
            ("qos", Some(self.qos_tables(associations).into())),
            ("nodes", Some(self.node_groups().into())),
        ]);
        format!("{HEAD}\n{}", site.as_table().map(Table::to_string).unwrap_or_default())
    }
}
