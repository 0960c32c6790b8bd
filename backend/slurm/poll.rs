//! The one poller. A round makes four calls at most: sacct for what has ended, sacct for what is missing, squeue and sinfo.
//! Only rows that differ from the last round's reach the database.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use scheduler_bridge::scheduler::Silence;
use scheduler_bridge::site::Site;
use scheduler_bridge::slurm::{Ended, Failure, Key, Phase, Queued, Sighting};
use scheduler_bridge::units::JobId;

use super::Link;
use super::mirror::Mirror;
use crate::app::App;
use crate::clock::{self, DAY, MINUTE};
use crate::db::{Db, settings};
use crate::error::Result;
use crate::jobs::expiry;

/// Up to this time, all that ended is on record.
pub const READ_UNTIL: &str = "slurm_read_until";
const ANSWERED_AT: &str = "slurm_answered_at";
/// Rows in one transaction.
const BATCH: usize = 256;
/// Records reach accounting late. Each round looks this far back, and now and then one looks at all since the last but one such.
const OVERLAP: i64 = 2 * MINUTE;
const SECOND_READING: i64 = 15 * MINUTE;
/// A stub of a record is filled in within seconds. If not, it is taken as it is after this long, which is within the overlap.
pub const STUB_SECONDS: i64 = MINUTE;
const MOST_LOOKED_UP: usize = 100;
/// A job is given up once Slurm has answered for this long without a trace of it: one that was seen waiting, and any other.
const GIVE_UP: [Duration; 2] = [Duration::from_secs(30), Duration::from_secs(600)];
/// Between rounds, the controller rests at least this many times as long as squeue took.
const REST: u32 = 5;

/// `queue` is what squeue shows.
pub async fn record_ended(db: &Db, site: &Site, rows: &[&Ended], queue: &HashMap<Key, &Queued>, now: i64) -> Result {
    for rows in rows.chunks(BATCH) {
        let mut tx = db.write().await?;
        for row in rows {
            Mirror { db: &mut tx, site, now }.ended(row, queue.get(&row.job.key).copied()).await?;
        }
        tx.commit().await?;
    }
    Ok(())
}

/// A job that the database has as waiting or running, and squeue has not.
struct Missing {
    since: Instant,
    looked_up: Option<Instant>,
}

struct Poller {
    app: App,
    link: Arc<Link>,
    /// Where the next round reads on, where the next second reading begins, and when the last one did.
    cursor: i64,
    reread_from: i64,
    reread_at: i64,
    /// When the controller, and its database, last answered.
    answered: [i64; 2],
    saved_at: i64,
    ended: HashSet<Ended>,
    /// Each row as it was written, with its job and whether it was held.
    queued: HashMap<Key, (JobId, Sighting, bool)>,
    missing: HashMap<(i64, JobId), Missing>,
}

pub async fn run(app: App, link: Arc<Link>) {
    let mut poller = None;
    loop {
        let round = async {
            let poller = match &mut poller {
                Some(poller) => poller,
                None => poller.insert(Poller::resume(&app, &link, clock::now()).await?),
            };
            poller.round(clock::now()).await
        };
        let took = round.await.unwrap_or_else(|error| {
            tracing::error!("cannot record what Slurm shows, trying again: {error:#}");
            Duration::ZERO
        });
        tokio::time::sleep(link.period.max(REST * took)).await;
    }
}

impl Poller {
    async fn resume(app: &App, link: &Arc<Link>, now: i64) -> Result<Self> {
        let mut db = app.db.read().await?;
        let number = |text: Option<String>| text.and_then(|text| text.parse().ok()).unwrap_or(now);
        let (cursor, answered) =
            (number(settings::get(&mut db, READ_UNTIL).await?), number(settings::get(&mut db, ANSWERED_AT).await?));
        let (app, link, (saved_at, ended, queued, missing)) = (app.clone(), link.clone(), Default::default());
        Ok(Self {
            app,
            link,
            cursor,
            reread_from: cursor,
            reread_at: now,
            answered: [answered; 2],
            saved_at,
            ended,
            queued,
            missing,
        })
    }

