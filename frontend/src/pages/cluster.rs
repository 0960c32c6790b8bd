//! The cluster's map: which GPUs are free, who has the others, and until when.

use std::fmt::Write;

use islands::LiveParts;
use leptos::prelude::*;

use super::node::{gpus, load, path, title};
use crate::Page;
use crate::data::{CardState, Cluster, GpuSupply, NodeUse, Outage};
use crate::frame::frame;
use crate::ui::allocation::meter;
use crate::ui::text::{counted, memory, moment};
use crate::ui::{Card, Tone, heading, link, notice, tabs};

/// Up to so many nodes, each is shown in full.
const FEW_NODES: usize = 4;
/// Up to so many like nodes, each tile has its name.
const NAMED_TILES: usize = 64;
const OUTAGES_SHOWN: usize = 10;

/// Memory and price, in a few words.
pub(super) fn describe(gpu: &GpuSupply) -> String {
    let memory = gpu.memory_gb.map(|size| format!("{size} GB · ")).unwrap_or_default();
    format!("{memory}price {}", gpu.price)
}

pub(super) fn supply(cluster: &Cluster) -> AnyView {
    let rows = cluster.gpu_types.iter().map(|gpu| {
        view! {
            <li>
                <div>
                    <strong>{gpu.name.clone()}</strong>
                    <span class="minor">{describe(gpu)}</span>
                </div>
                <span class="number">{format!("{} of {} free", gpu.free, gpu.total)}</span>
                {meter(&[("used", (gpu.total - gpu.free) as f64)], gpu.total as f64)}
            </li>
        }
    });
    view! { <ul class="supply">{rows.collect_view()}</ul> }.into_any()
}

pub(super) fn span(outage: &Outage) -> String {
    let window = outage.from.zip(outage.until);
    window.map_or("Until further notice".into(), |(from, until)| format!("{} to {}", moment(from), moment(until)))
}

fn outages(outages: &[Outage]) -> AnyView {
    let line = |outage: &Outage| {
        let (verb, span) = (if outage.from > Some(frame().now) { "will be" } else { "is" }, span(outage));
        let span = if outage.from.is_some() { format!("from {span}") } else { span.to_lowercase() };
        let text = format!("{} {verb} out of service {span}: {}", outage.what(), outage.reason);
        view! { <p>{text}</p> }
    };
    let lines = outages.iter().take(OUTAGES_SHOWN).map(line).collect_view();
    view! {
        <div id="outages" hidden=outages.is_empty()>
            {notice(Tone::Warning, lines)}
        </div>
    }
    .into_any()
}

fn in_full(node: NodeUse, simulated: bool) -> AnyView {
    let name = if simulated { format!("{} (simulated)", node.name) } else { node.name.clone() };
    view! {
        <section class="card">
            <header>
                <h2>{link(path(&node.name), name)}</h2>
                <span class="minor">{load(&node)}</span>
            </header>
            {gpus(node.cards)}
        </section>
    }
    .into_any()
}

fn in_words(node: &NodeUse) -> String {
    let mut words = format!("{}: {}", node.name, node.out_of_service.clone().unwrap_or_else(|| load(node)));
    let free = node.cards.iter().filter(|card| card.state == CardState::Free).count();
    if !node.cards.is_empty() {
        let _ = write!(words, "\n{free} of {} free", counted(node.cards.len() as i64, "GPU"));
    }
    for same in node.cards.chunk_by(|one, next| {
        one.state == next.state && one.job.as_ref().map(|job| job.id) == next.job.as_ref().map(|job| job.id)
    }) {
        let _ = match (&same[0].job, same[0].state) {
            (_, CardState::Free) => Ok(()),
            (Some(job), _) => {
                let until = job.deadline().map(|end| format!(" until {}", moment(end))).unwrap_or_default();
                write!(words, "\n{} for {}{until}", same.len(), job.user)
            }
            (None, state) => write!(words, "\n{} {}", same.len(), state.name()),
        };
    }
    words
}

