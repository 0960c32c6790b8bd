//! Hands admitted jobs to Slurm, each exactly once, and each user's in their order.
//!
//! A submission is marked as tried before sbatch is called. If no verdict comes back, it stays so until the poller finds
//! the job, or until Slurm has answered for some time without it. Only then is it tried again.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use scheduler_bridge::problem::Problem;
use scheduler_bridge::request::Dependency;
use scheduler_bridge::scheduler::JobState;
use scheduler_bridge::script::Script;
use scheduler_bridge::slurm::{Batch, Receipt};
use scheduler_bridge::units::JobId;
use sqlx::Row;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::{KEYS_ABOVE, Link};
use crate::accounts::{self, UserId};
use crate::app::App;
use crate::clock;
use crate::db::{Columns, Connection};
use crate::error::{Error, Result};
use crate::jobs::store::Terms;
use crate::jobs::{self, record};

const AT_ONCE: usize = 4;
/// A request that was held up on its way reaches a controller that answers within this time.
const SETTLE: Duration = Duration::from_secs(10);
/// How long whoever submits is kept waiting for Slurm's verdict.
const PATIENCE: Duration = Duration::from_secs(15);
const PAUSE: Duration = Duration::from_millis(250);
/// A new member's job waits this many seconds at most for the reconciler to add them.
const JOINING: i64 = 60;

pub(super) async fn taken(db: &mut Connection, submission: JobId, id: i64, notice: Option<&str>) -> Result {
    let update = sqlx::query(
        "UPDATE jobs SET slurm_id = ?2, notice = ?3 WHERE submission_id = ?1 AND (ended_at IS NULL OR +slurm_id IS NOT NULL);
         UPDATE submissions SET handover = NULL WHERE id = ?1",
    );
    update.bind(submission.0).bind(id).bind(notice).execute(db).await?;
    Ok(())
}

async fn refused(db: &mut Connection, submission: JobId, why: &str, now: i64) -> Result {
    let query =
        sqlx::query_scalar("SELECT id FROM jobs WHERE submission_id = ? AND +ended_at IS NULL AND +slurm_id IS NULL");
    for job in query.bind(submission.0).fetch_all(&mut *db).await? {
        record::close(db, JobId(job), JobState::Failed, Some(why), now).await?;
    }
    sqlx::query("UPDATE submissions SET handover = NULL WHERE id = ?").bind(submission.0).execute(db).await?;
    Ok(())
}

/// Those that were cancelled before Slurm could have them.
pub(super) const WITHDRAWN: &str =
    "SELECT id FROM jobs WHERE ended_at IS NULL AND stop IS NOT NULL AND +slurm_id IS NULL
    AND (SELECT handover FROM submissions WHERE id = submission_id) = 'due'";

pub(super) async fn withdraw(db: &mut Connection, now: i64) -> Result {
    for job in sqlx::query_scalar(WITHDRAWN).fetch_all(&mut *db).await? {
        record::close(db, JobId(job), JobState::Cancelled, None, now).await?;
    }
    Ok(())
}

/// Waits a little for Slurm's verdict on a new job. A refusal is an error, and anything else that it said a warning.
pub async fn outcome(app: &App, job: JobId) -> Result<Option<Problem>> {
    let Some(link) = &app.slurm else { return Ok(None) };
    let (mut commits, began) = (app.db.commits(), Instant::now());
    loop {
        let query = sqlx::query_as(
            "SELECT handover IS NULL, notice, iif(slurm_id IS NULL AND state = 'FAILED', reason, NULL)
             FROM jobs j CROSS JOIN submissions s ON s.id = j.submission_id WHERE j.id = ?",
        );
        let found: (bool, Option<String>, Option<String>) =
            query.bind(job.0).fetch_one(&mut *app.db.read().await?).await?;
        match found {
            (_, _, Some(why)) => return Err(Error::invalid("", why)),
            (true, notice, _) => return Ok(notice.map(|notice| Problem::new("", notice))),
            (false, notice, _) if notice.is_some() || link.seen.is_down() || began.elapsed() > PATIENCE => {
                return Ok(Some(Problem::new(
                    "",
                    "Slurm does not answer, so the job waits in the portal until it does.",
                )));
            }
            _ => drop(tokio::time::timeout(PAUSE, commits.changed()).await),
        }
    }
}

