//! The form for a new job, with its script and cost beside it. Either side can be edited.

mod advisor;
mod resources;
mod work;

pub use advisor::Suggestion;
use islands::FormCheck;
use leptos::prelude::*;
use scheduler_bridge::draft::FIELDS;
use scheduler_bridge::site::Site;
use scheduler_bridge::units::GpuSeconds;

use super::saved::open_link;
use crate::data::{Cluster, Preview, Project, SavedJob};
use crate::ui::form::{PostForm, hidden, problem};
use crate::ui::text::{counted, moment};
use crate::ui::{Card, Tone, empty, facts, heading, link, notice, two_lines};
use crate::{Form, Page};

/// More are on the page of saved jobs.
const SAVED_SHOWN: usize = 8;

pub struct JobForm {
    pub form: Form,
    /// Its problems are in the form.
    pub preview: Preview,
    /// The sbatch options that the fields for GPUs, CPUs and memory stand for in this script.
    pub options: [&'static str; 3],
    pub projects: Vec<Project>,
    pub cluster: Cluster,
    /// Some card has a rate, measured or given.
    pub has_rates: bool,
    pub suggestions: Vec<Suggestion>,
}

/// Every problem of the job, also those that stand beside a field, so that all can be mended from one place.
fn outcome(JobForm { form, preview, .. }: &JobForm) -> AnyView {
    let hours = |amount: GpuSeconds| format!("{} GPU-hours", amount.in_hours());
    let tasks = if preview.jobs > 1 { format!(", for {} tasks", preview.jobs) } else { String::new() };
    let mut rows = Vec::new();
    rows.extend(preview.hold_gpu_seconds.map(|hold| {
        (
            "Costs at most",
            two_lines(
                view! {
                    <strong>{hours(hold)}</strong>
                    {tasks}
                },
                "Held now; you pay for the time that it runs.",
            ),
        )
    }));
    rows.extend(match (preview.estimated_start, preview.wait_reason.clone()) {
        (start, Some(why)) => {
            let start = start.map_or("Cannot be foreseen".into(), |at| format!("At about {}", moment(at)));
            Some(("Starts", two_lines(start, format!("{why}."))))
        }
        (start, None) => start.map(|_| ("Starts", "At once".into_any())),
    });
    rows.extend(preview.left_gpu_seconds.map(|left| ("Project has", format!("{} left", hours(left)).into_any())));
    rows.extend(
        (preview.gpu_types.len() > 1 && form.problems.is_empty())
            .then(|| ("Could run on", preview.gpu_types.join(", ").into_any())),
    );
    let of_job =
        form.problems.iter().filter(|problem| !problem.field.starts_with("advisor.") && problem.field != "save_as");
    let mut of_job: Vec<_> = of_job.collect();
    of_job.sort_by_key(|problem| problem.line);
    let problems: Vec<_> = of_job.into_iter().map(|each| notice(Tone::Bad, problem(each))).collect();
    let warnings: Vec<_> = preview.warnings.iter().map(|each| notice(Tone::Warning, problem(each))).collect();
    view! {
        <div class="stack" id="outcome">
            <div class="stack remarks">{problems}{warnings}</div>
            {facts(rows)}
        </div>
    }
    .into_any()
}

pub fn parts(site: &Site, view: JobForm) -> AnyView {
    let form = &view.form;
    let of_presets = site.presets().flat_map(|preset| preset.fields.iter().map(|field| preset.key(field)));
    let names: Vec<_> = FIELDS.into_iter().map(String::from).chain(of_presets).collect();
    let checked = names.iter().map(String::as_str).chain(advisor::CHECKED);
    let synced = names
        .iter()
        .map(String::as_str)
        .chain(["preset", "script", "was"])
        .filter_map(|name| Some((name, form.get(name)?)));
    let values = serde_json::to_string(&synced.collect::<std::collections::BTreeMap<_, _>>()).unwrap_or_default();
    let mut parts = resources::parts(site, &view);
    parts.extend(checked.map(|field| form.errors(field, field)));
    parts.extend([
        outcome(&view),
        advisor::ranking(&view.suggestions),
        view! { <span hidden id="values" data-values=values></span> }.into_any(),
    ]);
    parts.into_any()
}

fn script_card(view: &JobForm) -> AnyView {
    let form = &view.form;
    let (script, outcome) =
        (form.field("script", "Or paste or edit it here").optional().quiet().textarea(12, "code"), outcome(view));
    let upload = form.field("script_file", "Open a script file").optional().input("file", "off");
    let (name, share) = (
        form.field("save_as", "Name").optional().text(),
        form.field("share", "Share it with the job's project").checkbox(),
    );
    let saving = form.problems.iter().any(|problem| problem.field == "save_as");
    view! {
        <Card title="Script and cost">
            {upload}{script} {outcome} <div class="buttons">
                <button class="primary" name="action" value="submit">
                    "Submit job"
                </button>
                <button class="without-script" name="action" value="preview">
                    "Update"
                </button>
            </div> <details open=saving>
                <summary>"Save for later…"</summary>
                <div class="stack">
                    {name}{share}<div class="buttons">
                        <button name="action" value="save">
                            "Save"
                        </button>
                    </div>
                </div>
            </details>
        </Card>
    }
    .into_any()
}

pub fn page(site: &Site, view: JobForm, saved: Vec<SavedJob>) -> Page {
    let head = heading("New job", None, None);
    if view.projects.is_empty() {
        let advice =
            empty("A job is paid for by a project, and you are in none. Ask an admin to add you to one.", None);
        return Page::new(
            "New job",
            view! {
                {head}
                <Card>{advice}</Card>
            },
        );
    }
    let form = &view.form;
    let offers = saved.iter().take(SAVED_SHOWN).map(|saved| view! { <li>{open_link(saved)}</li> }).collect_view();
    let offers = (!saved.is_empty()).then(|| {
        view! {
            <ul class="offers">
                <li class="minor">"Start from"</li>
                {offers}
                <li>{link("/jobs/saved", "All saved jobs")}</li>
            </ul>
        }
    });
    let refused = (form.get("action") == Some("submit") && !form.problems.is_empty()).then(|| {
        notice(
            Tone::Bad,
            format!(
                "The job was not submitted: it has {}, shown below.",
                counted(form.problems.len() as i64, "problem")
            ),
        )
    });
    let notes = (!site.notes.is_empty()).then(|| {
        let notes = site.notes.iter().map(|note| view! { <li>{note.clone()}</li> }).collect_view();
        view! { <ul class="notes minor">{notes}</ul> }
    });
    let (work, resources, script) = (work::fields(site, form), resources::fields(site, &view), script_card(&view));
    let memory = [hidden("was", form.value("was")), hidden("once", form.value("once"))];
    let body = view! {
        {head}
        {refused}
        {offers}
        <PostForm action="/jobs/new" class="job-form" multipart=true>
            // Enter presses a form's first button, which must be neither a fix nor the submission.
            <button hidden name="action" value="preview" data-check=""></button>
            {memory}
            <div class="stack">
                <Card>{work}</Card>
                <Card>{resources}{notes}</Card>
            </div>
            {script}
            <span hidden id="values"></span>
            <FormCheck url="/jobs/check".into() />
        </PostForm>
    };
    Page::new("New job", body)
}
