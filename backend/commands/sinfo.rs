//! `sinfo`. Nodes share a line where they do not differ in what it shows.

use std::borrow::Cow;
use std::collections::HashMap;

use scheduler_bridge::rules::Needs;
use scheduler_bridge::site::{Names, Site, hostlist};

use super::layout::{self, Field, Layout, short_clock};
use super::nodes::{Node, STATES, gres, list};
use super::{Context, Printed, admits};
use crate::error::Result;

const FIELDS: [Field; 20] = [
    ('P', "Partition", "PARTITION"),
    ('R', "PartitionName", "PARTITION"),
    ('a', "Available", "AVAIL"),
    ('l', "Time", "TIMELIMIT"),
    ('L', "DefaultTime", "DEFAULTTIME"),
    ('D', "Nodes", "NODES"),
    ('t', "StateCompact", "STATE"),
    ('T', "StateLong", "STATE"),
    ('N', "NodeList", "NODELIST"),
    ('n', "NodeHost", "HOSTNAMES"),
    ('c', "CPUs", "CPUS"),
    ('C', "CPUsState", "CPUS(A/I/O/T)"),
    ('A', "NodeAI", "NODES(A/I)"),
    ('F', "NodeAIOT", "NODES(A/I/O/T)"),
    ('m', "Memory", "MEMORY"),
    ('G', "Gres", "GRES"),
    ('f', "Features", "AVAIL_FEATURES"),
    ('E', "Reason", "REASON"),
    (' ', "AllocMem", "ALLOCMEM"),
    (' ', "GresUsed", "GRES_USED"),
];
/// These add up over a line's nodes.
const SUMMED: &str = "DNCAF";

#[derive(clap::Args)]
pub struct Options {
    /// These partitions
    #[arg(short, long, value_delimiter = ',')]
    partition: Vec<String>,
    /// These nodes
    #[arg(short, long)]
    nodes: Option<String>,
    /// Nodes in these states, such as idle,mix
    #[arg(short = 't', long, value_delimiter = ',')]
    states: Vec<String>,
    /// A line for each node
    #[arg(short = 'N', long = "Node")]
    by_node: bool,
    /// A line for each partition
    #[arg(short, long)]
    summarize: bool,
    /// The nodes that are out of service, and why
    #[arg(short = 'R', long)]
    list_reasons: bool,
    /// Show CPUs, memory and GPUs too
    #[arg(short, long)]
    long: bool,
    /// Columns by their letters, such as "%P %D %G"
    #[arg(short = 'o', long, conflicts_with = "long_format")]
    format: Option<String>,
    /// Columns by their names, such as NodeList,Gres,GresUsed
    #[arg(short = 'O', long = "Format", value_name = "FORMAT")]
    long_format: Option<String>,
    /// By these letters
    #[arg(short = 'S', long, allow_hyphen_values = true)]
    sort: Option<String>,
    /// Leave the heading out
    #[arg(short = 'h', long)]
    noheader: bool,
    /// All partitions, as always
    #[arg(short, long)]
    all: bool,
    /// Print the nodes as JSON
    #[arg(long)]
    json: bool,
    /// Print help
    #[arg(long, action = clap::ArgAction::Help)]
    help: Option<bool>,
}

