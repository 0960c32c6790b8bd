//! The one task between the database and the scheduler. It records what the scheduler reports, and tells it what the
//! `jobs` table asks for. Because it does both in turn, no job is handed over again after its end was recorded.

use std::sync::Arc;
use std::time::Duration;

use scheduler_bridge::host::Owner;
use scheduler_bridge::output::Task;
use scheduler_bridge::rules::Cap;
use scheduler_bridge::scheduler::{Cancel, Event, Ticket};
use scheduler_bridge::units::JobId;
use sqlx::Row;
use sqlx::sqlite::SqliteRow;
use tokio::sync::mpsc::UnboundedReceiver;

use super::store::Terms;
use super::{expiry, record};
use crate::app::App;
use crate::clock::{self, MINUTE};
use crate::db::Columns;
use crate::error::Result;

/// Events recorded in one transaction, and jobs read in one query.
const BATCH: usize = 256;
const RETRY: Duration = Duration::from_secs(1);

struct Engine {
    app: App,
    /// Kept until they are on disk.
    unrecorded: Vec<Event>,
    /// Every job up to this one has been handed over.
    submitted: JobId,
    swept_at: i64,
}

pub async fn run(app: App, mut events: UnboundedReceiver<Event>) {
    let mut commits = app.db.commits();
    let mut engine = Engine { app, unrecorded: Vec::new(), submitted: JobId(0), swept_at: 0 };
    loop {
        commits.mark_unchanged();
        while engine.unrecorded.len() < BATCH
            && let Ok(event) = events.try_recv()
        {
            engine.unrecorded.push(event);
        }
        match engine.turn(clock::now()).await {
            Ok(pause) => tokio::select! {
                _ = events.recv_many(&mut engine.unrecorded, BATCH) => {}
                _ = commits.changed() => {}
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
        self.record(now).await?;
        let due = sqlx::query_as(
            "SELECT (SELECT min(ends_at) FROM allocations WHERE ends_at > ?),
                (SELECT min(not_before) FROM jobs WHERE ended_at IS NULL AND not_before IS NOT NULL),
                EXISTS (SELECT 1 FROM jobs WHERE ended_at IS NULL AND stop IS NOT NULL),
                (SELECT json_group_array(json_array(id, time_limit_minutes)) FROM jobs WHERE ended_at IS NULL AND relimited)",
        );
        let (next_expiry, next_release, stops, limits): (Option<i64>, Option<i64>, bool, String) =
            due.bind(self.swept_at).fetch_one(&mut *self.app.db.read().await?).await?;
        for (job, limit) in serde_json::from_str::<Vec<_>>(&limits)? {
            self.app.scheduler.set_time_limit(job, limit);
        }
        let expired = next_expiry.is_some_and(|at| at <= now);
        if expired {
            let mut tx = self.app.db.write().await?;
            expiry::sweep(&mut tx, now).await?;
            tx.commit().await?;
            self.swept_at = now;
        }
        if next_release.is_some_and(|at| at <= now) {
            self.release(now).await?;
        }
        if stops || expired {
            self.stop().await?;
        }
        // A large array is handed over a batch a turn, so that events are recorded meanwhile.
        let more = (self.submit().await? == BATCH).then_some(now);
        let next = [next_expiry, next_release, more].into_iter().flatten().min();
        Ok(Duration::from_secs(next.map_or(MINUTE, |at| (at - now).clamp(0, MINUTE)).unsigned_abs()))
    }

    /// Lets go the jobs whose dependency is met and whose start time has come.
    async fn release(&mut self, now: i64) -> Result {
        let mut tx = self.app.db.write().await?;
        let update = sqlx::query_scalar(
            "UPDATE jobs SET not_before = NULL WHERE ended_at IS NULL AND not_before <= ? RETURNING id",
        );
        let released: Vec<i64> = update.bind(now).fetch_all(&mut *tx).await?;
        tx.commit().await?;
        self.submitted = released.into_iter().map(|job| JobId(job - 1)).fold(self.submitted, JobId::min);
        Ok(())
    }

    async fn record(&mut self, now: i64) -> Result {
        if self.unrecorded.is_empty() {
            return Ok(());
        }
        let mut tx = self.app.db.write().await?;
        for event in &self.unrecorded {
            record::apply(&mut tx, event, self.app.machine.site.zone(), now).await?;
        }
        tx.commit().await?;
        for event in self.unrecorded.drain(..) {
            if let Event::Ended { job, .. } | Event::Withdrawn { job } = event {
                self.app.scheduler.forget(job);
            }
        }
        Ok(())
    }

    async fn stop(&self) -> Result {
        // From the back of the queue, so that none of them starts in the room that an earlier one leaves.
        let query = sqlx::query_as(
            "SELECT id, stop = 'cancel' FROM jobs WHERE ended_at IS NULL AND stop IS NOT NULL ORDER BY id DESC LIMIT ?",
        );
        let stops: Vec<(i64, bool)> = query.bind(4 * BATCH as i64).fetch_all(&mut *self.app.db.read().await?).await?;
        let stop = |(job, always)| (JobId(job), if always { Cancel::Always } else { Cancel::IfWaiting });
        self.app.scheduler.cancel(&stops.into_iter().map(stop).collect::<Vec<_>>());
        Ok(())
    }

    async fn submit(&mut self) -> Result<usize> {
        // An array's script is read once a batch, and shared by its tasks.
        let query = sqlx::query(
            "SELECT j.*, u.username, u.unix_account, s.terms, iif(j.fresh, s.script, NULL) AS script
             FROM (SELECT *, submission_id IS NOT lag(submission_id) OVER (ORDER BY id) AS fresh
                 FROM (SELECT * FROM jobs WHERE state = 'PENDING' AND id > ? AND stop IS NULL AND not_before IS NULL
                     ORDER BY id LIMIT ?)) j
             CROSS JOIN submissions s ON s.id = j.submission_id CROSS JOIN users u ON u.id = j.user_id ORDER BY j.id",
        );
        let rows = query.bind(self.submitted.0).bind(BATCH as i64).fetch_all(&mut *self.app.db.read().await?).await?;
        let mut tickets = Vec::<Ticket>::new();
        for row in &rows {
            tickets.push(ticket(row, tickets.last())?);
        }
        self.submitted = tickets.last().map_or(self.submitted, |ticket| ticket.job);
        self.app.scheduler.submit(tickets);
        Ok(rows.len())
    }
}

/// A row without a script belongs to the same array as the one before it.
fn ticket(row: &SqliteRow, before: Option<&Ticket>) -> sqlx::Result<Ticket> {
    let Terms { needs, output, array_limit, .. } = row.json("terms")?;
    let (script, needs) = match (row.try_get::<Option<&str>, _>("script")?, before) {
        (None, Some(before)) => (before.script.clone(), before.needs.clone()),
        (script, _) => (script.unwrap_or_default().into(), Arc::new(needs)),
    };
    let owner = Owner {
        id: row.try_get("user_id")?,
        name: row.try_get("username")?,
        link: row.try_get("unix_account")?,
        projects: vec![(row.try_get("project_id")?, needs.account.clone())],
    };
    let (first, qos) = (JobId(row.try_get("submission_id")?), needs.qos.as_deref().unwrap_or_default());
    let throttle = array_limit.map(|limit| Cap {
        key: format!("array {first}"),
        limit: limit.into(),
        takes: 1,
        reason: format!("Its array runs at most {limit} at a time"),
    });
    let share = needs.running_gpus_per_user.map(|limit| Cap {
        key: format!("user {} {qos}", owner.id),
        limit: limit.into(),
        takes: needs.gpus,
        reason: format!("A user may have {limit} GPUs running under {qos}"),
    });
    Ok(Ticket {
        job: JobId(row.try_get("id")?),
        name: row.try_get("name")?,
        account: needs.account.clone(),
        caps: throttle.into_iter().chain(share).collect(),
        task: row.try_get::<Option<u32>, _>("array_index")?.map(|index| Task { array: first, index }),
        folder: super::folder(first),
        owner,
        needs,
        script,
        output,
    })
}