enum Turn {
    Submit(Box<Batch>),
    Done,
    Wait,
}

/// Puts Slurm's ids in the place of the portal's keys. The error is the job that has none, and whether it may yet get one.
async fn in_slurms_ids(db: &mut Connection, mut dependency: Dependency) -> Result<Result<Dependency, (JobId, bool)>> {
    for condition in dependency.conditions.iter_mut().filter(|each| each.job.0 > KEYS_ABOVE) {
        let query = sqlx::query_as(
            "SELECT (SELECT max(slurm_id) FROM jobs WHERE submission_id = s.id), iif(j.id = s.id, NULL, array_index), handover IS NOT NULL
             FROM jobs j CROSS JOIN submissions s ON s.id = j.submission_id WHERE j.id = ?",
        );
        let found: Option<(Option<i64>, Option<u32>, bool)> =
            query.bind(condition.job.0).fetch_optional(&mut *db).await?;
        match found.unwrap_or_default() {
            (Some(id), task, _) => (condition.job, condition.task) = (JobId(id), condition.task.or(task)),
            (None, _, due) => return Ok(Err((condition.job, due))),
        }
    }
    Ok(Ok(dependency))
}

/// Marks the submission as tried, if it is to be submitted now.
async fn prepare(app: &App, link: &Link, submission: JobId, user: UserId, now: i64) -> Result<Turn> {
    let mut tx = app.db.write().await?;
    withdraw(&mut tx, now).await?;
    let query = sqlx::query(
        "SELECT s.terms, s.script, min(j.name) AS name, min(j.submitted_at) AS submitted_at, count(j.id) AS left_over,
            max(j.hold IS NOT NULL) AS held, group_concat(j.array_index) AS tasks
         FROM submissions s LEFT JOIN jobs j ON j.submission_id = s.id AND +j.ended_at IS NULL WHERE s.id = ? AND handover = 'due'",
    );
    let row = query.bind(submission.0).fetch_one(&mut *tx).await?;
    let left: u32 = row.try_get("left_over")?;
    if left == 0 {
        refused(&mut tx, submission, "", now).await?;
        return tx.commit().await.map(|()| Turn::Done);
    }
    let (Terms { needs, recipe, array_limit, .. }, owner) =
        (row.json("terms")?, accounts::store::by_id(&mut tx, user).await?.owner());
    let recent = row.try_get::<i64, _>("submitted_at")? + JOINING > now;
    if recent && link.report.borrow().will_add(&needs.account, owner.link.as_deref().unwrap_or_default()) {
        link.nudge.notify_one();
        return Ok(Turn::Wait);
    }
    let script = Script::read(row.try_get("script")?, &app.machine.site);
    let mut batch = link.commands.batch(owner, jobs::folder(submission), &script, &needs, recipe.arguments);
    batch.package_index = app.machine.site.package_index.as_ref().map(ToString::to_string);
    batch.options.push(format!("--job-name={}", row.try_get::<&str, _>("name")?));
    if let Some(dependency) = script.request.dependency.clone().filter(|each| !each.conditions.is_empty()) {
        match in_slurms_ids(&mut tx, dependency).await? {
            Ok(dependency) => batch.options.push(format!("--dependency={dependency}")),
            Err((_, true)) => return Ok(Turn::Wait),
            Err((job, false)) => {
                refused(&mut tx, submission, &format!("It depends on job {job}, which Slurm never had."), now).await?;
                return tx.commit().await.map(|()| Turn::Done);
            }
        }
    }
    if let Some(tasks) = row.try_get::<Option<&str>, _>("tasks")?.filter(|_| u64::from(left) < needs.copies) {
        batch
            .options
            .push(format!("--array={tasks}{}", array_limit.map(|limit| format!("%{limit}")).unwrap_or_default()));
    }
    // If any task is on hold, all start so, and the others are released afterwards.
    let held: bool = row.try_get("held")?;
    batch.options.extend(held.then(|| "--hold".into()));
    let update = sqlx::query(
        "UPDATE jobs SET not_before = 0 WHERE submission_id = ?1 AND ?2 AND hold IS NULL;
         UPDATE submissions SET handover = 'tried' WHERE id = ?1",
    );
    update.bind(submission.0).bind(held).execute(&mut *tx).await?;
    tx.commit().await.map(|()| Turn::Submit(Box::new(batch)))
}

