//! Sensor readings over time, in a bounded number of points.

use frontend::data::Point;
use scheduler_bridge::scheduler::Reading;
use serde::{Deserialize, Serialize};

use crate::clock;

const POINTS: usize = 240;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Trace {
    pub points: Vec<Point>,
    /// How many readings a full point stands for, and how many the last does so far.
    width: u32,
    filled: u32,
}

/// The mean of busy time and power, and the peak of memory and temperature. `share` is that of `later`.
fn merged(earlier: Reading, later: Reading, share: f32) -> Reading {
    let both = |a: Option<f32>, b: Option<f32>, join: &dyn Fn(f32, f32) -> f32| a.into_iter().chain(b).reduce(join);
    let mean = |a, b| a + (b - a) * share;
    Reading {
        busy_percent: both(earlier.busy_percent, later.busy_percent, &mean),
        watts: both(earlier.watts, later.watts, &mean),
        memory_mb: both(earlier.memory_mb, later.memory_mb, &f32::max),
        celsius: both(earlier.celsius, later.celsius, &f32::max),
    }
}

/// Several cards as one: their power together, and otherwise as readings merge over time.
pub fn together(cards: impl Iterator<Item = Reading> + Clone) -> Reading {
    let all =
        (1..).zip(cards.clone()).fold(Reading::default(), |all, (count, card)| merged(all, card, 1.0 / count as f32));
    Reading { watts: cards.map(|card| card.watts).sum(), ..all }
}

impl Trace {
    fn push(&mut self, at: i64, reading: Reading) {
        match self.points.last_mut().filter(|_| self.filled < self.width) {
            Some(last) => {
                self.filled += 1;
                last.reading = merged(last.reading, reading, 1.0 / self.filled as f32);
            }
            None => {
                self.filled = 1;
                self.points.push(Point { at: clock::time(at), reading });
            }
        }
    }

    /// Covers all time since the first reading, ever more coarsely.
    pub fn add(&mut self, at: i64, reading: Reading) {
        self.width = self.width.max(1);
        if self.points.len() >= POINTS && self.filled >= self.width {
            let pair =
                |pair: &[Point; 2]| Point { at: pair[0].at, reading: merged(pair[0].reading, pair[1].reading, 0.5) };
            self.points = self.points.as_chunks::<2>().0.iter().map(pair).collect();
            self.width *= 2;
            self.filled = self.width;
        }
        self.push(at, reading);
    }

    /// Covers the last day.
    pub fn add_recent(&mut self, at: i64, reading: Reading) {
        let step = clock::DAY / POINTS as i64;
        self.points.retain(|point| (at - clock::DAY + 1..=at).contains(&point.at.timestamp()));
        let goes_on = self.points.last().is_some_and(|last| at < last.at.timestamp() + step);
        self.width = if goes_on { u32::MAX } else { 0 };
        self.push(at, reading);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trace_stays_small_and_keeps_the_mean_and_the_peak() {
        let (mut random, mut whole, mut recent) = (fastrand::Rng::with_seed(5), Trace::default(), Trace::default());
        let values: Vec<f32> = (0..120 * 256).map(|_| random.f32() * 100.0).collect();
        for (at, value) in (0..).step_by(5).zip(&values) {
            let reading = Reading { busy_percent: Some(*value), celsius: Some(*value), ..Reading::default() };
            whole.add(at, reading);
            recent.add_recent(at, reading);
            assert!(whole.points.len() <= POINTS && recent.points.len() <= POINTS);
        }
        let mean =
            whole.points.iter().filter_map(|point| point.reading.busy_percent).sum::<f32>() / whole.points.len() as f32;
        assert!((mean - values.iter().sum::<f32>() / values.len() as f32).abs() < 0.01, "{mean}");
        let peak = whole.points.iter().filter_map(|point| point.reading.celsius).reduce(f32::max);
        assert_eq!(peak, values.iter().copied().reduce(f32::max));
        assert_eq!(
            (whole.points[0].at.timestamp(), whole.points[0].reading.watts, recent.points.len()),
            (0, None, POINTS)
        );
    }
}
