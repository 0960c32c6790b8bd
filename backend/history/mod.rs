//! Jobs that had ended before the portal heard of them. They are counted, and debit no allocation.

pub mod shift;
mod spool;
pub mod store;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use scheduler_bridge::scheduler::JobState;
use scheduler_bridge::site::Site;
use scheduler_bridge::slurm::export::Record;
use scheduler_bridge::units::grouped;
use serde_json::json;
pub use spool::Spool;
use store::Past;

use crate::accounts::{Actor, UserId, imported};
use crate::db::{Connection, Db, gathered, settings};
use crate::error::Result;
use crate::jobs::index;
use crate::projects::{ProjectId, manage};
use crate::slurm::{self, Kinship, Known, Mirror};
use crate::usage::totals;

/// How long a batch should keep the writer, and the fewest and most rows that it has.
const TURN: Duration = Duration::from_millis(25);
const BATCH: [usize; 2] = [50, 2000];
/// Rows between two folds of the totals.
const FOLD: usize = 8000;

/// A job on record that has a row's id and user, with the start, the end and the key of each of its runs.
type Candidate = (usize, Known, Vec<(i64, Option<i64>, Option<String>)>);

#[derive(Default)]
struct Tally {
    jobs: u64,
    runs: u64,
    known: u64,
    overlapping: u64,
    /// Left to the poller, which debits them.
    recent: u64,
}

pub struct Import<'a> {
    db: &'a Db,
    site: &'a Site,
    now: i64,
    /// Users and projects, before it.
    before: (u64, u64),
    polled_from: i64,
    batch: usize,
    unfolded: usize,
    users: HashMap<String, UserId>,
    projects: HashMap<String, ProjectId>,
    tally: Tally,
}

async fn counts(db: &mut Connection) -> Result<(u64, u64)> {
    Ok(sqlx::query_as("SELECT (SELECT count(*) FROM users), (SELECT count(*) FROM projects)").fetch_one(db).await?)
}

enum Verdict<'a> {
    Known,
    Overlaps,
    New,
    /// It is another run of this job.
    Further(&'a Known),
}

fn judge<'a>(Record { row, unsure, .. }: &Record, candidates: &'a [Candidate]) -> Verdict<'a> {
    let is_ours = |key: &Option<String>| {
        let cluster = key.as_deref().and_then(|key| key.rsplitn(4, ' ').nth(3)).unwrap_or_default();
        cluster.is_empty() || row.cluster.is_empty() || cluster.eq_ignore_ascii_case(&row.cluster)
    };
    let ours = candidates.iter().filter(|(.., runs)| runs.iter().all(|run| is_ours(&run.2)));
    let is_this =
        |start: i64| row.job.started_at.is_some_and(|own| own == start || (*unsure && own.abs_diff(start) == 3600));
    if ours.clone().any(|(.., runs)| runs.iter().any(|run| is_this(run.0))) {
        return Verdict::Known;
    }
    // As when `sacct --truncate` has cut it. No job runs twice at once.
    let overlaps = |(start, end, _): &(i64, Option<i64>, _)| {
        row.job.started_at.is_some_and(|own| Some(own) < *end && *start < row.ended_at)
    };
    if !unsure && ours.clone().any(|(.., runs)| runs.iter().any(overlaps)) {
        return Verdict::Overlaps;
    }
    let precedes = matches!(row.state(), JobState::Requeued | JobState::NodeFail | JobState::Preempted);
    let rated = ours.filter_map(|(_, job, runs)| {
        let same_end =
            row.job.started_at.is_none() && job.ended_at == Some(row.ended_at) && job.restarts as usize == runs.len();
        Some((if same_end { 0 } else { job.likeness(&row.job, Kinship { follows: None, precedes })? }, same_end, job))
    });
    match rated.min_by_key(|rated| rated.0) {
        None => Verdict::New,
        Some((_, true, _)) => Verdict::Known,
        // The poller has the present run of a job that goes on.
        Some((.., job)) if job.ended_at.is_none() && job.slurm_submitted_at <= Some(row.job.submitted_at) => {
            Verdict::Known
        }
        Some((.., job)) if row.job.started_at.is_none() && job.slurm_submitted_at >= Some(row.job.submitted_at) => {
            Verdict::Known
        }
        Some((.., job)) => Verdict::Further(job),
    }
}

