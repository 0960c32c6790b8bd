//! Parts of a page that follow the server.

use leptos::prelude::*;
use wasm_bindgen::prelude::*;
use web_sys::Element;

use crate::dom::{anchor, replace_parts};
use crate::stream::follow;

/// The oldest text is dropped once a log on screen is higher than so many pixels.
const MAX_HEIGHT: i32 = 400_000;

/// Keeps parts of the page up to date with the HTML that `url` streams.
#[island]
pub fn LiveParts(url: String) -> impl IntoView {
    anchor(move |_| {
        follow(url, |message| replace_parts(&message.data().as_string().unwrap_or_default()).unwrap_throw())
    })
}

/// Keeps the element `#log` up to date with what the job prints. Its last child has the lines that can still change.
#[island]
pub fn LogTail(url: String) -> impl IntoView {
    anchor(move |_| {
        let log = document().get_element_by_id("log").ok_or("the page has no log")?;
        log.set_scroll_top(log.scroll_height());
        follow(url, move |message| show(&log, &message.data().as_string().unwrap_or_default()).unwrap_throw())
    })
}

fn show(log: &Element, json: &str) -> Result<(), JsValue> {
    let following = log.scroll_top() + log.client_height() + 24 >= log.scroll_height();
    let event: js_sys::Array = js_sys::JSON::parse(json)?.unchecked_into();
    let [settled, rest] = [1, 2].map(|index| event.get(index).as_string().unwrap_or_default());
    if event.get(0).is_truthy() {
        log.set_inner_html("<span></span>");
    }
    let last = log.last_element_child().ok_or("the log is empty")?;
    if !settled.is_empty() {
        last.insert_adjacent_html("beforebegin", &format!("<span>{settled}</span>"))?;
    }
    last.set_inner_html(&rest);
    while log.child_element_count() > 2 && log.scroll_height() > MAX_HEIGHT {
        log.first_element_child().inspect(|oldest| oldest.remove());
    }
    if following {
        log.set_scroll_top(log.scroll_height());
    }
    Ok(())
}
