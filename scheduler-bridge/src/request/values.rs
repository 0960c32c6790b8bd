//! Reads options' values as sbatch does. Each error says what the option takes.

use std::str::FromStr;

use serde::Serialize;

use super::Moment;
use crate::units::{MebiBytes, Minutes};

/// What an amount is counted for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Per {
    Job,
    Node,
    Socket,
    Task,
    Cpu,
    Gpu,
}

/// A limit of zero is no limit.
pub(super) fn time(value: &str) -> Result<Minutes, String> {
    let limit = Minutes::from_slurm(value).ok_or("a time is written as minutes, HH:MM:SS, D-HH or D-HH:MM:SS")?;
    Ok(if limit.0 == 0 { Minutes::UNLIMITED } else { limit })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Memory {
    /// Zero asks for all of a node's.
    pub mb: MebiBytes,
    pub per: Per,
}

impl Memory {
    pub(super) fn read(value: &str, per: Per) -> Result<Self, String> {
        let mb = MebiBytes::from_slurm(value).ok_or("a size is a whole number with K, M, G or T, such as 16G")?;
        Ok(Self { mb, per })
    }

    pub fn option(self) -> &'static str {
        match self.per {
            Per::Cpu => "mem-per-cpu",
            Per::Gpu => "mem-per-gpu",
            _ => "mem",
        }
    }
}

