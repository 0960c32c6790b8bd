//! Requests as someone may see them: their own, those that they decide or answer for, and their projects' exceptions.

use frontend::data::{Kind, Paged, Request, RequestState, Role, Wish};
use serde::Deserialize;
use sqlx::sqlite::SqliteRow;
use sqlx::{QueryBuilder, Row, Sqlite};

use crate::accounts::Actor;
use crate::db::{Columns, Connection, Db, word};
use crate::error::{Error, Result};

const PAGE: u32 = 50;
const INBOX_PAGE: u32 = 20;

/// A project's own people decide who joins it, as long as it has any who can.
const FOR_ADMINS: &str = "r.state = 'waiting' AND (r.kind <> 'join' OR NOT EXISTS (
    SELECT 1 FROM members l CROSS JOIN users lu ON lu.id = l.user_id
    WHERE l.project_id = r.project_id AND l.role <> 'member' AND lu.status = 'active'))";
const IN_FORCE: &str = "r.state = 'approved' AND r.kind IN ('limit', 'extension', 'network')";

/// Ends in `AND`. An admin sees all, unless `only_own`.
fn select(actor: &Actor, only_own: bool) -> QueryBuilder<Sqlite> {
    let mut sql = QueryBuilder::new(
        "SELECT r.*, u.username, u.name, p.name AS project, m.role,
            iif(r.kind = 'account' AND r.state = 'waiting', (
                SELECT json_object('kind', 'account', 'project', (SELECT name FROM projects WHERE id = i.project_id), 'role', i.role)
                FROM invitations i WHERE i.email = u.email AND i.expires_at > r.created_at ORDER BY i.id DESC), NULL) AS invited
         FROM requests r CROSS JOIN users u ON u.id = r.user_id
            LEFT JOIN projects p ON p.id = r.project_id LEFT JOIN members m ON m.project_id = r.project_id AND m.user_id = ",
    );
    sql.push_bind(actor.id.0).push(" WHERE ");
    if only_own || !actor.is_admin() {
        sql.push("(r.user_id = ").push_bind(actor.id.0).push(" OR r.contact_id = ").push_bind(actor.id.0);
        sql.push(" OR (r.project_id IN (SELECT project_id FROM members WHERE user_id = ").push_bind(actor.id.0);
        sql.push(") AND (m.role <> 'member' OR r.kind NOT IN ('join', 'extension')))) AND ");
    }
    sql
}

async fn fetch(db: &mut Connection, actor: &Actor, mut sql: QueryBuilder<Sqlite>) -> Result<Vec<Request>> {
    let request = |row: SqliteRow| {
        // A registration asks for the project that it is invited to, for as long as that invitation stands.
        let asked: Wish = row.json::<Option<_>>("invited")?.or(row.json("asked")?).ok_or(sqlx::Error::RowNotFound)?;
        let (kind, state) = (asked.kind(), row.word("state")?);
        let is = |column| row.try_get::<Option<i64>, _>(column).map(|id| id == Some(actor.id.0));
        let (role, project): (Option<Role>, Option<String>) = (row.word_if_any("role")?, row.try_get("project")?);
        let (manages, inside) = (role.is_some_and(|role| role != Role::Member), role.is_some() || project.is_none());
        let may_end = match state {
            RequestState::Waiting => is("user_id")? && ![Kind::Account, Kind::Reset].contains(&kind),
            RequestState::Approved if kind.is_exception() => {
                actor.is_admin()
                    || (inside && (is("user_id")? || is("contact_id")?))
                    || (manages && kind != Kind::Extension)
            }
            _ => false,
        };
        Ok(Request {
            id: row.try_get("id")?,
            user: row.try_get("username")?,
            user_name: row.try_get("name")?,
            project,
            granted: row.json("granted")?,
            reason: row.try_get("reason")?,
            created_at: row.time("created_at")?,
            decided_at: row.time_if_any("decided_at")?,
            decided_by: row.try_get("decided_by")?,
            answer: row.try_get("answer")?,
            ended_at: row.time_if_any("ended_at")?,
            ended_by: row.try_get("ended_by")?,
            end_reason: row.try_get("end_reason")?,
            ends_at: row.time_if_any("ends_at")?,
            decides: actor.is_admin() || (manages && kind == Kind::Join),
            asked,
            state,
            may_end,
        })
    };
    Ok(sql.build().try_map(request).fetch_all(db).await?)
}

pub async fn load(db: &mut Connection, actor: &Actor, id: i64) -> Result<Request> {
    let mut sql = select(actor, false);
    sql.push("r.id = ").push_bind(id);
    fetch(db, actor, sql).await?.pop().ok_or(Error::NotFound("request"))
}

async fn page(db: &Db, actor: &Actor, mut sql: QueryBuilder<Sqlite>, size: u32) -> Result<Paged<Request>> {
    sql.push(" LIMIT ").push_bind(size + 1);
    Ok(Paged::new(fetch(&mut *db.read().await?, actor, sql).await?, size, |request| request.id.to_string()))
}

#[derive(Clone, Copy, Default, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Shown {
    #[default]
    All,
    Waiting,
    InForce,
}

#[derive(Clone, Copy, Default, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct Filter {
    /// Which ones.
    pub state: Shown,
    /// For admins.
    pub everyone: bool,
    pub after: Option<i64>,
}

/// Newest first.
pub async fn list(db: &Db, actor: &Actor, filter: Filter) -> Result<Paged<Request>> {
    if filter.everyone {
        actor.require_admin()?;
    }
    let mut sql = select(actor, !filter.everyone);
    sql.push(match filter.state {
        Shown::All => "r.kind NOT IN ('account', 'reset')",
        Shown::Waiting => "r.state = 'waiting' AND r.kind NOT IN ('account', 'reset')",
        Shown::InForce => IN_FORCE,
    });
    sql.push(" AND r.id < ").push_bind(filter.after.unwrap_or(i64::MAX)).push(" ORDER BY r.id DESC");
    page(db, actor, sql, PAGE).await
}

/// Those of a project that wait or are in force.
pub async fn open_in(db: &Db, actor: &Actor, project: i64) -> Result<Vec<Request>> {
    let mut sql = select(actor, false);
    sql.push("r.project_id = ")
        .push_bind(project)
        .push(format!(" AND (+r.state = 'waiting' OR (+{IN_FORCE})) ORDER BY r.id"));
    Ok(page(db, actor, sql, 4 * PAGE).await?.items)
}

/// Oldest first.
pub async fn inbox(db: &Db, actor: &Actor, kind: Option<Kind>, after: i64) -> Result<Paged<Request>> {
    actor.require_admin()?;
    let mut sql = select(actor, false);
    sql.push(FOR_ADMINS).push(" AND r.kind = coalesce(").push_bind(kind.map(word)).push(", r.kind) AND r.id > ");
    sql.push_bind(after).push(" ORDER BY r.id");
    page(db, actor, sql, INBOX_PAGE).await
}

pub async fn inbox_count(db: &Db, actor: &Actor) -> Result<i64> {
    actor.require_admin()?;
    let count = sqlx::query_scalar(sqlx::AssertSqlSafe(format!("SELECT count(*) FROM requests r WHERE {FOR_ADMINS}")));
    Ok(count.fetch_one(&mut *db.read().await?).await?)
}
