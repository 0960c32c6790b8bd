//! Who used what: a chart, then a table, then a file. Every figure leads to its jobs.

use leptos::prelude::*;
use scheduler_bridge::units::{GpuSeconds, grouped};

use crate::data::{Amounts, Dimension, Facts, Group, Project, Report, Usage, day};
use crate::ui::allocation::{balances, hours};
use crate::ui::chart::{Unit, chart, losses, ranking};
use crate::ui::filters::{Choices, downloads, fields, jobs_of, kept};
use crate::ui::form::press;
use crate::ui::table::{Column, filter, filter_without, pager, table};
use crate::ui::text::duration;
use crate::ui::{Card, card, empty, folded, group, heading, link, quiet};
use crate::{Form, Page};

const MEASURES: [(&str, &str); 6] = [
    ("charged", "GPU-hours charged"),
    ("gpu_hours", "GPU-hours on the cards"),
    ("cpu_hours", "CPU-hours"),
    ("jobs", "Jobs"),
    ("lost", "GPU-hours lost"),
    ("energy", "Energy"),
];

pub(super) fn chart_or_hint(usage: &Usage) -> AnyView {
    if usage.group_count == 0 {
        empty("No use in this period. A job counts from when it starts.", None)
    } else {
        chart(usage)
    }
}

pub(super) fn ranges() -> AnyView {
    filter_without("Period", "range", &[("30d", "30 days"), ("90d", "90 days"), ("12m", "12 months")], &["from", "to"])
}

/// The report's jobs that also pass `more`.
fn jobs(usage: &Usage, more: Facts) -> String {
    jobs_of(usage.filters.iter().cloned().chain(usage.range.fields()).chain(more))
}

fn share(part: f64) -> String {
    format!("{:.*}%", usize::from(part < 0.095), 100.0 * part)
}

fn wait(amounts: &Amounts) -> String {
    amounts.mean_wait_seconds().map_or("–".into(), duration)
}

fn energy(amounts: &Amounts) -> String {
    format!("{:.1} kWh", amounts.energy_joules as f64 / 3.6e6)
}

/// `total` is that of all groups. With `href`, a row's name is a link.
pub(super) fn figures(
    by: Dimension,
    groups: &[Group],
    total: &Amounts,
    href: impl Fn(&str) -> Option<String>,
) -> AnyView {
    let (measured, powered) = (total.measured_gpu_seconds > 0, total.energy_joules > 0);
    let row = |name: AnyView, amounts: &Amounts| {
        let [raw, charged, cpu] = [amounts.gpu_seconds, amounts.charged_gpu_seconds, amounts.cpu_seconds]
            .map(|amount| hours(GpuSeconds(amount)));
        let part = share(amounts.charged_gpu_seconds as f64 / total.charged_gpu_seconds.max(1) as f64);
        let sensors =
            [measured.then(|| amounts.efficiency().map_or("–".into(), share)), powered.then(|| energy(amounts))];
        let words =
            [grouped(amounts.jobs.unsigned_abs()), wait(amounts)].into_iter().chain(sensors.into_iter().flatten());
        [name, raw, charged, part.into_any(), cpu].into_iter().chain(words.map(IntoAny::into_any)).collect()
    };
    let rows = groups.iter().map(|Group { name, amounts }| {
        row(href(name).map_or_else(|| name.clone().into_any(), |href| link(href, name)), amounts)
    });
    let sum = (groups.len() > 1 || groups.iter().any(|group| group.amounts != *total))
        .then(|| row(view! { <strong>"Total"</strong> }.into_any(), total));
    let sensors = [measured.then_some("Efficiency"), powered.then_some("Energy")].into_iter().flatten();
    let numbers = ["GPU-hours", "Charged", "% of charged", "CPU-hours", "Jobs", "Mean wait"]
        .into_iter()
        .chain(sensors)
        .map(Column::Number);
    view! {
        <div class="compact sums">
            {table(&Vec::from_iter([Column::Text(by.title())].into_iter().chain(numbers)), rows.chain(sum))}
        </div>
    }
    .into_any()
}

/// The chart, its table, and the same as files.
pub(super) fn breakdown(usage: &Usage) -> AnyView {
    if usage.group_count == 0 {
        return chart_or_hint(usage);
    }
    let table =
        figures(usage.by, &usage.groups, &usage.total, |name| Some(jobs(usage, vec![(usage.by.key(), name.into())])));
    let end = usage.skipped + usage.groups.len();
    let shown = (usage.groups.len() < usage.group_count)
        .then(|| format!("Rows {} to {end} of {}. ", usage.skipped + 1, grouped(usage.group_count as u64)));
    let note = format!(
        "{}Charged is GPU-hours times each card's price. Days are those of {}.",
        shown.unwrap_or_default(),
        usage.timezone
    );
    let by = ("by", format!("{},{}", usage.by.key(), usage.per.key()));
    let file = usage.filters.iter().cloned().chain(usage.range.fields()).chain([by]).collect();
    view! {
        {chart(usage)}
        {table}
        <p class="minor">{note}</p>
        <footer>{downloads("/usage", Some(file))}{pager((end < usage.group_count).then(|| end.to_string()))}</footer>
    }
    .into_any()
}

