//! What waits for an admin's decision, with all that is needed to decide on each row.

use leptos::prelude::*;

use super::projects::ROLES;
use crate::data::{Account, MailHealth, Paged, Status};
use crate::frame::frame;
use crate::ui::form::PostForm;
use crate::ui::table::pager;
use crate::ui::text::{counted, when};
use crate::ui::{Card, Tone, badge, empty, heading, link, notice};
use crate::{Form, Page};

pub struct Inbox {
    pub waiting: Paged<Account>,
    pub projects: Vec<String>,
    pub mail: MailHealth,
}

pub(super) fn admin_heading(aside: Option<AnyView>) -> AnyView {
    let tab = |href: &'static str, label: &'static str| {
        let here = frame().path.starts_with("/admin/users") == (href == "/admin/users");
        view! {
            <a href=href aria-current=here.then_some("page")>
                {label}
            </a>
        }
    };
    view! {
        {heading("Admin", None, aside)}
        <div class="filters">
            <nav class="tabs" aria-label="Admin">
                {tab("/admin", "Inbox")}
                {tab("/admin/users", "Users")}
            </nav>
        </div>
    }
    .into_any()
}

fn mail(health: MailHealth) -> Option<AnyView> {
    match health {
        MailHealth::Working => None,
        MailHealth::Off if frame().demo => Some(notice(Tone::Warning, "Mail is off in the demo.")),
        MailHealth::Off => Some(notice(
            Tone::Warning,
            "Mail is off. Addresses are not confirmed, nobody is told of your decisions, and password resets come to \
             this inbox. To turn it on, set smtp_url in gpuport.toml in the data folder, and restart.",
        )),
        MailHealth::Failing { waiting, error } => Some(notice(
            Tone::Bad,
            format!(
                "Mail is not getting through, and will be tried again ({}). The last error was {error}",
                counted(waiting, "message")
            ),
        )),
    }
}

fn decision(account: &Account, projects: &[String], form: &Form) -> AnyView {
    let id = account.id;
    let choices = projects.iter().map(|name| (name.clone(), name.clone()));
    let unchosen = (projects.len() != 1).then(|| (String::new(), "Choose…".to_string()));
    let project = form.field("project", "Project").within(id).select(unchosen.into_iter().chain(choices));
    let role = form.field("role", "Role").within(id).select(ROLES);
    let reason = form.field("reason", "Reason, which they are told (optional)").within(id).optional().text();
    let open = form.get("reason").is_some();
    view! {
        {form.general_problems()}
        <PostForm action=format!("/admin/requests/{id}/approve") class="inline">
            {project}
            {role}
            <button class="primary">"Approve"</button>
        </PostForm>
        <details open=open>
            <summary>"Reject…"</summary>
            <PostForm action=format!("/admin/requests/{id}/reject") class="inline">
                {reason}
                <button class="danger">"Reject"</button>
            </PostForm>
        </details>
    }
    .into_any()
}

pub(super) fn reset_link_button(username: &str) -> AnyView {
    let action = format!("/admin/users/{username}/reset-link");
    view! {
        <PostForm action=action>
            <button>"Make a reset link"</button>
        </PostForm>
    }
    .into_any()
}

fn request(account: Account, projects: &[String], form: &Form) -> impl IntoView + use<> {
    let (kind, at, text, decide) = match account.reset_asked_at.filter(|_| account.status == Status::Active) {
        Some(at) => {
            let advice = "Anyone can ask in another's name. Give the link only to the person themselves.";
            let action = format!("/admin/requests/{}/dismiss", account.id);
            let dismiss = view! {
                <PostForm action=action>
                    <button>"Dismiss"</button>
                </PostForm>
            };
            let buttons = view! { <div class="buttons">{reset_link_button(&account.username)}{dismiss}</div> };
            ("Password reset", at, advice.into(), buttons.into_any())
        }
        None => ("New account", account.created_at, account.purpose.clone(), decision(&account, projects, form)),
    };
    let doubt = (account.status == Status::Pending && !account.email_confirmed)
        .then(|| badge(Tone::Warning, "Address not confirmed"));
    let contact = [account.username, account.email, account.affiliation].into_iter().filter(|part| !part.is_empty());
    view! {
        <li>
            <div>
                <h3>
                    <span>{account.name}</span>
                    {badge(Tone::Neutral, kind)}
                    {doubt}
                </h3>
                <p class="minor">{contact.collect::<Vec<_>>().join(" · ")}" · "{when(at)}</p>
                <p class="purpose">{text}</p>
            </div>
            <div class="stack">{decide}</div>
        </li>
    }
}

/// `refused` is the form that was sent for one account and could not be carried out.
pub fn page(Inbox { waiting, projects, mail: health }: Inbox, refused: Option<(i64, Form)>) -> Page {
    let blank = Form::default();
    let form_of = |id: i64| refused.as_ref().filter(|(refused, _)| *refused == id).map_or(&blank, |(_, form)| form);
    let rows: Vec<_> = waiting.items.into_iter().map(|account| (form_of(account.id), account)).collect();
    let rows: Vec<_> = rows.into_iter().map(|(form, account)| request(account, &projects, form)).collect();
    let list = match rows.len() {
        0 => empty("Nothing waits for you. New registrations appear here.", None),
        _ => view! { <ul class="requests">{rows}</ul> }.into_any(),
    };
    let body = view! {
        {admin_heading(None)}
        {mail(health)}
        <Card title="Waiting for a decision" aside=Some(link("/admin/projects/new", "New project"))>
            {list}
            {pager(waiting.next)}
        </Card>
    };
    Page::new("Inbox", body)
}
