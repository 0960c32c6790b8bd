//! Slurm's two ways to list resources: TRES, such as `cpu=2,gres/gpu:a2=1`, and a node's GRES, such as `gpu:a2:4(S:0)`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::site::{Names, Site, hostlist};
use crate::units::{MebiBytes, Price};

/// Stands for the type of cards that have none in Slurm.
pub const UNTYPED: &str = "gpu";
pub(super) const GPUS: &str = "gres/gpu";

/// Memory comes in mebibytes.
pub(super) fn amounts(list: &str) -> impl Iterator<Item = (&str, i64)> {
    list.split(',').filter_map(|entry| {
        let (name, amount) = entry.split_once('=')?;
        let (number, unit) = amount.split_at(amount.trim_end_matches(char::is_alphabetic).len());
        let power = ["K", "M", "G", "T", "P"].iter().position(|each| *each == unit);
        let power = power.map_or(0, |at| at as i32 + if name == "mem" { -1 } else { 1 });
        Some((name, (number.parse::<f64>().ok()? * 1024_f64.powi(power)).round() as i64))
    })
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Tres {
    pub nodes: i64,
    pub cpus: i64,
    pub memory: MebiBytes,
    pub gpus: i64,
    /// Those among them whose type Slurm tracks.
    pub typed: BTreeMap<String, i64>,
}

/// Some cards of one type.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Card {
    pub gpu_type: String,
    pub count: i64,
    /// In thousandths.
    pub price: i64,
}

impl Tres {
    pub fn read(list: &str) -> Self {
        let mut tres = Self::default();
        for (name, amount) in amounts(list) {
            match (name, name.strip_prefix("gres/gpu:")) {
                ("node", _) => tres.nodes = amount,
                ("cpu", _) => tres.cpus = amount,
                ("mem", _) => tres.memory = MebiBytes(amount),
                (GPUS, _) => tres.gpus = amount,
                (_, Some(gpu_type)) if amount > 0 => drop(tres.typed.insert(gpu_type.into(), amount)),
                _ => {}
            }
        }
        tres.gpus = tres.gpus.max(tres.typed.values().sum());
        tres
    }

    /// By type, at the `agreed` price or else the site's. A card whose type Slurm does not track counts as the cheapest
    /// of the other types on its `nodes`.
    pub fn cards(&self, nodes: &str, site: &Site, agreed: &BTreeMap<String, Price>) -> Vec<Card> {
        let listed = |name: &str| site.gpus.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        let card = |name: &str, count| {
            let (gpu_type, price) = listed(name).map_or((name, Price::ONE), |(known, gpu)| (known, gpu.price));
            Card { gpu_type: gpu_type.into(), count, price: agreed.get(gpu_type).unwrap_or(&price).0 }
        };
        let mut cards: Vec<_> = self.typed.iter().map(|(name, count)| card(name, *count)).collect();
        let rest = self.gpus - self.typed.values().sum::<i64>();
        if rest > 0 {
            let names = std::collections::BTreeSet::from_iter(hostlist::expand(nodes, Names::MOST).unwrap_or_default());
            let groups = site.nodes.iter().filter(|group| group.names.all.iter().any(|name| names.contains(name)));
            let others = groups.flat_map(|group| group.gpus.keys()).map(|name| card(name, rest));
            let others = others.filter(|other| cards.iter().all(|known| known.gpu_type != other.gpu_type));
            cards.push(others.min_by_key(|other| other.price).unwrap_or_else(|| card(UNTYPED, rest)));
        }
        cards
    }
}

/// How many cards of each type a node's `Gres` or `GresUsed` names.
pub(super) fn node_cards(gres: &str) -> BTreeMap<String, u32> {
    // Parentheses hold sockets and indexes, with commas and colons of their own.
    let bare: String = gres.split(['(', ')']).step_by(2).collect();
    let mut cards = BTreeMap::new();
    for mut parts in bare.split(',').filter_map(|entry| Some(entry.strip_prefix("gpu:")?.split(':'))) {
        let Some(count) = parts.next_back().and_then(|count| count.parse::<u32>().ok()) else { continue };
        let gpu_type = parts.next().filter(|name| !["", "no_consume"].contains(name)).unwrap_or(UNTYPED);
        *cards.entry(gpu_type.into()).or_insert(0) += count;
    }
    cards
}