fn headline(Report { usage, capacity, .. }: &Report) -> AnyView {
    let (total, whole) = (&usage.total, |seconds: i64| match seconds {
        ..3_600_000 => GpuSeconds(seconds).in_hours(),
        _ => grouped((seconds.unsigned_abs() + 1800) / 3600),
    });
    let figures = [
        ("GPU-hours", Some(whole(total.gpu_seconds))),
        ("Charged", Some(whole(total.charged_gpu_seconds))),
        ("CPU-hours", Some(whole(total.cpu_seconds))),
        ("Jobs", Some(grouped(total.jobs.unsigned_abs()))),
        ("Mean wait", Some(wait(total))),
        ("Of capacity", (*capacity > 0).then(|| share(total.gpu_seconds as f64 / *capacity as f64))),
        ("Efficiency", total.efficiency().map(share)),
        ("Energy", (total.energy_joules > 0).then(|| energy(total))),
    ];
    let figures = figures.into_iter().filter_map(|(term, value)| {
        Some(view! {
            <div>
                <dt>{term}</dt>
                <dd>{link(jobs(usage, Vec::new()), value?)}</dd>
            </div>
        })
    });
    view! { <dl class="figures plain">{figures.collect_view()}</dl> }.into_any()
}

fn details(Report { usage, top_users, gpu_types, .. }: &Report) -> AnyView {
    let of = |group: &Group| usage.measure.of(&group.amounts);
    let unit = Unit::of(usage.measure, top_users.first().map_or(0, of));
    let row = |by: Dimension, group: &Group, amount, words| {
        (group.name.clone(), jobs(usage, vec![(by.key(), group.name.clone())]), amount, words)
    };
    let users = top_users.iter().map(|user| row(Dimension::User, user, of(user), unit.show(of(user)))).collect();
    let waits = gpu_types
        .iter()
        .filter_map(|gpu| Some(row(Dimension::GpuType, gpu, gpu.amounts.mean_wait_seconds()?, wait(&gpu.amounts))));
    let mut waits = Vec::from_iter(waits);
    waits.sort_by_key(|row| -row.2);
    let aside = |words: &str| Some(view! { <span class="minor">{words.to_owned()}</span> }.into_any());
    let lost = if usage.total.lost_gpu_seconds > 0 {
        losses(usage)
    } else {
        quiet("No job failed, and no card was measured as idle.")
    };
    let failed = link(jobs(usage, vec![("state", "any_run_failed".into())]), "Failed jobs");
    let waits = if waits.is_empty() { quiet("No job started in this period.") } else { ranking(waits) };
    let halves = [
        card("Top users", aside(unit.name), [ranking(users)]),
        card("Waits by GPU type", aside("Mean, from submission to start"), [waits]),
    ];
    vec![group("halves", halves), card("Hours lost", Some(failed), [lost])].into_any()
}

/// There is no `report` if the form has problems.
pub fn page(report: Option<Report>, projects: Vec<Project>, choices: Choices, whose: &'static str, form: Form) -> Page {
    let dimensions = Dimension::ALL.into_iter().filter(|by| {
        (*by as usize).checked_sub(3).is_none_or(|at| !choices[at + 1].is_empty()) || form.text("by") == by.key()
    });
    let dimensions = Vec::from_iter(dimensions.map(|by| (by.key(), by.title())));
    let grains = [("", "Automatic"), ("day", "Day"), ("week", "Week"), ("month", "Month")];
    let shape =
        [form.field("per", "Per").select(grains), form.field("measure", "Chart").select(MEASURES), press("Show", "")];
    let inputs =
        Vec::from_iter(fields(&form, choices, true).into_iter().chain(kept(&form, &["range", "by"])).chain(shape));
    let open =
        form.values.iter().any(|(name, value)| !value.is_empty() && !["range", "by", "after"].contains(&name.as_str()));
    let more = folded(
        "Choose days, filters and what to chart",
        open,
        view! { <form class="inline wide">{inputs}</form> }.into_any(),
    );
    let days =
        report.as_ref().map(|report| format!(" {} to {}.", day(report.usage.range.from), day(report.usage.range.to)));
    let parts = report.map(|report| {
        let used = report.usage.group_count > 0;
        let (head, main) = (used.then(|| headline(&report)), breakdown(&report.usage));
        view! {
            <Card>{head}{main}</Card>
            {used.then(|| details(&report))}
        }
    });
    let body = view! {
        {heading("Usage", Some(format!("{whose}{}", days.unwrap_or_default())), None)}
        <div class="filters">{ranges()}{filter("Group by", "by", &dimensions)}</div>
        {form.problems_and_those_of(&["by"])}
        <Card>{more}</Card>
        {parts}
        {(!projects.is_empty())
            .then(|| view! { <Card title="Your projects’ GPU-hours">{balances(&projects)}</Card> })}
    };
    Page::new("Usage", body)
}
