//! One request from a browser: who makes it, and the ways to answer it.

use std::net::{IpAddr, SocketAddr};
use std::ops::Deref;

use anyhow::anyhow;
use axum::extract::{ConnectInfo, FromRequestParts};
use axum::http::header::USER_AGENT;
use axum::http::request::Parts;
use axum::http::{Extensions, HeaderValue, StatusCode, Uri};
use axum::response::{Html, IntoResponse, Redirect};
use frontend::{AnyView, Form, Frame, Page, Viewer};
use scheduler_bridge::problem::Problem;
use subtle::ConstantTimeEq;
use tower_cookies::cookie::SameSite;
use tower_cookies::{Cookie, Cookies};
use tower_sessions::Session;

use super::{Posted, Reply, assets, failure};
use crate::accounts::sessions::{self, Login};
use crate::accounts::{Actor, Recent, User};
use crate::app::App;
use crate::error::{Error, Result};
use crate::{clock, requests, secret};

#[derive(Clone)]
pub struct Visit {
    pub app: App,
    pub session: Session,
    pub user: Option<User>,
    pub client: IpAddr,
    pub now: i64,
    uri: Uri,
    user_agent: Option<HeaderValue>,
    login: Option<Login>,
    cookies: Cookies,
    /// A login's own token or, for a visitor, the one in their cookie.
    csrf: String,
    inbox: Option<i64>,
}

/// Over HTTPS, the prefix makes browsers refuse the same cookie from a neighbouring host.
pub(super) fn cookie_name(app: &App, name: &str) -> String {
    format!("{}gpuport_{name}", if app.is_https() { "__Host-" } else { "" })
}

impl Visit {
    pub(super) async fn new(app: App, parts: &Parts) -> Result<Self> {
        let extensions = &parts.extensions;
        let (Some(session), Some(cookies), Some(ConnectInfo(peer))) =
            (extensions.get::<Session>(), extensions.get::<Cookies>(), extensions.get::<ConnectInfo<SocketAddr>>())
        else {
            return Err(anyhow!("a layer is missing").into());
        };
        let (session, cookies, client, uri) = (session.clone(), cookies.clone(), peer.ip(), parts.uri.clone());
        let mut visit = Self {
            app,
            session,
            user: None,
            client,
            now: 0,
            uri,
            user_agent: parts.headers.get(USER_AGENT).cloned(),
            login: None,
            cookies,
            csrf: String::new(),
            inbox: None,
        };
        visit.identify().await?;
        if visit.user.is_none() {
            let kept = visit.cookies.get(&cookie_name(&visit.app, "csrf")).filter(|cookie| cookie.value().len() == 32);
            visit.csrf = kept.as_ref().map_or_else(|| secret::random(16), |cookie| Ok(cookie.value().into()))?;
            if kept.is_none() {
                visit.cookies.add(visit.cookie("csrf", visit.csrf.clone()));
            }
        }
        Ok(visit)
    }

    pub(super) fn of(extensions: &Extensions) -> Result<Self> {
        Ok(extensions.get::<Self>().cloned().ok_or_else(|| anyhow!("this route is not a page"))?)
    }

    async fn identify(&mut self) -> Result {
        (self.user, self.login) = sessions::current(&self.app, &self.session).await?.unzip();
        self.inbox = match self.actor().ok().filter(Actor::is_admin) {
            Some(actor) => Some(requests::query::inbox_count(&self.app.db, &actor).await?),
            None => None,
        };
        (self.csrf, self.now) = (self.login.as_ref().map(|login| login.csrf.clone()).unwrap_or_default(), clock::now());
        Ok(())
    }

