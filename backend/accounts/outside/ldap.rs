//! Finds a person in the directory, and binds as them with the password that they typed.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, ensure};
use ldap3::{LdapConnAsync, LdapConnSettings, Scope, SearchEntry, ldap_escape};
use serde::Deserialize;
use url::Url;

use super::{Arrival, unreachable_provider};
use crate::accounts::login;
use crate::app::App;
use crate::config::is_local;
use crate::error::{Error, Result};

const PATIENCE: Duration = Duration::from_secs(10);
const INVALID_CREDENTIALS: u32 = 49;
const PLACEHOLDER: &str = "{username}";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub label: String,
    url: Url,
    base: String,
    filter: Option<String>,
    bind_dn: Option<String>,
    #[serde(default)]
    bind_password: String,
    id_attribute: Option<String>,
    unix_attribute: Option<String>,
    #[serde(default)]
    approve: bool,
}

impl Settings {
    pub fn check(&self) -> anyhow::Result<()> {
        ensure!(["ldap", "ldaps"].contains(&self.url.scheme()), "url must start with ldap:// or ldaps://");
        ensure!(self.filter("x") != self.filter("y"), "filter must hold {PLACEHOLDER}");
        ensure!(ldap3::parse_filter(self.filter("x")).is_ok(), "filter is not an LDAP filter");
        Ok(())
    }

    fn filter(&self, username: &str) -> String {
        self.filter.as_deref().unwrap_or("(uid={username})").replace(PLACEHOLDER, &ldap_escape(username))
    }

    async fn ask(&self, username: &str, password: &str) -> anyhow::Result<Option<Arrival>> {
        let settings = LdapConnSettings::new().set_starttls(self.url.scheme() == "ldap" && !is_local(&self.url));
        let (connection, mut ldap) = LdapConnAsync::from_url_with_settings(settings, &self.url).await?;
        ldap3::drive!(connection);
        if let Some(dn) = &self.bind_dn {
            ldap.simple_bind(dn, &self.bind_password).await?.success().context("bind_dn was refused")?;
        }
        let id = self.id_attribute.as_deref().unwrap_or("entryUUID");
        let wanted: Vec<_> =
            [id, "displayName", "cn", "mail"].into_iter().chain(self.unix_attribute.as_deref()).collect();
        let (found, _) = ldap.search(&self.base, Scope::Subtree, &self.filter(username), wanted).await?.success()?;
        let Ok([entry]) = <[_; 1]>::try_from(Vec::from_iter(found.into_iter().filter(|entry| !entry.is_ref()))) else {
            return Ok(None);
        };
        let entry = SearchEntry::construct(entry);
        let bound = ldap.simple_bind(&entry.dn, password).await?;
        if bound.rc == INVALID_CREDENTIALS {
            return Ok(None);
        }
        bound.success()?;
        let text = |name: &str| entry.attrs.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))?.1.first().cloned();
        let binary = entry.bin_attrs.iter().find(|(key, _)| key.eq_ignore_ascii_case(id));
        let subject = text(id).or_else(|| binary?.1.first().map(hex::encode));
        Ok(Some(Arrival {
            // Not the server's address, which may change while the directory stays the same.
            issuer: "ldap".into(),
            subject: subject.with_context(|| format!("{} has no {id}; set id_attribute", entry.dn))?,
            provider: self.label.clone(),
            username: username.into(),
            name: text("displayName").or_else(|| text("cn")).unwrap_or_default(),
            email: text("mail").unwrap_or_default(),
            email_verified: true,
            unix_account: self.unix_attribute.as_deref().and_then(text),
            approved: self.approve,
        }))
    }
}

pub async fn verify(app: &App, username: &str, password: &str, from: IpAddr, now: i64) -> Result<Arrival> {
    let settings = app.config.ldap.as_ref().ok_or(Error::NotFound("way to log in"))?;
    // A directory takes an empty password as an anonymous bind, which succeeds.
    if password.is_empty() || username.len() > 256 {
        return Err(login::wrong());
    }
    // A directory matches names whatever their spaces, and the limit on guesses must do so too.
    let username = &username.split_whitespace().collect::<Vec<_>>().join(" ");
    let attempt = async {
        let answer = tokio::time::timeout(PATIENCE, settings.ask(username, password)).await;
        answer
            .context("the directory did not answer")
            .flatten()
            .map_err(|cause| unreachable_provider(&settings.label, &cause))
    };
    login::throttled(app, (username, from), attempt, now).await?.ok_or_else(login::wrong)
}
