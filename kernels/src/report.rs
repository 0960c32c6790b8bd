//! What a workload says while it runs, and at its end.

use std::fmt;
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::{Machine, Result};

#[derive(Debug, Serialize)]
pub struct Report {
    pub what: String,
    pub device: String,
    /// Of computing. Reading and writing files is not in it.
    pub seconds: f64,
    pub rate: f64,
    pub unit: &'static str,
    /// Relative.
    pub residual: Option<f64>,
    pub note: Option<String>,
}

impl Report {
    /// `amount` is in the unit, before its “per second”.
    pub(crate) fn new(what: String, machine: &Machine, seconds: f64, (amount, unit): (f64, &'static str)) -> Self {
        Self {
            what,
            device: machine.name(),
            seconds,
            rate: amount / seconds.max(1e-9),
            unit,
            residual: None,
            note: None,
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { what, device, seconds, rate, unit, residual, note } = self;
        let time = if *seconds < 1.0 { format!("{:.2} ms", 1000.0 * seconds) } else { format!("{seconds:.2} s") };
        let decimals = (1.0 - rate.log10().floor()).clamp(1.0, 9.0) as usize;
        write!(out, "{what} on {device}: {time}, {rate:.decimals$} {unit}")?;
        residual.iter().try_for_each(|residual| write!(out, "\nRelative residual {residual:.2e}"))?;
        note.iter().try_for_each(|note| write!(out, "\n{note}"))
    }
}

/// Returns the last result, and the median time in seconds.
pub fn timed<T>(repeat: u32, mut work: impl FnMut() -> Result<T>) -> Result<(T, f64)> {
    let mut times = Vec::new();
    loop {
        let (began, result) = (Instant::now(), work()?);
        times.push(began.elapsed());
        if times.len() >= repeat as usize {
            times.sort_unstable();
            return Ok((result, times[times.len() / 2].as_secs_f64()));
        }
    }
}

/// Works once to warm up, and then until the time is up. Returns how often, and the seconds that this took.
pub fn repeated(length: Duration, mut work: impl FnMut() -> Result) -> Result<(u64, f64)> {
    work()?;
    let (began, mut progress) = (Instant::now(), Progress::new());
    for count in 1.. {
        work()?;
        if began.elapsed() >= length {
            return Ok((count, began.elapsed().as_secs_f64()));
        }
        progress.say(|| format!("{count} rounds"));
    }
    Ok((0, 0.0))
}

/// A line a second at first, and fewer as it goes on.
pub struct Progress {
    began: Instant,
    next: Duration,
}

impl Progress {
    pub fn new() -> Self {
        Self { began: Instant::now(), next: Duration::from_secs(1) }
    }

    pub fn say(&mut self, line: impl FnOnce() -> String) {
        let elapsed = self.began.elapsed();
        if elapsed >= self.next {
            eprintln!("{:>5} s  {}", elapsed.as_secs(), line());
            self.next = elapsed + (elapsed / 20).clamp(Duration::from_secs(1), Duration::from_secs(60));
        }
    }
}

/// For one long call of a library, which cannot say how far it is.
pub fn patiently<T>(what: &str, work: impl FnOnce() -> T) -> T {
    let (done, wait) = std::sync::mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let mut progress = Progress::new();
            while wait.recv_timeout(Duration::from_secs(1)) == Err(std::sync::mpsc::RecvTimeoutError::Timeout) {
                progress.say(|| what.into());
            }
        });
        (work(), drop(done)).0
    })
}
