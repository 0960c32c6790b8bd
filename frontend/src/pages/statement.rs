//! A project's month, for printing.

use chrono::Days;
use leptos::prelude::*;
use scheduler_bridge::units::GpuSeconds;

use super::allocations::{ledger, list};
use super::usage::figures;
use crate::Page;
use crate::data::{Dimension, Group, Statement, day};
use crate::frame::frame;
use crate::ui::filters::{downloads, jobs_of};
use crate::ui::text::{counted, date};
use crate::ui::{button, card, empty, group, heading, quiet};

pub fn page(statement: Statement) -> Page {
    let Statement { project, title, month, timezone, total, members, gpu_types, allocations, adjustments } = statement;
    let (name, today) =
        (format!("Statement for {}", month.from.format("%B %Y")), frame().now.with_timezone(&timezone).date_naive());
    let other = |day: chrono::NaiveDate, label| button(format!("?month={}", day.format("%Y-%m")), label);
    let later = (month.to < today).then(|| other(month.to + Days::new(1), "Later"));
    let buttons =
        [button(format!("/projects/{project}"), "Back to the project"), other(month.from - Days::new(1), "Earlier")];
    let site = frame().site_name.clone().map(|site| format!(", at {site}")).unwrap_or_default();
    let head = heading(
        name.clone(),
        Some(format!("{project}: {title}{site}")),
        Some(group("buttons", buttons.into_iter().chain(later))),
    );
    let filters = || month.fields().into_iter().chain([("project", project.clone())]);
    let table = |by: Dimension, groups: &[Group]| {
        figures(by, groups, &total, |name| Some(jobs_of(filters().chain([(by.key(), name.into())]))))
    };
    let [charged, raw] = [total.charged_gpu_seconds, total.gpu_seconds].map(|amount| GpuSeconds(amount).in_hours());
    let summary = format!(
        "{charged} GPU-hours were charged, for {raw} hours on the cards. {} started.",
        counted(total.jobs, "job")
    );
    let note = format!(
        "{} to {}, in {timezone}. A job that ran beyond these days counts in part. Refunds are taken off. {}{}Drawn up on {}.",
        day(month.from),
        day(month.to),
        if month.to >= today { "The month is not over. " } else { "" },
        if total.simulated_gpu_seconds > 0 { "It takes in simulated GPUs. " } else { "" },
        date(frame().now)
    );
    let files = downloads("/usage", Some(filters().chain([("by", "user,gpu_type".into())]).collect()));
    let used = match members.is_empty() {
        true => vec![card("Use", None, [empty("The project ran no job in this month.", None)])],
        false => vec![
            card("Summary", Some(files), [view! { <p>{summary}</p> }.into_any()]),
            card("By member", None, [table(Dimension::User, &members)]),
            card("By GPU type", None, [table(Dimension::GpuType, &gpu_types)]),
        ],
    };
    let allocations =
        (!allocations.is_empty()).then(|| card("Allocations, as they stand now", None, [list(&allocations)]));
    let adjustments =
        (!adjustments.is_empty()).then(|| card("Grants and refunds in this month", None, [ledger(adjustments)]));
    Page::of(
        format!("{name}: {project}"),
        [head].into_iter().chain(used).chain(allocations).chain(adjustments).chain([quiet(note)]).collect::<Vec<_>>(),
    )
}
