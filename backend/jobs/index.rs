//! The index by which ended jobs are found. Each filter that a job passes is a word, so any mix of filters is one query
//! that reads little more than what it returns. A job's row number there is its [`PLACE`].

use chrono::NaiveDate;
use chrono_tz::Tz;
use serde::Deserialize;
use sqlx::{AssertSqlSafe, Connection as _};

use super::search::FAILED;
use crate::clock;
use crate::db::{Connection, Db, gathered};
use crate::error::Result;
use crate::usage::totals;

/// The order of lists, for the job `j`: the quarter-hour of its submission, and then its id. Days begin at a quarter-hour.
pub const PLACE: &str = "((j.submitted_at / 900) << 30 | j.id)";
pub const ID_IN_PLACE: i64 = (1 << 30) - 1;
pub const EVERY_JOB: &str = "a";
/// Stands among the states.
pub const ANY_RUN_FAILED: &str = "ANY_RUN_FAILED";
const BATCH: i64 = 1000;
/// A longer prefix is looked for among the names that begin with this much of it.
const NAME_BYTES: usize = 48;

pub fn first_place_at(time: i64) -> i64 {
    (time / 900) << 30
}

/// Of the job `j`.
pub fn any_run_failed() -> String {
    format!("EXISTS (SELECT 1 FROM attempts WHERE job_id = j.id AND state IN ({FAILED}))")
}

/// Of each beginning of the text. It is FNV-1a, which stays as it is since the words are stored.
fn hashes(text: &str) -> impl Iterator<Item = u64> {
    text.bytes().take(NAME_BYTES).scan(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
        *hash = (*hash ^ u64::from(byte.to_ascii_lowercase())).wrapping_mul(0x100_0000_01b3);
        Some(*hash & 0xff_ffff_ffff)
    })
}

pub enum Word<'a> {
    User(u32),
    Project(u32),
    State(&'a str),
    /// Any of a GPU type, a partition and a QoS. They are one word, since common ones may never go together.
    Kind([Option<&'a str>; 3]),
    NameStart(&'a str),
    /// It was submitted before this day, and had not ended when that began.
    Into(NaiveDate),
}

impl std::fmt::Display for Word<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let hash = |text| hashes(text).last().unwrap_or(0);
        match *self {
            Self::User(id) => write!(out, "u{id}"),
            Self::Project(id) => write!(out, "p{id}"),
            Self::State(state) => write!(out, "s{:x}", hash(state)),
            Self::Kind(names) => {
                let parts = names.map(|name| name.map_or(1, hash));
                write!(out, "k{:x}", parts.into_iter().fold(0, |all, part| (all * 1021 + part) & 0xff_ffff_ffff))
            }
            Self::NameStart(start) => write!(out, "n{:x}", hash(start)),
            Self::Into(day) => write!(out, "d{}", day.to_epoch_days()),
        }
    }
}

#[derive(Deserialize)]
struct Entry {
    place: i64,
    user: u32,
    project: u32,
    state: String,
    name: String,
    submitted_at: i64,
    ended_at: i64,
    any_run_failed: u8,
    /// Of each attempt or, with none, as it was asked for.
    kinds: Vec<[Option<String>; 3]>,
}

impl Entry {
    fn words(&self, zone: Tz) -> String {
        let kinds = self.kinds.iter().flat_map(|names| {
            let [types, partition, qos] = names.each_ref().map(|name| name.as_deref().unwrap_or_default());
            let some_of = |names: [_; 3]| {
                (1..8).map(move |set| Word::Kind([0, 1, 2].map(|at| (set >> at & 1 > 0).then_some(names[at]))))
            };
            types.split('+').flat_map(move |gpu_type| some_of([gpu_type, partition, qos]))
        });
        let starts =
            (1..=self.name.len().min(NAME_BYTES + 3)).filter_map(|end| self.name.get(..end)).map(Word::NameStart);
        let last = clock::day_of(self.ended_at, zone);
        let days =
            clock::day_of(self.submitted_at, zone).iter_days().skip(1).take_while(|day| *day <= last).map(Word::Into);
        let own = [Word::User(self.user), Word::Project(self.project), Word::State(&self.state)];
        own.into_iter()
            .chain((self.any_run_failed > 0).then_some(Word::State(ANY_RUN_FAILED)))
            .chain(kinds)
            .chain(starts)
            .chain(days)
            .fold(EVERY_JOB.into(), |mut words: String, word| {
                let _ = std::fmt::Write::write_fmt(&mut words, format_args!(" {word}"));
                words
            })
    }
}

/// The kinds of the job `j`, as rows.
pub const KINDS: &str = "SELECT gpu_type, partition_name, qos FROM attempts WHERE job_id = j.id
    UNION ALL SELECT j.gpu_type, NULL, j.qos WHERE NOT EXISTS (SELECT 1 FROM attempts WHERE job_id = j.id)";

/// The next jobs that wait for it, as JSON pairs of place and words, and the first and last of their rows.
async fn prepare(db: &mut Connection) -> Result<Option<(String, [i64; 2])>> {
    let bounds =
        sqlx::query_as("SELECT min(id), max(id) FROM (SELECT id FROM jobs_to_index ORDER BY id LIMIT ?)").bind(BATCH);
    let (Some(first), Some(last)) = bounds.fetch_one(&mut *db).await? else { return Ok(None) };
    let failed = any_run_failed();
    let query = sqlx::query(AssertSqlSafe(format!(
        "SELECT json_group_array(json_array({PLACE}, user_id, project_id, state, name, submitted_at, ended_at, {failed},
            (SELECT jsonb_group_array(json_array(gpu_type, partition_name, qos)) FROM ({KINDS}))))
         FROM jobs j WHERE id IN (SELECT job_id FROM jobs_to_index WHERE id <= ?) AND ended_at IS NOT NULL"
    )));
    let (mut entries, zone): (Vec<Entry>, _) = (gathered(db, query.bind(last)).await?, totals::zone(db).await?);
    // The index writes a piece to the disk whenever a row comes out of order.
    entries.sort_by_key(|entry| entry.place);
    let rows = Vec::from_iter(entries.iter().map(|entry| (entry.place, entry.words(zone))));
    Ok(Some((serde_json::to_string(&rows)?, [first, last])))
}

