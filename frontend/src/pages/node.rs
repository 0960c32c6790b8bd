//! One node: its cards, their sensors, and its jobs.

use islands::LiveParts;
use leptos::prelude::*;

use crate::Page;
use crate::data::{CardState, CardUse, NodeDetail, NodeUse, Point};
use crate::frame::frame;
use crate::ui::allocation::meter;
use crate::ui::jobs::{Show, job_link, job_table};
use crate::ui::plots::{in_words, plots};
use crate::ui::text::{memory, moment};
use crate::ui::{Card, Tone, badge, button, card, empty, facts, heading, link, notice, two_lines};

pub(super) fn title(state: CardState) -> &'static str {
    ["Free", "Busy", "Drained", "Down", "Hot"][state as usize]
}

pub(super) fn path(name: &str) -> String {
    format!("/cluster/nodes/{}", percent_encoding::utf8_percent_encode(name, super::job::PATH))
}

pub(super) fn load(node: &NodeUse) -> String {
    let (used, total) = (memory(node.memory_used_mb).replace("0 B", "0"), memory(node.memory_mb));
    format!("{} of {} CPUs and {used} of {total} taken", node.cpus_used, node.cpus)
}

fn gpu(CardUse { index, gpu_type, state, busy, job, reading, out_of_service }: CardUse) -> impl IntoView {
    let holder = match &job {
        Some(job) => {
            let until = job.deadline().map(|end| format!(" · until {}", moment(end))).unwrap_or_default();
            two_lines(job_link(job), format!("{}{until}", job.user))
        }
        None if busy => view! { <div>"In use"</div> }.into_any(),
        None => view! { <div>{title(state)}</div> }.into_any(),
    };
    // Slurm does not tell which job has which card.
    let name = if frame().on_slurm { gpu_type } else { format!("GPU {index} · {gpu_type}") };
    let sensors = reading.map(|reading| in_words(&reading)).filter(|words| !words.is_empty());
    let sensors = sensors.map(|words| link(format!("/cluster/gpus/{index}"), words));
    let notes = out_of_service.map(IntoAny::into_any).into_iter().chain(sensors);
    view! {
        <li class=state.name()>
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

pub(super) fn gpus(cards: Vec<CardUse>) -> AnyView {
    view! { <ul class="gpus">{cards.into_iter().map(gpu).collect_view()}</ul> }.into_any()
}

pub fn parts(NodeDetail { node, features, simulated, jobs }: NodeDetail) -> AnyView {
    let tone = [Tone::Good, Tone::Active, Tone::Warning, Tone::Bad, Tone::Bad][node.state as usize];
    let name = vec![node.name.clone().into_any(), badge(tone, title(node.state))];
    let head = heading(name, simulated.then(|| "A simulated node.".into()), Some(button("/cluster", "All nodes")));
    let taken =
        |used: f64, total: f64, words: String| vec![words.into_any(), meter(&[("used", used)], total)].into_any();
    let (used, total) = (node.memory_used_mb, node.memory_mb);
    let list = |names: &[String]| (!names.is_empty()).then(|| names.join(", ").into_any());
    let rows = [
        ("CPUs", Some(taken(node.cpus_used.into(), node.cpus.into(), format!("{} of {}", node.cpus_used, node.cpus)))),
        ("Memory", Some(taken(used.0 as f64, total.0 as f64, format!("{} of {}", memory(used), memory(total))))),
        ("Partitions", list(&node.partitions)),
        ("Features", list(&features)),
    ];
    let hardware = card(
        "Hardware and its load",
        None,
        [facts(rows.into_iter().filter_map(|(term, value)| Some((term, value?))).collect())],
    );
    let cards = (!node.cards.is_empty()).then(|| card("GPUs", None, [gpus(node.cards)]));
    let jobs = if jobs.is_empty() { empty("Nothing runs here now.", None) } else { job_table(&jobs, Show::Queue) };
    view! {
        <div class="stack" id="node">
            {head}
            {node.out_of_service.map(|why| notice(Tone::Warning, format!("It gets no new job. {why}")))}
            <div class="split">
                <div class="stack">{cards}<Card title="Jobs">{jobs}</Card></div>
                <div>{hardware}</div>
            </div>
        </div>
    }
    .into_any()
}

pub fn page(node: NodeDetail) -> Page {
    let (name, url) = (node.node.name.clone(), format!("/live{}", path(&node.node.name)));
    Page::of(name, [parts(node), view! { <LiveParts url=url /> }.into_any()])
}
