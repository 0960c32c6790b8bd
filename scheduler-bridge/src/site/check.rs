//! Reads a site file, and reports any mistake with its line.

use std::collections::BTreeSet;

use toml::de::{DeTable, DeValue};

use super::{Names, Site};
use crate::request::Array;
use crate::units::Minutes;

#[derive(Debug, thiserror::Error)]
pub enum SiteError {
    #[error("cannot read this site file: {cause}. Give a file, or one of these names: {known}")]
    Unreadable { cause: std::io::Error, known: String },
    #[error("the site file has a mistake on line {line}: {what}")]
    Mistake { line: usize, what: String },
}

/// The keys that lead to a mistake, joined by slashes, and what it is.
pub(super) type Checked = Result<(), (String, String)>;

pub(super) fn require(holds: bool, at: impl ToString, what: impl ToString) -> Checked {
    if holds { Ok(()) } else { Err((at.to_string(), what.to_string())) }
}

/// Safe in a directive, in a folder's name and in a spreadsheet.
pub fn is_plain(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

/// The byte at which the deepest of the keys that the file has is written.
fn locate(text: &str, path: &str) -> usize {
    let Ok(root) = DeTable::parse(text) else { return 0 };
    let root = DeValue::Table(root.into_inner());
    let (mut value, mut at) = (&root, 0);
    for key in path.split('/') {
        let Some(next) = value.get(key).or_else(|| value.get(key.parse::<usize>().ok()?)) else { break };
        (value, at) = (next.get_ref(), next.span().start);
    }
    at
}

impl Site {
    pub fn parse(text: &str) -> Result<Self, SiteError> {
        let mistake = |at: usize, what| SiteError::Mistake {
            line: 1 + text.bytes().take(at).filter(|byte| *byte == b'\n').count(),
            what,
        };
        let site: Self = toml::from_str(text)
            .map_err(|error| mistake(error.span().map_or(0, |span| span.start), error.message().into()))?;
        let checked = site.check_limits().and_then(|()| site.check_catalogues()).and_then(|()| site.check_nodes());
        let checked = checked.and_then(|()| super::preset::check(&site.presets));
        checked.map(|()| site).map_err(|(path, what)| mistake(locate(text, &path), what))
    }

    fn check_limits(&self) -> Checked {
        let limits = &self.limits;
        let lawful = |default: Minutes, most: Minutes| (Minutes(1)..=most).contains(&default);
        require(
            lawful(limits.default_time, limits.max_time),
            "limits/default_time",
            "default_time must be from 1 minute to max_time",
        )?;
        require(limits.memory_per_cpu.0 > 0, "limits/memory_per_cpu", "memory_per_cpu must be at least 1M")?;
        require(
            u64::from(limits.max_array_index) < Array::MAX_TASKS,
            "limits/max_array_index",
            "max_array_index may be at most 1000000",
        )?;
        for (name, partition) in &self.partitions {
            let most = partition.max_time.unwrap_or(limits.max_time);
            require(
                lawful(partition.default_time.unwrap_or(most), most),
                format!("partitions/{name}/default_time"),
                "default_time must be from 1 minute to max_time",
            )?;
        }
        for (index, folder) in self.read_only.iter().enumerate() {
            require(
                folder.is_absolute() && folder.parent().is_some(),
                format!("read_only/{index}"),
                "give the full path of a folder below /",
            )?;
        }
        Ok(())
    }

    fn check_catalogues(&self) -> Checked {
        let names = [
            ("gpus", Vec::from_iter(self.gpus.keys())),
            ("partitions", Vec::from_iter(self.partitions.keys())),
            ("qos", Vec::from_iter(self.qos.keys())),
        ];
        for (table, name) in names.iter().flat_map(|(table, names)| names.iter().map(move |name| (table, name))) {
            let rule =
                format!("“{name}” must be letters and digits, with only dots, hyphens or underscores among them");
            require(is_plain(name), format!("{table}/{name}"), rule)?;
        }
        for (name, gpu) in &self.gpus {
            require(
                name.parse::<u64>().is_err(),
                format!("gpus/{name}"),
                "Slurm would take this GPU type for a count",
            )?;
            require(
                gpu.tflops.values().all(|rate| *rate > 0.0 && rate.is_finite()),
                format!("gpus/{name}/tflops"),
                "a rate must be above 0",
            )?;
        }
        if let Some(name) = &self.default_gpu_type {
            require(self.gpus.contains_key(name), "default_gpu_type", format!("{name} needs a [gpus.{name}] table"))?;
        }
        if let Some((name, _)) = self.partitions.iter().filter(|(_, partition)| partition.default).nth(1) {
            return require(false, format!("partitions/{name}/default"), "only one partition can be the default");
        }
        let defaults = self.qos.values().filter(|qos| qos.default).count();
        self.qos.keys().next().map_or(Ok(()), |name| {
            require(defaults == 1, format!("qos/{name}"), "exactly one QoS must have default = true")
        })
    }

    fn check_nodes(&self) -> Checked {
        let rule = "with Slurm, the site file must list the nodes. `gpuport admin adopt-slurm` drafts one that does";
        require(!self.is_slurm() || !self.nodes.is_empty(), "scheduler", rule)?;
        let mut seen = BTreeSet::new();
        for (index, group) in self.nodes.iter().enumerate() {
            let at = |key: &str| format!("nodes/{index}/{key}");
            if let Some(name) = group.names.all.iter().find(|name| !seen.insert(*name)) {
                return require(false, at("names"), format!("two nodes are named {name}"));
            }
            require(seen.len() <= Names::MOST, at("names"), format!("a site may have at most {} nodes", Names::MOST))?;
            require(group.cpus > 0, at("cpus"), "a node needs at least one CPU")?;
            require(group.memory.0 > 0, at("memory"), "a node needs memory")?;
            require(
                group.max_cpus_per_gpu.is_none_or(|ratio| ratio >= 1.0),
                at("max_cpus_per_gpu"),
                "max_cpus_per_gpu must be at least 1",
            )?;
            require(
                group.features.iter().all(|name| is_plain(name)),
                at("features"),
                "a feature is letters and digits, with only dots, hyphens or underscores among them",
            )?;
            for (name, count) in &group.gpus {
                require(
                    self.gpus.contains_key(name),
                    at(&format!("gpus/{name}")),
                    format!("{name} needs a [gpus.{name}] table"),
                )?;
                require(
                    (1..=1024).contains(count),
                    at(&format!("gpus/{name}")),
                    "a node has 1 to 1024 cards of a type",
                )?;
            }
            require(
                self.partitions.is_empty() || !group.partitions.is_empty(),
                at("partitions"),
                "these nodes are in no partition",
            )?;
            for name in &group.partitions {
                require(
                    self.partitions.contains_key(name),
                    at("partitions"),
                    format!("{name} needs a [partitions.{name}] table"),
                )?;
            }
        }
        let empty = self
            .partitions
            .keys()
            .find(|name| !self.nodes.is_empty() && !self.nodes.iter().any(|group| group.partitions.contains(name)));
        empty.map_or(Ok(()), |name| {
            require(false, format!("partitions/{name}"), format!("no node is in the partition {name}"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mistake_is_reported_with_its_line() {
        let node = "[[nodes]]\nnames = 'n[1-2]'\ncpus = 1\nmemory = '1G'\n";
        let preset = "[[presets]]\nid = 'p'\ntitle = 'P'\nfields = [{ name = 'x', label = 'X' }]\n";
        let cases = [
            ("name = 'x'\n\n[limits]\nmax_tmie = '5m'".to_owned(), 4, "unknown field `max_tmie`"),
            ("\ntimezone = 'Mars/Olympus'".into(), 2, "timezone"),
            ("[gpus.a100]\nprice = 0.0005".into(), 2, "three decimals"),
            ("[gpus.a100]\ntflops = { fp128 = 1 }".into(), 2, "fp128"),
            ("[limits]\nmax_time = '5m'\ndefault_time = '1h'".into(), 3, "default_time"),
            ("[limits]\nmemory_per_cpu = '16'".into(), 2, "Add a unit"),
            ("read_only = [\n'/data',\n'/']".into(), 3, "below /"),
            ("\n\ndefault_gpu_type = 't4'".into(), 3, "[gpus.t4]"),
            ("\n[qos.a]\n[qos.b]".into(), 2, "exactly one"),
            (format!("{node}gpus = {{ t4 = 1 }}"), 5, "[gpus.t4]"),
            (format!("{node}partitions = ['long']"), 5, "[partitions.long]"),
            (format!("{node}{node}"), 6, "two nodes are named n1"),
            (format!("{preset}script = 'run {{{{y}}}}'"), 5, "no field y"),
            (format!("{preset}script = 'echo \"{{{{x}}}}\"'"), 5, "inside quotes"),
            (format!("{preset}options = {{ colour = 'red' }}"), 5, "no option"),
        ];
        for (text, line, cause) in cases {
            let message = Site::parse(&text).unwrap_err().to_string();
            assert!(message.contains(&format!("line {line}:")) && message.contains(cause), "{text}\n{message}");
        }
    }

    #[test]
    fn the_examples_load_and_read_the_same_when_saved_on_windows() {
        for (name, text) in super::super::EXAMPLES {
            let site = Site::parse(&format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
            assert_eq!(format!("{site:?}"), format!("{:?}", Site::load(name).unwrap()));
        }
        let graham = Site::load("graham").unwrap();
        assert_eq!(graham.nodes.iter().map(|group| group.names.all.len()).sum::<usize>(), 1263);
        assert_eq!(super::super::preset::check(super::super::preset::built_in()), Ok(()));
    }
}
