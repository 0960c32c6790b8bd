//! What waits for an admin's decision, with all that is needed to decide on each row.

use leptos::prelude::*;

use crate::data::{Case, Kind, MailHealth, NO_PROJECT, Paged, Role, Wish};
use crate::frame::frame;
use crate::ui::form::{hidden, press};
use crate::ui::requests::{approve_button, back, reject_form, request_link, reset_buttons};
use crate::ui::table::{filter, pager};
use crate::ui::text::{counted, when};
use crate::ui::{Tone, badge, button, card, empty, group, heading, notice, tabs, text_facts, wish_fields};
use crate::{Form, Page};

pub struct Inbox {
    pub waiting: Paged<Case>,
    pub projects: Vec<String>,
    pub mail: MailHealth,
}

pub(super) fn admin_heading(aside: Option<AnyView>) -> AnyView {
    let sections = [
        ("", "Inbox"),
        ("/users", "Users"),
        ("/exceptions", "Exceptions"),
        if frame().on_slurm { ("/slurm", "Slurm") } else { ("/machine", "Machine") },
        ("/benchmarks", "Benchmarks"),
        ("/mail", "Mail"),
        ("/portal", "Portal"),
        ("/audit", "Audit"),
    ];
    vec![heading("Admin", None, aside), tabs("Admin", &sections.map(|(path, label)| (format!("/admin{path}"), label)))]
        .into_any()
}

pub(super) fn mail(health: MailHealth) -> AnyView {
    match health {
        MailHealth::Working => ().into_any(),
        MailHealth::Off if frame().demo => notice(Tone::Warning, "Mail is off in the demo."),
        MailHealth::Off => notice(
            Tone::Warning,
            "Mail is off. Addresses are not confirmed, nobody is told of your decisions, and password resets come to \
             the inbox. To turn it on, set smtp_url in gpuport.toml in the data folder, and restart.",
        ),
        MailHealth::Failing { waiting, error } => notice(
            Tone::Bad,
            format!(
                "Mail is not getting through, and will be tried again ({}). The last error was {error}",
                counted(waiting, "message")
            ),
        ),
    }
}

fn decision(Case { request, .. }: &Case, projects: &[String]) -> Vec<AnyView> {
    let approve = match &request.asked {
        Wish::Reset => return vec![reset_buttons(request)],
        Wish::Account { project, .. } => {
            let form = Form::default()
                .part(&request.id.to_string(), if project.is_some() { request.asked.fields() } else { Vec::new() });
            let fields = [wish_fields::first_project(&form, projects), wish_fields::role(&form, Role::Lead)];
            form.posting(
                format!("/requests/{}/approve", request.id),
                "inline",
                fields.into_iter().chain([hidden("back", back().1), press("Approve", "primary")]),
            )
        }
        _ => group("buttons", [approve_button(request), button(format!("/requests/{}", request.id), "Amend…")]),
    };
    vec![approve, reject_form(request, &Form::default(), false)]
}

fn row(case: Case, projects: &[String]) -> AnyView {
    let (decide, Case { request, background, doubts }) = (decision(&case, projects), case);
    let doubts = doubts.into_iter().map(|doubt| badge(Tone::Warning, doubt)).collect_view();
    let asked = if request.asked.kind() == Kind::Account { Vec::new() } else { request.asked.facts() };
    let (id, title) = (request.id.to_string(), request.title());
    view! {
        <li>
            <input type="checkbox" form="bulk" name="request" value=id aria-label=format!("Tick: {title}") />
            <div>
                <h3>{request_link(&request)}{doubts}</h3>
                <p class="minor">{format!("{} ({}) · ", request.user_name, request.user)}{when(request.created_at)}</p>
                <p class="purpose">{request.reason.clone()}</p>
                {group("asked", [text_facts(asked)])}
                {text_facts(background)}
            </div>
            <div class="stack">{decide}</div>
        </li>
    }
    .into_any()
}

fn bulk(cases: &[Case], projects: &[String], form: &Form) -> AnyView {
    let uninvited = cases.iter().any(|case| matches!(case.request.asked, Wish::Account { project: None, .. }));
    let choices =
        [(NO_PROJECT, "No project yet")].into_iter().chain(projects.iter().map(|name| (name.as_str(), name.as_str())));
    let project = uninvited.then(|| form.field("project", "Put new accounts in").select(choices));
    let shown = cases.iter().map(|case| case.request.id.to_string()).collect::<Vec<_>>().join(",");
    view! {
        <form method="post" action="/admin/decide" id="bulk" class="bulk">
            {[hidden("csrf", frame().csrf.clone()), hidden("back", back().1), hidden("shown", shown)]}
            {Form::default().field("all", "All on this page").checkbox()}
            <div class="inline">
                {project} {form.field("answer", "Reason, needed to reject").optional().text()}
                <button hidden disabled></button> <button class="primary" name="verdict" value="approve">
                    "Approve ticked"
                </button> <button class="danger" name="verdict" value="reject">
                    "Reject ticked"
                </button>
            </div>
        </form>
    }
    .into_any()
}

/// `form` is a bulk decision that could not be carried out in full.
pub fn page(Inbox { waiting, projects, mail: health }: Inbox, form: Form) -> Page {
    let kinds = [
        ("", "All"),
        ("account", "Accounts"),
        ("project", "Projects"),
        ("top_up", "Top-ups"),
        ("renewal", "Renewals"),
        ("limit", "Limits"),
        ("extension", "Time"),
        ("network", "Network"),
    ];
    let bulk = (waiting.items.len() > 1).then(|| bulk(&waiting.items, &projects, &form));
    let list = match waiting.items.len() {
        0 => empty("Nothing waits for you. Registrations, projects, hours and exceptions that people ask for appear here.", None),
        _ => view! { <ul class="requests">{waiting.items.into_iter().map(|case| row(case, &projects)).collect_view()}</ul> }.into_any(),
    };
    let waiting = card(
        "Waiting for a decision",
        Some(filter("Kind", "kind", &kinds)),
        [list, bulk.into_any(), pager(waiting.next).into_any()],
    );
    Page::of(
        "Inbox",
        [
            admin_heading(Some(button("/admin/projects/new", "New project"))),
            mail(health),
            form.general_problems(),
            waiting,
        ],
    )
}
