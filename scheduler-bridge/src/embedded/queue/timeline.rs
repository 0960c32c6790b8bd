//! How much of one resource is free, from now on.

pub const FOREVER: i64 = i64::MAX;

/// Each step has the time from which it holds, and the amount. The first is now.
pub struct Timeline(Vec<(i64, i64)>);

impl Timeline {
    pub fn new(now: i64, free: i64) -> Self {
        Self(vec![(now, free)])
    }

    pub fn free_now(&self) -> i64 {
        self.0[0].1
    }

    /// The index of the step that begins at `at`, which is made if need be. The past counts as now.
    fn step(&mut self, at: i64) -> usize {
        match self.0.binary_search_by_key(&at, |step| step.0) {
            Err(index @ 1..) if at != FOREVER => {
                self.0.insert(index, (at, self.0[index - 1].1));
                index
            }
            Ok(index) | Err(index) => index,
        }
    }

    pub fn take(&mut self, from: i64, until: i64, amount: i64) {
        let (first, last) = (self.step(from), self.step(until));
        self.0[first..last].iter_mut().for_each(|step| step.1 -= amount);
    }

    /// The first time, from `from` on, at which `amount` stays free for `length`.
    pub fn earliest(&self, from: i64, length: i64, amount: i64) -> Option<i64> {
        let first = self.0.partition_point(|step| step.0 <= from).saturating_sub(1);
        let mut start = None;
        for (at, free) in &self.0[first..] {
            if start.is_some_and(|start| start + length <= *at) {
                break;
            }
            start = (*free >= amount).then(|| start.unwrap_or(from.max(*at)));
        }
        start
    }
}
