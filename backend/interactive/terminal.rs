//! Carries the connection of `gpuport srun` to its job. The job lives no longer than the connection.

use std::time::Duration;

use axum::extract::{Path, Request};
use axum::http::StatusCode;
use axum::http::header::{CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, UPGRADE};
use axum::response::IntoResponse;
use frontend::data::Job;
use hyper_util::rt::TokioIo;
use scheduler_bridge::scheduler::JobState;
use scheduler_bridge::slurm::Step;
use scheduler_bridge::terminal::{MARK, SOCKET};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Stream, connect, has_line, own, streamed, while_allowed};
use crate::accounts::{Actor, tokens};
use crate::app::App;
use crate::error::{Error, Result};
use crate::jobs::cancel::{self, Jobs};
use crate::jobs::number::Number;
use crate::jobs::orders::{self, Order};
use crate::jobs::store::{self, Terms};
use crate::web::{Bearer, Caller, Reply};
use crate::{clock, jobs};

/// While its job waits, a caller sends its command and nothing else.
const MAX_EARLY_BYTES: u64 = 4 << 20;
const KNOCK: Duration = Duration::from_millis(5);
/// How long a job has to end by itself, once its command has.
const GRACE: Duration = Duration::from_secs(20);

/// Waits until the job can be joined. Nothing if it ends first.
async fn join(app: &App, actor: &Actor, job: &Job) -> Result<Option<Box<dyn Stream>>> {
    let (mut commits, mut pause) = (app.db.commits(), KNOCK);
    loop {
        let job = own(app, actor, job.id).await?;
        match (job.state, job.slurm_id) {
            (JobState::Pending, _) => drop(commits.changed().await),
            (JobState::Running, Some(id)) => {
                let Terms { needs, recipe, .. } = store::terms(&mut *app.db.read().await?, job.id).await?;
                let (owner, tasks, cpus_per_task) = (actor.owner(), needs.tasks, needs.cpus_per_task);
                let directory =
                    recipe.directory.clone().unwrap_or_else(|| format!("{}/{}", owner.home(), jobs::folder(job.id)));
                let package_index = app.machine.site.package_index.as_ref().map(ToString::to_string);
                let step = Step { owner, job: id, tasks, cpus_per_task, directory, recipe, package_index };
                return Ok(Some(streamed(app.host.attend(step)?)?));
            }
            (JobState::Running, None) => match connect(app, actor, &job, SOCKET).await {
                Ok(agent) => return Ok(Some(agent)),
                Err(_) => pause = (2 * pause).min(super::RECHECK),
            },
            _ => return Ok(None),
        }
        tokio::time::sleep(pause).await;
    }
}

/// Returns whether the job's side was the one to close.
async fn carry(app: &App, actor: &Actor, job: &Job, caller: impl Stream) -> Result<bool> {
    let ((mut from_caller, mut to_caller), mut early) = (tokio::io::split(caller), Vec::new());
    let mut head = (&mut from_caller).take(MAX_EARLY_BYTES);
    let agent = tokio::select! {
        agent = join(app, actor, job) => agent?,
        _ = async { while let Ok(1..) = head.read_buf(&mut early).await {} } => None,
    };
    let Some((mut from_agent, mut to_agent)) = agent.map(tokio::io::split) else { return Ok(false) };
    let inward = async {
        // What the agent said last must still reach the caller, so its input is dropped once the agent takes no more.
        if to_agent.write_all(&early).await.is_err() || tokio::io::copy(&mut from_caller, &mut to_agent).await.is_err()
        {
            let _ = tokio::io::copy(&mut from_caller, &mut tokio::io::sink()).await;
        }
    };
    let mut inward = std::pin::pin!(inward);
    tokio::select! {
        () = &mut inward => return Ok(false),
        _ = tokio::io::copy(&mut from_agent, &mut to_caller) => {}
    }
    // Closing with unread input would reset the connection.
    let _ = (to_caller.shutdown().await, tokio::time::timeout(GRACE, inward).await);
    Ok(true)
}

pub async fn attach(
    Caller { app, actor, .. }: Caller,
    Bearer(token): Bearer,
    Path(job): Path<Number>,
    mut request: Request,
) -> Reply {
    let job = own(&app, &actor, job).await?;
    let key =
        request.headers().get(SEC_WEBSOCKET_KEY).map(|key| tungstenite::handshake::derive_accept_key(key.as_bytes()));
    let key = key.ok_or_else(|| {
        Error::invalid("", "This takes a WebSocket, and none arrived. A proxy must pass upgrades on.")
    })?;
    if !has_line(&app, &job, MARK).await? {
        return Err(Error::invalid("", "Only a job that gpuport srun has made can be joined."));
    }
    let upgrade = hyper::upgrade::on(&mut request);
    tokio::spawn(async move {
        let allowed = || async {
            tokens::authenticate(&app.db, &token, clock::now()).await?.0.actor(&app.config, None).map(drop)
        };
        let work = async { carry(&app, &actor, &job, TokioIo::new(upgrade.await.map_err(anyhow::Error::from)?)).await };
        let finished = tokio::select! {
            outcome = work => outcome.unwrap_or(false),
            () = while_allowed(allowed) => false,
        };
        tokio::time::sleep(if finished { GRACE } else { Duration::ZERO }).await;
        orders::give(&app, &actor, job.id.into(), Order::Cancel, false, clock::now()).await
    });
    let headers = [(CONNECTION, "upgrade".into()), (UPGRADE, "websocket".into()), (SEC_WEBSOCKET_ACCEPT, key)];
    Ok((StatusCode::SWITCHING_PROTOCOLS, headers).into_response())
}

/// When the portal starts, nobody is left to join those that wait.
pub async fn cancel_waiting(app: &App) -> Result {
    let query = sqlx::query(
        "SELECT json_group_array(j.id) FROM jobs j CROSS JOIN submissions s ON s.id = j.submission_id
         WHERE j.state = 'PENDING' AND j.array_index IS NULL AND instr(s.script, ?)",
    );
    let mut tx = app.db.write().await?;
    let ids: Vec<_> = crate::db::gathered(&mut tx, query.bind(MARK)).await?;
    cancel::mark(&mut tx, Jobs::These(&ids), cancel::ALWAYS, "Its srun was cut off when the portal stopped.").await?;
    tx.commit().await
}
