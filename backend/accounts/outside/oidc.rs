//! OpenID Connect's code flow, with PKCE. The browser keeps the state in a cookie, so the server keeps none.

use std::time::Duration;

use anyhow::{Context, ensure};
use futures_util::future::BoxFuture;
use openidconnect::core::{CoreAuthenticationFlow, CoreClient, CoreProviderMetadata, CoreUserInfoClaims};
use openidconnect::{
    AsyncHttpClient, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointMaybeSet, EndpointNotSet,
    EndpointSet, HttpRequest, HttpResponse, IssuerUrl, Nonce, OAuth2TokenResponse, PkceCodeChallenge, PkceCodeVerifier,
    RedirectUrl, Scope, TokenResponse,
};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use super::{Arrival, unreachable_provider};
use crate::app::App;
use crate::config::is_local;
use crate::error::{Error, Result};

const PATIENCE: Duration = Duration::from_secs(10);

struct Http(reqwest::Client);

impl<'a> AsyncHttpClient<'a> for Http {
    type Error = reqwest::Error;
    type Future = BoxFuture<'a, reqwest::Result<HttpResponse>>;

    fn call(&'a self, request: HttpRequest) -> Self::Future {
        Box::pin(async move {
            let (response, mut whole) = (self.0.execute(request.try_into()?).await?, HttpResponse::default());
            (*whole.status_mut(), *whole.headers_mut()) = (response.status(), response.headers().clone());
            *whole.body_mut() = response.bytes().await?.into();
            Ok(whole)
        })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub label: String,
    issuer: IssuerUrl,
    client_id: ClientId,
    client_secret: Option<ClientSecret>,
    #[serde(default)]
    approve: bool,
}

type Client =
    CoreClient<EndpointSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointMaybeSet, EndpointMaybeSet>;

/// What the browser keeps while it is away.
#[derive(Serialize, Deserialize)]
pub struct Trip {
    state: CsrfToken,
    nonce: Nonce,
    verifier: PkceCodeVerifier,
    pub next: String,
}

/// What it comes back with.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Answer {
    state: String,
    code: String,
    error: String,
}

impl Settings {
    pub fn check(&self) -> anyhow::Result<()> {
        ensure!(
            self.issuer.url().scheme() == "https" || is_local(self.issuer.url()),
            "issuer must start with https://"
        );
        Ok(())
    }

    /// Asked for each time, so that a provider's new keys work at once.
    async fn discover(&self, base_url: &str) -> anyhow::Result<(Client, Http)> {
        client::prepare_tls();
        let http = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).timeout(PATIENCE);
        let http = Http(if is_local(self.issuer.url()) { http.no_proxy() } else { http }.build()?);
        let metadata = CoreProviderMetadata::discover_async(self.issuer.clone(), &http).await?;
        let client = CoreClient::from_provider_metadata(metadata, self.client_id.clone(), self.client_secret.clone());
        Ok((client.set_redirect_uri(RedirectUrl::new(format!("{base_url}/login/oidc/back"))?), http))
    }

    async fn redeem(&self, base_url: &str, trip: Trip, code: String) -> anyhow::Result<Arrival> {
        let (client, http) = self.discover(base_url).await?;
        let exchange = client.exchange_code(AuthorizationCode::new(code))?.set_pkce_verifier(trip.verifier);
        let tokens = exchange.request_async(&http).await?;
        let claims =
            tokens.id_token().context("it sent no ID token")?.claims(&client.id_token_verifier(), &trip.nonce)?;
        // Some providers give the profile in the ID token, and others only when asked.
        let asked = client.user_info(tokens.access_token().clone(), Some(claims.subject().clone()));
        let info: Option<CoreUserInfoClaims> = match asked.ok().filter(|_| claims.email().is_none()) {
            Some(request) => Some(request.request_async(&http).await?),
            None => None,
        };
        let (username, name, email, verified) = match &info {
            Some(info) => (info.preferred_username(), info.name(), info.email(), info.email_verified()),
            None => (claims.preferred_username(), claims.name(), claims.email(), claims.email_verified()),
        };
        Ok(Arrival {
            issuer: claims.issuer().to_string(),
            subject: claims.subject().to_string(),
            provider: self.label.clone(),
            username: username.map(|name| name.to_string()).unwrap_or_default(),
            name: name.and_then(|name| name.get(None)).map(|name| name.to_string()).unwrap_or_default(),
            email: email.map(|email| email.to_string()).unwrap_or_default(),
            email_verified: verified == Some(true),
            unix_account: None,
            approved: self.approve,
        })
    }
}

fn settings(app: &App) -> Result<&Settings> {
    app.config.oidc.as_ref().ok_or_else(|| Error::invalid("", "This portal has no OpenID Connect provider."))
}

/// Where to send the browser.
pub async fn set_out(app: &App, next: String) -> Result<(String, Trip)> {
    let settings = settings(app)?;
    let (client, _) =
        settings.discover(&app.base_url).await.map_err(|cause| unreachable_provider(&settings.label, &cause))?;
    let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
    let request =
        client.authorize_url(CoreAuthenticationFlow::AuthorizationCode, CsrfToken::new_random, Nonce::new_random);
    let (url, state, nonce) = request
        .add_scopes(["email", "profile"].map(|name| Scope::new(name.into())))
        .set_pkce_challenge(challenge)
        .url();
    Ok((url.into(), Trip { state, nonce, verifier, next }))
}

pub async fn come_back(app: &App, trip: Option<Trip>, answer: Answer) -> Result<Arrival> {
    let settings = settings(app)?;
    let ours = |trip: &Trip| trip.state.secret().as_bytes().ct_eq(answer.state.as_bytes()).into();
    let trip = trip
        .filter(ours)
        .ok_or_else(|| Error::invalid("", "This login was not begun in this browser. Start again."))?;
    let redeemed = match answer.error.as_str() {
        "" => settings.redeem(&app.base_url, trip, answer.code).await,
        "access_denied" => return Err(Error::invalid("", format!("{} did not log you in.", settings.label))),
        error => Err(anyhow::anyhow!("it answered {error:?}")),
    };
    redeemed.map_err(|cause| unreachable_provider(&settings.label, &cause))
}
