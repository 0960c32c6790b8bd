//! Splits an attempt by GPU type and by day. The parts always add up to the whole.

use chrono::NaiveDate;
use chrono_tz::Tz;
use frontend::data::Amounts;
use scheduler_bridge::slurm::Card;
use scheduler_bridge::units::{GpuSeconds, Price};
use serde::{Deserialize, Serialize};

use crate::clock;
use crate::db::{Connection, gathered};
use crate::error::Result;
use crate::jobs::search::FAILED;

/// Attempts in one query.
const BATCH: i64 = 20_000;

/// The start of a query for the attempts `a`, as one JSON list of [`Use`]. That list is also stored.
pub fn select() -> String {
    format!(
        "SELECT json_group_array(json_array(a.project_id, a.user_id, coalesce(a.gpu_type, ''), coalesce(a.partition_name, ''),
            coalesce(a.qos, ''), a.allocation_id IS NOT NULL, a.simulated, json(a.mix), a.gpus, a.cpus, a.price, a.started_at,
            iif(a.ended_at IS NULL, NULL, json_array(a.ended_at, a.gpu_seconds, a.charged - a.refunded, a.state IN ({FAILED}))),
            iif(a.ended_at IS NULL AND a.restarts = 0,
                max(0, a.started_at - (SELECT submitted_at FROM jobs WHERE id = a.job_id)), a.waited),
            a.gpu_use ->> 'measured_gpu_seconds', a.gpu_use ->> 'idle_gpu_seconds', a.gpu_use ->> 'energy_joules'))"
    )
}

#[derive(Deserialize)]
struct End {
    at: i64,
    gpu_seconds: i64,
    charged: i64,
    failed: u8,
}

#[derive(Deserialize)]
pub struct Use {
    pub project: u32,
    pub user: u32,
    gpu_type: String,
    partition: String,
    qos: String,
    debited: u8,
    simulated: u8,
    mix: Option<Vec<Card>>,
    gpus: i64,
    cpus: i64,
    price: i64,
    started_at: i64,
    end: Option<End>,
    waited: Option<i64>,
    measured: Option<i64>,
    idle: Option<i64>,
    joules: Option<i64>,
}

#[derive(Serialize, Deserialize)]
pub struct Kind {
    /// Of its GPU type, partition and QoS. Each may be empty.
    pub names: [String; 3],
    /// An allocation paid for it.
    pub debited: bool,
}

/// A kind's number is its place here. There are few.
#[derive(Default, Serialize, Deserialize)]
pub struct Kinds(pub Vec<Kind>);

impl Kinds {
    pub fn stored(json: Option<String>) -> Result<Self> {
        Ok(json.map(|json| serde_json::from_str(&json)).transpose()?.unwrap_or_default())
    }

    /// To the sum of all charges, and to that of those which were debited.
    pub fn add_charge(&self, [all, debited]: &mut [i64; 2], key: Key, amounts: &Amounts) {
        *all += amounts.charged_gpu_seconds;
        *debited +=
            amounts.charged_gpu_seconds * i64::from(self.0.get(key.kind as usize).is_some_and(|kind| kind.debited));
    }

