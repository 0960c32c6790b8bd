//! Jobs as squeue and sacct show them.

use std::collections::BTreeSet;

use chrono::DateTime;
use serde::{Deserialize, Serialize};

use super::call::{Commands, Failure, fresh_mark, records};
use super::tres::Tres;
use crate::output::Output;
use crate::request::Array;
use crate::scheduler::JobState;
use crate::units::Minutes;

const QUEUE_FIELDS: &str = "JobID ArrayJobID ArrayTaskID UserName Account State Reason SubmitTime StartTime TimeLimit \
    tres-alloc RestartCnt PriorityLong NodeList Partition QOS WorkDir STDOUT STDERR Command Name";
const RECORD_FIELDS: &str = "JobID,JobIDRaw,Cluster,User,Account,State,Submit,Start,End,ElapsedRaw,TimelimitRaw,\
    AllocTRES,ReqTRES,ExitCode,NodeList,Partition,QOS,WorkDir,SubmitLine,JobName";
/// Asking for these leaves out all that still waits or runs.
const ENDINGS: &str = "BF,CA,CD,DL,F,NF,OOM,PR,RQ,RS,TO";
const MAX_NAME_CHARS: usize = 200;

/// How Slurm's users name a job: by its id or, in an array, by the array's and its index.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key {
    pub id: i64,
    pub task: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Sighting {
    pub key: Key,
    /// A task has one of its own once it has started.
    pub raw_id: i64,
    pub user: String,
    pub account: String,
    pub name: String,
    pub partition: String,
    pub qos: String,
    /// Slurm's own word.
    pub state: String,
    /// A requeue resets it.
    pub submitted_at: i64,
    /// Nothing if it is the partition's.
    pub limit: Option<Minutes>,
    /// What it was given, or else what it asks for.
    pub tres: Tres,
    /// Nothing if it has had no nodes.
    pub started_at: Option<i64>,
    pub nodes: String,
    pub directory: String,
    /// Holds the path of its script.
    pub origin: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Waiting,
    Running,
    /// It has stopped, and may be over or about to wait again.
    Leaving,
    Over(JobState),
}

/// As the controller knows it, which forgets it some minutes after its end.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Queued {
    pub job: Sighting,
    pub restarts: u32,
    pub reason: String,
    pub priority: i64,
    pub estimate: Option<i64>,
    /// The files of standard output and standard error.
    pub logs: [String; 2],
}

/// A run that is over, or a job that ended with none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ended {
    pub job: Sighting,
    pub cluster: String,
    pub ended_at: i64,
    /// Less the time that it was suspended.
    pub elapsed_seconds: i64,
    /// As a shell would give it.
    pub exit_code: i32,
}

impl Sighting {
    pub fn phase(&self) -> Phase {
        let over = Phase::Over;
        match self.state.as_str() {
            "COMPLETED" => over(JobState::Completed),
            "CANCELLED" | "REVOKED" => over(JobState::Cancelled),
            "FAILED" => over(JobState::Failed),
            "TIMEOUT" | "DEADLINE" => over(JobState::Timeout),
            "OUT_OF_MEMORY" => over(JobState::OutOfMemory),
            "NODE_FAIL" | "BOOT_FAIL" => over(JobState::NodeFail),
            "PREEMPTED" => over(JobState::Preempted),
            "COMPLETING" | "STAGE_OUT" => Phase::Leaving,
            "REQUEUED" | "REQUEUE_HOLD" | "SPECIAL_EXIT" => Phase::Waiting,
            _ if self.started_at.is_some() => Phase::Running,
            _ => Phase::Waiting,
        }
    }

    /// Slurm's word, if the portal has no state of that name.
    pub fn odd_state(&self) -> Option<&str> {
        serde_json::from_value::<JobState>(self.state.as_str().into()).is_err().then_some(&self.state)
    }
}

