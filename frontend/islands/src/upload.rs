//! Sends the files that are dropped or chosen, piece by piece, and goes on where it was after a broken connection.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use js_sys::{Array, Promise, Reflect};
use leptos::prelude::*;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::{JsFuture, spawn_local};
use web_sys::{
    DragEvent, Element, File, FileSystemDirectoryEntry, FileSystemEntry, FileSystemFileEntry, FormData, Headers,
    HtmlFormElement, HtmlInputElement, RequestInit, Response,
};

use crate::dom::{anchor, listen, replace_parts};

const PIECE_BYTES: u64 = 4 << 20;
const RETRY_MS: i32 = 2000;
const SHOWN_ERRORS: u32 = 10;

/// Amounts count from when it was last idle.
struct Queue {
    form: HtmlFormElement,
    /// Each with its path in the folder.
    waiting: RefCell<VecDeque<(String, File)>>,
    busy: Cell<bool>,
    bytes: Cell<u64>,
}

enum Sent {
    Stored,
    /// There is one of its name.
    Kept,
    Refused(String),
}

/// What to say after an upload.
pub fn uploaded(stored: u32, kept: u32) -> String {
    let rest = format!(" Skipped, since their names are taken: {kept}. Tick “Replace” to replace those.");
    format!("Files uploaded: {stored}.{}", if kept > 0 { &rest } else { "" })
}

/// Takes over the enclosing form.
#[island]
pub fn Uploader() -> impl IntoView {
    anchor(|element| {
        let form: HtmlFormElement = element.closest("form")?.ok_or("not inside a form")?.unchecked_into();
        let queue = Rc::new(Queue { form, waiting: RefCell::default(), busy: false.into(), bytes: 0.into() });
        let (for_choices, for_drops) = (queue.clone(), queue.clone());
        listen(&queue.form, "change", move |event| {
            let Some(input) = event.target().map(JsCast::unchecked_into::<HtmlInputElement>) else { return };
            let Some(files) = input.files() else { return };
            let named = |file: File| {
                (text(&file, "webkitRelativePath").filter(|path| !path.is_empty()).unwrap_or(file.name()), file)
            };
            for_choices.add((0..files.length()).filter_map(|index| files.get(index)).map(named).collect());
            input.set_value("");
        })?;
        listen(&document(), "dragover", |event| event.prevent_default())?;
        listen(&document(), "drop", move |event| {
            let Some(items) = event.unchecked_ref::<DragEvent>().data_transfer().map(|dropped| dropped.items()) else {
                return;
            };
            let entries =
                Vec::from_iter((0..items.length()).filter_map(|index| items.get(index)?.webkit_get_as_entry().ok()?));
            let queue = for_drops.clone();
            if !entries.is_empty() {
                event.prevent_default();
                spawn_local(async move {
                    match gather(entries).await {
                        Ok(files) => queue.add(files),
                        Err(_) => complain("What was dropped cannot be read.").unwrap_throw(),
                    }
                });
            }
        })?;
        listen(&window(), "beforeunload", move |event| {
            if queue.busy.get() {
                event.prevent_default()
            }
        })
    })
}

fn part(name: &str) -> Result<Element, JsValue> {
    Ok(document().get_element_by_id(&format!("upload-{name}")).ok_or("the form lacks a part")?)
}

fn text(object: &JsValue, key: &str) -> Option<String> {
    Reflect::get(object, &key.into()).ok()?.as_string()
}

fn complain(message: &str) -> Result<(), JsValue> {
    let (list, line) = (part("errors")?, document().create_element("li")?);
    line.set_text_content(Some(message));
    if list.child_element_count() < SHOWN_ERRORS { list.append_with_node_1(&line) } else { Ok(()) }
}

/// The files in what was dropped, and in its folders.
async fn gather(mut entries: Vec<FileSystemEntry>) -> Result<Vec<(String, File)>, JsValue> {
    let mut files = Vec::new();
    while let Some(entry) = entries.pop() {
        if entry.is_file() {
            let one: &FileSystemFileEntry = entry.unchecked_ref();
            let file =
                JsFuture::from(Promise::new(&mut |done, failed| one.file_with_callback_and_callback(&done, &failed)))
                    .await?;
            files.push((entry.full_path().trim_start_matches('/').into(), file.unchecked_into()));
            continue;
        }
        // It gives a hundred at a time.
        let reader = entry.unchecked_ref::<FileSystemDirectoryEntry>().create_reader();
        loop {
            let read =
                Promise::new(&mut |done, failed| drop(reader.read_entries_with_callback_and_callback(&done, &failed)));
            let some: Array = JsFuture::from(read).await?.unchecked_into();
            if some.length() == 0 {
                break;
            }
            entries.extend(some.iter().map(JsCast::unchecked_into));
        }
    }
    Ok(files)
}

