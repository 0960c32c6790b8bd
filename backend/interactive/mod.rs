//! Terminals and notebooks. Each is an ordinary job, to which the portal carries its owner's connection.

pub mod notebook;
mod proxy;
pub mod terminal;

use std::time::Duration;

use frontend::data::Job;
use scheduler_bridge::host::{Place, Spot};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::accounts::Actor;
use crate::app::App;
use crate::error::{Error, Result};
use crate::jobs::number::Number;
use crate::jobs::query;

/// How often an open connection's right to be is checked again.
const RECHECK: Duration = Duration::from_secs(2);

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// Not even an admin may join another's job.
async fn own(app: &App, actor: &Actor, job: impl Into<Number>) -> Result<Job> {
    Some(query::one(app, actor, job).await?).filter(|job| job.user == actor.username).ok_or(Error::NotFound("job"))
}

async fn has_line(app: &App, job: &Job, words: &str) -> Result<bool> {
    let query = sqlx::query_scalar("SELECT instr(script, ?) > 0 FROM submissions WHERE id = ?");
    Ok(query.bind(words).bind(job.first().0).fetch_one(&mut *app.db.read().await?).await?)
}

fn streamed(socket: std::os::unix::net::UnixStream) -> std::io::Result<Box<dyn Stream>> {
    socket.set_nonblocking(true)?;
    Ok(Box::new(tokio::net::UnixStream::from_std(socket)?))
}

/// To a socket in the `/tmp` of one of the embedded executor's jobs.
async fn connect(app: &App, actor: &Actor, job: &Job, name: &str) -> std::io::Result<Box<dyn Stream>> {
    streamed(app.host.connect(&Spot { owner: actor.owner(), place: Place::Scratch(job.id), path: name.into() }).await?)
}

/// Ends when `allowed` says no. A passing fault of the portal is no answer.
async fn while_allowed<F: Future<Output = Result>>(allowed: impl Fn() -> F) {
    loop {
        tokio::time::sleep(RECHECK).await;
        if allowed().await.is_err_and(|error| !matches!(error, Error::Internal(_) | Error::Busy)) {
            return;
        }
    }
}
