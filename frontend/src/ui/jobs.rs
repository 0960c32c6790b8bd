//! How a job appears in a list.

use leptos::prelude::*;
use scheduler_bridge::scheduler::JobState;

use super::allocation::{charged, hours};
use super::table::{Column, table};
use super::text::{counted, duration, moment, when};
use super::{Tone, badge, link, two_lines};
use crate::data::{Hold, Job};
use crate::frame::frame;

pub fn state_badge(state: JobState) -> AnyView {
    let (tone, name) = match state {
        JobState::Pending => (Tone::Warning, "Waiting"),
        JobState::Running => (Tone::Active, "Running"),
        JobState::Completed => (Tone::Good, "Completed"),
        JobState::Failed => (Tone::Bad, "Failed"),
        JobState::Cancelled => (Tone::Neutral, "Cancelled"),
        JobState::Timeout => (Tone::Bad, "Timed out"),
        JobState::OutOfMemory => (Tone::Bad, "Out of memory"),
        JobState::NodeFail => (Tone::Bad, "Node failed"),
        JobState::Preempted => (Tone::Bad, "Preempted"),
        JobState::Requeued => (Tone::Neutral, "Requeued"),
    };
    badge(tone, name)
}

pub fn state(job: &Job) -> AnyView {
    match job.hold {
        _ if job.cancel_requested => badge(Tone::Warning, "Cancelling"),
        _ if job.requeue_requested => badge(Tone::Warning, "Requeuing"),
        Some(Hold::Owner | Hold::Admin) => badge(Tone::Neutral, "On hold"),
        _ => job.slurm_state.as_ref().map_or_else(|| state_badge(job.state), |word| badge(Tone::Neutral, word)),
    }
}

/// Nothing for a start that is due, since the reason says so.
pub fn estimate(job: &Job) -> Option<String> {
    job.estimated_start.filter(|at| *at > frame().now).map(moment)
}

pub fn title(job: &Job) -> String {
    let name =
        job.name.clone().filter(|name| !name.is_empty()).unwrap_or_else(|| format!("Job {}", job.first_number()));
    match (job.folded_tasks, job.task) {
        (Some(count), _) => format!("{name} [{}]", counted(count as i64, "task")),
        (_, Some(task)) => format!("{name} [{}]", task.index),
        _ => name,
    }
}

pub fn job_link(job: &Job) -> AnyView {
    if job.open { link(format!("/jobs/{}", job.id), title(job)) } else { title(job).into_any() }
}

pub fn gpus(job: &Job) -> String {
    match (job.gpus, &job.gpu_type) {
        (0, _) => "No GPU".into(),
        (count, None) => format!("{} of any type", counted(count, "GPU")),
        (count, Some(name)) if job.simulated && name != "simulated" => format!("{count} × {name}, simulated"),
        (count, Some(types)) if types.contains('+') => format!("{count} of {}", types.replace('+', " and ")),
        (count, Some(name)) => format!("{count} × {name}"),
    }
}

pub fn time_limit(job: &Job) -> String {
    job.time_limit().map_or("None".into(), |limit| limit.to_string())
}

/// What there is to say about a job's time, in a few words.
fn timing(job: &Job) -> String {
    let with_reason = |time: Option<String>| time.into_iter().chain(job.reason.clone()).collect::<Vec<_>>().join(" · ");
    match (job.started_at, job.ended_at, job.deadline()) {
        (Some(start), Some(end), _) => format!("Ran for {}", duration((end - start).num_seconds())),
        (_, None, Some(deadline)) => with_reason(Some(format!("Ends by {}", moment(deadline)))),
        (Some(start), None, None) => format!("Since {}", moment(start)),
        (_, None, None) => with_reason(estimate(job).map(|at| format!("Starts about {at}"))),
        (None, Some(_), _) if job.restarts > 0 => format!("After {}", counted(job.restarts, "attempt")),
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
            _ if show == Show::Queue => time_limit(job).into_any(),
            _ if job.state.is_active() => two_lines(hours(job.held_gpu_seconds), "held"),
            Some(amount) => charged(amount - job.refunded_gpu_seconds, job.gpu_seconds.unwrap_or_default()),
            None => hours(Default::default()),
        };
        let number = job.folded_tasks.map_or_else(|| job.number(), |_| job.first_number().to_string());
        vec![
            two_lines(job_link(job), format!("#{number} · {owner}{}", job.project)),
            two_lines(state(job), timing(job)),
            gpus(job).into_any(),
            when(job.submitted_at),
            last,
        ]
    };
    view! {
        <div class=if show == Show::Queue { "jobs queue" } else { "jobs" }>{table(&columns, jobs.iter().map(row))}</div>
    }
    .into_any()
}
