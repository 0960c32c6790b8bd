//! Why a job waits, and when it should start. The scheduler knows that of its own. The others wait for a person, a time
//! or other jobs, which are taken to run to their limits.

use std::collections::HashMap;
use std::sync::Arc;

use frontend::data::{Hold, Job, Outage};
use scheduler_bridge::problem::listed;
use scheduler_bridge::request::JobRequest;
use scheduler_bridge::rules::Needs;
use scheduler_bridge::scheduler::{Outlook, Ticket};
use scheduler_bridge::units::{JobId, Minutes};

use super::dependencies::UNKNOWN;
use super::tickets;
use crate::accounts::Actor;
use crate::app::App;
use crate::clock;
use crate::error::Result;
use crate::machine::conditions;

/// A job at the end of a longer chain gets no estimate.
const MAX_LINKS: u32 = 500;
const NAMED: usize = 3;
const EARLY: &str = "Its start time has not come";

fn outlook(reason: &str, start: Option<i64>) -> Outlook {
    Outlook { reason: reason.into(), start }
}

fn held(hold: Hold) -> Outlook {
    let reason = match hold {
        Hold::Owner => "On hold until it is released",
        Hold::Admin => "On hold until an admin releases it",
        Hold::Funds => "Requeued, and waiting until its project has the GPU-hours for another attempt",
    };
    outlook(reason, None)
}

/// The first time from `start` on at which no outage of the whole machine is in a job's way. They come by their start.
fn clear_of(app: &App, outages: &[Outage], start: i64, limit: Minutes) -> Option<i64> {
    let length = app.machine.site.executor.longest_run(limit);
    let lone = app.machine.nodes().nth(1).is_none();
    outages.iter().filter(|outage| outage.gpu.is_none() && (lone || outage.node.is_none())).try_fold(
        start,
        |start, outage| {
            let (from, until) = (outage.from?.timestamp(), outage.until?.timestamp());
            Some(if from < start + length { start.max(until) } else { start })
        },
    )
}

/// For a job that is not submitted yet.
pub async fn foresee(app: &App, actor: &Actor, request: &JobRequest, needs: &Needs, now: i64) -> Result<Outlook> {
    if request.has("hold") {
        return Ok(held(Hold::Owner));
    } else if request.dependency.as_ref().is_some_and(|each| each.singleton || !each.conditions.is_empty()) {
        return Ok(outlook("It waits for the jobs that it depends on", None));
    }
    let (owner, site) = (actor.owner(), &app.machine.site);
    let caps = tickets::caps_of_user(site, owner.id, needs);
    let ticket = Ticket { owner, caps, needs: Arc::new(needs.clone()), queued_at: now, ..Ticket::default() };
    let queued = tokio::task::block_in_place(|| app.scheduler.foresee(ticket));
    match request.begin.map(|begin| begin.at(now, site.zone())) {
        Some(begin) if queued.start.is_some_and(|start| start < begin) => {
            let outages = conditions::outages(&mut *app.db.read().await?, now).await?;
            Ok(outlook(EARLY, clear_of(app, &outages, begin, needs.time_limit)))
        }
        _ => Ok(queued),
    }
}

/// The last of a submission's jobs that has not ended.
#[derive(sqlx::FromRow)]
struct LastTask {
    submission: i64,
    job: i64,
    not_before: Option<i64>,
    minutes: i64,
    started_at: Option<i64>,
    waits: String,
}

/// For each of the submissions, and those that they wait for: what it waits for, and when that should be over.
async fn awaited(app: &App, submissions: &[JobId]) -> Result<HashMap<JobId, (Vec<JobId>, Option<i64>)>> {
    let query = sqlx::query_as(
        "WITH RECURSIVE above (id) AS (SELECT value FROM json_each(?)
            UNION SELECT w.on_submission_id FROM above JOIN waits w ON w.submission_id = above.id LIMIT ?)
         SELECT above.id AS submission, j.id AS job, j.not_before, j.time_limit_minutes AS minutes,
            (SELECT started_at FROM attempts WHERE job_id = j.id AND ended_at IS NULL) AS started_at,
            (SELECT json_group_array(DISTINCT on_submission_id) FROM waits WHERE submission_id = above.id) AS waits
         FROM above CROSS JOIN jobs j ON j.id = (SELECT max(id) FROM jobs WHERE submission_id = above.id AND ended_at IS NULL)
         ORDER BY above.id",
    );
    let query = query.bind(serde_json::to_string(submissions)?).bind(MAX_LINKS);
    let last_tasks: Vec<LastTask> = query.fetch_all(&mut *app.db.read().await?).await?;
    let (mut found, mut ends) = (HashMap::new(), HashMap::<JobId, i64>::new());
    // A job depends only on earlier ones.
    for LastTask { submission, job, not_before, minutes, started_at, waits } in last_tasks {
        let waits: Vec<JobId> = serde_json::from_str(&waits)?;
        let over = waits
            .iter()
            .map(|on| ends.get(on).copied())
            .collect::<Option<Vec<_>>>()
            .and_then(|all| all.into_iter().max());
        let start = started_at.or_else(|| match not_before {
            Some(UNKNOWN) => over,
            Some(1..) => not_before,
            _ => app.scheduler.outlook(JobId(job)).start,
        });
        ends.extend(start.map(|start| (JobId(submission), start + Minutes(minutes).seconds())));
        found.insert(JobId(submission), (waits, over));
    }
    Ok(found)
}

/// Fills both in. Each job comes with its `not_before`.
pub async fn explain(app: &App, waiting: Vec<(&mut Job, Option<i64>)>) -> Result {
    let dependent: Vec<_> = waiting.iter().filter(|job| job.1 == Some(UNKNOWN)).map(|job| job.0.first()).collect();
    let awaited = if dependent.is_empty() { HashMap::new() } else { awaited(app, &dependent).await? };
    let outages = match waiting.iter().any(|job| job.1 > Some(0)) {
        true => conditions::outages(&mut *app.db.read().await?, 0).await?,
        false => Vec::new(),
    };
    for (job, not_before) in waiting {
        let Outlook { reason, start } = match (job.hold, not_before) {
            _ if job.cancel_requested => outlook("Being cancelled", None),
            (Some(hold), _) => held(hold),
            (None, Some(UNKNOWN)) => {
                let (waits, over) = awaited.get(&job.first()).cloned().unwrap_or_default();
                let more = (waits.len() > NAMED).then(|| format!("{} more", waits.len() - NAMED));
                let names: Vec<_> = waits.iter().take(NAMED).map(|job| format!("job {job}")).chain(more).collect();
                outlook(
                    &format!(
                        "It depends on {}",
                        if names.is_empty() { "other jobs".into() } else { listed(&names, "and") }
                    ),
                    over,
                )
            }
            (None, Some(1..)) => outlook(EARLY, not_before),
            (None, _) => app.scheduler.outlook(job.id),
        };
        let start = start.and_then(|at| {
            if not_before > Some(0) { clear_of(app, &outages, at, job.time_limit_minutes) } else { start }
        });
        (job.reason, job.estimated_start) = (Some(reason.to_string()), start.map(clock::time));
    }
    Ok(())
}
