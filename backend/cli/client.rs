//! The API, as the command line calls it.

use std::time::Duration;

use anyhow::{Context, Result};
use reqwest::Method;
use serde_json::Value;
use url::Url;

const PATIENCE: Duration = Duration::from_secs(120);

pub struct Client {
    http: reqwest::Client,
    base: Url,
    token: String,
}

impl Client {
    pub fn from_environment() -> Result<Self> {
        let variable =
            |name| std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
        let base = variable("GPUPORT_URL").and_then(|url| Url::parse(&url).ok()).filter(Url::has_host);
        let base = base.context("set GPUPORT_URL to the portal's address, such as https://gpu.example.org")?;
        let token = variable("GPUPORT_TOKEN").filter(|token| token.bytes().all(|byte| byte.is_ascii_graphic()));
        let token = token.context("set GPUPORT_TOKEN to an API token, which you can make on your account page")?;
        // Loading the system's certificates takes longer than a submission.
        let http = reqwest::Client::builder().tls_built_in_root_certs(base.scheme() == "https").timeout(PATIENCE);
        let http = if crate::config::is_local(&base) { http.no_proxy() } else { http };
        Ok(Self { http: http.redirect(reqwest::redirect::Policy::none()).build()?, base, token })
    }

    /// Posts `body`, if there is one. A refusal is an answer too, which holds `error`.
    pub async fn call(&self, path: &str, body: Option<&Value>) -> Result<Value> {
        let (method, url) =
            (if body.is_some() { Method::POST } else { Method::GET }, self.base.join(&format!("/api/v1{path}"))?);
        let request =
            self.http.request(method, url).bearer_auth(&self.token).header("content-type", "application/json");
        let response = request.body(body.map(Value::to_string).unwrap_or_default()).send().await;
        let response = response.with_context(|| format!("cannot reach the portal at {}", self.base))?;
        let status = response.status();
        serde_json::from_slice(&response.bytes().await?)
            .ok()
            .with_context(|| format!("{} is no portal; it answers {status}", self.base))
    }
}
