//! The one task between the database and the embedded executor. It records what that reports, and tells it what the
//! `jobs` table asks for. Because it does both in turn, no job is handed over again after its end was recorded.

use std::time::Duration;

use scheduler_bridge::embedded::Embedded;
use scheduler_bridge::scheduler::{Cancel, Event, Run};
use scheduler_bridge::units::JobId;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::Instant;

use super::{expiry, record, tickets};
use crate::app::App;
use crate::clock::{self, DAY, MINUTE};
use crate::error::Result;
use crate::machine::conditions;
use crate::usage::report;

/// Events recorded in one transaction, and jobs read in one query.
const BATCH: usize = 256;
/// After one record, events gather for this long. The scheduler starts the next job without waiting for that.
const GATHER: Duration = Duration::from_millis(40);
/// In a burst of submissions, the tables are read this often. The first is seen at once.
const BURST: Duration = Duration::from_millis(10);
const RETRY: Duration = Duration::from_secs(1);
/// Older use weighs under half a per cent in the fair share.
const REMEMBERED: i64 = 56 * DAY;

struct Engine {
    app: App,
    executor: Embedded,
    /// Kept until they are on disk.
    unrecorded: Vec<Event>,
    /// Every job up to this one has been handed over, unless something kept it back.
    submitted: JobId,
    /// Those to look at again.
    again: Vec<JobId>,
    swept_at: i64,
    /// The version that the scheduler has.
    conditions: Option<String>,
    /// The highest job that existed before this turn.
    highest: JobId,
    /// More events wait than were last recorded.
    behind: bool,
    resumed: bool,
}

/// What the tables ask for, besides new jobs.
#[derive(sqlx::FromRow)]
struct Due {
    next_expiry: Option<i64>,
    next_release: Option<i64>,
    stops: bool,
    /// JSON: jobs, each with its new time limit.
    limits: String,
    version: String,
    highest: i64,
}

async fn resume(app: &App, executor: &Embedded, now: i64) -> Result {
    let mut db = app.db.read().await?;
    let running = sqlx::query_as("SELECT id, restarts FROM jobs WHERE state = 'RUNNING'").fetch_all(&mut *db).await?;
    drop(db);
    let past = report::by_day(app, now - REMEMBERED, now).await?;
    let running = running.into_iter().map(|(job, restarts)| Run { job: JobId(job), restarts });
    executor.resume(&running.collect::<Vec<_>>(), &past);
    Ok(())
}

pub async fn run(app: App, executor: Embedded, mut events: UnboundedReceiver<Event>) {
    let mut commits = app.db.commits();
    let (unrecorded, submitted, again, swept_at, conditions, highest, behind, resumed) = Default::default();
    let mut engine =
        Engine { app, executor, unrecorded, submitted, again, swept_at, conditions, highest, behind, resumed };
    let mut rested = Instant::now();
    loop {
        let turn = async {
            if rested <= Instant::now() {
                engine.unrecorded.extend(
                    std::iter::from_fn(|| events.try_recv().ok()).take(BATCH.saturating_sub(engine.unrecorded.len())),
                );
                engine.behind = engine.unrecorded.len() >= BATCH;
                if (1..BATCH).contains(&engine.unrecorded.len()) {
                    rested = Instant::now() + GATHER;
                }
                engine.record(clock::now()).await?;
            }
            commits.mark_unchanged();
            engine.turn(clock::now()).await
        };
        match turn.await {
            Ok(Duration::ZERO) => {}
            Ok(pause) => tokio::select! {
                () = async {
                    tokio::time::sleep_until(rested).await;
                    events.recv_many(&mut engine.unrecorded, BATCH).await;
                } => {}
                _ = async {
                    tokio::time::sleep(BURST).await;
                    commits.changed().await
                } => {}
                () = tokio::time::sleep(pause) => {}
            },
            Err(error) => {
                tracing::error!("cannot record or start jobs, trying again: {error:#}");
                tokio::time::sleep(RETRY).await;
            }
        }
    }
}

