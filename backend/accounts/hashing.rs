//! The few threads that work on passwords. Those who have asked little go first, so a flood keeps nobody else from logging in.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use anyhow::anyhow;
use tokio::sync::oneshot;

use crate::clock::{self, MINUTE};
use crate::error::{Error, Result};
use crate::throttle::{self, Limit, Throttle};

/// In each of the two lines.
const QUEUE: usize = 64;
const FIRST_LINE: Limit = Limit { name: "the first line", attempts: 8, seconds: 5 * MINUTE };

type Task = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct Lines {
    waiting: Mutex<[VecDeque<Task>; 2]>,
    arrived: Condvar,
}

pub struct Workers {
    lines: Arc<Lines>,
    asked: Throttle,
}

impl Lines {
    fn next(&self) -> Option<Task> {
        let mut lines =
            self.arrived.wait_while(self.waiting.lock().ok()?, |lines| lines.iter().all(VecDeque::is_empty)).ok()?;
        lines.iter_mut().find_map(VecDeque::pop_front)
    }
}

impl Workers {
    pub fn start() -> Self {
        let lines = Arc::<Lines>::default();
        for _ in 0..std::thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).clamp(1, 4)) {
            let lines = lines.clone();
            std::thread::spawn(move || {
                while let Some(task) = lines.next() {
                    // A password that trips up a library must fail alone, and not end this thread.
                    let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(task));
                }
            });
        }
        Self { lines, asked: Throttle::default() }
    }

    fn queue(&self, task: Task) -> Result {
        let client = throttle::ASKER.try_get().ok().map(throttle::client);
        let is_heavy = self.asked.count(&[self.asked.counter(FIRST_LINE, client)], clock::now()).is_err();
        let line = &mut self.lines.waiting.lock().unwrap_or_else(PoisonError::into_inner)[usize::from(is_heavy)];
        if line.len() >= QUEUE {
            return Err(Error::Busy);
        }
        line.push_back(task);
        self.lines.arrived.notify_one();
        Ok(())
    }

    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
        let (answer, answered) = oneshot::channel();
        self.queue(Box::new(move || {
            drop(Some(answer).filter(|answer| !answer.is_closed()).map(|answer| answer.send(work())))
        }))?;
        Ok(answered.await.map_err(|_| anyhow!("a password could not be processed"))?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newcomer_passes_a_flood() {
        let (workers, gate) = (Workers::start(), Arc::new(Mutex::new(())));
        let (closed, done) = (gate.lock().unwrap(), Arc::new(Mutex::new(Vec::new())));
        let ask = |client: u8| {
            let (gate, done) = (gate.clone(), done.clone());
            let task = move || done.lock().unwrap().push((drop(gate.lock()), client).1);
            throttle::ASKER.sync_scope([10, 0, 0, client].into(), || workers.queue(Box::new(task)))
        };
        while ask(1).is_ok() {}
        ask(2).unwrap();
        drop(closed);
        while done.lock().unwrap().len() < QUEUE {
            std::thread::yield_now();
        }
        assert!(done.lock().unwrap()[..QUEUE / 2].contains(&2));
    }
}
