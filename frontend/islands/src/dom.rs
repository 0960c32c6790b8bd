//! What the islands share.

use leptos::html::Span;
use leptos::prelude::*;
use wasm_bindgen::prelude::*;
use web_sys::{Element, Event, EventTarget, HtmlElement, HtmlTemplateElement};

/// An invisible element that runs `start` once it is in a browser, and is then marked `data-awake`.
pub fn anchor(start: impl FnOnce(&Element) -> Result<(), JsValue> + 'static) -> impl IntoView {
    let node = NodeRef::<Span>::new();
    #[cfg(feature = "hydrate")]
    node.on_load(move |span| start(&span).and_then(|()| span.set_attribute("data-awake", "")).unwrap_throw());
    #[cfg(not(feature = "hydrate"))]
    drop(start);
    view! { <span hidden node_ref=node></span> }
}

/// Listens for as long as the page lives.
pub fn listen(target: &EventTarget, event: &str, handler: impl FnMut(Event) + 'static) -> Result<(), JsValue> {
    let handler = Closure::<dyn FnMut(Event)>::new(handler).into_js_value();
    target.add_event_listener_with_callback(event, handler.unchecked_ref())
}

/// Each top-level element of `html` replaces the page's element of the same id, if it differs.
/// Keyboard focus stays on the link or control that had it.
pub fn replace_parts(html: &str) -> Result<(), JsValue> {
    let page = document();
    let template: HtmlTemplateElement = page.create_element("template")?.unchecked_into();
    template.set_inner_html(html);
    let mark =
        |element: &Element| Some(element.id()).filter(|id| !id.is_empty()).unwrap_or_else(|| element.outer_html());
    let focused = page.active_element().as_ref().map(mark);
    while let Some(part) = template.content().first_element_child() {
        part.remove();
        let Some(old) = page.get_element_by_id(&part.id()).filter(|old| !old.is_equal_node(Some(&part))) else {
            continue;
        };
        let had_focus = old.matches(":focus-within")?;
        old.replace_with_with_node_1(&part)?;
        if had_focus {
            let controls =
                part.query_selector_all("a, button, input, select, [tabindex]")?.values().into_iter().flatten();
            let mut controls = controls.map(JsCast::unchecked_into::<HtmlElement>);
            controls.find(|control| Some(mark(control)) == focused).map(|control| control.focus()).transpose()?;
        }
    }
    Ok(())
}
