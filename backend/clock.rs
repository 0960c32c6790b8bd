//! The one place that reads the wall clock. Everything below a handler takes the time as an argument.

use chrono::{DateTime, NaiveDate, NaiveTime, TimeDelta, Utc};
use chrono_tz::Tz;

pub const MINUTE: i64 = 60;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;

/// Unix seconds.
#[expect(clippy::disallowed_methods)]
pub fn now() -> i64 {
    Utc::now().timestamp()
}

pub fn time(seconds: i64) -> DateTime<Utc> {
    DateTime::from_timestamp(seconds, 0).unwrap_or_default()
}

pub fn day_of(seconds: i64, zone: Tz) -> NaiveDate {
    time(seconds).with_timezone(&zone).date_naive()
}

/// The first second after `day`. Some zones skip midnight when their clocks change.
pub fn end_of(day: NaiveDate, zone: Tz) -> i64 {
    let midnight = day.and_time(NaiveTime::MIN) + TimeDelta::days(1);
    let candidates = (0..=96).map(|quarters| midnight + TimeDelta::minutes(15 * quarters));
    let first = candidates.filter_map(|local| local.and_local_timezone(zone).earliest()).next();
    first.map_or(midnight.and_utc().timestamp(), |moment| moment.timestamp())
}

pub fn start_of(day: NaiveDate, zone: Tz) -> i64 {
    end_of(day - TimeDelta::days(1), zone)
}

/// The last day of a span that ends at `end`.
pub fn last_day(end: i64, zone: Tz) -> NaiveDate {
    day_of(end - 1, zone)
}
