//! Has the server judge a form while it is being filled in.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use leptos::prelude::*;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::{JsFuture, spawn_local};
use web_sys::{Element, FormData, HtmlFormElement, HtmlInputElement, RequestInit, Response, UrlSearchParams};

use crate::dom::{anchor, listen, replace_parts};

/// How long typing must pause before the server is asked.
const PAUSE: Duration = Duration::from_millis(150);

/// One question is out at a time, and its answer is shown only if nothing was edited meanwhile.
struct Checker {
    form: HtmlFormElement,
    url: String,
    edits: Cell<u32>,
    busy: Cell<bool>,
    /// The last edit was a key, so more may follow in the same place.
    typing: Cell<bool>,
    /// The server would write the control that is being typed in differently, and must be asked again afterwards.
    owed: Cell<bool>,
    /// The name and value of a button that was clicked, until an answer to it is shown.
    clicked: RefCell<Option<(String, String)>>,
}

/// After each edit, and for each button marked `data-check`, posts the enclosing form to `url` and
/// shows what comes back.
#[island]
pub fn FormCheck(url: String) -> impl IntoView {
    anchor(move |element| {
        let form: HtmlFormElement = element.closest("form")?.ok_or("not inside a form")?.unchecked_into();
        let checker = Rc::new(Checker {
            form: form.clone(),
            url,
            edits: 0.into(),
            busy: false.into(),
            typing: false.into(),
            owed: false.into(),
            clicked: None.into(),
        });
        let (for_clicks, for_leaving) = (checker.clone(), checker.clone());
        listen(&form, "input", move |event| {
            let kind = js_sys::Reflect::get(&event, &"inputType".into()).ok().and_then(|kind| kind.as_string());
            checker.typing.set(kind.is_some_and(|kind| !kind.starts_with("insertFrom")));
            checker.clone().ask_after(PAUSE);
        })?;
        listen(&form, "focusout", move |_| {
            for_leaving.typing.set(false);
            if for_leaving.owed.take() {
                for_leaving.clone().ask_after(PAUSE);
            }
        })?;
        listen(&form, "click", move |event| {
            let button =
                event.target().and_then(|target| target.unchecked_into::<Element>().closest("[data-check]").ok()?);
            if let Some(button) = button {
                event.prevent_default();
                for_clicks.clicked.replace(button.get_attribute("name").zip(button.get_attribute("value")));
                for_clicks.clone().ask_after(Duration::ZERO);
            }
        })
    })
}

impl Checker {
    fn ask_after(self: Rc<Self>, pause: Duration) {
        let this_edit = self.edits.get() + 1;
        self.edits.set(this_edit);
        let _ = self.form.set_attribute("aria-busy", "true");
        let ask = async move {
            if self.edits.get() != this_edit || self.busy.replace(true) {
                return;
            }
            let answer = self.post().await;
            self.busy.set(false);
            if self.edits.get() != this_edit {
                return self.ask_after(PAUSE);
            }
            self.clicked.take();
            // If the server cannot be reached, the form is still judged when it is sent.
            if let Ok(Some(html)) = answer {
                replace_parts(&html).and_then(|()| self.take_values()).unwrap_throw();
            }
            let _ = self.form.remove_attribute("aria-busy");
        };
        set_timeout(move || spawn_local(ask), pause);
    }

    async fn post(&self) -> Result<Option<String>, JsValue> {
        let (fields, request) = (FormData::new_with_form(&self.form)?, RequestInit::new());
        if let Some((name, value)) = self.clicked.borrow().as_ref() {
            fields.append_with_str(name, value)?;
        }
        request.set_method("POST");
        match self.form.has_attribute("enctype") {
            true => request.set_body(&fields),
            false => request.set_body(&UrlSearchParams::new_with_str_sequence_sequence(&fields)?.into()),
        }
        let response: Response =
            JsFuture::from(window().fetch_with_str_and_init(&self.url, &request)).await?.unchecked_into();
        if !response.ok() || response.redirected() {
            return Ok(None);
        }
        Ok(JsFuture::from(response.text()?).await?.as_string())
    }

    /// Gives each control the value that the server's part `#values` has for it. Chosen files have been taken.
    /// The control that is being typed in is never written to. If that is a field, and differs by more than trailing
    /// space, nothing is: the form stays as it last was in step with its script, and the next check starts from there.
    fn take_values(&self) -> Result<(), JsValue> {
        let Some(values) = document().get_element_by_id("values") else { return Ok(()) };
        let values = js_sys::JSON::parse(&values.get_attribute("data-values").unwrap_or_default())?;
        let wanted =
            |control: &HtmlInputElement| js_sys::Reflect::get(&values, &control.name().into()).ok()?.as_string();
        let typed_in: Option<HtmlInputElement> =
            document().active_element().filter(|_| self.typing.get()).map(JsCast::unchecked_into);
        if typed_in
            .as_ref()
            .is_some_and(|control| wanted(control).is_some_and(|value| value.trim_end() != control.value().trim_end()))
        {
            self.owed.set(true);
            if typed_in.as_ref().is_some_and(|control| control.name() != "script") {
                return Ok(());
            }
        }
        for control in self.form.query_selector_all("input, select, textarea")?.values() {
            // All three kinds have the properties that are used here.
            let control: HtmlInputElement = control?.unchecked_into();
            let errors = document().get_element_by_id(&format!("{}-errors", control.id()));
            control.set_attribute(
                "aria-invalid",
                &errors.is_some_and(|errors| errors.child_element_count() > 0).to_string(),
            )?;
            match (control.type_().as_str(), wanted(&control)) {
                _ if typed_in.as_ref() == Some(&control) => {}
                ("file", _) => control.set_value(""),
                ("radio", Some(value)) => control.set_checked(control.value() == value),
                (_, Some(value)) if value != control.value() => control.set_value(&value),
                _ => {}
            }
        }
        Ok(())
    }
}
