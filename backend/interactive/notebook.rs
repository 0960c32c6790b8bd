//! Who gets into a notebook. Each has a host name of its own, since its pages run whatever its user's files say, and cookies
//! ignore ports. A one-use ticket takes its owner there, and becomes a pass that lasts while their login and the job do.

use std::collections::HashMap;
use std::io::Read;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::extract::{Path, Request, State};
use axum::http::header::{CACHE_CONTROL, COOKIE, HOST, REFERRER_POLICY, SET_COOKIE};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use frontend::data::Job;
use scheduler_bridge::host::Spot;
use scheduler_bridge::scheduler::JobState;
use scheduler_bridge::site::{Names, hostlist};
use scheduler_bridge::units::JobId;
use serde::Deserialize;
use tower_cookies::Cookie;

use super::{Stream, connect, has_line, own, proxy};
use crate::accounts::Actor;
use crate::app::App;
use crate::error::{Error, Result};
use crate::files::if_there;
use crate::jobs::number::Number;
use crate::web::{Member, Reply};
use crate::{clock, config, secret};

/// In the home. The preset writes a file there, and listens on the socket.
const FOLDER: &str = "portal/notebooks/";
const SOCKET: &str = ".gpuport-notebook";
const ENTRANCE: &str = "/gpuport-ticket/";
const TICKET_SECONDS: i64 = 60;
const MAX_PASSES_PER_USER: usize = 50;

/// What Jupyter says of itself.
#[derive(Deserialize)]
struct Facts {
    port: u16,
    token: String,
}

pub(super) struct Pass {
    visit: Member,
    job: Job,
    /// Of the node, on Slurm.
    address: Option<String>,
    port: u16,
    pub token: String,
}

/// By the hashes of their secrets, each with whether it is still a ticket.
type Table = HashMap<Vec<u8>, (Arc<Pass>, bool)>;

/// They are lost on a restart, after which the owner presses Open again.
#[derive(Default)]
pub struct Passes(Mutex<Table>);

impl Passes {
    fn all(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn issue(&self, pass: Arc<Pass>, is_ticket: bool) -> Result<String> {
        let (secret, mut all) = (secret::random(24)?, self.all());
        let own = all.iter().filter(|(_, (other, _))| other.visit.actor.id == pass.visit.actor.id);
        let oldest =
            own.clone().min_by_key(|(_, (other, _))| other.visit.now).filter(|_| own.count() >= MAX_PASSES_PER_USER);
        oldest.map(|(key, _)| key.clone()).map(|key| all.remove(&key));
        all.insert(secret::hash(&secret), (pass, is_ticket));
        Ok(secret)
    }
}

impl Pass {
    pub async fn check(&self) -> Result {
        let mut visit = self.visit.clone();
        visit.refresh().await?;
        let job = own(&visit.app, &visit.actor, self.job.id).await?;
        if job.state == JobState::Running && job.restarts == self.job.restarts {
            Ok(())
        } else {
            Err(Error::NotFound("notebook"))
        }
    }

