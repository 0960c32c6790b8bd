//! The design system: the pieces that pages are made of. Their look is in `static/`.

pub mod allocation;
pub mod burn_down;
pub mod chart;
pub mod field;
pub mod filters;
pub mod form;
pub mod jobs;
mod marks;
pub mod plots;
pub mod requests;
pub mod screen;
pub mod table;
pub mod text;
pub mod wish_fields;

use leptos::prelude::*;

use crate::frame::frame;

#[derive(Clone, Copy)]
pub enum Tone {
    Neutral,
    Active,
    Good,
    Warning,
    Bad,
}

impl Tone {
    fn class(self, base: &str) -> String {
        let tone = match self {
            Self::Neutral => "neutral",
            Self::Active => "active",
            Self::Good => "good",
            Self::Warning => "warning",
            Self::Bad => "bad",
        };
        format!("{base} {tone}")
    }
}

pub fn notice(tone: Tone, content: impl IntoAny) -> AnyView {
    let role = if matches!(tone, Tone::Bad) { "alert" } else { "status" };
    view! {
        <div class=tone.class("notice") role=role>
            {content.into_any()}
        </div>
    }
    .into_any()
}

pub fn badge(tone: Tone, label: impl Into<String>) -> AnyView {
    view! { <span class=tone.class("badge")>{label.into()}</span> }.into_any()
}

pub fn link(href: impl Into<String>, label: impl Into<String>) -> AnyView {
    view! { <a href=href.into()>{label.into()}</a> }.into_any()
}

/// A link that looks like the page's main button.
pub fn action(href: impl Into<String>, label: &'static str) -> AnyView {
    view! {
        <a class="button primary" href=href.into()>
            {label}
        </a>
    }
    .into_any()
}

/// A link that looks like a button.
pub fn button(href: impl Into<String>, label: &'static str) -> AnyView {
    view! {
        <a class="button" href=href.into()>
            {label}
        </a>
    }
    .into_any()
}

/// A block of the class `class`, such as `stack`, `halves`, `pair` or `buttons`.
pub fn group(class: &'static str, parts: impl IntoIterator<Item = AnyView>) -> AnyView {
    view! { <div class=class>{Vec::from_iter(parts)}</div> }.into_any()
}

pub fn card(title: &str, aside: Option<AnyView>, parts: impl IntoIterator<Item = AnyView>) -> AnyView {
    let parts = Vec::from_iter(parts);
    view! {
        <Card title=title aside=aside>
            {parts}
        </Card>
    }
    .into_any()
}

pub fn quiet(text: impl Into<String>) -> AnyView {
    view! { <p class="quiet">{text.into()}</p> }.into_any()
}

/// What is seldom needed, behind a line that opens it.
pub fn folded(summary: impl Into<String>, open: bool, content: AnyView) -> AnyView {
    view! {
        <details open=open>
            <summary>{summary.into()}</summary>
            {content}
        </details>
    }
    .into_any()
}

/// Links between the pages of one section. The page is under the tab whose path is the longest that it starts with.
pub fn tabs(label: &'static str, tabs: &[(String, &'static str)]) -> AnyView {
    let path = &frame().path;
    let here = tabs.iter().map(|tab| &tab.0).filter(|href| path.starts_with(*href)).max_by_key(|href| href.len());
    let links = tabs.iter().map(|(href, text)| {
        view! {
            <a href=href.clone() aria-current=(here == Some(href)).then_some("page")>
                {*text}
            </a>
        }
    });
    view! {
        <div class="filters">
            <nav class="tabs" aria-label=label>
                {links.collect_view()}
            </nav>
        </div>
    }
    .into_any()
}

/// Stands where a list would be, and says what to do next.
pub fn empty(text: impl Into<String>, next: Option<AnyView>) -> AnyView {
    view! {
        <div class="empty">
            <p>{text.into()}</p>
            {next}
        </div>
    }
    .into_any()
}

/// A main line with a quieter one below it.
pub fn two_lines(first: impl IntoAny, second: impl IntoAny) -> AnyView {
    view! {
        <div>{first.into_any()}</div>
        <div class="minor">{second.into_any()}</div>
    }
    .into_any()
}

pub fn facts(facts: Vec<(&'static str, AnyView)>) -> AnyView {
    let rows = facts.into_iter().map(|(term, value)| {
        view! {
            <dt>{term}</dt>
            <dd>{value}</dd>
        }
    });
    view! { <dl class="facts">{rows.collect_view()}</dl> }.into_any()
}

pub fn text_facts(texts: crate::data::Facts) -> AnyView {
    facts(texts.into_iter().map(|(term, text)| (term, text.into_any())).collect())
}

/// A secret that is shown this once.
pub fn secret(explanation: String, value: String) -> AnyView {
    notice(
        Tone::Good,
        view! {
            <p>{explanation}</p>
            <code class="secret">{value}</code>
        },
    )
}

pub fn heading(title: impl IntoAny, subtitle: Option<String>, aside: Option<AnyView>) -> AnyView {
    let subtitle = subtitle.filter(|text| !text.is_empty()).map(|text| view! { <p>{text}</p> });
    view! {
        <header class="heading">
            <div>
                <h1>{title.into_any()}</h1>
                {subtitle}
            </div>
            {aside}
        </header>
    }
    .into_any()
}

/// `id` lets an island replace the card.
#[component]
pub fn Card(
    #[prop(into, optional)] title: Option<String>,
    #[prop(optional)] id: Option<&'static str>,
    #[prop(optional_no_strip)] aside: Option<AnyView>,
    children: Children,
) -> AnyView {
    let head = title.map(|title| {
        view! {
            <header>
                <h2>{title}</h2>
                {aside}
            </header>
        }
    });
    view! {
        <section class="card" id=id>
            {head}
            {children()}
        </section>
    }
    .into_any()
}

/// The narrow card of the pages around logging in.
#[component]
pub fn Panel(#[prop(into)] title: String, children: Children) -> AnyView {
    view! {
        <section class="card panel">
            <h1>{title}</h1>
            {children()}
        </section>
    }
    .into_any()
}
