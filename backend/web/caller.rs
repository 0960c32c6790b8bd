//! Who is calling the API. It takes bearer tokens and never cookies, so no other site can make a browser call it.

use axum::extract::FromRequestParts;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;

use crate::accounts::{Actor, tokens};
use crate::app::App;
use crate::clock;
use crate::error::{Error, Result};

pub struct Caller {
    pub app: App,
    pub actor: Actor,
    pub now: i64,
}

impl FromRequestParts<App> for Caller {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        let header = parts.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let (_, token) =
            header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).ok_or(Error::Unauthenticated)?;
        Ok(Self { app: app.clone(), actor: tokens::authenticate(&app.db, token.trim()).await?, now: clock::now() })
    }
}
