//! Waiting jobs, as the scheduler takes them.

use std::sync::Arc;

use scheduler_bridge::host::Owner;
use scheduler_bridge::output::Task;
use scheduler_bridge::rules::{Cap, Needs};
use scheduler_bridge::scheduler::Ticket;
use scheduler_bridge::site::Site;
use scheduler_bridge::units::JobId;
use sqlx::Row;
use sqlx::sqlite::SqliteRow;

use super::store::Terms;
use crate::app::App;
use crate::db::Columns;
use crate::error::Result;

/// The limits on what one user has running.
pub fn caps_of_user(site: &Site, user: u32, needs: &Needs) -> Vec<Cap> {
    let qos = needs.qos.as_deref().unwrap_or_default();
    let gpus = needs.running_gpus_per_user.filter(|_| needs.gpus > 0).map(|limit| Cap {
        key: format!("gpus {user} {qos}"),
        limit: limit.into(),
        takes: needs.gpus,
        reason: format!("A user may have {limit} GPUs running{}{qos}", if qos.is_empty() { "" } else { " under " }),
    });
    let jobs = site.limits.running_jobs_per_user.map(|limit| Cap {
        key: format!("jobs {user}"),
        limit: limit.into(),
        takes: 1,
        reason: format!("A user may have {limit} running at a time"),
    });
    gpus.into_iter().chain(jobs).collect()
}

/// What all of a submission's jobs have in common.
fn shared(site: &Site, row: &SqliteRow) -> sqlx::Result<Ticket> {
    let Terms { needs, output, recipe, array_limit, .. } = row.json("terms")?;
    let owner = Owner {
        id: row.try_get("user_id")?,
        name: row.try_get("username")?,
        link: row.try_get("unix_account")?,
        projects: vec![(row.try_get("project_id")?, needs.account.clone())],
    };
    let first = JobId(row.try_get("submission_id")?);
    let throttle = array_limit.map(|limit| Cap {
        key: format!("array {first}"),
        limit: limit.into(),
        takes: 1,
        reason: format!("Its array runs at most {limit} at a time"),
    });
    Ok(Ticket {
        name: row.try_get("name")?,
        caps: throttle.into_iter().chain(caps_of_user(site, owner.id, &needs)).collect(),
        folder: super::folder(first),
        script: row.try_get::<&str, _>("script")?.into(),
        needs: Arc::new(needs),
        output: Arc::new(output),
        recipe: Arc::new(recipe),
        owner,
        ..Ticket::default()
    })
}

/// Those that nothing keeps back, among `these` and the `most` jobs that follow `after`.
pub async fn read(app: &App, these: &[JobId], after: JobId, most: usize) -> Result<Vec<Ticket>> {
    // An array's script and terms come with its first row alone.
    let query = sqlx::query(
        "WITH ready AS NOT MATERIALIZED (
            SELECT * FROM jobs WHERE state = 'PENDING' AND stop IS NULL AND not_before IS NULL AND hold IS NULL)
         SELECT j.id, j.submission_id, j.array_index, j.user_id, j.project_id, j.name, j.restarts, j.queued_at, j.fresh,
            u.username, u.unix_account, iif(j.fresh, s.terms, NULL) AS terms, iif(j.fresh, s.script, NULL) AS script
         FROM (SELECT *, submission_id IS NOT lag(submission_id) OVER (ORDER BY id) AS fresh FROM (
            SELECT * FROM ready WHERE id IN (SELECT value FROM json_each(?1)) AND +id <= ?2
            UNION ALL SELECT * FROM (SELECT * FROM ready WHERE id > ?2 ORDER BY id LIMIT ?3))) j
         CROSS JOIN submissions s ON s.id = j.submission_id CROSS JOIN users u ON u.id = j.user_id ORDER BY j.id",
    );
    let query = query.bind(serde_json::to_string(these)?).bind(after.0).bind(most as i64);
    let mut tickets = Vec::<Ticket>::new();
    for row in query.fetch_all(&mut *app.db.read().await?).await? {
        let common = match tickets.last() {
            Some(before) if !row.try_get::<bool, _>("fresh")? => before.clone(),
            _ => shared(&app.machine.site, &row)?,
        };
        let array = JobId(row.try_get("submission_id")?);
        tickets.push(Ticket {
            job: JobId(row.try_get("id")?),
            restarts: row.try_get("restarts")?,
            queued_at: row.try_get("queued_at")?,
            task: row.try_get::<Option<u32>, _>("array_index")?.map(|index| Task { array, index }),
            ..common
        });
    }
    Ok(tickets)
}
