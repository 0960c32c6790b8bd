//! The one task between the database and the scheduler. It records what the scheduler reports, and tells it what the
//! `jobs` table asks for. Because it does both in turn, no job is handed over again after its end was recorded.

use std::time::Duration;

use scheduler_bridge::host::Owner;
use scheduler_bridge::rules::Needs;
use scheduler_bridge::scheduler::{Event, Ticket};
use scheduler_bridge::units::{JobId, MebiBytes, Minutes};
use sqlx::Row;
use sqlx::sqlite::SqliteRow;
use tokio::sync::mpsc::UnboundedReceiver;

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
        let next_expiry = expiry::next(&mut *self.app.db.read().await?, self.swept_at).await?;
        if next_expiry.is_some_and(|at| at <= now) {
            let mut tx = self.app.db.write().await?;
            expiry::sweep(&mut tx, now).await?;
            tx.commit().await?;
            self.swept_at = now;
        }
        self.stop().await?;
        while self.submit().await? == BATCH {}
        Ok(Duration::from_secs(next_expiry.map_or(MINUTE, |at| (at - now).clamp(0, MINUTE)).unsigned_abs()))
    }

    async fn record(&mut self, now: i64) -> Result {
        if self.unrecorded.is_empty() {
            return Ok(());
        }
        let mut tx = self.app.db.write().await?;
        for event in &self.unrecorded {
            record::apply(&mut tx, event, &self.app.post, self.app.machine.site.zone(), now).await?;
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
        let query = sqlx::query_as("SELECT id, stop = 'cancel' FROM jobs WHERE ended_at IS NULL AND stop IS NOT NULL");
        let mut stops: Vec<(i64, bool)> = query.fetch_all(&mut *self.app.db.read().await?).await?;
        // From the back of the queue, so that none of them starts in the room that an earlier one leaves.
        stops.sort_unstable_by_key(|(job, _)| -job);
        for (job, even_if_started) in stops {
            match even_if_started {
                true => self.app.scheduler.cancel(JobId(job)),
                false => self.app.scheduler.withdraw(JobId(job)),
            }
        }
        Ok(())
    }

    async fn submit(&mut self) -> Result<usize> {
        let query = sqlx::query(
            "SELECT j.*, s.script, u.username, u.unix_account, p.name AS project
             FROM jobs j JOIN job_scripts s ON s.job_id = j.id JOIN users u ON u.id = j.user_id JOIN projects p ON p.id = j.project_id
             WHERE j.state = 'PENDING' AND j.id > ? AND j.stop IS NULL ORDER BY j.id LIMIT ?",
        );
        let query = query.bind(self.submitted.0).bind(BATCH as i64).try_map(ticket);
        let tickets = query.fetch_all(&mut *self.app.db.read().await?).await?;
        let count = tickets.len();
        for ticket in tickets {
            self.submitted = ticket.job;
            self.app.scheduler.submit(ticket);
        }
        Ok(count)
    }
}

fn ticket(row: SqliteRow) -> sqlx::Result<Ticket> {
    let (job, account): (_, String) = (JobId(row.try_get("id")?), row.try_get("project")?);
    let owner = Owner {
        id: row.try_get("user_id")?,
        name: row.try_get("username")?,
        link: row.try_get("unix_account")?,
        projects: vec![(row.try_get("project_id")?, account.clone())],
    };
    let needs = Needs {
        gpu_types: row.json("prices")?,
        gpus: row.try_get("gpus")?,
        cpus: row.try_get("cpus")?,
        memory: MebiBytes(row.try_get("memory_mb")?),
        time_limit: Minutes(row.try_get("time_limit_minutes")?),
    };
    let (name, script) = (row.try_get("name")?, row.try_get("script")?);
    Ok(Ticket { job, name, account, owner, needs, script, folder: super::folder(job), log: super::log_path(job) })
}
