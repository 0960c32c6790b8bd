//! A site's hardware, limits and prices, from one TOML file. An unknown key is a mistake.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use chrono_tz::Tz;
use serde::Deserialize;

use crate::units::{MebiBytes, Minutes, Price};

/// The site files that ship inside the program, by name.
const EXAMPLES: [(&str, &str); 1] = [("example", include_str!("../sites/example.toml"))];

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Site {
    pub name: Option<String>,
    /// Where days and months begin in reports. The machine's own zone, if not given.
    pub timezone: Option<Tz>,
    pub limits: Limits,
    pub gpus: BTreeMap<String, GpuType>,
    /// This machine as it is found, if not given.
    pub nodes: Vec<Node>,
    /// Software and data-set folders that every job may read.
    pub read_only: Vec<PathBuf>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub default_minutes: Minutes,
    pub max_minutes: Minutes,
    pub memory_per_cpu_mb: MebiBytes,
    /// Waiting or running.
    pub jobs_per_user: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            default_minutes: Minutes(60),
            max_minutes: Minutes(7 * 1440),
            memory_per_cpu_mb: MebiBytes(1024),
            jobs_per_user: 10_000,
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GpuType {
    pub memory_gb: Option<u32>,
    pub price: Price,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Node {
    pub name: String,
    pub cpus: u32,
    pub memory_mb: MebiBytes,
    /// How many cards of each type.
    #[serde(default)]
    pub gpus: BTreeMap<String, u32>,
}

#[derive(Debug, thiserror::Error)]
pub enum SiteError {
    #[error("cannot read the site file {path}: {cause}. Give a file, or one of these names: {names}",
        names = EXAMPLES.map(|(name, _)| name).join(", "))]
    Unreadable { path: String, cause: std::io::Error },
    #[error("the site file has a mistake: {0}")]
    Syntax(#[from] toml::de::Error),
    #[error("the site file has a mistake: {0}")]
    Inconsistent(String),
}

impl Site {
    /// Reads a built-in example by its name, or else a file.
    pub fn load(name_or_path: &str) -> Result<Self, SiteError> {
        match EXAMPLES.iter().find(|(name, _)| *name == name_or_path) {
            Some((_, text)) => Self::parse(text),
            None => Self::parse(
                &std::fs::read_to_string(name_or_path)
                    .map_err(|cause| SiteError::Unreadable { path: name_or_path.into(), cause })?,
            ),
        }
    }

    pub fn parse(text: &str) -> Result<Self, SiteError> {
        let site: Self = toml::from_str(text)?;
        site.inconsistency().map_or(Ok(site), |mistake| Err(SiteError::Inconsistent(mistake)))
    }

    pub fn zone(&self) -> Tz {
        self.timezone.unwrap_or(Tz::UTC)
    }

    fn inconsistency(&self) -> Option<String> {
        let Limits { default_minutes, max_minutes, memory_per_cpu_mb, .. } = self.limits;
        if default_minutes.0 < 1 || default_minutes > max_minutes || max_minutes.0 > 366 * 1440 {
            return Some("limits need 1 ≤ default_minutes ≤ max_minutes ≤ 527040 (a year)".into());
        }
        if memory_per_cpu_mb.0 < 1 {
            return Some("memory_per_cpu_mb must be at least 1".into());
        }
        let plain = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        if let Some(name) = self.gpus.keys().chain(self.nodes.iter().map(|node| &node.name)).find(|name| !plain(name)) {
            return Some(format!(
                "the name “{name}” must be letters and digits, with only dots, hyphens or underscores among them"
            ));
        }
        if let Some(folder) = self.read_only.iter().find(|folder| !folder.is_absolute() || folder.parent().is_none()) {
            return Some(format!("read_only needs the full path of a folder below /, not {}", folder.display()));
        }
        let mut names = BTreeSet::new();
        self.nodes.iter().find_map(|node| {
            let name = &node.name;
            if !names.insert(name) {
                return Some(format!("two nodes are named {name}"));
            }
            if node.cpus == 0 || node.memory_mb.0 < 1 || node.gpus.values().any(|count| !(1..=1024).contains(count)) {
                return Some(format!("node {name} needs CPUs, memory, and 1 to 1024 of each GPU type that it names"));
            }
            let unknown = node.gpus.keys().find(|gpu_type| !self.gpus.contains_key(*gpu_type))?;
            Some(format!("node {name} has the GPU type {unknown}, which needs a [gpus.{unknown}] table"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mistakes_name_their_cause() {
        let cases = [
            ("name = 'x'\n\n[limits]\nmax_minuets = 5", "line 4"),
            ("timezone = 'Mars/Olympus'", "line 1"),
            ("[gpus.a100]\nprice = 0.0005", "three decimals"),
            ("[limits]\nmax_minutes = 5", "default_minutes"),
            ("read_only = ['/']", "below /"),
            ("[[nodes]]\nname = 'n'\ncpus = 1\nmemory_mb = 1\ngpus = { t4 = 1 }", "[gpus.t4]"),
        ];
        for (text, cause) in cases {
            let message = Site::parse(text).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let site = Site::parse(&format!("\u{feff}{}", EXAMPLES[0].1.replace('\n', "\r\n"))).unwrap();
        assert_eq!(format!("{site:?}"), format!("{:?}", Site::load("example").unwrap()));
    }
}
