//! Keeps the totals. An attempt joins them as a pending row, in the transaction that ends it. Those rows are folded into
//! the blocks afterwards, many at a time. All of it can be rebuilt from the attempts.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::ops::RangeInclusive;

use chrono_tz::Tz;
use foldhash::HashMap;
use frontend::data::Amounts;
use futures_util::TryStreamExt;
use sqlx::{Connection as _, Row};

use super::blocks::{self, Change, KINDS_SETTING, Packed, Place, Span};
use super::cells::unpack;
use super::split::{self, History, Key, Use};
use crate::accounts::UserId;
use crate::db::{Connection, Db, settings};
use crate::error::Result;
use crate::jobs::index;

pub(super) const ZONE_SETTING: &str = "totals_zone";
/// Attempts in one fold, about.
const FOLD: usize = 10_000;
const EVER: std::ops::Range<i64> = i64::MIN..i64::MAX;

/// The zone that they were made for, unless they have never been.
pub async fn stamped(db: &mut Connection) -> Result<Option<Tz>> {
    Ok(settings::get(db, ZONE_SETTING).await?.and_then(|name| name.parse().ok()))
}

/// The blocks', from the setting.
pub(super) fn zone_named(stamp: Option<String>) -> Tz {
    stamp.and_then(|name| name.parse().ok()).unwrap_or(Tz::UTC)
}

pub async fn zone(db: &mut Connection) -> Result<Tz> {
    Ok(zone_named(settings::get(db, ZONE_SETTING).await?))
}

/// Counts ended attempts as they are now or, with the sign -1, takes them back.
pub async fn count(db: &mut Connection, attempts: RangeInclusive<i64>, sign: i64) -> Result {
    let sql = format!(
        "INSERT INTO usage_pending (uses, sign) {}, ? FROM attempts a WHERE id BETWEEN ? AND ?",
        split::select()
    );
    sqlx::query(sqlx::AssertSqlSafe(sql)).bind(sign).bind(attempts.start()).bind(attempts.end()).execute(db).await?;
    Ok(())
}

/// The oldest rows, up to about `most` attempts, each with its id and sign.
async fn pending(db: &mut Connection, most: usize) -> Result<Vec<(i64, i64, Vec<Use>)>> {
    let (mut rows, mut found, mut count) =
        (sqlx::query("SELECT id, sign, uses FROM usage_pending ORDER BY id").fetch(db), Vec::new(), 0);
    while count < most
        && let Some(row) = rows.try_next().await?
    {
        let uses: Vec<Use> = serde_json::from_str(row.try_get(2)?)?;
        count += uses.len();
        found.push((row.try_get(0)?, row.try_get(1)?, uses));
    }
    Ok(found)
}

struct Fold {
    rows: Vec<i64>,
    blocks: Packed,
}

impl Fold {
    async fn prepare(db: &mut Connection) -> Result<Option<Self>> {
        let rows = pending(db, FOLD).await?;
        if rows.is_empty() {
            return Ok(None);
        }
        let (zone, mut change) = (zone(db).await?, Change::new(db).await?);
        let mut taken = Vec::new();
        for (id, sign, uses) in rows {
            uses.iter().for_each(|each| change.add(each, sign, zone));
            taken.push(id);
            if change.is_large() {
                break;
            }
        }
        Ok(Some(Self { rows: taken, blocks: change.pack(db).await? }))
    }

    /// Whatever changes a block takes the oldest pending row. So if that is still there, the blocks are as they were read.
    async fn store(self, db: &mut Connection) -> Result {
        let oldest = sqlx::query_scalar::<_, Option<i64>>("SELECT min(id) FROM usage_pending");
        if oldest.fetch_one(&mut *db).await? != self.rows.first().copied() {
            return Ok(());
        }
        sqlx::query("DELETE FROM usage_pending WHERE id <= ?").bind(self.rows.last()).execute(&mut *db).await?;
        self.blocks.store(db).await
    }
}

/// Folds the oldest pending rows, and returns whether there were any. The work is done before the writer is taken.
pub async fn fold(db: &Db) -> Result<bool> {
    let Some(fold) = Fold::prepare(&mut *db.read().await?.begin().await?).await? else { return Ok(false) };
    let (_turn, mut tx) = (db.bulk_turn().await, db.write().await?);
    fold.store(&mut tx).await?;
    tx.commit().await.map(|()| true)
}

/// Brings the blocks and the index of jobs up to date.
pub async fn catch_up(db: &Db) -> Result {
    while fold(db).await? | index::extend(db).await? {}
    Ok(())
}