    pub async fn connect(&self) -> std::io::Result<Box<dyn Stream>> {
        let Some(address) = &self.address else {
            return connect(&self.visit.app, &self.visit.actor, &self.job, SOCKET).await;
        };
        let stream = tokio::net::TcpStream::connect((address.as_str(), self.port)).await?;
        stream.set_nodelay(true).map(|()| Box::new(stream) as _)
    }
}

/// The outer nothing: it is no running notebook of the actor's. The inner: it does not listen yet.
async fn facts(app: &App, actor: &Actor, job: &Job) -> Result<Option<Option<Facts>>> {
    if job.state != JobState::Running || job.user != actor.username || !has_line(app, job, FOLDER).await? {
        return Ok(None);
    }
    let spot = Spot::in_home(&actor.owner(), &format!("{FOLDER}{}.json", job.slurm_raw_id.unwrap_or(job.id.0)));
    let Some(file) = if_there(app.host.read(&spot).await)? else { return Ok(Some(None)) };
    let read =
        tokio::task::spawn_blocking(move || serde_json::from_reader(std::io::BufReader::new(file.take(64 << 10))).ok());
    Ok(Some(read.await.map_err(std::io::Error::from)?))
}

/// Nothing unless it is a running notebook of the actor's.
pub async fn is_ready(app: &App, actor: &Actor, job: &Job) -> Result<Option<bool>> {
    Ok(facts(app, actor, job).await?.map(|facts| facts.is_some()))
}

fn origin(app: &App, job: JobId) -> Option<String> {
    let mut url = url::Url::parse(&app.base_url).ok()?;
    let domain = app.config.notebook_domain.as_deref().or(config::is_local(&url).then_some("localhost"))?;
    url.set_host(Some(&format!("job-{job}.{domain}"))).ok()?;
    Some(url.origin().ascii_serialization())
}

pub async fn open(visit: Member, Path(job): Path<Number>) -> Reply {
    let (app, refuse) = (&visit.app, |why: &str| Error::invalid("", why));
    let job = own(app, &visit.actor, job).await?;
    let facts = facts(app, &visit.actor, &job).await?.ok_or_else(|| refuse("This job is not a running notebook."))?;
    let Facts { port, token } = facts.ok_or_else(|| refuse("JupyterLab is still starting."))?;
    let origin = origin(app, job.id).ok_or_else(|| {
        refuse("Notebooks have no host names here yet. An admin sets notebook_domain in gpuport.toml.")
    })?;
    // The node is the scheduler's word, so that a job cannot point the portal at another machine.
    let nodes = hostlist::expand(job.node.as_deref().unwrap_or_default(), Names::MOST).unwrap_or_default();
    let address = match app.slurm.as_ref().zip(nodes.first()) {
        Some((link, node)) => Some(link.commands.address_of(node).await.map_err(|failure| refuse(&failure.cause))?),
        None => None,
    };
    let ticket = app.notebooks.issue(Arc::new(Pass { visit: visit.clone(), job, address, port, token }), true)?;
    visit.go(&format!("{origin}{ENTRANCE}{ticket}"))
}

/// Another notebook is of the same site, so its pages would have this one's cookie sent along.
fn is_from_elsewhere(request: &Request, origin: &str) -> bool {
    let text = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
    let opens_page = request.method() == Method::GET && text("sec-fetch-dest") == Some("document");
    let is_foreign = text("sec-fetch-site").is_some_and(|site| !["same-origin", "none"].contains(&site));
    text("origin").is_some_and(|given| given != origin) || (is_foreign && !opens_page)
}

fn cookies<'a>(headers: &'a HeaderMap, name: &'a str) -> impl Iterator<Item = String> {
    let all = headers
        .get_all(COOKIE)
        .into_iter()
        .filter_map(|line| line.to_str().ok())
        .flat_map(Cookie::split_parse)
        .flatten();
    all.filter(move |cookie| cookie.name() == name).map(|cookie| cookie.value().into())
}

async fn serve(app: &App, job: JobId, origin: &str, request: Request) -> Reply {
    let (name, secure) =
        if app.is_https() { ("__Host-gpuport_notebook", "; Secure") } else { ("gpuport_notebook", "") };
    let is_for_this = |(pass, _): &(Arc<Pass>, bool)| pass.job.id == job;
    if let Some(ticket) = request.uri().path().strip_prefix(ENTRANCE) {
        let found = app.notebooks.all().remove(&secret::hash(ticket)).filter(is_for_this);
        let (pass, _) = found
            .filter(|(pass, is_ticket)| *is_ticket && clock::now() < pass.visit.now + TICKET_SECONDS)
            .ok_or(Error::Unauthenticated)?;
        let cookie = format!("{name}={}; Path=/; HttpOnly; SameSite=Lax{secure}", app.notebooks.issue(pass, false)?);
        let headers =
            [(SET_COOKIE, cookie), (REFERRER_POLICY, "no-referrer".into()), (CACHE_CONTROL, "no-store".into())];
        return Ok((headers, Redirect::to("/lab")).into_response());
    } else if is_from_elsewhere(&request, origin) {
        return Ok((StatusCode::FORBIDDEN, "Only this notebook's own pages may call it.").into_response());
    }
    let held = |secret: String| {
        app.notebooks.all().get(&secret::hash(&secret)).filter(|found| is_for_this(found) && !found.1).cloned()
    };
    let (pass, _) = cookies(request.headers(), name).find_map(held).ok_or(Error::Unauthenticated)?;
    pass.check().await?;
    proxy::forward(pass, request).await
}

/// Stands before all routes.
pub async fn by_host(State(app): State<App>, request: Request, next: Next) -> Response {
    let host = request.headers().get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default().to_ascii_lowercase();
    let job = host.strip_prefix("job-").and_then(|rest| rest.split('.').next()?.parse().ok()).map(JobId);
    let Some((job, origin)) = job.and_then(|job| Some((job, origin(&app, job)?))) else {
        return next.run(request).await;
    };
    let (status, why) = match serve(&app, job, &origin, request).await {
        Ok(response) => return response,
        Err(Error::Internal(_)) => (StatusCode::BAD_GATEWAY, "JupyterLab does not answer. Its log is on"),
        Err(_) => (StatusCode::FORBIDDEN, "This notebook is closed to you now. While its job runs, open it from"),
    };
    (status, format!("{why} its page: {}/jobs/{job}\n", app.base_url)).into_response()
}
