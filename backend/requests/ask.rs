//! Asking. Anyone may ask for a project, to join one, or for an exception of their own. Leads ask for hours, and
//! leads and managers for a whole project's exceptions.

use frontend::Form;
use frontend::data::{Kind, Role, Wish};

use super::read::{self, Asker};
use super::store::{self, Filing};
use crate::accounts::Actor;
use crate::app::App;
use crate::clock::HOUR;
use crate::db::{Connection, word};
use crate::error::{Error, Result};
use crate::exceptions::extension;
use crate::input::Check;
use crate::projects::{ProjectId, manage};
use crate::throttle::Limit;

const MAX_WAITING: i64 = 20;
/// Each request mails someone.
const BY_USER: Limit = Limit { name: "requests by user", attempts: 60, seconds: HOUR };

/// The projects for which the actor may ask this, by name.
pub async fn projects_for(db: &mut Connection, actor: &Actor, kind: Kind) -> Result<Vec<String>> {
    let query = sqlx::query_scalar(
        "SELECT name FROM projects LEFT JOIN members ON project_id = id AND user_id = ?1 WHERE CASE ?2
            WHEN 'join' THEN role IS NULL WHEN 'top_up' THEN role = 'lead' WHEN 'renewal' THEN role = 'lead'
            ELSE role <> 'member' OR ?3 END ORDER BY name",
    );
    Ok(query.bind(actor.id.0).bind(word(kind)).bind(actor.is_admin()).fetch_all(db).await?)
}

async fn project(db: &mut Connection, actor: &Actor, kind: Kind, form: &Form) -> Result<Option<ProjectId>> {
    let (name, refusal) = (
        form.text("project"),
        match kind {
            Kind::Account | Kind::Reset => return Err(Error::NotFound("kind of request")),
            Kind::Project => return Ok(None),
            Kind::Extension => return extension::project_of(db, form).await,
            Kind::Limit | Kind::Network if form.text("project").trim().is_empty() => return Ok(None),
            Kind::Limit | Kind::Network => "Only its leads and managers can ask for a whole project.",
            Kind::TopUp | Kind::Renewal => "Only a lead of the project can ask for GPU-hours.",
            Kind::Join => "You are a member of that project already.",
        },
    );
    let (id, name) = manage::chosen(db, name).await?;
    if projects_for(db, actor, kind).await?.contains(&name) {
        Ok(Some(id))
    } else {
        Err(Error::invalid("project", refusal))
    }
}

/// Refuses a second request for the same thing, and one too many.
async fn check_room(db: &mut Connection, filing: &Filing<'_>) -> Result {
    let rival = sqlx::query_scalar::<_, i64>(
        "SELECT id FROM requests WHERE state = 'waiting' AND kind = ?1 AND project_id = ?2 AND CASE ?1
            WHEN 'join' THEN user_id = ?3 WHEN 'extension' THEN job_id = ?4 ELSE ?1 IN ('top_up', 'renewal') END",
    );
    let job = if let Wish::Extension { job, .. } = filing.wish { Some(job.0) } else { None };
    let rival = rival
        .bind(word(filing.wish.kind()))
        .bind(filing.project.map(|project| project.0))
        .bind(filing.user.0)
        .bind(job);
    if let Some(rival) = rival.fetch_optional(&mut *db).await? {
        return Err(Error::invalid(
            "",
            format!("Request {rival} asks for this already. To ask otherwise, withdraw it first."),
        ));
    }
    let waiting =
        sqlx::query_scalar::<_, i64>("SELECT count(*) FROM requests WHERE user_id = ? AND +state = 'waiting'");
    match waiting.bind(filing.user.0).fetch_one(db).await? {
        MAX_WAITING.. => {
            Err(Error::invalid("", format!("You have {MAX_WAITING} requests waiting. Withdraw one first.")))
        }
        _ => Ok(()),
    }
}

pub async fn ask(app: &App, actor: &Actor, kind: Kind, form: &Form, now: i64) -> Result<i64> {
    let mut check = Check::default();
    let reason = &check.reason("reason", form.text("reason"));
    let mut tx = app.db.write().await?;
    let asker = Asker { user: actor.id, project: project(&mut tx, actor, kind, form).await? };
    let wish = match read::wish(&mut tx, &app.machine.site, (kind, asker), form, check, now).await? {
        Wish::Join { .. } => Wish::Join { role: Role::Member },
        wish => wish,
    };
    let filing = Filing { user: actor.id, project: asker.project, wish, reason };
    if store::twin(&mut tx, &filing).await?.is_none() {
        check_room(&mut tx, &filing).await?;
        app.throttle.count(&[app.throttle.counter(BY_USER, actor.id)], now)?;
    }
    let id = store::file(&mut tx, &app.post, filing, &actor.at(now)).await?;
    tx.commit().await.map(|()| id)
}
