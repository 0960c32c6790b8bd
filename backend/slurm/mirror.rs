//! Writes what Slurm shows into jobs, attempts and the ledger. Rows may come late, twice, or in any order.
//!
//! squeue opens an attempt, which is provisional. Only sacct ends and charges one, and once, by its key.

use scheduler_bridge::output::Output;
use scheduler_bridge::rules::Needs;
use scheduler_bridge::scheduler::{JobState, Outcome, Run};
use scheduler_bridge::site::Site;
use scheduler_bridge::slurm::{Card, Ended, Phase, Queued, Sighting};
use scheduler_bridge::units::{GpuSeconds, JobId, Minutes, Price};

use super::identify::{self, Kinship, Known};
use crate::db::{Connection, word};
use crate::error::Result;
use crate::exceptions::extension;
use crate::jobs::{cancel, record, requeue, store};
use crate::projects::ledger::{self, Entry};
use crate::projects::{AllocationId, manage};
use crate::usage::totals;

const UNSTARTED: &str =
    "Slurm could not start it. Most often the folder for its log is missing, or cannot be written on the node.";

pub struct Mirror<'a> {
    pub db: &'a mut Connection,
    pub site: &'a Site,
    pub now: i64,
}

/// Who pays for a run, and for which cards.
struct Bill {
    project: i64,
    allocation: Option<i64>,
    cards: Vec<Card>,
}

impl Bill {
    /// All cards together, for one second.
    fn rate(&self) -> Price {
        Price(self.cards.iter().map(|card| card.count * card.price).sum())
    }
}

/// What is said of a job that ended in this way with no word from the portal.
fn explanation(seen: &Sighting, state: JobState, queued: Option<&Queued>) -> Option<String> {
    let stranded = queued.is_some_and(|queued| queued.reason.starts_with("Dependency"));
    match state {
        JobState::Cancelled if stranded => Some("Cancelled, because its dependency can never be met.".into()),
        JobState::Cancelled => Some("Cancelled in Slurm.".into()),
        JobState::NodeFail => Some("One of its nodes failed.".into()),
        JobState::Preempted => Some("Slurm stopped it for a job of higher priority.".into()),
        _ => seen.odd_state().map(|word| format!("Slurm ended it as {word}.")),
    }
}

