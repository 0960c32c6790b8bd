//! What runs, and what waits for its turn.

use islands::LiveParts;
use leptos::prelude::*;

use crate::Page;
use crate::data::Queue;
use crate::frame::frame;
use crate::ui::jobs::{Show, job_table};
use crate::ui::table::{pager, query};
use crate::ui::{Card, action, empty, heading, quiet};

pub fn parts(Queue { running, running_count, waiting, waiting_count }: Queue) -> AnyView {
    let titles = [format!("Running ({running_count})"), format!("Waiting ({waiting_count})")];
    let [running_title, waiting_title] = titles;
    let hidden = running_count.saturating_sub(running.iter().map(|job| job.folded_tasks.unwrap_or(1)).sum());
    let more = (hidden > 0).then(|| quiet(format!("{hidden} more are not shown.")));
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

pub fn page(queue: Queue) -> Page {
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
        {parts(queue)}
        <LiveParts url=format!("/live/queue{}", query()) />
    };
    Page::new("Queue", body)
}
