//! Counts attempts in memory, and refuses those past a limit until its window has passed.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::net::IpAddr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::error::{Error, Result};

/// Past this many live counters, attempts that would need a new one are refused.
const MAX_COUNTERS: usize = 200_000;

tokio::task_local! {
    /// The client whose request this task answers.
    pub static ASKER: IpAddr;
}

#[derive(Clone, Copy, Hash)]
pub struct Limit {
    /// Keeps the counters of different limits apart.
    pub name: &'static str,
    pub attempts: u32,
    pub seconds: i64,
}

#[derive(Default)]
pub struct Throttle {
    hasher: RandomState,
    counters: Mutex<Counters>,
}

#[derive(Default)]
struct Counters {
    /// Attempts so far, and when the window ends.
    by_key: HashMap<u64, (u32, i64)>,
    swept_at: i64,
}

/// One limit, as it applies to one subject.
#[derive(Clone, Copy)]
pub struct Counter(Limit, u64);

/// A client, as far as limits go. One IPv6 customer has a whole /64.
pub fn client(address: IpAddr) -> u128 {
    match address.to_canonical() {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits() >> 64 << 64,
    }
}

impl Throttle {
    pub fn counter(&self, limit: Limit, subject: impl Hash) -> Counter {
        Counter(limit, self.hasher.hash_one((limit, subject)))
    }

    /// Counts an attempt against all of the counters, or against none if one is at its limit.
    /// Count before the work, so that parallel attempts cannot slip through.
    pub fn count(&self, counters: &[Counter], now: i64) -> Result {
        let Counters { by_key, swept_at } = &mut *self.lock();
        if now.abs_diff(*swept_at) >= 60 {
            by_key.retain(|_, (_, until)| *until > now);
            *swept_at = now;
        }
        for Counter(limit, key) in counters {
            match by_key.get(key) {
                Some((attempts, until)) if *until > now && *attempts >= limit.attempts => {
                    return Err(Error::Throttled { seconds: until - now });
                }
                None if by_key.len() >= MAX_COUNTERS => return Err(Error::Busy),
                _ => {}
            }
        }
        for Counter(limit, key) in counters {
            let counter = by_key.entry(*key).or_default();
            *counter = if counter.1 > now { (counter.0 + 1, counter.1) } else { (1, now + limit.seconds) };
        }
        Ok(())
    }

    /// Takes back an attempt that turned out to be honest.
    pub fn forgive(&self, counters: &[Counter]) {
        let mut all = self.lock();
        for Counter(_, key) in counters {
            all.by_key.entry(*key).and_modify(|(attempts, _)| *attempts = attempts.saturating_sub(1));
        }
    }

    pub fn clear(&self, counters: &[Counter]) {
        let mut all = self.lock();
        for Counter(_, key) in counters {
            all.by_key.remove(key);
        }
    }

    fn lock(&self) -> MutexGuard<'_, Counters> {
        self.counters.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_holds_for_its_subject_until_its_window_ends() {
        let (throttle, limit) = (Throttle::default(), Limit { name: "test", attempts: 2, seconds: 30 });
        let (one, other) = ([throttle.counter(limit, "one")], [throttle.counter(limit, "other")]);
        throttle.count(&one, 100).unwrap();
        throttle.count(&one, 101).unwrap();
        assert!(matches!(throttle.count(&one, 110), Err(Error::Throttled { seconds: 20 })));
        throttle.count(&other, 110).unwrap();
        throttle.forgive(&one);
        throttle.count(&one, 111).unwrap();
        assert!(throttle.count(&one, 129).is_err());
        throttle.count(&one, 130).unwrap();
    }
}