/// A count, perhaps with `k` or `m` for 1024 or its square.
fn scaled(text: &str) -> Option<i64> {
    let digits = text.trim_end_matches(['k', 'K', 'm', 'M']);
    let shift = ["", "k", "m"].iter().position(|suffix| text[digits.len()..].eq_ignore_ascii_case(suffix))?;
    Some(i64::from(digits.parse::<u32>().ok()?) << (10 * shift)).filter(|count| *count <= i32::MAX.into())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct NodeRange {
    pub min: i64,
    pub max: i64,
}

impl FromStr for NodeRange {
    type Err = String;
    fn from_str(value: &str) -> Result<Self, String> {
        let (low, high) = value.split_once('-').unwrap_or((value, value));
        match (if low.is_empty() && !high.is_empty() { Some(1) } else { scaled(low) }, scaled(high)) {
            (Some(min), Some(max)) if max >= min && max > 0 => Ok(Self { min: min.max(1), max }),
            (Some(_), Some(1..)) => Err("the smaller count comes first".into()),
            _ => Err("a node count is a number from 1, or a range such as 2-4".into()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Gpus {
    #[serde(skip)]
    pub option: &'static str,
    #[serde(rename = "type")]
    pub gpu_type: Option<String>,
    pub count: i64,
    pub per: Per,
}

/// The GPUs in an option's comma-separated list, and its other entries.
pub(super) fn gpus(option: &'static str, value: &str) -> Result<(Vec<Gpus>, Vec<String>), String> {
    let per = match option {
        "gpus" => Per::Job,
        "gpus-per-task" => Per::Task,
        "gpus-per-socket" => Per::Socket,
        _ => Per::Node,
    };
    let form = if option == "gres" {
        "GPUs are asked for as gpu:COUNT or gpu:TYPE:COUNT"
    } else {
        "it takes COUNT or TYPE:COUNT"
    };
    let (mut gpus, mut others) = (Vec::new(), Vec::new());
    let list = if option == "gres" && value.eq_ignore_ascii_case("none") { "" } else { value };
    for entry in list.split(',').filter(|entry| !entry.is_empty()) {
        let mut parts: Vec<_> = entry.split(':').collect();
        let name = if option == "gres" { parts.remove(0) } else { "gpu" };
        let (gpu_type, count) = match parts[..] {
            [] => (None, 1),
            [only] => scaled(only).map_or((Some(only), 1), |count| (None, count)),
            [gpu_type, count] => (Some(gpu_type), scaled(count).ok_or(form)?),
            _ => return Err(form.into()),
        };
        let plain =
            |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        let misspelt =
            name != "gpu" && (name.to_lowercase().starts_with("gpu") || name.starts_with(|c: char| c.is_ascii_digit()));
        if !plain(name) || misspelt || gpu_type.is_some_and(|name| !plain(name) || name.starts_with('-')) {
            return Err(form.into());
        }
        match name {
            "gpu" => gpus.push(Gpus { option, gpu_type: gpu_type.map(String::from), count, per }),
            _ => others.push(entry.into()),
        }
    }
    Ok((gpus, others))
}

pub(crate) const MAIL_TYPES: [&str; 11] = [
    "BEGIN",
    "END",
    "FAIL",
    "INVALID_DEPEND",
    "REQUEUE",
    "STAGE_OUT",
    "ARRAY_TASKS",
    "TIME_LIMIT",
    "TIME_LIMIT_50",
    "TIME_LIMIT_80",
    "TIME_LIMIT_90",
];

/// sbatch passes over a word that it does not know, as long as it knows one.
pub(super) fn mail_types(value: &str) -> Result<Vec<&'static str>, String> {
    let mut types = Vec::new();
    for word in value.to_uppercase().split(',') {
        match word {
            "NONE" => return Ok(Vec::new()),
            "ALL" => types.extend(&MAIL_TYPES[..6]),
            word => types.extend(MAIL_TYPES.iter().find(|known| **known == word)),
        }
    }
    if types.is_empty() { Err(format!("it takes NONE, ALL, or some of {}", MAIL_TYPES.join(", "))) } else { Ok(types) }
}

const SIGNALS: [(&str, u16); 16] = [
    ("HUP", 1),
    ("INT", 2),
    ("QUIT", 3),
    ("ABRT", 6),
    ("KILL", 9),
    ("USR1", 10),
    ("USR2", 12),
    ("ALRM", 14),
    ("TERM", 15),
    ("CONT", 18),
    ("STOP", 19),
    ("TSTP", 20),
    ("TTIN", 21),
    ("TTOU", 22),
    ("URG", 23),
    ("XCPU", 24),
];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, serde::Deserialize)]
pub struct Signal {
    pub name: String,
    pub seconds_before_end: u16,
    pub batch_shell_only: bool,
}

impl Signal {
    pub fn number(&self) -> i32 {
        let known = SIGNALS.iter().find(|known| known.0 == self.name);
        known.map_or_else(|| self.name.parse().unwrap_or(0), |known| known.1.into())
    }
}

impl FromStr for Signal {
    type Err = String;
    fn from_str(value: &str) -> Result<Self, String> {
        let read = || {
            let value = value.to_uppercase();
            let (signal, seconds) = value.split_once('@').unwrap_or((&value, "60"));
            let bare = signal.trim_start_matches(['R', 'B']);
            let batch_shell_only = signal[..signal.len() - bare.len()].contains('B');
            let bare = bare.strip_prefix(':').unwrap_or(bare);
            let number = bare.parse::<u16>().ok().filter(|number| *number > 0);
            let known = SIGNALS
                .iter()
                .find(|known| Some(known.1) == number || known.0 == bare.strip_prefix("SIG").unwrap_or(bare));
            let name = known.map(|known| known.0.into()).or(number.map(|number| number.to_string()))?;
            Some(Self {
                name,
                seconds_before_end: if seconds.is_empty() { 0 } else { seconds.parse().ok()? },
                batch_shell_only,
            })
        };
        read().ok_or_else(|| "it takes [B:]SIGNAL[@SECONDS], such as B:USR1@120, with at most 65535 seconds".into())
    }
}

/// Checks the value of an option that a request keeps only as text.
pub(super) fn check(option: &str, value: Option<&str>) -> Result<(), String> {
    let require = |valid: bool, takes: &str| if valid { Ok(()) } else { Err(format!("it takes {takes}")) };
    let text = value.unwrap_or_default();
    let one_of = |words: &str| {
        let known = |word: &str| words.split(", ").any(|known| known.eq_ignore_ascii_case(word));
        require(value.is_none() || text.split(',').all(known), &format!("one of {words}"))
    };
    match option {
        "ntasks" | "ntasks-per-node" | "ntasks-per-gpu" | "ntasks-per-core" | "ntasks-per-socket" | "cpus-per-task"
        | "cpus-per-gpu" | "mincpus" | "sockets-per-node" | "cores-per-socket" | "threads-per-core" => {
            require(text.trim_start().parse::<i32>().is_ok_and(|count| count > 0), "a whole number from 1")
        }
        "core-spec" | "thread-spec" | "wait-all-nodes" => require(text.parse::<u16>().is_ok(), "a whole number"),
        "priority" => {
            require(text.parse::<u32>().is_ok() || text.eq_ignore_ascii_case("top"), "a whole number, or TOP")
        }
        "nice" => require(
            !text.starts_with('-') && text.parse::<u64>().ok().is_none_or(|nice| nice < 0x7fff_fffe),
            "a whole number from 0",
        ),
        "tmp" => Memory::read(text, Per::Node).map(drop),
        "delay-boot" => time(text).map(drop),
        "deadline" => text.parse::<Moment>().map(drop),
        "open-mode" => require(text.starts_with(['a', 'A', 't', 'T']), "append or truncate"),
        "exclusive" => one_of("user, mcs, exclusive, oversubscribe"),
        "hint" => one_of("compute_bound, memory_bound, multithread, nomultithread"),
        "gres-flags" => one_of("enforce-binding, disable-binding"),
        "kill-on-invalid-dep" => one_of("yes, no"),
        "distribution" => {
            let methods = ["*", "arbitrary", "block", "cyclic", "fcyclic", "nopack", "pack"];
            let known = |word: &str| methods.contains(&word) || word.starts_with("plane");
            require(text.to_lowercase().split([':', ',']).all(known), "methods such as block, cyclic or block:cyclic")
        }
        "help" | "usage" | "version" => Err("it makes sbatch print a text and submit nothing".into()),
        "uid" | "gid" => Err("a job runs as whoever submits it".into()),
        _ => Ok(()),
    }
}
