//! Books the hardware for waiting jobs, one after another, each at the earliest time that delays none before it.

use std::collections::BTreeMap;

use super::timeline::{FOREVER, Timeline};
use super::{Choice, Queue, Waiting};
use crate::scheduler::Ticket;

/// Those of a node have its index. A job's reason names the first that it lacks, in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Resource<'a> {
    /// With its limit, which a raise makes differ between jobs.
    Cap(&'a str, i64),
    /// One while the node is in service, which jobs need and do not use up.
    Service(usize),
    Cards(usize, &'a str),
    Cpus(usize),
    Memory(usize),
    Watts,
}

pub struct Plan<'a> {
    queue: &'a Queue,
    now: i64,
    timelines: BTreeMap<Resource<'a>, Timeline>,
}

fn demands<'a>(
    queue: &Queue,
    ticket: &'a Ticket,
    choice: &'a Choice,
) -> impl Iterator<Item = (Resource<'a>, i64)> + use<'a> {
    let (needs, node) = (&ticket.needs, choice.node);
    let caps = ticket.caps.iter().map(|cap| (Resource::Cap(&cap.key, cap.limit), cap.takes));
    let cards = choice.gpu_type.as_deref().map(|name| (Resource::Cards(node, name), needs.gpus));
    let watts =
        queue.site.executor.max_gpu_watts.map(|_| (Resource::Watts, queue.watts(&choice.gpu_type) * needs.gpus));
    let rest = [(Resource::Cpus(node), needs.cpus), (Resource::Memory(node), needs.memory.0)];
    caps.chain([(Resource::Service(node), 1)]).chain(cards).chain(rest).chain(watts)
}

/// As the running jobs and the outages leave it.
fn timeline(queue: &Queue, resource: Resource, now: i64) -> Timeline {
    let whole = match resource {
        Resource::Cap(_, limit) => limit,
        Resource::Service(_) => 1,
        Resource::Cards(node, name) => queue.cards_in_service(node, name).count() as i64,
        Resource::Cpus(node) => queue.nodes[node].cpus.into(),
        Resource::Memory(node) => queue.nodes[node].memory,
        Resource::Watts => queue.site.executor.max_gpu_watts.unwrap_or(0).into(),
    };
    let mut timeline = Timeline::new(now, whole);
    for run in queue.running.values() {
        let (needs, here) = (&run.ticket.needs, |node| run.node == Some(node));
        let taken = match resource {
            Resource::Cap(key, _) => run.ticket.caps.iter().filter(|cap| cap.key == key).map(|cap| cap.takes).sum(),
            Resource::Cards(node, name) if here(node) => {
                queue.cards_in_service(node, name).filter(|card| run.placement.cards.contains(card)).count() as i64
            }
            Resource::Cpus(node) if here(node) => needs.cpus,
            Resource::Memory(node) if here(node) => needs.memory.0,
            Resource::Watts => queue.watts(&run.placement.gpu_type) * needs.gpus,
            _ => continue,
        };
        timeline.take(now, run.end.max(now + 1), taken);
    }
    if let Resource::Service(node) = resource {
        let spans = queue.outages_of(node, None).map(|outage| outage.window.unwrap_or((now, FOREVER)));
        spans.for_each(|(from, until)| timeline.take(from, until, 1));
    }
    timeline
}

impl<'a> Plan<'a> {
    pub fn new(queue: &'a Queue, now: i64) -> Self {
        Self { queue, now, timelines: BTreeMap::new() }
    }

    fn timeline(&mut self, resource: Resource<'a>) -> &mut Timeline {
        self.timelines.entry(resource).or_insert_with(|| timeline(self.queue, resource, self.now))
    }

    fn lack(&mut self, ticket: &'a Ticket, choice: &'a Choice) -> Option<Resource<'a>> {
        let mut demands = demands(self.queue, ticket, choice);
        Some(demands.find(|(resource, amount)| self.timeline(*resource).free_now() < *amount)?.0)
    }

    /// Whether all that it needs is free at this moment, whatever is booked later.
    pub fn has_room(&mut self, job: &'a Waiting) -> bool {
        job.choices.iter().any(|choice| self.lack(&job.ticket, choice).is_none())
    }

    pub fn is_capped(&mut self, job: &'a Waiting) -> bool {
        job.ticket.caps.iter().any(|cap| self.timeline(Resource::Cap(&cap.key, cap.limit)).free_now() < cap.takes)
    }

    fn earliest(&mut self, ticket: &'a Ticket, choice: &'a Choice) -> Option<i64> {
        let (length, mut start) = (self.queue.length(ticket.needs.time_limit), self.now);
        loop {
            let before = start;
            for (resource, amount) in demands(self.queue, ticket, choice) {
                start = self.timeline(resource).earliest(start, length, amount)?;
            }
            if start == before {
                return Some(start);
            }
        }
    }

    /// Where and when it could start soonest. Nothing if what it needs is out of service until further notice.
    pub fn best(&mut self, job: &'a Waiting) -> Option<(i64, &'a Choice)> {
        let mut best: Option<(i64, &Choice)> = None;
        for choice in job.choices.iter() {
            match self.earliest(&job.ticket, choice) {
                Some(start) if start == self.now => return Some((start, choice)),
                Some(start) if best.is_none_or(|best| start < best.0) => best = Some((start, choice)),
                _ => {}
            }
        }
        best
    }

    pub fn book(&mut self, ticket: &'a Ticket, (start, choice): (i64, &'a Choice)) {
        let end = start + self.queue.length(ticket.needs.time_limit);
        for (resource, amount) in demands(self.queue, ticket, choice) {
            if !matches!(resource, Resource::Service(_)) {
                self.timeline(resource).take(start, end, amount);
            }
        }
    }

    /// Why a job does not start now, given what [`Self::best`] found.
    pub fn reason(&mut self, job: &'a Waiting, best: Option<(i64, &'a Choice)>) -> String {
        let (queue, ticket, now) = (self.queue, &job.ticket, self.now);
        let Some((start, choice)) = best else {
            let concerns = |choice: &Choice| {
                let drains = queue.outages.iter().filter(|outage| outage.window.is_none());
                let here = drains
                    .filter(|outage| outage.node.as_ref().is_none_or(|name| *name == queue.nodes[choice.node].name));
                here.min_by_key(|outage| outage.card)
            };
            return job.choices.iter().find_map(concerns).map_or_else(
                || "The hardware or limits have changed, and it can no longer run; cancel it and submit again".into(),
                |outage| format!("The hardware that it needs is out of service ({})", outage.reason),
            );
        };
        let end = now + queue.length(ticket.needs.time_limit);
        let mut windows =
            queue.outages_of(choice.node, None).filter_map(|outage| Some((outage.window?, &outage.reason)));
        match (windows.find(|((from, until), _)| *from < end && *until > now), self.lack(ticket, choice)) {
            _ if start == now => "About to start".into(),
            (Some(((from, _), why)), _) if from <= now => format!("The machine is under maintenance ({why})"),
            (Some((_, why)), _) => format!("Its time limit reaches into maintenance ({why}), so it waits until after"),
            (_, Some(Resource::Cap(key, _))) => {
                ticket.caps.iter().filter(|cap| cap.key == key).map(|cap| cap.reason.as_str()).collect()
            }
            (_, Some(Resource::Cards(..))) => "Waiting for GPUs to come free".into(),
            (_, Some(Resource::Cpus(_))) => "Waiting for CPUs to come free".into(),
            (_, Some(Resource::Memory(_))) => "Waiting for memory to come free".into(),
            (_, Some(Resource::Watts)) => "It would take the machine past its power cap".into(),
            (_, Some(Resource::Service(_)) | None) => {
                "What is free is kept for a job ahead of it; with a shorter time limit it might fit in".into()
            }
        }
    }
}
