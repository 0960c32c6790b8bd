//! The form for a new job, with its script and cost beside it.

use islands::FormCheck;
use leptos::prelude::*;
use scheduler_bridge::site::Limits;

use super::cluster::describe;
use crate::data::{Cluster, Preview, Project};
use crate::ui::form::{PostForm, hidden};
use crate::ui::{Card, Tone, empty, facts, heading, notice, two_lines};
use crate::{Form, Page};

/// The fields that a check can find fault with.
const CHECKED: [&str; 12] = [
    "name",
    "project",
    "gpu_type",
    "gpus",
    "cpus",
    "memory",
    "time_limit",
    "command",
    "program",
    "arguments",
    "size",
    "seconds",
];

pub struct Choices {
    pub projects: Vec<Project>,
    pub cluster: Cluster,
    pub limits: Limits,
    pub max_upload_mb: u64,
}

fn outcome(form: &Form, preview: Preview) -> AnyView {
    let hours = |amount: scheduler_bridge::units::GpuSeconds| format!("{} GPU-hours", amount.in_hours());
    let mut rows = Vec::new();
    rows.extend(
        preview.hold_gpu_seconds.map(|hold| ("Costs at most", view! { <strong>{hours(hold)}</strong> }.into_any())),
    );
    rows.extend(preview.left_gpu_seconds.map(|left| ("Project has", format!("{} left", hours(left)).into_any())));
    let faulty = form.problems.iter().filter(|problem| !problem.field.is_empty()).count();
    let pointer =
        (faulty > 0).then(|| notice(Tone::Bad, "This job cannot be submitted yet. The marked fields say why."));
    view! {
        <div class="stack" id="outcome">
            <pre class="script" tabindex="0">{preview.script}</pre>
            {facts(rows)}
            {form.general_problems()}
            {pointer}
        </div>
    }
    .into_any()
}

pub fn parts(form: Form, preview: Preview) -> AnyView {
    let mut parts: Vec<_> = CHECKED.iter().map(|field| form.errors(field, field)).collect();
    parts.push(outcome(&form, preview));
    parts.into_any()
}

fn resources(form: &Form, Choices { projects, cluster, limits, .. }: &Choices) -> AnyView {
    let projects = projects.iter().map(|project| {
        let left =
            project.allocation.as_ref().map(|allocation| format!("{} GPU-hours left", allocation.left.in_hours()));
        (project.name.clone(), format!("{} ({})", project.name, left.unwrap_or_else(|| "no allocation".into())))
    });
    let types = cluster.gpu_types.iter().map(|gpu| {
        let detail = view! { <div>{describe(gpu)}</div><div>{format!("{} of {} free", gpu.free, gpu.total)}</div> };
        (gpu.name.clone(), two_lines(gpu.name.clone(), detail))
    });
    let any =
        (cluster.gpu_types.len() > 1).then(|| (String::new(), two_lines("Any", "The cheapest type that is free")));
    view! {
        <div class="pair">
            {form.field("project", "Project").select(projects)}
            {form.field("name", "Job name (optional)").optional().text()}
        </div>
        {form.field("gpu_type", "GPU type").cards(types.chain(any).collect())}
        <div class="pair">
            {form.field("gpus", "GPUs").input("number", "off")}
            {form.field("cpus", "CPUs").input("number", "off")}
            {form.field("memory", "Memory").optional().hint(format!("Such as 16G. Left empty: {} per CPU.", limits.memory_per_cpu_mb)).text()}
            {form.field("time_limit", "Time limit").optional().hint(format!("Such as 30m, 2h or 1d 12h. At most {}.", limits.max_minutes)).text()}
        </div>
    }
    .into_any()
}

/// The style sheet shows only the group of the chosen kind, with no script.
fn work(form: &Form, max_upload_mb: u64) -> AnyView {
    let kinds = [
        ("command", "Command", "Shell commands"),
        ("program", "My program", "Upload a compiled file"),
        ("matmul", "Matrix benchmark", "Built in, and checks itself"),
    ];
    let kinds = kinds.map(|(value, name, detail)| (value.to_string(), two_lines(name, detail)));
    let upload = match form.value("uploaded").rsplit_once('/') {
        Some((_, name)) => format!("{name} is uploaded. Choose a file only to replace it."),
        None => format!("A Linux executable, such as one built by nvcc, or a script. At most {max_upload_mb} MiB."),
    };
    let folder = "Runs in a new folder in your home, with no network. You can download what it writes there.";
    view! {
        {form.field("kind", "What to run").cards(kinds.into())}
        <div class="for-command">{form.field("command", "Command").optional().hint(folder).textarea(6, "code")}</div>
        <div class="for-program stack">
            {hidden("uploaded", form.value("uploaded"))}
            {form.field("program", "Program").optional().hint(upload).input("file", "off")}
            {form.field("arguments", "Arguments (optional)").optional().hint("Put quotes around one that holds a space.").text()}
        </div>
        <div class="for-matmul trio">
            {form.field("size", "Rows and columns").optional().input("number", "off")}
            {form.field("precision", "Precision").select([("f32", "Single (f32)"), ("f64", "Double (f64)")])}
            {form.field("seconds", "Seconds to run").optional().input("number", "off")}
        </div>
    }
    .into_any()
}

pub fn page(form: Form, choices: Choices, preview: Preview) -> Page {
    let head = heading("New job", None, None);
    if choices.projects.is_empty() {
        let advice =
            empty("A job is paid for by a project, and you are in none. Ask an admin to add you to one.", None);
        return Page::new("New job", view! { {head}<Card>{advice}</Card> });
    }
    let (resources, work) = (resources(&form, &choices), work(&form, choices.max_upload_mb));
    let body = view! {
        {head}
        <PostForm action="/jobs/new" class="job-form" multipart=true>
            <div class="stack"><Card>{resources}</Card><Card>{work}</Card></div>
            <Card title="Script and cost">
                {outcome(&form, preview)}
                <p class="minor">"The most that it can cost is held while it waits and runs. You pay for the time that it really runs."</p>
                <div class="buttons">
                    <button class="primary" name="action" value="submit">"Submit job"</button>
                    <button class="without-script" name="action" value="preview">"Update the script"</button>
                </div>
            </Card>
            <FormCheck url="/jobs/check".into() />
        </PostForm>
    };
    Page::new("New job", body)
}
