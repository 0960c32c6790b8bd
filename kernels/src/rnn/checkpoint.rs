//! Keeps a training's state when its job is told to stop, and now and then in case it is not told.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGINT, SIGTERM, SIGUSR1};

use super::{Rule, Task};
use crate::files::numpy::{Archive, NewArchive};
use crate::files::{self, about};
use crate::{Error, Result};

const EVERY: Duration = Duration::from_secs(600);

pub struct Checkpoint<'a> {
    path: &'a Path,
    /// Of all that the training began with.
    fingerprint: u64,
    /// The last that came, or 0.
    signal: Arc<AtomicUsize>,
    kept_at: Instant,
}

impl<'a> Checkpoint<'a> {
    pub fn new(path: &'a Path, task: &Task, weights: &[f32], rule: Rule) -> Result<Self> {
        let (signal, mut sum) = (Arc::<AtomicUsize>::default(), crc32fast::Hasher::new());
        for number in [SIGUSR1, SIGTERM, SIGINT] {
            signal_hook::flag::register_usize(number, signal.clone(), number as usize)
                .map_err(|cause| about(path)(cause.to_string()))?;
        }
        let terms = [rule.rate, u8::from(rule.online).into(), task.steps as f32];
        [weights, &task.inputs.values, &task.targets, &terms]
            .into_iter()
            .for_each(|values| sum.update(bytemuck::cast_slice(values)));
        sum.update(&task.activations);
        Ok(Self { path, fingerprint: sum.finalize().into(), signal, kept_at: Instant::now() })
    }

    /// Returns how much was done.
    pub fn resume(&self, weights: &mut [f32]) -> Result<u64> {
        let file = match File::open(self.path) {
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => return Ok(0),
            other => other.map_err(|cause| cause.to_string().into()),
        };
        let read = file
            .and_then(Archive::open)
            .and_then(|mut archive| Ok((archive.own::<u64>("state")?, archive.own::<f32>("weights")?)));
        let (state, kept) = read.map_err(files::within(self.path))?;
        match state[..] {
            [fingerprint, done] if fingerprint == self.fingerprint && kept.len() == weights.len() => {
                weights.copy_from_slice(&kept);
                eprintln!("Going on from {}", self.path.display());
                Ok(done)
            }
            _ => Err(about(self.path)("it is of another training. Delete it, or name another".into())),
        }
    }

    pub fn keep_if_due(&mut self, weights: &[f32], done: u64) -> Result {
        let signal = self.signal.load(Ordering::Relaxed);
        if signal != 0 || self.kept_at.elapsed() >= EVERY {
            files::write(self.path, |file| {
                NewArchive::new(file).add("state", &[self.fingerprint, done])?.add("weights", weights)?.finish()
            })?;
            self.kept_at = Instant::now();
        }
        if signal != 0 { Err(Error::Checkpointed { warned: signal == SIGUSR1 as usize }) } else { Ok(()) }
    }

    pub fn remove(self) {
        let _ = std::fs::remove_file(self.path);
    }
}
