//! The file browser at one file, and its editor.

use leptos::prelude::*;
use scheduler_bridge::host::stem_of_archive;
use scheduler_bridge::script;

use super::folder::{doing, head, href, moving_and_deleting, title};
use crate::data::{Browsing, LogPiece, PlaceInfo};
use crate::ui::form::{hidden, post_button};
use crate::ui::screen::{output, stretch};
use crate::ui::text::{bytes, when};
use crate::ui::{Card, action, button, card, empty, facts, group};
use crate::{Form, Page};

pub const IRREGULAR: &str = "This is no regular file, or a link that leads nowhere or out of this place.";
const IMAGES: [(&str, &str); 6] = [
    ("png", "image/png"),
    ("jpg", "image/jpeg"),
    ("jpeg", "image/jpeg"),
    ("gif", "image/gif"),
    ("webp", "image/webp"),
    ("svg", "image/svg+xml"),
];

pub fn image_type(name: &str) -> Option<&'static str> {
    let (_, ending) = name.rsplit_once('.')?;
    IMAGES.into_iter().find(|image| image.0.eq_ignore_ascii_case(ending)).map(|image| image.1)
}

/// The job form that suits a file, and what its button says. `inner` is its path in the place.
pub fn job_form(place: &PlaceInfo, inner: &str, text: &str) -> Option<(String, &'static str)> {
    let (name, in_job) = (inner.rsplit('/').next()?, format!("{}/{inner}", place.folder));
    let is_script = text.starts_with("#!") || [".sh", ".sbatch", ".slurm"].iter().any(|ending| name.ends_with(ending));
    let file = ("file", format!("{}/{inner}", place.path));
    let (fields, label) = match name {
        _ if name.starts_with("requirements") && name.ends_with(".txt") => {
            (vec![("preset", "venv".into()), ("venv.requirements", in_job)], "Build an environment…")
        }
        _ if name.ends_with(".py") && !text.contains("#SBATCH") => {
            (vec![("preset", "python".into()), ("python.file", in_job), file], "Run…")
        }
        _ if is_script => (vec![file], "Submit…"),
        _ => return None,
    };
    Some((format!("/jobs/new?{}", serde_urlencoded::to_string(fields).ok()?), label))
}

/// In place of a `piece` of it, there may be the reason why it cannot be read.
pub fn page(at: Browsing, piece: Result<LogPiece, String>, form: Form) -> Page {
    let (address, name) = (href(&at.path()), &at.item.name);
    let (download, is_archive) = (format!("{address}?download"), stem_of_archive(name).is_some());
    let text = piece.as_ref().ok().filter(|piece| !is_archive && !piece.text.contains('\0'));
    let is_short = at.item.bytes <= script::MAX_BYTES as u64;
    let editable = text.is_some() && is_short;
    let job = piece.as_ref().ok().filter(|_| is_short).and_then(|piece| job_form(&at.place, &at.inner, &piece.text));
    let buttons = [
        job.map(|(form, label)| action(form, label)),
        (is_archive && piece.is_ok())
            .then(|| post_button(&address, vec![("action", "unpack".into())], "Unpack here", "primary")),
        editable.then(|| button(format!("{address}?edit"), "Edit")),
        piece.is_ok().then(|| button(&download, "Download")),
    ];
    let content = match (&piece, text) {
        (Err(why), _) => empty(why, None),
        _ if image_type(name).is_some() => view! { <img class="picture" src=download alt=name.clone() /> }.into_any(),
        (_, Some(_)) if at.item.bytes == 0 => empty("This file is empty.", None),
        (_, Some(piece)) => (stretch(piece), output(None, "script whole", "Content", &piece.text)).into_any(),
        _ if is_archive => empty("An archive. Unpacking makes a new folder beside it.", None),
        _ => empty("This is neither UTF-8 text nor an image. Download it to open it.", None),
    };
    let about = [
        ("Size", Some(bytes(at.item.bytes).into_any())),
        ("Changed", Some(when(at.item.changed_at))),
        ("Link to", at.item.link.clone().map(IntoAny::into_any)),
        ("In a job", Some(view! { <code>{format!("{}/{}", at.place.folder, at.inner)}</code> }.into_any())),
    ];
    let about = facts(about.into_iter().filter_map(|(term, value)| Some((term, value?))).collect());
    let side = card("This file", None, [about, moving_and_deleting(&at, &form).into_any()]);
    let problems = form.get("part").is_none().then(|| form.general_problems()).into_any();
    let main = group("split", [view! { <Card>{content}</Card> }.into_any(), side]);
    Page::of(title(&at), [head(&at, buttons.into_iter().flatten().collect()), problems, main])
}

pub fn editor(at: Browsing, form: Form) -> Page {
    let address = href(&at.path());
    let submit = job_form(&at.place, &at.inner, form.text("text")).map(|_| doing("submit", "Save and submit…", ""));
    let parts = [
        form.problems_and_those_of(&["version"]),
        hidden("version", form.text("version")),
        form.field("text", "Text").optional().textarea(26, "code"),
        group(
            "buttons",
            [doing("save", "Save", "primary")].into_iter().chain(submit).chain([button(&address, "Close")]),
        ),
    ];
    let editor = form.posting(address, "stack", parts);
    Page::of(title(&at), [head(&at, Vec::new()), view! { <Card>{editor}</Card> }.into_any()])
}
