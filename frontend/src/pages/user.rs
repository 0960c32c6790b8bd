//! One account, as admins see it and change it.

use leptos::prelude::*;

use super::account::home;
use super::members::role_name;
use super::users::status;
use crate::data::{Account, Identity, Role, Status};
use crate::frame::frame;
use crate::ui::allocation::project_link;
use crate::ui::form::{hidden, post_button, press, submit};
use crate::ui::requests::reset_link_button;
use crate::ui::{button, card, folded, group, heading, quiet, secret, text_facts};
use crate::{Form, Page};

/// Something for the admin to hand over, which is shown this once.
pub enum Handover {
    TemporaryPassword { password: String, mailed: bool },
    ResetLink(String),
}

pub struct Dossier {
    pub account: Account,
    pub projects: Vec<(String, Role)>,
    pub identities: Vec<Identity>,
    /// Whether the portal can run jobs as Unix users, and make such users.
    pub can_link: bool,
    pub can_provision: bool,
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

fn action(account: &Account, verb: &str) -> String {
    format!("/admin/users/{}/{verb}", account.username)
}

fn profile(Dossier { account, identities, .. }: &Dossier, sent: &Form) -> AnyView {
    let ways = account
        .has_password
        .then(|| "Password".to_owned())
        .into_iter()
        .chain(identities.iter().map(|each| each.label.clone()));
    let rows = [
        ("User name", account.username.clone()),
        ("E-mail", format!("{}{}", account.email, if account.email_confirmed { "" } else { " (not confirmed)" })),
        ("Affiliation", account.affiliation.clone()),
        ("Purpose", account.purpose.clone()),
        ("Home", home(account)),
        ("Logs in with", ways.collect::<Vec<_>>().join(", ")),
        ("Two-step login", if account.has_totp { "On" } else { "Off" }.into()),
        ("Reason for status", account.status_reason.clone().unwrap_or_default()),
    ];
    let form = sent.part("address", Vec::new());
    let address = form.posting(
        action(account, "email"),
        "inline",
        [form.field("email", "New address").input("email", "off"), press("Change", "")],
    );
    let totp = post_button(action(account, "totp-off"), Vec::new(), "Turn it off", "danger");
    let totp = group("stack", [quiet("Do this only once you know that it is them who ask."), totp]);
    let parts = [
        text_facts(rows.into_iter().filter(|row| !row.1.is_empty()).collect()),
        (account.status == Status::Active)
            .then(|| folded("Change their address…", form.was_sent(), address))
            .into_any(),
        account.has_totp.then(|| folded("They have lost their second step…", false, totp)).into_any(),
    ];
    card("Profile", None, parts)
}

fn standing(account: &Account, sent: &Form) -> AnyView {
    let last_day = account
        .expires_at
        .map(|end| (end - chrono::Duration::seconds(1)).with_timezone(&frame().site_zone).date_naive().to_string());
    let form =
        sent.part("terms", vec![("expires", last_day.unwrap_or_default()), ("admin", account.admin.to_string())]);
    let fields = [
        form.field("expires", "Last day (optional)")
            .optional()
            .hint("They are warned two weeks before. Jobs that run then finish.")
            .date(),
        form.field("admin", "Admin").checkbox(),
        hidden("version", account.version()),
        submit("Save"),
    ];
    let ending = |status: &'static str, summary, about, label| {
        let form = sent.part(status, Vec::new());
        let fields = [
            hidden("status", status),
            form.field("reason", "Reason, which they are told").text(),
            press(label, "danger"),
        ];
        folded(
            summary,
            form.was_sent(),
            group("stack", [quiet(about), form.posting(action(account, "status"), "inline", fields)]),
        )
    };
    let parts = match account.status {
        Status::Active => vec![
            form.posting(action(account, "terms"), "stack", fields),
            ending(
                "suspended",
                "Suspend…",
                "This ends their logins, API tokens and jobs at once. You can reactivate them.",
                "Suspend",
            ),
        ],
        _ => vec![post_button(action(account, "status"), vec![("status", "active".into())], "Reactivate", "primary")],
    };
    let about = "This cannot be undone. They lose their projects and every way to log in. Their files and their ledger entries stay.";
    card("Standing", None, parts.into_iter().chain([ending("closed", "Close for good…", about, "Close")]))
}

fn unix_link(Dossier { account, can_link, can_provision, .. }: &Dossier, sent: &Form) -> AnyView {
    if !can_link {
        return card("Unix link", None, [quiet("Linking to a Unix account needs gpuport to be started as root.")]);
    }
    let form = sent.part("link", vec![("unix_account", account.unix_account.clone().unwrap_or_default())]);
    let fields = [
        group("inline", [form.field("unix_account", "Unix account").optional().text(), press("Save", "")]),
        can_provision
            .then(|| form.field("provision", "It does not exist yet: have the site's command make it").checkbox())
            .into_any(),
    ];
    let about = quiet(match crate::frame::frame().on_slurm {
        true => "They need one to submit. Their jobs run as it, and they take over its projects and history for good.",
        false => {
            "A linked user's jobs run as that Unix account, in its real home. Left empty, the portal manages a home for them."
        }
    });
    card("Unix link", None, [about, form.posting(action(account, "link"), "stack", fields)])
}

fn projects(projects: &[(String, Role)]) -> AnyView {
    let items = projects
        .iter()
        .map(|(name, role)| view! { <li>{project_link(name)}<span class="minor">{role_name(*role)}</span></li> });
    let list = view! { <ul class="files">{items.collect_view()}</ul> }.into_any();
    card("Projects", None, [if projects.is_empty() { quiet("None. Add them on a project's page.") } else { list }])
}

pub fn page(dossier: Dossier, handover: Option<Handover>, form: Form) -> Page {
    let account = &dossier.account;
    let (active, admitted) = (
        account.status == Status::Active,
        [Status::Active, Status::Suspended, Status::Expired].contains(&account.status),
    );
    let buttons = [
        Some(button(format!("/admin/audit?search={}", account.username), "Audit log")),
        active.then(|| reset_link_button(&account.username)),
    ];
    let left = [Some(profile(&dossier, &form)), admitted.then(|| projects(&dossier.projects))];
    let right = [admitted.then(|| standing(account, &form)), active.then(|| unix_link(&dossier, &form))];
    let parts = [
        heading(
            view! {
                <span>{account.name.clone()}</span>
                {status(account)}
            },
            None,
            Some(group("buttons", buttons.into_iter().flatten())),
        ),
        handover.map(|handover| hand_over(&account.username, handover)).into_any(),
        form.general_problems(),
        group("halves", [left, right].map(|cards| group("stack", cards.into_iter().flatten()))),
    ];
    Page::of(account.name.clone(), parts)
}
