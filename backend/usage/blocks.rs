//! How totals are stored. A block has the sums of one day or month, at one level of detail, so that a report reads
//! thousands of rows where a table of sums would have millions.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{Datelike, NaiveDate};
use chrono_tz::Tz;
use foldhash::HashMap;
use frontend::data::Amounts;
use futures_util::TryStreamExt;
use sqlx::{QueryBuilder, Row};

use super::cells::{pack, unpack};
use super::split::{Key, Kinds, Use};
use crate::db::{Connection, settings};
use crate::error::Result;

pub const KINDS_SETTING: &str = "totals_kinds";
/// Blocks in one statement.
const BATCH: usize = 64;
const MOST_BLOCKS: usize = 4000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Detail {
    Kinds,
    Projects,
    /// Each project has blocks of its own.
    Users,
}

/// A day, or a month.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
pub struct Span(pub i32);

impl Span {
    pub fn day(day: NaiveDate) -> Self {
        Self(day.to_epoch_days())
    }

    pub fn month(day: NaiveDate) -> Self {
        Self(day.day0() as i32 - day.to_epoch_days())
    }
}

impl std::fmt::Display for Span {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let day = NaiveDate::from_epoch_days(self.0.abs()).unwrap_or_default();
        day.format(if self.0 < 0 { "%Y-%m" } else { "%F" }).fmt(out)
    }
}

/// A block's detail, span and project.
pub type Place = (u8, i32, u32);

/// Where a day's use is summed, and under which key.
pub fn places(day: NaiveDate, key: Key) -> impl Iterator<Item = (Place, Key)> {
    let levels = [
        (Detail::Kinds, 0, Key { project: 0, user: 0, ..key }),
        (Detail::Projects, 0, Key { user: 0, ..key }),
        (Detail::Users, key.project, key),
    ];
    let spans = [Span::day(day), Span::month(day)];
    levels.into_iter().flat_map(move |(detail, project, key)| spans.map(|span| ((detail as u8, span.0, project), key)))
}

/// What is to be added to the blocks.
pub struct Change {
    kinds: Kinds,
    cells: BTreeMap<Place, HashMap<Key, Amounts>>,
}

/// Whole blocks, each with its `charged` and `debited`, that take the place of the stored ones.
pub struct Packed {
    kinds: Kinds,
    blocks: Vec<(Place, [i64; 2], Vec<u8>)>,
    users: BTreeSet<(u32, u32)>,
}

pub async fn kinds(db: &mut Connection) -> Result<Kinds> {
    Kinds::stored(settings::get(db, KINDS_SETTING).await?)
}

impl Change {
    pub async fn new(db: &mut Connection) -> Result<Self> {
        Ok(Self { kinds: kinds(db).await?, cells: BTreeMap::new() })
    }

    pub fn add(&mut self, attempt: &Use, sign: i64, zone: Tz) {
        attempt.split(&mut self.kinds, zone, 0, |day, key, amounts| {
            for (place, key) in places(day, key) {
                self.cells.entry(place).or_default().entry(key).or_default().add(&amounts, sign);
            }
        });
    }

    /// Long jobs, or a thin history, touch many blocks with few attempts.
    pub fn is_large(&self) -> bool {
        self.cells.len() > MOST_BLOCKS
    }

    pub fn add_cell(&mut self, place: Place, key: Key, amounts: &Amounts, sign: i64) {
        self.cells.entry(place).or_default().entry(key).or_default().add(amounts, sign);
    }

    /// Reads, and writes nothing.
    pub async fn pack(mut self, db: &mut Connection) -> Result<Packed> {
        let users = self.cells.values().flat_map(HashMap::keys).filter(|key| key.user > 0);
        let (users, mut blocks) = (users.map(|key| (key.user, key.project)).collect(), Vec::new());
        let query = sqlx::query(
            "SELECT detail, span, project_id, cells FROM json_each(?) CROSS JOIN usage_blocks INDEXED BY usage_blocks_by_span
             WHERE (detail, span, project_id) = (value ->> 0, value ->> 1, value ->> 2)",
        );
        let mut stored = query.bind(serde_json::to_string(&Vec::from_iter(self.cells.keys()))?).fetch(db);
        while let Some(row) = stored.try_next().await? {
            let place = (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?);
            blocks.push(merge(&self.kinds, place, row.try_get(3)?, self.cells.remove(&place).unwrap_or_default())?);
        }
        for (place, cells) in self.cells {
            blocks.push(merge(&self.kinds, place, &[], cells)?);
        }
        Ok(Packed { kinds: self.kinds, blocks, users })
    }
}

fn merge(
    kinds: &Kinds,
    place: Place,
    stored: &[u8],
    added: HashMap<Key, Amounts>,
) -> Result<(Place, [i64; 2], Vec<u8>)> {
    let mut cells = Vec::new();
    unpack(stored, |key, amounts| cells.push((key, *amounts)))?;
    cells.extend(added);
    cells.sort_by_key(|cell| cell.0);
    let sums =
        cells.chunk_by(|one, next| one.0 == next.0).map(|same| (same[0].0, same.iter().map(|cell| &cell.1).sum()));
    let sums: Vec<(Key, Amounts)> = sums.filter(|(_, sum)| *sum != Amounts::default()).collect();
    let mut totals = [0; 2];
    sums.iter().for_each(|(key, amounts)| kinds.add_charge(&mut totals, *key, amounts));
    Ok((place, totals, pack(&sums)))
}

impl Packed {
    pub async fn store(self, db: &mut Connection) -> Result {
        settings::set(db, KINDS_SETTING, &serde_json::to_string(&self.kinds)?).await?;
        let insert = sqlx::query("INSERT OR IGNORE INTO usage_users SELECT value ->> 0, value ->> 1 FROM json_each(?)");
        insert.bind(serde_json::to_string(&self.users)?).execute(&mut *db).await?;
        let mut blocks = self.blocks.into_iter();
        while blocks.len() > 0 {
            let mut sql =
                QueryBuilder::new("INSERT INTO usage_blocks (detail, span, project_id, charged, debited, cells) ");
            // In powers of two, so that few statements need be kept.
            let count = 1 << blocks.len().min(BATCH).ilog2();
            sql.push_values(
                blocks.by_ref().take(count),
                |mut row, ((detail, span, project), [charged, debited], cells)| {
                    row.push_bind(detail).push_bind(span).push_bind(project).push_bind(charged).push_bind(debited);
                    row.push_bind(cells);
                },
            );
            sql.push(" ON CONFLICT DO UPDATE SET charged = excluded.charged, debited = excluded.debited, cells = excluded.cells");
            sql.build().execute(&mut *db).await?;
        }
        Ok(())
    }
}
