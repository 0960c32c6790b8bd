//! What someone sees whom a provider has vouched for, and whose identity belongs to no account yet.

use leptos::prelude::*;

use super::entry::{identity_fields, purpose_fields};
use crate::ui::form::{post_button, submit};
use crate::ui::{link, quiet};
use crate::{Form, Page};

pub fn register(form: Form, identity: String, approved: bool) -> Page {
    let have = view! {
        <p class="quiet">
            "Have an account here already? "{link("/login?next=/login/new", "Log in to it")}
            ", to add this way of logging in."
        </p>
    };
    let (title, label) =
        if approved { ("Create your account", "Create it") } else { ("Request an account", "Register") };
    let fields = [form.general_problems(), identity_fields(&form, true, None)]
        .into_iter()
        .chain(purpose_fields(&form, !approved));
    let who = quiet(format!("You are {identity}, and no account here logs in that way yet."));
    Page::panel(title, [who, have.into_any(), form.posting("/login/new", "stack", fields.chain([submit(label)]))])
}

pub fn attach(identity: String, username: String) -> Page {
    let text = view! {
        <p>
            {format!(
                "Whoever is {identity} will be able to log in to your account {username}. Continue only if that is you.",
            )}
        </p>
    };
    Page::panel(
        "Add a way to log in",
        [text.into_any(), post_button("/account/identities", Vec::new(), "Add it", "primary")],
    )
}