    fn number(&mut self, names: [&str; 3], debited: bool) -> u32 {
        let known = self.0.iter().position(|kind| kind.debited == debited && kind.names == names);
        known.unwrap_or_else(|| {
            self.0.push(Kind { names: names.map(String::from), debited });
            self.0.len() - 1
        }) as u32
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key {
    pub project: u32,
    pub user: u32,
    pub kind: u32,
}

/// The part of `total` that lies between two points on the way to `whole`.
fn part(total: i64, [from, until]: [i64; 2], whole: i64) -> i64 {
    let up_to = |point: i64| (i128::from(total) * i128::from(point) / i128::from(whole)) as i64;
    if total == 0 || until - from == whole { total } else { up_to(until) - up_to(from) }
}

impl Use {
    /// With when it ended. One that runs counts up to `now`.
    fn whole(&self, now: i64) -> (i64, Amounts) {
        let so_far = self.gpus * (now - self.started_at).max(0);
        let charged = Price(self.price).of(GpuSeconds(so_far)).0;
        let running = End { at: now.max(self.started_at), gpu_seconds: so_far, charged, failed: 0 };
        let &End { at, gpu_seconds, charged, failed } = self.end.as_ref().unwrap_or(&running);
        let idle = self.idle.unwrap_or(0);
        let amounts = Amounts {
            gpu_seconds,
            charged_gpu_seconds: charged,
            cpu_seconds: self.cpus * gpu_seconds.checked_div(self.gpus).unwrap_or(at - self.started_at),
            failed_gpu_seconds: i64::from(failed) * gpu_seconds,
            lost_gpu_seconds: if failed > 0 { gpu_seconds } else { idle.min(gpu_seconds) },
            measured_gpu_seconds: self.measured.unwrap_or(0),
            idle_gpu_seconds: idle,
            energy_joules: self.joules.unwrap_or(0),
            simulated_gpu_seconds: i64::from(self.simulated) * gpu_seconds,
            ..Amounts::default()
        };
        (at, amounts)
    }

    /// A refund, a time of suspension, and what sensors measured are spread over its days in proportion.
    pub fn split(&self, kinds: &mut Kinds, zone: Tz, now: i64, mut take: impl FnMut(NaiveDate, Key, Amounts)) {
        let ((ended_at, whole), mut waited) = (self.whole(now), self.waited);
        let alone = [Card { gpu_type: self.gpu_type.clone(), count: 1, price: 1 }];
        let cards = self.mix.as_deref().unwrap_or(&alone);
        for (index, card) in cards.iter().enumerate() {
            let share = |total, weight: fn(&Card) -> i64| {
                let [from, until, all] =
                    [index, index + 1, cards.len()].map(|end| cards[..end].iter().map(weight).sum());
                part(total, [from, until], all)
            };
            let charged_gpu_seconds = share(whole.charged_gpu_seconds, |card| card.count * card.price);
            let amounts = Amounts { charged_gpu_seconds, ..whole.map(|total| share(total, |card| card.count)) };
            let kind = kinds.number([&card.gpu_type, &self.partition, &self.qos], self.debited > 0);
            let (mut from, first) = (self.started_at, clock::day_of(self.started_at, zone));
            for day in first.iter_days() {
                let until = clock::end_of(day, zone).clamp(from, ended_at);
                let span = [from - self.started_at, until - self.started_at];
                let mut amounts = amounts.map(|total| part(total, span, ended_at - self.started_at));
                (amounts.jobs, amounts.wait_seconds) = waited.take().map_or((0, 0), |seconds| (1, seconds));
                take(day, Key { project: self.project, user: self.user, kind }, amounts);
                from = until;
                if from == ended_at {
                    break;
                }
            }
        }
    }
}

/// Reads every attempt that has ended, a batch at a time.
pub struct History {
    after: i64,
    last: i64,
    during: std::ops::Range<i64>,
}

impl History {
    pub async fn open(db: &mut Connection, during: std::ops::Range<i64>) -> Result<Self> {
        Ok(Self {
            after: 0,
            last: gathered(db, sqlx::query("SELECT json(coalesce(max(id), 0)) FROM attempts")).await?,
            during,
        })
    }

    pub async fn next(&mut self, db: &mut Connection) -> Result<Option<Vec<Use>>> {
        if self.after >= self.last {
            return Ok(None);
        }
        let sql = select() + " FROM attempts a WHERE id > ?1 AND id <= ?1 + ?2 AND ended_at >= ?3 AND started_at < ?4";
        let query = sqlx::query(sqlx::AssertSqlSafe(sql)).bind(self.after).bind(BATCH);
        self.after += BATCH;
        gathered(db, query.bind(self.during.start).bind(self.during.end)).await.map(Some)
    }
}
