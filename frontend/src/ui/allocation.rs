//! An allocation at a glance: used, held and left.

use leptos::prelude::*;
use scheduler_bridge::problem::listed;
use scheduler_bridge::units::GpuSeconds;

use super::text::{date, last_day};
use super::{button, empty, link, two_lines};
use crate::data::{Allocation, Project, Role};

/// A bar in which each part is a class and its amount. Widths are attributes, since the CSP forbids inline styles.
pub fn meter(parts: &[(&'static str, f64)], whole: f64) -> AnyView {
    let whole = whole.max(parts.iter().map(|part| part.1).sum()).max(f64::MIN_POSITIVE);
    let mut start = 0.0;
    let bars = parts.iter().map(|(class, amount)| {
        let (x, width) = (start, 100.0 * amount / whole);
        start += width;
        view! { <rect class=*class x=format!("{x:.2}%") width=format!("{width:.2}%") height="100%" /> }
    });
    view! {
        <svg class="meter" aria-hidden="true">
            {bars.collect_view()}
        </svg>
    }
    .into_any()
}

pub fn spending(allocation: &Allocation) -> AnyView {
    meter(&[("used", allocation.used.hours()), ("held", allocation.held.hours())], allocation.granted.hours())
}

pub fn hours(amount: GpuSeconds) -> AnyView {
    amount.in_hours().into_any()
}

/// What was charged, with the time on the cards for which it was, if that differs.
pub fn charged(charged: GpuSeconds, raw: GpuSeconds) -> AnyView {
    two_lines(hours(charged), (raw != charged).then(|| format!("{} on cards", raw.in_hours())))
}

pub fn balance(project: &Project) -> AnyView {
    let Some(allocation) = &project.allocation else {
        let ask = (project.role == Some(Role::Lead))
            .then(|| button(format!("/requests/new/renewal?project={}", project.name), "Ask for a renewal"));
        return empty("No allocation is in force, so no job can be submitted. A lead can ask for one.", ask);
    };
    let figure = |class: &'static str, label: &'static str, amount| {
        view! {
            <div class=class>
                <dt>{label}</dt>
                <dd>{hours(amount)}</dd>
            </div>
        }
    };
    let (granted, end) = (allocation.granted.in_hours(), last_day(allocation.ends_at));
    let outlook = match project.runs_out_at {
        _ if allocation.left.0 <= 0 => " Nothing is left for new jobs.".into(),
        Some(at) => format!(" At the recent pace, they last until {}.", date(at)),
        None => String::new(),
    };
    let types =
        (!allocation.gpu_types.is_empty()).then(|| format!(" For {} only.", listed(&allocation.gpu_types, "and")));
    let cap = allocation.member_cap.map(|cap| match project.role {
        Some(_) => format!(
            " Each member may use {}, and you have {} of that left.",
            cap.in_hours(),
            (cap - allocation.own).in_hours()
        ),
        None => format!(" Each member may use {}.", cap.in_hours()),
    });
    let terms = [types, cap].into_iter().flatten().collect::<String>();
    view! {
        <dl class="figures">
            {figure("left", "Left", allocation.left)} {figure("used", "Used", allocation.used)}
            {figure("held", "Held", allocation.held)} {figure("raw", "Used, on the cards", allocation.raw)}
        </dl>
        {spending(allocation)}
        <p class="minor">{format!("Of {granted} GPU-hours, valid until {end}.{outlook}{terms}")}</p>
    }
    .into_any()
}

pub fn project_link(name: &str) -> AnyView {
    link(format!("/projects/{name}"), name)
}

/// The balance of each project, under its name.
pub fn balances(projects: &[Project]) -> AnyView {
    let each = projects.iter().map(|project| {
        view! {
            <div class="balance">
                <h3>{project_link(&project.name)}</h3>
                {balance(project)}
            </div>
        }
    });
    view! { <div class="balances">{each.collect_view()}</div> }.into_any()
}
