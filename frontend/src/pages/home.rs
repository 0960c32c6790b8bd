//! Are my jobs running? How many GPU-hours are left? Which GPUs are free?

use islands::LiveParts;
use leptos::prelude::*;

use super::cluster::supply;
use super::projects::no_project;
use super::usage::chart_or_hint;
use crate::Page;
use crate::data::{Cluster, Job, Project, Usage};
use crate::ui::allocation::balances;
use crate::ui::jobs::{Show, job_table};
use crate::ui::{Card, action, empty, heading, link};

pub struct Home {
    /// Those that wait or run come first.
    pub jobs: Vec<Job>,
    pub projects: Vec<Project>,
    pub cluster: Cluster,
    pub usage: Usage,
}

fn cards(Home { jobs, projects, cluster, usage }: Home) -> [AnyView; 4] {
    let hours = match projects.as_slice() {
        [] => no_project(),
        projects => balances(projects),
    };
    let list = match jobs.as_slice() {
        [] => empty("You have run no job yet.", Some(action("/jobs/new", "Submit your first job"))),
        jobs => job_table(jobs, Show::Own),
    };
    [
        view! {
            <Card id="hours" title="GPU-hours">
                {hours}
            </Card>
        }
        .into_any(),
        view! {
            <Card id="free" title="Free GPUs" aside=Some(link("/queue", "Queue"))>
                {supply(&cluster)}
            </Card>
        }
        .into_any(),
        view! {
            <Card id="jobs" title="Your jobs" aside=Some(link("/jobs", "All jobs"))>
                {list}
            </Card>
        }
        .into_any(),
        view! {
            <Card id="use" title="Your last 30 days" aside=Some(link("/usage", "Usage"))>
                {chart_or_hint(&usage)}
            </Card>
        }
        .into_any(),
    ]
}

pub fn parts(home: Home) -> AnyView {
    Vec::from(cards(home)).into_any()
}

pub fn page(name: &str, home: Home) -> Page {
    let [hours, free, jobs, usage] = cards(home);
    let body = view! {
        {heading(format!("Hello, {name}"), None, Some(action("/jobs/new", "New job")))}
        <div class="split home">{hours}{free}{jobs}</div>
        {usage}
        <LiveParts url="/live/home".into() />
    };
    Page::new("Home", body)
}
