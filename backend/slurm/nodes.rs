//! A cluster's nodes with the running jobs laid over them. sinfo says how many cards of a type are in use, and not which
//! job has which, so a card's place in the list means nothing.

use std::collections::HashMap;

use frontend::data::{CardState, CardUse, Job, NodeUse};
use scheduler_bridge::site::{Names, NodeGroup, hostlist};
use scheduler_bridge::slurm::Node;

/// `here` has each job on the node, and whether all of its cards are there.
fn holders<'a>(here: &[(&'a Job, bool)], gpu_type: &str) -> impl Iterator<Item = &'a Job> + use<'a> {
    let has = |job: &Job| job.gpu_type.as_ref().is_some_and(|types| types.split('+').any(|name| name == gpu_type));
    let (whole, spread) = here
        .iter()
        .filter(|(job, _)| has(job))
        .partition::<Vec<_>, _>(|(job, all)| *all && job.gpu_type.as_deref() == Some(gpu_type));
    let whole = Vec::from_iter(whole.into_iter().flat_map(|&(job, _)| std::iter::repeat_n(job, job.gpus as usize)));
    whole.into_iter().chain(Vec::from_iter(spread.into_iter().map(|&(job, _)| job)).into_iter().cycle())
}

pub fn lay_over(nodes: &mut [NodeUse], groups: &[NodeGroup], live: &HashMap<String, Node>, running: &[Job]) {
    let mut placed = HashMap::<String, Vec<_>>::new();
    for job in running.iter().filter(|job| job.gpus > 0) {
        let names = hostlist::expand(job.node.as_deref().unwrap_or_default(), Names::MOST).unwrap_or_default();
        let alone = names.len() == 1;
        names.into_iter().for_each(|name| placed.entry(name).or_default().push((job, alone)));
    }
    let unlisted = Node { out_of_service: Some("Slurm has not reported on it".into()), ..Node::default() };
    for shown in nodes {
        let (name, group) = (&shown.name, &groups[shown.group]);
        let (node, here) = (live.get(name).unwrap_or(&unlisted), placed.get(name).map_or(&[][..], Vec::as_slice));
        let cards = group.gpus.iter().flat_map(|(gpu_type, count)| {
            let (used, mut holders) = (node.cards_used.get(gpu_type).copied().unwrap_or(0), holders(here, gpu_type));
            (0..*count)
                .map(move |index| (gpu_type, index < used, (index < used).then(|| holders.next().cloned()).flatten()))
        });
        let out = node.out_of_service.as_ref().map(|_| if node.drained { CardState::Drained } else { CardState::Down });
        let card = |(index, (gpu_type, busy, job)): (u32, (&String, bool, Option<Job>))| CardUse {
            index,
            gpu_type: gpu_type.clone(),
            state: out.unwrap_or(CardState::of(busy)),
            busy,
            job,
            reading: None,
            out_of_service: node.out_of_service.clone(),
        };
        shown.cards = (0..).zip(cards).map(card).collect();
        (shown.cpus_used, shown.memory_used_mb) = (node.cpus_used, node.memory_used);
        (shown.state, shown.out_of_service) =
            (out.unwrap_or(CardState::of(node.cpus_used > 0)), node.out_of_service.clone());
    }
}
