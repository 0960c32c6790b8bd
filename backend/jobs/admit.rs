//! Judges a submission and, in the same transaction, stores it and holds its cost. So no two can spend the same hours.

use frontend::data::{Allocation, Preview};
use scheduler_bridge::request::{JobRequest, Problem};
use scheduler_bridge::rules::{self, Needs, Standing};
use scheduler_bridge::script;
use scheduler_bridge::units::JobId;

use super::query;
use super::submission::Submission;
use crate::accounts::{Actor, UserId};
use crate::app::App;
use crate::db::Connection;
use crate::error::{Error, Result};
use crate::files;
use crate::input::Check;
use crate::projects::ledger::{self, Entry};
use crate::projects::{AllocationId, ProjectId, allocations};

struct Judged {
    request: JobRequest,
    needs: Needs,
    payer: Option<(ProjectId, Allocation)>,
    problems: Vec<Problem>,
}

/// The project that the request names, if the user is in it. With none named, their only one.
async fn project(
    db: &mut Connection,
    user: UserId,
    request: &mut JobRequest,
    check: &mut Check,
) -> Result<Option<ProjectId>> {
    let query = sqlx::query_as(
        "SELECT id, name FROM members JOIN projects ON id = project_id WHERE user_id = ?1 AND ?2 IN (name, '') LIMIT 2",
    );
    let mut found: Vec<(i64, String)> = query.bind(user.0).bind(&request.account).fetch_all(db).await?;
    match (found.pop(), request.account.as_str()) {
        (Some((id, name)), _) if found.is_empty() => {
            request.account = name;
            return Ok(Some(ProjectId(id)));
        }
        (Some(_), _) => check.fail("project", "You are in several projects. Say which one pays."),
        (None, "") => check.fail("project", "You are in no project. Ask an admin to add you to one."),
        (None, name) => check.fail("project", format!("You are not a member of a project named “{name}”.")),
    }
    Ok(None)
}

async fn judge(
    app: &App,
    db: &mut Connection,
    actor: &Actor,
    submission: &Submission,
    mut check: Check,
    now: i64,
) -> Result<Judged> {
    let mut request = submission.request(&mut check);
    let payer = match project(db, actor.id, &mut request, &mut check).await? {
        Some(project) => allocations::in_force(db, project, now).await?.map(|allocation| (project, allocation)),
        None => None,
    };
    let left = payer.as_ref().map(|(_, allocation)| allocation.left);
    let standing = Standing { active_jobs: query::active_count(db, actor.id).await?, left };
    let rules::Verdict { needs, mut problems } = rules::judge(&app.machine.site, &request, standing);
    // A field that could not be read was judged at its default, which says nothing of use.
    problems.retain(|problem| check.problems.iter().all(|known| known.field != problem.field));
    if submission.program.is_some() {
        problems
            .iter_mut()
            .filter(|problem| problem.field == "command")
            .for_each(|problem| problem.field = "arguments".into());
    }
    check.problems.extend(problems);
    submission.check_workload(&needs, &mut check);
    check.problems.extend(app.scheduler.fault().map(|fault| Problem::new("", fault)));
    Ok(Judged { request, needs, payer, problems: check.problems })
}

/// `check` holds what was found wrong while reading the submission.
pub async fn preview(app: &App, actor: &Actor, submission: &Submission, check: Check, now: i64) -> Result<Preview> {
    let Judged { request, needs, payer, problems } =
        judge(app, &mut *app.db.read().await?, actor, submission, check, now).await?;
    let left = payer.map(|(_, allocation)| allocation.left);
    let priced = ["gpu_type", "gpus"].iter().all(|field| problems.iter().all(|problem| problem.field != *field));
    let timed = request.time_limit.is_some() || submission.time_limit.trim().is_empty();
    let hold = (priced && timed && needs.time_limit <= app.machine.site.limits.max_minutes).then(|| needs.hold());
    Ok(Preview {
        accepted: problems.is_empty(),
        problems,
        script: script(&request, &needs),
        hold_gpu_seconds: hold,
        left_gpu_seconds: left,
    })
}

pub async fn submit(app: &App, actor: &Actor, submission: &Submission, mut check: Check, now: i64) -> Result<JobId> {
    files::upload::check_program(app, actor, submission, &mut check).await?;
    let mut tx = app.db.write().await?;
    let Judged { request, needs, payer, problems } = judge(app, &mut tx, actor, submission, check, now).await?;
    let Some((project, allocation)) = payer.filter(|_| problems.is_empty()) else {
        return Err(Error::Invalid(problems));
    };
    let job = store(&mut tx, (actor.id, project, AllocationId(allocation.id)), &request, &needs, now).await?;
    tx.commit().await.map(|()| job)
}

/// With the site's defaults written out, so that it shows what the job really gets.
fn script(request: &JobRequest, needs: &Needs) -> String {
    script::write(&JobRequest { memory: Some(needs.memory), time_limit: Some(needs.time_limit), ..request.clone() })
}

/// Stores a job that has been judged, with its hold.
pub async fn store(
    db: &mut Connection,
    (user, project, allocation): (UserId, ProjectId, AllocationId),
    request: &JobRequest,
    needs: &Needs,
    now: i64,
) -> Result<JobId> {
    let insert = sqlx::query(
        "INSERT INTO jobs (user_id, project_id, allocation_id, name, state, gpu_type, prices, gpus, cpus, memory_mb,
             time_limit_minutes, held, submitted_at)
         VALUES (?, ?, ?, ?, 'PENDING', ?, ?, ?, ?, ?, ?, ?, ?)",
    )
    .bind(user.0)
    .bind(project.0)
    .bind(allocation.0)
    .bind(&request.name)
    .bind(request.gpu_type.as_ref().filter(|_| needs.gpus > 0))
    .bind(serde_json::to_string(&needs.gpu_types)?)
    .bind(needs.gpus)
    .bind(needs.cpus)
    .bind(needs.memory.0)
    .bind(needs.time_limit.0)
    .bind(needs.hold().0)
    .bind(now);
    let job = JobId(insert.execute(&mut *db).await?.last_insert_rowid());
    let insert = sqlx::query("INSERT INTO job_scripts (job_id, script) VALUES (?, ?)");
    insert.bind(job.0).bind(script(request, needs)).execute(&mut *db).await?;
    ledger::append(db, allocation, Entry::Hold(job), needs.hold(), now).await.map(|()| job)
}
