//! The arithmetic of laying a job out over nodes.

use super::layout::{Layout, Want};
use super::reach::Candidate;
use crate::request::Per;
use crate::site::NodeGroup;
use crate::units::MebiBytes;

pub fn cards(group: &NodeGroup, want: &Want) -> i64 {
    group
        .gpus
        .iter()
        .filter(|(name, _)| want.gpu_type.as_ref().is_none_or(|wanted| wanted == *name))
        .map(|(_, count)| i64::from(*count))
        .sum()
}

pub fn ceiling(whole: i64, parts: i64) -> i64 {
    whole / parts + i64::from(whole % parts > 0)
}

impl Layout {
    /// What each node must have room for. Slurm asks that of --ntasks-per-node even if the job has fewer tasks.
    pub(super) fn tasks_a_node(&self) -> i64 {
        self.tasks_per_node.or(self.tasks.filter(|_| self.max_nodes == 1)).unwrap_or(1)
    }

    pub(super) fn gpus_a_node(&self, want: &Want) -> i64 {
        let alone = if self.max_nodes == 1 { want.per_job } else { 1 };
        want.per_node
            .max(want.per_task.saturating_mul(self.tasks_a_node().min(self.tasks.unwrap_or(i64::MAX))))
            .max(alone)
    }

    pub(super) fn cpus_for(&self, tasks: i64, gpus: i64) -> i64 {
        tasks.saturating_mul(self.cpus_per_task).max(gpus.saturating_mul(self.cpus_per_gpu.unwrap_or(0)))
    }

    pub(super) fn memory_for(&self, nodes: i64, cpus: i64, gpus: i64) -> MebiBytes {
        MebiBytes(self.memory.mb.0.saturating_mul(match self.memory.per {
            Per::Cpu => cpus,
            Per::Gpu => gpus,
            _ => nodes,
        }))
    }

    /// The most tasks that a node can hold, and then the most GPUs of each kind that is wanted.
    fn capacity(&self, group: &NodeGroup) -> Vec<i64> {
        let by_memory = |per| {
            if self.memory.per == per && self.memory.mb.0 > 0 { group.memory.0 / self.memory.mb.0 } else { i64::MAX }
        };
        let cpus = i64::from(group.cpus).min(by_memory(Per::Cpu));
        let gpus = self.gpus.iter().map(|want| {
            let usable =
                cards(group, want).min(by_memory(Per::Gpu)).min(self.cpus_per_gpu.map_or(i64::MAX, |each| cpus / each));
            if want.per_node > 0 { usable.min(want.per_node) } else { usable }
        });
        let by_gpus = self
            .gpus
            .iter()
            .zip(gpus.clone())
            .filter(|(want, _)| want.per_task > 0)
            .map(|(want, gpus)| gpus / want.per_task);
        [by_gpus.chain(self.tasks_per_node).fold(cpus / self.cpus_per_task, i64::min)].into_iter().chain(gpus).collect()
    }

    /// The fewest nodes that hold the job: those that it names, and then the roomiest.
    pub(super) fn choose<'a>(&self, candidates: &[Candidate<'a>]) -> Option<Vec<(&'a NodeGroup, i64)>> {
        let mut lacking: Vec<_> =
            [self.tasks.unwrap_or(0)].into_iter().chain(self.gpus.iter().map(|want| want.per_job)).collect();
        let pools = candidates
            .iter()
            .flat_map(|each| [(true, each.named, each.group), (false, each.count - each.named, each.group)]);
        let mut pools: Vec<_> =
            pools.map(|(named, count, group)| (named, self.capacity(group), count, group)).collect();
        let enough = |room: &[i64]| {
            room.iter()
                .zip(&lacking)
                .map(|(room, lack)| (*room as f64 / *lack.max(&1) as f64).min(1.0))
                .fold(1.0, f64::min)
        };
        pools.sort_by(|a, b| b.0.cmp(&a.0).then(enough(&b.1).total_cmp(&enough(&a.1))).then(a.3.cpus.cmp(&b.3.cpus)));
        let (mut chosen, mut nodes) = (Vec::new(), 0);
        for (named, room, count, group) in pools.into_iter().filter(|pool| pool.1.iter().all(|room| *room > 0)) {
            let wanted = lacking
                .iter()
                .zip(&room)
                .map(|(lack, room)| ceiling(*lack, *room))
                .fold(self.min_nodes - nodes, i64::max);
            let taken = if named { count } else { wanted.clamp(0, count) };
            lacking.iter_mut().zip(&room).for_each(|(lack, room)| *lack = (*lack - room * taken).max(0));
            nodes += taken;
            chosen.extend((taken > 0).then_some((group, taken)));
        }
        ((self.min_nodes..=self.max_nodes).contains(&nodes) && lacking.iter().all(|lack| *lack == 0)).then_some(chosen)
    }

    /// Nodes, tasks, GPUs and CPUs in all.
    pub(super) fn totals(&self, nodes: i64) -> [i64; 4] {
        let tasks = self.tasks.unwrap_or(nodes.saturating_mul(self.tasks_per_node.unwrap_or(1)));
        let gpus = self
            .gpus
            .iter()
            .fold(0, |sum: i64, want| sum.saturating_add(want.per_job.max(want.per_node.saturating_mul(nodes))));
        [nodes, tasks, gpus, self.cpus_for(tasks, gpus)]
    }
}
