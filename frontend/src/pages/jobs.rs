//! The list of jobs, and its search.

use islands::LiveParts;
use leptos::prelude::*;

use crate::data::{Job, Paged};
use crate::frame::frame;
use crate::ui::filters::{Choices, downloads, fields, kept};
use crate::ui::form::press;
use crate::ui::jobs::{Show, job_table};
use crate::ui::table::{filter, pager, query};
use crate::ui::{Card, action, empty, folded, heading, link};
use crate::{Form, Page};

const TABS: [&str; 2] = ["state", "everyone"];

pub fn parts(jobs: Paged<Job>) -> AnyView {
    let of_others = frame()
        .query
        .iter()
        .any(|(name, value)| (name == "everyone" && value == "true") || (name == "user" && !value.is_empty()));
    let list = match jobs.items.as_slice() {
        [] if frame().query.is_empty() => {
            empty("You have run no job yet.", Some(action("/jobs/new", "Submit your first job")))
        }
        [] => empty("No job matches. Try another filter.", None),
        jobs => job_table(jobs, if of_others { Show::All } else { Show::Own }),
    };
    let footer =
        (!jobs.items.is_empty()).then(|| view! { <footer>{downloads("/jobs", None)}{pager(jobs.next)}</footer> });
    view! { <Card id="jobs">{list}{footer}</Card> }.into_any()
}

/// There are no `jobs` if the form has problems.
pub fn page(jobs: Option<Paged<Job>>, sees_others: bool, choices: Choices, form: Form) -> Page {
    let states = [
        ("all", "All"),
        ("active", "Active"),
        ("completed", "Completed"),
        ("failed", "Failed"),
        ("cancelled", "Cancelled"),
    ];
    let searching =
        form.values.iter().any(|(name, value)| !value.is_empty() && !TABS.contains(&name.as_str()) && name != "after");
    let name = form.field("name", "Name starts with").optional().input("search", "off");
    let inputs = [name].into_iter().chain(fields(&form, choices, sees_others)).chain(kept(&form, &TABS));
    let inputs = Vec::from_iter(inputs.chain([press("Search", "")]));
    let clear = searching.then(|| view! { <p class="minor">{link("/jobs", "Clear the search")}</p> });
    let search = view! {
        <form class="inline wide" role="search">
            {inputs}
        </form>
        {clear}
    }
    .into_any();
    let live = jobs.is_some().then(|| view! { <LiveParts url=format!("/live/jobs{}", query()) /> });
    let body = view! {
        {heading("Jobs", None, Some(action("/jobs/new", "New job")))}
        <div class="filters">
            {filter("State", "state", &states)}
            {sees_others.then(|| filter("Whose", "everyone", &[("false", "Mine"), ("true", "Everyone’s")]))}
        </div>
        {form.problems_and_those_of(&TABS)}
        <Card>{folded("Search by name, day, project or hardware", searching, search)}</Card>
        {jobs.map(parts)}
        {live}
    };
    Page::new("Jobs", body)
}
