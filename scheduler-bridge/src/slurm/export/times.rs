//! sacct prints local times with no offset, so one hour of the year comes twice and one never.

use chrono::{DateTime, MappedLocalTime, NaiveDateTime};
use chrono_tz::Tz;

/// 2000 to 2100.
const PLAUSIBLE: std::ops::Range<i64> = 946_684_800..4_102_444_800;
const LONGEST_LIFE: i64 = 3660 * 86_400;
const SPELLINGS: [&str; 6] = ["%F %T%.f", "%Y/%m/%d %T", "%d.%m.%Y %T", "%F %R", "%FT%R", "%d.%m.%Y %R"];

/// Through the hour that comes twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    First,
    Second,
}

#[derive(Clone, Copy)]
pub struct Zone {
    pub zone: Tz,
    /// For a run whose length the file leaves open.
    pub pass: Option<Pass>,
}

/// The earliest and the latest moment that a text can mean.
type Moment = [i64; 2];

pub(super) struct Run {
    pub submit: i64,
    pub start: Option<i64>,
    pub end: i64,
    pub elapsed: i64,
    pub unsure: bool,
}

/// Of `[D-]HH:MM:SS`, or `MM:SS`.
pub(super) fn seconds(text: &str) -> Option<i64> {
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let clock = clock
        .contains(':')
        .then_some(clock)?
        .split(':')
        .try_fold(0_i64, |sum, part| sum.checked_mul(60)?.checked_add(part.parse::<u16>().ok()?.into()));
    clock?.checked_add(i64::from(days.parse::<u16>().ok()?) * 86_400)
}

impl Zone {
    /// Nothing where sacct has no time. The error says what the text is instead.
    pub(super) fn read(self, text: &str) -> Result<Option<Moment>, String> {
        if ["", "none", "unknown"].iter().any(|word| text.eq_ignore_ascii_case(word)) {
            return Ok(None);
        }
        let spelt = || SPELLINGS.iter().find_map(|spelling| NaiveDateTime::parse_from_str(text, spelling).ok());
        let moment = match (text.parse::<i64>(), text.parse::<NaiveDateTime>().ok().or_else(spelt)) {
            (Ok(seconds), _) => [seconds; 2],
            (_, Some(local)) => match local.and_local_timezone(self.zone) {
                MappedLocalTime::Single(at) => [at.timestamp(); 2],
                MappedLocalTime::Ambiguous(first, second) => [first, second].map(|at| at.timestamp()),
                MappedLocalTime::None => {
                    return Err(format!("a time that {} skips. Give the file's zone with --timezone", self.zone));
                }
            },
            _ => {
                [text.parse::<DateTime<chrono::FixedOffset>>()
                    .map_err(|_| "no time like 2030-12-31T23:59:00")?
                    .timestamp(); 2]
            }
        };
        PLAUSIBLE.contains(&moment[0]).then_some(Some(moment)).ok_or_else(|| "not in the years 2000 to 2099".into())
    }

    /// Chooses the moments that are in order, and fit the time that has `elapsed`.
    pub(super) fn settle(
        self,
        submit: Option<Moment>,
        start: Option<Moment>,
        end: Moment,
        elapsed: Option<i64>,
    ) -> Result<Run, String> {
        let begin = start.unwrap_or(end);
        let mut runs = Vec::from_iter(
            begin.into_iter().flat_map(|begin| end.map(|end| (begin, end))).filter(|(begin, end)| begin <= end),
        );
        let fits: [&dyn Fn(i64, i64) -> bool; 3] = [
            &|begin, _| submit.is_none_or(|submit| submit[0] <= begin),
            &|begin, end| elapsed.is_none_or(|elapsed| end - begin >= elapsed),
            &|begin, end| elapsed.is_none_or(|elapsed| end - begin == elapsed),
        ];
        for fit in fits {
            if runs.iter().any(|run| fit(run.0, run.1)) {
                runs.retain(|run| fit(run.0, run.1));
            }
        }
        let (Some(&first), Some(&last)) = (runs.first(), runs.last()) else { return Err("End is before Start".into()) };
        let is_open = start.is_some() && elapsed.is_none() && runs.iter().any(|run| run.1 - run.0 != first.1 - first.0);
        let (begin, end) = match self.pass {
            None if is_open => {
                return Err(
                    "Start or End is in the hour that comes twice when the clocks go back, so the job's length is \
                    not known. Add ElapsedRaw to sacct's --format, or choose with --repeated-hour first or second"
                        .into(),
                );
            }
            Some(Pass::Second) => last,
            _ => first,
        };
        let (submit, elapsed) = (
            submit.map_or(begin, |submit| submit.into_iter().rfind(|at| *at <= begin).unwrap_or(begin)),
            elapsed.unwrap_or(end - begin),
        );
        if end - submit > LONGEST_LIFE || elapsed > LONGEST_LIFE {
            return Err("the job would have lasted more than ten years".into());
        }
        Ok(Run {
            submit,
            start: start.map(|_| begin),
            end,
            elapsed: start.map_or(0, |_| elapsed),
            unsure: first.0 != last.0,
        })
    }
}
