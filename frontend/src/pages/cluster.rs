//! The queue and the cluster: who has which GPU, and until when.

use islands::LiveParts;
use leptos::prelude::*;

use crate::Page;
use crate::data::{CardUse, Cluster, GpuSupply, NodeUse, Queue};
use crate::ui::allocation::meter;
use crate::ui::jobs::{Show, job_link, job_table};
use crate::ui::table::{pager, query};
use crate::ui::text::{memory, moment};
use crate::ui::{Card, action, empty, heading};

const NODES_SHOWN: usize = 40;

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

pub fn queue_parts(Queue { running, waiting, waiting_count }: Queue) -> AnyView {
    let titles = [format!("Running ({})", running.len()), format!("Waiting ({waiting_count})")];
    let [running_title, waiting_title] = titles;
    let running = match running.as_slice() {
        [] => empty("Nothing is running, so a new job starts at once.", None),
        jobs => job_table(jobs, Show::Queue),
    };
    let list = match waiting.items.as_slice() {
        [] => empty("No job is waiting.", None),
        jobs => job_table(jobs, Show::Queue),
    };
    view! {
        <Card id="running" title=running_title>
            {running}
        </Card>
        <Card id="waiting" title=waiting_title>
            {list}
            {pager(waiting.next)}
        </Card>
    }
    .into_any()
}

pub fn queue(queue: Queue) -> Page {
    let order = "Jobs start in order. A later one goes first only on GPUs that no earlier one waits for.";
    let body = view! {
        {heading("Queue", Some(order.into()), Some(action("/jobs/new", "New job")))}
        {queue_parts(queue)}
        <LiveParts url=format!("/live/queue{}", query()) />
    };
    Page::new("Queue", body)
}

fn card(CardUse { index, gpu_type, job }: CardUse) -> impl IntoView {
    let holder = job.as_ref().map_or_else(
        || view! { <div>"Free"</div> }.into_any(),
        |job| {
            let until = job.deadline().map(moment).unwrap_or_default();
            view! {
                <div>{job_link(job)}</div>
                <div class="minor">{format!("{} · until {until}", job.user)}</div>
            }
            .into_any()
        },
    );
    view! {
        <li class=if job.is_some() { "busy" } else { "idle" }>
            <div class="minor">{format!("GPU {index} · {gpu_type}")}</div>
            {holder}
        </li>
    }
}

fn node(node: NodeUse, simulated: bool) -> impl IntoView {
    let (used, total) = (memory(node.memory_used_mb).replace("0 B", "0"), memory(node.memory_mb));
    let load = format!("{} of {} CPUs and {used} of {total} taken", node.cpus_used, node.cpus);
    let title = if simulated { format!("{} (simulated)", node.name) } else { node.name };
    view! {
        <Card title=title aside=Some(view! { <span class="minor">{load}</span> }.into_any())>
            <ul class="gpus">{node.cards.into_iter().map(card).collect_view()}</ul>
        </Card>
    }
}

pub fn cluster_parts(cluster: Cluster) -> AnyView {
    let types = supply(&cluster);
    let mut nodes = cluster.nodes;
    let more = nodes.len().checked_sub(NODES_SHOWN).filter(|more| *more > 0).map(|more| {
        nodes.sort_by_key(|node| (node.cpus_used == 0, node.cards.is_empty()));
        view! { <p class="quiet">{format!("{more} more nodes are not shown. Those in use come first.")}</p> }
    });
    let nodes = nodes.into_iter().take(NODES_SHOWN).map(|each| node(each, cluster.simulated)).collect_view();
    view! {
        <Card id="types" title="GPU types">
            {types}
        </Card>
        <div class="halves" id="nodes">
            {nodes}
            {more}
        </div>
    }
    .into_any()
}

pub fn cluster(cluster: Cluster) -> Page {
    let price = "A type's price is what an hour on one card takes from an allocation, in GPU-hours.";
    let body = view! {
        {heading("Cluster", Some(price.into()), None)}
        {cluster_parts(cluster)}
        <LiveParts url="/live/cluster".into() />
    };
    Page::new("Cluster", body)
}
