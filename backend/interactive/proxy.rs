//! Passes a request on to a notebook. No cookie goes either way: Jupyter knows the portal by its own token.

use std::sync::Arc;

use anyhow::Context;
use axum::body::Body;
use axum::extract::Request;
use axum::http::header::{AUTHORIZATION, CONTENT_SECURITY_POLICY, COOKIE, REFERRER_POLICY, SET_COOKIE};
use axum::http::{HeaderName, HeaderValue, StatusCode};
use hyper_util::rt::TokioIo;

use super::notebook::Pass;
use super::while_allowed;
use crate::web::Reply;

const HEADERS: [(HeaderName, &str); 5] = [
    (CONTENT_SECURITY_POLICY, "frame-ancestors 'self'"),
    (REFERRER_POLICY, "same-origin"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
    // Keeps two notebooks from sharing a `document.domain`.
    (HeaderName::from_static("origin-agent-cluster"), "?1"),
];
/// These would act on the whole site, or have a proxy in front serve something else.
const WITHHELD: [&str; 5] =
    ["clear-site-data", "strict-transport-security", "x-accel-redirect", "x-sendfile", "alt-svc"];

pub(super) async fn forward(pass: Arc<Pass>, mut request: Request) -> Reply {
    let browser = hyper::upgrade::on(&mut request);
    request.headers_mut().remove(COOKIE);
    request
        .headers_mut()
        .insert(AUTHORIZATION, format!("token {}", pass.token).parse().context("the token is no text")?);
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(pass.connect().await?)).await.context("no HTTP")?;
    let for_download = pass.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = connection.with_upgrades() => {}
            () = while_allowed(|| for_download.check()) => {}
        }
    });
    let mut response = sender.send_request(request).await.context("no answer")?;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let notebook = hyper::upgrade::on(&mut response);
        tokio::spawn(async move {
            let (Ok(browser), Ok(notebook)) = tokio::join!(browser, notebook) else { return };
            let (mut browser, mut notebook) = (TokioIo::new(browser), TokioIo::new(notebook));
            tokio::select! {
                _ = tokio::io::copy_bidirectional(&mut browser, &mut notebook) => {}
                () = while_allowed(|| pass.check()) => {}
            }
        });
    }
    let headers = response.headers_mut();
    WITHHELD.into_iter().chain([SET_COOKIE.as_str()]).for_each(|name| drop(headers.remove(name)));
    HEADERS.into_iter().for_each(|(name, value)| _ = headers.append(name, HeaderValue::from_static(value)));
    Ok(response.map(Body::new))
}