/// Gives one user's use to another.
pub async fn transfer(db: &mut Connection, from: UserId, to: UserId) -> Result {
    while let Some(fold) = Fold::prepare(db).await? {
        fold.store(db).await?;
    }
    let mut change = Change::new(db).await?;
    let query = sqlx::query(
        "SELECT detail, span, project_id, cells FROM usage_users CROSS JOIN usage_blocks USING (project_id) WHERE user_id = ?",
    );
    let mut stored = query.bind(from.0).fetch(&mut *db);
    while let Some(row) = stored.try_next().await? {
        let place = (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?);
        unpack(row.try_get(3)?, |key, amounts| {
            if i64::from(key.user) == from.0 {
                change.add_cell(place, key, amounts, -1);
                change.add_cell(place, Key { user: to.0 as u32, ..key }, amounts, 1);
            }
        })?;
    }
    drop(stored);
    change.pack(db).await?.store(db).await?;
    sqlx::query("DELETE FROM usage_users WHERE user_id = ?").bind(from.0).execute(db).await?;
    Ok(())
}

/// Works the totals and the index of jobs out anew, for this zone. Every other write waits meanwhile.
pub async fn rebuild(db: &Db, zone: Tz) -> Result {
    let mut tx = db.write().await?;
    // Inside a savepoint, every page that it changes would be kept in memory. With none, a failure undoes the whole group.
    sqlx::query("RELEASE operation").execute(&mut *tx).await?;
    let clear = "DELETE FROM usage_blocks; DELETE FROM usage_users; DELETE FROM usage_pending; DELETE FROM settings WHERE name = ?";
    sqlx::query(clear).bind(KINDS_SETTING).execute(&mut *tx).await?;
    settings::set(&mut tx, ZONE_SETTING, zone.name()).await?;
    let mut history = History::open(&mut tx, EVER).await?;
    while let Some(uses) = history.next(&mut tx).await? {
        let mut uses = uses.iter();
        while uses.len() > 0 {
            let mut change = Change::new(&mut tx).await?;
            while !change.is_large()
                && let Some(each) = uses.next()
            {
                change.add(each, 1, zone);
            }
            change.pack(&mut tx).await?.store(&mut tx).await?;
        }
    }
    index::rebuild(&mut tx).await?;
    sqlx::query("SAVEPOINT operation").execute(&mut *tx).await?;
    tx.commit().await
}

/// Rebuilds them if they were made for another zone.
pub async fn align(db: &Db, zone: Tz) -> Result {
    match stamped(&mut *db.read().await?).await? {
        Some(stamped) if stamped == zone => return Ok(()),
        Some(stamped) => tracing::info!("the totals are for {stamped}, so they are being rebuilt for {zone}"),
        None => {}
    }
    rebuild(db, zone).await
}

/// Each block that differs from what the attempts give, in a sentence. `db` is one snapshot.
///
/// Each side adds its amounts, times a random number for their key, to one sum for the block. So no cell need be kept.
pub async fn discrepancies(db: &mut Connection) -> Result<Vec<String>> {
    let (zone, mut kinds, random) =
        (zone(db).await?, blocks::kinds(db).await?, foldhash::quality::RandomState::default());
    let weigh = |key: Key, amounts: &Amounts| {
        let terms = amounts.values().enumerate().filter(|(_, value)| *value != 0);
        terms.fold(0_i64, |sum, (index, value)| {
            sum.wrapping_add(value.wrapping_mul(random.hash_one((key, index)) as i64 | 1))
        })
    };
    let (mut sums, mut wrong) = (HashMap::<Place, i64>::default(), BTreeSet::new());
    let mut add = |place, amount: i64| {
        let sum = sums.entry(place).or_default();
        *sum = sum.wrapping_add(amount);
    };
    let mut take = |uses: &[Use], sign: i64| {
        for each in uses {
            each.split(&mut kinds, zone, 0, |day, key, amounts| {
                blocks::places(day, key).for_each(|(place, key)| add(place, weigh(key, &amounts).wrapping_mul(sign)));
            });
        }
    };
    pending(db, usize::MAX).await?.iter().for_each(|(_, sign, uses)| take(uses, *sign));
    let mut history = History::open(db, EVER).await?;
    while let Some(uses) = history.next(db).await? {
        take(&uses, -1);
    }
    let listed: Vec<(u32, u32)> =
        sqlx::query_as("SELECT user_id, project_id FROM usage_users").fetch_all(&mut *db).await?;
    let listed = foldhash::HashSet::from_iter(listed);
    let mut stored =
        sqlx::query("SELECT detail, span, project_id, charged, cells, debited FROM usage_blocks").fetch(db);
    while let Some(row) = stored.try_next().await? {
        let (place, mut charged, mut found) = ((row.try_get(0)?, row.try_get(1)?, row.try_get(2)?), [0; 2], true);
        let read = unpack(row.try_get(4)?, |key, amounts| {
            add(place, weigh(key, amounts));
            kinds.add_charge(&mut charged, key, amounts);
            found &= key.user == 0 || listed.contains(&(key.user, key.project));
        });
        wrong.extend(
            (read.is_err() || !found || charged != [row.try_get::<i64, _>(3)?, row.try_get(5)?]).then_some(place.1),
        );
    }
    wrong.extend(sums.into_iter().filter(|(_, sum)| *sum != 0).map(|(place, _)| place.1));
    Ok(wrong.into_iter().map(|span| format!("the totals of {} differ from the attempts", Span(span))).collect())
}
