//! The settings in `gpuport.toml`. An unknown key is a mistake.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use frontend::data::Providers;
use lettre::message::Mailbox;
use scheduler_bridge::host::DataDir;
use serde::Deserialize;
use url::Url;

use crate::accounts::outside::{ldap, oidc};
use crate::accounts::password::Policy;
use crate::accounts::register::Registration;

use crate::web::https;

pub const FILE: &str = "gpuport.toml";
pub const COMMENTED: &str = include_str!("config.toml");

/// An address, or a range of them.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Proxy(ipnet::IpNet);

impl TryFrom<String> for Proxy {
    type Error = &'static str;
    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
            .or_else(|_| text.parse::<IpAddr>().map(Into::into))
            .map(Self)
            .map_err(|_| "give an address or a range, such as 10.0.0.0/24")
    }
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub base_url: Option<Url>,
    pub listen: SocketAddr,
    pub https: Option<https::Settings>,
    trusted_proxies: Vec<Proxy>,
    allow_plain_http: bool,
    pub log_every_request: bool,
    pub notebook_domain: Option<String>,
    pub max_upload_mb: u32,
    pub mail: Mail,
    pub passwords: Policy,
    pub require_totp_for_admins: bool,
    pub registration: Registration,
    pub oidc: Option<oidc::Settings>,
    pub ldap: Option<ldap::Settings>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            base_url: None,
            listen: ([127, 0, 0, 1], 8080).into(),
            https: None,
            trusted_proxies: Vec::new(),
            allow_plain_http: false,
            log_every_request: false,
            notebook_domain: None,
            max_upload_mb: 1024,
            mail: Mail::default(),
            passwords: Policy::default(),
            require_totp_for_admins: false,
            registration: Registration::default(),
            oidc: None,
            ldap: None,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Mail {
    pub smtp_url: Option<String>,
    pub from: Option<Mailbox>,
}

/// Whether what is sent to this address stays on this machine.
pub fn is_local(url: &Url) -> bool {
    url.host_str().is_some_and(|host| {
        client::LOCAL_HOSTS.contains(&host) || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    })
}

impl Config {
    /// Writes a commented file on the first start.
    pub fn load(data_dir: &DataDir) -> Result<Self> {
        let path = data_dir.path().join(FILE);
        let text = data_dir.private_file(FILE, COMMENTED);
        Self::parse(&text.with_context(|| format!("cannot read {}", path.display()))?, &path)
    }

    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        // The parser's own report quotes the line, which may hold the mail password.
        let config: Self = toml::from_str(text).map_err(|error| {
            let line = 1 + error.span().map_or(0, |span| text[..span.start].matches('\n').count());
            anyhow::anyhow!("{}, line {line}: {}", path.display(), error.message())
        })?;
        let is_name = |name: &String| {
            name.split('.').all(|part| {
                !part.is_empty() && part.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
            })
        };
        ensure!(
            config.notebook_domain.iter().all(is_name),
            "notebook_domain in {FILE} must be a name in small letters, like notebooks.example.org"
        );
        config.passwords.check().with_context(|| format!("{}, under [passwords]", path.display()))?;
        config
            .oidc
            .iter()
            .try_for_each(oidc::Settings::check)
            .with_context(|| format!("{}, under [oidc]", path.display()))?;
        config
            .ldap
            .iter()
            .try_for_each(ldap::Settings::check)
            .with_context(|| format!("{}, under [ldap]", path.display()))?;
        Ok(config)
    }

    /// Whether what it says of a request's origin counts.
    pub fn trusts(&self, peer: IpAddr) -> bool {
        self.trusted_proxies.iter().any(|proxy| proxy.0.contains(&peer))
    }

    pub fn providers(&self) -> Providers {
        let (oidc, ldap) = (self.oidc.as_ref(), self.ldap.as_ref());
        Providers { oidc: oidc.map(|oidc| oidc.label.clone()), ldap: ldap.map(|ldap| ldap.label.clone()) }
    }

    pub fn has_proxies(&self) -> bool {
        !self.trusted_proxies.is_empty()
    }

    pub fn base_url(&self, listen: SocketAddr) -> Result<String> {
        let base_url = match &self.base_url {
            Some(url) => {
                let bare = ["http", "https"].contains(&url.scheme()) && url.path() == "/";
                ensure!(bare, "base_url in {FILE} must be like https://gpu.example.org, with no path");
                url.origin().ascii_serialization()
            }
            None => {
                ensure!(
                    !listen.ip().is_unspecified(),
                    "to listen on {listen}, set base_url in {FILE} in the data folder"
                );
                format!("{}://{listen}", if self.https.is_some() { "https" } else { "http" })
            }
        };
        let is_https = base_url.starts_with("https:");
        ensure!(is_https || self.https.is_none(), "with [https] in {FILE}, base_url must start with https://");
        let is_local = listen.ip().is_loopback() && is_local(&base_url.parse()?);
        ensure!(
            is_https || is_local || self.allow_plain_http,
            "at {base_url}, passwords would cross the network unencrypted. Run `gpuport admin setup` for HTTPS, or set \
             allow_plain_http = true in {FILE}"
        );
        ensure!(
            !is_https || self.https.is_some() || listen.ip().is_loopback() || self.has_proxies(),
            "nothing could reach {listen} safely. In {FILE}, add [https], or name the proxy in trusted_proxies"
        );
        Ok(base_url)
    }
}
