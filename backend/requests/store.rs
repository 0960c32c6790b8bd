//! Writing rows of `requests`. Each change of state is logged.

use frontend::data::{Kind, Request, RequestState, Wish};

use super::query;
use crate::accounts::{self, Actor, UserId};
use crate::audit::{self, By};
use crate::db::{Connection, word};
use crate::error::Result;
use crate::mail::{Letter, Post};
use crate::projects::{ProjectId, members};

pub struct Filing<'a> {
    pub user: UserId,
    pub project: Option<ProjectId>,
    pub wish: Wish,
    pub reason: &'a str,
}

impl<'a> Filing<'a> {
    pub fn own(user: UserId, wish: Wish, reason: &'a str) -> Self {
        Self { user, project: None, wish, reason }
    }
}

/// How the audit log names it.
fn subject(request: &Request) -> String {
    format!("request {} of {}: {}", request.id, request.user, request.title())
}

fn contact(wish: &Wish) -> Option<&str> {
    if let Wish::Network { contact, .. } = wish { Some(contact) } else { None }
}

/// The waiting request that is the same as this one, as after a double click.
pub async fn twin(db: &mut Connection, filing: &Filing<'_>) -> Result<Option<i64>> {
    let query = sqlx::query_scalar(
        "SELECT id FROM requests WHERE user_id = ? AND +state = 'waiting' AND project_id IS ? AND asked = ?",
    );
    let query = query
        .bind(filing.user.0)
        .bind(filing.project.map(|project| project.0))
        .bind(serde_json::to_string(&filing.wish)?);
    Ok(query.fetch_optional(db).await?)
}

/// Stores a request, and tells those who decide it.
pub async fn file(db: &mut Connection, post: &Post, filing: Filing<'_>, by: &By) -> Result<i64> {
    if let Some(id) = twin(db, &filing).await? {
        return Ok(id);
    }
    let Filing { user, project, wish, reason } = filing;
    let insert = sqlx::query(
        "INSERT INTO requests (kind, user_id, project_id, job_id, contact_id, asked, reason, state, created_at)
         VALUES (?1, ?2, ?3, ?5 ->> 'job', (SELECT id FROM users WHERE username = ?4), ?5, ?6, 'waiting', ?7)",
    );
    let insert =
        insert.bind(word(wish.kind())).bind(user.0).bind(project.map(|project| project.0)).bind(contact(&wish));
    let id = insert
        .bind(serde_json::to_string(&wish)?)
        .bind(reason)
        .bind(by.at)
        .execute(&mut *db)
        .await?
        .last_insert_rowid();
    let request = &query::load(db, &Actor::operator(), id).await?;
    let details = audit::values(wish.fields().into_iter().chain([("reason", reason.into())]));
    by.did(db, "request.made", &subject(request), details).await?;
    let mut deciders = match project.filter(|_| wish.kind() == Kind::Join) {
        Some(project) => members::answerable(db, project).await?,
        None => accounts::store::admins(db).await?,
    };
    deciders.retain(|decider| *decider != user);
    post.send(db, &deciders, Letter::NewRequest { request }, by.at).await.map(|()| id)
}

/// What an approval grants, and when that ends.
pub struct Granted<'a> {
    pub wish: &'a Wish,
    pub ends_at: Option<i64>,
}

/// Returns the request as it then is.
pub async fn settle(
    db: &mut Connection,
    was: &Request,
    state: RequestState,
    granted: Option<Granted<'_>>,
    answer: &str,
    by: &By,
) -> Result<Request> {
    if let Some(Granted { wish, ends_at }) = granted {
        let update = sqlx::query(
            "UPDATE requests SET granted = ?, ends_at = ?, contact_id = (SELECT id FROM users WHERE username = ?) WHERE id = ?",
        );
        update
            .bind(serde_json::to_string(wish)?)
            .bind(ends_at)
            .bind(contact(wish))
            .bind(was.id)
            .execute(&mut *db)
            .await?;
    }
    let update = sqlx::query(match was.state {
        RequestState::Waiting => {
            "UPDATE requests SET state = ?, decided_at = ?, decided_by = ?, answer = ? WHERE id = ?"
        }
        _ => "UPDATE requests SET state = ?, ended_at = ?, ended_by = ?, end_reason = ? WHERE id = ?",
    });
    update.bind(word(state)).bind(by.at).bind(&by.name).bind(answer).bind(was.id).execute(&mut *db).await?;
    if let Wish::Network { .. } = was.wish() {
        crate::machine::conditions::touch(db).await?;
    }
    let now = query::load(db, &Actor::operator(), was.id).await?;
    let [before, after] = [(was, ""), (&now, answer)].map(|(request, answer)| {
        audit::values(
            [("state", word(request.state)), ("reason", answer.into())].into_iter().chain(request.wish().fields()),
        )
    });
    by.changed(db, &format!("request.{}", word(state)), &subject(was), before, after).await.map(|()| now)
}

/// Ends those of a user's waiting requests that meet `condition`, in which ?2 is `project`.
async fn close_waiting(
    db: &mut Connection,
    user: UserId,
    (condition, project): (&'static str, i64),
    (state, why): (RequestState, &str),
    by: &By,
) -> Result {
    let sql = sqlx::AssertSqlSafe(format!(
        "SELECT id FROM requests WHERE user_id = ?1 AND +state = 'waiting' AND {condition}"
    ));
    for id in sqlx::query_scalar(sql).bind(user.0).bind(project).fetch_all(&mut *db).await? {
        let request = query::load(db, &Actor::operator(), id).await?;
        settle(db, &request, state, None, why, by).await?;
    }
    Ok(())
}

pub async fn answer_reset(db: &mut Connection, user: UserId, by: &By) -> Result {
    close_waiting(db, user, ("kind = 'reset'", 0), (RequestState::Approved, "A link was made."), by).await
}

pub async fn lapse_reset(db: &mut Connection, user: UserId, by: &By) -> Result {
    close_waiting(db, user, ("kind = 'reset'", 0), (RequestState::Expired, "The password has been changed."), by).await
}

pub async fn lapse_join(db: &mut Connection, project: ProjectId, user: UserId, by: &By) -> Result {
    let condition = ("kind = 'join' AND project_id = ?2", project.0);
    close_waiting(db, user, condition, (RequestState::Expired, "They became a member in another way."), by).await
}

pub async fn lapse_in(db: &mut Connection, project: ProjectId, user: UserId, by: &By) -> Result {
    close_waiting(db, user, ("project_id = ?2", project.0), (RequestState::Expired, "They are no longer a member."), by)
        .await
}

/// Their own exceptions end too. Those of their projects stay.
pub async fn lapse_all_of(db: &mut Connection, user: UserId, by: &By) -> Result {
    let update = "UPDATE requests SET ends_at = ?1 WHERE user_id = ?2 AND project_id IS NULL AND state = 'approved' AND ends_at > ?1";
    sqlx::query(update).bind(by.at).bind(user.0).execute(&mut *db).await?;
    close_waiting(db, user, ("true", 0), (RequestState::Expired, "The account was closed."), by).await
}
