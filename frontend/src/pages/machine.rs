//! Where admins drain hardware, book maintenance, and decide whether jobs reach the internet.

use leptos::prelude::*;

use super::cluster::span;
use super::inbox::admin_heading;
use crate::data::{Cluster, Job, Outage};
use crate::frame::frame;
use crate::ui::form::{hidden, post_button, press, submit};
use crate::ui::table::{Column, table};
use crate::ui::text::counted;
use crate::ui::{Tone, badge, card, empty, group, link, quiet, two_lines};
use crate::{Form, Page};

const OUTAGES: &str = "/admin/machine/outages";

/// Whether it overlaps a running job that runs to its limit.
fn is_in_the_way(job: &Job, outage: &Outage) -> bool {
    let card = outage.gpu.map_or(Some(0), |gpu| job.cards.contains(&gpu).then_some(gpu));
    job.node.as_ref().zip(card).zip(job.deadline()).is_some_and(|((node, card), end)| outage.covers(node, card, end))
}

fn booked(cluster: &Cluster, running: &[Job]) -> AnyView {
    let row = |outage: &Outage| {
        let jobs = match running.iter().filter(|job| is_in_the_way(job, outage)).count() {
            0 => "None".into_any(),
            jobs => link("/queue", counted(jobs as i64, "job")),
        };
        let label = if outage.from > Some(frame().now) { "Call off" } else { "Resume" };
        let end = post_button(format!("{OUTAGES}/{}/end", outage.id), Vec::new(), label, "");
        vec![two_lines(outage.what(), outage.reason.clone()), span(outage).into_any(), jobs, end]
    };
    let columns = [Column::Text("What"), Column::Text("When"), Column::Text("In the way"), Column::Actions];
    let list = match cluster.outages.as_slice() {
        [] => empty("Nothing is drained, and no maintenance is booked.", None),
        outages => table(&columns, outages.iter().map(row)),
    };
    card("Out of service", None, [list])
}

/// `about` and `fields` are those of a drain or of a window.
fn outage_form(
    cluster: &Cluster,
    form: &Form,
    (title, about): (&str, &str),
    fields: AnyView,
    label: &'static str,
) -> AnyView {
    let node = (cluster.nodes.len() > 1)
        .then(|| form.field("node", "Node (optional)").optional().hint("Left empty, every node.").text());
    let reason = form.field("reason", "Reason, which users see").text();
    let parts = [form.general_problems(), node.into_any(), fields, reason, submit(label)];
    card(title, None, [quiet(about), form.posting(OUTAGES, "stack", parts)])
}

fn drain(cluster: &Cluster, form: &Form) -> AnyView {
    let cards = cluster.nodes.iter().map(|node| node.cards.len()).max().unwrap_or(0);
    let choices = (0..cards).map(|index| (index.to_string(), format!("GPU {index}")));
    let gpu = form.field("gpu", "What").select([(String::new(), "Everything".into())].into_iter().chain(choices));
    outage_form(
        cluster,
        form,
        ("Drain", "It gets no new job until you resume it. Running jobs carry on."),
        gpu,
        "Drain",
    )
}

fn window(cluster: &Cluster, form: &Form) -> AnyView {
    let time = |name, label| form.field(name, label).hint(frame().zone.name()).input("datetime-local", "off");
    let about = ("Book maintenance", "No job starts whose time limit would reach into it.");
    outage_form(cluster, form, about, group("pair", [time("from", "From"), time("until", "Until")]), "Book")
}

fn network(open: bool, form: &Form) -> AnyView {
    let (state, about, label) = match open {
        true => (
            badge(Tone::Good, "Open"),
            "All jobs can reach the internet. This machine, and private and link-local addresses, stay closed.",
            "Close the internet to jobs",
        ),
        false => (
            badge(Tone::Neutral, "Closed"),
            "A job reaches only what an approved exception names, so pip install needs one.",
            "Open the internet to all jobs",
        ),
    };
    let parts = [form.general_problems(), hidden("open", (!open).to_string()), group("buttons", [press(label, "")])];
    card("Internet", Some(state), [quiet(about), form.posting("/admin/machine/internet", "stack", parts)])
}

pub fn page(internet: bool, cluster: Cluster, running: &[Job], form: Form) -> Page {
    let part = |name| form.part(name, Vec::new());
    let forms = group("halves", [drain(&cluster, &part("drain")), window(&cluster, &part("window"))]);
    Page::of("Machine", [admin_heading(None), booked(&cluster, running), forms, network(internet, &part("internet"))])
}
