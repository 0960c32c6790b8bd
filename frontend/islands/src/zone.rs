use js_sys::{Array, Intl, Object, Reflect};
use leptos::prelude::*;

use crate::dom::anchor;

/// Fills the hidden field `#timezone` with the browser's zone, so that a new account shows local times.
#[island]
pub fn BrowserZone() -> impl IntoView {
    anchor(|_| {
        let options = Intl::DateTimeFormat::new(&Array::new(), &Object::new()).resolved_options();
        let zone = Reflect::get(&options, &"timeZone".into())?.as_string().unwrap_or_default();
        document().get_element_by_id("timezone").ok_or("the page has no such field")?.set_attribute("value", &zone)
    })
}
