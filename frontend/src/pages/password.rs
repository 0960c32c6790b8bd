//! Choosing a password, with the policy shown as it is typed.

use islands::FormCheck;
use leptos::prelude::*;

use crate::data::PasswordRule;
use crate::ui::Panel;
use crate::ui::form::{PostForm, hidden, submit};
use crate::{Form, Page};

pub fn rules(rules: &[PasswordRule]) -> AnyView {
    let items = rules.iter().map(|rule| {
        let advice = rule.advice.as_ref().map(|advice| format!(". {advice}")).unwrap_or_default();
        view! {
            <li class=if rule.met { "met" } else { "unmet" }>
                <span class="unseen">{if rule.met { "Met: " } else { "Not met: " }}</span>
                {format!("{}{advice}", rule.text)}
            </li>
        }
    });
    view! {
        <ul class="rules" id="password-rules">
            {items.collect_view()}
        </ul>
    }
    .into_any()
}

pub(super) fn new_password(form: &Form, label: &'static str, policy: &[PasswordRule]) -> AnyView {
    view! {
        <div>
            {form.field("password", label).input("password", "new-password")}
            <div aria-live="polite">{rules(policy)}</div> <FormCheck url="/password/check".into() />
        </div>
    }
    .into_any()
}

pub fn ask_reset(form: Form) -> Page {
    let body = view! {
        <Panel title="Reset your password">
            <PostForm action="/reset" class="stack">
                {form.general_problems()}
                {form.field("email", "E-mail address").input("email", "email")}
                {submit("Ask for a reset link")}
            </PostForm>
        </Panel>
    };
    Page::new("Reset your password", body)
}

pub fn choose(form: Form, username: String, policy: Vec<PasswordRule>) -> Page {
    let body = view! {
        <Panel title="Choose a password">
            <p class="quiet">{format!("For the account {username}.")}</p>
            <PostForm action="/reset/new" class="stack">
                {form.general_problems()}
                {hidden("token", form.value("token"))}
                {new_password(&form, "New password", &policy)}
                {submit("Set the password")}
            </PostForm>
        </Panel>
    };
    Page::new("Choose a password", body)
}

pub fn change(form: Form, temporary: bool, policy: Vec<PasswordRule>) -> Page {
    let (title, why, current) = if temporary {
        (
            "Choose your own password",
            "The password that you were given is only for this first login.",
            "Temporary password",
        )
    } else {
        ("Change your password", "This logs you out in every other browser.", "Current password")
    };
    let body = view! {
        <Panel title=title>
            <p class="quiet">{why}</p>
            <PostForm action="/account/password" class="stack">
                {form.general_problems()}
                {form.field("current", current).input("password", "current-password")}
                {new_password(&form, "New password", &policy)}
                {submit("Change the password")}
            </PostForm>
        </Panel>
    };
    Page::new(title, body)
}