/// Of nodes in one partition, or in several if no column tells them apart.
fn value<'a>(site: &Site, partition: &'a str, nodes: &[&'a Node], field: Field) -> Cow<'a, str> {
    let (node, rules) = (nodes[0], site.partitions.get(partition));
    let in_states = |states: &[&str]| nodes.iter().filter(|node| states.contains(&node.state)).count();
    let (busy, idle) = (in_states(&["mixed", "allocated", "draining"]), in_states(&["idle"]));
    match field.0 {
        'P' if rules.is_some_and(|rules| rules.default) => format!("{partition}*").into(),
        'P' | 'R' => partition.into(),
        'a' => "up".into(),
        'l' => match rules.and_then(|rules| rules.max_time).unwrap_or(site.limits.max_time) {
            limit if limit >= Needs::LONGEST => "infinite".into(),
            limit => short_clock(limit.seconds()).into(),
        },
        'L' => {
            short_clock(rules.and_then(|rules| rules.default_time).unwrap_or(site.limits.default_time).seconds()).into()
        }
        'D' => nodes.len().to_string().into(),
        't' => STATES.iter().find(|state| state.0 == node.state).map_or("", |state| state.1).into(),
        'T' => node.state.into(),
        'N' | 'n' => hostlist::compress(nodes.iter().map(|node| node.name.as_str())).into(),
        'c' => node.cpus.to_string().into(),
        'C' => {
            let sum = |count: fn(&Node) -> u32| nodes.iter().map(|node| count(node)).sum::<u32>();
            let (used, all) = (sum(|node| node.cpus_used), sum(|node| node.cpus));
            let other = sum(|node| if node.reason.is_some() { node.cpus.saturating_sub(node.cpus_used) } else { 0 });
            format!("{used}/{}/{other}/{all}", all.saturating_sub(used + other)).into()
        }
        'A' => format!("{busy}/{idle}").into(),
        'F' => format!("{busy}/{idle}/{}/{}", nodes.len() - busy - idle, nodes.len()).into(),
        'm' => node.memory_mb.to_string().into(),
        'G' => gres(&node.gpus).into(),
        'f' => list(node.features.clone()).into(),
        'E' => node.reason.as_deref().unwrap_or("none").into(),
        _ if field.1 == "AllocMem" => node.memory_used_mb.to_string().into(),
        _ => gres(&node.gpus_used).into(),
    }
}

fn usual(options: &Options, nodes: &[Node]) -> String {
    let name = nodes.iter().map(|node| node.name.len() + 1).fold(9, usize::max);
    let partition = nodes.iter().flat_map(|node| &node.partitions).map(|name| name.len() + 1).fold(9, usize::max);
    match options {
        Options { list_reasons: true, .. } => "%20E %N".into(),
        Options { summarize: true, .. } => format!("%{partition}P %.5a %.10l %.16F %N"),
        Options { by_node: true, long: true, .. } => {
            format!("%{name}N %.6D %.{partition}P %.11T %4c %.6m %20G %.8f %20E")
        }
        Options { by_node: true, .. } => format!("%{name}N %.6D %.{partition}P %6t"),
        Options { long: true, .. } => format!("%{partition}P %.5a %.10l %.6D %.11T %4c %.6m %20G %N"),
        _ => format!("%{partition}P %.5a %.10l %.6D %.6t %N"),
    }
}

pub async fn run(context: &Context, options: Options) -> Result<Printed> {
    let (site, mut nodes, states) =
        (&context.call.app.machine.site, context.nodes().await?, layout::states(&options.states, &STATES)?);
    let wanted = options.nodes.as_deref().map(|list| hostlist::expand(list, Names::MOST).unwrap_or_default());
    nodes.iter_mut().for_each(|node| node.partitions.retain(|name| admits(&options.partition, name)));
    nodes.retain(|node| {
        let is_asked = |state: &&str| *state == node.state || (*state == "drained" && node.state == "draining");
        (states.is_empty() || states.iter().any(is_asked))
            && wanted.as_ref().is_none_or(|wanted| wanted.contains(&node.name))
            && (node.reason.is_some() || !options.list_reasons)
            && !node.partitions.is_empty()
    });
    if options.json {
        return Printed::json("nodes", nodes);
    }
    let layout = Layout::read(
        &FIELDS,
        &options.format.clone().unwrap_or_else(|| usual(&options, &nodes)),
        options.long_format.as_deref(),
    )?;
    let mut members = Vec::from_iter(
        nodes.iter().flat_map(|node| node.partitions.iter().map(move |partition| (partition.as_str(), node))),
    );
    match options.by_node {
        true => members.sort_by_key(|(partition, node)| (node.name.len(), &node.name, *partition)),
        false => {
            members.sort_by_key(|(partition, node)| (*partition, STATES.iter().position(|state| state.0 == node.state)))
        }
    }
    let (mut lines, mut places) = (Vec::<(&str, Vec<&Node>)>::new(), HashMap::new());
    for (partition, node) in members {
        let telling = layout.columns.iter().filter(|column| !SUMMED.contains(column.field.0));
        let key = (
            options.by_node.then_some((partition, &node.name)),
            Vec::from_iter(telling.map(|column| value(site, partition, &[node], column.field))),
        );
        let place = *places.entry(key).or_insert(lines.len());
        lines.extend((place == lines.len()).then(|| (partition, Vec::new())));
        lines[place].1.push(node);
    }
    for (_, nodes) in &mut lines {
        nodes.sort_by_key(|node| &node.name);
        nodes.dedup_by_key(|node| &node.name);
    }
    layout::sort(
        &mut lines,
        &layout::sort_keys(&FIELDS, options.sort.as_deref().unwrap_or_default())?,
        |(partition, nodes), field| {
            let text = value(site, partition, nodes, field);
            (text.parse().unwrap_or(0), text.into())
        },
    );
    let mut out = if options.long && !options.noheader { context.date_line() } else { String::new() };
    if !options.noheader {
        layout.heading(&mut out)?;
    }
    lines
        .iter()
        .try_for_each(|(partition, nodes)| layout.row(&mut out, |field| value(site, partition, nodes, field)))?;
    Ok(out.into())
}