/// It does nothing if another has taken those rows meanwhile.
async fn store(db: &mut Connection, (rows, [first, last]): (String, [i64; 2])) -> Result {
    let query = sqlx::query(
        "INSERT INTO job_words (rowid, words) SELECT value ->> 0, value ->> 1 FROM jsonb_each(?1)
         WHERE (SELECT min(id) FROM jobs_to_index) = ?2;
         DELETE FROM jobs_to_index WHERE id <= ?3 AND (SELECT min(id) FROM jobs_to_index) = ?2",
    );
    query.bind(rows).bind(first).bind(last).execute(db).await?;
    Ok(())
}

/// Whether a whole batch waits.
pub async fn is_behind(db: &Db) -> Result<bool> {
    let query = sqlx::query("SELECT 1 FROM jobs_to_index LIMIT 1 OFFSET ?").bind(BATCH);
    Ok(query.fetch_optional(&mut *db.read().await?).await?.is_some())
}

/// Enters some of the jobs that wait for it, and returns whether there were any.
pub async fn extend(db: &Db) -> Result<bool> {
    let Some(batch) = prepare(&mut *db.read().await?.begin().await?).await? else { return Ok(false) };
    let (_turn, mut tx) = (db.bulk_turn().await, db.write().await?);
    store(&mut tx, batch).await?;
    tx.commit().await.map(|()| true)
}

pub async fn rebuild(db: &mut Connection) -> Result {
    let anew = "INSERT INTO job_words (job_words) VALUES ('delete-all'); DELETE FROM jobs_to_index;
        INSERT INTO jobs_to_index (job_id) SELECT id FROM jobs WHERE ended_at IS NOT NULL";
    sqlx::raw_sql(anew).execute(&mut *db).await?;
    while let Some(batch) = prepare(db).await? {
        store(db, batch).await?;
    }
    Ok(())
}
