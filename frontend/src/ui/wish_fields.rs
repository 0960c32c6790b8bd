//! The fields of each kind of request. Whoever asks and whoever amends get the same ones.

use chrono::Months;
use leptos::prelude::*;

use super::group;
use crate::Form;
use crate::data::{Kind, NO_PROJECT, Offer, Role};
use crate::frame::frame;

/// For a date field.
fn in_months(months: u32) -> String {
    let frame = frame();
    (frame.now.with_timezone(&frame.site_zone).date_naive() + Months::new(months)).to_string()
}

/// Those that `highest` may give.
pub fn role(form: &Form, highest: Role) -> AnyView {
    let roles = [(Role::Member, "Member"), (Role::Manager, "Manager"), (Role::Lead, "Lead")];
    form.field("role", "Role")
        .select(roles.into_iter().filter(|(role, _)| highest.governs(*role)).map(|(role, label)| (role.name(), label)))
}

/// For a new account. Where there is no obvious one, the admin must choose.
pub fn first_project(form: &Form, projects: &[String]) -> AnyView {
    let unchosen = (projects.len() > 1).then_some(("", "Choose…"));
    let choices = unchosen.into_iter().chain(projects.iter().map(|name| (name.as_str(), name.as_str())));
    form.field("project", "Project").select(choices.chain([(NO_PROJECT, "None yet")]))
}

pub fn project_names(form: &Form) -> [AnyView; 2] {
    [
        form.field("name", "Short name")
            .hint("Jobs give it as --account. Letters, digits, dots, hyphens and underscores.")
            .text(),
        form.field("title", "Title").text(),
    ]
}

/// An allocation's terms. One that has `begun` keeps its first day.
pub fn grant(form: &Form, offer: &Offer, begun: bool) -> Vec<AnyView> {
    let priced = offer.gpu_types.iter().any(|(_, price)| *price != scheduler_bridge::units::Price::ONE);
    let types = offer
        .gpu_types
        .iter()
        .map(|(name, price)| (name.clone(), if priced { format!("{name} (× {price})") } else { name.clone() }));
    let types = (offer.gpu_types.len() > 1)
        .then(|| form.field("gpu_types", "Only for these GPU types (optional)").several(types));
    let from = (!begun).then(|| form.field("from", "From").default(in_months(0)).date());
    let hours =
        form.field("hours", "GPU-hours").hint(if priced { "An hour on a card counts as its price." } else { "" });
    vec![
        group("pair", [hours.text(), form.field("member_cap", "Cap per member (optional)").optional().text()]),
        group("pair", from.into_iter().chain([form.field("until", "Until").default(in_months(12)).date()])),
        types.into_any(),
    ]
}

pub fn of(kind: Kind, form: &Form, offer: &Offer, highest_role: Role) -> Vec<AnyView> {
    let until = |months| form.field("until", "Until").default(in_months(months)).date();
    let limit = |name, label, hint| form.field(name, label).optional().hint(hint).text();
    match kind {
        Kind::Account => vec![group("pair", [first_project(form, &offer.projects), role(form, highest_role)])],
        Kind::Reset => Vec::new(),
        Kind::Project => project_names(form).into_iter().chain(grant(form, offer, false)).collect(),
        Kind::Renewal => grant(form, offer, false),
        Kind::TopUp => vec![form.field("hours", "More GPU-hours").text()],
        Kind::Join => vec![role(form, highest_role)],
        Kind::Limit => {
            let qos = offer.qos.iter().map(|name| (name.clone(), name.clone()));
            vec![
                group(
                    "pair",
                    [limit("time", "Time for a job", "Such as 10d."), limit("gpus", "GPUs", "For a job, and at once.")],
                ),
                group("pair", [limit("jobs", "Jobs at once", "Waiting or running."), until(1)]),
                (!offer.qos.is_empty()).then(|| form.field("qos", "Restricted QoS").several(qos)).into_any(),
            ]
        }
        Kind::Extension => {
            vec![form.field("time", "More time").hint("Added to its time limit. Such as 30m, 6h or 1d.").text()]
        }
        Kind::Network => vec![
            form.field("destination", "Destination")
                .hint("A host name, an address, or a range such as 192.0.2.0/24.")
                .text(),
            group(
                "pair",
                [
                    form.field("ports", "Ports").hint("Such as 443, 8000-8100.").text(),
                    form.field("protocol", "Protocol").select([("tcp", "TCP"), ("udp", "UDP")]),
                ],
            ),
            group(
                "pair",
                [
                    form.field("contact", "Contact")
                        .default(crate::frame::username())
                        .hint("The user who is asked before the end whether it is still needed.")
                        .text(),
                    until(3),
                ],
            ),
        ],
    }
}
