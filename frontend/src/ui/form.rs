//! Forms. An error stands beside its field, and what was typed is kept, passwords aside.

use leptos::prelude::*;
use scheduler_bridge::request::Problem;

use super::{Tone, notice};
use crate::frame::frame;

/// What was typed into a form, and what is wrong with it.
#[derive(Clone, Debug, Default)]
pub struct Form {
    pub values: Vec<(String, String)>,
    pub problems: Vec<Problem>,
}

impl Form {
    /// The last value counts, so a default can be overridden by adding to it.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.iter().rfind(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn value(&self, name: &str) -> String {
        self.get(name).unwrap_or_default().into()
    }

    pub fn set(&mut self, name: &str, value: impl Into<String>) {
        self.values.retain(|(key, _)| key != name);
        self.values.push((name.into(), value.into()));
    }

    pub(crate) fn messages(&self, field: &str) -> Vec<String> {
        self.problems.iter().filter(|problem| problem.field == field).map(|problem| problem.message.clone()).collect()
    }

    /// The problems that concern no single field.
    pub(crate) fn general_problems(&self) -> AnyView {
        self.messages("").into_iter().map(|message| notice(Tone::Bad, message)).collect_view().into_any()
    }

    pub(crate) fn field<'a>(&'a self, name: &'static str, label: &'static str) -> Field<'a> {
        Field { form: self, name, label, id: name.into(), hint: None, default: String::new(), required: true }
    }

    /// The errors of one field, as a part that an island can replace.
    pub(crate) fn errors(&self, field: &str, id: &str) -> AnyView {
        let messages = self.messages(field).into_iter().map(|message| view! { <p>{message}</p> });
        view! { <div class="errors" id=format!("{id}-errors")>{messages.collect_view()}</div> }.into_any()
    }
}

pub struct Field<'a> {
    form: &'a Form,
    name: &'static str,
    label: &'static str,
    id: String,
    hint: Option<String>,
    default: String,
    required: bool,
}

impl Field<'_> {
    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub fn default(self, default: impl ToString) -> Self {
        Self { default: default.to_string(), ..self }
    }

    pub fn optional(self) -> Self {
        Self { required: false, ..self }
    }

    /// Keeps ids apart where a page has several forms with the same fields.
    pub fn within(self, form: impl std::fmt::Display) -> Self {
        Self { id: format!("{}-{form}", self.name), ..self }
    }

    pub fn text(self) -> AnyView {
        self.input("text", "off")
    }

    /// `autocomplete` tells password managers what the field is.
    pub fn input(self, kind: &'static str, autocomplete: &'static str) -> AnyView {
        let value = (!["password", "file"].contains(&kind)).then(|| self.current());
        let exact = (!["name", "organization"].contains(&autocomplete)).then_some("off");
        let control = view! {
            <input type=kind name=self.name id=self.id.clone() value=value required=self.required
                autocomplete=autocomplete autocapitalize=exact spellcheck="false"
                autofocus=self.is_first_fault() aria-invalid=self.invalid() aria-describedby=self.described_by() />
        };
        self.around(control.into_any())
    }

    pub fn textarea(self, rows: u8, class: &'static str) -> AnyView {
        // Leptos does not escape a textarea's children. A parser drops the first line break, so one is added.
        let content = format!("\n{}", html_escape::encode_text(&self.current()));
        let control = view! {
            <textarea name=self.name id=self.id.clone() rows=rows class=class required=self.required
                spellcheck=(class == "code").then_some("false") autocapitalize=(class == "code").then_some("off")
                autofocus=self.is_first_fault() aria-invalid=self.invalid() aria-describedby=self.described_by() inner_html=content></textarea>
        };
        self.around(control.into_any())
    }

    /// Each choice is a value and its label.
    pub fn select<V: Into<String>, L: Into<String>>(self, choices: impl IntoIterator<Item = (V, L)>) -> AnyView {
        let current = self.current();
        let options = choices.into_iter().map(|(value, label)| {
            let value: String = value.into();
            let selected = value == current;
            view! { <option value=value selected=selected>{label.into()}</option> }
        });
        let control = view! {
            <select name=self.name id=self.id.clone() autofocus=self.is_first_fault() aria-invalid=self.invalid() aria-describedby=self.described_by()>
                {options.collect_view()}
            </select>
        };
        self.around(control.into_any())
    }

    /// Each choice is a value and the content of its card.
    pub fn cards(self, choices: Vec<(String, AnyView)>) -> AnyView {
        let current = self.current();
        let cards = choices.into_iter().map(|(value, content)| {
            let checked = value == current;
            view! {
                <label class="choice">
                    <input type="radio" name=self.name value=value checked=checked />
                    <span>{content}</span>
                </label>
            }
        });
        view! {
            <fieldset class="field" id=self.id.clone()>
                <legend>{self.label}</legend>
                <div class="choices">{cards.collect_view()}</div>
                {self.form.errors(self.name, &self.id)}
            </fieldset>
        }
        .into_any()
    }

    pub fn checkbox(self) -> AnyView {
        let checked = self.current() == "true";
        view! { <label class="check"><input type="checkbox" name=self.name value="true" checked=checked />{self.label}</label> }
            .into_any()
    }

    fn current(&self) -> String {
        self.form.get(self.name).unwrap_or(&self.default).into()
    }

    fn invalid(&self) -> Option<&'static str> {
        self.form.problems.iter().any(|problem| problem.field == self.name).then_some("true")
    }

    /// A refused form opens at its first fault, which on a phone may be far down.
    fn is_first_fault(&self) -> bool {
        self.form.problems.first().is_some_and(|problem| problem.field == self.name)
    }

    fn described_by(&self) -> String {
        let hint = self.hint.as_ref().map(|_| format!(" {}-hint", self.id)).unwrap_or_default();
        format!("{}-errors{hint}", self.id)
    }

    fn around(self, control: AnyView) -> AnyView {
        let hint = self.hint.map(|hint| view! { <p class="minor" id=format!("{}-hint", self.id)>{hint}</p> });
        view! {
            <div class="field">
                <label for=self.id.clone()>{self.label}</label>
                {control}
                {self.form.errors(self.name, &self.id)}
                {hint}
            </div>
        }
        .into_any()
    }
}

pub fn hidden(name: &'static str, value: impl Into<String>) -> AnyView {
    view! { <input type="hidden" name=name id=(name == "timezone").then_some(name) value=value.into() /> }.into_any()
}

pub fn submit(label: &'static str) -> AnyView {
    view! { <div class="buttons"><button class="primary">{label}</button></div> }.into_any()
}

/// The only way to write a form that changes something: it carries the CSRF token, as its first field.
#[component]
pub fn PostForm(
    #[prop(into)] action: String,
    #[prop(optional)] class: Option<&'static str>,
    #[prop(optional)] multipart: bool,
    children: Children,
) -> AnyView {
    view! {
        <form method="post" action=action class=class enctype=multipart.then_some("multipart/form-data")>
            {hidden("csrf", frame().csrf.clone())}
            {children()}
        </form>
    }
    .into_any()
}
