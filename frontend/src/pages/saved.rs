//! The jobs that a user has saved, and those that their projects share.

use leptos::prelude::*;

use crate::Page;
use crate::data::SavedJob;
use crate::ui::form::PostForm;
use crate::ui::table::{Column, table};
use crate::ui::{Card, action, empty, heading, link};

pub(super) fn open_link(saved: &SavedJob) -> AnyView {
    link(format!("/jobs/new?saved={}", saved.id), saved.name.clone())
}

pub fn page(saved: Vec<SavedJob>) -> Page {
    let row = |saved: &SavedJob| {
        let action = format!("/jobs/saved/{}/delete", saved.id);
        let delete = saved.own.then(|| {
            view! {
                <PostForm action=action>
                    <button>"Delete"</button>
                </PostForm>
            }
        });
        let shared = saved.shared_with.clone().unwrap_or_else(|| "Nobody".into());
        vec![open_link(saved), saved.user.clone().into_any(), shared.into_any(), delete.into_any()]
    };
    let list = match saved.as_slice() {
        [] => empty("Nothing is saved yet. Fill in the job form, and choose “Save for later”.", None),
        saved => table(
            &[Column::Text("Name"), Column::Text("Saved by"), Column::Text("Shared with"), Column::Actions],
            saved.iter().map(row),
        ),
    };
    Page::new(
        "Saved jobs",
        view! {
            {heading("Saved jobs", None, Some(action("/jobs/new", "New job")))}
            <Card>{list}</Card>
        },
    )
}
