//! Where admins measure cards, and compare them with each other and with earlier days.

use kernels::Rate;
use kernels::benchmark::{Measured, Sample};
use leptos::prelude::*;
use scheduler_bridge::site::Site;
use scheduler_bridge::units::grouped;

use super::inbox::admin_heading;
use crate::data::{Benchmark, Paged};
use crate::frame::frame;
use crate::ui::chart::{Bar, bars};
use crate::ui::form::submit;
use crate::ui::table::{Column, filter, pager, table};
use crate::ui::text::{moment, when};
use crate::ui::{card, empty, group, link, quiet, two_lines};
use crate::{Form, Page};

const RATES: [&str; 4] = ["f32", "f64", "memory", "training"];

fn chosen(key: &str) -> Option<String> {
    frame().query.iter().find(|(name, _)| name == key).map(|(_, value)| value.clone())
}

fn billions(measured: &Measured, rate: Rate) -> Option<f64> {
    measured.rates.get(&rate).map(|rate| rate / 1e9)
}

fn figure(value: f64) -> String {
    if value < 100.0 { format!("{value:.1}") } else { grouped(value.round() as u64) }
}

fn place(run: &Benchmark, on_gpu: bool) -> String {
    let card = run.card.filter(|_| on_gpu).map(|card| format!(", GPU {card}"));
    run.node.clone().unwrap_or_default() + &card.unwrap_or_default()
}

fn comparison(runs: &[(&Benchmark, &Measured)], on_gpu: bool) -> AnyView {
    let rate = Rate::ALL[RATES.iter().position(|key| chosen("rate").is_some_and(|rate| rate == *key)).unwrap_or(0)];
    let bar = |(run, measured): &(&Benchmark, &Measured)| {
        let (amount, at) = (billions(measured, rate)?, run.ended_at?);
        let lines = vec![format!("{} {}", figure(amount), rate.title().1), place(run, on_gpu), moment(at)];
        let series = if on_gpu { run.gpu_type.clone() } else { run.node.clone() }.unwrap_or_default();
        Some(Bar {
            amount,
            series,
            label: at.with_timezone(&frame().zone).format("%-d %b %H:%M").to_string(),
            href: format!("/jobs/{}", run.job),
            lines,
        })
    };
    let choices = Vec::from_iter(RATES.into_iter().zip(Rate::ALL.map(|rate| rate.title().0)));
    let caption = format!("{}, in {}, for each run", rate.title().0, rate.title().1);
    group(
        "stack",
        [
            group("filters start", [filter("Measurement", "rate", &choices)]),
            bars(caption, runs.iter().rev().filter_map(bar).collect()),
        ],
    )
}

fn runs_table(runs: &[(&Benchmark, &Measured)], on_gpu: bool) -> AnyView {
    let row = |(run, measured): &(&Benchmark, &Measured)| {
        let peak = |of: fn(&Sample) -> Option<f32>, unit| {
            measured.samples.iter().filter_map(of).reduce(f32::max).map(|most| format!("{most:.0}\u{a0}{unit}"))
        };
        let peaks = [peak(|sample| sample.celsius, "°C"), peak(|sample| sample.watts, "W")]
            .into_iter()
            .flatten()
            .reduce(|one, other| format!("{one} · {other}"));
        let rates = Rate::ALL.map(|rate| billions(measured, rate).map(figure));
        let first = [
            link(format!("/jobs/{}", run.job), format!("Job {}", run.job)),
            run.ended_at.map(when).into_any(),
            two_lines(measured.device.clone(), place(run, on_gpu)),
        ];
        first
            .into_iter()
            .chain(rates.into_iter().chain([peaks]).map(|text| text.unwrap_or("–".into()).into_any()))
            .collect()
    };
    let numbers =
        ["f32 GFLOP/s", "f64 GFLOP/s", "Memory GB/s", "Training GFLOP/s", "Most heat and power"].map(Column::Number);
    table(&[&["Run", "Ended", "Device"].map(Column::Text)[..], &numbers].concat(), runs.iter().map(row))
}

fn start(site: &Site, projects: Vec<String>, form: &Form) -> AnyView {
    let types = site.gpus.keys().filter(|name| site.nodes.iter().any(|group| group.gpus.contains_key(*name)));
    let fields = [
        form.field("gpu_type", "Card").select(types.map(|name| (name, name))),
        form.field("project", "Project that pays").select(projects.iter().map(|name| (name, name))),
        form.field("node", "Node (optional)").optional().text(),
        form.field("seconds", "Seconds for each measurement").default(5).input("number", "off"),
    ];
    let parts = [
        form.problems_and_those_of(&["script", "memory", "time_limit", "gpus", "arguments"]),
        group("pair", fields),
        submit("Run the benchmark"),
    ];
    let about = "It is a job with one card. The advisor and --where auto go by each type's latest run.";
    card("Measure a card", None, [quiet(about), form.posting("/admin/benchmarks", "stack", parts)])
}

pub fn page(site: &Site, projects: Vec<String>, Paged { items, next }: Paged<Benchmark>, form: Form) -> Page {
    let has_gpus = items.iter().any(|run| run.outcome.as_ref().is_some_and(|outcome| outcome.gpu.is_some()));
    let on_gpu = has_gpus && chosen("device").is_none();
    let done = items.iter().filter_map(|run| Some((run, run.outcome.as_ref()?)));
    let runs = Vec::from_iter(
        done.filter_map(|(run, outcome)| Some((run, if on_gpu { outcome.gpu.as_ref()? } else { &outcome.cpu }))),
    );
    let waiting = items.iter().filter(|run| run.outcome.is_none()).map(|run| view! { <p class="quiet">{link(format!("/jobs/{}", run.job), format!("Job {}", run.job))}" is under way."</p> });
    let results = match runs.is_empty() {
        true => vec![empty("No card has been measured yet. Run the benchmark below.", None)],
        false => vec![comparison(&runs, on_gpu), runs_table(&runs, on_gpu)],
    };
    let devices = has_gpus.then(|| filter("Device", "device", &[("gpu", "GPUs"), ("cpu", "CPUs")]));
    let results = card(
        "Measured rates",
        devices,
        results.into_iter().chain([waiting.collect_view().into_any(), pager(next).into_any()]),
    );
    Page::of("Benchmarks", [admin_heading(None), results, start(site, projects, &form)])
}
