//! The few components that also run in the browser. Every page works without them.
//!
//! They hold no rules and no markup: the server sends HTML, and they put it in place.

mod dom;
mod form_check;
mod live;
mod stream;
mod upload;
mod zone;

pub use form_check::FormCheck;
pub use live::{LiveParts, LogTail};
pub use upload::{Uploader, uploaded};
pub use zone::BrowserZone;

/// Wakes every island on the page. `module` holds the function that Leptos exports for each.
#[cfg(feature = "hydrate")]
#[wasm_bindgen::prelude::wasm_bindgen]
pub fn wake(module: &wasm_bindgen::JsValue) -> Result<(), wasm_bindgen::JsValue> {
    use wasm_bindgen::JsCast;

    leptos::mount::hydrate_islands();
    for island in leptos::prelude::document().query_selector_all("leptos-island")?.values() {
        let island: web_sys::Element = island?.unchecked_into();
        let name = island.get_attribute("data-component").unwrap_or_default();
        js_sys::Reflect::get(module, &name.into())?.unchecked_into::<js_sys::Function>().call1(module, &island)?;
    }
    Ok(())
}
