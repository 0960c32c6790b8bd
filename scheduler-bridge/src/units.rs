//! Quantities as types, each with the one way that it is read and written.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, Neg, Sub};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Declares a whole-number type that is stored and serialised as its number.
#[macro_export]
macro_rules! whole_number {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[schemars(inline)]
        pub struct $name(pub i64);
    };
}

whole_number!(
    /// The portal's own key for a job.
    JobId
);
whole_number!(
    /// One GPU for one second. Every amount in the ledger is a whole number of these.
    GpuSeconds
);
whole_number!(MebiBytes);
whole_number!(
    /// A time limit. Slurm counts these in whole minutes, so we do.
    Minutes
);

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl GpuSeconds {
    pub const fn from_hours(hours: i64) -> Self {
        Self(hours * 3600)
    }

    pub fn hours(self) -> f64 {
        self.0 as f64 / 3600.0
    }

    /// Hours to two decimals, with thousands separated. An amount that is not zero never reads as zero.
    pub fn in_hours(self) -> String {
        let hundredths = (self.0.unsigned_abs() + 18) / 36;
        let sign = if self.0 < 0 { "−" } else { "" };
        match (hundredths, self.0) {
            (0, 1..) => "<0.01".into(),
            (0, ..=-1) => "−0.01".into(),
            // The leading 1 keeps a zero that follows it.
            _ => [sign, &grouped(hundredths / 100), ".", &itoa::Buffer::new().format(100 + hundredths % 100)[1..]]
                .concat(),
        }
    }
}

/// `1234567` as `1,234,567`.
pub fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

impl Add for GpuSeconds {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl Sub for GpuSeconds {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0)
    }
}

impl Neg for GpuSeconds {
    type Output = Self;
    fn neg(self) -> Self {
        Self(-self.0)
    }
}

impl Sum for GpuSeconds {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self(0), Add::add)
    }
}

/// What a GPU-second on some card takes from an allocation, in whole thousandths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "f64", into = "f64")]
pub struct Price(pub i64);

impl Price {
    pub const ONE: Self = Self(1000);

    /// Rounds to the nearest GPU-second. Apply it once, to an attempt's whole use.
    pub fn of(self, used: GpuSeconds) -> GpuSeconds {
        let rounded = (i128::from(used.0) * i128::from(self.0) + 500) / 1000;
        GpuSeconds(i64::try_from(rounded).unwrap_or(i64::MAX))
    }
}

impl Default for Price {
    fn default() -> Self {
        Self::ONE
    }
}

impl TryFrom<f64> for Price {
    type Error = &'static str;
    fn try_from(factor: f64) -> Result<Self, Self::Error> {
        let thousandths = (factor * 1000.0).round();
        if (0.0..=1000.0).contains(&factor) && (factor * 1000.0 - thousandths).abs() < 1e-6 {
            Ok(Self(thousandths as i64))
        } else {
            Err("a price is a number from 0 to 1000 with at most three decimals")
        }
    }
}

impl From<Price> for f64 {
    fn from(price: Price) -> Self {
        price.0 as f64 / 1000.0
    }
}

impl fmt::Display for Price {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f64::from(*self).fmt(f)
    }
}

/// Splits `1.5 GB` into 1.5 and `gb`.
fn number_and_unit(text: &str) -> Option<(f64, String)> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    Some((number.parse().ok()?, unit.trim().to_lowercase()))
}

impl MebiBytes {
    pub fn bytes(self) -> u64 {
        self.0.unsigned_abs().saturating_mul(1 << 20)
    }

    /// Reads exactly what sbatch reads: a whole number of megabytes, or one with K, M, G or T and perhaps a B.
    pub fn from_slurm(text: &str) -> Option<Self> {
        let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '+').unwrap_or(text.len()));
        let number: i64 = number.parse().ok().filter(|number| *number < 1 << 40)?;
        Some(Self(match unit.to_ascii_lowercase().as_str() {
            "k" | "kb" => (number + 1023) / 1024,
            "" | "m" | "mb" => number,
            "g" | "gb" => number << 10,
            "t" | "tb" => number << 20,
            _ => return None,
        }))
    }
}

impl FromStr for MebiBytes {
    type Err = String;

    /// Takes `512M`, `4 GB` or `1.5GiB`, all binary as in Slurm. A bare `16` is refused: Slurm would read
    /// megabytes where most people mean gigabytes.
    fn from_str(text: &str) -> Result<Self, String> {
        let unreadable = || format!("“{text}” is not an amount of memory. Write it like 512M or 16G.");
        let (number, unit) = number_and_unit(text.trim()).ok_or_else(unreadable)?;
        let factor = match unit.as_str() {
            "m" | "mb" | "mib" => 1.0,
            "g" | "gb" | "gib" => 1024.0,
            "t" | "tb" | "tib" => 1024.0 * 1024.0,
            "" if number == 0.0 => 1.0,
            "" => return Err(format!("Add a unit: {number}G for gigabytes, or {number}M for megabytes.")),
            _ => return Err(unreadable()),
        };
        Ok(Self((number * factor).ceil() as i64))
    }
}

