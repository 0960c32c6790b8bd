//! The one poller. A round makes four calls at most: sacct for what has ended, sacct for what is missing, squeue and sinfo.
//! Only rows that differ from the last round's reach the database.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use scheduler_bridge::scheduler::Silence;
use scheduler_bridge::site::Site;
use scheduler_bridge::slurm::{Ended, Key, Phase, Queued, Sighting};
use scheduler_bridge::units::JobId;

use super::Link;
use super::mirror::Mirror;
use super::missing::Missing;
use crate::app::App;
use crate::clock::{self, DAY, MINUTE};
use crate::db::{Db, settings};
use crate::error::Result;
use crate::jobs::expiry;

/// Up to this time, all that ended is on record.
pub const READ_UNTIL: &str = "slurm_read_until";
const ANSWERED_AT: &str = "slurm_answered_at";
/// Rows in one transaction.
pub const BATCH: usize = 256;
/// Records reach accounting late. Each round looks this far back, and now and then one looks at all since the last but one such.
const OVERLAP: i64 = 2 * MINUTE;
const SECOND_READING: i64 = 15 * MINUTE;
/// A stub of a record is filled in within seconds. If not, it is taken as it is after this long, which is within the overlap.
pub const STUB_SECONDS: i64 = MINUTE;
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

