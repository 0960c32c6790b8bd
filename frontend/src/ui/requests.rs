//! How a request appears in a list, and the forms that decide it there.

use leptos::prelude::*;

use super::form::{hidden, post_button, press};
use super::table::{Column, query, table};
use super::text::when;
use super::{Tone, badge, folded, link, two_lines};
use crate::Form;
use crate::data::{Kind, Request, RequestState};
use crate::frame::frame;

pub fn state(request: &Request) -> AnyView {
    match request.state {
        RequestState::Waiting => badge(Tone::Warning, "Waiting"),
        RequestState::Approved if request.in_force() => badge(Tone::Active, "In force"),
        RequestState::Approved => badge(Tone::Good, "Approved"),
        RequestState::Rejected => badge(Tone::Bad, "Rejected"),
        RequestState::Withdrawn => badge(Tone::Neutral, "Withdrawn"),
        RequestState::Revoked => badge(Tone::Neutral, "Revoked"),
        RequestState::Expired => badge(Tone::Neutral, "Expired"),
    }
}

pub fn request_link(request: &Request) -> AnyView {
    link(format!("/requests/{}", request.id), request.title())
}

pub fn request_table(requests: &[Request]) -> AnyView {
    let row = |request: &Request| {
        let facts = request.wish().facts().into_iter().filter(|(name, _)| *name != "Title");
        let terms = facts.map(|(name, value)| format!("{name}: {value}")).collect::<Vec<_>>().join(" · ");
        vec![
            two_lines(request_link(request), terms),
            state(request),
            request.user.clone().into_any(),
            when(request.created_at),
        ]
    };
    table(&["Request", "State", "Asked by", "Asked"].map(Column::Text), requests.iter().map(row))
}

/// Brings a decider back to this page.
pub fn back() -> (&'static str, String) {
    let frame = frame();
    ("back", format!("{}{}", frame.path.replace("/decide", ""), query()))
}

pub fn approve_button(request: &Request) -> AnyView {
    post_button(format!("/requests/{}/approve", request.id), vec![back()], "Approve", "primary")
}

/// `stay` keeps the decider on the request's own page.
pub fn reject_form(request: &Request, form: &Form, stay: bool) -> AnyView {
    let form = form.part(&format!("reject-{}", request.id), Vec::new());
    let answer = match request.asked.kind() {
        Kind::Account => form.field("answer", "Reason, which they are told (optional)").optional(),
        _ => form.field("answer", "Reason, which they are told"),
    };
    let parts = [hidden("back", if stay { String::new() } else { back().1 }), answer.text(), press("Reject", "danger")];
    folded("Reject…", form.was_sent(), form.posting(format!("/requests/{}/reject", request.id), "inline", parts))
}

pub fn reset_link_button(username: &str) -> AnyView {
    post_button(format!("/admin/users/{username}/reset-link"), Vec::new(), "Make a reset link", "")
}

pub fn reset_buttons(request: &Request) -> AnyView {
    let dismiss = post_button(format!("/requests/{}/reject", request.id), vec![back()], "Dismiss", "");
    let advice = super::quiet("Anyone can ask in another's name. Give the link only to the person themselves.");
    super::group("stack", [super::group("buttons", [reset_link_button(&request.user), dismiss]), advice])
}
