//! Has the server judge a form while it is being filled in.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use leptos::prelude::*;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::{JsFuture, spawn_local};
use web_sys::{FormData, HtmlFormElement, RequestInit, Response, UrlSearchParams};

use crate::dom::{anchor, listen, replace_parts};

/// How long typing must pause before the server is asked.
const PAUSE: Duration = Duration::from_millis(150);

/// After each edit, posts the enclosing form to `url` and shows the parts that come back.
#[island]
pub fn FormCheck(url: String) -> impl IntoView {
    anchor(move |element| {
        let form: HtmlFormElement = element.closest("form")?.ok_or("not inside a form")?.unchecked_into();
        let edits = Rc::new(Cell::new(0_u32));
        listen(&form.clone(), "input", move |_| {
            let (form, url, edits, this_edit) = (form.clone(), url.clone(), edits.clone(), edits.get() + 1);
            edits.set(this_edit);
            let check = async move {
                // If the server cannot be reached, the form is still judged when it is sent.
                if edits.get() == this_edit
                    && let Ok(Some(html)) = post(&url, &form).await
                    && edits.get() == this_edit
                {
                    replace_parts(&html).unwrap_throw();
                }
            };
            set_timeout(move || spawn_local(check), PAUSE);
        })
    })
}

/// A chosen file is sent as its name alone.
async fn post(url: &str, form: &HtmlFormElement) -> Result<Option<String>, JsValue> {
    let fields = UrlSearchParams::new()?;
    for entry in FormData::new_with_form(form)?.entries() {
        let entry: js_sys::Array = entry?.unchecked_into();
        let value = entry.get(1);
        let value = if value.is_string() { value } else { js_sys::Reflect::get(&value, &"name".into())? };
        fields.append(&entry.get(0).as_string().unwrap_or_default(), &value.as_string().unwrap_or_default());
    }
    let request = RequestInit::new();
    request.set_method("POST");
    request.set_body(&fields);
    let response: Response = JsFuture::from(window().fetch_with_str_and_init(url, &request)).await?.unchecked_into();
    if !response.ok() || response.redirected() {
        return Ok(None);
    }
    Ok(JsFuture::from(response.text()?).await?.as_string())
}
