//! The table that the API's calls are added to. It gives the router and the OpenAPI document, so the two cannot differ:
//! what a call takes and gives is read from its handler's types.

use std::net::SocketAddr;

use axum::body::Body;
use axum::extract::{ConnectInfo, Path, Query, Request, State};
use axum::handler::Handler;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::Response;
use axum::routing::{MethodFilter, MethodRouter, on};
use axum::{Extension, Json, Router};
use frontend::data::Scope;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use super::caller::Terms;
use super::failure::Refusal;
use super::{Bearer, Caller, Done, Fields};
use crate::app::App;
use crate::error::Result;
use crate::spreadsheet::Format;

pub const BASE: &str = "/api/v1";

/// Each name of a parameter or a key, with its type and what it means.
const GLOSSARY: &str = include_str!("glossary.txt");

fn meaning(name: &str) -> Value {
    let entry =
        GLOSSARY.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.trim_start().split_once(' '));
    let (kind, text) = entry.unwrap_or(("string", ""));
    match kind {
        "list" => json!({ "type": "array", "items": { "type": "string" }, "description": text.trim() }),
        kind => json!({ "type": kind, "description": text.trim() }),
    }
}

pub struct Call {
    method: Method,
    path: &'static str,
    terms: Terms,
    route: MethodRouter<App>,
    operation: Value,
}

impl Call {
    fn parameter(&mut self, place: &str, name: &str, mut schema: Value, required: bool) {
        let description = schema.as_object_mut().and_then(|schema| schema.remove("description"));
        let description = description.unwrap_or_else(|| meaning(name)["description"].clone());
        let parameter =
            json!({ "name": name, "in": place, "required": required, "description": description, "schema": schema });
        self.operation["parameters"].as_array_mut().into_iter().for_each(|all| all.push(parameter.clone()));
    }

    fn answer(&mut self, status: StatusCode, content: Value) {
        let answer = json!({ "description": status.canonical_reason(), "content": content });
        self.operation["responses"][status.as_str()] = answer;
    }
}

fn as_json(schema: impl serde::Serialize) -> Value {
    json!({ "application/json": { "schema": schema } })
}

/// What is taken is spelt out in place, since a type may be read otherwise than it is written.
fn taken<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().subschema_for::<T>().into()
}

/// What a handler returns.
pub trait Output {
    fn describe(_: &mut Call, _: &mut SchemaGenerator) {}
}

/// One of a handler's arguments.
pub trait Input {
    fn describe(_: &mut Call) {}
}

impl Input for Caller {}
impl Input for Bearer {}
impl Input for Fields {}
impl Input for Format {}
impl Input for HeaderMap {}
impl Input for Request {}
impl Input for State<App> {}
impl Input for ConnectInfo<SocketAddr> {}
impl<T> Input for Path<T> {}

impl<T: JsonSchema> Input for Query<T> {
    fn describe(call: &mut Call) {
        let whole = taken::<T>();
        for (name, schema) in whole["properties"].as_object().into_iter().flatten() {
            let required = whole["required"].as_array().is_some_and(|names| names.iter().any(|each| each == name));
            // A query cannot say null.
            let (description, mut schema) =
                (schema["description"].clone(), schema["anyOf"].get(0).unwrap_or(schema).clone());
            schema["description"] = description;
            schema.as_object_mut().into_iter().flatten().for_each(|(_, value)| {
                value
                    .as_array_mut()
                    .into_iter()
                    .for_each(|choices| choices.retain(|choice| !choice.is_null() && choice != "null"))
            });
            schema.as_object_mut().into_iter().for_each(|schema| schema.retain(|_, value| !value.is_null()));
            call.parameter("query", name, schema, required);
        }
    }
}

impl<T: JsonSchema> Input for Json<T> {
    fn describe(call: &mut Call) {
        call.operation["requestBody"] = json!({ "required": true, "content": as_json(taken::<T>()) });
    }
}

impl Input for Body {
    fn describe(call: &mut Call) {
        let content = json!({ "application/octet-stream": { "schema": { "type": "string", "format": "binary" } } });
        call.operation["requestBody"] = json!({ "content": content });
    }
}

impl<T: JsonSchema> Output for Json<T> {
    fn describe(call: &mut Call, schemas: &mut SchemaGenerator) {
        call.answer(StatusCode::OK, as_json(schemas.subschema_for::<T>()));
    }
}

/// Something has been made.
impl<T: JsonSchema> Output for (StatusCode, Json<T>) {
    fn describe(call: &mut Call, schemas: &mut SchemaGenerator) {
        call.answer(StatusCode::CREATED, as_json(schemas.subschema_for::<T>()));
    }
}

impl<T: JsonSchema> Output for (StatusCode, HeaderMap, Json<T>) {
    fn describe(call: &mut Call, schemas: &mut SchemaGenerator) {
        <(StatusCode, Json<T>)>::describe(call, schemas);
    }
}

impl Output for Done {
    fn describe(call: &mut Call, _: &mut SchemaGenerator) {
        call.answer(StatusCode::NO_CONTENT, json!({}));
    }
}

impl Output for String {
    fn describe(call: &mut Call, _: &mut SchemaGenerator) {
        call.answer(StatusCode::OK, json!({ "text/plain": {} }));
    }
}

/// The table says what it is.
impl Output for Response {}

impl<T: Output> Output for Result<T> {
    fn describe(call: &mut Call, schemas: &mut SchemaGenerator) {
        T::describe(call, schemas);
    }
}

