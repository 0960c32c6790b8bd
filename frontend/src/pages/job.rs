//! One job: why it waits, what it prints, what it wrote, and what it cost.

use islands::{LiveParts, LogTail};
use leptos::prelude::*;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use scheduler_bridge::host::Listing;
use scheduler_bridge::scheduler::JobState;
use scheduler_bridge::units::GpuSeconds;

use super::folder::href;
use super::job_history::history_cards;
use crate::data::{Hold, Job, JobProgress, LogPiece};
use crate::frame::{is_admin, username};
use crate::ui::allocation::project_link;
use crate::ui::form::{hidden, post_button, submit};
use crate::ui::jobs::{estimate, gpus, state, time_limit, title};
use crate::ui::screen::{output, stretch};
use crate::ui::text::{bytes, counted, duration, memory, when};
use crate::ui::{Card, Tone, button, card, facts, folded, group, heading, link, notice, quiet, two_lines};
use crate::{Form, Page};

pub(super) const PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

fn explanation(job: &Job) -> Option<AnyView> {
    let start = estimate(job).map(|at| format!(" It should start at about {at}."));
    let (tone, text) = match (job.state, job.exit_code, job.reason.clone()) {
        (JobState::Pending, _, reason) => (Tone::Warning, format!("{}.{}", reason?, start.unwrap_or_default())),
        (JobState::Running, _, reason) => (Tone::Warning, format!("{}. It is charged all the same.", reason?)),
        (JobState::Cancelled, _, reason) => (Tone::Neutral, reason?),
        (_, _, Some(reason)) => (Tone::Bad, reason),
        _ if job.imported => return None,
        (JobState::Timeout, ..) => {
            (Tone::Bad, format!("It reached its time limit of {} and was stopped.", job.time_limit_minutes))
        }
        (JobState::OutOfMemory, ..) => {
            let (asked, advice) = (memory(job.memory_mb), "Files in /dev/shm count too. Run it again with more.");
            (Tone::Bad, format!("It needed more than its {asked} of memory, and was killed. {advice}"))
        }
        (JobState::Failed, Some(code), _) => {
            let meaning = match code {
                126 => ", which means that a file could not be executed",
                127 => ", which means that a command or library was not found",
                137 => ", which means that it was killed",
                139 => ", which means that it crashed with a segmentation fault",
                _ => "",
            };
            (Tone::Bad, format!("It ended with exit code {code}{meaning}. The end of the log usually says why."))
        }
        _ => return None,
    };
    Some(notice(tone, text))
}

/// The orders that it could take now, and those for its whole array.
fn orders(job: &Job, no_requeue: bool, array_active: bool) -> Vec<AnyView> {
    let order = |order: &str, label, whole_array: bool| {
        let class = if order == "cancel" { "danger" } else { "" };
        post_button(format!("/jobs/{}/{order}", job.id), vec![("array", whole_array.to_string())], label, class)
    };
    let (open, running) = (job.state.is_active() && !job.cancel_requested, job.state == JobState::Running);
    let releasable = job.hold == Some(Hold::Owner) || (job.hold == Some(Hold::Admin) && is_admin());
    let offers = [
        ("hold", "Hold", "Hold its array", open && !running && job.hold.is_none()),
        ("release", "Release", "Release its array", open && releasable),
        ("requeue", "Requeue", "", open && running && !job.requeue_requested && !no_requeue),
        ("cancel", "Cancel job", "Cancel its whole array", open),
    ];
    let buttons = offers.into_iter().flat_map(|(name, one, all, offered)| {
        let of_array = array_active && !all.is_empty() && (offered || name == "cancel");
        [offered.then(|| order(name, one, false)), of_array.then(|| order(name, all, true))]
    });
    buttons.flatten().collect()
}

