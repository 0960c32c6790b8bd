//! What surrounds every page: the document, the navigation, and the banners.

use std::sync::Arc;

use chrono_tz::Tz;
use leptos::prelude::*;
use scheduler_bridge::scheduler::Silence;

use crate::data::{PortalStatus, Time};
use crate::ui::form::PostForm;
use crate::ui::text::{duration, moment};
use crate::ui::{Panel, Tone, link, notice};

/// What every component may need to know about this request.
#[derive(Debug)]
pub struct Frame {
    pub site_name: Option<String>,
    pub viewer: Option<Viewer>,
    pub csrf: String,
    /// The viewer's, for times.
    pub zone: Tz,
    /// For the dates of allocations, which begin and end at the site's midnight.
    pub site_zone: Tz,
    pub now: Time,
    pub path: String,
    pub query: Vec<(String, String)>,
    /// Says what the last action did.
    pub flash: Option<String>,
    pub status: PortalStatus,
    pub simulated: bool,
    pub demo: bool,
    /// Why no job can start, if none can.
    pub fault: Option<String>,
    pub on_slurm: bool,
    pub silence: Option<Silence>,
    /// For admins.
    pub slurm_alarm: Option<&'static str>,
    /// The address of the static files, which changes with their content.
    pub assets: &'static str,
    pub has_islands: bool,
}

#[derive(Debug)]
pub struct Viewer {
    pub username: String,
    /// May use the portal: approved, and not on a temporary password.
    pub admitted: bool,
    /// For an admin, how many decisions wait.
    pub inbox: Option<i64>,
    /// An admin who has no rights until they set up two-step login.
    pub owes_totp: bool,
    /// They get no mail, although the portal sends it.
    pub unconfirmed: bool,
}

pub struct Page {
    pub(crate) title: String,
    pub(crate) body: AnyView,
}

impl Page {
    pub(crate) fn new(title: impl Into<String>, body: impl IntoAny) -> Self {
        Self { title: title.into(), body: body.into_any() }
    }

    /// One narrow card, for a page that is one form.
    pub(crate) fn panel(title: impl Into<String>, parts: impl IntoIterator<Item = AnyView>) -> Self {
        let (title, parts) = (title.into(), Vec::from_iter(parts));
        Self::new(title.clone(), view! { <Panel title=title>{parts}</Panel> })
    }

    /// Parts that stand one below the other.
    pub(crate) fn of(title: impl Into<String>, parts: impl IntoIterator<Item = AnyView>) -> Self {
        Self::new(title, Vec::from_iter(parts))
    }
}

/// The frame of the page being rendered.
#[expect(clippy::expect_used, reason = "components are only ever called from `within`")]
pub(crate) fn frame() -> Arc<Frame> {
    use_context().expect("a frame")
}

pub(crate) fn username() -> String {
    frame().viewer.as_ref().map(|viewer| viewer.username.clone()).unwrap_or_default()
}

pub(crate) fn is_admin() -> bool {
    frame().viewer.as_ref().is_some_and(|viewer| viewer.inbox.is_some())
}

fn within(frame: Frame, render: impl FnOnce() -> String) -> String {
    Owner::new().with(|| {
        provide_context(Arc::new(frame));
        render()
    })
}

/// Renders parts of a page, for an island to put in place.
pub fn render_parts(frame: Frame, parts: impl FnOnce() -> AnyView) -> String {
    within(frame, || parts().to_html())
}

/// Stands in the document for its body.
const BODY: &str = "<!--body-->";

#[expect(clippy::expect_used, reason = "`document` always writes it")]
pub fn render_page(frame: Frame, page: impl FnOnce() -> Page) -> String {
    within(frame, || {
        let Page { title, body } = page();
        let body = body.to_html();
        let document = document(&title, body.contains("<leptos-island")).to_html();
        // The body goes in as text, since a view would copy it three more times.
        let (before, after) = document.rsplit_once(BODY).expect("a place for the body");
        ["<!DOCTYPE html>", before, &body, after].concat()
    })
}

fn document(title: &str, has_island: bool) -> AnyView {
    let frame = frame();
    let assets = frame.assets;
    let needs_islands = frame.has_islands && has_island;
    let inside = frame.viewer.as_ref().is_some_and(|viewer| viewer.admitted);
    view! {
        <html lang="en">
            <head>
                <meta charset="utf-8" />
                <meta name="viewport" content="width=device-width, initial-scale=1" />
                <title>{format!("{title} · {}", frame.site_name.as_deref().unwrap_or("gpuport"))}</title>
                <link rel="icon" href=format!("{assets}/icon.svg") />
                <link rel="stylesheet" href=format!("{assets}/style.css") />
                {needs_islands.then(|| view! { <script type="module" src=format!("{assets}/islands.js")></script> })}
            </head>
            <body>
                <a class="skip" href="#main">
                    "Skip to the content"
                </a>
                {masthead(&frame)}
                {honesty(&frame)}
                <main id="main">
                    {Some(frame.status.announcement.clone()).filter(|text| !text.is_empty()).map(|text| notice(Tone::Active, text))}
                    {frame.fault.clone().filter(|_| inside).map(|fault| notice(Tone::Bad, fault))}
                    {inside.then(silence)}
                    {frame.viewer.as_ref().filter(|_| inside).and_then(|viewer| reminder(viewer, &frame))}
                    {frame.flash.clone().map(|flash| notice(Tone::Good, flash))}
                    <div class="stack" inner_html=BODY></div>
                </main>
            </body>
        </html>
    }
    .into_any()
}

