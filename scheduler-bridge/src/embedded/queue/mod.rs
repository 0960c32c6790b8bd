//! Who gets which hardware, as synchronous functions of one value and the time.
//!
//! Jobs take turns by how long they have waited, with a head start for their QoS and a setback for recent use.
//! A job starts out of turn only if that delays none before it.

mod forecast;
mod plan;
mod shares;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
mod timeline;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap, HashSet};
use std::sync::Arc;

use plan::Plan;
use serde::{Deserialize, Serialize};
use shares::Shares;

use super::Machine;
use crate::rules::Needs;
use crate::scheduler::{Outage, PastUse, Placement, Ticket};
use crate::site::{Names, Site, hostlist};
use crate::units::{GpuSeconds, JobId, Minutes};

/// How many jobs a plan holds, which bounds its time, and how many of them one line may have.
const DEPTH: usize = 200;
const LINE_DEPTH: usize = 16;

struct Node {
    name: String,
    partitions: Vec<String>,
    cpus: u32,
    memory: i64,
    /// Each card's type.
    cards: Vec<String>,
}

/// One way to run a job.
struct Choice {
    node: usize,
    gpu_type: Option<String>,
}

struct Waiting {
    ticket: Ticket,
    /// Those that would hold it if nothing ran, best first.
    choices: Arc<[Choice]>,
}

/// What jobs share that wait in one line. A thousand of them then hide no other job from the plan.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Line {
    user: u32,
    project: String,
    qos: Option<String>,
    gpus: i64,
    gpu_types: Vec<String>,
    caps: Vec<String>,
    /// The time limit, to within a factor of two.
    length: u32,
}

/// A job and what it was given.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Start {
    pub ticket: Ticket,
    pub placement: Placement,
    /// Indexes of CPUs on the node.
    pub cores: Vec<u32>,
    /// Unix seconds.
    pub at: i64,
}

struct Running {
    ticket: Ticket,
    placement: Placement,
    cores: Vec<u32>,
    /// Nothing if the site no longer has it.
    node: Option<usize>,
    at: i64,
    /// When it is over at the latest.
    end: i64,
}

pub struct Queue {
    site: Site,
    simulated: bool,
    nodes: Vec<Node>,
    /// Each by the time from which its jobs have waited.
    lines: BTreeMap<Arc<Line>, BTreeMap<(i64, JobId), Waiting>>,
    places: HashMap<JobId, (Arc<Line>, i64)>,
    running: BTreeMap<JobId, Running>,
    shares: Shares,
    pub outages: Vec<Outage>,
}

impl Queue {
    pub fn new(machine: &Machine) -> Self {
        let nodes = machine.nodes().map(|(name, group)| Node {
            name: name.clone(),
            partitions: group.partitions.clone(),
            cpus: group.cpus,
            memory: group.memory.0,
            cards: machine.cards(group).into_iter().map(String::from).collect(),
        });
        Self {
            site: machine.site.clone(),
            simulated: machine.is_simulated(),
            nodes: nodes.collect(),
            lines: BTreeMap::new(),
            places: HashMap::new(),
            running: BTreeMap::new(),
            shares: Shares::default(),
            outages: Vec::new(),
        }
    }

    /// Its hardware must be the same.
    pub fn follow(&mut self, site: &Site) {
        let groups = site.nodes.iter().flat_map(|group| group.names.all.iter().map(move |_| group));
        self.nodes.iter_mut().zip(groups).for_each(|(node, group)| node.partitions.clone_from(&group.partitions));
        self.site = site.clone();
    }

    pub fn len(&self) -> usize {
        self.places.len()
    }

    pub fn note(&mut self, past: &PastUse) {
        self.shares.add(&past.project, past.user, past.charged, past.at);
    }

