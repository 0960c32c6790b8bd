//! Projects as someone may see them: their own, or all for an admin.

use frontend::data::{Member, Paged, Project};
use frontend::pages::project::Overview;
use sqlx::sqlite::SqliteRow;
use sqlx::{QueryBuilder, Row, Sqlite};

use super::allocations;
use crate::accounts::Actor;
use crate::app::App;
use crate::clock::{self, DAY};
use crate::db::{Columns, Db};
use crate::error::{Error, Result};
use crate::input::short_name;
use crate::usage;

const PAGE: u32 = 50;
/// How far back the pace of use is taken, if the project is that old.
const PACE_DAYS: i64 = 30;

/// Ends after a `WHERE` that admits what the actor may see.
fn select(app: &App, actor: &Actor, only_own: bool, now: i64) -> QueryBuilder<Sqlite> {
    let since = clock::day_of(now - PACE_DAYS * DAY, app.machine.site.zone()).to_string();
    let mut sql = QueryBuilder::new(
        "SELECT p.id, p.name, p.title, p.created_at, m.role, a.id AS allocation_id, a.starts_at, a.ends_at,
         a.granted, a.held, a.used,
            (SELECT sum(charged) FROM usage_totals WHERE project_id = p.id AND period = 'day' AND first_day > ",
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
        let allocation =
            row.try_get::<Option<i64>, _>("allocation_id")?.map(|_| allocations::from_row(&row)).transpose()?;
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

/// Every project's name, for an admin to choose from.
pub async fn names(db: &Db, actor: &Actor) -> Result<Vec<String>> {
    actor.require_admin()?;
    Ok(sqlx::query_scalar("SELECT name FROM projects ORDER BY name").fetch_all(&mut *db.read().await?).await?)
}

/// `after` pages the members.
pub async fn overview(
    app: &App,
    actor: &Actor,
    name: &str,
    range: frontend::data::Range,
    after: &str,
    now: i64,
) -> Result<Overview> {
    let project = one(app, actor, name, now).await?;
    let usage = usage::report::of_project(app, actor, &project, range, now).await?;
    let mut db = app.db.read().await?;
    let allocations =
        sqlx::query("SELECT *, id AS allocation_id FROM allocations WHERE project_id = ? ORDER BY ends_at DESC");
    let allocations =
        allocations.bind(project.id).try_map(|row| allocations::from_row(&row)).fetch_all(&mut *db).await?;
    let members = sqlx::query(
        "SELECT username, name, role FROM members CROSS JOIN users ON id = user_id
         WHERE project_id = ? AND username > ? ORDER BY username LIMIT ?",
    );
    let member = |row: SqliteRow| {
        Ok(Member { username: row.try_get("username")?, name: row.try_get("name")?, role: row.word("role")? })
    };
    let members = members.bind(project.id).bind(after).bind(PAGE + 1).try_map(member).fetch_all(&mut *db).await?;
    Ok(Overview { project, allocations, members: Paged::new(members, PAGE, |member| member.username.clone()), usage })
}
