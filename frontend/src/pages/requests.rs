//! Lists of requests: one's own, and for admins the exceptions in force.

use leptos::prelude::*;

use super::inbox::admin_heading;
use crate::Page;
use crate::data::{Paged, Request};
use crate::frame::is_admin;
use crate::ui::requests::request_table;
use crate::ui::table::{filter, pager};
use crate::ui::{Card, button, empty, group, heading};

fn list(requests: Paged<Request>, none: &str) -> AnyView {
    let list = if requests.items.is_empty() { empty(none, None) } else { request_table(&requests.items) };
    view! { <Card>{list}{pager(requests.next)}</Card> }.into_any()
}

pub fn page(requests: Paged<Request>) -> Page {
    let kinds = [
        ("project", "A project", "With its GPU-hours."),
        ("join", "To join a project", "Its leads decide."),
        ("top_up", "A top-up", "More hours now. For leads."),
        ("renewal", "A renewal", "The next period. For leads."),
        ("limit", "A raised limit", "Time, GPUs, jobs or a QoS."),
        ("network", "Network access", "For jobs, to one place."),
    ];
    let links = kinds.map(|(path, label, about)| {
        view! {
            <a class="choice" href=format!("/requests/new/{path}")>
                <span>{label}<div class="minor">{about}</div></span>
            </a>
        }
        .into_any()
    });
    let states = filter("State", "state", &[("all", "All"), ("waiting", "Waiting"), ("in_force", "In force")]);
    let whose = is_admin().then(|| filter("Whose", "everyone", &[("false", "Mine"), ("true", "Everyone’s")]));
    let parts = [
        heading("Requests", Some("Yours, and those of your projects.".into()), None),
        crate::ui::card("Ask for", None, [group("choices asks", links)]),
        group("filters", [states, whose.into_any()]),
        list(requests, "There are none. What you ask for appears here, with its decision."),
    ];
    Page::of("Requests", parts)
}

pub fn exceptions(requests: Paged<Request>) -> Page {
    let file = button("/admin/network.nft", "Download nftables file");
    Page::of(
        "Exceptions",
        [
            admin_heading(Some(file)),
            list(requests, "No exception is in force. Those that you approve appear here until they end."),
        ],
    )
}
