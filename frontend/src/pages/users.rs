//! The admins' list of accounts, and their form for a new one.

use leptos::prelude::*;

use super::entry::identity_fields;
use super::inbox::admin_heading;
use crate::data::{Account, Paged, Role, Status};
use crate::frame::frame;
use crate::ui::form::{hidden, press, submit};
use crate::ui::table::{Column, filter, pager, table};
use crate::ui::text::{last_day, when};
use crate::ui::{Card, Tone, action, badge, empty, group, link, quiet, two_lines, wish_fields};
use crate::{Form, Page};

pub(super) fn status(account: &Account) -> AnyView {
    match account.status {
        Status::Active if account.admin => badge(Tone::Active, "Admin"),
        Status::Active => badge(Tone::Good, "Active"),
        Status::Pending => badge(Tone::Warning, "Waits for approval"),
        Status::Unconfirmed => badge(Tone::Neutral, "Not confirmed"),
        Status::Rejected => badge(Tone::Bad, "Rejected"),
        Status::Suspended => badge(Tone::Bad, "Suspended"),
        Status::Expired => badge(Tone::Warning, "Expired"),
        Status::Closed => badge(Tone::Neutral, "Closed"),
        Status::Imported => badge(Tone::Neutral, "From Slurm, not linked"),
    }
}

pub fn list(accounts: Paged<Account>, form: Form) -> Page {
    let row = |account: &Account| {
        vec![
            two_lines(
                link(format!("/admin/users/{}", account.username), account.name.clone()),
                account.username.clone(),
            ),
            two_lines(account.email.clone(), account.affiliation.clone()),
            two_lines(status(account), account.expires_at.map(|end| format!("Last day {}", last_day(end)))),
            when(account.created_at),
        ]
    };
    let list = match accounts.items.as_slice() {
        [] => empty("Nobody matches. Try a shorter search.", None),
        accounts => table(&["Name", "Contact", "Status", "Since"].map(Column::Text), accounts.iter().map(row)),
    };
    let chosen =
        frame().query.iter().find(|(name, _)| name == "status").map(|(_, status)| hidden("status", status.clone()));
    let search = [
        form.field("search", "Name, user name or address").optional().input("search", "off"),
        chosen.into_any(),
        press("Search", ""),
    ];
    let statuses =
        [("", "All"), ("active", "Active"), ("suspended", "Suspended"), ("expired", "Expired"), ("closed", "Closed")];
    let users = view! {
        <Card title="Users" aside=Some(filter("Status", "status", &statuses))>
            <form class="inline" role="search">
                {search}
            </form>
            {list}
            {pager(accounts.next)}
        </Card>
    };
    Page::of("Users", [admin_heading(Some(action("/admin/new-user", "New user"))), users.into_any()])
}

pub fn new(form: Form, projects: Vec<String>) -> Page {
    let fields = [
        form.general_problems(),
        identity_fields(&form, false, None),
        form.field("affiliation", "Affiliation (optional)").optional().text(),
        group("pair", [wish_fields::first_project(&form, &projects), wish_fields::role(&form, Role::Lead)]),
        form.field("admin", "Make them an admin").checkbox(),
        submit("Create the user"),
    ];
    Page::panel(
        "New user",
        [
            quiet("They must choose their own password when they first log in."),
            form.posting("/admin/new-user", "stack", fields),
        ],
    )
}