impl Queue {
    fn add(self: &Rc<Self>, files: Vec<(String, File)>) {
        self.bytes.update(|bytes| bytes + files.iter().map(|(_, file)| file.size() as u64).sum::<u64>());
        self.waiting.borrow_mut().extend(files);
        if !self.busy.replace(true) {
            let queue = self.clone();
            spawn_local(async move { queue.work().await.unwrap_throw() });
        }
    }

    async fn work(&self) -> Result<(), JsValue> {
        let (mut before, mut counts) = (0, [0_u32; 3]);
        part("errors")?.set_inner_html("");
        part("progress")?.remove_attribute("hidden")?;
        while let Some((path, file)) = { self.waiting.borrow_mut().pop_front() } {
            match self.send(&path, &file, before).await? {
                Sent::Stored => counts[0] += 1,
                Sent::Kept => counts[1] += 1,
                Sent::Refused(why) => complain(&format!("{path}: {why}")).map(|()| counts[2] += 1)?,
            }
            before += file.size() as u64;
        }
        self.bytes.set(0);
        self.busy.set(false);
        part("progress")?.set_attribute("hidden", "")?;
        let refused = if counts[2] > 0 { format!(" Refused: {}.", counts[2]) } else { String::new() };
        part("status")?.set_text_content(Some(&(uploaded(counts[0], counts[1]) + &refused)));
        let page: Response =
            JsFuture::from(window().fetch_with_str(&format!("{}?parts", self.address()))).await?.unchecked_into();
        replace_parts(&JsFuture::from(page.text()?).await?.as_string().unwrap_or_default())
    }

    fn address(&self) -> String {
        self.form.get_attribute("action").unwrap_or_default()
    }

    /// A long file's first piece is empty, and asks how much is there already.
    async fn send(&self, path: &str, file: &File, before: u64) -> Result<Sent, JsValue> {
        let (fields, size, headers) = (FormData::new_with_form(&self.form)?, file.size() as u64, Headers::new()?);
        headers.set("x-csrf", &fields.get("csrf").as_string().unwrap_or_default())?;
        let key = if size > PIECE_BYTES { format!("&key={}", file.last_modified() as i64) } else { String::new() };
        let (name, keep) = (String::from(js_sys::encode_uri_component(path)), !fields.has("replace"));
        let (mut offset, mut end) = (0, if key.is_empty() { size } else { 0 });
        loop {
            let percent = 100 * (before + offset) / self.bytes.get().max(1);
            part("progress")?
                .set_attribute("max", "100")
                .and(part("progress")?.set_attribute("value", &percent.to_string()))?;
            let left = self.waiting.borrow().len();
            part("status")?.set_text_content(Some(&format!(
                "{percent}%: {path}{}",
                if left > 0 { format!(", and {left} more") } else { String::new() }
            )));
            // Read first, so that a file that has changed is not taken for a broken connection.
            let Ok(piece) =
                JsFuture::from(file.slice_with_f64_and_f64(offset as f64, end as f64)?.array_buffer()).await
            else {
                return Ok(Sent::Refused("It cannot be read, or has changed since it was chosen.".into()));
            };
            let request = RequestInit::new();
            request.set_method("PUT");
            request.set_headers(&headers);
            request.set_body(&piece);
            request.set_redirect(web_sys::RequestRedirect::Manual);
            let url = format!("{}/{name}?size={size}&offset={offset}&keep={keep}{key}", self.address());
            let reply = JsFuture::from(window().fetch_with_str_and_init(&url, &request))
                .await
                .map(JsCast::unchecked_into::<Response>);
            let Some(reply) = reply.ok().filter(|reply| !(502..=504).contains(&reply.status())) else {
                part("status")?.set_text_content(Some("The connection is lost. The upload goes on when it is back."));
                JsFuture::from(Promise::new(&mut |done, _| {
                    drop(window().set_timeout_with_callback_and_timeout_and_arguments_0(&done, RETRY_MS))
                }))
                .await?;
                continue;
            };
            let answer = JsFuture::from(reply.json()?).await.unwrap_or_default();
            let Some(received) = Reflect::get(&answer, &"received".into()).ok().and_then(|bytes| bytes.as_f64()) else {
                let within = |keys: &[&str]| {
                    keys.iter()
                        .try_fold(answer.clone(), |part, key| Reflect::get(&part, &(*key).into()))
                        .ok()?
                        .as_string()
                };
                if within(&["error", "problems", "0", "field"]).is_some_and(|field| field == "keep") {
                    return Ok(Sent::Kept);
                }
                let guess = if reply.status() == 413 {
                    "A proxy in front of the portal refuses its size."
                } else {
                    "Your login has ended. Reload the page."
                };
                return Ok(Sent::Refused(within(&["error", "message"]).unwrap_or(guess.into())));
            };
            if Reflect::get(&answer, &"file".into())?.is_truthy() {
                return Ok(Sent::Stored);
            }
            (offset, end) = (received as u64, size.min(received as u64 + PIECE_BYTES));
        }
    }
}
