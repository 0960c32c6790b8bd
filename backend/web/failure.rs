//! Turns every failure into one shape: a page for browsers, and JSON for the API.

use axum::Json;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use scheduler_bridge::problem::Problem;

use crate::error::Error;

// It rides on a response until a layer, which knows who asked, gives it a body.
#[derive(Clone, serde::Serialize, schemars::JsonSchema)]
pub(super) struct Failure {
    pub message: String,
    problems: Vec<Problem>,
}

pub(super) fn head(error: &Error) -> (StatusCode, HeaderMap) {
    let mut headers = HeaderMap::new();
    let status = match error {
        Error::Unauthenticated => StatusCode::UNAUTHORIZED,
        Error::Forbidden(_) | Error::OutOfScope(_) => StatusCode::FORBIDDEN,
        Error::NotFound(_) => StatusCode::NOT_FOUND,
        Error::Invalid(_) => StatusCode::UNPROCESSABLE_ENTITY,
        Error::LinkSpent(_) => StatusCode::GONE,
        Error::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
        Error::Throttled { seconds } => {
            headers.insert(RETRY_AFTER, (*seconds).into());
            StatusCode::TOO_MANY_REQUESTS
        }
        Error::Busy => StatusCode::SERVICE_UNAVAILABLE,
        Error::Internal(_) => StatusCode::INTERNAL_SERVER_ERROR,
    };
    (status, headers)
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let mut response = head(&self).into_response();
        let failure = match self {
            Self::Internal(cause) => {
                let request = super::arrival::request_id();
                tracing::error!(request, "{cause:#}");
                let message =
                    format!("Something went wrong on our side. Try again, or give an admin this id: {request}.");
                Failure { message, problems: Vec::new() }
            }
            Self::Invalid(ref problems) => Failure { message: self.to_string(), problems: problems.clone() },
            other => Failure { message: other.to_string(), problems: Vec::new() },
        };
        response.extensions_mut().insert(failure);
        response
    }
}

/// Takes a failure out of a response, with its status and headers. Axum's own refusals come as plain text.
pub(super) async fn take(response: Response) -> Result<(StatusCode, HeaderMap, Failure), Response> {
    let kind = response.headers().get(CONTENT_TYPE).map(HeaderValue::as_bytes).unwrap_or_default();
    if response.status().as_u16() < 400 || kind.starts_with(b"text/html") || kind == b"application/json" {
        return Err(response);
    }
    let (mut parts, body) = response.into_parts();
    let failure = match parts.extensions.remove::<Failure>() {
        Some(failure) => failure,
        None => {
            let text = axum::body::to_bytes(body, 4096).await.unwrap_or_default();
            let text = String::from_utf8_lossy(&text)
                .replace("Failed to deserialize query string", "The address has a wrong value");
            if text.starts_with("Invalid URL") {
                return Box::pin(take(Error::NotFound("page").into_response())).await;
            }
            let message = if text.is_empty() { title(parts.status).into() } else { text };
            Failure { message, problems: Vec::new() }
        }
    };
    parts.headers.remove(CONTENT_TYPE);
    parts.headers.remove(CONTENT_LENGTH);
    Ok((parts.status, parts.headers, failure))
}

pub(super) fn title(status: StatusCode) -> &'static str {
    match status {
        StatusCode::FORBIDDEN => "Not allowed",
        StatusCode::NOT_FOUND => "Not found",
        StatusCode::METHOD_NOT_ALLOWED => "This address does not take that method",
        StatusCode::GONE => "Link no longer valid",
        StatusCode::PAYLOAD_TOO_LARGE => "Too large",
        StatusCode::INTERNAL_SERVER_ERROR => "Something went wrong",
        _ => "That did not work",
    }
}

/// Every refusal of the API's.
#[derive(serde::Serialize, schemars::JsonSchema)]
pub(super) struct Refusal {
    error: Failure,
}

pub async fn as_json(response: Response) -> Response {
    take(response).await.map_or_else(
        |response| response,
        |(status, mut headers, error)| {
            if status == StatusCode::UNAUTHORIZED {
                headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
            }
            (status, headers, Json(Refusal { error })).into_response()
        },
    )
}
