//! Who gets which cards, as synchronous functions over one value.
//!
//! Jobs start in the order of their ids. A later job goes first only with resources that no earlier one is waiting for.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::Machine;
use crate::rules::{Cap, Needs};
use crate::scheduler::Placement;
use crate::site::{Names, hostlist};
use crate::units::JobId;

/// One pass leaves at most this many jobs waiting before it stops looking, which bounds its time.
const DEPTH: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    Gpus,
    Cpus,
    Memory,
    EarlierJobs,
    /// The hardware has changed since the job was admitted.
    NoSuchNode,
}

/// What is free on a node.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Room {
    cpus: i64,
    memory: i64,
    /// Each card's type, and whether it is free.
    cards: Vec<(String, bool)>,
}

impl Room {
    fn free_cards(&self, gpu_type: &str) -> impl Iterator<Item = u32> {
        (0..).zip(&self.cards).filter(move |(_, (name, free))| *free && name == gpu_type).map(|(index, _)| index)
    }

    /// The cheapest type of which enough cards are free.
    fn offer(&self, needs: &Needs) -> Result<Option<String>, Wait> {
        let enough = needs.gpu_types.iter().filter(|(name, _)| self.free_cards(name).count() >= needs.gpus as usize);
        match enough.min_by_key(|(_, price)| **price) {
            None if needs.gpus > 0 => Err(Wait::Gpus),
            _ if self.cpus < needs.cpus => Err(Wait::Cpus),
            _ if self.memory < needs.memory.0 => Err(Wait::Memory),
            choice => Ok(choice.map(|(name, _)| name.clone())),
        }
    }

    fn set(&mut self, needs: &Needs, cards: &[u32], free: bool) {
        let sign = if free { 1 } else { -1 };
        self.cpus += sign * needs.cpus;
        self.memory += sign * needs.memory.0;
        (0..).zip(&mut self.cards).filter(|(index, _)| cards.contains(index)).for_each(|(_, card)| card.1 = free);
    }
}

struct Node {
    name: String,
    partitions: Vec<String>,
    /// What it has when nothing runs.
    whole: Room,
}

struct Waiting {
    needs: Arc<Needs>,
    /// The nodes that could hold it if they were idle.
    fitting: Arc<[usize]>,
    caps: Vec<Cap>,
}

pub struct Queue {
    nodes: Vec<Node>,
    rooms: Vec<Room>,
    simulated: bool,
    waiting: BTreeMap<JobId, Waiting>,
    running: HashMap<JobId, (Arc<Needs>, Vec<Cap>, Placement)>,
    /// What running jobs take of each cap.
    taken: HashMap<String, i64>,
    reasons: HashMap<JobId, Wait>,
}

fn binding<'a>(caps: &'a [Cap], taken: &HashMap<String, i64>) -> Option<&'a Cap> {
    caps.iter().find(|cap| taken.get(&cap.key).is_some_and(|taken| taken + cap.takes > cap.limit))
}

impl Queue {
    pub fn new(machine: &Machine) -> Self {
        let nodes = machine.nodes().map(|(name, group)| {
            let cards = machine.cards(group).into_iter().map(|name| (name.into(), true)).collect();
            let whole = Room { cpus: group.cpus.into(), memory: group.memory.0, cards };
            Node { name: name.clone(), partitions: group.partitions.clone(), whole }
        });
        let nodes: Vec<_> = nodes.collect();
        Self {
            rooms: nodes.iter().map(|node| node.whole.clone()).collect(),
            nodes,
            simulated: machine.is_simulated(),
            waiting: BTreeMap::new(),
            running: HashMap::new(),
            taken: HashMap::new(),
            reasons: HashMap::new(),
        }
    }

    pub fn add(&mut self, job: JobId, needs: Arc<Needs>, caps: Vec<Cap>) {
        // The tasks of an array come one after another.
        let alike = self.waiting.last_key_value().map(|(_, last)| last).filter(|last| last.needs == needs);
        let fitting = alike.map_or_else(|| self.fitting(&needs), |last| last.fitting.clone());
        self.waiting.insert(job, Waiting { needs, fitting, caps });
    }

