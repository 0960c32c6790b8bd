//! One project at a glance: its GPU-hours, its open requests and its use.

use leptos::prelude::*;

use super::usage::{breakdown, ranges};
use crate::Page;
use crate::data::{BurnDown, Project, Request, Role, Usage};
use crate::frame::is_admin;
use crate::ui::allocation::balance;
use crate::ui::burn_down::burn_down;
use crate::ui::requests::request_table;
use crate::ui::{action, button, card, group, heading, tabs};

pub(super) fn project_heading(project: &Project) -> AnyView {
    let name = &project.name;
    let submit = project.role.map(|_| action(format!("/jobs/new?project={name}"), "New job"));
    let sections = [("", "Overview"), ("/members", "Members"), ("/allocations", "Allocations")];
    let statement = (is_admin() || project.is_managed()).then_some(("/statement", "Statement"));
    let sections = Vec::from_iter(
        sections.into_iter().chain(statement).map(|(path, label)| (format!("/projects/{name}{path}"), label)),
    );
    vec![heading(name.clone(), Some(project.title.clone()), submit), tabs("Project", &sections)].into_any()
}

/// For a lead.
pub(super) fn asking_for_hours(project: &Project) -> Option<AnyView> {
    let ask = |kind, label| button(format!("/requests/new/{kind}?project={}", project.name), label);
    let top_up = project.allocation.as_ref().map(|_| ask("top_up", "Ask for a top-up"));
    (project.role == Some(Role::Lead))
        .then(|| group("buttons", top_up.into_iter().chain([ask("renewal", "Ask for a renewal")])))
}

pub fn page(project: Project, usage: Usage, course: Option<BurnDown>, open: Vec<Request>) -> Page {
    let whose = if is_admin() || project.is_managed() { "Use by member" } else { "Your use" };
    let course =
        project.allocation.as_ref().zip(course).map(|(allocation, course)| burn_down(&project, allocation, &course));
    let parts = [
        project_heading(&project),
        card(
            "GPU-hours",
            asking_for_hours(&project).filter(|_| project.allocation.is_some()),
            [balance(&project), course.into_any()],
        ),
        (!open.is_empty()).then(|| card("Requests and exceptions", None, [request_table(&open)])).into_any(),
        card(whose, Some(ranges()), [breakdown(&usage)]),
    ];
    Page::of(project.name, parts)
}