pub trait Described<Arguments> {
    fn describe(call: &mut Call, schemas: &mut SchemaGenerator);
}

macro_rules! described {
    ($(($($argument:ident)*))*) => {$(
        impl<F: Fn($($argument),*) -> Later, Later: Future<Output: Output>, $($argument: Input),*> Described<($($argument,)*)> for F {
            fn describe(call: &mut Call, schemas: &mut SchemaGenerator) {
                $($argument::describe(call);)*
                Later::Output::describe(call, schemas);
            }
        }
    )*};
}

described!((A) (A B) (A B C) (A B C D) (A B C D E));

pub struct Calls {
    calls: Vec<Call>,
    schemas: SchemaGenerator,
    section: &'static str,
}

impl Calls {
    pub fn new() -> Self {
        let settings = SchemaSettings::draft2020_12()
            .for_serialize()
            .with(|settings| settings.definitions_path = "/components/schemas".into());
        Self { calls: Vec::new(), schemas: settings.into_generator(), section: "" }
    }

    /// The calls that follow stand under this heading.
    pub fn section(self, section: &'static str) -> Self {
        Self { section, ..self }
    }

    /// `route` is a method and a path, such as `GET /jobs`.
    pub fn add<H, T: 'static, A>(
        mut self,
        route: &'static str,
        scope: impl Into<Option<Scope>>,
        handler: H,
        summary: &str,
    ) -> Self
    where
        H: Handler<T, App> + Described<A>,
    {
        let ((method, path), scope) = (route.split_once(' ').unwrap_or_default(), scope.into());
        let method = method.parse::<Method>().unwrap_or_default();
        let refusal = json!({ "description": "Refused", "content": as_json(self.schemas.subschema_for::<Refusal>()) });
        let words = route.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty());
        let operation = json!({
            "operationId": Vec::from_iter(words).join("_").to_lowercase(),
            "summary": summary,
            "tags": [self.section],
            "security": [{ "token": Vec::from_iter(scope) }],
            "parameters": [],
            "responses": { "4XX": refusal, "5XX": refusal },
        });
        let route = on(MethodFilter::try_from(method.clone()).unwrap_or(MethodFilter::GET), handler);
        let mut call = Call { method, path, terms: Terms { scope, keys: "" }, route, operation };
        for name in path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}')) {
            let name = name.trim_start_matches('*');
            call.parameter("path", name, meaning(name), true);
        }
        H::describe(&mut call, &mut self.schemas);
        self.calls.push(call);
        self
    }

    fn last(mut self, change: impl FnOnce(&mut Call, &mut SchemaGenerator)) -> Self {
        if let Some(call) = self.calls.last_mut() {
            change(call, &mut self.schemas);
        }
        self
    }

    /// The keys of the last call's `Fields`. Any other is refused.
    pub fn keys(self, keys: &'static str) -> Self {
        self.last(|call, _| {
            let properties = Value::from_iter(keys.split_whitespace().map(|key| (key, meaning(key))));
            let schema = json!({ "type": "object", "properties": properties, "additionalProperties": false });
            (call.terms.keys, call.operation["requestBody"]) = (keys, json!({ "content": as_json(schema) }));
        })
    }

    /// Those that the last call reads by name. `place` is `query` or `header`.
    pub fn reads(self, place: &str, names: &str) -> Self {
        self.last(|call, _| names.split_whitespace().for_each(|name| call.parameter(place, name, meaning(name), false)))
    }

    /// For a last call that answers with a stream of this media type.
    pub fn streams(self, status: StatusCode, media: &str) -> Self {
        self.last(|call, _| call.answer(status, json!({ media: {} })))
    }

    /// For a last call that answers with a file, or a range of it.
    pub fn downloads(self) -> Self {
        self.reads("header", "Range").streams(StatusCode::OK, "*/*").streams(StatusCode::PARTIAL_CONTENT, "*/*")
    }

    pub fn needs_no_token(self) -> Self {
        self.last(|call, _| call.operation["security"] = json!([]))
    }

    pub fn list(&self) -> impl Iterator<Item = (String, String)> {
        self.calls.iter().map(|call| (call.method.to_string(), format!("{BASE}{}", call.path)))
    }

    pub fn router(self) -> Router<App> {
        let add = |router: Router<App>, call: Call| {
            router.route(&format!("{BASE}{}", call.path), call.route.layer(Extension(call.terms)))
        };
        self.calls.into_iter().fold(Router::new(), add)
    }

    pub fn document(mut self) -> Value {
        let (mut paths, mut tags) = (json!({}), Vec::new());
        for (order, Call { method, path, mut operation, .. }) in self.calls.into_iter().enumerate() {
            tags.push(json!({ "name": operation["tags"][0] }));
            operation["x-order"] = order.into();
            paths[path.replace('*', "")][method.as_str().to_lowercase()] = operation;
        }
        tags.dedup();
        let scopes = Scope::ALL.map(|scope| format!("{}: {}.", scope.name(), scope.meaning())).join(" ");
        json!({
            "openapi": "3.1.0",
            "info": { "title": "gpuport", "version": env!("CARGO_PKG_VERSION") },
            "servers": [{ "url": BASE }],
            "tags": tags,
            "paths": paths,
            "components": {
                "schemas": self.schemas.take_definitions(true),
                "securitySchemes": { "token": { "type": "http", "scheme": "bearer", "description": scopes } },
            },
        })
    }
}
