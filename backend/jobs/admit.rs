//! Judges a job and, in the same transaction, stores it and holds its cost. So no two can spend the same hours.

use frontend::data::{Allocation, Preview};
use scheduler_bridge::draft::Draft;
use scheduler_bridge::problem::Problem;
use scheduler_bridge::rules::{Court, Standing, Verdict};
use scheduler_bridge::script::Script;
use scheduler_bridge::units::JobId;
use sqlx::Row;
use sqlx::sqlite::SqliteRow;

use super::store::{self, Origin, Payer};
use super::{dependencies, outlook, runnable};
use crate::accounts::Actor;
use crate::app::App;
use crate::db::{Columns, Connection};
use crate::error::{Error, Result};
use crate::exceptions::limits;
use crate::projects::{AllocationId, ProjectId, allocations};
use crate::{clock, secret, slurm};

/// The user's standing, and who would pay for a job in each project that has an allocation.
async fn standing(
    db: &mut Connection,
    (app, actor, home): (&App, &Actor, &str),
    script: &Script,
    now: i64,
) -> Result<(Standing, Vec<(String, Payer)>)> {
    // One query, since every submission waits for it in turn. An account may have been suspended since its request came.
    let query = sqlx::query(sqlx::AssertSqlSafe(format!(
        "SELECT p.name, p.id AS project, a.id AS allocation_id, a.starts_at, a.ends_at, a.granted, a.held, a.used, a.raw,
            a.gpu_types, a.member_cap, (SELECT taken FROM shares WHERE allocation_id = a.id AND user_id = ?1) AS own,
            (SELECT json_group_object(qos, jobs) FROM active_jobs WHERE user_id = ?1) AS active, ({}) AS raises
         FROM users u CROSS JOIN members m ON m.user_id = u.id CROSS JOIN projects p ON p.id = m.project_id
            LEFT JOIN allocations a ON a.project_id = p.id AND a.starts_at <= ?2 AND a.ends_at > ?2
         WHERE u.id = ?1 AND u.status = 'active'",
        limits::IN_FORCE
    )));
    let rows = query.bind(actor.id.0).bind(now).fetch_all(&mut *db).await?;
    let project =
        |row: &SqliteRow| Ok((row.try_get("name")?, row.try_get("project")?, allocations::from_row_if_any(row)?));
    let projects: Vec<(String, i64, Option<Allocation>)> = rows.iter().map(project).collect::<sqlx::Result<_>>()?;
    let standing = Standing {
        active_jobs: rows.first().map(|row| row.json("active")).transpose()?.unwrap_or_default(),
        projects: Some(
            projects.iter().map(|(name, _, each)| (name.clone(), each.as_ref().map(allocations::funds))).collect(),
        ),
        raises: rows.first().map(|row| row.json("raises")).transpose()?.unwrap_or_default(),
        home: Some((actor.username.clone(), home.into())),
        hopeless_dependency: dependencies::hopeless(db, &script.request, app.slurm.is_some()).await?,
    };
    let payer = |(name, project, allocation): (String, i64, Option<Allocation>)| {
        Some((name, Payer { user: actor.id, project: ProjectId(project), allocation: AllocationId(allocation?.id) }))
    };
    Ok((standing, projects.into_iter().filter_map(payer).collect()))
}

/// What would happen if the job were submitted now.
pub async fn preview(app: &App, actor: &Actor, draft: &Draft, now: i64) -> Result<Preview> {
    let (script, home) = (&draft.script, actor.owner().home());
    let mut problems = runnable::problems(app, actor, draft).await?;
    let (standing, _) = standing(&mut *app.db.read().await?, (app, actor, &home), script, now).await?;
    // Looking for fixes judges many requests.
    let Verdict { needs, problems: broken, mut warnings } =
        tokio::task::block_in_place(|| Court::of(&app.machine.site, &standing, now).judge(script));
    let fits = broken.is_empty();
    let priced = broken.iter().all(|problem| problem.field != "gpu_type");
    problems.extend(broken.into_iter().chain(runnable::workload_problems(script, &needs)));
    warnings.extend(runnable::module_warning(app, script));
    let outlook = if fits { Some(outlook::foresee(app, actor, &script.request, &needs, now).await?) } else { None };
    let (wait_reason, start) = outlook.map(|outlook| (outlook.reason.to_string(), outlook.start)).unzip();
    Ok(Preview {
        wait_reason: wait_reason.filter(|_| start != Some(Some(now))),
        estimated_start: start.flatten().map(clock::time),
        wait_seconds: start.flatten().map(|start| (start - now).max(0)),
        accepted: problems.is_empty(),
        problems,
        warnings,
        script: script.text().into(),
        gpu_types: needs.gpu_types.keys().cloned().collect(),
        jobs: needs.copies,
        hold_gpu_seconds: (priced && needs.copies > 0).then(|| needs.total_hold()),
        left_gpu_seconds: standing
            .projects
            .into_iter()
            .flatten()
            .find(|(name, _)| *name == needs.account)
            .and_then(|(_, funds)| Some(funds?.spendable())),
    })
}

pub const KEY: &str = "Idempotency-Key";

#[derive(Clone, Copy, Default)]
pub struct Extras<'a> {
    /// The same text here gives the same job again, and no other.
    pub once: Option<&'a str>,
    /// For the script.
    pub arguments: &'a [String],
    /// For a job whose script gives it none.
    pub name: Option<&'a str>,
}

/// Returns the job, or the first task of an array, and what goes unheeded in its script.
pub async fn submit(
    app: &App,
    actor: &Actor,
    draft: &Draft,
    Extras { once, arguments, name }: Extras<'_>,
    now: i64,
) -> Result<(JobId, Vec<Problem>)> {
    let (script, home) = (&draft.script, actor.owner().home());
    if runnable::problems(app, actor, draft).await?.is_empty() {
        let key = once.map(|once| secret::hash(&format!("{} {once}", actor.id.0)));
        let mut tx = app.db.write().await?;
        if let Some((job, same)) = store::made_with(&mut tx, key.as_deref(), script, arguments).await? {
            if !same {
                return Err(Error::invalid(
                    KEY,
                    format!("This idempotency key has made job {job}, which is a different one. Use a new key."),
                ));
            }
            // The first click's work may be waiting for this very commit.
            return tx.commit().await.map(|()| (job, Vec::new()));
        }
        let (standing, payers) = standing(&mut tx, (app, actor, &home), script, now).await?;
        let court = Court::of(&app.machine.site, &standing, now);
        if let Some((needs, warns)) = court.accept_and_warn(script)
            && runnable::workload_problems(script, &needs).is_empty()
            && let Some((_, payer)) = payers.into_iter().find(|(name, _)| *name == needs.account)
        {
            let (preset, name) = (draft.preset_values(), name.map(String::from));
            let origin =
                Origin { once: key, preset, arguments: arguments.into(), home, name, for_slurm: app.slurm.is_some() };
            let job = store::insert(&mut tx, payer, script, needs, origin, (now, app.machine.site.zone())).await?;
            tx.commit().await?;
            let warnings = warns.then(|| court.judge(script).warnings).into_iter().flatten();
            let warnings = warnings.chain(runnable::module_warning(app, script));
            return Ok((job, warnings.chain(slurm::handover::outcome(app, job).await?).collect()));
        }
    }
    // The reasons are worked out without holding the writer, by when the standing may have changed for the better.
    let problems = preview(app, actor, draft, now).await?.problems;
    Err(if problems.is_empty() {
        Error::invalid("", "The project's balance was changing just then. Submit again.")
    } else {
        Error::Invalid(problems)
    })
}
