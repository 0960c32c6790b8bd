//! Daily and monthly totals. An attempt that spans midnight is split exactly, in the site's time zone.
//! They can always be rebuilt from the attempts.

use std::collections::BTreeMap;

use chrono::{Datelike, NaiveDate};
use chrono_tz::Tz;
use futures_util::TryStreamExt;
use scheduler_bridge::slurm::Card;
use scheduler_bridge::units::GpuSeconds;
use sqlx::QueryBuilder;

use crate::clock;
use crate::db::{Connection, Db, settings};
use crate::error::Result;

const ZONE_SETTING: &str = "totals_zone";
/// Rows in one statement.
const BATCH: usize = 500;

/// The columns of an ended attempt that totals need.
#[derive(Clone, sqlx::FromRow)]
pub struct Use {
    project_id: i64,
    user_id: i64,
    gpu_type: Option<String>,
    simulated: bool,
    mix: Option<String>,
    gpu_seconds: i64,
    charged: i64,
    started_at: i64,
    ended_at: i64,
    refunded: i64,
}

/// Period, first day, project, user, GPU type, and whether simulated.
type Key = (String, String, i64, i64, String, bool);
/// GPU-seconds, raw and charged.
type Totals = BTreeMap<Key, (i64, i64)>;

/// The part of `total` that lies between two points on the way to `whole`. The parts always add up to the total.
fn part(total: i64, (from, until): (i64, i64), whole: i64) -> i64 {
    let up_to = |point: i64| (i128::from(total) * i128::from(point) / i128::from(whole.max(1))) as i64;
    up_to(until) - up_to(from)
}

impl Use {
    /// Raw and charged GPU-seconds by day. A refund, or a time of suspension, is spread over the days in proportion.
    fn by_day(&self, zone: Tz) -> Vec<(NaiveDate, i64, i64)> {
        let (mut days, mut from, mut day) = (Vec::new(), self.started_at, clock::day_of(self.started_at, zone));
        while from < self.ended_at {
            let until = clock::end_of(day, zone).clamp(from, self.ended_at);
            let of =
                |total| part(total, (from - self.started_at, until - self.started_at), self.ended_at - self.started_at);
            days.push((day, of(self.gpu_seconds), of(self.charged - self.refunded)));
            (from, day) = (until, day + chrono::Days::new(1));
        }
        days
    }

    fn add_to(&self, totals: &mut Totals, zone: Tz) {
        let Some(gpu_type) = &self.gpu_type else { return };
        let mix = self.mix.as_deref().and_then(|mix| serde_json::from_str(mix).ok());
        let cards: Vec<Card> = mix.unwrap_or_else(|| vec![Card { gpu_type: gpu_type.clone(), count: 1, price: 1 }]);
        let weigh = |cards: &[Card]| {
            cards.iter().fold((0, 0), |sum, each| (sum.0 + each.count, sum.1 + each.count * each.price))
        };
        for (day, raw, charged) in self.by_day(zone) {
            for (index, card) in cards.iter().enumerate() {
                let (from, until, whole) = (weigh(&cards[..index]), weigh(&cards[..=index]), weigh(&cards));
                for (period, first_day) in [("day", day), ("month", day.with_day(1).unwrap_or(day))] {
                    let (first_day, gpu_type) = (first_day.to_string(), card.gpu_type.clone());
                    let key = (period.into(), first_day, self.project_id, self.user_id, gpu_type, self.simulated);
                    let total = totals.entry(key).or_default();
                    total.0 += part(raw, (from.0, until.0), whole.0);
                    total.1 += part(charged, (from.1, until.1), whole.1);
                }
            }
        }
    }
}

async fn store(db: &mut Connection, totals: Totals) -> Result {
    for rows in Vec::from_iter(totals).chunks(BATCH) {
        let mut sql = QueryBuilder::new(
            "INSERT INTO usage_totals (period, first_day, project_id, user_id, gpu_type, simulated, gpu_seconds,
             charged) ",
        );
        sql.push_values(rows, |mut row, ((period, day, project, user, gpu_type, simulated), (raw, charged))| {
            row.push_bind(period).push_bind(day).push_bind(project).push_bind(user).push_bind(gpu_type);
            row.push_bind(simulated).push_bind(raw).push_bind(charged);
        });
        sql.push(
            " ON CONFLICT DO UPDATE SET gpu_seconds = gpu_seconds + excluded.gpu_seconds, charged = \
            charged + excluded.charged",
        );
        sql.build().execute(&mut *db).await?;
    }
    Ok(())
}

