//! Jobs as Slurm's commands see them, and the ways of naming them.

use std::borrow::Cow;
use std::str::FromStr;
use std::sync::Arc;

use frontend::data::Hold;
use scheduler_bridge::request::Array;
use scheduler_bridge::rules::Needs;
use scheduler_bridge::scheduler::JobState;
use scheduler_bridge::slurm::code_of;
use scheduler_bridge::units::{JobId, MebiBytes, Minutes};
use serde::{Deserialize, Serialize};
use sqlx::{AssertSqlSafe, Row};

use super::Context;
use crate::db::gathered;
use crate::error::Result;
use crate::jobs::dependencies::UNKNOWN;
use crate::jobs::number::Number;
use crate::usage::scope::Scope;

/// In the order of [`JobState`].
pub const STATES: [(&str, &str); 10] = [
    ("PENDING", "PD"),
    ("RUNNING", "R"),
    ("COMPLETED", "CD"),
    ("FAILED", "F"),
    ("CANCELLED", "CA"),
    ("TIMEOUT", "TO"),
    ("OUT_OF_MEMORY", "OOM"),
    ("NODE_FAIL", "NF"),
    ("PREEMPTED", "PR"),
    ("REQUEUED", "RQ"),
];
/// Stands where a site has no partitions, or no QoS.
pub const NONE: &str = "(null)";

/// Of the jobs and tasks that one command names.
const MAX_NAMED: u64 = 200_000;

/// Times are Unix seconds.
#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    /// The portal's.
    pub key: JobId,
    /// That of the job, or of its array.
    pub id: i64,
    pub task: Option<u32>,
    pub name: Option<String>,
    pub user: String,
    pub project: String,
    pub state: JobState,
    pub partition: String,
    pub qos: String,
    pub nodes: i64,
    pub cpus: i64,
    pub memory_mb: MebiBytes,
    pub gpus: i64,
    pub gpu_type: Option<String>,
    pub time_limit_minutes: Minutes,
    pub submitted_at: i64,
    #[serde(skip_serializing)]
    not_before: Option<i64>,
    #[serde(skip_serializing)]
    hold: Option<Hold>,
    /// A long queue is mostly of jobs that need none of what follows, so the query leaves it out.
    #[serde(default)]
    pub raw_id: Option<i64>,
    #[serde(default)]
    pub started_at: Option<i64>,
    #[serde(default)]
    pub ended_at: Option<i64>,
    #[serde(default)]
    pub node_list: Option<String>,
    #[serde(default)]
    pub exit_code: Option<i32>,
    #[serde(default)]
    pub restarts: u32,
    #[serde(default)]
    pub peak_memory_mb: Option<MebiBytes>,
    /// Slurm's code for why it waits.
    #[serde(skip_deserializing)]
    pub reason: Option<Arc<str>>,
    #[serde(skip_deserializing)]
    pub estimated_start: Option<i64>,
    /// The waiting tasks that it stands for, if it is not just one.
    #[serde(skip)]
    pub folded: Option<String>,
}

/// Each is large, and a long queue is moved about several times.
pub type Records = Vec<Box<Record>>;

pub enum Which<'a> {
    /// Everyone's, since the queue shows who holds what.
    Active,
    /// Those among these that meet a condition on `j`.
    These(&'a [JobId], &'a str),
    /// The same, with a record for each of their earlier attempts too.
    EveryAttempt(&'a [JobId], &'a str),
}

