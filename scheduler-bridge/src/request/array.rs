//! `--array`. It is kept as ranges, so that one of a billion tasks can be refused without being counted.

use std::str::FromStr;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Array {
    /// First index, last index, and step.
    ranges: Vec<(u64, u64, u64)>,
    /// How many tasks may run at once.
    pub limit: Option<u32>,
}

impl FromStr for Array {
    type Err = String;
    fn from_str(value: &str) -> Result<Self, String> {
        let form = "it takes indexes and ranges, such as 1-10, 0,5,9 or 0-100:5%4";
        let number = |text: &str| text.parse::<u64>().ok().filter(|_| !text.starts_with('+')).ok_or(form);
        let (list, limit) = value.split_once('%').map_or((value, None), |(list, limit)| (list, Some(limit)));
        let range = |text: &str| {
            let (span, step) = text.split_once(':').filter(|(span, _)| span.contains('-')).unwrap_or((text, "1"));
            let (first, last) = span.split_once('-').unwrap_or((span, span));
            match (number(first)?, number(last)?, number(step)?) {
                (first, last, _) if last < first => Err("the smaller index comes first"),
                (_, _, 0) => Err(form),
                (first, last, step) => Ok((first, last - (last - first) % step, step)),
            }
        };
        let entries = list.split(',').filter(|entry| !entry.is_empty());
        let ranges = entries
            .map(|entry| range(entry.trim_start_matches('[').trim_end_matches(']')))
            .collect::<Result<Vec<_>, _>>()?;
        let limit = limit.map(|limit| number(limit.trim_end_matches(']'))).transpose()?;
        let limit = limit.filter(|limit| *limit > 0).map(|limit| u32::try_from(limit).unwrap_or(u32::MAX));
        if ranges.is_empty() { Err(form.into()) } else { Ok(Self { ranges, limit }) }
    }
}

impl Array {
    /// Ranges that name more tasks than this together are never listed.
    pub const MAX_TASKS: u64 = 1_000_001;

    pub fn lowest(&self) -> u64 {
        self.ranges.iter().map(|range| range.0).min().unwrap_or(0)
    }

    pub fn highest(&self) -> u64 {
        self.ranges.iter().map(|range| range.1).max().unwrap_or(0)
    }

    /// Counts a task that two ranges share twice, and takes no time.
    fn named(&self) -> u64 {
        self.ranges
            .iter()
            .fold(0, |sum: u64, (first, last, step)| sum.saturating_add((last - first) / step).saturating_add(1))
    }

    /// Exact up to [`Self::MAX_TASKS`].
    pub fn count(&self) -> u64 {
        let apart = self.ranges.is_sorted_by(|a, b| a.1 < b.0);
        if apart { self.named() } else { self.indexes().map_or(self.named(), |indexes| indexes.len() as u64) }
    }

    /// In order, each once. Nothing if there are too many.
    pub fn indexes(&self) -> Option<Vec<u64>> {
        let ranges = (self.named() <= Self::MAX_TASKS).then_some(&self.ranges)?;
        let mut all: Vec<_> =
            ranges.iter().flat_map(|(first, last, step)| (*first..=*last).step_by(*step as usize)).collect();
        all.sort();
        all.dedup();
        Some(all)
    }

    /// The value of `--array` for the tasks up to the index `highest`.
    pub(crate) fn up_to(&self, highest: u64) -> String {
        let kept = self.ranges.iter().filter(|range| range.0 <= highest).map(|&(first, last, step)| {
            match (last.min(highest) - (last.min(highest) - first) % step, step) {
                (last, _) if last == first => first.to_string(),
                (last, 1) => format!("{first}-{last}"),
                (last, step) => format!("{first}-{last}:{step}"),
            }
        });
        kept.collect::<Vec<_>>().join(",") + &self.limit.map(|limit| format!("%{limit}")).unwrap_or_default()
    }
}