    /// In place of an earlier ticket for the job.
    pub fn add(&mut self, ticket: Ticket) {
        self.take_out(ticket.job);
        let needs = &ticket.needs;
        let line = Line {
            user: ticket.owner.id,
            project: needs.account.clone(),
            qos: needs.qos.clone(),
            gpus: needs.gpus,
            gpu_types: needs.gpu_types.keys().cloned().collect(),
            caps: ticket.caps.iter().map(|cap| cap.key.clone()).collect(),
            length: needs.time_limit.0.max(1).ilog2(),
        };
        let known = self.lines.get_key_value(&line);
        let alike = known.and_then(|(_, jobs)| jobs.values().next_back()).filter(|last| last.ticket.needs == *needs);
        let choices = alike.map_or_else(|| self.choices(needs), |last| last.choices.clone());
        let line = known.map_or_else(|| Arc::new(line), |(line, _)| line.clone());
        self.places.insert(ticket.job, (line.clone(), ticket.queued_at));
        self.lines.entry(line).or_default().insert((ticket.queued_at, ticket.job), Waiting { ticket, choices });
    }

    fn choices(&self, needs: &Needs) -> Arc<[Choice]> {
        let [allowed, excluded] = [&needs.allowed, &needs.excluded]
            .map(|list| HashSet::<String>::from_iter(hostlist::expand(list, Names::MOST).unwrap_or_default()));
        // A lone node is the one that was meant, even if the machine has been renamed since.
        let open =
            |node: &Node| self.nodes.len() == 1 || (allowed.contains(&node.name) && !excluded.contains(&node.name));
        let mut choices = Vec::new();
        for (index, node) in self.nodes.iter().enumerate().filter(|(_, node)| open(node)) {
            let types = needs.gpu_types.keys().filter(|name| node.cards.contains(name)).cloned().map(Some);
            let types = types.chain((needs.gpus == 0).then_some(None));
            choices.extend(types.map(|gpu_type| Choice { node: index, gpu_type }));
        }
        // The cheapest type comes first, and a job without GPUs keeps off the nodes that have them.
        choices.sort_by_key(|Choice { node, gpu_type }| match gpu_type {
            Some(name) => needs.gpu_types[name].0,
            None => self.nodes[*node].cards.len().min(1) as i64,
        });
        choices.into()
    }

    /// Returns the job's ticket, if it was waiting.
    pub fn take_out(&mut self, job: JobId) -> Option<Ticket> {
        let (line, queued_at) = self.places.remove(&job)?;
        let jobs = self.lines.get_mut(&line)?;
        let waiting = jobs.remove(&(queued_at, job))?;
        if jobs.is_empty() {
            self.lines.remove(&line);
        }
        Some(waiting.ticket)
    }

    /// Notes that a job is running. Until it ends, all that it holds counts as use.
    pub(crate) fn occupy(&mut self, start: Start) {
        let Start { ticket, placement, cores, at } = start;
        self.shares.add(&ticket.needs.account, ticket.owner.id, ticket.needs.hold(), at);
        let node = self.nodes.iter().position(|node| self.nodes.len() == 1 || node.name == placement.node);
        let end = at + self.length(ticket.needs.time_limit);
        self.running.insert(ticket.job, Running { ticket, placement, cores, node, at, end });
    }

    pub fn set_time_limit(&mut self, job: JobId, limit: Minutes) {
        let length = self.length(limit);
        self.running.entry(job).and_modify(|run| run.end = run.at + length);
    }

    /// Frees what a job had for `seconds`.
    pub fn finish(&mut self, job: JobId, seconds: i64) {
        let Some(Running { ticket: Ticket { needs, owner, .. }, placement, at, .. }) = self.running.remove(&job) else {
            return;
        };
        let price = placement.gpu_type.and_then(|name| needs.gpu_types.get(&name).copied()).unwrap_or_default();
        self.shares.add(&needs.account, owner.id, price.of(GpuSeconds(needs.gpus * seconds)) - needs.hold(), at);
    }

    pub fn running(&self) -> impl Iterator<Item = (&Ticket, &Placement)> {
        self.running.values().map(|run| (&run.ticket, &run.placement))
    }

    fn length(&self, limit: Minutes) -> i64 {
        self.site.executor.longest_run(limit)
    }

    fn watts(&self, gpu_type: &Option<String>) -> i64 {
        gpu_type.as_ref().and_then(|name| self.site.gpus.get(name)?.watts).unwrap_or(0).into()
    }

