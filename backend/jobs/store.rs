//! Stores an admitted submission: its script once, and a job with a hold for each of its tasks.

use chrono_tz::Tz;
use scheduler_bridge::draft::Values;
use scheduler_bridge::output::Output;
use scheduler_bridge::recipe::Recipe;
use scheduler_bridge::request::Dependency;
use scheduler_bridge::rules::Needs;
use scheduler_bridge::script::Script;
use scheduler_bridge::units::JobId;
use serde::{Deserialize, Serialize};

use super::dependencies;
use crate::accounts::UserId;
use crate::db::{Columns, Connection};
use crate::error::Result;
use crate::mail;
use crate::projects::{AllocationId, ProjectId};

#[derive(Clone, Copy)]
pub struct Payer {
    pub user: UserId,
    pub project: ProjectId,
    pub allocation: AllocationId,
}

/// What was settled at admission, for all of a submission's jobs. It is stored as JSON, so a new field needs a default.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Terms {
    pub needs: Needs,
    pub output: Output,
    pub recipe: Recipe,
    /// How many of an array's tasks may run at once.
    pub array_limit: Option<u32>,
    pub dependency: Option<Dependency>,
    /// Unix seconds.
    pub begin: i64,
    /// The form's preset and its fields, for running the job again.
    pub preset: Values,
}

/// What comes with a script.
#[derive(Default)]
pub struct Origin {
    pub once: Option<Vec<u8>>,
    pub preset: Values,
    pub arguments: Vec<String>,
    /// The owner's, as the job sees it.
    pub home: String,
    /// For a job whose script gives it none.
    pub name: Option<String>,
    pub for_slurm: bool,
}

/// For a job that was given no name: the file that its last command runs, or else that command.
fn default_name(script: &Script) -> String {
    let last = script
        .body()
        .lines()
        .rfind(|line| line.starts_with(|c: char| !c.is_whitespace() && c != '#'))
        .unwrap_or_default();
    let words =
        shlex::split(last.trim_start_matches("exec ").trim_start_matches("gpuport kernel ")).unwrap_or_default();
    let names = words.iter().filter_map(|word| word.rsplit('/').next());
    let name = names
        .clone()
        .find(|name| [".py", ".cu", ".sh", ".jl", ".R"].iter().any(|kind| name.ends_with(kind)))
        .or(names.clone().next());
    name.filter(|name| name.len() <= 60 && !["", "done", "fi", "esac"].contains(name) && !name.contains(['=', '\n']))
        .unwrap_or("job")
        .into()
}

pub async fn terms(db: &mut Connection, submission: JobId) -> Result<Terms> {
    Ok(sqlx::query("SELECT terms FROM submissions WHERE id = ?")
        .bind(submission.0)
        .fetch_one(db)
        .await?
        .json("terms")?)
}

/// With whether it has this script and these arguments.
pub async fn made_with(
    db: &mut Connection,
    key: Option<&[u8]>,
    script: &Script,
    arguments: &[String],
) -> Result<Option<(JobId, bool)>> {
    let Some(key) = key else { return Ok(None) };
    let query = sqlx::query_as(
        "SELECT id, script = ? AND terms -> '$.recipe.arguments' = json(?) FROM submissions WHERE once = ?",
    );
    let found = query.bind(script.text()).bind(serde_json::to_string(arguments)?).bind(key).fetch_optional(db).await?;
    Ok(found.map(|(id, same)| (JobId(id), same)))
}

pub async fn insert(
    db: &mut Connection,
    payer: Payer,
    script: &Script,
    needs: Needs,
    Origin { once, preset, arguments, home, name, for_slurm }: Origin,
    (now, zone): (i64, Tz),
) -> Result<JobId> {
    let request = &script.request;
    let terms = Terms {
        needs: Needs { time_limit: needs.time_limit.min(Needs::LONGEST), ..needs },
        preset,
        output: if for_slurm { Output::on_slurm(request, &home) } else { Output::of(request, &home) },
        recipe: Recipe::of(script, arguments, &home),
        array_limit: request.array.as_ref().and_then(|array| array.limit),
        // Slurm keeps a job back for these two itself.
        dependency: request.dependency.clone().filter(|_| !for_slurm),
        begin: request.begin.filter(|_| !for_slurm).map_or(now, |begin| begin.at(now, zone)),
    };
    let needs = &terms.needs;
    let indexes: Vec<_> = match request.array.as_ref().and_then(|array| array.indexes()) {
        Some(all) => all.into_iter().map(Some).collect(),
        None => vec![None],
    };
    // A trigger enters each job's hold in the ledger.
    let last = sqlx::query(
        "INSERT INTO submissions (id, terms, once, script, handover)
         SELECT max(id, coalesce(?20, 0)) + 1, ?1, ?18, ?19, iif(?20, 'due', NULL) FROM last_job;
         INSERT INTO jobs (id, submission_id, array_index, user_id, project_id, allocation_id, name, state, gpu_type,
            gpus, cpus, memory_mb, time_limit_minutes, qos, held, submitted_at, not_before, mail, hold, queued_at, partitions, nodes)
         SELECT first + key, first, value, ?2, ?3, ?4, ?5, 'PENDING', ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14,
            coalesce(?16, (SELECT job_mail FROM users WHERE id = ?2)), ?17, iif(coalesce(?14, ?17) IS NULL, ?13, NULL), ?21, ?22
         FROM (SELECT max(id) AS first FROM submissions) CROSS JOIN json_each(?15)",
    )
    .bind(serde_json::to_string(&terms)?)
    .bind(payer.user.0)
    .bind(payer.project.0)
    .bind(payer.allocation.0)
    .bind(request.text("job-name").map(String::from).or(name).unwrap_or_else(|| default_name(script)))
    .bind(needs.gpu_types.keys().next().filter(|_| needs.gpu_types.len() == 1))
    .bind(needs.gpus)
    .bind(needs.cpus)
    .bind(needs.memory.0)
    .bind(needs.time_limit.0)
    .bind(needs.qos.as_deref().unwrap_or_default())
    .bind(needs.hold().0)
    .bind(now)
    .bind(if terms.dependency.is_some() {
        Some(dependencies::UNKNOWN)
    } else {
        Some(terms.begin).filter(|begin| *begin > now)
    })
    .bind(serde_json::to_string(&indexes)?)
    .bind(request.has("mail-type").then(|| mail::jobs::stored(request.mail_types.iter().copied())))
    .bind(request.has("hold").then_some("owner"))
    .bind(once)
    .bind(script.text())
    .bind(for_slurm.then_some(crate::slurm::KEYS_ABOVE))
    .bind(needs.partitions.join(","))
    .bind(needs.nodes)
    .execute(&mut *db)
    .await?
    .last_insert_rowid();
    let first = last + 1 - indexes.len() as i64;
    if terms.dependency.is_some() {
        dependencies::review(db, JobId(first), None).await?;
    }
    Ok(JobId(first))
}