fn summary(&JobProgress { ref job, no_requeue, array_active, notebook, .. }: &JobProgress) -> AnyView {
    let href = format!("/jobs/{}/notebook", job.id);
    let open = (notebook == Some(true)).then(|| {
        view! {
            <a class="button primary" href=href target="_blank">
                "Open JupyterLab"
            </a>
        }
        .into_any()
    });
    let starting =
        (notebook == Some(false)).then(|| notice(Tone::Neutral, "JupyterLab is starting. Its button appears here."));
    let extendable = job.state == JobState::Running && !job.cancel_requested && job.user == username();
    let more = extendable.then(|| button(format!("/requests/new/extension?job={}", job.id), "Ask for more time…"));
    let again = (!job.direct).then(|| button(format!("/jobs/new?from={}", job.id), "Run again…"));
    let buttons =
        Some(group("buttons", open.into_iter().chain(more).chain(again).chain(orders(job, no_requeue, array_active))));
    let name = view! {
        <span>{title(job)}</span>
        {state(job)}
    };
    let head = heading(name, Some(format!("Job {} of {}", job.number(), job.user)), buttons);
    view! {
        <div class="stack" id="summary">
            {head}
            {explanation(job)}
            {starting}
            {job.notice.clone().map(|said| notice(Tone::Neutral, said))}
        </div>
    }
    .into_any()
}

fn amount(amount: GpuSeconds) -> AnyView {
    two_lines(format!("{} GPU-hours", amount.in_hours()), counted(amount.0, "GPU-second"))
}

fn details(job: &Job) -> AnyView {
    let cards = job.cards.iter().map(u32::to_string).collect::<Vec<_>>().join(", ");
    let place = |node: &String| if cards.is_empty() { node.clone() } else { format!("{node}, GPU {cards}") };
    let ran = job.started_at.zip(job.ended_at).map(|(start, end)| duration((end - start).num_seconds()));
    let rows = [
        ("Project", Some(project_link(&job.project))),
        ("Array", job.task.map(|task| format!("Task {} of array {}", task.index, job.first_number()).into_any())),
        ("Partition", job.partition.clone().map(IntoAny::into_any)),
        ("QoS", job.qos.clone().map(IntoAny::into_any)),
        ("GPUs", Some(gpus(job).into_any())),
        ("Placed on", job.node.as_ref().filter(|node| !node.is_empty()).map(|node| place(node).into_any())),
        ("CPU, memory", Some(format!("{}, {}", counted(job.cpus, "CPU"), memory(job.memory_mb)).into_any())),
        ("Time limit", (!job.imported || job.time_limit().is_some()).then(|| time_limit(job).into_any())),
        ("Submitted", Some(when(job.submitted_at))),
        ("Attempt", (job.restarts > 0).then(|| (job.restarts + 1).into_any())),
        ("Started", job.started_at.map(when)),
        ("Ends by", job.deadline().filter(|_| job.state.is_active()).map(when)),
        ("Ended", job.ended_at.map(when)),
        ("Ran for", ran.map(IntoAny::into_any)),
        ("Exit code", job.exit_code.map(IntoAny::into_any)),
        ("Held", job.state.is_active().then(|| amount(job.held_gpu_seconds))),
        ("On the cards", job.gpu_seconds.map(amount)),
        (
            "Charged",
            (!job.state.is_active() || job.restarts > 0).then(|| amount(job.charged_gpu_seconds.unwrap_or_default())),
        ),
        ("Refunded", (job.refunded_gpu_seconds.0 > 0).then(|| amount(job.refunded_gpu_seconds))),
    ];
    let rows = facts(rows.into_iter().filter_map(|(term, value)| Some((term, value?))).collect());
    let refundable = is_admin()
        && !(job.imported && job.slurm_id.is_some())
        && job.charged_gpu_seconds > Some(job.refunded_gpu_seconds);
    let refund = refundable.then(|| folded("Refund…", false, refund_form(job, &Form::default())));
    view! {
        <Card id="details" title="Details">
            {rows}
            {refund}
        </Card>
    }
    .into_any()
}

fn refund_form(job: &Job, form: &Form) -> AnyView {
    let parts = [
        form.general_problems(),
        hidden("refunded", job.refunded_gpu_seconds.0.to_string()),
        form.field("hours", "GPU-hours (optional)").optional().hint("Left empty, all that it is charged.").text(),
        form.field("reason", "Reason, which its owner is told").text(),
        submit("Refund"),
    ];
    form.posting(format!("/jobs/{}/refund", job.id), "stack", parts)
}

