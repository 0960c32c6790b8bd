//! Running and planned jobs, as bars along the time to come.

use chrono::{Duration, DurationRound, Timelike};
use islands::LiveParts;
use leptos::prelude::*;

use super::cluster::cluster_heading;
use crate::Page;
use crate::data::{Job, Queue, Time};
use crate::frame::frame;
use crate::ui::jobs::{gpus, job_link};
use crate::ui::text::{counted, moment};
use crate::ui::{Card, action, empty, link};

const MOST_RUNNING: usize = 60;
/// The hours that it may look ahead, each with those between two marks.
const WINDOWS: [(i64, i64); 5] = [(3, 1), (8, 2), (24, 6), (72, 24), (168, 48)];

/// With no end if it has no time limit.
fn span(job: &Job) -> Option<(Time, Option<Time>)> {
    let start = job.started_at.or(job.estimated_start.map(|at| at.max(frame().now)))?;
    Some((start, job.time_limit().map(|limit| start + Duration::minutes(limit.0))))
}

pub fn parts(Queue { mut running, running_count, waiting, waiting_count }: Queue) -> AnyView {
    running.sort_by_key(|job| (job.gpus == 0, job.deadline().is_none(), job.deadline()));
    running.truncate(MOST_RUNNING);
    let mut planned = waiting.items;
    planned.sort_by_key(|job| job.estimated_start);
    let jobs = Vec::from_iter(running.iter().chain(&planned).filter_map(|job| Some((job, span(job)?))));
    if jobs.is_empty() {
        let nothing = empty("Nothing runs, and no start is planned.", Some(action("/jobs/new", "Submit a job")));
        return view! { <Card id="timeline">{nothing}</Card> }.into_any();
    }
    // Whole minutes, so that the page is not sent again each second.
    let now = frame().now.duration_trunc(Duration::minutes(1)).unwrap_or(frame().now);
    let last = jobs.iter().map(|(_, (start, end))| end.unwrap_or(*start)).max().unwrap_or(now);
    let (hours, step) =
        WINDOWS.into_iter().find(|(hours, _)| now + Duration::hours(*hours) >= last).unwrap_or(WINDOWS[4]);
    let (from, seconds) = (now - Duration::minutes(hours * 12), hours as f64 * 72.0 * 60.0);
    let x = |at: Time| (100.0 * (at - from).num_seconds() as f64 / seconds).clamp(0.0, 100.0);
    let percent = |value: f64| format!("{value:.2}%");
    let local = now.with_timezone(&frame().zone);
    let midnight = now - Duration::seconds(local.num_seconds_from_midnight().into());
    let marks = (0..40)
        .map(|count| midnight + Duration::hours(count * step))
        .filter(|at| (x(now) + 9.0..94.0).contains(&x(*at)));
    let marks = Vec::from_iter(marks.map(|at| {
        (at, at.with_timezone(&frame().zone).format(if step < 24 { "%H:%M" } else { "%a %-d" }).to_string())
    }));
    let labels = marks.iter().cloned().chain([(now, "Now".into())]).map(|(at, label)| {
        view! {
            <text x=percent(x(at)) y="12">
                {label}
            </text>
        }
    });
    let row = |(job, (start, end)): &(&Job, (Time, Option<Time>))| {
        let until = end.map_or("with no time limit".into(), |end| format!("until {}", moment(end)));
        let (class, when) = match job.started_at {
            Some(_) => ("busy", format!("Running {until}")),
            None => ("planned", format!("Planned from {} {until}", moment(*start))),
        };
        let tip = when.clone();
        let (left, right) = (x(*start).min(99.0), end.map_or(100.0, x));
        let lines = marks.iter().map(|(at, _)| view! { <line x1=percent(x(*at)) x2=percent(x(*at)) y2="100%" /> });
        view! {
            <li tabindex="0" data-tip=tip>
                <div>{job_link(job)}<div class="minor">{format!("{} · {}", job.user, gpus(job))}</div></div>
                <svg role="img" aria-label=when>
                    {lines.collect_view()}
                    <rect
                        class=class
                        x=percent(left)
                        width=percent((right - left).max(1.0))
                        y="25%"
                        height="50%"
                        rx="3"
                    />
                    <line class="now" x1=percent(x(now)) x2=percent(x(now)) y2="100%" />
                </svg>
            </li>
        }
    };
    let left_out =
        (running_count + waiting_count).saturating_sub(jobs.iter().map(|(job, _)| job.folded_tasks.unwrap_or(1)).sum());
    let rest = (left_out > 0).then(|| {
        view! {
            <p class="minor">
                {format!("Not shown: {}. ", counted(left_out as i64, "more job"))}{link("/queue", "See the queue")}
            </p>
        }
    });
    let key = view! {
        <ul class="states">
            <li>
                <i class="busy"></i>
                "Running"
            </li>
            <li>
                <i class="planned"></i>
                "Planned"
            </li>
        </ul>
    };
    let (labels, rows) = (labels.collect_view(), jobs.iter().map(row).collect_view());
    view! {
        <Card id="timeline" title="Running and planned" aside=Some(key.into_any())>
            <ul class="timeline">
                <li aria-hidden="true">
                    <div></div>
                    <svg>{labels}</svg>
                </li>
                {rows}
            </ul>
            {rest}
        </Card>
    }
    .into_any()
}

pub fn page(queue: Queue) -> Page {
    let head = cluster_heading(
        "Each bar ends at its job's time limit. Most jobs end sooner, and the next then starts sooner.",
    );
    Page::of("Timeline", [head, parts(queue), view! { <LiveParts url="/live/cluster/timeline".into() /> }.into_any()])
}
