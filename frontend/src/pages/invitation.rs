//! An invitation to a project, as whoever follows its link sees it.

use leptos::prelude::*;

use crate::Page;
use crate::data::{Facts, Invitation};
use crate::frame::frame;
use crate::ui::form::post_button;
use crate::ui::{action, button, group, quiet};

pub(super) fn offer(invitation: &Invitation) -> String {
    format!("{} invites you to the project {}, as a {}.", invitation.by, invitation.project, invitation.role.name())
}

/// `which` names the invitation.
pub(super) fn answers(which: Facts) -> AnyView {
    let decline = [which.clone(), vec![("answer", "decline".into())]].concat();
    group(
        "buttons",
        [post_button("/invitation", which, "Accept", "primary"), post_button("/invitation", decline, "Decline", "")],
    )
}

pub fn page(invitation: Invitation, token: String) -> Page {
    let query = |name, value: String| serde_urlencoded::to_string([(name, value)]).unwrap_or_default();
    let next = match &frame().viewer {
        Some(viewer) if viewer.admitted => {
            vec![quiet(format!("You are logged in as {}.", viewer.username)), answers(vec![("token", token)])]
        }
        Some(_) => vec![quiet("Come back to this link once your account is approved.")],
        None => {
            let log_in = button(
                format!("/login?{}", query("next", format!("/invitation?{}", query("token", token.clone())))),
                "Log in",
            );
            vec![group("buttons", [action(format!("/register?{}", query("invitation", token)), "Register"), log_in])]
        }
    };
    Page::panel("You are invited", [view! { <p>{offer(&invitation)}</p> }.into_any()].into_iter().chain(next))
}