    fn fitting(&self, needs: &Needs) -> Arc<[usize]> {
        let [allowed, excluded] = [&needs.allowed, &needs.excluded]
            .map(|list| HashSet::<String>::from_iter(hostlist::expand(list, Names::MOST).unwrap_or_default()));
        // A lone node is the one that was meant, even if the machine has been renamed since.
        let open =
            |node: &Node| self.nodes.len() == 1 || (allowed.contains(&node.name) && !excluded.contains(&node.name));
        (0..self.nodes.len())
            .filter(|index| open(&self.nodes[*index]) && self.nodes[*index].whole.offer(needs).is_ok())
            .collect()
    }

    /// Notes that a job is running.
    pub fn occupy(&mut self, job: JobId, needs: Arc<Needs>, caps: Vec<Cap>, placement: Placement) {
        self.set(&needs, &placement, false);
        caps.iter().for_each(|cap| *self.taken.entry(cap.key.clone()).or_default() += cap.takes);
        self.running.insert(job, (needs, caps, placement));
    }

    /// Takes a job out, waiting or running.
    pub fn remove(&mut self, job: JobId) {
        self.waiting.remove(&job);
        if let Some((needs, caps, placement)) = self.running.remove(&job) {
            self.set(&needs, &placement, true);
            caps.iter().for_each(|cap| *self.taken.entry(cap.key.clone()).or_default() -= cap.takes);
            self.taken.retain(|_, taken| *taken > 0);
        }
    }

    /// The cap that holds the job back or, failing that, what it waits for.
    pub fn reason(&self, job: JobId) -> Result<Wait, &Cap> {
        let cap = self.waiting.get(&job).and_then(|waiting| binding(&waiting.caps, &self.taken));
        cap.map_or(Ok(self.reasons.get(&job).copied().unwrap_or(Wait::EarlierJobs)), Err)
    }

    /// Starts every job that can start now. One that a cap holds back keeps nothing from later jobs.
    pub fn pass(&mut self) -> Vec<(JobId, Placement)> {
        // What is free and not promised to an earlier job.
        let mut spare = self.rooms.clone();
        let (mut started, mut after) = (Vec::new(), JobId(0));
        self.reasons.clear();
        while self.reasons.len() < DEPTH
            && let Some((job, waiting)) =
                self.waiting.range(after..).find(|(_, waiting)| binding(&waiting.caps, &self.taken).is_none())
        {
            let (job, Waiting { needs, fitting, .. }) = (*job, waiting);
            after = JobId(job.0 + 1);
            let offers = fitting.iter().filter_map(|node| Some((*node, spare[*node].offer(needs).ok()?)));
            // A job without GPUs keeps off the nodes that have them, if it can.
            let cost = |(node, name): &(usize, Option<String>)| {
                (name.as_ref().map(|name| needs.gpu_types[name]), name.is_none() && !spare[*node].cards.is_empty())
            };
            if let Some((node, gpu_type)) = offers.min_by_key(cost) {
                let cards = gpu_type.iter().flat_map(|name| spare[node].free_cards(name));
                let cards: Vec<_> = cards.take(needs.gpus as usize).collect();
                spare[node].set(needs, &cards, false);
                let Node { name, partitions, .. } = &self.nodes[node];
                let partition = needs.partitions.iter().find(|name| partitions.contains(name)).cloned();
                let placement = Placement { node: name.clone(), partition, gpu_type, cards, simulated: self.simulated };
                if let Some(Waiting { needs, caps, .. }) = self.waiting.remove(&job) {
                    self.occupy(job, needs, caps, placement.clone());
                }
                started.push((job, placement));
                continue;
            }
            let lacks = fitting.iter().map(|node| self.rooms[*node].offer(needs).err().unwrap_or(Wait::EarlierJobs));
            self.reasons.insert(job, lacks.max_by_key(|wait| *wait as u8).unwrap_or(Wait::NoSuchNode));
            for node in fitting.iter() {
                let wanted: Vec<_> = needs.gpu_types.keys().flat_map(|name| spare[*node].free_cards(name)).collect();
                spare[*node].set(needs, &wanted, false);
            }
        }
        started
    }

    fn set(&mut self, needs: &Needs, placement: &Placement, free: bool) {
        if let Some(node) = self.nodes.iter().position(|node| node.name == placement.node) {
            self.rooms[node].set(needs, &placement.cards, free);
        }
    }
}

#[cfg(test)]
mod tests;