async fn submit(app: &App, submission: JobId, batch: Batch) -> Result {
    let (receipt, mut tx) = (app.host.submit(batch).await, app.db.write().await?);
    match receipt {
        Receipt::Taken(id, said) => {
            taken(&mut tx, submission, id, Some(said.as_str()).filter(|said| !said.is_empty())).await?
        }
        Receipt::Refused(why) => refused(&mut tx, submission, &why, clock::now()).await?,
        Receipt::Unknown(cause) => {
            let update = sqlx::query("UPDATE jobs SET notice = ? WHERE submission_id = ? AND +slurm_id IS NULL");
            let notice = format!("Slurm may not have got it ({cause}). If it has not, the portal tries again.");
            update.bind(notice).bind(submission.0).execute(&mut *tx).await?;
        }
    }
    tx.commit().await
}

/// Returns when the user has nothing more to hand over.
async fn drain(app: &App, link: &Link, user: UserId, places: &Semaphore) -> Result {
    let mut in_doubt = None;
    loop {
        let next = sqlx::query_as::<_, (i64, bool)>(
            "SELECT s.id, handover = 'tried' FROM submissions s CROSS JOIN jobs j ON j.id = s.id
             WHERE handover IS NOT NULL AND j.user_id = ? ORDER BY s.id LIMIT 1",
        );
        let Some((id, tried)) = next.bind(user.0).fetch_optional(&mut *app.db.read().await?).await? else {
            return Ok(());
        };
        let submission = JobId(id);
        in_doubt.take_if(|(doubted, _)| !tried || *doubted != submission);
        if tried && link.answered_for(in_doubt.get_or_insert((submission, Instant::now())).1) >= SETTLE {
            let mut tx = app.db.write().await?;
            sqlx::query("UPDATE submissions SET handover = 'due' WHERE id = ? AND handover = 'tried'")
                .bind(id)
                .execute(&mut *tx)
                .await?;
            tx.commit().await?;
            continue;
        }
        let place = places.acquire().await;
        match if tried || link.seen.is_down() {
            Turn::Wait
        } else {
            prepare(app, link, submission, user, clock::now()).await?
        } {
            Turn::Submit(batch) => submit(app, submission, *batch).await?,
            Turn::Done => {}
            Turn::Wait => {
                drop(place);
                tokio::time::sleep(PAUSE).await;
            }
        }
    }
}

async fn users_with_work(app: &App) -> Result<Vec<i64>> {
    let sql =
        "SELECT DISTINCT j.user_id FROM submissions s CROSS JOIN jobs j ON j.id = s.id WHERE handover IS NOT NULL";
    Ok(sqlx::query_scalar(sql).fetch_all(&mut *app.db.read().await?).await?)
}

pub(super) async fn run(app: App, link: Arc<Link>) {
    let (mut commits, places) = (app.db.commits(), Arc::new(Semaphore::new(AT_ONCE)));
    let (mut busy, mut drains) = (HashSet::new(), JoinSet::new());
    loop {
        commits.mark_unchanged();
        for user in users_with_work(&app).await.unwrap_or_default().into_iter().filter(|user| busy.insert(*user)) {
            let (app, link, places) = (app.clone(), link.clone(), places.clone());
            drains.spawn(async move {
                if let Err(error) = drain(&app, &link, UserId(user), &places).await {
                    tracing::error!("cannot hand a job to Slurm, trying again: {error:#}");
                    tokio::time::sleep(link.period).await;
                }
                user
            });
        }
        tokio::select! {
            Some(Ok(user)) = drains.join_next() => drop(busy.remove(&user)),
            _ = commits.changed() => {}
        }
    }
}
