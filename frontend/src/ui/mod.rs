//! The design system: the pieces that pages are made of. Their look is in `static/`.

pub mod allocation;
pub mod chart;
pub mod form;
pub mod jobs;
pub mod table;
pub mod text;

use leptos::prelude::*;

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
