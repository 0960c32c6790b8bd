//! Who used what: a chart, then a table, then a file.

use leptos::prelude::*;
use scheduler_bridge::units::GpuSeconds;

use crate::Page;
use crate::data::{GroupBy, Project, Usage, UsageGroup};
use crate::ui::allocation::{balances, hours};
use crate::ui::chart::chart;
use crate::ui::table::{Column, filter, query, table};
use crate::ui::{Card, empty, heading};

/// The file has every row.
const ROWS: usize = 50;

pub(super) fn chart_or_hint(usage: &Usage) -> AnyView {
    if usage.groups.is_empty() {
        empty("No use in this period. A job appears here when it ends.", None)
    } else {
        chart(usage)
    }
}

pub(super) fn ranges() -> AnyView {
    filter("Period", "range", &[("30d", "30 days"), ("90d", "90 days"), ("12m", "12 months")])
}

/// The chart and its table. `file` is the address of the same figures as CSV.
pub(super) fn report(usage: &Usage, file: String) -> AnyView {
    if usage.groups.is_empty() {
        return chart_or_hint(usage);
    }
    let by = match usage.by {
        GroupBy::Project => "Project",
        GroupBy::User => "User",
        GroupBy::GpuType => "GPU type",
    };
    let sum = |of: fn(&UsageGroup) -> GpuSeconds| usage.groups.iter().map(of).sum::<GpuSeconds>();
    let (used, charged) = (sum(|group| group.gpu_seconds), sum(|group| group.charged_gpu_seconds));
    let row = |name: AnyView, used, part: GpuSeconds| {
        let share = format!("{:.0}%", 100.0 * part.0 as f64 / charged.0.max(1) as f64);
        vec![name, hours(used), hours(part), share.into_any()]
    };
    let rows = usage.groups.iter().take(ROWS);
    let rows = rows.map(|group| row(group.name.clone().into_any(), group.gpu_seconds, group.charged_gpu_seconds));
    let total = (usage.groups.len() > 1).then(|| row(view! { <strong>"Total"</strong> }.into_any(), used, charged));
    let columns = [Column::Text(by), Column::Number("GPU-hours"), Column::Number("Charged"), Column::Number("Share")];
    let cut = if usage.groups.len() > ROWS {
        format!("The largest {ROWS} are listed; the file has all. ")
    } else {
        String::new()
    };
    view! {
        {chart(usage)}
        <div class="compact">{table(&columns, rows.chain(total))}</div>
        <footer>
            <p class="minor">
                {format!("{cut}Charged is GPU-hours times each card's price. Days are those of {}.", usage.timezone)}
            </p>
            <a class="button" href=file>
                "Download CSV"
            </a>
        </footer>
    }
    .into_any()
}

pub fn page(usage: Usage, projects: Vec<Project>, whose: &'static str) -> Page {
    let body = view! {
        {heading("Usage", Some(whose.into()), None)}
        {(!projects.is_empty())
            .then(|| view! { <Card title="Your projects’ GPU-hours">{balances(&projects)}</Card> })}
        <div class="filters">
            {ranges()}
            {filter("Group by", "by", &[("project", "By project"), ("user", "By user"), ("gpu_type", "By GPU type")])}
        </div>
        <Card>{report(&usage, format!("/usage.csv{}", query()))}</Card>
    };
    Page::new("Usage", body)
}
