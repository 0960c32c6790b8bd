//! A project's allocations, what was decided about them, and the admins' forms.

use leptos::prelude::*;

use super::project::{asking_for_hours, project_heading};
use crate::data::{Adjustment, Allocation, Offer, Project};
use crate::frame::{frame, is_admin};
use crate::ui::allocation::{charged, hours};
use crate::ui::form::{hidden, press, submit};
use crate::ui::table::{Column, table};
use crate::ui::text::{date, last_day, when};
use crate::ui::{card, folded, group, link, two_lines, wish_fields};
use crate::{Form, Page};

fn period(allocation: &Allocation) -> String {
    format!("{} to {}", date(allocation.starts_at), last_day(allocation.ends_at))
}

pub(super) fn list(allocations: &[Allocation]) -> AnyView {
    let (now, zone) = (frame().now, frame().site_zone);
    let row = |each: &Allocation| {
        let stage = if each.ends_at <= now {
            "Ended"
        } else if each.starts_at > now {
            "To come"
        } else {
            "In force"
        };
        let terms = each.terms(zone).facts().into_iter().skip(2).map(|(name, value)| format!(" · {name}: {value}"));
        vec![
            two_lines(period(each), stage.to_owned() + &terms.collect::<String>()),
            hours(each.granted),
            charged(each.used, each.raw),
            hours(each.left),
        ]
    };
    table(
        &[Column::Text("Period"), Column::Number("Granted"), Column::Number("Used"), Column::Number("Left")],
        allocations.iter().map(row),
    )
}

pub(super) fn ledger(adjustments: Vec<Adjustment>) -> AnyView {
    let row = |each: Adjustment| {
        let (what, amount) = match (each.kind.as_str(), each.job) {
            (_, Some(job)) => (link(format!("/jobs/{job}"), format!("Refund of job {job}")), each.amount),
            ("cut", _) => ("Taken back".into_any(), -each.amount),
            _ => ("Granted".into_any(), each.amount),
        };
        vec![two_lines(what, each.note), when(each.at), each.by.into_any(), hours(amount)]
    };
    table(
        &[Column::Text("Entry"), Column::Text("When"), Column::Text("By"), Column::Number("GPU-hours")],
        adjustments.into_iter().map(row),
    )
}

fn changing(project: &Project, allocations: &[Allocation], offer: &Offer, sent: &Form) -> AnyView {
    let (name, now, zone) = (&project.name, frame().now, frame().site_zone);
    let seen = |allocation: &Allocation| hidden("version", allocation.version());
    let top_up = project.allocation.as_ref().map(|current| {
        let form = sent.part("top-up", Vec::new());
        let field = form.field("extra", "Add GPU-hours now").text();
        form.posting(format!("/projects/{name}/top-up"), "inline", [seen(current), field, press("Add hours", "")])
    });
    let amend = allocations.iter().rev().filter(|each| each.ends_at > now).map(|each| {
        let form = sent.part(&format!("change-{}", each.id), each.terms(zone).fields());
        let fields = wish_fields::grant(&form, offer, each.starts_at <= now).into_iter();
        let parts = fields.chain([hidden("allocation", each.id.to_string()), seen(each), submit("Save")]);
        folded(
            format!("Change {}…", period(each)),
            form.was_sent(),
            form.posting(format!("/projects/{name}/allocations/change"), "stack", parts),
        )
    });
    card("Change", None, top_up.into_iter().chain(amend))
}

fn granting(project: &Project, latest: Option<&Allocation>, offer: &Offer, sent: &Form) -> AnyView {
    let (now, zone) = (frame().now, frame().site_zone);
    let renewed = latest
        .map(|latest| latest.terms(zone).renewed(latest.ends_at.max(now).with_timezone(&zone).date_naive()).fields());
    let form = sent.part("grant", renewed.unwrap_or_default());
    let parts = wish_fields::grant(&form, offer, false).into_iter().chain([submit("Grant")]);
    card("Grant a new one", None, [form.posting(format!("/projects/{}/allocations", project.name), "stack", parts)])
}

pub fn page(
    project: Project,
    (all, adjustments): (Vec<Allocation>, Vec<Adjustment>),
    offer: Offer,
    form: Form,
) -> Page {
    let changeable = all.iter().any(|each| each.ends_at > frame().now);
    let forms = is_admin().then(|| {
        let changing = changeable.then(|| changing(&project, &all, &offer, &form));
        group("halves", changing.into_iter().chain([granting(&project, all.first(), &offer, &form)]))
    });
    let parts = [
        project_heading(&project),
        form.general_problems(),
        card("Allocations", asking_for_hours(&project), [list(&all)]),
        forms.into_any(),
        (!adjustments.is_empty()).then(|| card("Grants and refunds", None, [ledger(adjustments)])).into_any(),
    ];
    Page::of(format!("Allocations of {}", project.name), parts)
}