impl Mirror<'_> {
    async fn run(&mut self, sql: &'static str, job: JobId) -> Result<u64> {
        Ok(sqlx::query(sql).bind(job.0).execute(&mut *self.db).await?.rows_affected())
    }

    /// The account is the one that Slurm shows. A run is paid from the latest allocation that had begun when it did.
    async fn bill(&mut self, job: &Known, seen: &Sighting) -> Result<Bill> {
        let project = manage::of_account(self.db, &seen.account, self.now).await?.0;
        let admitted = job.allocation_id.filter(|_| project == job.project_id);
        let begun = sqlx::query_scalar(
            "SELECT id FROM allocations WHERE project_id = ? AND starts_at <= ? ORDER BY ends_at DESC LIMIT 1",
        );
        let allocation = match seen.started_at {
            None if admitted.is_some() || job.direct => admitted,
            at => begun.bind(project).bind(at.unwrap_or(self.now)).fetch_optional(&mut *self.db).await?.or(admitted),
        };
        let agreed = store::terms(self.db, JobId(job.submission_id)).await?.needs.gpu_types;
        Ok(Bill { project, allocation, cards: seen.tres.cards(&seen.nodes, self.site, &agreed) })
    }

    /// Takes over all that an owner or an admin may have changed in Slurm. A time limit that Slurm has yet to be told
    /// of stays, and so does any unless this row is `newest`. A running job holds the cost of its limit.
    async fn describe(&mut self, job: &mut Known, seen: &Sighting, newest: bool) -> Result<Bill> {
        let bill = self.bill(job, seen).await?;
        let asked = seen.tres.typed.keys().next().filter(|_| seen.tres.typed.len() == 1);
        let update = sqlx::query_scalar(
            "UPDATE jobs SET name = ?1, qos = ?2, gpus = iif(?3 OR ?4, ?3, gpus), cpus = ?5, memory_mb = ?6,
                gpu_type = coalesce(?7, gpu_type), time_limit_minutes = iif(relimited, time_limit_minutes, coalesce(?8, time_limit_minutes)),
                slurm_raw_id = ?9, slurm_submitted_at = ?10, slurm_state = ?11, partitions = ?13, nodes = max(?14, 1)
             WHERE id = ?12 RETURNING time_limit_minutes",
        );
        let update = update.bind(&seen.name).bind(&seen.qos).bind(seen.tres.gpus).bind(seen.started_at.is_some());
        let update = update.bind(seen.tres.cpus).bind(seen.tres.memory.0).bind(asked);
        let update =
            update.bind(seen.limit.filter(|_| newest).map(|limit| limit.min(Needs::LONGEST).0)).bind(seen.raw_id);
        let limit = Minutes(
            update
                .bind(seen.submitted_at)
                .bind(seen.odd_state())
                .bind(job.id)
                .bind(&seen.partition)
                .bind(seen.tres.nodes)
                .fetch_one(&mut *self.db)
                .await?,
        );
        let held = match bill.allocation {
            None => 0,
            Some(_) if seen.phase() == Phase::Running && limit < Needs::LONGEST => {
                bill.rate().of(GpuSeconds(limit.seconds())).0
            }
            Some(_) => job.held,
        };
        if (bill.project, bill.allocation, held) != (job.project_id, job.allocation_id, job.held) {
            ledger::release_all(self.db, job.job(), self.now).await?;
            let update = sqlx::query("UPDATE jobs SET project_id = ?, allocation_id = ?, held = ? WHERE id = ?");
            update.bind(bill.project).bind(bill.allocation).bind(held).bind(job.id).execute(&mut *self.db).await?;
            if let Some(allocation) = bill.allocation {
                ledger::append(self.db, AllocationId(allocation), Entry::Hold(job.job()), GpuSeconds(held), self.now)
                    .await?;
            }
        }
        Ok(bill)
    }

    async fn add_attempt(&mut self, run: Run, seen: &Sighting, bill: &Bill, key: Option<String>) -> Result<i64> {
        let types = bill.cards.iter().map(|card| card.gpu_type.as_str()).collect::<Vec<_>>().join("+");
        let insert = sqlx::query(
            "INSERT INTO attempts (job_id, restarts, allocation_id, user_id, project_id, cpus, memory_mb, qos, partition_name,
                node, cards, gpu_type, gpus, simulated, price, mix, slurm_key, started_at)
             SELECT id, ?, ?, user_id, ?, ?, ?, nullif(?, ''), ?, ?, '[]', nullif(?, ''), ?, 0, ?, ?, ?, ? FROM jobs WHERE id = ?",
        );
        let insert = insert.bind(run.restarts).bind(bill.allocation).bind(bill.project).bind(seen.tres.cpus);
        let insert =
            insert.bind(seen.tres.memory.0).bind(&seen.qos).bind(&seen.partition).bind(&seen.nodes).bind(types);
        let mix = (bill.cards.len() > 1).then(|| serde_json::to_string(&bill.cards)).transpose()?;
        let insert = insert.bind(seen.tres.gpus).bind(bill.rate().0 / seen.tres.gpus.max(1)).bind(mix).bind(key);
        Ok(insert.bind(seen.started_at).bind(run.job.0).execute(&mut *self.db).await?.last_insert_rowid())
    }

    /// For a job that was requeued after its end, or was taken for lost.
    async fn reopen(&mut self, job: &mut Known) -> Result {
        let update = sqlx::query_scalar(
            "UPDATE jobs SET state = 'PENDING', ended_at = NULL, reason = NULL, stop = NULL, hold = NULL, not_before = NULL,
                relimited = 0, restarts = (SELECT count(*) FROM attempts WHERE job_id = jobs.id)
             WHERE id = ? RETURNING restarts",
        );
        (job.restarts, job.state) = (update.bind(job.id).fetch_one(&mut *self.db).await?, "PENDING".into());
        Ok(())
    }

    /// Returns the job, and whether the database now has it as this row does. `newest` says that no order came after the row.
    pub async fn queued(
        &mut self,
        queued @ Queued { job: seen, .. }: &Queued,
        newest: bool,
    ) -> Result<Option<(JobId, bool)>> {
        let found =
            identify::find(self.db, seen, Kinship { follows: Some(queued.restarts > 0), precedes: false }).await?;
        let phase = seen.phase();
        // Runs that are over are left to sacct. So are unknown jobs: a cancelled array shows as one plain job.
        if phase == Phase::Leaving
            || (matches!(phase, Phase::Over(_)) && (seen.started_at.is_some() || found.is_none()))
        {
            return Ok(found.map(|job| (job.job(), true)));
        }
        let mut job = match found {
            Some(job) => job,
            None => {
                let job = identify::add(self.db, self.site, seen, queued.output(), self.now).await?;
                cancel::if_swept(self.db, job.job()).await.map(|()| job)?
            }
        };
        let (id, later) = (job.job(), job.slurm_submitted_at.is_some_and(|latest| seen.submitted_at > latest));
        if job.state == "RUNNING" && (later || phase != Phase::Running) {
            // Its run is over, and sacct has yet to say when.
            return Ok(Some((id, false)));
        }
        if let Phase::Over(state) = phase {
            return self.never_ran(&mut job, seen, state, Some(queued), self.now).await.map(|()| Some((id, true)));
        }
        // After a resize, squeue keeps the first start.
        let charged = sqlx::query_scalar("SELECT max(ended_at) FROM attempts WHERE job_id = ? AND started_at >= ?");
        let charged: Option<i64> = charged.bind(job.id).bind(seen.started_at).fetch_one(&mut *self.db).await?;
        let seen = &Sighting { started_at: charged.or(seen.started_at), ..seen.clone() };
        if job.ended_at.is_some() && charged.is_some() {
            return Ok(Some((id, false)));
        } else if job.ended_at.is_some() {
            self.reopen(&mut job).await?;
            if self.run("UPDATE jobs SET imported = 0 WHERE id = ? AND imported", id).await? > 0 {
                identify::set_terms(self.db, id, self.site, seen, queued.output()).await?;
            }
        }
        let (bill, run) = (self.describe(&mut job, seen, newest).await?, Run { job: id, restarts: job.restarts });
        if let Some(at) = seen.started_at.filter(|_| phase == Phase::Running) {
            if record::mark_running(self.db, run, at).await?.is_some() {
                self.add_attempt(run, seen, &bill, None).await?;
            }
        } else if newest {
            let hold =
                [("JobHeldUser", "owner"), ("JobHeldAdmin", "admin")].into_iter().find(|hold| hold.0 == queued.reason);
            let update =
                sqlx::query("UPDATE jobs SET hold = ? WHERE id = ? AND not_before IS NULL AND hold IS NOT 'funds'");
            update.bind(hold.map(|hold| hold.1)).bind(job.id).execute(&mut *self.db).await?;
        }
        Ok(Some((id, true)))
    }

    async fn never_ran(
        &mut self,
        job: &mut Known,
        seen: &Sighting,
        state: JobState,
        queued: Option<&Queued>,
        at: i64,
    ) -> Result {
        if job.state != "PENDING" || state == JobState::Requeued || job.slurm_submitted_at > Some(seen.submitted_at) {
            return Ok(());
        }
        self.describe(job, seen, true).await?;
        record::close(self.db, job.job(), state, explanation(seen, state, queued).as_deref(), at).await
    }

    /// `queued` is what squeue shows under the same id.
    pub async fn ended(&mut self, row @ Ended { job: seen, .. }: &Ended, queued: Option<&Queued>) -> Result {
        let (key, state) = (row.attempt_key(), row.state());
        // A file of history may have lacked parts of the key.
        let charged = sqlx::query(
            "SELECT 1 FROM attempts WHERE slurm_key = ?
             UNION ALL SELECT 1 FROM jobs j CROSS JOIN attempts a ON a.job_id = j.id CROSS JOIN users u ON u.id = j.user_id
             WHERE slurm_id = ? AND array_index IS ? AND imported AND started_at = ? AND unix_account = ?",
        );
        let charged = charged.bind(&key).bind(seen.key.id).bind(seen.key.task).bind(seen.started_at).bind(&seen.user);
        if charged.fetch_optional(&mut *self.db).await?.is_some() {
            return Ok(());
        }
        let goes_on = queued.is_some_and(|queued| queued.restarts > 0 && queued.job.submitted_at > seen.submitted_at);
        let queued = queued.filter(|queued| queued.job.submitted_at == seen.submitted_at);
        let precedes = goes_on || matches!(state, JobState::Requeued | JobState::NodeFail | JobState::Preempted);
        let follows = queued.map(|queued| queued.restarts > 0);
        let mut job = match identify::find(self.db, seen, Kinship { follows, precedes }).await? {
            Some(job) => job,
            None => {
                let output = queued.map_or_else(|| Output::observed(&seen.directory, ["", ""]), Queued::output);
                identify::add(self.db, self.site, seen, output, self.now).await?
            }
        };
        let Some(started_at) = seen.started_at else {
            // The row of an array's waiting tasks may name some that had left it.
            let waits = queued.is_some_and(|queued| matches!(queued.job.phase(), Phase::Waiting | Phase::Running));
            return if waits || goes_on {
                Ok(())
            } else {
                self.never_ran(&mut job, seen, state, queued, row.ended_at).await
            };
        };
        let (id, late) = (job.job(), job.slurm_submitted_at > Some(seen.submitted_at));
        let (bill, restarts) = if late {
            (self.bill(&job, seen).await?, self.make_room(id, started_at).await?)
        } else {
            if job.ended_at.is_some() {
                self.reopen(&mut job).await?;
            }
            self.run("DELETE FROM attempts WHERE job_id = ? AND ended_at IS NULL", id).await?;
            let bill = self.describe(&mut job, seen, true).await?;
            record::mark_running(self.db, Run { job: id, restarts: job.restarts }, started_at).await?;
            (bill, job.restarts)
        };
        let attempt = self.add_attempt(Run { job: id, restarts }, seen, &bill, key).await?;
        let exited = matches!(state, JobState::Completed | JobState::Failed) && !row.failed_to_start();
        let ended_at = self.charge(attempt, row, &bill, exited.then_some(row.exit_code)).await?;
        match () {
            () if late => Ok(()),
            () if row.is_resize() => {
                self.run("UPDATE jobs SET state = 'PENDING', restarts = restarts + 1 WHERE id = ?", id).await.map(drop)
            }
            () if goes_on || state == JobState::Requeued => self.put_back(&job, ended_at).await,
            () if row.failed_to_start() => record::close(self.db, id, state, Some(UNSTARTED), ended_at).await,
            () => record::close(self.db, id, state, explanation(seen, state, None).as_deref(), ended_at).await,
        }
    }

    /// Returns when the run ended.
    async fn charge(&mut self, attempt: i64, row: &Ended, bill: &Bill, exit_code: Option<i32>) -> Result<i64> {
        let (seconds, outcome) = (row.elapsed_seconds, Outcome { exit_code, ..Outcome::new(row.state(), None) });
        let ended_at = row.ended_at.max(row.job.started_at.unwrap_or(0) + seconds);
        let amounts = [GpuSeconds(row.job.tres.gpus * seconds), bill.rate().of(GpuSeconds(seconds))];
        record::charge(self.db, attempt, &outcome, ended_at, amounts).await.map(|()| ended_at)
    }

    /// Adds a row of imported history to a job. It debits nothing.
    pub async fn recall(&mut self, job: &Known, row: &Ended, key: Option<String>, exit_code: Option<i32>) -> Result {
        let (id, seen, mut ended_at) = (job.job(), &row.job, row.ended_at);
        let is_last = job.ended_at.is_some_and(|at| at <= row.ended_at);
        let update = sqlx::query("UPDATE jobs SET submitted_at = min(submitted_at, ?) WHERE id = ? AND direct");
        update.bind(seen.submitted_at).bind(job.id).execute(&mut *self.db).await?;
        let runs = sqlx::query_scalar("SELECT count(*) FROM attempts WHERE job_id = ?").bind(job.id);
        let mut restarts = runs.fetch_one(&mut *self.db).await?;
        if let Some(started_at) = seen.started_at {
            restarts = if is_last { restarts } else { self.make_room(id, started_at).await? };
            let bill = Bill { allocation: None, ..self.bill(job, seen).await? };
            let attempt = self.add_attempt(Run { job: id, restarts }, seen, &bill, key).await?;
            ended_at = self.charge(attempt, row, &bill, exit_code).await?;
        }
        let update = sqlx::query(
            "UPDATE jobs SET state = ?2, slurm_state = ?3, ended_at = ?4, restarts = ?5, slurm_submitted_at = ?6 WHERE id = ?1 AND ?7",
        );
        let update = update.bind(job.id).bind(word(row.state())).bind(seen.odd_state()).bind(ended_at).bind(restarts);
        update.bind(seen.submitted_at).bind(is_last).execute(&mut *self.db).await?;
        Ok(())
    }

    /// Numbers a job's attempts anew around an earlier one that was missed. Returns that one's number.
    async fn make_room(&mut self, job: JobId, started_at: i64) -> Result<u32> {
        // By way of negative numbers, since no two may be the same at any moment.
        let update = sqlx::query(
            "UPDATE attempts SET restarts = -1 - restarts WHERE job_id = ? AND (started_at > ? OR ended_at IS NULL)",
        );
        update.bind(job.0).bind(started_at).execute(&mut *self.db).await?;
        let earlier =
            sqlx::query_scalar("SELECT count(*) FROM attempts WHERE job_id = ? AND restarts >= 0").bind(job.0);
        let earlier = earlier.fetch_one(&mut *self.db).await?;
        // The job counts, and has waited, with its first run.
        let counted =
            sqlx::query_scalar("SELECT id FROM attempts WHERE job_id = ? AND waited IS NOT NULL AND restarts < 0");
        if let Some(attempt) = counted.bind(job.0).fetch_optional(&mut *self.db).await? {
            totals::count(self.db, attempt..=attempt, -1).await?;
            self.run("UPDATE attempts SET waited = NULL WHERE job_id = ?", job).await?;
            totals::count(self.db, attempt..=attempt, 1).await?;
        }
        self.run("UPDATE attempts SET restarts = -restarts WHERE job_id = ? AND restarts < 0", job).await?;
        self.run("UPDATE jobs SET restarts = restarts + 1 WHERE id = ?", job).await.map(|_| earlier)
    }

    /// A job of the portal's is admitted again, without its extension, and is held in Slurm while it lacks the funds.
    async fn put_back(&mut self, job: &Known, at: i64) -> Result {
        let id = job.job();
        ledger::release_all(self.db, id, at).await?;
        let query = sqlx::query_as(
            "SELECT iif(stop = 'cancel', reason, NULL),
                EXISTS (SELECT 1 FROM requests WHERE state = 'approved' AND kind = 'extension' AND job_id = j.id)
             FROM jobs j WHERE id = ?",
        );
        let (cancelled, extended): (Option<String>, bool) = query.bind(id.0).fetch_one(&mut *self.db).await?;
        if !job.direct {
            requeue::put_back(self.db, id, self.site, self.now).await?;
        } else {
            let sql = "UPDATE jobs SET state = 'PENDING', restarts = restarts + 1, held = 0, stop = NULL, reason = NULL, relimited = 0
                WHERE id = ?";
            self.run(sql, id).await?;
            extension::lapse(self.db, id, self.now).await?;
        }
        let update = sqlx::query(
            "UPDATE jobs SET not_before = iif(hold = 'funds', 0, NULL), slurm_state = NULL, relimited = ?3,
                stop = iif(?1 IS NULL, stop, 'cancel'), reason = coalesce(?1, reason) WHERE id = ?2",
        );
        update.bind(cancelled).bind(id.0).bind(!job.direct && extended).execute(&mut *self.db).await?;
        Ok(())
    }

    /// Neither squeue nor sacct knows of a run. If a record turns up after all, it is charged then.
    pub async fn lost(&mut self, job: JobId) -> Result {
        if self.run("UPDATE jobs SET slurm_state = NULL WHERE id = ? AND ended_at IS NULL", job).await? == 0 {
            return Ok(());
        }
        self.run("DELETE FROM attempts WHERE job_id = ? AND ended_at IS NULL", job).await?;
        let reason = "Cancelled in Slurm, which keeps no record of it.";
        record::close(self.db, job, JobState::Cancelled, Some(reason), self.now).await
    }
}
