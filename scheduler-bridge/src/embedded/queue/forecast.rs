//! When each waiting job should start. Those at the front are planned. For the rest, the work ahead is divided by the
//! hardware that there is for it.

use std::collections::HashMap;
use std::sync::Arc;

use super::plan::Plan;
use super::{DEPTH, LINE_DEPTH, Line, Queue, Waiting};
use crate::scheduler::{Outlook, Ticket};
use crate::units::JobId;

/// What jobs compete for.
#[derive(PartialEq, Eq, Hash)]
enum Pool<'a> {
    /// The GPUs of these types or, given none, the CPUs.
    Hardware(&'a [String]),
    Cap(&'a str),
}

struct Backlog {
    size: f64,
    /// When the work so far will be done.
    clear_at: f64,
    /// Some of that work is not in the plan.
    unplanned: bool,
}

impl Queue {
    fn backlog(&self, pool: &Pool, ticket: &Ticket, now: i64) -> Backlog {
        let nodes = 0..self.nodes.len();
        let size = match pool {
            Pool::Hardware([]) => self.nodes.iter().map(|node| i64::from(node.cpus)).sum(),
            Pool::Hardware(types) => nodes
                .flat_map(|node| types.iter().flat_map(move |name| self.cards_in_service(node, name)))
                .count() as i64,
            Pool::Cap(key) => ticket.caps.iter().filter(|cap| cap.key == *key).map(|cap| cap.limit).sum(),
        };
        let left = self.running.values().map(|run| {
            let elsewhere = |types: &[String]| run.placement.gpu_type.as_ref().is_none_or(|name| !types.contains(name));
            match pool {
                Pool::Hardware(types @ [_, ..]) if elsewhere(types) => 0,
                _ => takes(pool, &run.ticket) * (run.end - now).max(0),
            }
        });
        let size = size.max(1) as f64;
        Backlog { size, clear_at: now as f64 + left.sum::<i64>() as f64 / size, unplanned: false }
    }

    /// Every waiting job, in the order of their turn.
    pub fn forecast(&self, now: i64) -> impl Iterator<Item = (JobId, Outlook)> {
        let (mut plan, mut planned) = (Plan::new(self, now), 0);
        let mut backlogs = HashMap::<Pool, Backlog>::new();
        // For each line: how many of its jobs have come, and the outlook of the last.
        let mut lines = vec![(0, None::<Outlook>); self.lines.len()];
        let behind: Arc<str> = "Waiting behind other jobs".into();
        self.turns(usize::MAX).map(move |(index, line, job): (usize, &Line, &Waiting)| {
            let (ticket, (seen, last)) = (&job.ticket, &mut lines[index]);
            let in_plan = planned < DEPTH && *seen < LINE_DEPTH;
            let mut after_backlog = now;
            let caps = ticket.caps.iter().map(|cap| Pool::Cap(&cap.key));
            for pool in caps.chain([Pool::Hardware(&line.gpu_types)]) {
                let work = (takes(&pool, ticket) * self.length(ticket.needs.time_limit)) as f64;
                let backlog = backlogs.entry(pool).or_insert_with_key(|pool| self.backlog(pool, ticket, now));
                backlog.unplanned |= !in_plan;
                after_backlog = after_backlog.max(if backlog.unplanned { backlog.clear_at as i64 } else { now });
                backlog.clear_at += work / backlog.size;
            }
            let outlook = match last.take() {
                _ if in_plan => {
                    let best = plan.best(job);
                    let reason = plan.reason(job, best).into();
                    best.into_iter().for_each(|best| plan.book(ticket, best));
                    planned += usize::from(best.is_some());
                    Outlook {
                        reason,
                        start: best.map(|(start, _)| if start > now { start.max(after_backlog) } else { now }),
                    }
                }
                Some(Outlook { reason, start }) => Outlook {
                    reason: if start == Some(now) { behind.clone() } else { reason },
                    start: start.map(|start| start.max(after_backlog)),
                },
                None => Outlook { reason: behind.clone(), start: Some(after_backlog) },
            };
            (*seen, *last) = (*seen + 1, Some(outlook.clone()));
            (ticket.job, outlook)
        })
    }
}

fn takes(pool: &Pool, ticket: &Ticket) -> i64 {
    match pool {
        Pool::Hardware([]) => ticket.needs.cpus,
        Pool::Hardware(_) => ticket.needs.gpus,
        Pool::Cap(key) => ticket.caps.iter().filter(|cap| cap.key == *key).map(|cap| cap.takes).sum(),
    }
}
