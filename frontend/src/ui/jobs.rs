//! How a job appears in a list.

use leptos::prelude::*;
use scheduler_bridge::scheduler::JobState;

use super::allocation::{charged, hours};
use super::table::{Column, table};
use super::text::{counted, duration, moment, when};
use super::{Tone, badge, link, two_lines};
use crate::data::Job;

fn state_name(state: JobState) -> &'static str {
    match state {
        JobState::Pending => "Waiting",
        JobState::Running => "Running",
        JobState::Completed => "Completed",
        JobState::Failed => "Failed",
        JobState::Cancelled => "Cancelled",
        JobState::Timeout => "Timed out",
        JobState::NodeFail => "Node failed",
    }
}

pub fn state(job: &Job) -> AnyView {
    let tone = match job.state {
        JobState::Pending | JobState::Running if job.cancel_requested => return badge(Tone::Warning, "Cancelling"),
        JobState::Pending => Tone::Warning,
        JobState::Running => Tone::Active,
        JobState::Completed => Tone::Good,
        JobState::Cancelled => Tone::Neutral,
        JobState::Failed | JobState::Timeout | JobState::NodeFail => Tone::Bad,
    };
    badge(tone, state_name(job.state))
}

pub fn title(job: &Job) -> String {
    let name = job.name.clone().unwrap_or_else(|| format!("Job {}", job.first()));
    job.task.map_or(name.clone(), |task| format!("{name} [{}]", task.index))
}

pub fn job_link(job: &Job) -> AnyView {
    if job.open { link(format!("/jobs/{}", job.id), title(job)) } else { title(job).into_any() }
}

pub fn gpus(job: &Job) -> String {
    match (job.gpus, &job.gpu_type) {
        (0, _) => "None".into(),
        (count, None) => format!("{} of any type", counted(count, "GPU")),
        (count, Some(name)) if job.simulated && name != "simulated" => format!("{count} × {name}, simulated"),
        (count, Some(name)) => format!("{count} × {name}"),
    }
}

/// What there is to say about a job's time, in a few words.
fn timing(job: &Job) -> String {
    match (job.started_at, job.ended_at, job.deadline()) {
        (Some(start), Some(end), _) => format!("Ran for {}", duration((end - start).num_seconds())),
        (_, None, Some(deadline)) => format!("Ends by {}", moment(deadline)),
        (_, None, None) => job.reason.clone().unwrap_or_default(),
        (None, Some(_), _) => "Never ran".into(),
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Show {
    /// One person's jobs, with what they cost.
    Own,
    /// Several people's, with what they cost.
    All,
    /// Several people's, with nothing of their cost.
    Queue,
}

pub fn job_table(jobs: &[Job], show: Show) -> AnyView {
    let mut columns = ["Job", "State", "GPUs", "Submitted"].map(Column::Text).to_vec();
    columns.push(Column::Number(if show == Show::Queue { "Time limit" } else { "GPU-hours" }));
    let row = |job: &Job| {
        let owner = if show == Show::Own { String::new() } else { format!("{} · ", job.user) };
        let last = match job.charged_gpu_seconds {
            _ if show == Show::Queue => job.time_limit_minutes.to_string().into_any(),
            Some(amount) => charged(amount - job.refunded_gpu_seconds, job.gpu_seconds.unwrap_or_default()),
            None if job.state.is_active() => two_lines(hours(job.held_gpu_seconds), "held"),
            None => hours(Default::default()),
        };
        vec![
            two_lines(job_link(job), format!("#{} · {owner}{}", job.id, job.project)),
            two_lines(state(job), timing(job)),
            gpus(job).into_any(),
            when(job.submitted_at),
            last,
        ]
    };
    view! { <div class="jobs">{table(&columns, jobs.iter().map(row))}</div> }.into_any()
}
