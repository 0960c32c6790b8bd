//! Parts of a page that follow the server.

use std::cell::RefCell;
use std::rc::Rc;

use leptos::prelude::*;
use wasm_bindgen::prelude::*;
use web_sys::Element;

use crate::dom::{anchor, replace_parts};
use crate::stream::follow;

/// The oldest text is dropped once a log on screen has more pieces than this.
const MAX_PIECES: u32 = 2000;

/// Keeps parts of the page up to date with the HTML that `url` streams.
#[island]
pub fn LiveParts(url: String) -> impl IntoView {
    anchor(move |_| {
        follow(
            move || url.clone(),
            |message| replace_parts(&message.data().as_string().unwrap_or_default()).unwrap_throw(),
        )
    })
}

/// Appends to the element `#log` what the job prints after the byte `offset`.
#[island]
pub fn LogTail(url: String, offset: u64) -> impl IntoView {
    anchor(move |_| {
        let log = document().get_element_by_id("log").ok_or("the page has no log")?;
        log.set_scroll_top(log.scroll_height());
        let offset = Rc::new(RefCell::new(offset.to_string()));
        let reached = offset.clone();
        follow(
            move || format!("{url}?offset={}", offset.borrow()),
            move |message| {
                reached.replace(message.last_event_id());
                append(&log, &message.data().as_string().unwrap_or_default()).unwrap_throw();
            },
        )
    })
}

/// The text arrives as JSON, since an event stream cannot carry a carriage return.
fn append(log: &Element, json: &str) -> Result<(), JsValue> {
    let following = log.scroll_top() + log.client_height() + 24 >= log.scroll_height();
    log.append_with_str_1(&js_sys::JSON::parse(json)?.as_string().unwrap_or_default())?;
    if let Some(oldest) = log.first_child().filter(|_| log.child_nodes().length() > MAX_PIECES) {
        log.remove_child(&oldest)?;
    }
    if following {
        log.set_scroll_top(log.scroll_height());
    }
    Ok(())
}