impl Queued {
    pub fn output(&self) -> Output {
        // For a task, squeue prints the usual name of a single job's log.
        let usual = format!("{}/slurm-{}.out", self.job.directory, self.job.raw_id);
        let given = |path: &'_ String| *path != usual && !["(null)", "N/A"].contains(&path.as_str());
        Output::observed(
            &self.job.directory,
            self.logs.each_ref().map(|path| if given(path) { path.as_str() } else { "" }),
        )
    }
}

impl Ended {
    /// What no other run has, even if ids are used again. Nothing if it never ran.
    pub fn attempt_key(&self) -> Option<String> {
        let Sighting { raw_id, submitted_at, started_at, .. } = self.job;
        Some(format!("{} {raw_id} {submitted_at} {}", self.cluster, started_at?))
    }

    /// The job runs on, with other resources and a new record.
    pub fn is_resize(&self) -> bool {
        self.job.state == "RESIZING"
    }

    /// Slurm records that as the signal 53.
    pub fn failed_to_start(&self) -> bool {
        self.exit_code == 128 + 53 && self.elapsed_seconds < 60 && self.job.state == "FAILED"
    }

    /// If a job's end reaches slurmdbd before its start, it first has a record with no array, name or folder.
    pub fn is_stub(&self) -> bool {
        self.job.directory.is_empty()
    }

    pub fn state(&self) -> JobState {
        match self.job.phase() {
            _ if self.job.state == "REQUEUED" || self.is_resize() => JobState::Requeued,
            Phase::Over(state) => state,
            _ => JobState::Failed,
        }
    }
}

fn time(text: &str) -> Option<i64> {
    text.parse().ok().filter(|seconds| (1..i64::from(u32::MAX) - 1).contains(seconds))
}

