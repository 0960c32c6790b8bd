//! Accounts, as admins see them.

use leptos::prelude::*;

use super::entry::identity_fields;
use super::inbox::{admin_heading, reset_link_button};
use super::projects::ROLES;
use crate::data::{Account, Paged, Status};
use crate::ui::allocation::project_link;
use crate::ui::form::{PostForm, submit};
use crate::ui::table::{Column, pager, table};
use crate::ui::text::when;
use crate::ui::{Card, Panel, Tone, action, badge, empty, facts, heading, link, secret, two_lines};
use crate::{Form, Page};

fn status(account: &Account) -> AnyView {
    match account.status {
        Status::Active if account.admin => badge(Tone::Active, "Admin"),
        Status::Active => badge(Tone::Good, "Active"),
        Status::Pending => badge(Tone::Warning, "Waits for approval"),
        Status::Unconfirmed => badge(Tone::Neutral, "Not confirmed"),
        Status::Rejected => badge(Tone::Bad, "Rejected"),
    }
}

pub(super) fn profile(account: &Account) -> AnyView {
    let home = account
        .unix_account
        .as_ref()
        .map_or("Managed by the portal".into(), |name| format!("That of the Unix account {name}"));
    let rows = [
        ("Name", account.name.clone()),
        ("User name", account.username.clone()),
        ("E-mail", account.email.clone()),
        ("Affiliation", account.affiliation.clone()),
        ("Purpose", account.purpose.clone()),
        ("Home", home),
    ];
    facts(rows.into_iter().filter(|row| !row.1.is_empty()).map(|(term, value)| (term, value.into_any())).collect())
}

pub fn list(accounts: Paged<Account>, form: Form) -> Page {
    let row = |account: &Account| {
        vec![
            two_lines(
                link(format!("/admin/users/{}", account.username), account.name.clone()),
                account.username.clone(),
            ),
            two_lines(account.email.clone(), account.affiliation.clone()),
            status(account),
            when(account.created_at),
        ]
    };
    let list = match accounts.items.as_slice() {
        [] => empty("Nobody matches. Try a shorter search.", None),
        accounts => table(&["Name", "Contact", "Status", "Since"].map(Column::Text), accounts.iter().map(row)),
    };
    let search = form.field("search", "Name, user name or address").optional().input("search", "off");
    let body = view! {
        {admin_heading(Some(action("/admin/new-user", "New user")))}
        <Card>
            <form class="inline" role="search">
                {search}
                <button>"Search"</button>
            </form>
            {list}
            {pager(accounts.next)}
        </Card>
    };
    Page::new("Users", body)
}

pub fn new(form: Form, projects: Vec<String>) -> Page {
    let projects = projects.into_iter().map(|name| (name.clone(), name));
    let body = view! {
        <Panel title="New user">
            <p class="quiet">"They must choose their own password when they first log in."</p>
            <PostForm action="/admin/new-user" class="stack">
                {form.general_problems()}
                {identity_fields(&form, false)}
                {form.field("affiliation", "Affiliation (optional)").optional().text()}
                <div class="pair">
                    {form.field("project", "Project").select(projects)}{form.field("role", "Role").select(ROLES)}
                </div>
                {form.field("admin", "Make them an admin").checkbox()}
                {submit("Create the user")}
            </PostForm>
        </Panel>
    };
    Page::new("New user", body)
}

/// Something for the admin to hand over, which is shown this once.
pub enum Handover {
    TemporaryPassword { password: String, mailed: bool },
    ResetLink(String),
}

fn hand_over(username: &str, handover: Handover) -> AnyView {
    match handover {
        Handover::TemporaryPassword { password, mailed } => {
            let mail = if mailed { "They were mailed a link to choose a password. Or give" } else { "Give" };
            secret(
                format!(
                    "The account {username} exists. {mail} them this temporary password, which is not shown again."
                ),
                password,
            )
        }
        Handover::ResetLink(url) => {
            secret(format!("Give this link to {username} alone. It works once, for a day."), url)
        }
    }
}

pub struct Dossier {
    pub account: Account,
    pub projects: Vec<String>,
    /// Whether the portal can run jobs as Unix users.
    pub can_link: bool,
}

pub fn one(Dossier { account, projects, can_link }: Dossier, handover: Option<Handover>, form: Form) -> Page {
    let username = account.username.clone();
    let active = account.status == Status::Active;
    let unix = if can_link {
        let current = account.unix_account.clone().unwrap_or_default();
        let field = form.field("unix_account", "Unix account").optional().default(current).text();
        let action = format!("/admin/users/{username}/link");
        view! {
            <p class="quiet">
                "A linked user's jobs run as that Unix account, in its real home. Left empty, the portal \
                    manages a home for them."
            </p>
            <PostForm action=action class="inline">
                {field}
                <button>"Save"</button>
            </PostForm>
        }
        .into_any()
    } else {
        view! { <p class="quiet">"Linking to a Unix account needs gpuport to be started as root."</p> }.into_any()
    };
    let memberships = match projects.len() {
        0 => view! { <p class="quiet">"None. Add them on a project's page."</p> }.into_any(),
        _ => {
            let items = projects.iter().map(|name| view! { <li>{project_link(name)}</li> });
            view! { <ul class="files">{items.collect_view()}</ul> }.into_any()
        }
    };
    let (title, profile) = (account.name.clone(), profile(&account));
    let body = view! {
        {heading(
            view! {
                <span>{title.clone()}</span>
                {status(&account)}
            },
            None,
            active.then(|| reset_link_button(&username)),
        )}
        {handover.map(|handover| hand_over(&username, handover))}
        <div class="halves">
            <Card title="Profile">{profile}</Card>
            {active
                .then(|| {
                    view! {
                        <div class="stack">
                            <Card title="Projects">{memberships}</Card>
                            <Card title="Unix link">{unix}</Card>
                        </div>
                    }
                })}
        </div>
    };
    Page::new(title, body)
}
