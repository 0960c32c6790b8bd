//! Server-sent events. A stream checks its login again at every step, so it ends when the login does.

use std::convert::Infallible;
use std::time::Duration;

use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Sse};
use frontend::AnyView;
use futures_util::{StreamExt, stream};

use super::{Member, Reply};
use crate::error::{Error, Result};

/// A busy portal commits all the time, and a page need not change faster than this.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
/// Some of what pages show, such as a job's files, changes with no commit.
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

/// With many viewers, each waits this much longer for every other. So all together take a small share of a core.
const PAUSE_FOR_EACH: Duration = Duration::from_millis(3);
const MAX_FOR_A_USER: usize = 64;

pub struct Step<S> {
    pub event: Option<Event>,
    /// Nothing ends the stream, and tells the browser not to reconnect.
    pub next: Option<S>,
}

pub fn stream<S, F>(visit: Member, first: S, step: impl Fn(Member, S) -> F + Copy + Send + 'static) -> Reply
where
    S: Send + 'static,
    F: Future<Output = Result<Step<S>>> + Send,
{
    let slot =
        visit.app.streams.take(visit.actor.owner().id, MAX_FOR_A_USER).ok_or(Error::Throttled { seconds: 60 })?;
    let stopping = visit.app.stopping.clone().cancelled_owned();
    let steps = stream::unfold((visit, Some(first)), move |(mut visit, state)| async move {
        let outcome = step(visit.clone(), state?).await;
        // After the step, which may have waited: nothing is sent to a login that ended meanwhile.
        let Step { event, next } = match visit.refresh().await.and(outcome) {
            Ok(step) => step,
            Err(Error::Internal(cause)) => {
                tracing::error!("a live stream broke off: {cause:#}");
                return None;
            }
            Err(_) => Step { event: None, next: None },
        };
        let end = next.is_none().then(|| Event::default().event("end").data("end"));
        Some((stream::iter(event.into_iter().chain(end).map(Ok::<_, Infallible>)), (visit, next)))
    });
    // The header stops nginx from holding events back.
    let events =
        Sse::new(steps.flatten().take_until(async move { (stopping.await, slot) })).keep_alive(KeepAlive::default());
    Ok(([("x-accel-buffering", "no")], events).into_response())
}

/// Parts of a page, as they are now.
pub struct Update {
    pub html: String,
    /// They will not change again.
    pub last: bool,
}

impl Update {
    pub fn new(visit: &Member, parts: impl FnOnce() -> AnyView) -> Self {
        Self { html: frontend::render_parts(visit.frame(None), || frontend::with_silence(parts())), last: false }
    }
}

/// Streams what `render` gives, at once and whenever it changes.
pub async fn parts<F>(visit: Member, render: impl Fn(Member) -> F + Copy + Send + 'static) -> Reply
where
    F: Future<Output = Result<Update>> + Send,
{
    let commits = visit.app.db.commits();
    let first = render(visit.clone()).await?;
    stream(visit, (commits, Some(first), String::new()), move |visit, (mut commits, ready, shown)| async move {
        let Update { html, last } = match ready {
            Some(update) => update,
            None => {
                tokio::time::sleep(
                    SHORTEST_PAUSE
                        .max(PAUSE_FOR_EACH.mul_f32(visit.app.streams.taken() as f32 * (0.5 + fastrand::f32()))),
                )
                .await;
                let _ = tokio::time::timeout(LONGEST_PAUSE, commits.changed()).await;
                render(visit).await?
            }
        };
        let event = (html != shown).then(|| Event::default().data(html.replace('\r', "")));
        Ok(Step { event, next: (!last).then_some((commits, None, html)) })
    })
}