fn name(text: &str) -> String {
    text.chars().take(MAX_NAME_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

fn known(text: &str) -> String {
    if ["(null)", "n/a", "None assigned"].contains(&text) { String::new() } else { text.into() }
}

fn queued(fields: [&str; 21]) -> Option<Queued> {
    let [raw, id, task, user, account, state, reason, submit, start, limit, tres, restarts, priority, ..] = fields;
    let [.., nodes, partition, qos, directory, output, errors, script, title] = fields;
    let (nodes, start) = (known(nodes), time(start));
    let job = Sighting {
        key: Key { id: id.parse().ok()?, task: task.parse().ok() },
        raw_id: raw.parse().ok()?,
        user: user.into(),
        account: known(account),
        name: name(title),
        partition: partition.into(),
        qos: known(qos),
        state: state.into(),
        submitted_at: time(submit)?,
        limit: Minutes::from_slurm(limit),
        tres: Tres::read(tres),
        started_at: start.filter(|_| !nodes.is_empty()),
        nodes,
        directory: directory.into(),
        origin: script.into(),
    };
    Some(Queued {
        estimate: start.filter(|_| job.started_at.is_none()),
        job,
        restarts: restarts.parse().ok()?,
        reason: reason.into(),
        priority: priority.parse().unwrap_or(0),
        logs: [output, errors].map(String::from),
    })
}

/// Nothing for a step, or a job that has not ended. The tasks of an array that never ran share a record.
pub(super) fn ended(fields: [&str; 20]) -> Option<Vec<Ended>> {
    let [id, raw, cluster, user, account, state, submit, start, end, elapsed, limit, given, asked, exit, ..] = fields;
    let [.., nodes, partition, qos, directory, line, title] = fields;
    let Some(ended_at) = time(end).filter(|_| !raw.contains('.')) else { return Some(Vec::new()) };
    let (raw_id, (code, signal)) = (raw.parse().ok()?, exit.split_once(':')?);
    let keys = match id.split_once('_') {
        Some((array, tasks)) => {
            let (id, tasks) = (array.parse().ok()?, tasks.parse::<Array>().ok()?.indexes()?);
            tasks.into_iter().map(|task| Key { id, task: Some(task as u32) }).collect()
        }
        None => vec![Key { id: raw_id, task: None }],
    };
    let job = Sighting {
        key: Key::default(),
        raw_id,
        user: user.into(),
        account: account.into(),
        name: name(title),
        partition: partition.into(),
        qos: qos.into(),
        state: state.split(' ').next()?.into(),
        submitted_at: time(submit)?,
        limit: Minutes::from_slurm(limit),
        tres: Tres::read(if given.is_empty() { asked } else { given }),
        started_at: time(start).filter(|_| !given.is_empty() && !id.contains('[')),
        nodes: known(nodes),
        directory: directory.into(),
        origin: line.into(),
    };
    let exit_code =
        signal.parse::<i32>().ok().filter(|signal| *signal > 0).map_or(code.parse().ok()?, |n| 128 + n % 128);
    let row = Ended { job, cluster: cluster.into(), ended_at, elapsed_seconds: elapsed.parse().ok()?, exit_code };
    Some(keys.into_iter().map(|key| Ended { job: Sighting { key, ..row.job.clone() }, ..row.clone() }).collect())
}

/// One row that cannot be read fails the whole: a job that seems to be missing would be taken for ended.
pub(super) fn read_queue(text: &str, mark: &str) -> Result<Vec<Queued>, Failure> {
    let read = |fields: [&str; 21]| queued(fields).ok_or_else(|| Failure::unreadable("squeue", &fields[..9].join(" ")));
    records("squeue", text, mark).map(|fields| read(fields?)).collect()
}

/// A job's runs come in their order.
pub(super) fn read_records(text: &str, mark: &str) -> Result<Vec<Ended>, Failure> {
    let mut all = Vec::new();
    for fields in records("sacct", text, mark) {
        let fields = fields?;
        // One odd record must not keep all others from being charged.
        all.extend(ended(fields).unwrap_or_else(|| {
            tracing::error!("a job is not counted: {}", Failure::unreadable("sacct", &fields[..11].join(" ")));
            Vec::new()
        }));
    }
    all.sort_by_key(|row| (row.job.submitted_at, row.job.key, row.ended_at));
    Ok(all)
}

impl Commands {
    /// Every job that the controller knows, with each task of an array by itself.
    pub async fn queue(self) -> Result<Vec<Queued>, Failure> {
        let (mark, mut command) = (fresh_mark(), Self::command("squeue --all --array --noheader --states=all"));
        let format: Vec<_> = QUEUE_FIELDS.split_whitespace().map(|field| format!("{field}:{mark}")).collect();
        // Unlike an argument, a variable is hidden from other users.
        command.env("SQUEUE_FORMAT2", format.join(","));
        read_queue(&self.run(command, String::new()).await?, &mark)
    }

    /// Also the ids of those that sacct lists as not ended.
    async fn records(self, selection: String) -> Result<(Vec<Ended>, Vec<i64>), Failure> {
        let mark = fresh_mark();
        let options = "--allusers --allocations --duplicates --noheader --parsable --noconvert";
        let text =
            self.ask(&format!("sacct {options} --delimiter={mark} --format={RECORD_FIELDS} {selection}")).await?;
        let open = records::<20>("sacct", &text, &mark)
            .flatten()
            .filter(|row| time(row[7]).is_some() && time(row[8]).is_none());
        Ok((read_records(&text, &mark)?, open.filter_map(|row| row[1].parse().ok()).collect()))
    }

    /// What ended between two times, both included.
    pub async fn ended_between(self, from: i64, until: i64) -> Result<Vec<Ended>, Failure> {
        let [from, until] = [from, until].map(|at| DateTime::from_timestamp(at, 0).unwrap_or_default().format("%FT%T"));
        Ok(self.records(format!("--state={ENDINGS} --starttime={from} --endtime={until}")).await?.0)
    }

    /// What has ended under these ids, whenever that was, and the raw ids of those that accounting takes for running.
    pub async fn look_up(self, ids: &BTreeSet<i64>) -> Result<(Vec<Ended>, Vec<i64>), Failure> {
        if ids.is_empty() {
            return Ok(Default::default());
        }
        self.records(format!("--jobs={}", ids.iter().map(i64::to_string).collect::<Vec<_>>().join(","))).await
    }
}