impl fmt::Display for MebiBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 % 1024 {
            _ if self.0 == 0 => f.write_str("0"),
            0 => write!(f, "{}G", self.0 / 1024),
            _ => write!(f, "{}M", self.0),
        }
    }
}

impl Minutes {
    pub const UNLIMITED: Self = Self(i64::MAX);

    pub fn seconds(self) -> i64 {
        self.0.saturating_mul(60)
    }

    /// Without days, as limits in GPU-hours are thought of.
    pub fn in_hours(self) -> String {
        match (self.0 / 60, self.0 % 60) {
            (hours @ 24.., 0) => format!("{hours} h"),
            (hours @ 24.., minutes) if self != Self::UNLIMITED => format!("{hours} h {minutes} min"),
            _ => self.to_string(),
        }
    }

    /// The form that `--time` takes.
    pub fn slurm(self) -> String {
        let clock = format!("{:02}:{:02}:00", self.0 / 60 % 24, self.0 % 60);
        match self.0 / 1440 {
            _ if self == Self::UNLIMITED => "UNLIMITED".into(),
            0 => clock,
            days => format!("{days}-{clock}"),
        }
    }

    /// Reads exactly what sbatch reads: `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M`, `D-H:M:S` or `UNLIMITED`.
    pub fn from_slurm(text: &str) -> Option<Self> {
        if ["-1", "infinite", "unlimited"].iter().any(|word| text.eq_ignore_ascii_case(word)) {
            return Some(Self::UNLIMITED);
        }
        let whole =
            |part: &str| part.bytes().all(|b| b.is_ascii_digit()).then(|| part.parse::<u32>().ok())?.map(u64::from);
        let (days, clock) = text.split_once('-').map_or((None, text), |(days, clock)| (Some(days), clock));
        let parts = if days.is_some() && clock.is_empty() {
            vec![0]
        } else {
            clock.split(':').map(whole).collect::<Option<_>>()?
        };
        let weights: &[u64] = match (days, parts.len()) {
            (_, 4..) => return None,
            (None, 1 | 2) => &[60, 1],
            _ => &[3600, 60, 1],
        };
        let clock: u64 = parts.iter().zip(weights).map(|(part, weight)| part * weight).sum();
        Some(Self((days.map_or(Some(0), whole)? * 86_400 + clock).div_ceil(60).cast_signed()))
    }

    /// Seconds in words, such as `90m`, `1.5 h` or `1 d 12 h`.
    fn spoken_seconds(text: &str) -> Option<f64> {
        let unit_start = text.find(char::is_alphabetic)?;
        let end = text[unit_start..].find(|c: char| c.is_ascii_digit()).map_or(text.len(), |at| unit_start + at);
        let (number, unit) = number_and_unit(&text[..end])?;
        let weight = match unit.as_str() {
            "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
            "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
            "h" | "hr" | "hrs" | "hour" | "hours" => 3600.0,
            "d" | "day" | "days" => 86_400.0,
            _ => return None,
        };
        let rest = if end == text.len() { 0.0 } else { Self::spoken_seconds(&text[end..])? };
        Some(number * weight + rest)
    }
}

impl FromStr for Minutes {
    type Err = String;

    /// Takes sbatch's forms and spoken ones, and rounds up to a minute as sbatch does.
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let spoken = || Some(text).filter(|text| text.len() <= 64).and_then(Self::spoken_seconds);
        Self::from_slurm(text)
            .or_else(|| spoken().map(|seconds| Self((seconds.round() / 60.0).ceil().min(1e12) as i64)))
            .ok_or_else(|| format!("“{text}” is not a length of time. Write it like 30m, 2h, 1d 12h or 02:30:00."))
    }
}

impl fmt::Display for Minutes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::UNLIMITED {
            return f.write_str("unlimited");
        }
        let parts = [(self.0 / 1440, "d"), (self.0 / 60 % 24, "h"), (self.0 % 60, "min")];
        let words: Vec<_> = parts.iter().filter(|(n, _)| *n != 0).map(|(n, unit)| format!("{n} {unit}")).collect();
        f.write_str(&if words.is_empty() { "0 min".into() } else { words.join(" ") })
    }
}

#[cfg(test)]
mod tests;
