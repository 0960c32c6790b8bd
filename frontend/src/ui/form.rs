//! Forms. An error stands beside its field, and what was typed is kept, passwords aside.

use leptos::prelude::*;
use scheduler_bridge::problem::{Fix, Problem};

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

    /// The problems that concern no single field.
    pub(crate) fn general_problems(&self) -> AnyView {
        self.problems
            .iter()
            .filter(|each| each.field.is_empty())
            .map(|each| notice(Tone::Bad, problem(each)))
            .collect_view()
            .into_any()
    }

    pub(crate) fn field(&self, name: &str, label: &str) -> Field<'_> {
        let (id, name, label) = (name.into(), name.into(), label.into());
        Field { form: self, name, label, id, hint: None, default: String::new(), required: true, quiet: false }
    }

    /// The errors of one field, as a part that an island can replace.
    pub(crate) fn errors(&self, field: &str, id: &str) -> AnyView {
        let messages = self
            .problems
            .iter()
            .filter(|each| each.field == field)
            .map(|each| problem(&Problem { line: None, ..each.clone() }));
        view! {
            <div class="errors" id=format!("{id}-errors")>
                {messages.collect_view()}
            </div>
        }
        .into_any()
    }
}

/// Sends its form with the fix's edits. With the islands awake, the page is not left.
pub fn fix_button(fix: &Fix) -> AnyView {
    let mut letters = fix.label.chars();
    let label: String = letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect();
    let edits = serde_json::to_string(&fix.edits).unwrap_or_default();
    view! {
        <button class="fix" name="fix" value=edits formnovalidate data-check="">
            {label}
        </button>
    }
    .into_any()
}

pub fn problem(problem: &Problem) -> AnyView {
    let line = problem.line.map(|line| format!("Line {line}: ")).unwrap_or_default();
    let fixes = (!problem.fixes.is_empty())
        .then(|| view! { <div class="buttons">{problem.fixes.iter().map(fix_button).collect_view()}</div> });
    view! {
        <p>{line + &problem.cause}</p>
        {fixes}
    }
    .into_any()
}

/// A radio button in the shape of a card. With no `checked`, it cannot be chosen.
pub fn choice(name: &str, value: &str, checked: Option<bool>, content: AnyView) -> AnyView {
    let (id, name, value) = (format!("{name}={value}"), name.to_owned(), value.to_owned());
    view! {
        <label class="choice">
            <input
                type="radio"
                id=id
                name=name
                value=value
                checked=checked.unwrap_or(false)
                disabled=checked.is_none()
            />
            <span>{content}</span>
        </label>
    }
    .into_any()
}

pub struct Field<'a> {
    form: &'a Form,
    name: String,
    label: String,
    id: String,
    hint: Option<String>,
    default: String,
    required: bool,
    quiet: bool,
}

impl Field<'_> {
    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()).filter(|hint| !hint.is_empty()), ..self }
    }

    pub fn default(self, default: impl ToString) -> Self {
        Self { default: default.to_string(), ..self }
    }

    pub fn optional(self) -> Self {
        Self { required: false, ..self }
    }

    /// Its problems are shown elsewhere.
    pub fn quiet(self) -> Self {
        Self { quiet: true, ..self }
    }

    /// As a part that an island can replace.
    pub fn label(&self) -> AnyView {
        view! {
            <label for=self.id.clone() id=format!("{}-label", self.id)>
                {self.label.clone()}
            </label>
        }
        .into_any()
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
            <input
                type=kind
                name=self.name.clone()
                id=self.id.clone()
                value=value
                required=self.required
                autocomplete=autocomplete
                autocapitalize=exact
                spellcheck="false"
                autofocus=self.is_first_fault()
                aria-invalid=self.invalid()
                aria-describedby=self.described_by()
            />
        };
        self.around(control.into_any())
    }

    pub fn textarea(self, rows: u8, class: &'static str) -> AnyView {
        // Leptos does not escape a textarea's children. A parser drops the first line break, so one is added.
        let content = format!("\n{}", html_escape::encode_text(&self.current()));
        let control = view! {
            <textarea
                name=self.name.clone()
                id=self.id.clone()
                rows=rows
                class=class
                required=self.required
                spellcheck=(class == "code").then_some("false")
                autocapitalize=(class == "code").then_some("off")
                autofocus=self.is_first_fault()
                aria-invalid=self.invalid()
                aria-describedby=self.described_by()
                inner_html=content
            ></textarea>
        };
        self.around(control.into_any())
    }

    /// Each choice is a value and its label. A value that is none of them is added, so that it is not lost unseen.
    pub fn select<V: Into<String>, L: Into<String>>(self, choices: impl IntoIterator<Item = (V, L)>) -> AnyView {
        let (current, mut choices): (_, Vec<(String, String)>) =
            (self.current(), choices.into_iter().map(|(value, label)| (value.into(), label.into())).collect());
        if self.form.get(&self.name).is_some() && choices.iter().all(|choice| choice.0 != current) {
            choices.push((current.clone(), if current.is_empty() { "Not chosen".into() } else { current.clone() }));
        }
        let options = choices.into_iter().map(|(value, label)| {
            let selected = value == current;
            view! {
                <option value=value selected=selected>
                    {label}
                </option>
            }
        });
        let control = view! {
            <select
                name=self.name.clone()
                id=self.id.clone()
                autofocus=self.is_first_fault()
                aria-invalid=self.invalid()
                aria-describedby=self.described_by()
            >
                {options.collect_view()}
            </select>
        };
        self.around(control.into_any())
    }

    /// Each choice is a value and the content of its card.
    pub fn cards(self, choices: Vec<(String, AnyView)>) -> AnyView {
        let current = self.current();
        let cards =
            choices.into_iter().map(|(value, content)| choice(&self.name, &value, Some(value == current), content));
        view! {
            <fieldset class="field" id=format!("{}-field", self.id)>
                <legend>{self.label.clone()}</legend>
                <div class="choices">{cards.collect_view()}</div>
                {self.form.errors(&self.name, &self.id)}
            </fieldset>
        }
        .into_any()
    }

    pub fn checkbox(self) -> AnyView {
        let checked = self.current() == "true";
        view! {
            <label class="check">
                <input type="checkbox" name=self.name value="true" checked=checked />
                {self.label}
            </label>
        }
        .into_any()
    }

    fn current(&self) -> String {
        self.form.get(&self.name).unwrap_or(&self.default).into()
    }

    fn invalid(&self) -> Option<&'static str> {
        self.form.problems.iter().any(|problem| problem.field == self.name).then_some("true")
    }

    /// A refused form opens at its first fault, which on a phone may be far down.
    fn is_first_fault(&self) -> bool {
        self.form.get("csrf").is_some() && self.form.problems.first().is_some_and(|problem| problem.field == self.name)
    }

    fn described_by(&self) -> String {
        let hint = self.hint.as_ref().map(|_| format!(" {}-hint", self.id)).unwrap_or_default();
        format!("{}-errors{hint}", self.id)
    }

    fn around(self, control: AnyView) -> AnyView {
        let hint = self.hint.clone().map(|hint| {
            view! {
                <p class="minor" id=format!("{}-hint", self.id)>
                    {hint}
                </p>
            }
        });
        let errors = self.form.errors(if self.quiet { "none" } else { &self.name }, &self.id);
        view! {
            <div class="field" id=format!("{}-field", self.id)>
                {self.label()}
                {control}
                {errors}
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
    view! {
        <div class="buttons">
            <button class="primary">{label}</button>
        </div>
    }
    .into_any()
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