impl Record {
    pub fn state_name(&self) -> &'static str {
        STATES[self.state as usize].0
    }

    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or("(hidden)")
    }

    pub fn partition(&self) -> &str {
        if self.partition.is_empty() { NONE } else { &self.partition }
    }

    /// A job that waits may have several.
    pub fn is_in(&self, partitions: &[String]) -> bool {
        self.partition.split(',').any(|partition| super::admits(partitions, partition))
    }

    pub fn number(&self) -> String {
        match (&self.folded, self.task) {
            (Some(tasks), _) => format!("{}_[{tasks}]", self.id),
            (None, Some(task)) => format!("{}_{task}", self.id),
            (None, None) => self.id.to_string(),
        }
    }

    /// What its script has as `$SLURM_JOB_ID`.
    pub fn raw_id(&self) -> i64 {
        self.raw_id.unwrap_or(self.id)
    }

    pub fn elapsed(&self, now: i64) -> i64 {
        self.started_at.map_or(0, |start| self.ended_at.unwrap_or(now) - start).max(0)
    }

    /// In seconds.
    pub fn limit(&self) -> Option<i64> {
        (self.time_limit_minutes < Needs::LONGEST).then(|| self.time_limit_minutes.seconds())
    }

    pub fn start_or_estimate(&self) -> Option<i64> {
        self.started_at.or(self.estimated_start)
    }

    pub fn end_or_deadline(&self) -> Option<i64> {
        self.ended_at.or_else(|| Some(self.start_or_estimate()? + self.limit()?))
    }

    pub fn reason(&self) -> &str {
        self.reason.as_deref().unwrap_or(match self.state {
            JobState::Failed => "NonZeroExitCode",
            JobState::Timeout => "TimeLimit",
            JobState::OutOfMemory => "OutOfMemory",
            _ => "None",
        })
    }

    /// sacct shows any other only when it is asked for by its id.
    pub fn is_eligible(&self) -> bool {
        !["JobHeldUser", "JobHeldAdmin", "Dependency", "BeginTime"].contains(&self.reason())
    }

    pub fn exit_code(&self) -> Cow<'static, str> {
        match (self.state, self.exit_code) {
            (JobState::OutOfMemory, _) => "0:125".into(),
            (JobState::Failed, code) => format!("{}:0", code.unwrap_or(1)).into(),
            _ => "0:0".into(),
        }
    }

    pub fn tres(&self) -> String {
        let typed = self
            .gpu_type
            .as_ref()
            .filter(|name| !name.contains('+'))
            .map(|name| format!(",gres/gpu:{name}={}", self.gpus));
        let gpus =
            if self.gpus > 0 { format!("{},gres/gpu={}", typed.unwrap_or_default(), self.gpus) } else { String::new() };
        format!("cpu={}{gpus},mem={},node={}", self.cpus, self.memory_mb, self.nodes)
    }
}

