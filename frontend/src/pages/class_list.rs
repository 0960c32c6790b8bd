//! Importing a class list: the file, what it would do row by row, and what it did.

use leptos::prelude::*;

use super::members::role_name;
use crate::data::{ClassRow, Enrolment};
use crate::ui::form::{PostForm, hidden};
use crate::ui::table::{Column, table};
use crate::ui::text::counted;
use crate::ui::{Tone, badge, button, card, group, heading, notice, quiet, two_lines};
use crate::{Form, Page};

fn count(rows: &[ClassRow], enrolment: Option<Enrolment>) -> i64 {
    rows.iter().filter(|row| row.outcome.as_ref().ok() == enrolment.as_ref()).count() as i64
}

fn summary(rows: &[ClassRow]) -> String {
    format!(
        "{}, {} added, {} in the project already, {} with an error.",
        counted(count(rows, Some(Enrolment::NewAccount)), "new account"),
        counted(count(rows, Some(Enrolment::Joins)), "existing account"),
        count(rows, Some(Enrolment::AlreadyMember)),
        counted(count(rows, None), "row")
    )
}

/// Rows with errors come first.
fn rows(mut rows: Vec<ClassRow>) -> AnyView {
    rows.sort_by_key(|row| row.outcome.is_ok());
    let row = |row: ClassRow| {
        let (label, note) = match row.outcome {
            Ok(Enrolment::NewAccount) => (badge(Tone::Good, "New account"), row.note),
            Ok(Enrolment::Joins) => (badge(Tone::Active, "Joins"), row.note),
            Ok(Enrolment::AlreadyMember) => (badge(Tone::Neutral, "Member already"), row.note),
            Err(why) => (badge(Tone::Bad, "Error"), why),
        };
        let outcome = two_lines(label, view! { <span class="long">{note}</span> });
        vec![
            two_lines(row.name, row.email),
            row.line.into_any(),
            row.username.into_any(),
            role_name(row.role).into_any(),
            outcome,
        ]
    };
    table(&["Person", "Line", "User name", "Role", "Outcome"].map(Column::Text), rows.into_iter().map(row))
}

fn head(project: &str) -> AnyView {
    heading(
        "Import a class list",
        Some(format!("Into the project {project}.")),
        Some(button(format!("/projects/{project}/members"), "Members")),
    )
}

pub fn page(project: String, form: Form, preview: Option<Vec<ClassRow>>) -> Page {
    let action = format!("/projects/{project}/class-list");
    let fields = [
        quiet(
            "A CSV file, or cells pasted from a spreadsheet. It needs a column “email”, and may have “name” (or first and last name), “username”, “role” and “affiliation”.",
        ),
        group(
            "pair",
            [
                form.field("file", "File").optional().input("file", "off"),
                form.field("expires", "Last day of their accounts (optional)").optional().date(),
            ],
        ),
        form.field("list", "Or paste it").optional().textarea(6, "code"),
        group(
            "buttons",
            [view! { <button class=preview.is_none().then_some("primary")>"Preview"</button> }.into_any()],
        ),
    ];
    let preview = preview.map(|list| {
        let doable = list.len() as i64 - count(&list, None);
        let label = format!("Import {}", counted(doable, "row"));
        let parts =
            [hidden("list", form.value("list")), hidden("expires", form.value("expires")), hidden("action", "import")];
        let action = format!("{action}?import");
        let import = (doable > 0).then(|| {
            view! {
                <PostForm action=action multipart=true>
                    {parts}
                    <button class="primary">{label}</button>
                </PostForm>
            }
            .into_any()
        });
        let note =
            if count(&list, None) > 0 { " Those are left out: mend them, and import the list again." } else { "" };
        card("Preview", import, [quiet(format!("Nothing has changed yet. {}{note}", summary(&list))), rows(list)])
    });
    let list = view! {
        <PostForm action=action class="stack" multipart=true>
            {fields}
        </PostForm>
    };
    Page::of(
        "Import a class list",
        [head(&project), form.general_problems(), card("List", None, [list.into_any()]), preview.into_any()],
    )
}

pub fn done(project: String, list: Vec<ClassRow>, mailed: bool) -> Page {
    let links = match mailed {
        _ if count(&list, Some(Enrolment::NewAccount)) == 0 => "",
        true => " Each new user is mailed a link to choose a password.",
        false => " Mail is off, so give each new user their link. It works once, for a week, and is not shown again.",
    };
    Page::of(
        "Class list imported",
        [head(&project), notice(Tone::Good, summary(&list) + links), card("Imported", None, [rows(list)])],
    )
}
