//! Raised limits, more time for a job, and network access. An exception is an approved request, and is in force
//! until its end or its revocation. Whatever uses one checks its end itself, and so does not wait for the sweep.

pub mod extension;
pub mod limits;
pub mod network;
pub mod nftables;

use frontend::data::{Request, RequestState, Wish};
use scheduler_bridge::site::Site;

use crate::accounts::{self, Actor, UserId};
use crate::app::App;
use crate::audit::By;
use crate::clock::DAY;
use crate::db::{Connection, Tx};
use crate::error::Result;
use crate::mail::Letter;
use crate::projects::members;
use crate::requests::{Asker, decide, query, store};

const REMIND_BEFORE: i64 = 7 * DAY;

/// Ends one that is in force, and undoes what still follows from it. Returns it as it then is.
pub async fn end(
    db: &mut Connection,
    site: &Site,
    request: &Request,
    (state, answer): (RequestState, &str),
    by: &By,
) -> Result<Request> {
    let ended = store::settle(db, request, state, None, answer, by).await?;
    match request.wish() {
        Wish::Limit { raise, .. } => {
            let (asker, _) = decide::parties(db, request.id).await?;
            limits::reconsider(db, site, (asker.user, asker.project), Some(raise), by.at).await?;
        }
        Wish::Extension { job, minutes } => extension::take_back(db, *job, *minutes, by.at).await?,
        _ => {}
    }
    Ok(ended)
}

/// The requests that `sql` finds at the time ?1, with the transaction in which they were read, unless there are none.
async fn due(app: &App, sql: &'static str, now: i64) -> Result<Option<(Tx, Vec<Request>)>> {
    let ids = || sqlx::query_scalar::<_, i64>(sql).bind(now).bind(REMIND_BEFORE);
    if ids().fetch_optional(&mut *app.db.read().await?).await?.is_none() {
        return Ok(None);
    }
    let (mut tx, mut requests) = (app.db.write().await?, Vec::new());
    for id in ids().fetch_all(&mut *tx).await? {
        requests.push(query::load(&mut tx, &Actor::operator(), id).await?);
    }
    Ok(Some((tx, requests)))
}

pub async fn expire_due(app: &App, now: i64) -> Result {
    let sql = "SELECT id FROM requests WHERE state = 'approved' AND kind IN ('limit', 'network') AND ends_at <= ?1
        UNION ALL SELECT id FROM requests WHERE state IN ('waiting', 'approved') AND kind = 'extension'
            AND (SELECT ended_at FROM jobs WHERE id = job_id) IS NOT NULL";
    let Some((mut tx, requests)) = due(app, sql, now).await? else { return Ok(()) };
    let (by, state) = (&By::portal(now), RequestState::Expired);
    for request in requests {
        let ended = match request.wish() {
            Wish::Extension { .. } => store::settle(&mut tx, &request, state, None, "The job has ended.", by).await?,
            _ => end(&mut tx, &app.machine.site, &request, (state, ""), by).await?,
        };
        // That a job which was given more time has ended is no news.
        if request.state == RequestState::Waiting || request.ends_at.is_some() {
            decide::tell(app, &mut tx, &ended, UserId(0), now).await?;
        }
    }
    tx.commit().await
}

/// The contact or, if they have gone, whoever answers for the exception now.
async fn to_ask(db: &mut Connection, contact: UserId, asker: Asker) -> Result<Vec<UserId>> {
    let active = accounts::store::by_id(db, contact).await?.approved().is_ok();
    match asker.project {
        Some(project) if !active || members::role_of(db, project, contact).await?.is_none() => {
            members::answerable(db, project).await
        }
        _ => Ok(vec![if active { contact } else { asker.user }]),
    }
}

/// Asks the contact, or else whoever asked for it, whether it is still needed. A short one is asked about halfway.
pub async fn remind_due(app: &App, now: i64) -> Result {
    let sql = "SELECT id FROM requests WHERE state = 'approved' AND kind IN ('limit', 'network') AND ends_at > ?1
        AND ends_at <= ?1 + ?2 AND ends_at - ?1 <= (ends_at - decided_at) / 2 AND NOT expiry_reminded";
    let Some((mut tx, requests)) = due(app, sql, now).await? else { return Ok(()) };
    for request in &requests {
        let (asker, contact) = decide::parties(&mut tx, request.id).await?;
        let asked = to_ask(&mut tx, contact.unwrap_or(asker.user), asker).await?;
        app.post.send(&mut tx, &asked, Letter::ExceptionEnding { request }, now).await?;
        sqlx::query("UPDATE requests SET expiry_reminded = 1 WHERE id = ?").bind(request.id).execute(&mut *tx).await?;
    }
    tx.commit().await
}
