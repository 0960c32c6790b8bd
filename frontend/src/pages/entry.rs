//! The way in: first setup, registering, confirming, logging in, and waiting for approval.

use islands::BrowserZone;
use leptos::prelude::*;

use super::password::new_password;
use crate::data::{Account, PasswordRule, Providers, Status};
use crate::ui::form::{PostForm, hidden, submit};
use crate::ui::{Card, Panel, Tone, action, link, notice, quiet};
use crate::{Form, Page};

pub fn welcome(set_up: bool) -> Page {
    let step = |title: &'static str, text: &'static str| {
        view! {
            <Card title=title>
                <p class="quiet">{text}</p>
            </Card>
        }
    };
    let unready = "This portal has no admin yet. Whoever started it: open the setup link that it printed.";
    let body = view! {
        {(!set_up).then(|| notice(Tone::Warning, unready))}
        <section class="hero">
            <h1>"GPUs for your research"</h1>
            <p>"Submit a job from your browser, watch it run, and see what it cost."</p>
            <div class="buttons">
                {action("/register", "Request an account")}<a class="button" href="/login">
                    "Log in"
                </a>
            </div>
        </section>
        <div class="thirds">
            {step("1. Register", "Say who you are and what you plan. An admin puts you in a project with GPU-hours.")}
            {step(
                "2. Submit",
                "Choose GPUs and time, then give a command or upload a program. You see the cost first.",
            )} {step("3. Follow", "Read the log as it is written, download the results, and see the GPU-hours left.")}
        </div>
    };
    Page::new("Welcome", body)
}

/// The fields that every new account has.
pub(super) fn identity_fields(form: &Form, own: bool, address_hint: Option<String>) -> AnyView {
    let address = match form.text("invitation") {
        "" => form
            .field("email", "E-mail address")
            .hint(address_hint.unwrap_or_default())
            .input("email", if own { "email" } else { "off" }),
        token => view! {
            {hidden("invitation", token)}
            {hidden("email", form.value("email"))}
            {quiet(format!("Your address is {}.", form.text("email")))}
            {form.errors("email", "email")}
        }
        .into_any(),
    };
    let complete = |kind| if own { kind } else { "off" };
    view! {
        {form.field("name", "Full name").input("text", complete("name"))}
        {form
            .field("username", "User name")
            .hint("Letters, digits, dots, hyphens and underscores.")
            .input("text", complete("username"))}
        {address}
        {own
            .then(|| {
                view! {
                    {hidden("timezone", form.value("timezone"))}
                    <BrowserZone />
                }
            })}
    }
    .into_any()
}

pub fn setup(form: Form, rules: Vec<PasswordRule>) -> Page {
    let body = view! {
        <Panel title="Create the first admin">
            <p class="quiet">"You get a starter project with GPU-hours, so you can submit a job at once."</p>
            <PostForm action="/setup" class="stack">
                {form.general_problems()}
                {hidden("token", form.value("token"))}
                {identity_fields(&form, true, None)}
                {new_password(&form, "Password", &rules)}
                <div class="field" hidden=crate::frame::frame().on_slurm>
                    {form.field("internet", "Let all jobs reach the internet").checkbox()}
                    <p class="minor">
                        "Users need it for pip install. This machine and private networks stay closed either way."
                    </p>
                </div>
                {submit("Create the admin")}
            </PostForm>
        </Panel>
    };
    Page::new("Setup", body)
}

/// Who may register, and in which other ways.
pub struct Gate {
    pub invited_to: Option<String>,
    pub invitation_only: bool,
    pub domain_rule: Option<String>,
    pub providers: Providers,
}

/// What an admin decides by.
pub(super) fn purpose_fields(form: &Form, purpose_needed: bool) -> [AnyView; 2] {
    let purpose = form.field("purpose", "Purpose").hint("What you plan to run. Name your project, if it exists.");
    [
        form.field("affiliation", "Affiliation")
            .hint("Your group, department or institute.")
            .input("text", "organization"),
        purpose_needed.then(|| purpose.textarea(3, "prose")).into_any(),
    ]
}

pub fn register(form: Form, rules: Vec<PasswordRule>, gate: Gate) -> Page {
    let outside: Vec<_> = [gate.providers.oidc, gate.providers.ldap].into_iter().flatten().collect();
    let known = if outside.is_empty() {
        "Already have an account? ".into()
    } else {
        format!("Have an account here, or with {}? ", outside.join(" or "))
    };
    let log_in = view! { <p class="quiet">{known}{link("/login", "Log in")}</p> }.into_any();
    if gate.invitation_only && gate.invited_to.is_none() {
        return Page::panel(
            "By invitation only",
            [quiet("Ask the lead of your project to invite you, and follow the link that you get."), log_in],
        );
    }
    let invited =
        gate.invited_to.as_ref().map(|project| quiet(format!("You are invited to the project {project}."))).into_any();
    let [affiliation, purpose] = purpose_fields(&form, gate.invited_to.is_none());
    let fields = [
        form.general_problems(),
        identity_fields(&form, true, gate.domain_rule),
        affiliation,
        purpose,
        new_password(&form, "Password", &rules),
        submit("Register"),
    ];
    Page::panel("Request an account", [invited, form.posting("/register", "stack", fields), log_in])
}