    fn cookie(&self, name: &str, value: String) -> Cookie<'static> {
        let cookie = Cookie::build((cookie_name(&self.app, name), value)).path("/").http_only(true);
        cookie.same_site(SameSite::Lax).secure(self.app.is_https()).build()
    }

    pub fn logged_in(&self) -> Result<&User> {
        self.user.as_ref().ok_or(Error::Unauthenticated)
    }

    fn actor(&self) -> Result<Actor> {
        self.logged_in()?.actor(&self.app.config, Some(self.client))
    }

    pub fn login(&self) -> Result<&Login> {
        self.login.as_ref().ok_or(Error::Unauthenticated)
    }

    /// Logs `user` in, in this browser.
    pub async fn begin(&self, user: &User) -> Result {
        let user_agent = self.user_agent.as_ref().and_then(|agent| agent.to_str().ok()).unwrap_or_default();
        sessions::begin(&self.session, user, (self.client, user_agent), self.now).await
    }

    /// Has the browser keep a short text for a later request.
    pub fn keep(&self, name: &str, text: &str) {
        self.cookies.add(self.cookie(name, hex::encode(text)));
    }

    pub fn kept(&self, name: &str) -> Option<String> {
        String::from_utf8(hex::decode(self.cookies.get(&cookie_name(&self.app, name))?.value()).ok()?).ok()
    }

    pub fn take(&self, name: &str) -> Option<String> {
        self.kept(name).inspect(|_| self.cookies.remove(self.cookie(name, String::new())))
    }

    /// Those in the address.
    pub fn filters(&self) -> Form {
        Form {
            values: serde_urlencoded::from_str(self.uri.query().unwrap_or_default()).unwrap_or_default(),
            problems: Vec::new(),
        }
    }

    pub fn check_csrf(&self, form: &Form) -> Result {
        match bool::from(form.value("csrf").as_bytes().ct_eq(self.csrf.as_bytes())) {
            true => Ok(()),
            false => Err(Error::Forbidden("This form is out of date. Go back, reload the page, and send it again.")),
        }
    }

    pub(super) fn frame(&self, flash: Option<String>) -> Frame {
        let (app, site_zone) = (&self.app, self.app.machine.site.zone());
        let viewer = |user: &User| Viewer {
            username: user.account.username.clone(),
            admitted: self.actor().is_ok(),
            owes_totp: user.owes_totp(&app.config),
            unconfirmed: app.post.on && !user.account.email_confirmed,
            inbox: self.inbox,
        };
        Frame {
            site_name: app.machine.site.name.clone(),
            viewer: self.user.as_ref().map(viewer),
            csrf: self.csrf.clone(),
            zone: self.user.as_ref().and_then(|user| user.zone).unwrap_or(site_zone),
            site_zone,
            now: clock::time(self.now),
            path: self.uri.path().into(),
            query: url::form_urlencoded::parse(self.uri.query().unwrap_or_default().as_bytes()).into_owned().collect(),
            flash,
            status: app.status.borrow().clone(),
            simulated: app.machine.is_simulated(),
            demo: app.demo,
            fault: app.scheduler.fault(),
            on_slurm: app.slurm.is_some(),
            silence: app.scheduler.silence(),
            slurm_alarm: app.slurm.as_ref().filter(|_| self.inbox.is_some()).and_then(|link| link.alarm()),
            assets: assets::PREFIX,
            has_islands: assets::HAS_ISLANDS,
        }
    }

    pub fn page(&self, page: impl FnOnce() -> Page) -> Reply {
        Ok(Html(frontend::render_page(self.frame(self.take("flash")), page)).into_response())
    }

    /// A page with a form, whose status says whether the form has problems.
    pub fn form_page(&self, form: Form, page: impl FnOnce(Form) -> Page) -> Reply {
        let status = if form.problems.is_empty() { StatusCode::OK } else { StatusCode::UNPROCESSABLE_ENTITY };
        Ok((status, self.page(|| page(form))?).into_response())
    }

    /// Shows the form again with what was typed, if the error is one that trying again can mend.
    pub fn refuse(&self, error: Error, posted: Posted, page: impl FnOnce(Form) -> Page) -> Reply {
        if let Error::Throttled { .. } | Error::Busy = error {
            let form = Form { problems: vec![Problem::new("", error.to_string())], ..posted.form };
            let (status, headers) = failure::head(&error);
            return Ok((status, headers, self.page(|| page(form))?).into_response());
        }
        self.form_page(posted.refused(error)?, page)
    }

    pub fn parts(&self, parts: impl FnOnce() -> AnyView) -> Reply {
        Ok(Html(frontend::render_parts(self.frame(None), parts)).into_response())
    }

    pub fn go(&self, path: &str) -> Reply {
        Ok(Redirect::to(path).into_response())
    }

    /// Goes to a page that then says what was done.
    pub fn done(&self, path: &str, message: &str) -> Reply {
        self.keep("flash", message);
        self.go(path)
    }
}

impl FromRequestParts<App> for Visit {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self> {
        Self::of(&parts.extensions)
    }
}

/// A visit by someone who may use the portal.
#[derive(Clone)]
pub struct Member {
    visit: Visit,
    pub actor: Actor,
}

impl Member {
    pub fn new(visit: Visit) -> Result<Self> {
        Ok(Self { actor: visit.actor()?, visit })
    }

    pub fn recent(&self) -> Result<Recent<'_>> {
        Recent::new(&self.actor, self.login()?, self.now)
    }

    /// After a change that ended all of the user's logins, goes on in a new one.
    pub async fn continue_as(&mut self, user: &User) -> Result {
        self.begin(user).await?;
        self.visit.identify().await
    }

    /// Looks the login up again, and fails if it has ended.
    pub async fn refresh(&mut self) -> Result {
        self.visit.session.load().await?;
        self.visit.identify().await?;
        self.actor = self.visit.actor()?;
        Ok(())
    }
}

impl Deref for Member {
    type Target = Visit;
    fn deref(&self) -> &Visit {
        &self.visit
    }
}

impl FromRequestParts<App> for Member {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self> {
        Self::new(Visit::of(&parts.extensions)?)
    }
}