impl Engine {
    /// Returns how long nothing need be done if nothing happens.
    async fn turn(&mut self, now: i64) -> Result<Duration> {
        // Read first, so that all that was decided before these were submitted reaches the scheduler before them.
        let (app, rest) = (self.app.clone(), self.again.len().saturating_sub(BATCH));
        let tickets = tickets::read(&app, &self.again[rest..], self.submitted, BATCH).await?;
        let due = sqlx::query_as(
            "SELECT (SELECT min(ends_at) FROM allocations WHERE ends_at > ?) AS next_expiry,
                (SELECT min(not_before) FROM jobs WHERE ended_at IS NULL AND not_before IS NOT NULL) AS next_release,
                EXISTS (SELECT 1 FROM jobs WHERE ended_at IS NULL AND stop IS NOT NULL) AS stops,
                (SELECT json_group_array(json_array(id, time_limit_minutes)) FROM jobs
                    WHERE ended_at IS NULL AND relimited) AS limits,
                coalesce((SELECT value FROM settings WHERE name = ?), '') AS version,
                coalesce((SELECT max(id) FROM jobs), 0) AS highest",
        );
        let Due { next_expiry, next_release, stops, limits, version, highest } =
            due.bind(self.swept_at).bind(conditions::VERSION).fetch_one(&mut *app.db.read().await?).await?;
        for (job, limit) in serde_json::from_str::<Vec<_>>(&limits)? {
            self.executor.set_time_limit(job, limit);
        }
        if next_expiry.is_some_and(|at| at <= now) {
            let mut tx = app.db.write().await?;
            expiry::sweep(&mut tx, now).await?;
            tx.commit().await?;
            self.swept_at = now;
            return Ok(Duration::ZERO);
        }
        if stops {
            self.stop().await?;
        }
        if self.conditions.as_ref() != Some(&version) {
            self.executor.set_conditions(conditions::read(&mut *app.db.read().await?, &app.machine.site, now).await?);
            self.conditions = Some(version);
        }
        // A large array is handed over a batch a turn, so that events are recorded meanwhile.
        let more = rest > 0 || tickets.len() >= BATCH;
        let passed = tickets.iter().map(|ticket| ticket.job).chain((!more).then_some(self.highest));
        (self.submitted, self.highest) = (passed.fold(self.submitted, JobId::max), JobId(highest));
        self.again.truncate(rest);
        if !tickets.is_empty() {
            self.executor.submit(tickets);
        }
        if next_release.is_some_and(|at| at <= now) {
            self.release(now).await?;
        } else if !more && !self.resumed {
            resume(&app, &self.executor, now).await?;
            self.resumed = true;
        }
        let next = [next_expiry, next_release, more.then_some(now)].into_iter().flatten().min();
        Ok(Duration::from_secs(next.map_or(MINUTE, |at| (at - now).clamp(0, MINUTE)).unsigned_abs()))
    }

    /// Lets go the jobs whose dependency is met and whose start time has come, and takes back those that are held.
    async fn release(&mut self, now: i64) -> Result {
        let mut tx = self.app.db.write().await?;
        let update = sqlx::query_as(
            "UPDATE jobs SET not_before = NULL, queued_at = iif(hold IS NULL, coalesce(queued_at, ?1), NULL)
             WHERE ended_at IS NULL AND not_before <= ?1 RETURNING id, hold IS NOT NULL",
        );
        let mut jobs: Vec<(i64, bool)> = update.bind(now).fetch_all(&mut *tx).await?;
        let those = |jobs: &[(i64, bool)], held| {
            Vec::from_iter(jobs.iter().filter(|job| job.1 == held).map(|job| JobId(job.0)))
        };
        self.executor.recall(&those(&jobs, true));
        tx.commit().await?;
        // They are taken from the end.
        jobs.sort_unstable_by(|a, b| b.cmp(a));
        self.again.extend(those(&jobs, false));
        Ok(())
    }

    async fn record(&mut self, now: i64) -> Result {
        if self.unrecorded.is_empty() {
            return Ok(());
        }
        let mut tx = self.app.db.write().await?;
        for event in &self.unrecorded {
            record::apply(&mut tx, event, &self.app.machine.site, now).await?;
        }
        tx.commit().await?;
        for event in self.unrecorded.drain(..) {
            if let Event::Ended { run: Run { job, .. }, .. } | Event::Withdrawn { job } = event {
                self.executor.forget(job);
                // If it was requeued, the scheduler could not take it until now.
                self.again.push(job);
            }
        }
        Ok(())
    }

    async fn stop(&self) -> Result {
        // The waiting ones of a large cancel were all withdrawn at once, and are still being recorded.
        let query = sqlx::query_scalar::<_, String>(match self.behind {
            true => {
                "SELECT json_group_array(json_array(id, stop)) FROM jobs WHERE state = 'RUNNING' AND +stop IS NOT NULL"
            }
            false => {
                "SELECT json_group_array(json_array(id, stop)) FROM jobs WHERE ended_at IS NULL AND stop IS NOT NULL"
            }
        });
        let marked = query.fetch_one(&mut *self.app.db.read().await?).await?;
        let stops: Vec<(JobId, &str)> = serde_json::from_str(&marked)?;
        let stop =
            |(job, stop)| (job, if ["cancel", "requeue"].contains(&stop) { Cancel::Always } else { Cancel::IfWaiting });
        self.executor.cancel(&stops.into_iter().map(stop).collect::<Vec<_>>());
        Ok(())
    }
}
