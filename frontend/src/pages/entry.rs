//! The way in: first setup, registering, confirming, logging in, and waiting for approval.

use islands::BrowserZone;
use leptos::prelude::*;

use super::password::new_password;
use crate::data::{Account, PasswordRule, Status};
use crate::ui::form::{PostForm, hidden, submit};
use crate::ui::{Card, Panel, Tone, action, link, notice};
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
pub(super) fn identity_fields(form: &Form, own: bool) -> AnyView {
    let complete = |kind| if own { kind } else { "off" };
    view! {
        {form.field("name", "Full name").input("text", complete("name"))}
        {form
            .field("username", "User name")
            .hint("Letters, digits, dots, hyphens and underscores.")
            .input("text", complete("username"))}
        {form.field("email", "E-mail address").input("email", complete("email"))}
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
                {identity_fields(&form, true)}
                {new_password(&form, "Password", &rules)}
                {submit("Create the admin")}
            </PostForm>
        </Panel>
    };
    Page::new("Setup", body)
}

pub fn register(form: Form, rules: Vec<PasswordRule>) -> Page {
    let body = view! {
        <Panel title="Request an account">
            <PostForm action="/register" class="stack">
                {form.general_problems()}
                {identity_fields(&form, true)}
                {form
                    .field("affiliation", "Affiliation")
                    .hint("Your group, department or institute.")
                    .input("text", "organization")}
                {form
                    .field("purpose", "Purpose")
                    .hint("What you plan to run. Name your project, if it exists.")
                    .textarea(3, "prose")}
                {new_password(&form, "Password", &rules)}
                {submit("Register")}
            </PostForm>
            <p class="quiet">"Already have an account? "{link("/login", "Log in")}</p>
        </Panel>
    };
    Page::new("Register", body)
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
            <p>{format!("Continue only if it was you who registered as {username}.")}</p>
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
    match (account.status, &account.rejection) {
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

pub fn login(form: Form) -> Page {
    let body = view! {
        <Panel title="Log in">
            <PostForm action="/login" class="stack">
                {form.general_problems()}
                {hidden("next", form.value("next"))}
                {form.field("username", "User name or e-mail address").input("text", "username")}
                {form.field("password", "Password").input("password", "current-password")}
                {submit("Log in")}
            </PostForm>
            <p class="quiet">
                {link("/reset", "Forgot your password?")}" · "{link("/register", "Request an account")}
            </p>
        </Panel>
    };
    Page::new("Log in", body)
}

pub fn reset_asked(mail_on: bool) -> Page {
    if mail_on {
        message("Check your mail", "If an account has that address, we sent it a link that works for one hour.".into())
    } else {
        let text = "This portal sends no mail. If an account has that address, the admins now see your request: \
            contact one of them for your reset link.";
        message("Ask an admin", text.into())
    }
}
