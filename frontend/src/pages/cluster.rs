//! The queue and the cluster: who has which GPU, and until when.

use islands::LiveParts;
use leptos::prelude::*;

use crate::Page;
use crate::data::{CardUse, Cluster, GpuSupply, NodeUse, Outage, Point, Queue};
use crate::frame::frame;
use crate::ui::allocation::meter;
use crate::ui::jobs::{Show, job_link, job_table};
use crate::ui::plots::{in_words, plots};
use crate::ui::table::{pager, query};
use crate::ui::text::{memory, moment};
use crate::ui::{Card, Tone, action, button, card, empty, heading, link, notice, quiet, two_lines};

const NODES_SHOWN: usize = 40;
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

pub fn queue_parts(Queue { running, running_count, waiting, waiting_count }: Queue) -> AnyView {
    let titles = [format!("Running ({running_count})"), format!("Waiting ({waiting_count})")];
    let [running_title, waiting_title] = titles;
    let more = (running_count > running.len())
        .then(|| quiet(format!("{} more are not shown.", running_count - running.len())));
    let running = match running.as_slice() {
        [] => empty("Nothing is running.", None),
        jobs => job_table(jobs, Show::Queue),
    };
    let list = match waiting.items.as_slice() {
        [] => empty("No job is waiting.", None),
        jobs => job_table(jobs, Show::Queue),
    };
    view! {
        <Card id="running" title=running_title>
            {running}
            {more}
        </Card>
        <Card id="waiting" title=waiting_title>
            {list}
            {pager(waiting.next)}
        </Card>
    }
    .into_any()
}

pub fn queue(queue: Queue) -> Page {
    let order = match frame().on_slurm {
        true => {
            "All jobs on the cluster, from the portal and over SSH. Those that wait are in the order of Slurm's priority."
        }
        false => {
            "Jobs take turns by QoS, recent use and age. A later one goes first only if that delays none before it."
        }
    };
    let body = view! {
        {heading("Queue", Some(order.into()), Some(action("/jobs/new", "New job")))}
        {queue_parts(queue)}
        <LiveParts url=format!("/live/queue{}", query()) />
    };
    Page::new("Queue", body)
}

fn gpu(CardUse { index, gpu_type, busy, job, reading, out_of_service }: CardUse) -> impl IntoView {
    let holder = match &job {
        Some(job) => {
            let until = job.deadline().map(|end| format!(" · until {}", moment(end))).unwrap_or_default();
            two_lines(job_link(job), format!("{}{until}", job.user))
        }
        None if busy => view! { <div>"In use"</div> }.into_any(),
        None => view! { <div>{if out_of_service.is_some() { "Out of service" } else { "Free" }}</div> }.into_any(),
    };
    // Slurm does not tell which job has which card.
    let name = if frame().on_slurm { gpu_type } else { format!("GPU {index} · {gpu_type}") };
    let class = [(out_of_service.is_some(), "out"), (busy, "busy")].into_iter().find(|class| class.0);
    let sensors = reading.map(|reading| in_words(&reading)).filter(|words| !words.is_empty());
    let sensors = sensors.map(|words| link(format!("/cluster/gpus/{index}"), words));
    let notes = out_of_service.map(IntoAny::into_any).into_iter().chain(sensors);
    view! {
        <li class=class.map_or("idle", |class| class.1)>
            <div class="minor">{name}</div>
            {holder}
            {notes.map(|note| view! { <div class="minor">{note}</div> }).collect_view()}
        </li>
    }
}

pub fn card_history(index: u32, points: &[Point]) -> Page {
    let (title, back) = (format!("GPU {index}"), button("/cluster", "All GPUs"));
    let content = if points.is_empty() {
        empty("There are no readings. Only a real card has sensors.", None)
    } else {
        plots(points)
    };
    Page::of(title.clone(), [heading(title, None, Some(back)), card("The last 24 hours", None, [content])])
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

fn node(node: NodeUse, simulated: bool) -> impl IntoView {
    let (used, total) = (memory(node.memory_used_mb).replace("0 B", "0"), memory(node.memory_mb));
    let load = format!("{} of {} CPUs and {used} of {total} taken", node.cpus_used, node.cpus);
    let title = if simulated { format!("{} (simulated)", node.name) } else { node.name };
    view! {
        <Card title=title aside=Some(view! { <span class="minor">{load}</span> }.into_any())>
            <ul class="gpus">{node.cards.into_iter().map(gpu).collect_view()}</ul>
        </Card>
    }
}

pub fn cluster_parts(cluster: Cluster) -> AnyView {
    let (types, outages) = (supply(&cluster), outages(&cluster.outages));
    let mut nodes = cluster.nodes;
    let more = nodes.len().checked_sub(NODES_SHOWN).filter(|more| *more > 0).map(|more| {
        nodes.sort_by_key(|node| (node.cpus_used == 0, node.cards.is_empty()));
        view! { <p class="quiet">{format!("{more} more nodes are not shown. Those in use come first.")}</p> }
    });
    let nodes = nodes.into_iter().take(NODES_SHOWN).map(|each| node(each, cluster.simulated)).collect_view();
    view! {
        {outages}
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
