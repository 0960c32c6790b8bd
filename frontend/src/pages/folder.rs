//! The file browser at a folder, and what its pages share.

use islands::Uploader;
use leptos::prelude::*;
use percent_encoding::utf8_percent_encode;
use scheduler_bridge::host::{Folder, Item, ItemKind};

use super::job::PATH;
use crate::data::{Browsing, Quota};
use crate::ui::allocation::meter;
use crate::ui::form::{PostForm, press};
use crate::ui::table::pager;
use crate::ui::text::{bytes, counted, when};
use crate::ui::{Card, button, card, empty, folded, group, heading, link, quiet};
use crate::{Form, Page};

pub fn href(path: &str) -> String {
    format!("/files/{}", utf8_percent_encode(path, PATH))
}

/// A button that says which of its form's actions is meant.
pub(super) fn doing(action: &'static str, label: &'static str, class: &'static str) -> AnyView {
    view! {
        <button name="action" value=action class=class>
            {label}
        </button>
    }
    .into_any()
}

/// The title, the places, and the folders above.
pub(super) fn head(at: &Browsing, buttons: Vec<AnyView>) -> AnyView {
    let tab = |place: &crate::data::PlaceInfo| {
        view! {
            <a href=href(&place.path) aria-current=(place.path == at.place.path).then_some("page")>
                {place.title.clone()}
            </a>
        }
    };
    let (mut path, mut steps) = (at.place.path.clone(), vec![link(href(&at.place.path), &at.place.folder)]);
    for name in at.inner.split('/').filter(|name| !name.is_empty()) {
        path = format!("{path}/{name}");
        steps.extend([view! { <span aria-hidden="true">"/"</span> }.into_any(), link(href(&path), name)]);
    }
    view! {
        {heading(title(at), None, Some(group("buttons", buttons)))}
        <div class="filters start">
            <nav class="tabs" aria-label="Places">
                {at.places.iter().map(tab).collect_view()}
            </nav>
            <nav class="trail" aria-label="Path">
                {steps}
            </nav>
        </div>
    }
    .into_any()
}

pub(super) fn title(at: &Browsing) -> String {
    if at.inner.is_empty() { "Files".into() } else { at.item.name.clone() }
}

/// Nothing for the top of a place.
pub(super) fn moving_and_deleting(at: &Browsing, form: &Form) -> Option<AnyView> {
    let (action, moving) = (href(&at.path()), form.part("move", vec![("new_path", at.path())]));
    let field = moving.field("new_path", "New path").hint("Or a folder to move it into, in any of your places.").text();
    let move_form = moving.posting(
        &action,
        "stack",
        [moving.general_problems(), field, group("buttons", [doing("move", "Move", "")])],
    );
    let what = match (&at.item.link, at.item.kind) {
        (Some(_), _) => "Only the link goes.",
        (None, ItemKind::Folder) => "All that it holds goes too. That cannot be undone.",
        _ => "That cannot be undone.",
    };
    let delete = Form::default().posting(
        action,
        "stack",
        [quiet(what), group("buttons", [doing("delete", "Delete for good", "danger")])],
    );
    let parts = [folded("Rename or move…", moving.was_sent(), move_form), folded("Delete…", false, delete)];
    (!at.inner.is_empty()).then(|| group("stack", parts))
}

fn row(folder: &str, item: Item) -> AnyView {
    let (address, is_folder) = (href(&format!("{folder}/{}", item.name)), item.kind == ItemKind::Folder);
    let note = match &item.link {
        Some(target) => Some(format!("→ {target}")),
        None => item.name.ends_with(".part").then(|| "unfinished".into()),
    };
    // A form would change the line breaks in a name.
    let value = utf8_percent_encode(&item.name, PATH).to_string();
    view! {
        <li class=if is_folder { "folder" } else { "file" }>
            <input type="checkbox" name="chosen" value=value aria-label=format!("Choose {}", item.name) />
            <span>
                {link(address, item.name + if is_folder { "/" } else { "" })}" "<span class="minor">{note}</span>
            </span>
            <span class="minor number">{(item.kind == ItemKind::File).then(|| bytes(item.bytes))}</span>
            <span class="minor number">{when(item.changed_at)}</span>
        </li>
    }
    .into_any()
}