impl Context {
    /// In the order of their keys. A job's name is hidden as it is on the queue's page.
    pub async fn records(&self, which: Which<'_>) -> Result<Records> {
        let (app, actor) = (&self.call.app, &self.call.actor);
        let select = |later: &str, attempts: &str, condition: &str| {
            let [state, partition] = if attempts.is_empty() {
                ["j.state", "j.partitions"]
            } else {
                ["iif(a.restarts < j.restarts, a.state, j.state)", "coalesce(a.partition_name, j.partitions)"]
            };
            let gpu_type = if attempts.is_empty() { "j.gpu_type" } else { "coalesce(a.gpu_type, j.gpu_type)" };
            format!(
                "(SELECT json_group_array(json_array(j.id, coalesce(j.slurm_id, j.submission_id), j.array_index,
                    iif(?1 OR j.user_id = ?2 OR j.project_id IN (SELECT project_id FROM members WHERE user_id = ?2), j.name, NULL),
                    (SELECT username FROM users WHERE id = j.user_id), (SELECT name FROM projects WHERE id = j.project_id), {state},
                    {partition}, j.qos, j.nodes, j.cpus, j.memory_mb, j.gpus, {gpu_type}, j.time_limit_minutes, j.submitted_at,
                    j.not_before, j.hold, coalesce(j.slurm_raw_id, j.slurm_id, j.id) {later}))
                 FROM jobs j {attempts} WHERE {condition})"
            )
        };
        let later = ", a.started_at, coalesce(a.ended_at, j.ended_at), a.node, a.exit_code, coalesce(a.restarts, j.restarts), a.peak_memory_mb";
        let (latest, among) = (
            "LEFT JOIN attempts a ON a.job_id = j.id AND a.restarts = j.restarts",
            "j.id IN (SELECT value FROM json_each(?3))",
        );
        // Two cores share a long queue. Each job is in one query, so none is missed as it starts.
        let half = |rest| {
            [
                select("", "", &format!("j.state = 'PENDING' AND j.id % 2 = {rest}")),
                select(later, latest, &format!("j.state = 'RUNNING' AND j.id % 2 = {rest} AND ?3 IS NOT NULL")),
            ]
        };
        let (ids, queries) = match which {
            Which::Active => (&[][..], vec![half(0), half(1)]),
            Which::These(ids, condition) => {
                (ids, vec![["'[]'".into(), select(later, latest, &format!("{among} AND {condition}"))]])
            }
            Which::EveryAttempt(ids, condition) => {
                let (earlier, condition) = (
                    "JOIN attempts a ON a.job_id = j.id AND a.restarts < j.restarts",
                    format!("{among} AND {condition}"),
                );
                (ids, vec![[select(later, earlier, &condition), select(later, latest, &condition)]])
            }
        };
        let (ids, sees_names) = (serde_json::to_string(ids)?, actor.is_admin() || app.machine.site.show_job_names);
        let parts = queries.into_iter().map(|[first, second]| {
            let (app, query) = (app.clone(), sqlx::query(AssertSqlSafe(format!("SELECT {first}, {second}"))));
            let query = query.bind(sees_names).bind(actor.id.0).bind(&ids);
            tokio::spawn(async move {
                let row = query.fetch_one(&mut *app.db.read().await?).await?;
                let part = |column: usize| Ok(serde_json::from_str::<Records>(row.try_get(column)?)?);
                [0, 1].into_iter().map(part).collect::<Result<Vec<_>>>()
            })
        });
        let mut records = Records::new();
        for part in Vec::from_iter(parts) {
            records.extend(part.await.map_err(std::io::Error::from)??.into_iter().flatten());
        }
        records.sort_by_cached_key(|record| (record.key, record.restarts));
        let mut last = <(Arc<str>, Arc<str>)>::default();
        for record in records.iter_mut().filter(|record| record.state == JobState::Pending) {
            (record.reason, record.estimated_start) = match (record.hold, record.not_before) {
                (Some(Hold::Owner), _) => (Some("JobHeldUser".into()), None),
                (Some(Hold::Admin), _) => (Some("JobHeldAdmin".into()), None),
                (Some(Hold::Funds), _) => (Some("AssocGrpGRESMinutes".into()), None),
                (None, Some(UNKNOWN)) => (Some("Dependency".into()), None),
                (None, Some(at @ 1..)) => (Some("BeginTime".into()), Some(at)),
                (None, _) => {
                    let outlook = app.scheduler.outlook(record.key);
                    if outlook.reason != last.0 {
                        last = (outlook.reason.clone(), code_of(&outlook.reason).into());
                    }
                    (Some(last.1.clone()), outlook.start)
                }
            };
        }
        Ok(records)
    }

    /// The condition on `j` that the caller may see a job's history.
    pub async fn sight(&self) -> Result<String> {
        Ok(Scope::visible(&mut *self.call.app.db.read().await?, &self.call.actor).await?.condition("j"))
    }

    /// The keys of all that are named, and the names that stand for nothing.
    pub async fn keys<'a>(&self, names: &'a [Name]) -> Result<(Vec<JobId>, Vec<&'a Name>)> {
        let (mut db, mut keys, mut unknown) = (self.call.app.db.read().await?, Vec::new(), Vec::new());
        let mut asked = 0;
        for name in names {
            asked = name.tasks.as_ref().map_or(0, |tasks| tasks.count()).saturating_add(asked);
            if asked.max(keys.len() as u64) > MAX_NAMED {
                return Err(super::refuse(format!("A command may name {MAX_NAMED} jobs and tasks.")));
            }
            // An array's id stands for all of its tasks.
            let query = sqlx::query(
                "SELECT json_group_array(j.id) FROM jobs named CROSS JOIN jobs j
                    ON j.id = named.id OR (j.submission_id = named.submission_id AND coalesce(named.slurm_id, named.submission_id) = ?2)
                 WHERE named.id = ?1 AND (?3 IS NULL OR j.array_index IN (SELECT value FROM json_each(?3)))",
            );
            let (key, tasks) = (
                Number::from(JobId(name.id)).key(&mut db).await?,
                name.tasks
                    .as_ref()
                    .map(|tasks| serde_json::to_string(&tasks.indexes().unwrap_or_default()))
                    .transpose()?,
            );
            let found: Vec<JobId> = gathered(&mut db, query.bind(key.0).bind(name.id).bind(tasks)).await?;
            unknown.extend(found.is_empty().then_some(name));
            keys.extend(found);
        }
        Ok((keys, unknown))
    }

    /// Puts an array's waiting tasks on one line.
    pub async fn fold(&self, records: Records) -> Result<Records> {
        let (mut folded, mut arrays) =
            (Records::with_capacity(records.len()), std::collections::BTreeMap::<_, (usize, Vec<u32>)>::new());
        for mut record in records {
            let Some(task) = record.task.filter(|_| record.state == JobState::Pending) else {
                folded.push(record);
                continue;
            };
            let (_, tasks) = arrays.entry(record.id).or_insert_with(|| (folded.len(), Vec::new()));
            record.raw_id = None;
            folded.extend(tasks.is_empty().then_some(record));
            tasks.push(task);
        }
        for (place, mut tasks) in arrays.into_values() {
            let limit = sqlx::query_scalar(
                "SELECT terms ->> 'array_limit' FROM jobs j JOIN submissions s ON s.id = submission_id WHERE j.id = ?",
            );
            let limit: Option<u32> =
                limit.bind(folded[place].key.0).fetch_one(&mut *self.call.app.db.read().await?).await?;
            tasks.sort_unstable();
            folded[place].folded = Some(ranges(&tasks) + &limit.map(|limit| format!("%{limit}")).unwrap_or_default());
        }
        Ok(folded)
    }

    /// On Slurm, people are known by their Unix accounts too.
    pub async fn usernames(&self, typed: &[String], me: bool) -> Result<Vec<String>> {
        let mut names = Vec::from_iter(me.then(|| self.call.actor.username.clone()));
        for name in typed {
            let query = sqlx::query_scalar(
                "SELECT username FROM users WHERE username = lower(?1) OR unix_account = ?1 ORDER BY username <> lower(?1)",
            );
            let found = query.bind(name).fetch_optional(&mut *self.call.app.db.read().await?).await?;
            names.push(
                found.ok_or_else(|| {
                    super::refuse(format!("Invalid user: {}", scheduler_bridge::problem::brief(name)))
                })?,
            );
        }
        Ok(names)
    }
}

