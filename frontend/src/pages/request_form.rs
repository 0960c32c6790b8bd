//! The form of each kind of request.

use leptos::prelude::*;

use crate::data::{Kind, Offer, Role};
use crate::ui::form::submit;
use crate::ui::{button, empty, quiet, wish_fields};
use crate::{Form, Page};

/// `offer` has the projects for which the viewer may ask this.
pub fn page(kind: Kind, form: Form, offer: Offer) -> Page {
    let (path, title, about) = match kind {
        Kind::Project | Kind::Account | Kind::Reset => {
            ("project", "Request a project", "One decision gives you the project with its GPU-hours. You are its lead.")
        }
        Kind::Renewal => (
            "renewal",
            "Ask for a renewal",
            "A new allocation, which follows the present one. Unused hours do not carry over.",
        ),
        Kind::TopUp => ("top_up", "Ask for a top-up", "More GPU-hours in the allocation that is in force."),
        Kind::Join => ("join", "Ask to join a project", "Its leads and managers decide."),
        Kind::Limit => ("limit", "Ask for a raised limit", "Fill in only the limits that you need raised."),
        Kind::Extension => (
            "extension",
            "Ask for more time",
            "For a job that is running. Ask early: it must be approved before the job ends.",
        ),
        Kind::Network => ("network", "Ask for network access", "Lets jobs connect to one place outside."),
    };
    let named = offer.projects.iter().map(|name| (name.clone(), name.clone()));
    let asked = form.text("project");
    let whose = match kind {
        Kind::Join if offer.projects.is_empty() => {
            return Page::panel(title, [empty("There is no project that you are not in.", None)]);
        }
        Kind::TopUp | Kind::Renewal if !offer.projects.iter().any(|name| name == asked || asked.is_empty()) => {
            let leads = (!asked.is_empty()).then(|| {
                button(format!("/projects/{}/members", asked.replace(['/', '?', '#'], "")), "See who leads it")
            });
            return Page::panel(title, [empty("Only a lead of the project can ask for GPU-hours.", leads)]);
        }
        Kind::Join => {
            form.field("project", "Project").select([(String::new(), "Choose…".into())].into_iter().chain(named))
        }
        Kind::TopUp | Kind::Renewal => form.field("project", "Project").select(named),
        Kind::Limit | Kind::Network => {
            let projects = offer.projects.iter().map(|name| (name.clone(), format!("Everyone in {name}")));
            form.field("project", "For").select([(String::new(), "Only me".into())].into_iter().chain(projects))
        }
        Kind::Extension => form.field("job", "Job number").text(),
        _ => ().into_any(),
    };
    let terms = if kind == Kind::Join { Vec::new() } else { wish_fields::of(kind, &form, &offer, Role::Member) };
    let reason =
        form.field("reason", if kind == Kind::Project { "What it is for" } else { "Reason" }).textarea(4, "prose");
    let parts = [form.general_problems(), whose].into_iter().chain(terms).chain([reason, submit("Send the request")]);
    Page::panel(title, [quiet(about), form.posting(format!("/requests/new/{path}"), "stack", parts)])
}