    fn outages_of(&self, node: usize, card: Option<u32>) -> impl Iterator<Item = &Outage> {
        let here = move |name: &String| *name == self.nodes[node].name;
        self.outages.iter().filter(move |outage| outage.card == card && outage.node.as_ref().is_none_or(here))
    }

    fn cards_in_service<'a>(&'a self, node: usize, gpu_type: &'a str) -> impl Iterator<Item = u32> + 'a {
        let cards = (0..).zip(&self.nodes[node].cards).filter(move |(_, name)| *name == gpu_type);
        cards.map(|(card, _)| card).filter(move |card| self.outages_of(node, Some(*card)).next().is_none())
    }

    /// The first `depth` jobs of every line, in the order of their turn, each with its line and that line's index.
    fn turns(&self, depth: usize) -> impl Iterator<Item = (usize, &Line, &Waiting)> {
        let lines = self.lines.iter().map(|(line, jobs)| {
            let qos = line.qos.as_ref().and_then(|name| self.site.qos.get(name));
            let shift = self.shares.setback(&line.project, line.user) - qos.map_or(0, |qos| qos.head_start.seconds());
            (line, jobs.iter().take(depth).map(move |((since, id), job)| ((since + shift, *id), job)).peekable())
        });
        let mut lines: Vec<_> = lines.collect();
        let heads = lines.iter_mut().enumerate().filter_map(|(index, line)| Some(Reverse((line.1.peek()?.0, index))));
        let mut heads: BinaryHeap<_> = heads.collect();
        std::iter::from_fn(move || {
            let Reverse((_, index)) = heads.pop()?;
            let (line, jobs) = &mut lines[index];
            let (_, job) = jobs.next()?;
            heads.extend(jobs.peek().map(|(rank, _)| Reverse((*rank, index))));
            Some((index, &***line, job))
        })
    }

    /// The first job that can start without delaying one before it.
    fn startable(&self, now: i64) -> Option<(JobId, &Choice)> {
        let mut plan = Plan::new(self, now);
        // Jobs are planned only once one behind them is seen to have room, which on a full machine none has.
        let (mut ahead, mut planned, mut capped) = (Vec::new(), 0, HashSet::new());
        for (line, _, job) in self.turns(LINE_DEPTH).take(50 * DEPTH) {
            ahead.push((line, job));
            if !plan.has_room(job) {
                continue;
            }
            for (line, job) in ahead.drain(..) {
                // Of the jobs that wait for their own limit, only the first keeps hardware from others.
                let waits_for_cap = plan.is_capped(job) && !capped.insert(line);
                if waits_for_cap || (planned == DEPTH && !plan.has_room(job)) {
                    continue;
                }
                match plan.best(job) {
                    Some((start, choice)) if start == now => return Some((job.ticket.job, choice)),
                    Some(best) if planned < DEPTH => {
                        plan.book(&job.ticket, best);
                        planned += 1;
                    }
                    _ => {}
                }
            }
        }
        None
    }

    /// Starts one job, if any can start. Each start changes the shares, and so the order.
    pub(crate) fn start_next(&mut self, now: i64) -> Option<Start> {
        let (job, Choice { node: index, gpu_type }) = self.startable(now)?;
        let (index, gpu_type) = (*index, gpu_type.clone());
        let ticket = self.take_out(job)?;
        let (needs, node) = (&ticket.needs, &self.nodes[index]);
        let here = || self.running.values().filter(|run| run.node == Some(index));
        let cards = gpu_type.iter().flat_map(|name| self.cards_in_service(index, name));
        let cards = cards.filter(|card| here().all(|run| !run.placement.cards.contains(card)));
        let taken: HashSet<_> = here().flat_map(|run| &run.cores).collect();
        let cores = (0..node.cpus).filter(|core| !taken.contains(core)).take(needs.cpus as usize).collect();
        let placement = Placement {
            node: node.name.clone(),
            partition: needs.partitions.iter().find(|name| node.partitions.contains(name)).cloned(),
            cards: cards.take(needs.gpus as usize).collect(),
            gpu_type,
            simulated: self.simulated,
        };
        let start = Start { ticket, placement, cores, at: now };
        self.occupy(start.clone());
        Some(start)
    }
}
