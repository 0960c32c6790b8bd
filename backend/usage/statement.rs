//! A project's month, as a page to print and as a mail to its leads.

use chrono::{Days, NaiveDate};
use frontend::data::{Dimension, Grain, Measure, Project, Statement};
use sqlx::Connection as _;

use super::report::groups;
use super::scope::Scope;
use super::sums::Totals;
use crate::accounts::{Actor, UserId};
use crate::app::App;
use crate::clock::{self, HOUR};
use crate::db::{gathered, settings};
use crate::error::{Error, Result};
use crate::mail::Letter;
use crate::projects::query;

/// The month whose statements are going out, and the last project that has had its own.
const SETTING: &str = "statements_sent";
/// So that jobs which ended at midnight are on record.
const AFTER: i64 = 6 * HOUR;

async fn read(app: &App, actor: &Actor, project: Project, day: NaiveDate, now: i64) -> Result<Statement> {
    let (timezone, month) = (app.machine.site.zone(), Grain::Month.around(day));
    let during = clock::start_of(month.from, timezone)..clock::end_of(month.to, timezone);
    let (mut allocations, adjustments) = query::history(&app.db, actor, &project, Some(during.clone())).await?;
    allocations.retain(|each| each.starts_at.timestamp() < during.end && each.ends_at.timestamp() > during.start);
    let (scope, mut reader) =
        (&Scope { projects: Some(vec![project.id as u32]), ..Scope::default() }, app.db.read().await?);
    let mut snapshot = reader.begin().await?;
    let totals = &mut Totals::open(&mut snapshot, scope, timezone, now).await?;
    let members = groups(totals, scope, (Dimension::User, Measure::Charged), month, usize::MAX).await?;
    let gpu_types = groups(totals, scope, (Dimension::GpuType, Measure::Charged), month, usize::MAX).await?;
    let (total, Project { name, title, .. }) = (members.iter().map(|group| &group.amounts).sum(), project);
    Ok(Statement { project: name, title, month, timezone, total, members, gpu_types, allocations, adjustments })
}

/// `month` is like `2030-12`, or nothing for the last whole one.
pub async fn of(app: &App, actor: &Actor, project: &str, month: &str, now: i64) -> Result<Statement> {
    let project = query::one(app, actor, project, now).await?;
    if !actor.is_admin() && !project.is_managed() {
        return Err(Error::Forbidden("A statement is for the project's leads and managers."));
    }
    let day = match month.trim() {
        "" => Some(last_month(app, now)),
        month => crate::input::Check::default().date("", &format!("{month}-01")),
    };
    read(
        app,
        actor,
        project,
        day.ok_or_else(|| Error::invalid("", "Give a month as year-month, such as 2030-12."))?,
        now,
    )
    .await
}

fn last_month(app: &App, now: i64) -> NaiveDate {
    Grain::Month.around(clock::day_of(now, app.machine.site.zone())).from - Days::new(1)
}

/// Each lead gets one, once, if the project had any use. A new portal's first go out when its first month is over.
pub async fn send_due(app: &App, now: i64) -> Result {
    let (month, operator) = (last_month(app, now - AFTER), Actor::operator());
    let stored = settings::get(&mut *app.db.read().await?, SETTING).await?;
    let after = match stored.as_deref().map(serde_json::from_str::<(NaiveDate, i64)>).transpose()? {
        Some((sent, i64::MAX)) if sent >= month => return Ok(()),
        Some((sent, after)) if app.post.on => {
            if sent == month {
                after
            } else {
                0
            }
        }
        _ => i64::MAX,
    };
    let led = sqlx::query(
        "SELECT json_group_array(json_array(id, name, json(leads))) FROM (
            SELECT p.id, p.name, json_group_array(user_id) AS leads FROM projects p JOIN members ON project_id = p.id
            WHERE role = 'lead' AND p.id > ? GROUP BY p.id ORDER BY p.id)",
    );
    let led: Vec<(i64, String, Vec<UserId>)> = gathered(&mut *app.db.read().await?, led.bind(after)).await?;
    for (id, name, leads) in led {
        let statement = read(app, &operator, query::one(app, &operator, &name, now).await?, month, now).await?;
        if !statement.members.is_empty() {
            let mut tx = app.db.write().await?;
            app.post.send(&mut tx, &leads, Letter::Statement { statement: &statement }, now).await?;
            settings::set(&mut tx, SETTING, &serde_json::to_string(&(month, id))?).await?;
            tx.commit().await?;
        }
    }
    let mut tx = app.db.write().await?;
    settings::set(&mut tx, SETTING, &serde_json::to_string(&(month, i64::MAX))?).await?;
    tx.commit().await
}