impl<'a> Import<'a> {
    pub async fn begin(db: &'a Db, actor: &Actor, site: &'a Site, now: i64) -> Result<Self> {
        actor.require_admin()?;
        let mut reader = db.read().await?;
        let polled_from = settings::get(&mut reader, slurm::READ_UNTIL).await?.and_then(|at| at.parse().ok());
        let (before, (users, projects, tally)) = (counts(&mut reader).await?, Default::default());
        Ok(Self {
            db,
            site,
            now,
            before,
            polled_from: polled_from.unwrap_or(i64::MAX),
            batch: BATCH[0],
            unfolded: 0,
            users,
            projects,
            tally,
        })
    }

    async fn owners(&mut self, db: &mut Connection, Record { row, .. }: &Record) -> Result<(UserId, ProjectId)> {
        let (user, account) = (&row.job.user, &row.job.account);
        if !self.users.contains_key(user) {
            self.users.insert(user.clone(), imported::holder(db, user, self.now).await?);
        }
        if !self.projects.contains_key(account) {
            self.projects.insert(account.clone(), manage::of_account(db, account, self.now).await?);
        }
        Ok((self.users[user], self.projects[account]))
    }

    /// No two of the records have the same id, or the same key.
    async fn enter(&mut self, db: &mut Connection, records: &[&Record]) -> Result {
        let mut owners = Vec::new();
        for record in records {
            owners.push(self.owners(db, record).await?);
        }
        let wanted = records
            .iter()
            .zip(&owners)
            .map(|(record, owner)| (record.row.job.key.id, record.row.job.key.task, owner.0, store::key(record)));
        let query = sqlx::query(
            "WITH wanted AS MATERIALIZED (SELECT key, value ->> 0 AS id, value ->> 1 AS task, value ->> 2 AS user, value ->> 3 AS run
                FROM jsonb_each(?))
             SELECT json_array(
                (SELECT jsonb_group_array(key) FROM wanted CROSS JOIN attempts ON slurm_key = run),
                (SELECT jsonb_group_array(json_array(key,
                    json_array(j.id, submission_id, project_id, allocation_id, state, restarts, held, submitted_at, slurm_submitted_at,
                        ended_at, json(iif(direct, 'true', 'false')), json('true')),
                    (SELECT jsonb_group_array(json_array(started_at, ended_at, slurm_key)) FROM attempts WHERE job_id = j.id)))
                 FROM wanted CROSS JOIN jobs j ON slurm_id = wanted.id AND array_index IS task AND +user_id = user))",
        );
        let (charged, candidates): (HashSet<usize>, Vec<Candidate>) =
            gathered(db, query.bind(serde_json::to_string(&Vec::from_iter(wanted))?)).await?;
        let mut by_row = BTreeMap::<_, Vec<_>>::new();
        candidates.into_iter().for_each(|candidate| by_row.entry(candidate.0).or_default().push(candidate));
        let mut new = Vec::new();
        for (index, (record, (user, project))) in records.iter().zip(owners).enumerate() {
            match judge(record, by_row.get(&index).map_or(&[], Vec::as_slice)) {
                Verdict::Known => self.tally.known += 1,
                Verdict::Overlaps => self.tally.overlapping += 1,
                _ if charged.contains(&index) => self.tally.known += 1,
                Verdict::New => {
                    let cards = record.row.job.tres.cards(&record.row.job.nodes, self.site, &BTreeMap::new());
                    new.push(Past { record, user, project, cards, invented: None });
                }
                Verdict::Further(job) => {
                    let exit_code = store::exit_code(record);
                    Mirror { db, site: self.site, now: self.now }
                        .recall(job, &record.row, store::key(record), exit_code)
                        .await?;
                    self.tally.runs += 1;
                }
            }
        }
        self.tally.jobs += new.len() as u64;
        store::insert(db, &new, self.site).await
    }

    async fn commit(&mut self, records: &[Record]) -> Result {
        let (turn, mut tx, began) = (self.db.bulk_turn().await, self.db.write().await?, Instant::now());
        // An admin may have linked one of them since the last batch, which ends the imported user.
        let gone =
            sqlx::query("SELECT json_group_array(value) FROM json_each(?) WHERE value NOT IN (SELECT id FROM users)");
        let used = Vec::from_iter(records.iter().filter_map(|record| self.users.get(&record.row.job.user)));
        let gone: Vec<UserId> = gathered(&mut tx, gone.bind(serde_json::to_string(&used)?)).await?;
        self.users.retain(|_, user| !gone.contains(user));
        let mut left = Vec::from_iter(records.iter().filter(|record| record.row.ended_at <= self.polled_from));
        self.tally.recent += (records.len() - left.len()) as u64;
        while !left.is_empty() {
            let (mut ids, mut keys, now) = (HashSet::default(), HashSet::default(), std::mem::take(&mut left));
            let is_first = |record: &&Record| {
                ids.insert(record.row.job.key) & store::key(record).is_none_or(|key| keys.insert(key))
            };
            let first: Vec<_>;
            (first, left) = now.into_iter().partition(is_first);
            self.enter(&mut tx, &first).await?;
        }
        tx.commit().await?;
        drop(turn);
        let fitting = (records.len() as f64 * TURN.div_duration_f64(began.elapsed())) as usize;
        self.batch = ((3 * self.batch + fitting) / 4).clamp(BATCH[0], BATCH[1]);
        Ok(())
    }

    /// In short transactions, between which others write.
    pub async fn add(&mut self, mut records: &[Record]) -> Result {
        while let Some(batch) = records.split_off(..self.batch.min(records.len())).filter(|batch| !batch.is_empty()) {
            let (db, fold) = (self.db, self.unfolded >= FOLD);
            self.unfolded = batch.len() + if fold { 0 } else { self.unfolded };
            // These two read and work while the batch is written.
            let follow = async {
                while index::is_behind(db).await? && index::extend(db).await? {}
                while fold && totals::fold(db).await? {}
                Ok(())
            };
            let (written, followed) = tokio::join!(self.commit(batch), follow);
            written.and(followed)?;
        }
        Ok(())
    }

    /// Returns what it has done, in words.
    pub async fn finish(self, actor: &Actor, file: &str) -> Result<String> {
        totals::catch_up(self.db).await?;
        let (Tally { jobs, runs, known, overlapping, recent }, mut tx) = (self.tally, self.db.write().await?);
        let after = counts(&mut tx).await?;
        let [users, projects] = [after.0.saturating_sub(self.before.0), after.1.saturating_sub(self.before.1)];
        if jobs + runs > 0 {
            let counts = json!({ "jobs": jobs, "further_runs": runs, "users": users, "projects": projects });
            actor.at(self.now).did(&mut tx, "job.imported", file, counts).await?;
        }
        tx.commit().await?;
        let notes = [
            ("Passed over, since the job has another run on record at that time", overlapping),
            ("Left for the portal to read from Slurm", recent),
        ];
        let notes = String::from_iter(
            notes.iter().filter(|note| note.1 > 0).map(|(what, count)| format!(" {what}: {}.", grouped(*count))),
        );
        let [jobs, runs, users, projects, known] = [jobs, runs, users, projects, known].map(grouped);
        let new = format!("New: jobs {jobs}, further runs {runs}, users {users}, projects {projects}.");
        Ok(format!("{new} On record already: {known}.{notes}"))
    }
}
