//! Where a job's output goes: `--output` and `--error`, with Slurm's patterns.

use serde::{Deserialize, Serialize};

use crate::request::JobRequest;
use crate::units::JobId;

/// One task of an array. The array's id is that of its first task.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Task {
    pub array: JobId,
    pub index: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Output {
    pattern: Option<String>,
    errors: Option<String>,
    pub append: bool,
}

/// What a pattern can name.
pub struct Names<'a> {
    pub job: JobId,
    pub task: Option<Task>,
    pub name: &'a str,
    pub user: &'a str,
    pub node: &'a str,
}

impl Output {
    pub fn of(request: &JobRequest) -> Self {
        let text = |option| request.text(option).map(String::from);
        Self { pattern: text("output"), errors: text("error"), append: request.appends() }
    }

    /// The files for standard output and standard error, relative to the job's folder.
    pub fn files(&self, names: &Names) -> [String; 2] {
        let pattern =
            self.pattern.as_deref().unwrap_or(if names.task.is_some() { "slurm-%A_%a.out" } else { "slurm-%j.out" });
        [pattern, self.errors.as_deref().unwrap_or(pattern)].map(|pattern| expand(pattern, names))
    }
}

/// A backslash anywhere turns the patterns off. A number after `%` pads with zeros.
fn expand(pattern: &str, names: &Names) -> String {
    if pattern.contains('\\') {
        return pattern.replace('\\', "");
    }
    let (mut path, mut rest) = (String::new(), pattern);
    while let Some((before, after)) = rest.split_once('%') {
        let tail = after.trim_start_matches(|c: char| c.is_ascii_digit());
        let width = after[..after.len() - tail.len()].parse().unwrap_or(0).min(10);
        let number = |number: i64| format!("{number:0width$}");
        let value = match tail.chars().next() {
            Some('%') => Some("%".into()),
            Some('j' | 'J') => Some(number(names.job.0)),
            Some('A') => Some(number(names.task.map_or(names.job, |task| task.array).0)),
            Some('a') => Some(number(names.task.map_or(u32::MAX - 1, |task| task.index).into())),
            Some('n' | 't') => Some(number(0)),
            Some('s') => Some("batch".into()),
            Some('N') => Some(names.node.into()),
            Some('u') => Some(names.user.into()),
            // A name must not lead into another folder.
            Some('x') => Some(names.name.replace('/', "_").replace("..", "__")),
            _ => None,
        };
        path += before;
        path += value.as_deref().unwrap_or("%");
        rest = if value.is_some() { &tail[1..] } else { after };
    }
    path + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_expand_as_in_slurm() {
        let names = Names {
            job: JobId(12),
            task: Some(Task { array: JobId(10), index: 2 }),
            name: "../x",
            user: "u",
            node: "n",
        };
        assert_eq!(expand("%u/%x_%A_%3a.%j@%N 100%% %q%", &names), "u/___x_10_002.12@n 100% %q%");
        assert_eq!(expand("a\\%j", &names), "a%j");
    }
}
