//! The moments that `--begin` and `--deadline` take.

use std::str::FromStr;

use chrono::{DateTime, Datelike, Days, NaiveDate, NaiveTime, TimeDelta};
use chrono_tz::Tz;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// Seconds from the submission.
    After(i64),
    Unix(i64),
    /// In the site's zone. What is left out is the next that fits.
    Local(Option<Day>, Option<NaiveTime>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Day {
    FromToday(u64),
    Date { year: Option<i32>, month: u32, day: u32 },
}

const UNITS: [(&str, i64); 6] =
    [("", 1), ("second", 1), ("minute", 60), ("hour", 3600), ("day", 86_400), ("week", 604_800)];
const HOURS: [(&str, u32); 4] = [("midnight", 0), ("noon", 12), ("fika", 15), ("teatime", 16)];

fn offset(text: &str) -> Option<i64> {
    let text = text.replace(' ', "");
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let factor =
        UNITS.iter().find(|known| known.0 == unit.strip_suffix('s').filter(|_| unit.len() > 1).unwrap_or(unit))?.1;
    match text.chars().next() {
        None => Some(0),
        Some('+' | '-') => Some(i64::from(number.parse::<i32>().ok()?) * factor),
        Some(_) => None,
    }
}

/// Reads `HH:MM[:SS]`, perhaps with AM or PM, from the start of the text.
fn clock(text: &str) -> Option<(NaiveTime, &str)> {
    let (time, rest) = NaiveTime::parse_and_remainder(text, "%H:%M:%S")
        .or_else(|_| NaiveTime::parse_and_remainder(text, "%H:%M"))
        .ok()?;
    let (hour, rest) = (chrono::Timelike::hour(&time), rest.trim_start());
    let shift = match (rest.get(..2), hour) {
        (Some("pm"), 0..=11) => 12,
        (Some("am"), 12) => -12,
        (Some("am" | "pm"), 13..) => return None,
        (Some("am" | "pm"), _) => 0,
        _ => return Some((time, rest)),
    };
    Some((time + TimeDelta::hours(shift), &rest[2..]))
}

/// Reads `YYYY-MM-DD`, or `MMDD[YY]` with or without dots or slashes, from the start of the text.
fn date(text: &str) -> Option<(Day, &str)> {
    if let Some((date, rest)) =
        NaiveDate::parse_and_remainder(text, "%Y-%m-%d").ok().filter(|_| text.find('-') == Some(4))
    {
        return Some((Day::Date { year: Some(date.year()), month: date.month(), day: date.day() }, rest));
    }
    let (numbers, rest) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && !"./".contains(c)).unwrap_or(text.len()));
    let pairs = numbers.split(['.', '/']).flat_map(|part| part.as_bytes().chunks(2));
    let pairs: Vec<u32> = pairs.map(|pair| str::from_utf8(pair).ok()?.parse().ok()).collect::<Option<_>>()?;
    let (&[month @ 1..=12, day @ 1..=31], year @ ([] | [_])) = pairs.split_first_chunk()? else { return None };
    Some((Day::Date { year: year.first().map(|year| 2000 + year.cast_signed()), month, day }, rest))
}

fn read(text: &str) -> Option<Moment> {
    if let Some(seconds) = text.strip_prefix("uts") {
        return seconds.parse().ok().filter(|seconds| (1_000_000..1 << 37).contains(seconds)).map(Moment::Unix);
    }
    if let Some(rest) = text.strip_prefix("now") {
        return offset(rest).map(Moment::After);
    }
    let (mut day, mut time, mut rest) = (None, None, text);
    while !rest.is_empty() {
        let named_day = (0..)
            .zip(["today", "tomorrow"])
            .find_map(|(ahead, name)| Some((Day::FromToday(ahead), rest.strip_prefix(name)?)));
        let named_time = HOURS
            .iter()
            .find_map(|(name, hour)| Some((NaiveTime::from_hms_opt(*hour, 0, 0)?, rest.strip_prefix(name)?)));
        if let Some((found, after)) = named_time.or_else(|| clock(rest)) {
            (time, rest) = (Some(found), after);
        } else if let Some((found, after)) = named_day.or_else(|| date(rest)) {
            (day, rest) = (Some(found), after);
        } else {
            rest = rest.strip_prefix([' ', '-', 't'])?;
        }
    }
    (day.is_some() || time.is_some()).then_some(Moment::Local(day, time))
}

impl FromStr for Moment {
    type Err = String;
    fn from_str(value: &str) -> Result<Self, String> {
        read(&value.to_lowercase())
            .ok_or_else(|| "it takes a moment such as now+2hours, 16:00, tomorrow or 2030-01-20T12:30".into())
    }
}

impl Moment {
    /// In Unix seconds, for a job that is submitted at `now`.
    pub fn at(self, now: i64, zone: Tz) -> i64 {
        let (day, time) = match self {
            Self::After(seconds) => return now + seconds,
            Self::Unix(seconds) => return seconds,
            Self::Local(day, time) => (day, time.unwrap_or_default()),
        };
        let today = DateTime::from_timestamp(now, 0).unwrap_or_default().with_timezone(&zone).date_naive();
        // A time that the clocks skip counts as the hour after it, and the 31st of a short month runs into the next.
        let on = |date: NaiveDate| {
            let mut tries = (0..3).map(|hours| date.and_time(time) + TimeDelta::hours(hours));
            tries.find_map(|local| local.and_local_timezone(zone).earliest()).map_or(now, |moment| moment.timestamp())
        };
        let in_year = |year, month, day: u32| {
            NaiveDate::from_ymd_opt(year, month, 1).map_or(now, |first| on(first + Days::new((day - 1).into())))
        };
        let next = |first: i64, second: i64| if first > now { first } else { second };
        match day {
            None => next(on(today), on(today + Days::new(1))),
            Some(Day::FromToday(ahead)) => on(today + Days::new(ahead)),
            Some(Day::Date { year: Some(year), month, day }) => in_year(year, month, day),
            Some(Day::Date { year: None, month, day }) => {
                next(in_year(today.year(), month, day), in_year(today.year() + 1, month, day))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moment_is_the_next_one_that_fits_in_the_sites_zone() {
        let at = |text: &str| DateTime::parse_from_rfc3339(text).unwrap().timestamp();
        let cases = [
            ("now+90 minutes", "2030-03-30T14:30:00+01:00"),
            ("teatime", "2030-03-30T16:00:00+01:00"),
            ("12:30 AM", "2030-03-31T00:30:00+01:00"),
            ("noon", "2030-03-31T12:00:00+02:00"),
            ("tomorrowT02:30", "2030-03-31T03:30:00+02:00"),
            ("01/02", "2031-01-02T00:00:00+01:00"),
            ("070435-4:05pm", "2035-07-04T16:05:00+02:00"),
        ];
        for (text, expected) in cases {
            assert_eq!(
                text.parse::<Moment>().unwrap().at(at("2030-03-30T13:00:00+01:00"), Tz::Europe__Paris),
                at(expected),
                "{text}"
            );
        }
    }
}
