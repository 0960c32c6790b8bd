//! What is settled about every request before its route: who sends it, whether it came safely, and its id in the log.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Body;
use axum::extract::{ConnectInfo, Request};
use axum::http::header::STRICT_TRANSPORT_SECURITY;
use axum::http::{HeaderMap, HeaderValue};
use axum::response::{IntoResponse, Redirect, Response};
use hyper::body::Incoming;
use tower_http::timeout::TimeoutBody;
use tower_service::Service;

use crate::app::App;
use crate::config::Config;

/// Between two pieces of a body.
const SILENCE: Duration = Duration::from_secs(120);
/// A request that only reads is logged if it fails on our side, or takes this long.
const SLOW: Duration = Duration::from_secs(1);

tokio::task_local! {
    static ID: u64;
}

/// That of the request which this task answers.
pub fn request_id() -> String {
    format!("{:012x}", ID.try_get().unwrap_or_else(|_| new_id()))
}

fn new_id() -> u64 {
    fastrand::u64(..1 << 48)
}

/// Each proxy adds its own peer at the end, so all before the last stranger could be forged.
fn client(config: &Config, peer: IpAddr, headers: &HeaderMap) -> IpAddr {
    let hops =
        headers.get_all("x-forwarded-for").iter().rev().flat_map(|list| list.to_str().unwrap_or_default().rsplit(','));
    let address = |hop: &str| hop.parse().or_else(|_| hop.parse().map(|with_port: SocketAddr| with_port.ip())).ok();
    let mut client = peer;
    for hop in hops.map_while(|hop| address(hop.trim())) {
        if config.trusts(client) {
            client = hop.to_canonical();
        }
    }
    client
}

/// Whether it has crossed a network unencrypted, to a portal whose address is HTTPS.
fn is_exposed(app: &App, peer: IpAddr, headers: &HeaderMap) -> bool {
    let exposed = match app.config.trusts(peer) {
        true => headers.get("x-forwarded-proto").is_some_and(|scheme| scheme == "http"),
        false => !peer.is_loopback() && app.certificate.is_none(),
    };
    exposed && app.is_https()
}

pub async fn answer(
    app: App,
    mut router: Router,
    peer: IpAddr,
    request: Request<Incoming>,
) -> Result<Response, Infallible> {
    let (began, client) = (Instant::now(), client(&app.config, peer, request.headers()));
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let mut request = request.map(|body| Body::new(TimeoutBody::new(SILENCE, body)));
    request.extensions_mut().insert(ConnectInfo(SocketAddr::new(client, 0)));
    ID.scope(new_id(), async move {
        let mut response = match is_exposed(&app, peer, request.headers()) {
            true => Redirect::to(&format!("{}{}", app.base_url, super::local(uri.path(), "/"))).into_response(),
            false => crate::throttle::ASKER.scope(client, router.call(request)).await?,
        };
        let (request, status, took) = (request_id(), response.status(), began.elapsed());
        // A query may hold a secret.
        if app.config.log_every_request || !method.is_safe() || status.is_server_error() || took >= SLOW {
            let (method, path) = (method.as_str(), &uri.path()[..uri.path().floor_char_boundary(300)]);
            tracing::info!(request, %client, method, path, status = status.as_u16(), ms = took.as_millis() as u64, "answered");
        }
        let headers = response.headers_mut();
        headers.extend(request.parse().ok().map(|id| (axum::http::HeaderName::from_static("x-request-id"), id)));
        headers.extend(app.is_https().then_some((STRICT_TRANSPORT_SECURITY, HeaderValue::from_static("max-age=31536000"))));
        Ok(response)
    })
    .await
}
