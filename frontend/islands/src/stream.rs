//! Server-sent events, received only while the page is visible.
//! A browser allows six connections to a host, so background tabs would soon block every other page.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use leptos::prelude::document;
use wasm_bindgen::prelude::*;
use web_sys::{EventSource, MessageEvent};

use crate::dom::listen;

/// Calls `receive` with each message, until the server sends the event `end`.
pub fn follow(url: String, receive: impl Fn(MessageEvent) + 'static) -> Result<(), JsValue> {
    let (receive, ended) = (Rc::new(receive), Rc::new(Cell::new(false)));
    let open = RefCell::new(None::<EventSource>);
    let adjust = move || {
        open.take().inspect(EventSource::close);
        if !document().hidden() && !ended.get() {
            let source = EventSource::new(&url)?;
            let (receive, ended, closing) = (receive.clone(), ended.clone(), source.clone());
            listen(&source, "message", move |event| receive(event.unchecked_into()))?;
            listen(&source, "end", move |_| {
                ended.set(true);
                closing.close();
            })?;
            open.replace(Some(source));
        }
        Ok::<_, JsValue>(())
    };
    adjust()?;
    listen(&document(), "visibilitychange", move |_| adjust().unwrap_throw())
}