    /// Returns how long squeue took.
    async fn round(&mut self, now: i64) -> Result<Duration> {
        let (began, commands, until) = (Instant::now(), self.link.commands, now.min(self.cursor + DAY));
        let mut ids = Vec::from_iter(self.missing.iter().map(|((id, _), missing)| (missing.looked_up, *id)));
        ids.sort_unstable();
        ids.dedup();
        let ids = BTreeSet::from_iter(ids.into_iter().take(MOST_LOOKED_UP).map(|(_, id)| id));
        // Accounting is read first, so that squeue is the newer of the two.
        let accounts = async {
            let mut ended = commands.ended_between(self.cursor.min(now) - OVERLAP, until).await?;
            let mut found = commands.look_up(&ids).await?;
            // After an outage, the stubs of old jobs are new too.
            let calm =
                self.link.pulse().healthy.is_some_and(|(since, _)| since.elapsed().as_secs() as i64 > STUB_SECONDS);
            for rows in [&mut ended, &mut found.0] {
                rows.retain(|row| !row.is_stub() || (calm && row.ended_at + STUB_SECONDS < now));
            }
            Ok::<_, Failure>((ended, found))
        };
        let (accounts, asked) = (accounts.await, Instant::now());
        let (queue, took) = (commands.queue().await, asked.elapsed());
        let nodes = if queue.is_ok() { commands.nodes().await } else { Ok(Vec::new()) };

        let by_key: HashMap<_, _> = queue.iter().flatten().map(|queued| (queued.job.key, queued)).collect();
        if let Ok((ended, (found, _))) = &accounts {
            let mut rows = Vec::from_iter(ended.iter().filter(|row| !self.ended.contains(row)).chain(found));
            rows.sort_by_key(|row| row.job.submitted_at);
            record_ended(&self.app.db, &self.app.machine.site, &rows, &by_key, now).await?;
            // Those jobs have changed, so their rows of squeue's count anew.
            rows.iter().for_each(|row| drop(self.queued.remove(&row.job.key)));
            (self.ended, self.cursor, self.answered[1]) = (ended.iter().cloned().collect(), until, now);
        }
        if let Ok(queue) = &queue {
            self.record_queue(queue, asked, now).await?;
            self.answered[0] = now;
        }
        let whole = queue.is_ok() && accounts.is_ok();
        let healthy = self.link.pulse().healthy.map_or(began, |(first, _)| first);
        self.link.pulse().healthy = (whole && until == now).then_some((healthy, began));
        if let (Ok(_), Ok((_, (_, running)))) = (&queue, &accounts) {
            self.follow_missing(&by_key, &ids, running, began, now).await?;
        }
        let failures = [queue.as_ref().err().or(nodes.as_ref().err()), accounts.as_ref().err()];
        let silence = (0..).zip(failures).find_map(|(part, failure)| {
            Some(Silence { accounting_only: part == 1, since: self.answered[part], cause: failure?.to_string() })
        });
        self.link.seen.show_silence(silence);
        nodes.into_iter().filter(|_| queue.is_ok()).for_each(|nodes| self.link.seen.show_nodes(nodes));
        self.keep_books(whole && until == now, now).await?;
        Ok(if queue.is_ok() { took } else { Duration::ZERO })
    }

    async fn record_queue(&mut self, queue: &[Queued], asked: Instant, now: i64) -> Result {
        let held = |queued: &Queued| queued.reason.starts_with("JobHeld");
        // After an order that failed, nothing in Slurm has changed, and the database must still be put right.
        let (ordered, mut before) =
            (std::mem::take(&mut self.link.pulse().to_read_anew), std::mem::take(&mut self.queued));
        before.retain(|_, (job, ..)| !ordered.contains(job));
        let mut changed = Vec::new();
        for queued in queue {
            match before
                .remove(&queued.job.key)
                .filter(|(_, job, was_held)| *job == queued.job && *was_held == held(queued))
            {
                Some(same) => drop(self.queued.insert(queued.job.key, same)),
                None => changed.push(queued),
            }
        }
        changed.sort_by_key(|queued| (queued.job.submitted_at, queued.job.key));
        for rows in changed.chunks(BATCH) {
            let (mut tx, mut written) = (self.app.db.write().await?, Vec::new());
            let newest = self.link.pulse().ordered < Some(asked);
            for queued in rows {
                let job = Mirror { db: &mut tx, site: &self.app.machine.site, now }.queued(queued, newest).await?;
                written.extend(job.map(|job| (queued.job.key, (job, queued.job.clone(), held(queued)))));
            }
            tx.commit().await?;
            if !newest {
                self.link.pulse().to_read_anew.extend(written.iter().map(|(_, (job, ..))| *job));
            }
            self.queued.extend(written);
        }
        let jobs = queue.iter().filter_map(|queued| Some((self.queued.get(&queued.job.key)?.0, queued)));
        let current = jobs.clone().filter(|(_, queued)| matches!(queued.job.phase(), Phase::Waiting | Phase::Running));
        self.link.seen.show_waiting(jobs.filter(|(_, queued)| queued.job.phase() == Phase::Waiting).collect());
        let mut pulse = self.link.pulse();
        (pulse.polled, pulse.current) = (Some(asked), current.map(|(job, _)| job).collect());
        Ok(())
    }

