//! The audit log: who did what, and what it changed.

use leptos::prelude::*;
use serde_json::Value;

use super::inbox::admin_heading;
use crate::data::{AuditEntry, Paged};
use crate::ui::form::press;
use crate::ui::table::{Column, pager, query_with, table};
use crate::ui::text::when;
use crate::ui::{Card, button, empty, two_lines};
use crate::{Form, Page};

const AREAS: [(&str, &str); 15] = [
    ("", "All"),
    ("request", "Requests"),
    ("account", "Accounts"),
    ("address", "Addresses"),
    ("allocation", "Allocations"),
    ("project", "Projects"),
    ("member", "Members"),
    ("job", "Jobs"),
    ("login", "Logins"),
    ("password", "Passwords"),
    ("totp", "Two-step login"),
    ("identity", "Outside identities"),
    ("token", "API tokens"),
    ("ssh_key", "SSH keys"),
    ("portal", "The portal"),
];

fn shown(value: &Value) -> String {
    match value {
        Value::Null => "none".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Each value that is new or has changed, with what it was.
fn changes(before: &Value, after: &Value) -> AnyView {
    let names = std::collections::BTreeSet::from_iter(
        [before, after].into_iter().filter_map(Value::as_object).flat_map(|map| map.keys()),
    );
    let changed = names.into_iter().filter(|name| before[name] != after[name]).map(|name| {
        let was = (!before[name].is_null()).then(|| {
            view! {
                <del>{shown(&before[name])}</del>
                " → "
            }
        });
        view! {
            <li>
                <span class="quiet">{format!("{}: ", name.replace('_', " "))}</span>
                {was}
                {shown(&after[name])}
            </li>
        }
    });
    view! {
        <ul class="changes">
            {changed.collect_view()}{after.as_str().map(|text| view! { <li>{text.to_owned()}</li> })}
        </ul>
    }
    .into_any()
}

pub fn page(entries: Paged<AuditEntry>, form: Form) -> Page {
    let row = |entry: AuditEntry| {
        vec![
            two_lines(entry.event, entry.subject),
            when(entry.at),
            two_lines(entry.actor, entry.client),
            changes(&entry.before, &entry.after),
        ]
    };
    let list = match entries.items.len() {
        0 => empty("Nothing matches. Try fewer words, or a longer period.", None),
        _ => table(&["What", "When", "Who", "Change"].map(Column::Text), entries.items.into_iter().map(row)),
    };
    let fields = [
        form.field("search", "Words").optional().input("search", "off"),
        form.field("area", "About").select(AREAS),
        form.field("from", "From").optional().date(),
        form.field("until", "Until").optional().date(),
        press("Search", ""),
    ];
    let file = button(format!("/admin/audit.csv{}", query_with("after", None)), "Download CSV");
    let log = view! {
        <div class="audit">
            <Card>
                <form class="inline" role="search">
                    {fields}
                </form>
                {list}
                {pager(entries.next)}
            </Card>
        </div>
    };
    Page::of("Audit", [admin_heading(Some(file)), log.into_any()])
}
