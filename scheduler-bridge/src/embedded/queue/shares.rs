//! Fair share: recent use sets a project's and a user's jobs back in the queue.

use std::collections::HashMap;

use crate::units::GpuSeconds;

const HALF_LIFE: f64 = 7.0 * 86_400.0;
/// For a user and project that have had all of the use. So a job that has waited this long is passed by no new one.
pub const LONGEST_SETBACK: i64 = 7 * 86_400;

/// Only ratios matter, so instead of old use decaying, new use weighs more.
#[derive(Default)]
pub struct Shares {
    epoch: Option<i64>,
    total: f64,
    projects: HashMap<String, f64>,
    users: HashMap<u32, f64>,
}

impl Shares {
    pub fn add(&mut self, project: &str, user: u32, amount: GpuSeconds, at: i64) {
        let half_lives = (at - *self.epoch.get_or_insert(at)) as f64 / HALF_LIFE;
        // Within what an f64 holds, whatever the clock is set to.
        let weight = amount.0 as f64 * half_lives.clamp(-900.0, 900.0).exp2();
        self.total += weight;
        *self.projects.entry(project.into()).or_default() += weight;
        *self.users.entry(user).or_default() += weight;
    }

    /// In seconds: half by the project's share of all use, and half by the user's.
    pub fn setback(&self, project: &str, user: u32) -> i64 {
        let used = self.projects.get(project).unwrap_or(&0.0) + self.users.get(&user).unwrap_or(&0.0);
        if self.total > 0.0 { ((used / self.total / 2.0).clamp(0.0, 1.0) * LONGEST_SETBACK as f64) as i64 } else { 0 }
    }
}
