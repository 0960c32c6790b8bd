//! Nodes as Slurm's commands see them.

use std::collections::BTreeMap;

use frontend::data::{CardState, CardUse};
use serde::Serialize;

use super::Context;
use super::records::NONE;
use crate::error::Result;
use crate::jobs::cluster;

/// The long and the short name of each, in the order in which sinfo lists them.
pub const STATES: [(&str, &str); 6] = [
    ("draining", "drng"),
    ("drained", "drain"),
    ("mixed", "mix"),
    ("allocated", "alloc"),
    ("idle", "idle"),
    ("down", "down"),
];

#[derive(Serialize)]
pub struct Node {
    pub name: String,
    pub partitions: Vec<String>,
    pub state: &'static str,
    pub reason: Option<String>,
    pub cpus: u32,
    pub cpus_used: u32,
    pub memory_mb: i64,
    pub memory_used_mb: i64,
    pub features: Vec<String>,
    /// By type.
    pub gpus: BTreeMap<String, usize>,
    pub gpus_used: BTreeMap<String, usize>,
}

/// Between commas.
pub fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().reduce(|all, item| all + "," + &item).unwrap_or(NONE.into())
}

pub fn gres(gpus: &BTreeMap<String, usize>) -> String {
    list(gpus.iter().map(|(name, count)| format!("gpu:{name}:{count}")))
}

impl Context {
    pub async fn nodes(&self) -> Result<Vec<Node>> {
        let (app, count) = (&self.call.app, |cards: &[CardUse], counts: fn(&CardUse) -> bool| {
            cards.iter().fold(BTreeMap::new(), |mut all, card| {
                *all.entry(card.gpu_type.clone()).or_default() += usize::from(counts(card));
                all
            })
        });
        let nodes = cluster::supply(app, &self.call.actor, self.call.now).await?.nodes.into_iter().map(|node| Node {
            state: match (node.state, node.cpus_used) {
                (CardState::Down, _) => "down",
                (CardState::Drained, 0) => "drained",
                (CardState::Drained, _) => "draining",
                (_, 0) => "idle",
                (_, used) => {
                    if used < node.cpus {
                        "mixed"
                    } else {
                        "allocated"
                    }
                }
            },
            reason: node.out_of_service.map(|why| {
                why.strip_prefix("Slurm has it as ")
                    .and_then(|rest| rest.split_once(": "))
                    .map_or(&*why, |(_, why)| why)
                    .into()
            }),
            features: app.machine.site.nodes[node.group].features.clone(),
            gpus: count(&node.cards, |_| true),
            gpus_used: count(&node.cards, |card| card.busy),
            partitions: if node.partitions.is_empty() { vec![NONE.into()] } else { node.partitions },
            name: node.name,
            cpus: node.cpus,
            cpus_used: node.cpus_used,
            memory_mb: node.memory_mb.0,
            memory_used_mb: node.memory_used_mb.0,
        });
        Ok(nodes.collect())
    }
}
