//! Nodes as sinfo shows them. It counts the cards in use even where accounting does not.

use std::collections::{BTreeMap, BTreeSet};

use super::call::{Commands, Failure, fresh_mark, records};
use super::tres::node_cards;
use crate::units::MebiBytes;

const FIELDS: &str = "NodeList Partition StateComplete CPUsState Memory AllocMem Gres GresUsed Features Reason";
/// In any of these a node takes no job. The gravest come first.
const OUT: [&str; 8] = ["down", "fail", "not_responding", "future", "inval", "unknown", "drain", "maint"];

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub name: String,
    pub partitions: BTreeSet<String>,
    pub features: BTreeSet<String>,
    pub cpus: u32,
    pub cpus_used: u32,
    pub memory: MebiBytes,
    pub memory_used: MebiBytes,
    pub cards: BTreeMap<String, u32>,
    pub cards_used: BTreeMap<String, u32>,
    /// Why it takes no job.
    pub out_of_service: Option<String>,
    /// It is so because an admin has set it aside, and it works.
    pub drained: bool,
}

fn node([name, _, state, cpus, memory, used, cards, cards_used, features, reason]: [&str; 10]) -> Option<Node> {
    let out = OUT.iter().find_map(|word| state.split('+').find(|part| part.starts_with(word)));
    let drained = out.is_some_and(|out| out.starts_with("drain") || out.starts_with("maint"));
    let out = out.map(|state| format!("Slurm has it as {}", state.replace('_', " ").trim_end_matches('*')));
    Some(Node {
        name: name.into(),
        partitions: BTreeSet::new(),
        features: features.split(',').filter(|name| !["", "(null)"].contains(name)).map(String::from).collect(),
        cpus: cpus.rsplit('/').next()?.parse().ok()?,
        cpus_used: cpus.split('/').next()?.parse().ok()?,
        memory: MebiBytes(memory.parse().ok()?),
        memory_used: MebiBytes(used.parse().unwrap_or(0)),
        cards: node_cards(cards),
        cards_used: node_cards(cards_used),
        drained,
        out_of_service: out.map(|out| if reason == "none" { out } else { format!("{out}: {reason}") }),
    })
}

impl Commands {
    /// The host name or address under which Slurm itself reaches a node.
    pub async fn address_of(self, node: &str) -> Result<String, Failure> {
        let text = self.ask(&format!("sinfo --all --Node --noheader --format=%o --nodes={node}")).await?;
        text.split_whitespace().next().map(String::from).ok_or_else(|| Failure::unreadable("sinfo", &text))
    }

    pub async fn nodes(self) -> Result<Vec<Node>, Failure> {
        let mark = fresh_mark();
        let format: Vec<_> = FIELDS.split(' ').map(|field| format!("{field}:{mark}")).collect();
        let text =
            self.ask(&format!("sinfo --all --Node --noheader --noconvert --Format={}", format.join(","))).await?;
        let mut nodes = BTreeMap::new();
        // A node has a row in each of its partitions.
        for fields in records("sinfo", &text, &mark) {
            let fields = fields?;
            let found = node(fields).ok_or_else(|| Failure::unreadable("sinfo", &fields.join(" ")))?;
            nodes.entry(fields[0]).or_insert(found).partitions.insert(fields[1].trim_end_matches('*').into());
        }
        Ok(nodes.into_values().collect())
    }
}
