//! The help page. Its hardware, limits and examples come from the site's rules, so they are never out of date.

use leptos::prelude::*;
use scheduler_bridge::rules::Needs;
use scheduler_bridge::site::Site;
use scheduler_bridge::units::{Minutes, grouped};

use crate::Page;
use crate::ui::table::{Column, table};
use crate::ui::text::{counted, memory};
use crate::ui::{action, button, card, group, heading, link, quiet, text_facts, two_lines};

fn length(limit: Minutes) -> String {
    if limit < Needs::LONGEST { limit.to_string() } else { "None".into() }
}

fn code(text: String) -> AnyView {
    view! { <pre class="script" tabindex="0">{text}</pre> }.into_any()
}

fn first_steps(site: &Site) -> AnyView {
    let steps = [
        (link("/projects", "Join or request a project"), ". Its GPU-hours pay for your jobs."),
        (link("/files", "Upload your code and data"), ". A requirements.txt there can build your Python environment."),
        (link("/jobs/new", "Fill in the job form"), ". It says what the job costs, when it starts, and what to mend."),
        (link("/jobs", "Follow the job"), ". Its page has the log, the files that it wrote, and why it waits."),
    ];
    let cost = "A job holds GPUs × time limit × price while it waits and runs, and is charged for the time that it really ran.";
    let steps = view! { <ol class="notes steps">{steps.map(|step| view! { <li>{step}</li> })}</ol> };
    let notes = site.notes.iter().map(|note| view! { <p>{note.clone()}</p> }.into_any());
    card("First steps", None, [steps.into_any(), quiet(cost)].into_iter().chain(notes))
}

fn hardware(site: &Site) -> AnyView {
    let rows = site.nodes.iter().map(|nodes| {
        let cards = nodes.gpus.iter().map(|(name, count)| {
            let gpu = site.gpus.get(name).cloned().unwrap_or_default();
            let size = nodes.gpu_memory_gb.or(gpu.memory_gb).map(|size| format!("{size} GB, "));
            let longest = gpu.max_time.map(|limit| format!(", up to {limit}"));
            two_lines(
                format!("{count} × {name}"),
                format!("{}price {}{}", size.unwrap_or_default(), gpu.price, longest.unwrap_or_default()),
            )
        });
        let ratio = nodes.max_cpus_per_gpu.map(|most| format!("up to {most} a GPU"));
        let about = [counted(nodes.names.all.len() as i64, "node")]
            .into_iter()
            .chain(nodes.partitions.clone())
            .chain(nodes.by_name_only.then(|| "by --nodelist only".into()));
        vec![
            two_lines(nodes.names.pattern.clone(), Vec::from_iter(about).join(", ")),
            if nodes.gpus.is_empty() { "None".into_any() } else { cards.collect_view().into_any() },
            two_lines(nodes.cpus.to_string(), ratio),
            memory(nodes.memory).into_any(),
        ]
    });
    let columns =
        [Column::Text("Nodes"), Column::Text("GPUs on each"), Column::Number("CPUs"), Column::Number("Memory")];
    card("Hardware", Some(link("/cluster", "What is free")), [table(&columns, rows)])
}

fn longest_time(site: &Site) -> String {
    let most = site.limits.max_time;
    let others = site.partitions.values().map(|each| each.max_time).chain(site.qos.values().map(|each| each.max_time));
    let mut others = others.chain(site.gpus.values().map(|gpu| gpu.max_time)).flatten();
    let by_hours = site.qos.values().any(|each| each.max_gpu_hours.is_some());
    match by_hours || others.any(|limit| limit < most.min(Needs::LONGEST)) {
        true if most < Needs::LONGEST => format!("{most}, or less by GPU, partition or QoS"),
        true => "By GPU, partition or QoS".into(),
        false => length(most),
    }
}

