//! The API's reference, from its OpenAPI document.

use leptos::prelude::*;
use serde_json::Value;

use crate::Page;
use crate::data::Scope;
use crate::ui::table::{Column, table};
use crate::ui::{Card, button, card, group, heading, link, quiet};

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().replace('`', "").replace('\n', " ")
}

fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn either(choices: impl Iterator<Item = AnyView>) -> AnyView {
    choices.enumerate().map(|(index, choice)| ((index > 0).then_some(" | "), choice)).collect_view().into_any()
}

/// Such as `list of Job | null`.
fn kind(schema: &Value) -> AnyView {
    if let Some(name) = schema["$ref"].as_str().and_then(|path| path.rsplit('/').next()) {
        return link(format!("#{name}"), name);
    } else if let Some(choices) = schema.get("anyOf").or(schema.get("oneOf")) {
        return either(list(choices).map(kind));
    } else if let Some(value) = schema.get("const") {
        return value.to_string().into_any();
    } else if let Some(values) = schema.get("enum") {
        return either(list(values).map(|value| value.to_string().into_any()));
    } else if let Some(properties) = schema.get("properties") {
        let fields = entries(properties)
            .enumerate()
            .map(|(index, (name, field))| (format!("{}{name}: ", if index > 0 { ", " } else { "" }), kind(field)));
        return ("{", fields.collect_view(), "}").into_any();
    }
    let one = |name: &Value| match (name.as_str(), schema["format"].as_str()) {
        (Some("array"), _) => ("list of ", kind(&schema["items"])).into_any(),
        (Some("string"), Some(format)) => format.to_owned().into_any(),
        (name, _) => name.unwrap_or("any").to_owned().into_any(),
    };
    if schema["type"].is_array() { either(list(&schema["type"]).map(one)) } else { one(&schema["type"]) }
}

fn row(name: &str, schema: &Value, description: &Value) -> Vec<AnyView> {
    let name = view! { <code>{name.to_owned()}</code> };
    vec![name.into_any(), view! { <span class="minor">{kind(schema)}</span> }.into_any(), text(description).into_any()]
}

fn rows(first: &'static str, rows: Vec<Vec<AnyView>>) -> Option<AnyView> {
    (!rows.is_empty()).then(|| table(&[Column::Text(first), Column::Text("Type"), Column::Text("Meaning")], rows))
}

fn keys(schema: &Value) -> Option<AnyView> {
    rows("Key", entries(&schema["properties"]).map(|(name, key)| row(name, key, &key["description"])).collect())
}

fn call(method: &str, path: &str, operation: &Value) -> AnyView {
    let parameter = |each: &Value| {
        row(&format!("{} ({})", text(&each["name"]), text(&each["in"])), &each["schema"], &each["description"])
    };
    let content = &operation["requestBody"]["content"];
    let answers =
        entries(&operation["responses"]).filter(|(status, _)| !status.ends_with("XX")).map(|(status, answer)| {
            let (media, body) = entries(&answer["content"]).next().unzip();
            let what = body
                .and_then(|body| body.get("schema"))
                .map_or_else(|| media.map_or("no body".into(), |media| media.replace("*/*", "bytes")).into_any(), kind);
            view! { <p>{format!("Answers {status} with ")}{what}"."</p> }
        });
    let scope = operation["security"][0]["token"][0].as_str().map(|scope| quiet(format!("Scope: {scope}.")));
    view! {
        <details class="call">
            <summary>
                <code>{format!("{} {path}", method.to_uppercase())}</code>
                <span class="quiet">{text(&operation["summary"])}</span>
            </summary>
            <div class="stack">
                {rows("Parameter", list(&operation["parameters"]).map(parameter).collect())}
                {keys(&content["application/json"]["schema"])}
                {content.get("application/octet-stream").map(|_| quiet("The body is the file itself."))}
                {answers.collect_view()} {scope}
            </div>
        </details>
    }
    .into_any()
}

pub fn page(document: &Value) -> Page {
    let calls = entries(&document["paths"])
        .flat_map(|(path, methods)| entries(methods).map(move |(method, operation)| (method, path, operation)));
    let mut calls = Vec::from_iter(calls);
    calls.sort_by_key(|call| call.2["x-order"].as_u64());
    let sections = calls.chunk_by(|one, next| one.2["tags"] == next.2["tags"]).map(|section| {
        card(
            &text(&section[0].2["tags"][0]),
            None,
            [group("calls", section.iter().map(|(method, path, operation)| call(method, path, operation)))],
        )
    });
    let types = entries(&document["components"]["schemas"]).map(|(name, schema)| {
        let others = schema.get("anyOf").or(schema.get("oneOf")).is_some() || schema.get("properties").is_none();
        view! {
            <details class="call">
                <summary>
                    <code>{name.clone()}</code>
                    <span class="quiet">{text(&schema["description"])}</span>
                </summary>
                <div class="stack" id=name.clone()>
                    {keys(schema)}
                    {others.then(|| view! { <p class="minor">{kind(schema)}</p> })}
                </div>
            </details>
        }
        .into_any()
    });
    let scopes = Scope::ALL.map(|scope| (scope.name(), scope.meaning().into_any()));
    let about = view! {
        <Card title="Calling it">
            <p>
                "Every path is under "<code>"/api/v1"</code>". Send "<code>"Authorization: Bearer TOKEN"</code>
                ", with a token from " {link("/account/keys", "your account")}". A refusal is always a "
                {link("#Refusal", "Refusal")}". A token has scopes:"
            </p>
            {crate::ui::facts(scopes.into())}
        </Card>
    };
    let head = heading("API", None, Some(button("/api/v1/openapi.json", "OpenAPI document")));
    Page::of(
        "API",
        [head, about.into_any()].into_iter().chain(sections).chain([card("Types", None, [group("calls", types)])]),
    )
}
