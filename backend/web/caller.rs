//! Who is calling the API. It takes bearer tokens and never cookies, so no other site can make a browser call it.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use axum::extract::{ConnectInfo, FromRequest, FromRequestParts, Request};
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use frontend::Form;
use scheduler_bridge::problem::brief;
use serde_json::Value;

use crate::accounts::{Actor, tokens};
use crate::app::App;
use crate::clock;
use crate::error::{Error, Result};

pub struct Bearer(pub String);

impl FromRequestParts<App> for Bearer {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self> {
        let header = parts.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let token = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        token.map(|(_, token)| Self(token.trim().into())).ok_or(Error::Unauthenticated)
    }
}

pub struct Caller {
    pub app: App,
    pub actor: Actor,
    pub now: i64,
}

impl FromRequestParts<App> for Caller {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        let Bearer(token) = Bearer::from_request_parts(parts, app).await?;
        let client = parts.extensions.get::<ConnectInfo<SocketAddr>>().map(|peer| peer.ip());
        let actor = tokens::authenticate(&app.db, &token).await?.actor(&app.config, client)?;
        Ok(Self { app: app.clone(), actor, now: clock::now() })
    }
}

/// A JSON object, or no body at all, read as the fields of the page's form.
pub struct Fields(Form);

impl Fields {
    pub fn text(&self, name: &str) -> &str {
        self.0.text(name)
    }

    /// A misspelt key must not be passed over in silence.
    pub fn among(self, known: &[&str]) -> Result<Form> {
        match self.0.values.iter().find(|(name, _)| !known.contains(&name.as_str())) {
            Some((name, _)) => {
                Err(Error::invalid("", format!("“{}” is not among the keys: {}.", brief(name), known.join(", "))))
            }
            None => Ok(self.0),
        }
    }
}

fn typed(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        // A number has no thousands separators, so it must not look as if it had.
        Value::Number(number) if number.is_f64() => format!("{:.6}", number.as_f64().unwrap_or_default()),
        Value::Array(items) => items.iter().map(typed).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

impl FromRequest<App> for Fields {
    type Rejection = Error;

    async fn from_request(request: Request, _: &App) -> Result<Self> {
        let body = super::posted::body(request, super::posted::MAX_BYTES).await?;
        let object = serde_json::from_slice::<BTreeMap<String, Value>>(if body.is_empty() { b"{}" } else { &body });
        let object = object.map_err(|cause| Error::invalid("", format!("The body is not a JSON object: {cause}.")))?;
        Ok(Self(Form::of(object.iter().map(|(name, value)| (name.as_str(), typed(value))))))
    }
}