fn message(title: &'static str, text: String) -> Page {
    Page::new(
        title,
        view! {
            <Panel title=title>
                <p>{text}</p>
            </Panel>
        },
    )
}

pub fn registered(mail_on: bool) -> Page {
    if mail_on {
        let text = "We sent you a link that confirms your address. Once you have followed it, an admin reviews your \
            request. If no mail comes, log in to correct the address.";
        message("Check your mail", text.into())
    } else {
        let text = "An admin will review your request. This portal sends no mail, so log in later to see the decision.";
        message("Request sent", text.into())
    }
}

/// Confirming takes a click, because mail scanners open every link.
pub fn confirm(token: String, username: String) -> Page {
    let body = view! {
        <Panel title="Confirm your address">
            <p>{format!("Continue only if the account {username} is yours.")}</p>
            <PostForm action="/confirm">{hidden("token", token)}{submit("Confirm my address")}</PostForm>
        </Panel>
    };
    Page::new("Confirm your address", body)
}

pub fn confirmed() -> Page {
    message("Address confirmed", "An admin will now review your request, and you will get the decision by mail.".into())
}

/// What someone sees who has logged in, but is not approved.
pub fn standing(account: &Account, form: Form) -> Page {
    match (account.status, &account.status_reason) {
        (Status::Unconfirmed, _) => {
            let sent = format!("Follow the link that we sent to {}. It works for two days.", account.email);
            let field =
                form.field("email", "No mail? Check the address").default(&account.email).input("email", "email");
            let body = view! {
                <Panel title="Confirm your address">
                    <p>{sent}</p>
                    <PostForm action="/confirm/again" class="stack">
                        {form.general_problems()}
                        {field}
                        {submit("Send it again")}
                    </PostForm>
                </Panel>
            };
            Page::new("Confirm your address", body)
        }
        (Status::Rejected, Some(reason)) => {
            message("Request declined", format!("An admin declined your request: {reason}"))
        }
        (Status::Rejected, None) => message("Request declined", "An admin declined your request.".into()),
        _ => {
            message("Waiting for approval", "An admin has yet to review your request. Then you can submit jobs.".into())
        }
    }
}

pub fn login(form: Form, providers: Providers) -> Page {
    let next = serde_urlencoded::to_string([("next", form.text("next"))]).unwrap_or_default();
    let oidc = providers.oidc.map(|label| {
        view! {
            <div class="buttons">
                <a class="button" href=format!("/login/oidc?{next}")>
                    {format!("Log in with {label}")}
                </a>
            </div>
            <p class="or">"or"</p>
        }
    });
    let directory = providers.ldap.map(|label| {
        form.field("with", "Log in with").select([("ldap", label), ("password", "This portal's own password".into())])
    });
    let fields = [
        hidden("next", form.value("next")),
        directory.into_any(),
        form.field("username", "User name or e-mail address").input("text", "username"),
        form.field("password", "Password").input("password", "current-password"),
        submit("Log in"),
    ];
    let more = view! { <p class="quiet">{link("/reset", "Forgot your password?")}" · "{link("/register", "Request an account")}</p> };
    Page::panel(
        "Log in",
        [form.general_problems(), oidc.into_any(), form.posting("/login", "stack", fields), more.into_any()],
    )
}

pub fn second_step(form: Form) -> Page {
    let fields = [
        form.general_problems(),
        hidden("token", form.value("token")),
        hidden("next", form.value("next")),
        form.field("code", "Code")
            .hint("From your authenticator app, or one of your recovery codes.")
            .focused()
            .input("text", "one-time-code"),
        submit("Log in"),
    ];
    Page::panel("One more step", [form.posting("/login/code", "stack", fields)])
}

pub fn reset_asked(mail_on: bool) -> Page {
    if mail_on {
        message("Check your mail", "If an account has that address, we sent it a link that works for one hour. If the address was never confirmed, the admins have your request instead: contact one of them.".into())
    } else {
        let text = "This portal sends no mail. If an account has that address, the admins now see your request: \
            contact one of them for your reset link.";
        message("Ask an admin", text.into())
    }
}
