//! The list of projects, and the form for a new one.

use chrono::Months;
use leptos::prelude::*;

use crate::data::{Paged, Project, Role, Time};
use crate::frame::{frame, is_admin};
use crate::ui::allocation::{hours, project_link, spending};
use crate::ui::form::{PostForm, submit};
use crate::ui::table::{Column, pager, table};
use crate::ui::text::last_day;
use crate::ui::{Card, Panel, action, empty, heading, two_lines};
use crate::{Form, Page};

pub(super) const ROLES: [(&str, &str); 2] = [("member", "Member"), ("lead", "Lead")];

pub(super) fn role_name(role: Role) -> &'static str {
    ROLES[usize::from(role == Role::Lead)].1
}

/// The day a year after `start`, for a date field.
pub(super) fn a_year_after(start: Time) -> String {
    (start.with_timezone(&frame().site_zone).date_naive() + Months::new(12)).to_string()
}

pub fn list(projects: Paged<Project>) -> Page {
    let row = |project: &Project| {
        let mut cells = vec![two_lines(project_link(&project.name), project.title.clone())];
        cells.extend(match &project.allocation {
            Some(now) => [
                two_lines(spending(now), format!("Until {}", last_day(now.ends_at))),
                hours(now.used),
                hours(now.held),
                hours(now.left),
            ],
            None => ["None in force", "–", "–", "–"].map(IntoAny::into_any),
        });
        cells
    };
    let columns = [
        Column::Text("Project"),
        Column::Text("Allocation"),
        Column::Number("Used"),
        Column::Number("Held"),
        Column::Number("Left"),
    ];
    let list = match projects.items.as_slice() {
        [] => empty("You are in no project yet. Ask an admin to add you to one.", None),
        projects => table(&columns, projects.iter().map(row)),
    };
    let body = view! {
        {heading(
            "Projects",
            Some("Amounts are in GPU-hours.".into()),
            is_admin().then(|| action("/admin/projects/new", "New project")),
        )}
        <Card>{list}{pager(projects.next)}</Card>
    };
    Page::new("Projects", body)
}

pub fn new(form: Form) -> Page {
    let body = view! {
        <Panel title="New project">
            <PostForm action="/admin/projects/new" class="stack">
                {form.general_problems()}
                {form
                    .field("name", "Short name")
                    .hint("Jobs give it as --account. Letters, digits, dots, hyphens and underscores.")
                    .text()}
                {form.field("title", "Title").text()}
                <div class="pair">
                    {form.field("hours", "GPU-hours").default(1000).text()}
                    {form.field("until", "Valid until").default(a_year_after(frame().now)).input("date", "off")}
                </div>
                {form
                    .field("lead", "Lead (optional)")
                    .optional()
                    .hint("A user name. Leads see all of the project's use.")
                    .text()}
                {submit("Create the project")}
            </PostForm>
        </Panel>
    };
    Page::new("New project", body)
}
