//! One request: what was asked and decided, and what the viewer can do about it.

use leptos::prelude::*;

use crate::data::{Case, Kind, Offer, Request, RequestState, Role, Wish};
use crate::frame::{is_admin, username};
use crate::ui::allocation::project_link;
use crate::ui::form::{post_button, press, submit};
use crate::ui::requests::{reject_form, reset_buttons, state};
use crate::ui::text::when;
use crate::ui::{Tone, badge, button, card, facts, group, heading, link, quiet, text_facts, two_lines, wish_fields};
use crate::{Form, Page};

fn asked(request: &Request) -> AnyView {
    let who = format!("{} ({})", request.user_name, request.user);
    let who = if is_admin() { link(format!("/admin/users/{}", request.user), who) } else { who.into_any() };
    let mut rows = vec![("By", who), ("When", when(request.created_at))];
    let known = is_admin() || request.asked.kind() != Kind::Join || request.state == RequestState::Approved;
    rows.extend(
        request
            .project
            .as_ref()
            .map(|name| ("Project", if known { project_link(name) } else { name.clone().into_any() })),
    );
    if let Wish::Extension { job, .. } = &request.asked {
        rows.push(("Job", link(format!("/jobs/{job}"), job.to_string())));
    }
    rows.extend(request.asked.facts().into_iter().map(|(name, value)| (name, value.into_any())));
    let reason = view! { <span class="purpose">{request.reason.clone()}</span> };
    rows.extend((!request.reason.is_empty()).then(|| ("Reason", reason.into_any())));
    card("Asked for", None, [facts(rows)])
}

fn decide(request: &Request, offer: &Offer, sent: &Form) -> AnyView {
    let kind = request.asked.kind();
    if kind == Kind::Reset {
        return card("Decide", None, [reset_buttons(request)]);
    }
    let uninvited = matches!(request.asked, Wish::Account { project: None, .. });
    let mut form = Form::of(if uninvited { Vec::new() } else { request.asked.fields() });
    // An approval from a list sends few fields, or none.
    if sent.was_sent() && !sent.text("part").starts_with("reject") {
        form.values.retain(|(name, _)| sent.get(name).is_none());
        form.values.extend(sent.values.iter().filter(|(name, _)| name != "part").cloned());
        form.problems = sent.problems.clone();
    }
    let mut parts = wish_fields::of(kind, &form, offer, Role::Lead);
    parts.extend(
        (kind != Kind::Account)
            .then(|| form.field("answer", "Reason, needed if you change anything").optional().text()),
    );
    parts.push(submit("Approve"));
    card(
        "Decide",
        None,
        [form.posting(format!("/requests/{}/approve", request.id), "stack", parts), reject_form(request, sent, true)],
    )
}

/// Asks for an exception anew, with all but its end filled in.
fn renewal(request: &Request) -> Option<AnyView> {
    let kind = match request.wish() {
        Wish::Limit { .. } => "limit",
        Wish::Network { .. } => "network",
        _ => return None,
    };
    let fields = request.wish().fields().into_iter().filter(|(name, _)| *name != "until");
    let fields = fields.chain([
        ("project", request.project.clone().unwrap_or_default()),
        ("reason", request.reason.chars().take(500).collect()),
    ]);
    let query = serde_urlencoded::to_string(Vec::from_iter(fields)).unwrap_or_default();
    Some(button(format!("/requests/new/{kind}?{query}"), "Ask to renew it…"))
}

fn outcome(request: &Request, sent: &Form) -> AnyView {
    let action = format!("/requests/{}/end", request.id);
    if request.state == RequestState::Waiting {
        let who = if request.asked.kind() == Kind::Join {
            "The project's leads and managers decide."
        } else {
            "An admin decides."
        };
        let withdraw = request.may_end.then(|| post_button(action, Vec::new(), "Withdraw", "danger"));
        return card("Decision", None, [quiet(format!("There is none yet. {who}")), withdraw.into_any()]);
    }
    let mut rows =
        vec![("Outcome", if request.granted.is_some() { badge(Tone::Good, "Approved") } else { state(request) })];
    let decided = request.granted.is_some() || request.state != RequestState::Expired;
    rows.extend(request.decided_by.clone().filter(|_| decided).map(|by| ("By", by.into_any())));
    rows.extend(request.decided_at.map(|at| ("When", when(at))));
    rows.extend((!request.answer.is_empty()).then(|| ("Reason", request.answer.clone().into_any())));
    let granted = request.granted.iter().flat_map(Wish::facts).map(|(name, value)| (name, value.into_any()));
    rows.extend(granted);
    if let Some(at) = request.ended_at {
        let (by, why) = request.latest_word();
        let (term, by) = if request.state == RequestState::Revoked {
            ("Revoked", format!(", by {by}"))
        } else {
            ("Expired", String::new())
        };
        rows.push((term, two_lines(vec![when(at), by.into_any()], why.to_owned())));
    }
    let revoke = request.may_end.then(|| {
        let answer = match request.user == username() {
            true => sent.field("answer", "No longer needed? Reason (optional)").optional(),
            false => sent.field("answer", "Reason for ending it now"),
        };
        sent.posting(action, "inline", [answer.text(), press("Revoke", "danger")])
    });
    let effect = match request.wish() {
        Wish::Extension { .. } => "Revoking stops the job if it is past its earlier limit.",
        Wish::Limit { .. } => "When it ends, waiting jobs that need it are cancelled. Running jobs finish.",
        _ => "",
    };
    let effect = (request.may_end && !effect.is_empty()).then(|| view! { <p class="minor">{effect}</p> });
    card(
        "Decision",
        request.is_amended().then(|| badge(Tone::Warning, "Amended")),
        [facts(rows), revoke.into_any(), effect.into_any()],
    )
}

pub fn page(Case { request, background, doubts }: Case, offer: Offer, form: Form) -> Page {
    let doubts = doubts.into_iter().map(|doubt| badge(Tone::Warning, doubt)).collect_view();
    let title = view! {
        <span>{request.title()}</span>
        {state(&request)}
        {doubts}
    };
    let background = (!background.is_empty()).then(|| card("Background", None, [text_facts(background)]));
    let right = match request.may_decide() {
        true => group(
            "stack",
            [decide(&request, &offer, &form), request.may_end.then(|| outcome(&request, &form)).into_any()],
        ),
        false => outcome(&request, &form),
    };
    // A field that is gone, as after another's decision, must not take its problem with it.
    let shown = |field: &str| !field.is_empty() && field != "job" && (request.may_decide() || request.may_end);
    let problems = form.problems.iter().filter(|problem| !shown(&problem.field));
    let problems = problems.map(|problem| crate::ui::notice(Tone::Bad, problem.message.clone())).collect_view();
    let parts = [
        heading(
            title,
            Some(format!("Request {}", request.id)),
            renewal(&request).filter(|_| request.granted.is_some()),
        ),
        problems.into_any(),
        group("halves", [group("stack", [asked(&request), background.into_any()]), right]),
    ];
    Page::of(request.title(), parts)
}
