//! Takes connections, and limits how many there are and how long a silent one stays.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::net::sockopt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_util::io::InspectReader;
use tokio_util::task::TaskTracker;

use super::{arrival, routes};
use crate::app::App;
use crate::slots::Slots;
use crate::throttle;

const MAX_CONNECTIONS: usize = 20_000;
/// For one that is neither a proxy nor this machine. A whole lecture hall may have one address.
const MAX_FOR_A_CLIENT: usize = 1000;
/// For a handshake, for a request's head, and between two requests.
const PATIENCE: Duration = Duration::from_secs(30);
const MAX_HEAD_BYTES: usize = 128 << 10;

/// A client that has vanished, or stopped reading, is found out within two minutes.
fn tune(stream: &TcpStream) -> io::Result<()> {
    sockopt::set_tcp_user_timeout(stream, 120_000)?;
    sockopt::set_tcp_keepidle(stream, Duration::from_secs(60))?;
    sockopt::set_tcp_keepintvl(stream, Duration::from_secs(6))?;
    sockopt::set_socket_keepalive(stream, true)?;
    stream.set_nodelay(true)
}

async fn converse(
    app: App,
    router: Router,
    peer: IpAddr,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) {
    let service = service_fn(|request| arrival::answer(app.clone(), router.clone(), peer, request));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(MAX_HEAD_BYTES);
    let mut connection = std::pin::pin!(http.serve_connection(TokioIo::new(stream), service).with_upgrades());
    if app.stopping.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

async fn attend(
    app: App,
    router: Router,
    stream: TcpStream,
    peer: IpAddr,
    slot: impl Send + Unpin + 'static,
) -> io::Result<()> {
    tune(&stream)?;
    // The stream owns the slot, since a WebSocket takes the stream away.
    let stream = InspectReader::new(stream, move |_: &[u8]| {
        let _kept = &slot;
    });
    match app.certificate.as_ref().map(|certificate| certificate.acceptor()) {
        Some(tls) => {
            converse(app, router, peer, Box::new(timeout(PATIENCE, Box::pin(tls.accept(stream))).await??)).await
        }
        None => converse(app, router, peer, stream).await,
    }
    Ok(())
}

/// Returns when the portal is stopping, and the requests under way are answered.
pub async fn serve(app: App, listener: TcpListener) {
    let (router, connections, clients) = (routes::router(app.clone()), TaskTracker::new(), Slots::default());
    while let Some(accepted) = app.stopping.run_until_cancelled(listener.accept()).await {
        let Ok((stream, peer)) = accepted else {
            // Descriptors may have run out.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let address = peer.ip().to_canonical();
        let most = if address.is_loopback() || app.config.trusts(address) { MAX_CONNECTIONS } else { MAX_FOR_A_CLIENT };
        if let Some(slot) = clients.take(throttle::client(address), most).filter(|_| clients.taken() <= MAX_CONNECTIONS)
        {
            connections.spawn(attend(app.clone(), router.clone(), stream, address, slot));
        }
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}