fn limits(site: &Site) -> AnyView {
    let (limits, own) = (&site.limits, (!site.is_slurm()).then_some(&site.executor));
    let all = [
        ("Default time", Some(length(limits.default_time))),
        ("Longest time", Some(longest_time(site))),
        ("Default memory", Some(format!("{} a CPU", memory(limits.memory_per_cpu)))),
        ("Your jobs at once", Some(grouped(limits.jobs_per_user.into()))),
        ("Of those, running", limits.running_jobs_per_user.map(|most| grouped(most.into()))),
        ("Highest array index", Some(grouped(limits.max_array_index.into()))),
        ("Your home", own.map(|own| memory(own.home_quota))),
        ("A project's folder", own.map(|own| memory(own.project_quota))),
        ("A job's /tmp", own.map(|own| memory(own.scratch_quota))),
        ("A job's log", own.map(|own| memory(own.max_log))),
    ];
    let all = text_facts(all.into_iter().filter_map(|(term, value)| Some((term, value?))).collect());
    card("Limits", Some(link("/requests/new/limit", "Ask for more")), [all])
}

/// The partitions and the QoS, each with the limits that it has.
fn classes(site: &Site) -> Option<AnyView> {
    let row = |option: &str, name: &String, default: bool, terms: Vec<Option<String>>| {
        let terms = terms
            .into_iter()
            .flatten()
            .reduce(|all, next| format!("{all}; {next}"))
            .unwrap_or("No limits of its own".into());
        vec![
            two_lines(
                view! { <code class="whole">{format!("--{option}={name}")}</code> },
                default.then_some("the default"),
            ),
            terms.into_any(),
        ]
    };
    let longest =
        |limit: Option<Minutes>| limit.filter(|limit| *limit < Needs::LONGEST).map(|limit| format!("{limit} a job"));
    let partitions = site.partitions.iter().map(|(name, each)| {
        row(
            "partition",
            name,
            each.default,
            vec![longest(each.max_time), each.gpu_jobs_only.then(|| "GPU jobs only".into())],
        )
    });
    let qos = site.qos.iter().map(|(name, each)| {
        let most = |limit: Option<u32>, noun, whose| limit.map(|limit| format!("{} {whose}", counted(limit, noun)));
        let terms = vec![
            longest(each.max_time),
            most(each.max_gpu_hours, "GPU-hour", "a job"),
            most(each.max_gpus, "GPU", "a job"),
            most(each.max_cpus, "CPU", "a job"),
            each.max_memory.map(|size| format!("{} a job", memory(size))),
            most(each.running_gpus_per_user, "GPU", "running for a user"),
            most(each.jobs_per_user, "job", "for a user"),
            each.projects.as_ref().map(|_| "for some projects only".into()),
        ];
        row("qos", name, each.default, terms)
    });
    let rows = Vec::from_iter(partitions.chain(qos));
    (!rows.is_empty()).then(|| card("Partitions and QoS", None, [table(&["Option", "Limits"].map(Column::Text), rows)]))
}

fn examples(site: &Site) -> AnyView {
    let example = |(title, script): (String, String)| {
        let href = format!("/jobs/new?{}", serde_urlencoded::to_string([("script", &script)]).unwrap_or_default());
        group(
            "stack",
            [view! { <h3>{title}</h3> }.into_any(), code(script), group("buttons", [button(href, "Open in the form")])],
        )
    };
    card("Example scripts", None, [group("halves examples", site.examples().into_iter().map(example))])
}

pub fn page(site: &Site, base_url: &str) -> Page {
    let commands = format!(
        "gpuport login {base_url} --user {}\ngpuport cp -r project :\ngpuport sbatch --chdir project job.sh\ngpuport squeue --me",
        crate::frame::username()
    );
    let own = card(
        "From your own computer",
        Some(link("/api", "The API")),
        [
            quiet(
                "The gpuport program has Slurm's commands, on Linux. It is the one that runs this portal; an admin can give you a copy.",
            ),
            code(commands),
        ],
    );
    let main = group("stack", [first_steps(site), hardware(site), classes(site).into_any(), examples(site), own]);
    Page::of(
        "Help",
        [
            heading("Help", None, Some(action("/jobs/new", "New job"))),
            group("split", [main, group("stack", [limits(site)])]),
        ],
    )
}
