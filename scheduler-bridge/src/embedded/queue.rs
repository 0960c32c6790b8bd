//! Who gets which cards, as synchronous functions over one value.
//!
//! Jobs start in the order of their ids. A later job goes first only with resources that no earlier one is waiting for.

use std::collections::{BTreeMap, HashMap};

use super::Machine;
use crate::rules::Needs;
use crate::scheduler::Placement;
use crate::site::Node;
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
            _ if self.cpus < needs.cpus.into() => Err(Wait::Cpus),
            _ if self.memory < needs.memory.0 => Err(Wait::Memory),
            choice => Ok(choice.map(|(name, _)| name.clone())),
        }
    }

    fn set(&mut self, needs: &Needs, cards: &[u32], free: bool) {
        let sign = if free { 1 } else { -1 };
        self.cpus += sign * i64::from(needs.cpus);
        self.memory += sign * needs.memory.0;
        (0..).zip(&mut self.cards).filter(|(index, _)| cards.contains(index)).for_each(|(_, card)| card.1 = free);
    }
}

pub struct Queue {
    nodes: Vec<Node>,
    rooms: Vec<Room>,
    simulated: bool,
    waiting: BTreeMap<JobId, Needs>,
    running: HashMap<JobId, (Needs, Placement)>,
    reasons: HashMap<JobId, Wait>,
}

impl Queue {
    pub fn new(machine: &Machine) -> Self {
        let room = |node: &Node| Room {
            cpus: node.cpus.into(),
            memory: node.memory_mb.0,
            cards: machine.cards(node).into_iter().map(|name| (name.into(), true)).collect(),
        };
        Self {
            nodes: machine.site.nodes.clone(),
            rooms: machine.site.nodes.iter().map(room).collect(),
            simulated: machine.is_simulated(),
            waiting: BTreeMap::new(),
            running: HashMap::new(),
            reasons: HashMap::new(),
        }
    }

    pub fn add(&mut self, job: JobId, needs: Needs) {
        self.waiting.insert(job, needs);
    }

    /// Notes that a job is running.
    pub fn occupy(&mut self, job: JobId, needs: Needs, placement: Placement) {
        self.set(&needs, &placement, false);
        self.running.insert(job, (needs, placement));
    }

    /// Takes a job out, waiting or running.
    pub fn remove(&mut self, job: JobId) {
        self.waiting.remove(&job);
        if let Some((needs, placement)) = self.running.remove(&job) {
            self.set(&needs, &placement, true);
        }
    }

    pub fn reason(&self, job: JobId) -> Wait {
        self.reasons.get(&job).copied().unwrap_or(Wait::EarlierJobs)
    }

    /// Starts every job that can start now.
    pub fn pass(&mut self) -> Vec<(JobId, Placement)> {
        // What is free and not promised to an earlier job.
        let mut spare = self.rooms.clone();
        let mut started = Vec::new();
        self.reasons.clear();
        for (job, needs) in &self.waiting {
            let fitting: Vec<_> = (0..self.nodes.len()).filter(|node| needs.fits(&self.nodes[*node])).collect();
            let offers = fitting.iter().filter_map(|node| Some((*node, spare[*node].offer(needs).ok()?)));
            if let Some((node, gpu_type)) =
                offers.min_by_key(|(_, name)| name.as_ref().map(|name| needs.gpu_types[name]))
            {
                let cards = gpu_type.iter().flat_map(|name| spare[node].free_cards(name));
                let cards: Vec<_> = cards.take(needs.gpus as usize).collect();
                spare[node].set(needs, &cards, false);
                self.rooms[node].set(needs, &cards, false);
                let node = self.nodes[node].name.clone();
                started.push((*job, Placement { node, gpu_type, cards, simulated: self.simulated }));
                continue;
            }
            let lacks = fitting.iter().map(|node| self.rooms[*node].offer(needs).err().unwrap_or(Wait::EarlierJobs));
            self.reasons.insert(*job, lacks.max_by_key(|wait| *wait as u8).unwrap_or(Wait::NoSuchNode));
            for node in fitting {
                let wanted = needs.types_on(&self.nodes[node]).flat_map(|name| spare[node].free_cards(name));
                let wanted: Vec<_> = wanted.collect();
                spare[node].set(needs, &wanted, false);
            }
            if self.reasons.len() >= DEPTH {
                break;
            }
        }
        for (job, placement) in &started {
            self.running.extend(self.waiting.remove(job).map(|needs| (*job, (needs, placement.clone()))));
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
