//! Refuses what would not fit, since the kernel would rather kill a process than deny it memory.

use crate::{Error, Result};

fn number(text: &str) -> Option<u64> {
    text.split_whitespace().next()?.parse().ok()
}

/// The least of what the job was given and what the machine has free.
fn available() -> u64 {
    let variable = |name| number(&std::env::var(name).ok()?).filter(|value| *value > 0);
    let given = variable("SLURM_MEM_PER_NODE")
        .or_else(|| Some(variable("SLURM_MEM_PER_CPU")? * variable("SLURM_CPUS_ON_NODE")?));
    let free = std::fs::read_to_string("/proc/meminfo").ok().and_then(|all| number(all.split_once("MemAvailable:")?.1));
    given
        .map(|mebibytes| mebibytes << 20)
        .into_iter()
        .chain(free.map(|kibibytes| kibibytes << 10))
        .min()
        .unwrap_or(u64::MAX)
}

/// Of the product of these, in bytes.
pub fn size(factors: &[usize]) -> u64 {
    factors.iter().fold(1, |bytes, factor| bytes.saturating_mul(*factor as u64))
}

pub fn fits(bytes: u64) -> bool {
    check(bytes).is_ok()
}

pub fn check(needed: u64) -> Result {
    let available = if needed > 1 << 20 { available() } else { u64::MAX };
    if needed <= available {
        return Ok(());
    }
    let advice = std::env::var_os("SLURM_JOB_ID").map_or("", |_| ". Give the job more memory");
    Err(Error::OutOfMemory { needed, available, whose: "memory", advice })
}
