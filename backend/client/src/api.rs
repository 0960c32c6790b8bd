//! The API, as the command line calls it. It blocks, since starting a runtime would take as long as the call.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use rustls_platform_verifier::ConfigVerifierExt;
use serde_json::Value;
use tungstenite::client::ClientRequestBuilder;
use tungstenite::{HandshakeError, WebSocket};
use ureq::http::{Request, Response, Uri, request};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, AsSendBody, Body};

use crate::{LOCAL_HOSTS, login};

const PATIENCE: Option<Duration> = Some(Duration::from_secs(120));
const BUFFER_BYTES: usize = 4 << 10;
const BULK_BUFFER_BYTES: usize = 256 << 10;

pub trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

pub struct Client {
    agent: Agent,
    /// With no slash at its end.
    pub base: String,
    pub token: String,
}

/// The portal answered, and said no.
#[derive(Debug)]
pub struct Refusal {
    pub status: u16,
    pub message: String,
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.message)
    }
}

impl std::error::Error for Refusal {}

/// Whether trying again could not help.
pub fn is_final(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.status < 502)
}

fn refusal(status: u16, answer: &Value) -> anyhow::Error {
    let message =
        answer["error"]["message"].as_str().map_or_else(|| format!("the portal answers {status}"), String::from);
    Refusal { status, message }.into()
}

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// Its scheme, host and port.
pub fn base_of(url: &str) -> Result<String> {
    let url = url.parse::<Uri>().ok();
    let parts = url
        .as_ref()
        .and_then(|url| url.scheme_str().filter(|scheme| ["http", "https"].contains(scheme)).zip(url.authority()));
    parts
        .map(|(scheme, server)| format!("{scheme}://{server}"))
        .context("the portal's address must be like https://gpu.example.org")
}

impl Client {
    /// The variables go before the stored login, whose token goes to its own portal and no other.
    pub fn from_environment(for_bulk: bool) -> Result<Self> {
        let (base, token) = (
            variable("GPUPORT_URL").map(|url| base_of(&url).context("GPUPORT_URL")).transpose()?,
            variable("GPUPORT_TOKEN"),
        );
        let (base, token) = match (base, token) {
            (Some(base), Some(token)) => (base, token),
            (base, token) => {
                let stored = login::stored().filter(|stored| base.as_ref().is_none_or(|base| *base == stored.0));
                let (base, own) =
                    stored.context("run “gpuport login URL” first, or set GPUPORT_URL and GPUPORT_TOKEN")?;
                (base, token.unwrap_or(own))
            }
        };
        Self::new(base, token, for_bulk)
    }

    pub fn new(base: String, token: String, for_bulk: bool) -> Result<Self> {
        if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            bail!("that is no token. Make one on your account page, under Keys and tokens");
        } else if base.starts_with("https") {
            crate::prepare_tls();
        }
        let buffer = if for_bulk { BULK_BUFFER_BYTES } else { BUFFER_BYTES };
        let config = Agent::config_builder()
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            .http_status_as_error(false)
            .max_redirects(0)
            .max_idle_connections(if for_bulk { 8 } else { 0 })
            .max_idle_connections_per_host(8)
            .timeout_connect(PATIENCE)
            .timeout_recv_response(PATIENCE.filter(|_| !for_bulk))
            .input_buffer_size(buffer)
            .output_buffer_size(buffer);
        let config = if is_local(&base) { config.proxy(None) } else { config };
        Ok(Self { agent: config.build().into(), base, token })
    }

    pub fn request(&self, method: &str, path: &str) -> request::Builder {
        Request::builder()
            .method(method)
            .uri(format!("{}/api/v1{path}", self.base))
            .header("authorization", format!("Bearer {}", self.token))
    }

    fn run(&self, request: request::Builder, body: impl AsSendBody) -> Result<Response<Body>> {
        self.agent.run(request.body(body)?).with_context(|| format!("cannot reach the portal at {}", self.base))
    }

    fn read(&self, response: Response<Body>) -> Result<(u16, Value)> {
        let length = response.body().content_length().unwrap_or(0).min(1 << 26);
        let (status, mut bytes) = (response.status(), Vec::with_capacity(length as usize));
        response.into_body().into_reader().read_to_end(&mut bytes)?;
        let answer = if status == 204 { Ok(Value::Null) } else { serde_json::from_slice(&bytes) };
        let foreign = |_| Refusal {
            status: status.as_u16(),
            message: format!("{} answers {status}, and not as a portal does", self.base),
        };
        Ok((status.as_u16(), answer.map_err(foreign)?))
    }

    /// Posts `body`, if there is one. Returns the status and the answer. A refusal is one too, which holds `error`.
    pub fn call(&self, path: &str, body: Option<&Value>) -> Result<(u16, Value)> {
        self.read(match body {
            Some(body) => {
                self.run(self.request("POST", path).header("content-type", "application/json"), body.to_string())?
            }
            None => self.run(self.request("GET", path), ())?,
        })
    }

    /// The same, but a refusal is an error.
    pub fn ask(&self, path: &str, body: Option<&Value>) -> Result<Value> {
        let (status, answer) = self.call(path, body)?;
        if status < 300 { Ok(answer) } else { Err(refusal(status, &answer)) }
    }

    /// For a body or an answer that is a stream.
    pub fn stream(&self, request: request::Builder, body: impl AsSendBody) -> Result<Response<Body>> {
        let response = self.run(request, body)?;
        if response.status().is_success() {
            Ok(response)
        } else {
            Err(self.read(response).map(|(status, answer)| refusal(status, &answer))?)
        }
    }

    /// With the connection beneath it.
    pub fn websocket(&self, path: &str) -> Result<(WebSocket<Box<dyn Stream>>, TcpStream)> {
        let (url, secure) =
            (format!("ws{}/api/v1{path}", &self.base[4..]).parse::<Uri>()?, self.base.starts_with("https"));
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let connection = TcpStream::connect((host.as_str(), url.port_u16().unwrap_or(if secure { 443 } else { 80 })))?;
        connection.set_nodelay(true)?;
        let mut stream: Box<dyn Stream> = Box::new(connection.try_clone()?);
        if secure {
            let session = rustls::ClientConnection::new(
                rustls::ClientConfig::with_platform_verifier()?.into(),
                host.try_into()?,
            )?;
            stream = Box::new(rustls::StreamOwned::new(session, stream));
        }
        let request = ClientRequestBuilder::new(url).with_header("authorization", format!("Bearer {}", self.token));
        match tungstenite::client::client_with_config(request, stream, scheduler_bridge::terminal::config()) {
            Ok((socket, _)) => Ok((socket, connection)),
            Err(HandshakeError::Failure(tungstenite::Error::Http(reply))) => {
                let answer = serde_json::from_slice(reply.body().as_deref().unwrap_or_default()).unwrap_or_default();
                Err(refusal(reply.status().as_u16(), &answer))
            }
            Err(other) => Err(anyhow!("{other}")),
        }
    }
}

pub fn is_local(base: &str) -> bool {
    base.parse::<Uri>().is_ok_and(|url| LOCAL_HOSTS.contains(&url.host().unwrap_or_default()))
}

/// The longer the more often in a row.
#[expect(clippy::disallowed_methods)]
pub fn pause(times: u32) {
    std::thread::sleep(Duration::from_millis(50 << times.min(6)));
}
