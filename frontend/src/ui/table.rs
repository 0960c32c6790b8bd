//! Tables, and the links between a list's pages. On a phone, a row's cells stack, each under its column's name.

use leptos::prelude::*;

use crate::frame::frame;

#[derive(Clone, Copy)]
pub enum Column {
    Text(&'static str),
    /// Aligned to the right.
    Number(&'static str),
    /// Buttons, with a heading for screen readers alone.
    Actions,
}

pub fn table(columns: &[Column], rows: impl IntoIterator<Item = Vec<AnyView>>) -> AnyView {
    let described = columns.iter().map(|column| match *column {
        Column::Text(name) => (name, None),
        Column::Number(name) => (name, Some("number")),
        Column::Actions => ("Actions", Some("actions")),
    });
    let head = described.clone().map(|(name, class)| {
        view! {
            <th scope="col" class=class>
                <span>{name}</span>
            </th>
        }
    });
    let body = rows.into_iter().map(|cells| {
        let cells = described.clone().zip(cells);
        let cells = cells.map(|((name, class), cell)| {
            view! {
                <td class=class data-column=name>
                    {cell}
                </td>
            }
        });
        view! { <tr>{cells.collect_view()}</tr> }
    });
    view! {
        <table>
            <thead>
                <tr>{head.collect_view()}</tr>
            </thead>
            <tbody>{body.collect_view()}</tbody>
        </table>
    }
    .into_any()
}

/// This page's query with `key` set or removed. Any change starts again from the first page.
pub fn query_with(key: &str, value: Option<&str>) -> String {
    query_without(key, value, &[])
}

fn query_without(key: &str, value: Option<&str>, rivals: &[&str]) -> String {
    let frame = frame();
    let pairs = frame.query.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let kept =
        pairs.filter(|(name, value)| ![key, "after"].contains(name) && !rivals.contains(name) && !value.is_empty());
    format!(
        "?{}",
        serde_urlencoded::to_string(Vec::from_iter(kept.chain(value.map(|value| (key, value))))).unwrap_or_default()
    )
}

/// This page's query, unchanged.
pub fn query() -> String {
    format!("?{}", serde_urlencoded::to_string(&frame().query).unwrap_or_default())
}

pub fn pager(next: Option<String>) -> Option<AnyView> {
    let later = frame().query.iter().any(|(name, _)| name == "after");
    let first = later.then(|| {
        view! {
            <a class="button" href=query_with("after", None)>
                "First page"
            </a>
        }
    });
    let next = next.map(|key| {
        view! {
            <a class="button" rel="next" href=query_with("after", Some(&key))>
                "Next"
            </a>
        }
    });
    (first.is_some() || next.is_some()).then(|| {
        view! {
            <nav class="pager" aria-label="Pages">
                {first}
                {next}
            </nav>
        }
        .into_any()
    })
}

/// Links that set one filter in the URL. The first choice is the default.
pub fn filter(label: &'static str, key: &'static str, choices: &[(&str, &str)]) -> AnyView {
    filter_without(label, key, choices, &[])
}

/// The same for a filter that its `rivals` override. A choice takes those away.
pub fn filter_without(label: &'static str, key: &'static str, choices: &[(&str, &str)], rivals: &[&str]) -> AnyView {
    let frame = frame();
    let overridden = frame.query.iter().any(|(name, value)| rivals.contains(&name.as_str()) && !value.is_empty());
    let current = frame.query.iter().find(|(name, _)| name == key).map(|(_, value)| value.as_str());
    let links = choices.iter().enumerate().map(|(index, (value, text))| {
        let chosen = !overridden && current.map_or(index == 0, |current| current == *value);
        let href = query_without(key, (index > 0).then_some(*value), rivals);
        view! {
            <a href=href aria-current=chosen.then_some("true")>
                {text.to_string()}
            </a>
        }
    });
    view! {
        <nav class="tabs" aria-label=label>
            {links.collect_view()}
        </nav>
    }
    .into_any()
}