pub async fn add(db: &mut Connection, attempt: &Use, zone: Tz) -> Result {
    let mut totals = Totals::new();
    attempt.add_to(&mut totals, zone);
    store(db, totals).await
}

/// `attempt` is as it is after a further refund of `amount`.
pub async fn refund(db: &mut Connection, attempt: Use, amount: GpuSeconds, zone: Tz) -> Result {
    let mut totals = Totals::new();
    Use { refunded: attempt.refunded - amount.0, ..attempt.clone() }.add_to(&mut totals, zone);
    totals.values_mut().for_each(|total| *total = (-total.0, -total.1));
    attempt.add_to(&mut totals, zone);
    store(db, totals).await
}

async fn from_attempts(db: &mut Connection, zone: Tz) -> Result<Totals> {
    let mut totals = Totals::new();
    let mut attempts = sqlx::query_as::<_, Use>("SELECT * FROM attempts WHERE ended_at IS NOT NULL").fetch(db);
    while let Some(attempt) = attempts.try_next().await? {
        attempt.add_to(&mut totals, zone);
    }
    Ok(totals)
}

/// Rebuilds the totals if they were made for another zone.
pub async fn align(db: &Db, zone: Tz) -> Result {
    let mut tx = db.write().await?;
    if settings::get(&mut tx, ZONE_SETTING).await?.as_deref() == Some(zone.name()) {
        return Ok(());
    }
    let totals = from_attempts(&mut tx, zone).await?;
    sqlx::query("DELETE FROM usage_totals").execute(&mut *tx).await?;
    store(&mut tx, totals).await?;
    settings::set(&mut tx, ZONE_SETTING, zone.name()).await?;
    tx.commit().await
}

/// Each total that differs from what the attempts give, in a sentence.
pub async fn discrepancies(db: &mut Connection) -> Result<Vec<String>> {
    let zone = settings::get(db, ZONE_SETTING).await?.and_then(|name| name.parse().ok()).unwrap_or(Tz::UTC);
    let mut expected = from_attempts(db, zone).await?;
    let mut wrong = Vec::new();
    let mut rows = sqlx::query_as("SELECT * FROM usage_totals").fetch(db);
    while let Some((period, day, project, user, gpu_type, simulated, raw, charged)) = rows.try_next().await? {
        let key = (period, day, project, user, gpu_type, simulated);
        if expected.remove(&key) != Some((raw, charged)) {
            wrong.push(key);
        }
    }
    let describe = |(period, day, project, user, ..): Key| {
        format!("the total for the {period} of {day}, project {project} and user {user} differs from the attempts")
    };
    Ok(wrong.into_iter().chain(expected.into_keys()).map(describe).collect())
}

#[cfg(test)]
mod tests {
    use scheduler_bridge::units::Price;

    use super::*;

    /// Counts quarter-hour by quarter-hour, since no zone changes its clocks at another moment.
    #[test]
    fn days_match_a_naive_count_across_clock_changes() {
        let mut random = fastrand::Rng::with_seed(7);
        // The last two change their clocks at midnight, and by half an hour.
        for zone in [Tz::UTC, Tz::Europe__Paris, Tz::Asia__Kathmandu, Tz::America__Santiago, Tz::Australia__Lord_Howe] {
            for _ in 0..200 {
                let started_at = 1_767_225_600 + random.i64(0..366 * clock::DAY);
                let (ended_at, gpus, price) =
                    (started_at + random.i64(0..9 * clock::DAY), random.i64(1..9), random.i64(0..3000));
                let attempt = Use {
                    refunded: 0,
                    project_id: 1,
                    user_id: 1,
                    gpu_type: None,
                    simulated: false,
                    mix: None,
                    gpu_seconds: gpus * (ended_at - started_at),
                    charged: Price(price).of(GpuSeconds(gpus * (ended_at - started_at))).0,
                    started_at,
                    ended_at,
                };
                let (mut naive, mut at) = (BTreeMap::new(), started_at);
                while at < ended_at {
                    let next = ((at / 900 + 1) * 900).min(ended_at);
                    *naive.entry(clock::day_of(at, zone)).or_insert(0) += gpus * (next - at);
                    at = next;
                }
                let days = attempt.by_day(zone);
                assert_eq!(
                    days.iter().map(|day| (day.0, day.1)).collect::<BTreeMap<_, _>>(),
                    naive,
                    "{zone} {started_at}"
                );
                let whole = Price(price).of(GpuSeconds(gpus * (ended_at - started_at)));
                assert_eq!(days.iter().map(|day| day.2).sum::<i64>(), whole.0);
            }
        }
    }
}
