//! The list of projects, and the admins' form for a new one.

use leptos::prelude::*;

use super::invitation::{answers, offer};
use crate::data::{Invitation, Offer, Paged, Project};
use crate::frame::is_admin;
use crate::ui::allocation::{charged, hours, project_link, spending};
use crate::ui::form::submit;
use crate::ui::table::{Column, pager, table};
use crate::ui::text::last_day;
use crate::ui::{Card, action, button, empty, group, heading, two_lines, wish_fields};
use crate::{Form, Page};

fn ways_in() -> AnyView {
    group(
        "buttons",
        [button("/requests/new/join", "Ask to join one"), action("/requests/new/project", "Request a project")],
    )
}

pub(super) fn no_project() -> AnyView {
    empty("You are in no project yet, and jobs need one.", Some(ways_in()))
}

pub fn list(projects: Paged<Project>, invitations: Vec<Invitation>) -> Page {
    let row = |project: &Project| {
        let mut cells = vec![two_lines(project_link(&project.name), project.title.clone())];
        cells.extend(match &project.allocation {
            Some(now) => [
                two_lines(spending(now), format!("Until {}", last_day(now.ends_at))),
                charged(now.used, now.raw),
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
    let (list, aside) = match projects.items.as_slice() {
        [] => (no_project(), None),
        projects => (table(&columns, projects.iter().map(row)), Some(ways_in())),
    };
    let invitations = invitations.iter().map(|invitation| {
        let (text, answers) = (offer(invitation), answers(vec![("invitation", invitation.id.to_string())]));
        view! {
            <Card>
                <header>
                    <p>{text}</p>
                    {answers}
                </header>
            </Card>
        }
    });
    let aside = if is_admin() { Some(action("/admin/projects/new", "New project")) } else { aside };
    let parts = [
        heading("Projects", Some("Amounts are in GPU-hours.".into()), aside),
        invitations.collect_view().into_any(),
        view! { <Card>{list}{pager(projects.next)}</Card> }.into_any(),
    ];
    Page::of("Projects", parts)
}

pub fn new(form: Form, offer: Offer) -> Page {
    let lead = form.field("lead", "Lead (optional)").optional().hint("A user name. Leads invite the members.").text();
    let fields = wish_fields::project_names(&form).into_iter().chain(wish_fields::grant(&form, &offer, false));
    Page::panel(
        "New project",
        [
            form.general_problems(),
            form.posting("/admin/projects/new", "stack", fields.chain([lead, submit("Create the project")])),
        ],
    )
}
