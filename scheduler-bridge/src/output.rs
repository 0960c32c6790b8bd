//! Where a job's output goes: `--output` and `--error`, with Slurm's patterns.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::request::JobRequest;
use crate::units::JobId;

/// One task of an array. The array's id is that of its first task.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, schemars::JsonSchema)]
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
    /// The owner's, as the job sees it.
    home: String,
    /// The working folder, if it is in the home and not the job's own.
    directory: Option<String>,
    /// No sandbox keeps the files to the home, as on Slurm.
    anywhere: bool,
}

const NULL: &str = "/dev/null";

/// A path as the shell would take it in the folder `base`, without `.` and `..`.
pub fn absolute(home: &str, base: &str, path: &str) -> String {
    let whole = match path.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')) {
        Some(rest) => format!("{home}{rest}"),
        None if path.starts_with('/') => path.into(),
        None => format!("{base}/{path}"),
    };
    let mut parts = Vec::new();
    for part in whole.split('/').filter(|part| !["", "."].contains(part)) {
        if part == ".." { _ = parts.pop() } else { parts.push(part) }
    }
    format!("/{}", parts.join("/"))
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
    pub fn of(request: &JobRequest, home: &str) -> Self {
        let (text, home) = (|option| request.text(option).map(String::from), absolute("", "", home));
        let directory = request.text("chdir").map(|path| absolute(&home, &home, path));
        let directory = directory.filter(|path| Path::new(path).starts_with(&home));
        Self {
            pattern: text("output"),
            errors: text("error"),
            append: request.appends(),
            home,
            directory,
            anywhere: false,
        }
    }

    pub fn on_slurm(request: &JobRequest, home: &str) -> Self {
        let directory = request.text("chdir").map(|path| absolute(home, home, path));
        Self { directory, anywhere: true, ..Self::of(request, home) }
    }

    /// Of a job that came to Slurm another way. An empty pattern stands for the usual one.
    pub fn observed(directory: &str, [pattern, errors]: [&str; 2]) -> Self {
        let [pattern, errors] = [pattern, errors].map(|each| Some(each.to_owned()).filter(|each| !each.is_empty()));
        Self { pattern, errors, directory: Some(directory.into()), anywhere: true, ..Self::default() }
    }

    /// The full paths for standard output and standard error. `folder` is the job's own, relative to the home.
    fn paths(&self, names: &Names, folder: &str) -> [String; 2] {
        let pattern =
            self.pattern.as_deref().unwrap_or(if names.task.is_some() { "slurm-%A_%a.out" } else { "slurm-%j.out" });
        let base = self.directory.clone().unwrap_or_else(|| format!("{}/{folder}", self.home));
        [pattern, self.errors.as_deref().unwrap_or(pattern)]
            .map(|each| absolute(&self.home, &base, &expand(each, names, None)))
    }

    fn in_home(&self, path: &str) -> Option<String> {
        path.strip_prefix(&self.home)?.strip_prefix('/').filter(|_| path != NULL).map(String::from)
    }

    /// Nothing for what is thrown away. In a sandbox they are relative to the home, and none lies outside it.
    pub fn files(&self, names: &Names, folder: &str) -> [Option<String>; 2] {
        self.paths(names, folder)
            .map(|path| if self.anywhere { (path != NULL).then_some(path) } else { self.in_home(&path) })
    }

    /// For each of the two, whether it lies in the home, or is meant to be thrown away.
    pub(crate) fn are_writable(&self, user: &str) -> [bool; 2] {
        let names = Names { job: JobId(1), task: None, name: "name", user, node: "node" };
        self.paths(&names, "jobs/1").map(|path| path == NULL || self.in_home(&path).is_some())
    }
}

/// A backslash anywhere turns the patterns off. A number after `%` pads with zeros. `rank` is that of a step's task.
pub(crate) fn expand(pattern: &str, names: &Names, rank: Option<usize>) -> String {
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
            Some('n') => Some(number(0)),
            Some('t') => Some(number(rank.unwrap_or(0) as i64)),
            Some('s') => Some(rank.map_or_else(|| "batch".into(), |_| number(std::process::id().into()))),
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
        assert_eq!(expand("%u/%x_%A_%3a.%j@%N 100%% %q%", &names, None), "u/___x_10_002.12@n 100% %q%");
        assert_eq!(expand("a\\%j", &names, None), "a%j");
    }
}