/// A square for each card or, with none, one for the node.
fn tile(node: &NodeUse, named: bool) -> impl IntoView + use<> {
    let own = (node.cards.is_empty()).then_some(node.state);
    let squares = node.cards.iter().map(|card| card.state).chain(own).map(|state| view! { <i class=state.name()></i> });
    let (words, name) = (in_words(node), named.then(|| node.name.clone()));
    // Among hundreds, the keyboard stops only where something is wrong.
    let is_sound = node
        .cards
        .iter()
        .map(|card| card.state)
        .chain([node.state])
        .all(|state| matches!(state, CardState::Free | CardState::Busy));
    view! {
        <a href=path(&node.name) aria-label=words.clone() data-tip=words tabindex=(!named && is_sound).then_some("-1")>
            {name}
            <span>{squares.collect_view()}</span>
        </a>
    }
}

/// Of nodes that have the same hardware.
fn tiles(nodes: &[&NodeUse]) -> impl IntoView + use<> {
    let first = nodes[0];
    let types = first.cards.chunk_by(|one, next| one.gpu_type == next.gpu_type);
    let types = Vec::from_iter(types.map(|same| format!("{} × {}", same.len(), same[0].gpu_type)));
    let what = if types.is_empty() { "No GPU".into() } else { types.join(" and ") };
    let states =
        Vec::from_iter(nodes.iter().flat_map(|node| {
            node.cards.iter().map(|card| card.state).chain(node.cards.is_empty().then_some(node.state))
        }));
    let counts = CardState::ALL.map(|state| (states.iter().filter(|each| **each == state).count(), state.name()));
    let counts =
        Vec::from_iter(counts.iter().filter(|count| count.0 > 0).map(|(count, name)| format!("{count} {name}")))
            .join(", ");
    let about = format!(
        "{} of {} CPUs and {}: {counts}",
        counted(nodes.len() as i64, "node"),
        first.cpus,
        memory(first.memory_mb)
    );
    let named = nodes.len() <= NAMED_TILES && !first.cards.is_empty();
    let tiles = nodes.iter().map(|node| tile(node, named)).collect_view();
    view! {
        <section>
            <h3>{what}" "<span class="minor">{about}</span></h3>
            <div class=if named { "tiles named" } else { "tiles" }>{tiles}</div>
        </section>
    }
}

fn map(nodes: &[NodeUse], simulated: bool) -> AnyView {
    let mut kinds = std::collections::BTreeMap::<_, Vec<_>>::new();
    for node in nodes {
        let types = Vec::from_iter(node.cards.iter().map(|card| &card.gpu_type));
        kinds.entry((types.is_empty(), types, node.cpus, node.memory_mb)).or_default().push(node);
    }
    let legend = CardState::ALL.map(|state| {
        view! {
            <li>
                <i class=state.name()></i>
                {title(state)}
            </li>
        }
    });
    let legend = view! { <ul class="states">{legend}</ul> }.into_any();
    let sections = kinds.values().map(|nodes| tiles(nodes)).collect_view();
    view! {
        <Card title=if simulated { "Nodes (simulated)" } else { "Nodes" } aside=Some(legend)>
            <div class="map">{sections}</div>
        </Card>
    }
    .into_any()
}

pub fn cluster_parts(cluster: Cluster) -> AnyView {
    let (types, outages) = (supply(&cluster), outages(&cluster.outages));
    let nodes = match cluster.nodes.len() {
        ..=FEW_NODES => cluster.nodes.into_iter().map(|node| in_full(node, cluster.simulated)).collect(),
        _ => vec![map(&cluster.nodes, cluster.simulated)],
    };
    view! {
        {outages}
        <Card id="types" title="GPU types">
            {types}
        </Card>
        <div class="halves" id="nodes">
            {nodes}
        </div>
    }
    .into_any()
}

pub(super) fn cluster_heading(about: &str) -> AnyView {
    let sections = [("/cluster".into(), "Map"), ("/cluster/timeline".into(), "Timeline")];
    heading("Cluster", Some(about.into()), Some(tabs("Cluster", &sections)))
}

pub fn cluster(cluster: Cluster) -> Page {
    let body = view! {
        {cluster_heading("A type's price is what an hour on one card takes from an allocation, in GPU-hours.")}
        {cluster_parts(cluster)}
        <LiveParts url="/live/cluster".into() />
    };
    Page::new("Cluster", body)
}