/// Where a refund that was refused is shown again.
pub fn refund(job: &Job, form: Form) -> Page {
    let back = link(format!("/jobs/{}", job.id), "Back to the job");
    Page::panel(format!("Refund job {}", job.number()), [refund_form(job, &form), back])
}

/// The last lines, since this part is sent again whenever it changes.
fn errors_card(errors: Option<String>) -> AnyView {
    let Some(errors) = errors else { return ().into_any() };
    let mut lines: Vec<_> =
        errors[errors.ceil_char_boundary(errors.len().saturating_sub(4096))..].lines().rev().take(20).collect();
    lines.reverse();
    let text = lines.join("\n");
    let content = if text.is_empty() { quiet("None.") } else { output(None, "script", "Errors", &text) };
    view! {
        <Card id="errors" title="Latest errors">
            {content}
        </Card>
    }
    .into_any()
}

fn files(job: &Job, listing: Listing, directory: Option<String>) -> AnyView {
    let own = job.user == username() && !listing.files.is_empty();
    let folder = directory.is_none().then(|| format!("home/portal/jobs/{}", job.first())).filter(|_| own);
    let browse = folder.map(|folder| link(href(&folder), "Open the folder"));
    let note = match (directory, listing.truncated, listing.files.is_empty()) {
        (Some(folder), truncated, _) => {
            let rest = if truncated { " It holds more than can be looked through." } else { "" };
            Some(format!("What was written in {folder} while the job ran.{rest}"))
        }
        (None, true, _) => Some("The folder holds more than can be listed here.".into()),
        (None, _, true) if job.state.is_active() => Some("What the job writes in its folder appears here.".into()),
        (None, _, empty) => empty.then(|| "The job left no files.".into()),
    };
    let note = note.map(quiet);
    let rows = listing.files.into_iter().map(|file| {
        let address = format!("/jobs/{}/files/{}", job.id, utf8_percent_encode(&file.path, PATH));
        view! { <li>{link(address, file.path)}<span class="minor number">{bytes(file.bytes)}</span></li> }
    });
    let rows = rows.collect_view();
    view! {
        <Card id="files" title="Files" aside=browse>
            <ul class="files">{rows}</ul>
            {note}
        </Card>
    }
    .into_any()
}

fn download(job: &Job) -> AnyView {
    let started = job.started_at.is_some() || job.restarts > 0;
    view! { <span id="whole-log">{started.then(|| link(format!("/jobs/{}/output", job.id), "Download"))}</span> }
        .into_any()
}

pub fn parts(progress: JobProgress) -> AnyView {
    let summary = summary(&progress);
    let JobProgress { job, history, files: listing, errors, directory, .. } = progress;
    vec![
        summary,
        download(&job),
        errors_card(errors),
        history_cards(&job, history),
        details(&job),
        files(&job, listing, directory),
    ]
    .into_any()
}

pub fn page(progress: JobProgress, script: String, log: LogPiece) -> Page {
    let summary = summary(&progress);
    let JobProgress { job, history, files: listing, errors, directory, .. } = progress;
    let id = job.id;
    let whole = (log.next_offset > 0 || job.state.is_active()).then(|| download(&job));
    let live = job.state.is_active().then(|| {
        view! {
            <LiveParts url=format!("/live/jobs/{id}") />
            {(log.next_offset + 4 >= log.size)
                .then(|| view! { <LogTail url=format!("/live/jobs/{id}/log?offset={}", log.offset) /> })}
        }
    });
    let log = card("Log", whole, [stretch(&log).into_any(), output(Some("log"), "log", "Log", &log.text)]);
    let script = match job.direct {
        true if job.imported => quiet("It is part of an imported history, which has no scripts, logs or files."),
        true => quiet("It was submitted to Slurm directly, so the portal does not have its script."),
        false => view! {
            <pre class="script" tabindex="0">
                {script}
            </pre>
        }
        .into_any(),
    };
    let body = view! {
        {summary}
        <div class="split">
            <div class="stack">
                {(!job.imported).then_some(log)} {errors_card(errors)} {history_cards(&job, history)}
                <Card title="Script">{script}</Card>
            </div>
            <div class="stack">{details(&job)}{(!job.imported).then(|| files(&job, listing, directory))}</div>
        </div>
        {live}
    };
    Page::new(title(&job), body)
}
