//! One field of a form, with its label, its hint and its errors.

use leptos::prelude::*;

use super::form::{Form, choice};

pub struct Field<'a> {
    form: &'a Form,
    name: String,
    label: String,
    id: String,
    hint: Option<String>,
    default: String,
    required: bool,
    quiet: bool,
    focused: bool,
}

impl Form {
    pub(crate) fn field(&self, name: &str, label: &str) -> Field<'_> {
        let id = self.get("part").map_or(name.into(), |part| format!("{name}-{part}"));
        let (name, label) = (name.into(), label.into());
        Field {
            form: self,
            name,
            label,
            id,
            hint: None,
            default: String::new(),
            required: true,
            quiet: false,
            focused: false,
        }
    }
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

    /// For the one field of a page.
    pub fn focused(self) -> Self {
        Self { focused: true, ..self }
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
                autofocus=self.focused || self.is_first_fault()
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

    /// Any number of the choices, each a value and its label. The hidden field says that none may be meant.
    pub fn several(self, choices: impl IntoIterator<Item = (String, String)>) -> AnyView {
        let boxes = choices.into_iter().map(|(value, label)| {
            let checked = self.form.all(&self.name).any(|chosen| chosen.eq_ignore_ascii_case(&value));
            view! {
                <label class="check">
                    <input type="checkbox" name=self.name.clone() value=value checked=checked />
                    {label}
                </label>
            }
        });
        view! {
            <fieldset class="field">
                <legend>{self.label.clone()}</legend>
                <input type="hidden" name=self.name.clone() value="" />
                <div class="checks">{boxes.collect_view()}</div>
                {self.form.errors(&self.name, &self.id)}
                {self.hint.clone().map(|hint| view! { <p class="minor">{hint}</p> })}
            </fieldset>
        }
        .into_any()
    }

    pub fn date(self) -> AnyView {
        self.input("date", "off")
    }

    fn current(&self) -> String {
        self.form.get(&self.name).unwrap_or(&self.default).into()
    }

    fn invalid(&self) -> Option<&'static str> {
        self.form.problems.iter().any(|problem| problem.field == self.name).then_some("true")
    }

    /// A refused form opens at its first fault, which on a phone may be far down.
    fn is_first_fault(&self) -> bool {
        self.form.was_sent() && self.form.problems.first().is_some_and(|problem| problem.field == self.name)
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