fn listing(at: &Browsing, Folder { items, next, count }: Folder, form: &Form) -> AnyView {
    let (path, form) = (at.path(), form.part("chosen", Vec::new()));
    let to = form.field("to", "Move them into the folder").optional().default(&path).text();
    let chosen = group(
        "chosen",
        [
            group("inline", [to, doing("move-chosen", "Move", "")]),
            folded("Delete them…", false, group("buttons", [doing("delete-chosen", "Delete them for good", "danger")])),
        ],
    );
    let content = match items.is_empty() {
        true => empty("This folder is empty. Drop files on this page, or make one.", None),
        false => {
            let rows =
                view! { <ul class="listing">{items.into_iter().map(|item| row(&path, item)).collect_view()}</ul> };
            form.posting(href(&path), "stack", [form.general_problems(), rows.into_any(), chosen])
        }
    };
    let count = (count > 0).then(|| view! { <p class="minor">{counted(count as i64, "item")}</p> });
    view! { <Card id="listing">{content}{pager(next)}{count}</Card> }.into_any()
}

fn storage(quota: Option<Quota>) -> AnyView {
    let amount = quota.map(|quota| view! { <span class="number">{format!("{} of {}", bytes(quota.used_bytes), bytes(quota.limit_bytes))}</span> }.into_any());
    let note = match quota {
        None => Some(quiet("It is being measured. Look again in a moment.")),
        Some(quota) => quota.whole_disk.then(|| quiet("Of its file system. Any quota of your own is the site's.")),
    };
    view! {
        <Card id="storage" title="Storage" aside=amount>
            {quota.map(|quota| meter(&[("used", quota.used_bytes as f64)], quota.limit_bytes as f64))}
            {note}
        </Card>
    }
    .into_any()
}

fn upload(action: String, form: &Form) -> AnyView {
    let replace = form.field("replace", "Replace files of the same name").checkbox();
    view! {
        <Card title="Upload">
            <PostForm action=action class="stack upload" multipart=true>
                {replace}
                <div class="drop">
                    <p class="quiet awake">"Drop files or folders on this page."</p>
                    <div class="buttons">
                        <label class="pick">"Choose files"<input type="file" name="files" multiple /></label>
                        <label class="pick awake">
                            "Choose a folder"
                            {leptos::html::input().r#type("file").name("folder").attr("webkitdirectory", true)}
                        </label>
                    </div>
                </div>
                <div class="buttons asleep">{press("Upload", "primary")}</div>
                <progress id="upload-progress" aria-label="Upload" hidden></progress>
                <p id="upload-status" class="minor" role="status"></p>
                <ul id="upload-errors" class="errors" aria-live="polite"></ul>
                <Uploader />
            </PostForm>
        </Card>
    }
    .into_any()
}

/// What an upload changes.
pub fn parts(at: &Browsing, content: Folder, quota: Option<Quota>) -> AnyView {
    (listing(at, content, &Form::default()), storage(quota)).into_any()
}

pub fn page(at: Browsing, content: Folder, quota: Option<Quota>, form: Form) -> Page {
    let (action, new) = (href(&at.path()), form.part("new", Vec::new()));
    let buttons = group("buttons", [doing("new-folder", "Make a folder", ""), doing("new-file", "Make a file", "")]);
    let new = new.posting(&action, "stack", [new.general_problems(), new.field("name", "Name").text(), buttons]);
    let side = [
        upload(action.clone(), &form),
        storage(quota),
        card(
            "This folder",
            None,
            [
                folded("New folder or file…", form.text("part") == "new", new),
                moving_and_deleting(&at, &form).into_any(),
            ],
        ),
    ];
    let problems = form.get("part").is_none().then(|| form.general_problems());
    let head = head(&at, vec![button(format!("{action}?download"), "Download folder")]);
    Page::of(
        title(&at),
        [
            head,
            problems.into_any(),
            group("split browser", [group("stack", [listing(&at, content, &form)]), group("stack", side)]),
        ],
    )
}
