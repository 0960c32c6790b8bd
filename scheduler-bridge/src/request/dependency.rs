//! `--dependency`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::units::JobId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum When {
    Started,
    Ended,
    Succeeded,
    Failed,
    /// Each task waits for the task of the same index in another array.
    TaskSucceeded,
    StagedOut,
}

const NAMES: [(&str, When); 6] = [
    ("after", When::Started),
    ("afterany", When::Ended),
    ("afterok", When::Succeeded),
    ("afternotok", When::Failed),
    ("aftercorr", When::TaskSucceeded),
    ("afterburstbuffer", When::StagedOut),
];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Condition {
    pub when: When,
    pub job: JobId,
    /// One task of an array, and not all of it.
    pub task: Option<u32>,
    pub delay_minutes: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dependency {
    pub conditions: Vec<Condition>,
    /// Waits for the owner's earlier jobs of the same name.
    pub singleton: bool,
    /// One condition is enough, as `?` says, where `,` asks for all.
    pub any: bool,
}

fn condition(when: When, text: &str) -> Option<Condition> {
    let (id, delay) = text.split_once('+').unwrap_or((text, "0"));
    let (job, task) = id.split_once('_').unwrap_or((id, "*"));
    let task = if task == "*" { None } else { Some(task.parse().ok()?) };
    let job = job.parse::<u32>().ok().filter(|job| *job > 0)?;
    Some(Condition { when, job: JobId(job.into()), task, delay_minutes: delay.parse().ok()? })
}

impl FromStr for Dependency {
    type Err = String;
    fn from_str(value: &str) -> Result<Self, String> {
        let form = "it takes singleton, or after, afterany, afterok, afternotok or aftercorr with job \
            ids, such as afterok:123";
        if value.contains(',') && value.contains('?') {
            return Err("conditions are joined all by commas or all by question marks".into());
        }
        let mut dependency = Self { any: value.contains('?'), ..Self::default() };
        for entry in value.to_lowercase().split([',', '?']).filter(|_| !["", "0"].contains(&value)) {
            let (name, ids) = entry.split_once(':').unwrap_or(("afterany", entry));
            let when = NAMES.iter().find(|known| known.0 == name).ok_or(form)?.1;
            if entry == "singleton" {
                dependency.singleton = true;
                continue;
            }
            for id in ids.split(':') {
                let new = condition(when, id).ok_or(form)?;
                dependency.conditions.extend((!dependency.conditions.contains(&new)).then_some(new));
            }
        }
        Ok(dependency)
    }
}

/// Slurm's own spelling.
impl fmt::Display for Dependency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let conditions = self.conditions.iter().map(|Condition { when, job, task, delay_minutes }| {
            let name = NAMES.iter().find(|known| known.1 == *when).map_or("", |known| known.0);
            let whole_array = if *when == When::TaskSucceeded { "_*" } else { "" };
            let task = task.map_or(whole_array.into(), |task| format!("_{task}"));
            let delay = if *delay_minutes > 0 { format!("+{delay_minutes}") } else { String::new() };
            format!("{name}:{job}{task}{delay}")
        });
        let all: Vec<_> = conditions.chain(self.singleton.then(|| "singleton".into())).collect();
        f.write_str(&all.join(if self.any { "?" } else { "," }))
    }
}