struct Poller {
    app: App,
    link: Arc<Link>,
    /// Where the next round reads on, where the next second reading begins, and when the last one did.
    cursor: i64,
    reread_from: i64,
    reread_at: i64,
    /// The most seconds that a round reads. It is halved after a failure, in case there was too much.
    span: i64,
    /// When the controller, and its database, last answered.
    answered: [i64; 2],
    saved_at: i64,
    ended: HashSet<Ended>,
    /// Each row as it was written, with its job and whether it was held.
    queued: HashMap<Key, (JobId, Sighting, bool)>,
    missing: Missing,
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
            let since = poller.as_ref().map_or_else(clock::now, |poller: &Poller| poller.answered[1]);
            let cause = "The portal cannot record what Slurm shows. Its log says why.".into();
            link.seen.show_silence(Some(Silence { accounting_only: true, since, cause }));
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
            span: DAY,
            answered: [answered; 2],
            saved_at,
            ended,
            queued,
            missing,
        })
    }

    /// Returns how long squeue took.
    async fn round(&mut self, now: i64) -> Result<Duration> {
        let (began, commands, until) = (Instant::now(), self.link.commands, now.min(self.cursor + self.span));
        // Accounting is read first, so that squeue is the newer of the two.
        let ended = commands.ended_between(self.cursor.min(now) - OVERLAP, until).await;
        self.span = if ended.is_ok() { self.span * 5 / 4 } else { self.span / 2 }.clamp(5 * MINUTE, DAY);
        let found = if ended.is_ok() { self.missing.look_up(&self.link).await } else { Ok(Default::default()) };
        let (found, asked) =
            (found.inspect_err(|cause| tracing::warn!("cannot look jobs up: {cause}")), Instant::now());
        let (queue, took, found) = (commands.queue().await, asked.elapsed(), found.unwrap_or_default());

        if let Ok(ended) = &ended {
            self.record_accounts(ended, &found.ended, queue.as_deref().unwrap_or_default(), now).await?;
            (self.cursor, self.answered[1]) = (until, now);
        }
        let caught_up = queue.is_ok() && ended.is_ok() && until == now;
        if let Ok(queue) = &queue {
            // Without sinfo, no node is said to be free.
            let nodes = commands.nodes().await.inspect_err(|cause| tracing::warn!("cannot read the nodes: {cause}"));
            self.link.seen.show_nodes(nodes.unwrap_or_default());
            let shown = self.record_queue(queue, asked, now).await?;
            self.answered[0] = now;
            self.missing.follow(&self.app, &self.link, &shown, &found, now).await?;
        }
        let healthy = self.link.pulse().healthy.map_or(began, |(first, _)| first);
        self.link.pulse().healthy = caught_up.then_some((healthy, began));
        self.link.seen.show_silence((0..).zip([queue.as_ref().err(), ended.as_ref().err()]).find_map(
            |(part, failure)| {
                Some(Silence { accounting_only: part == 1, since: self.answered[part], cause: failure?.to_string() })
            },
        ));
        self.keep_books(caught_up, now).await?;
        Ok(if queue.is_ok() { took } else { Duration::ZERO })
    }

    async fn record_accounts(&mut self, ended: &[Ended], found: &[Ended], queue: &[Queued], now: i64) -> Result {
        // After an outage, the stubs of old jobs are new too.
        let calm = self.link.pulse().healthy.is_some_and(|(since, _)| since.elapsed().as_secs() as i64 > STUB_SECONDS);
        let is_ripe = |row: &&Ended| !row.is_stub() || (calm && row.ended_at + STUB_SECONDS < now);
        let mut rows =
            Vec::from_iter(ended.iter().filter(|row| !self.ended.contains(row)).chain(found).filter(is_ripe));
        rows.sort_by_key(|row| row.job.submitted_at);
        let queue = queue.iter().filter(|_| !rows.is_empty()).map(|queued| (queued.job.key, queued)).collect();
        record_ended(&self.app.db, &self.app.machine.site, &rows, &queue, now).await?;
        // Those jobs have changed, so their rows of squeue's count anew.
        rows.iter().for_each(|row| drop(self.queued.remove(&row.job.key)));
        self.ended = ended.iter().filter(is_ripe).cloned().collect();
        Ok(())
    }

    /// Returns the jobs that it has.
    async fn record_queue(&mut self, queue: &[Queued], asked: Instant, now: i64) -> Result<HashSet<JobId>> {
        let held = |queued: &Queued| queued.reason.starts_with("JobHeld");
        // After an order that failed, nothing in Slurm has changed, and the database must still be put right.
        let ordered = std::mem::take(&mut self.link.pulse().to_read_anew);
        let (mut before, mut changed, mut jobs) = (std::mem::take(&mut self.queued), Vec::new(), Vec::new());
        for queued in queue {
            let same = |(id, job, was_held): &(JobId, Sighting, bool)| {
                *job == queued.job && *was_held == held(queued) && !ordered.contains(id)
            };
            match before.remove(&queued.job.key).filter(same) {
                Some(known) => {
                    jobs.push((known.0, true, queued));
                    self.queued.insert(queued.job.key, known);
                }
                None => changed.push(queued),
            }
        }
        changed.sort_by_key(|queued| (queued.job.submitted_at, queued.job.key));
        for rows in changed.chunks(BATCH) {
            let (mut tx, first) = (self.app.db.write().await?, jobs.len());
            let newest = self.link.pulse().ordered < Some(asked);
            for queued in rows {
                let job = Mirror { db: &mut tx, site: &self.app.machine.site, now }.queued(queued, newest).await?;
                jobs.extend(job.map(|(job, current)| (job, current, *queued)));
            }
            tx.commit().await?;
            let settled = jobs[first..].iter().filter(|(_, current, _)| *current && newest);
            self.queued
                .extend(settled.map(|(job, _, queued)| (queued.job.key, (*job, queued.job.clone(), held(queued)))));
        }
        let of = |phases: &'static [Phase]| jobs.iter().filter(|(.., queued)| phases.contains(&queued.job.phase()));
        self.link.seen.show_waiting(of(&[Phase::Waiting]).map(|(job, _, queued)| (*job, *queued)).collect());
        let live = of(&[Phase::Waiting, Phase::Running]).map(|(job, current, _)| (*job, *current)).collect();
        let mut pulse = self.link.pulse();
        (pulse.polled, pulse.live) = (Some(asked), live);
        Ok(jobs.iter().map(|(job, ..)| *job).collect())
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
