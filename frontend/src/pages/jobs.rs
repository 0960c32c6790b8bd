//! The list of jobs.

use islands::LiveParts;
use leptos::prelude::*;

use crate::Page;
use crate::data::{Job, Paged};
use crate::frame::{frame, is_admin};
use crate::ui::jobs::{Show, job_table};
use crate::ui::table::{filter, pager, query};
use crate::ui::{Card, action, empty, heading};

pub fn parts(jobs: Paged<Job>, everyones: bool) -> AnyView {
    let list = match jobs.items.as_slice() {
        [] if frame().query.is_empty() => {
            empty("You have run no job yet.", Some(action("/jobs/new", "Submit your first job")))
        }
        [] => empty("No job matches. Try another filter.", None),
        jobs => job_table(jobs, if everyones { Show::All } else { Show::Own }),
    };
    view! { <Card id="jobs">{list}{pager(jobs.next)}</Card> }.into_any()
}

pub fn page(jobs: Paged<Job>, everyones: bool) -> Page {
    let states = [
        ("all", "All"),
        ("active", "Active"),
        ("completed", "Completed"),
        ("failed", "Failed"),
        ("cancelled", "Cancelled"),
    ];
    let body = view! {
        {heading("Jobs", None, Some(action("/jobs/new", "New job")))}
        <div class="filters">
            {filter("State", "state", &states)}
            {is_admin().then(|| filter("Whose", "everyone", &[("false", "Mine"), ("true", "Everyone’s")]))}
        </div>
        {parts(jobs, everyones)}
        <LiveParts url=format!("/live/jobs{}", query()) />
    };
    Page::new("Jobs", body)
}
