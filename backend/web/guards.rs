//! The layers around every request.

use axum::extract::{Request, State};
use axum::http::header::{self, HeaderName};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use frontend::pages::error;

use super::{Reply, Visit, failure};
use crate::app::App;
use crate::error::Error;

const HEADERS: [(HeaderName, &str); 5] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self' 'wasm-unsafe-eval'; style-src 'self'; img-src 'self'; connect-src \
         'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    // Links with a secret in them must not leak it to another site.
    (header::REFERRER_POLICY, "same-origin"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

pub(super) async fn add_headers(mut response: Response) -> Response {
    for (name, value) in HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// A second lock beside the CSRF token: cookies ignore ports, so a neighbour on this host could plant a visitor's.
fn is_from_elsewhere(app: &App, headers: &HeaderMap) -> bool {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    match (text("sec-fetch-site"), text("origin")) {
        (Some(site), _) => !["same-origin", "none"].contains(&site),
        (None, Some(origin)) => {
            origin != app.base_url
                && origin.split_once("://").map(|(_, host)| host).is_none_or(|host| Some(host) != text("host"))
        }
        (None, None) => false,
    }
}

/// Finds out who visits, and turns a failure into a page, or into the way to where they must go first.
pub(super) async fn around_pages(State(app): State<App>, request: Request, next: Next) -> Reply {
    let (mut parts, body) = request.into_parts();
    let visit = match Visit::new(app, &parts).await {
        Ok(visit) => visit,
        Err(error) => return Ok(failure::as_json(error.into_response()).await),
    };
    let target = parts.uri.path_and_query().filter(|_| parts.method == Method::GET).map(ToString::to_string);
    parts.extensions.insert(visit.clone());
    let response = match parts.method.is_safe() || !is_from_elsewhere(&visit.app, &parts.headers) {
        true => next.run(Request::from_parts(parts, body)).await,
        false => Error::Forbidden("This form was sent from another site.").into_response(),
    };
    let (status, headers, failure) = match failure::take(response).await {
        Ok(failure) => failure,
        Err(response) => return Ok(response),
    };
    match (status, &visit.user) {
        (StatusCode::UNAUTHORIZED, _) if target.is_none() => {
            visit.done("/login", "Your login had ended, so that was not sent. Log in, and go back to it.")
        }
        (StatusCode::UNAUTHORIZED, _) => {
            let query = serde_urlencoded::to_string(target.map(|target| [("next", target)])).unwrap_or_default();
            visit.go(&format!("/login?{query}"))
        }
        (StatusCode::FORBIDDEN, Some(user)) if user.password_temporary => visit.go("/account/password"),
        (StatusCode::FORBIDDEN, Some(user)) if user.approved().is_err() && target.is_some() => visit.go("/"),
        _ => {
            Ok((status, headers, visit.page(|| error::page(failure::title(status), failure.message))?).into_response())
        }
    }
}