/// Such as `1-3,7`, or `0-20:4` where all are as far apart.
fn ranges(tasks: &[u32]) -> String {
    match tasks {
        [first, second, _, _, _, .., last]
            if second - first > 1 && tasks.windows(2).all(|pair| pair[1] - pair[0] == second - first) =>
        {
            format!("{first}-{last}:{}", second - first)
        }
        _ => {
            let range =
                |run: &[u32]| if let [first, .., last] = run { format!("{first}-{last}") } else { run[0].to_string() };
            Vec::from_iter(tasks.chunk_by(|one, next| next - one == 1).map(range)).join(",")
        }
    }
}

/// `ID`, `ID_TASK` or `ID_[TASKS]`.
#[derive(Clone)]
pub struct Name {
    pub id: i64,
    tasks: Option<Array>,
}

/// Names between commas.
#[derive(Clone)]
pub struct Names(pub Vec<Name>);

impl Names {
    pub fn all(lists: Vec<Self>) -> Vec<Name> {
        lists.into_iter().flat_map(|list| list.0).collect()
    }
}

impl FromStr for Names {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let name = |text: &str| {
            let (id, tasks) =
                text.split_once('_').map_or((text, None), |(id, tasks)| (id, Some(tasks.trim_matches(['[', ']']))));
            Some(Name { id: id.parse().ok()?, tasks: tasks.map(str::parse).transpose().ok()? })
        };
        let mut inside = false;
        let parts = text.split(|letter| {
            inside = letter == '[' || (inside && letter != ']');
            letter == ',' && !inside
        });
        let names: Option<Vec<_>> = parts.filter(|part| !part.is_empty()).map(name).collect();
        // A variable that is not set must not come to mean every job.
        names.filter(|names| !names.is_empty()).map(Self).ok_or("Invalid job id")
    }
}
