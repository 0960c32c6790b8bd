//! The part of a job's page that says how well it used what it had, and lists its attempts.

use leptos::prelude::*;
use scheduler_bridge::scheduler::JobState;

use crate::data::{Attempt, History, Job};
use crate::ui::allocation::hours;
use crate::ui::jobs::state_badge;
use crate::ui::plots::plots;
use crate::ui::table::{Column, table};
use crate::ui::text::{duration, when};
use crate::ui::{card, quiet};

fn energy(joules: i64) -> String {
    match joules as f64 / 3600.0 {
        hours @ ..1000.0 => format!("{hours:.1} Wh"),
        hours => format!("{:.1} kWh", hours / 1000.0),
    }
}

fn use_card(job: &Job, History { attempts, verdict, readings }: &History) -> Option<AnyView> {
    let used = attempts.first()?.gpu_use.as_ref();
    let energy =
        used.and_then(|used| used.energy_joules).map(|joules| format!(" Energy on the cards: {}.", energy(joules)));
    let verdict = view! { <p>{format!("{}.{}", verdict.as_ref()?, energy.unwrap_or_default())}</p> }.into_any();
    let rest = match readings.as_slice() {
        [] if job.gpus > 0 && job.simulated => quiet("Simulated GPUs have no sensors, so there are no readings."),
        [] => ().into_any(),
        points => plots(points),
    };
    Some(card("Use", None, [verdict, rest]))
}

fn attempts_card(attempts: &[Attempt]) -> AnyView {
    let row = |attempt: &Attempt| {
        let ran = attempt.ended_at.map(|end| duration((end - attempt.started_at).num_seconds()));
        vec![
            view! { {format!("{}. ", attempt.number)}{state_badge(attempt.state.unwrap_or(JobState::Running))} }
                .into_any(),
            when(attempt.started_at),
            ran.into_any(),
            attempt.charged_gpu_seconds.map(hours).into_any(),
        ]
    };
    let columns =
        [Column::Text("Attempt"), Column::Text("Started"), Column::Text("Ran for"), Column::Number("GPU-hours")];
    card("Attempts", None, [table(&columns, attempts.iter().map(row))])
}

pub(super) fn history_cards(job: &Job, history: History) -> AnyView {
    let (used, attempts) = (use_card(job, &history), (job.restarts > 0).then(|| attempts_card(&history.attempts)));
    let hidden = used.is_none() && attempts.is_none();
    view! {
        <div class="stack" id="history" hidden=hidden>
            {used}
            {attempts}
        </div>
    }
    .into_any()
}
