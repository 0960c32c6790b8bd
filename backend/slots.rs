//! Limits how many of something that lasts, such as a download, one party has at once.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, PoisonError};

pub struct Slots<K>(Arc<Mutex<HashMap<K, usize>>>);

/// It is free again once this is dropped.
pub struct Slot<K: Hash + Eq>(Slots<K>, K);

impl<K> Default for Slots<K> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<K: Hash + Eq + Clone> Slots<K> {
    /// By all parties.
    pub fn taken(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }

    pub fn take(&self, party: K, most: usize) -> Option<Slot<K>> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *Some(all.entry(party.clone()).or_default()).filter(|taken| **taken < most)? += 1;
        Some(Slot(Self(self.0.clone()), party))
    }
}

impl<K: Hash + Eq> Drop for Slot<K> {
    fn drop(&mut self) {
        let mut all = self.0.0.lock().unwrap_or_else(PoisonError::into_inner);
        match all.get_mut(&self.1) {
            Some(taken @ 2..) => *taken -= 1,
            _ => drop(all.remove(&self.1)),
        }
    }
}
