//! Who is calling the API. It takes bearer tokens and never cookies, so no other site can make a browser call it.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use anyhow::Context;
use axum::extract::{ConnectInfo, FromRequest, FromRequestParts, Request};
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use axum::http::{Extensions, StatusCode};
use axum::response::{IntoResponse, Response};
use frontend::Form;
use frontend::data::Scope;
use scheduler_bridge::problem::brief;
use serde_json::Value;

use crate::accounts::Actor;
use crate::accounts::tokens::{self, Token};
use crate::app::App;
use crate::clock;
use crate::error::{Error, Result};
use crate::input::Check;

/// Of a body that holds a list of people.
const MAX_LIST_BYTES: usize = 4 << 20;

pub struct Bearer(pub String);

impl FromRequestParts<App> for Bearer {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self> {
        let header = parts.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let token = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        token.map(|(_, token)| Self(token.trim().into())).ok_or(Error::Unauthenticated)
    }
}

/// What the table of calls says of this one.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    /// Without one, any token will do.
    pub scope: Option<Scope>,
    /// Those of its JSON body, between spaces.
    pub keys: &'static str,
}

fn terms(extensions: &Extensions) -> Result<Terms> {
    Ok(*extensions.get().context("this route is not a call")?)
}

pub struct Caller {
    pub app: App,
    pub actor: Actor,
    pub now: i64,
    pub token: Token,
}

impl Caller {
    pub fn require(&self, scope: Scope) -> Result {
        if self.token.scopes.contains(&scope) { Ok(()) } else { Err(Error::OutOfScope(scope)) }
    }
}

impl FromRequestParts<App> for Caller {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        let (Bearer(token), now) = (Bearer::from_request_parts(parts, app).await?, clock::now());
        let client = parts.extensions.get::<ConnectInfo<SocketAddr>>().map(|peer| peer.ip());
        let (user, token) = tokens::authenticate(&app.db, &token, now).await?;
        let actor = user.actor(&app.config, client)?;
        let actor = if token.scopes.contains(&Scope::Admin) { actor } else { actor.without_admin_rights() };
        let call = Self { app: app.clone(), actor, now, token };
        terms(&parts.extensions)?.scope.into_iter().try_for_each(|scope| call.require(scope)).map(|()| call)
    }
}

/// The answer of a call that has nothing to say.
pub struct Done(pub ());

impl IntoResponse for Done {
    fn into_response(self) -> Response {
        StatusCode::NO_CONTENT.into_response()
    }
}

/// A JSON object, or no body at all, read as the fields of the page's form.
pub struct Fields(pub Form);

impl Fields {
    pub fn text(&self, name: &str) -> &str {
        self.0.text(name)
    }

    /// False if it is left out.
    pub fn switch(&self, name: &str) -> Result<bool> {
        Check::alone(|check| !self.text(name).is_empty() && check.switch(name, self.text(name)))
    }

    /// Fills in the keys that are left out, so that a change leaves those as they are.
    pub fn over<'a>(self, present: impl IntoIterator<Item = (&'a str, String)>) -> Form {
        let mut form = Form::of(present);
        self.0.values.into_iter().for_each(|(name, value)| form.set(&name, value));
        form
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
        let keys = Vec::from_iter(terms(request.extensions())?.keys.split_whitespace());
        let most = if keys.contains(&"list") { MAX_LIST_BYTES } else { super::posted::MAX_BYTES };
        let body = super::posted::body(request, most).await?;
        let object = serde_json::from_slice::<BTreeMap<String, Value>>(if body.is_empty() { b"{}" } else { &body });
        let object = object.map_err(|cause| Error::invalid("", format!("The body is not a JSON object: {cause}.")))?;
        Self(Form::of(object.iter().map(|(name, value)| (name.as_str(), typed(value))))).among(&keys).map(Self)
    }
}
