//! The API, as the command line calls it. It blocks, since starting a runtime would take as long as the call.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;
use ureq::Agent;
use ureq::http::Uri;
use ureq::tls::{RootCerts, TlsConfig};

use crate::LOCAL_HOSTS;

const PATIENCE: Option<Duration> = Some(Duration::from_secs(120));
const BUFFER_BYTES: usize = 4 << 10;

pub struct Client {
    agent: Agent,
    /// With no slash at its end.
    base: String,
    authorization: String,
}

impl Client {
    pub fn from_environment() -> Result<Self> {
        let variable =
            |name| std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
        let url = variable("GPUPORT_URL").and_then(|url| url.parse::<Uri>().ok());
        let parts = url.as_ref().and_then(|url| url.scheme_str().zip(url.authority()));
        let (scheme, server) =
            parts.context("set GPUPORT_URL to the portal's address, such as https://gpu.example.org")?;
        let token = variable("GPUPORT_TOKEN").filter(|token| token.bytes().all(|byte| byte.is_ascii_graphic()));
        let token = token.context("set GPUPORT_TOKEN to an API token, which you can make on your account page")?;
        if scheme == "https" {
            #[expect(deprecated, reason = "mail and logins use ring, and ureq's own choice is a second, large library")]
            let _ = rustls::crypto::ring::default_provider().install_default();
        }
        let config = Agent::config_builder()
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            .http_status_as_error(false)
            .max_redirects(0)
            .max_idle_connections(0)
            .timeout_connect(PATIENCE)
            .timeout_recv_response(PATIENCE)
            .input_buffer_size(BUFFER_BYTES)
            .output_buffer_size(BUFFER_BYTES);
        let config = if LOCAL_HOSTS.contains(&server.host()) { config.proxy(None) } else { config };
        Ok(Self {
            agent: config.build().into(),
            base: format!("{scheme}://{server}"),
            authorization: format!("Bearer {token}"),
        })
    }

    /// Posts `body`, if there is one. Returns the status and the answer. A refusal is one too, which holds `error`.
    pub fn call(&self, path: &str, body: Option<&Value>) -> Result<(u16, Value)> {
        let (url, authorization) = (format!("{}/api/v1{path}", self.base), &self.authorization);
        let response = match body {
            Some(body) => self
                .agent
                .post(url)
                .header("authorization", authorization)
                .content_type("application/json")
                .send(body.to_string()),
            None => self.agent.get(url).header("authorization", authorization).call(),
        };
        let mut response = response.with_context(|| format!("cannot reach the portal at {}", self.base))?;
        let answer = serde_json::from_slice(&response.body_mut().read_to_vec()?);
        answer
            .ok()
            .map(|answer| (response.status().as_u16(), answer))
            .with_context(|| format!("{} is no portal; it answers {}", self.base, response.status()))
    }
}
