//! The filters that reports and the job list share, and the links from a figure to its jobs.

use leptos::prelude::*;

use super::form::hidden;
use super::table::query_with;
use crate::Form;
use crate::data::{Dimension, Facts, Period};

/// The site's GPU types, partitions and QoS.
pub type Choices = [Vec<String>; 3];

/// A site is not asked about what it does not have.
pub fn fields(form: &Form, choices: Choices, of_others: bool) -> Vec<AnyView> {
    let text = |by: Dimension| form.field(by.key(), by.title()).optional().text();
    let kinds = Dimension::ALL[2..]
        .iter()
        .zip(choices)
        .filter(|(by, names)| !names.is_empty() || !form.text(by.key()).is_empty());
    let kinds = kinds.map(|(by, names)| {
        let names = names.into_iter().map(|name| (name.clone(), name));
        form.field(by.key(), by.title()).select([(String::new(), "All".to_owned())].into_iter().chain(names))
    });
    let days = [("from", "From"), ("to", "To")].map(|(name, label)| form.field(name, label).optional().date());
    let user = (of_others || !form.text("user").is_empty()).then(|| text(Dimension::User));
    days.into_iter().chain([text(Dimension::Project)]).chain(user).chain(kinds).collect()
}

/// Keeps what links have set, when the form is sent.
pub fn kept<'a>(form: &'a Form, names: &'a [&'static str]) -> impl Iterator<Item = AnyView> + 'a {
    names.iter().filter_map(|name| Some(hidden(name, form.get(name)?)))
}

/// The list of all jobs that pass the filters. Of two with the same name, the later counts.
pub fn jobs_of(filters: impl IntoIterator<Item = (&'static str, String)>) -> String {
    let filters = std::collections::BTreeMap::from_iter(filters);
    format!("/jobs?everyone=true&{}", serde_urlencoded::to_string(filters).unwrap_or_default())
}

/// The same for each of many periods. The filters name no days.
pub struct JobsDuring(String);

impl JobsDuring {
    pub fn new(filters: impl IntoIterator<Item = (&'static str, String)>) -> Self {
        Self(jobs_of(filters).trim_end_matches('&').into())
    }

    pub fn of(&self, period: Period) -> String {
        let mut href = self.0.clone();
        period.fields().iter().for_each(|(name, day)| href.extend(["&", name, "=", day]));
        href
    }
}

/// Links to the same table in each format. With no `fields`, it has this page's filters.
pub fn downloads(path: &str, fields: Option<Facts>) -> AnyView {
    let query = fields.map_or_else(
        || query_with("after", None),
        |fields| format!("?{}", serde_urlencoded::to_string(fields).unwrap_or_default()),
    );
    let links = ["CSV", "XLSX", "JSON"].map(|format| {
        let href = format!("{path}.{}{query}", format.to_lowercase());
        view! {
            <a class="button" href=href aria-label=format!("Download as {format}")>
                {format}
            </a>
        }
    });
    view! {
        <div class="buttons downloads">
            <span class="minor">"Download"</span>
            {links}
        </div>
    }
    .into_any()
}