    /// A job that squeue lacks is looked up, and never assumed to have ended. `running` are those that sacct says are.
    async fn follow_missing(
        &mut self,
        queue: &HashMap<Key, &Queued>,
        looked_up: &BTreeSet<i64>,
        running: &[i64],
        began: Instant,
        now: i64,
    ) -> Result {
        let query = sqlx::query_scalar::<_, String>(
            "SELECT json_group_array(json_array(id, slurm_id, array_index, iif(state = 'RUNNING', slurm_raw_id, NULL),
                CASE WHEN state = 'RUNNING' THEN 1 WHEN stop IS NOT NULL THEN NULL ELSE slurm_submitted_at IS NULL END))
             FROM jobs WHERE state IN ('PENDING', 'RUNNING') AND +slurm_id IS NOT NULL",
        );
        type Active = (JobId, i64, Option<u32>, Option<i64>, Option<usize>);
        let active: Vec<Active> = serde_json::from_str(&query.fetch_one(&mut *self.app.db.read().await?).await?)?;
        let (current, mut before, mut lost) =
            (self.link.pulse().current.clone(), std::mem::take(&mut self.missing), Vec::new());
        for (job, id, task, raw, patience) in active.into_iter().filter(|active| !current.contains(&active.0)) {
            let was = before.remove(&(id, job));
            let asked = was.is_some() && looked_up.contains(&id);
            let mut missing = was.unwrap_or(Missing { since: began, looked_up: None });
            missing.looked_up = if asked { Some(began) } else { missing.looked_up };
            // Its id may have gone to another job.
            let shown = queue.contains_key(&Key { id, task })
                && self.queued.get(&Key { id, task }).is_none_or(|known| known.0 == job);
            let overdue = self.link.answered_for(missing.since) > patience.map_or(Duration::ZERO, |kind| GIVE_UP[kind]);
            if asked && overdue && !shown && raw.is_none_or(|raw| !running.contains(&raw)) {
                lost.push(job);
            }
            self.missing.insert((id, job), missing);
        }
        for jobs in lost.chunks(BATCH) {
            let mut tx = self.app.db.write().await?;
            for job in jobs {
                Mirror { db: &mut tx, site: &self.app.machine.site, now }.lost(*job).await?;
            }
            tx.commit().await?;
        }
        Ok(())
    }

    async fn keep_books(&mut self, caught_up: bool, now: i64) -> Result {
        let expired =
            sqlx::query("SELECT 1 FROM allocations WHERE ends_at > ? AND ends_at <= ?").bind(self.saved_at).bind(now);
        if now < self.saved_at + MINUTE && expired.fetch_optional(&mut *self.app.db.read().await?).await?.is_none() {
            return Ok(());
        }
        let mut tx = self.app.db.write().await?;
        expiry::sweep(&mut tx, now).await?;
        settings::set(&mut tx, ANSWERED_AT, &self.answered[0].min(self.answered[1]).to_string()).await?;
        if caught_up || self.saved_at == 0 {
            settings::set(&mut tx, READ_UNTIL, &self.reread_from.to_string()).await?;
        }
        tx.commit().await?;
        self.saved_at = now;
        if caught_up && now >= self.reread_at + SECOND_READING {
            (self.cursor, self.reread_from, self.reread_at) = (self.reread_from, self.reread_at, now);
        }
        Ok(())
    }
}
