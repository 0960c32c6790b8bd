//! Projects as someone may see them: their own, or all for an admin.

use frontend::data::{Adjustment, Allocation, Paged, Project};
use scheduler_bridge::units::GpuSeconds;
use sqlx::sqlite::SqliteRow;
use sqlx::{QueryBuilder, Row, Sqlite};

use super::{ProjectId, allocations};
use crate::accounts::Actor;
use crate::app::App;
use crate::clock::{self, DAY};
use crate::db::{Columns, Db};
use crate::error::{Error, Result};
use crate::input::short_name;

const PAGE: u32 = 50;
/// How far back the pace of use is taken, if the project is that old.
const PACE_DAYS: i64 = 30;

/// Ends after a `WHERE` that admits what the actor may see.
fn select(app: &App, actor: &Actor, only_own: bool, now: i64) -> QueryBuilder<Sqlite> {
    let since = clock::day_of(now - PACE_DAYS * DAY, app.machine.site.zone()).to_epoch_days();
    let mut sql = QueryBuilder::new(
        "SELECT p.id, p.name, p.title, p.created_at, m.role, a.id AS allocation_id, a.starts_at, a.ends_at,
            a.granted, a.held, a.used, a.raw, a.gpu_types, a.member_cap,
            (SELECT taken FROM shares WHERE allocation_id = a.id AND user_id = m.user_id) AS own,
            (SELECT sum(charged) FROM usage_blocks WHERE project_id = p.id AND span > ",
    );
    sql.push_bind(since).push(") AS recent FROM projects p ");
    sql.push(if only_own || !actor.is_admin() { "JOIN" } else { "LEFT JOIN" });
    sql.push(" members m ON m.project_id = p.id AND m.user_id = ").push_bind(actor.id.0);
    sql.push(" LEFT JOIN allocations a ON a.project_id = p.id AND a.starts_at <= ").push_bind(now);
    sql.push(" AND a.ends_at > ").push_bind(now).push(" WHERE true");
    sql
}

async fn fetch(db: &Db, mut sql: QueryBuilder<Sqlite>, now: i64) -> Result<Vec<Project>> {
    let project = |row: SqliteRow| {
        let allocation = allocations::from_row_if_any(&row)?;
        let recent = row.try_get::<Option<i64>, _>("recent")?.filter(|charged| *charged > 0);
        let over = (now - row.try_get::<i64, _>("created_at")?).clamp(DAY, PACE_DAYS * DAY);
        let runs_out_at = allocation.as_ref().zip(recent).and_then(|(allocation, recent)| {
            let lasts = allocation.left.0 as f64 / recent as f64 * over as f64;
            (lasts < (allocation.ends_at.timestamp() - now) as f64).then(|| clock::time(now + lasts.max(0.0) as i64))
        });
        let (id, name, title) = (row.try_get("id")?, row.try_get("name")?, row.try_get("title")?);
        Ok(Project { id, name, title, role: row.word_if_any("role")?, allocation, runs_out_at })
    };
    Ok(sql.build().try_map(project).fetch_all(&mut *db.read().await?).await?)
}

/// Those that the actor can submit to.
pub async fn own(app: &App, actor: &Actor, now: i64) -> Result<Vec<Project>> {
    let mut sql = select(app, actor, true, now);
    sql.push(" ORDER BY a.id IS NULL, p.name");
    fetch(&app.db, sql, now).await
}

pub async fn list(app: &App, actor: &Actor, after: &str, now: i64) -> Result<Paged<Project>> {
    let mut sql = select(app, actor, false, now);
    sql.push(" AND p.name > ").push_bind(after).push(" ORDER BY p.name LIMIT ").push_bind(PAGE + 1);
    Ok(Paged::new(fetch(&app.db, sql, now).await?, PAGE, |project| project.name.clone()))
}

pub async fn one(app: &App, actor: &Actor, name: &str, now: i64) -> Result<Project> {
    let mut sql = select(app, actor, false, now);
    sql.push(" AND p.name = ").push_bind(short_name(name));
    fetch(&app.db, sql, now).await?.pop().ok_or(Error::NotFound("project"))
}

/// Every project's name. The queue shows them to all.
pub async fn names(db: &Db, _: &Actor) -> Result<Vec<String>> {
    Ok(sqlx::query_scalar("SELECT name FROM projects ORDER BY name").fetch_all(&mut *db.read().await?).await?)
}

/// A project's allocations, and what was decided about them `during` a time, or else lately. The latest come first.
pub async fn history(
    db: &Db,
    actor: &Actor,
    project: &Project,
    during: Option<std::ops::Range<i64>>,
) -> Result<(Vec<Allocation>, Vec<Adjustment>)> {
    let mut db = db.read().await?;
    let allocations = allocations::all(&mut db, ProjectId(project.id), actor.id).await?;
    let query = sqlx::query(
        "SELECT l.* FROM allocations a CROSS JOIN ledger l ON l.allocation_id = a.id AND l.decided_by IS NOT NULL
         WHERE a.project_id = ? AND ? AND l.at >= ? AND l.at < ? ORDER BY l.id DESC LIMIT ?",
    );
    let adjustment = |row: SqliteRow| {
        Ok(Adjustment {
            at: row.time("at")?,
            kind: row.try_get("kind")?,
            amount: GpuSeconds(row.try_get("amount")?),
            job: row.try_get("job_id")?,
            by: row.try_get("decided_by")?,
            note: row.try_get::<Option<String>, _>("note")?.unwrap_or_default(),
        })
    };
    let (during, most) = during.map_or((i64::MIN..i64::MAX, PAGE), |during| (during, u32::MAX));
    let query = query.bind(project.id).bind(actor.is_admin() || project.is_managed());
    let query = query.bind(during.start).bind(during.end).bind(most);
    Ok((allocations, query.try_map(adjustment).fetch_all(&mut *db).await?))
}
