//! Forms. An error stands beside its field, and what was typed is kept, passwords aside.

use leptos::prelude::*;
use scheduler_bridge::problem::{Fix, Plea, Problem};

use super::{Tone, notice};
use crate::data::raise_fields;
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

    pub fn of<'a>(values: impl IntoIterator<Item = (&'a str, String)>) -> Self {
        Self { values: values.into_iter().map(|(name, value)| (name.into(), value)).collect(), problems: Vec::new() }
    }

    /// Empty if the field is missing.
    pub fn text(&self, name: &str) -> &str {
        self.get(name).unwrap_or_default()
    }

    pub fn value(&self, name: &str) -> String {
        self.text(name).into()
    }

    /// All that fields of this name hold, each of which may hold several between commas.
    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        let values = self.values.iter().filter(move |(key, _)| key == name);
        values.flat_map(|(_, value)| value.split(',')).map(str::trim).filter(|value| !value.is_empty())
    }

    /// On a page with several forms: this one if it was sent from the form named `part`, and otherwise `initial`.
    pub(crate) fn part(&self, part: &str, initial: crate::data::Facts) -> Self {
        let mut form = if self.text("part") == part { self.clone() } else { Self::of(initial) };
        form.set("part", part);
        form
    }

    /// It was sent and refused.
    pub(crate) fn was_sent(&self) -> bool {
        self.get("csrf").is_some()
    }

    /// A form that changes something, with the name of its part. `class` is `stack` or `inline`.
    pub(crate) fn posting(
        &self,
        action: impl Into<String>,
        class: &'static str,
        parts: impl IntoIterator<Item = AnyView>,
    ) -> AnyView {
        let (part, parts) = (self.get("part").map(|part| hidden("part", part)), Vec::from_iter(parts));
        view! {
            <PostForm action=action class=class>
                {part}
                {parts}
            </PostForm>
        }
        .into_any()
    }

    pub fn set(&mut self, name: &str, value: impl Into<String>) {
        self.values.retain(|(key, _)| key != name);
        self.values.push((name.into(), value.into()));
    }

    /// The problems that concern no single field.
    pub(crate) fn general_problems(&self) -> AnyView {
        self.problems_and_those_of(&[])
    }

    /// Those too of filters that links set, which have no field to stand beside.
    pub(crate) fn problems_and_those_of(&self, filters: &[&str]) -> AnyView {
        let fieldless =
            self.problems.iter().filter(|each| each.field.is_empty() || filters.contains(&each.field.as_str()));
        fieldless.map(|each| notice(Tone::Bad, problem(each))).collect_view().into_any()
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

/// Opens beside the job form, so that what is typed there stays.
fn plea_link(plea: &Plea) -> AnyView {
    let (path, fields, label) = match plea {
        Plea::Project => ("/projects", Vec::new(), "Request or join one"),
        Plea::Renewal { project } => ("/requests/new/renewal", vec![("project", project.clone())], "Ask for a renewal"),
        Plea::TopUp { project, short } => {
            let hours = ("hours", short.hours().ceil().to_string());
            ("/requests/new/top_up", vec![("project", project.clone()), hours], "Ask for a top-up")
        }
        Plea::Limit(raise) => ("/requests/new/limit", raise_fields(raise), "Ask for an exception"),
    };
    let href = format!("{path}?{}", serde_urlencoded::to_string(fields).unwrap_or_default());
    view! {
        " "
        <a class="plea" href=href target="_blank">
            {label}
        </a>
    }
    .into_any()
}

pub fn problem(problem: &Problem) -> AnyView {
    let line = problem.line.map(|line| format!("Line {line}: ")).unwrap_or_default();
    let fixes = (!problem.fixes.is_empty())
        .then(|| view! { <div class="buttons">{problem.fixes.iter().map(fix_button).collect_view()}</div> });
    view! {
        <p>{line + &problem.cause}{problem.plea.as_deref().map(plea_link)}</p>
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

/// `class` is empty, `primary` or `danger`.
pub fn press(label: impl Into<String>, class: &'static str) -> AnyView {
    view! { <button class=class>{label.into()}</button> }.into_any()
}

/// A form that is one button.
pub fn post_button(
    action: impl Into<String>,
    fields: crate::data::Facts,
    label: &'static str,
    class: &'static str,
) -> AnyView {
    let fields = fields.into_iter().map(|(name, value)| hidden(name, value));
    Form::default().posting(action, "buttons", fields.chain([press(label, class)]))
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