/// Says how old the data is while Slurm does not answer. It is there on every page of a cluster, to be replaced.
fn silence() -> Option<AnyView> {
    let frame = frame();
    let text = frame.silence.as_ref().map(|Silence { accounting_only, since, .. }| {
        let (age, since) = (duration((frame.now.timestamp() - since).max(0)), moment(Time::from_timestamp(*since, 0).unwrap_or(frame.now)));
        let text = match accounting_only {
            true => format!("Slurm's accounting last answered at {since}, {age} ago. Jobs that ended since then are not yet shown as ended, or charged."),
            false => format!("Slurm last answered at {since}, {age} ago, and jobs and nodes are shown as they were then. New jobs wait here until it is back."),
        };
        notice(Tone::Warning, text)
    });
    let empty = text.is_none();
    frame.on_slurm.then(|| {
        view! {
            <div id="silence" hidden=empty>
                {text}
            </div>
        }
        .into_any()
    })
}

/// Adds that to the parts of a page that is kept up to date.
pub fn with_silence(parts: AnyView) -> AnyView {
    (parts, silence()).into_any()
}

fn reminder(viewer: &Viewer, frame: &Frame) -> Option<AnyView> {
    let (text, next) = match frame.path.as_str() {
        "/account/totp" => return None,
        path if path != "/admin/slurm"
            && let Some(alarm) = frame.slurm_alarm =>
        {
            (alarm, link("/admin/slurm", "See why"))
        }
        path if path != "/admin/portal"
            && viewer.inbox.is_some()
            && (frame.status.jobs_paused || frame.status.mail_paused) =>
        {
            (
                "The portal was restored from a backup, and jobs or mail are paused.",
                link("/admin/portal", "Resume them"),
            )
        }
        _ if frame.status.jobs_paused && viewer.inbox.is_none() => (
            "The portal was restored from a backup, and starts no job until an admin resumes it.",
            link("/jobs", "Check your jobs"),
        ),
        _ if viewer.owes_totp => {
            ("This portal gives admins their rights only with two-step login.", link("/account/totp", "Set it up"))
        }
        "/" | "/admin" if viewer.unconfirmed => {
            ("You get no mail until your address is confirmed.", link("/account", "Confirm it"))
        }
        _ => return None,
    };
    Some(notice(Tone::Warning, view! { <p>{format!("{text} ")}{next}</p> }))
}

fn honesty(frame: &Frame) -> Option<AnyView> {
    let text = match (frame.demo, frame.simulated) {
        (true, _) => "Demo: the people, projects and history are invented, and the GPUs are simulated on the CPU.",
        (false, true) => "This machine has no GPU. Its GPUs are simulated, and jobs run on the CPU.",
        (false, false) => return None,
    };
    Some(view! { <aside class="strip">{text}</aside> }.into_any())
}

fn masthead(frame: &Frame) -> AnyView {
    let link = |href: &'static str, label: String, count: i64| {
        let here = frame.path == href || frame.path.strip_prefix(href).is_some_and(|rest| rest.starts_with('/'));
        let count = (count > 0).then(|| view! { <span class="count">{count}</span> });
        view! {
            <a href=href aria-current=here.then_some("page")>
                {label}
                {count}
            </a>
        }
        .into_any()
    };
    let (mut sections, mut account) = (Vec::new(), Vec::new());
    match &frame.viewer {
        None => account.extend([link("/login", "Log in".into(), 0), link("/register", "Register".into(), 0)]),
        Some(viewer) => {
            if viewer.admitted {
                let all = [
                    ("/", "Home"),
                    ("/jobs", "Jobs"),
                    ("/files", "Files"),
                    ("/queue", "Queue"),
                    ("/cluster", "Cluster"),
                    ("/projects", "Projects"),
                    ("/usage", "Usage"),
                    ("/requests", "Requests"),
                ];
                sections.extend(all.map(|(href, label)| link(href, label.into(), 0)));
                account.extend(viewer.inbox.map(|waiting| link("/admin", "Admin".into(), waiting)));
                account.push(link("/help", "Help".into(), 0));
                account.push(link("/account", viewer.username.clone(), 0));
            }
            account.push(
                view! {
                    <PostForm action="/logout">
                        <button class="plain">"Log out"</button>
                    </PostForm>
                }
                .into_any(),
            );
        }
    }
    view! {
        <header class="masthead">
            <a class="brand" href="/">
                <img src=format!("{}/icon.svg", frame.assets) alt="" width="22" height="22" />
                <span>{frame.site_name.clone().unwrap_or_else(|| "gpuport".into())}</span>
            </a>
            {(!sections.is_empty())
                .then(|| {
                    view! {
                        <nav class="sections" aria-label="Sections">
                            {sections}
                        </nav>
                    }
                })}
            <nav class="account" aria-label="Account">
                {account}
            </nav>
        </header>
    }
    .into_any()
}
