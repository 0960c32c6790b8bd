//! A project's GPU-hours for a span of time. At any moment at most one is in force.

use std::ops::Range;

use chrono_tz::Tz;
use frontend::Form;
use frontend::data::{Allocation, Grant, day};
use scheduler_bridge::rules::Funds;
use scheduler_bridge::site::Site;
use scheduler_bridge::units::GpuSeconds;
use sqlx::sqlite::SqliteRow;
use sqlx::{AssertSqlSafe, Row};

use super::ledger::{self, Entry};
use super::{AllocationId, ProjectId, manage, members};
use crate::accounts::{Actor, UserId};
use crate::app::App;
use crate::audit::{self, By};
use crate::clock;
use crate::db::{Columns, Connection};
use crate::error::{Error, Result};
use crate::input::{Check, short_name};
use crate::mail::Letter;

/// A renewal can only follow it, so a slip in the year must not get through.
const LONGEST_YEARS: u32 = 5;
/// For when no member's share is asked for.
pub const NOBODY: UserId = UserId(0);

/// Reads the columns of `allocations`, with its id as `allocation_id`, and a member's share as `own`.
pub fn from_row_if_any(row: &SqliteRow) -> sqlx::Result<Option<Allocation>> {
    let Some(id) = row.try_get("allocation_id")? else { return Ok(None) };
    let amount = |column| row.try_get::<Option<i64>, _>(column).map(|amount| amount.map(GpuSeconds));
    let sum = |column| amount(column).map(Option::unwrap_or_default);
    let (granted, used, held, raw, own) = (sum("granted")?, sum("used")?, sum("held")?, sum("raw")?, sum("own")?);
    let (starts_at, ends_at, left) = (row.time("starts_at")?, row.time("ends_at")?, granted - used - held);
    let (gpu_types, member_cap) = (row.json("gpu_types")?, amount("member_cap")?);
    Ok(Some(Allocation { id, starts_at, ends_at, granted, used, held, left, raw, gpu_types, member_cap, own }))
}

/// `condition` has the parameters ?2 and ?3. The latest come first.
async fn select(
    db: &mut Connection,
    condition: &'static str,
    member: UserId,
    values: [i64; 2],
) -> Result<Vec<Allocation>> {
    let query = sqlx::query(AssertSqlSafe(format!(
        "SELECT *, id AS allocation_id, (SELECT taken FROM shares WHERE allocation_id = a.id AND user_id = ?1) AS own
         FROM allocations a WHERE {condition} ORDER BY ends_at DESC"
    )));
    let rows = query.bind(member.0).bind(values[0]).bind(values[1]).try_map(|row| from_row_if_any(&row));
    Ok(rows.fetch_all(db).await?.into_iter().flatten().collect())
}

pub async fn in_force(db: &mut Connection, project: ProjectId, member: UserId, now: i64) -> Result<Option<Allocation>> {
    Ok(select(db, "project_id = ?2 AND starts_at <= ?3 AND ends_at > ?3", member, [project.0, now]).await?.pop())
}

pub async fn all(db: &mut Connection, project: ProjectId, member: UserId) -> Result<Vec<Allocation>> {
    select(db, "project_id = ?2", member, [project.0, 0]).await
}

pub async fn by_id(db: &mut Connection, id: AllocationId, member: UserId) -> Result<Allocation> {
    select(db, "id = ?2", member, [id.0, 0]).await?.pop().ok_or(Error::NotFound("allocation"))
}

/// What the member for whom it was read can spend of it.
pub fn funds(allocation: &Allocation) -> Funds {
    let share = allocation.member_cap.map(|cap| (cap, cap - allocation.own));
    Funds { left: allocation.left, gpu_types: allocation.gpu_types.clone(), share }
}

/// When a renewal would begin.
pub async fn next_start(db: &mut Connection, project: ProjectId, now: i64) -> Result<i64> {
    let query = sqlx::query_scalar("SELECT max(coalesce(max(ends_at), 0), ?) FROM allocations WHERE project_id = ?");
    Ok(query.bind(now).bind(project.0).fetch_one(db).await?)
}

/// Reads an allocation's terms. With no first day it begins at `start`; with one that has passed, today.
pub fn read(check: &mut Check, form: &Form, site: &Site, start: i64, now: i64) -> Grant {
    let (gpu_seconds, today) = (check.hours("hours", form.text("hours")), clock::day_of(now, site.zone()));
    let from = check.date_if_any("from", form.text("from")).unwrap_or(clock::day_of(start, site.zone())).max(today);
    if from > today + chrono::Months::new(12 * LONGEST_YEARS) {
        check.fail("from", format!("It must begin within {LONGEST_YEARS} years. Check the year."));
    }
    let until = check.last_day("until", form.text("until"), from, LONGEST_YEARS);
    let gpu_types = check.among("gpu_types", form, site.gpus.keys());
    let member_cap =
        Some(form.text("member_cap")).filter(|cap| !cap.trim().is_empty()).map(|cap| check.hours("member_cap", cap));
    Grant { gpu_seconds, from, until, gpu_types, member_cap }
}

pub async fn insert(
    db: &mut Connection,
    project: ProjectId,
    span: Range<i64>,
    amount: GpuSeconds,
    by: &By,
) -> Result<AllocationId> {
    let insert = sqlx::query("INSERT INTO allocations (project_id, starts_at, ends_at) VALUES (?, ?, ?)");
    let id = AllocationId(
        insert.bind(project.0).bind(span.start).bind(span.end).execute(&mut *db).await?.last_insert_rowid(),
    );
    ledger::append(db, id, Entry::Grant { by: &by.name }, amount, by.at).await.map(|()| id)
}

/// When the grant would be in force, unless another allocation than `own` is then.
pub async fn free_span(
    db: &mut Connection,
    project: ProjectId,
    grant: &Grant,
    own: Option<i64>,
    (now, zone): (i64, Tz),
) -> Result<Range<i64>> {
    let span = clock::start_of(grant.from, zone).max(now)..clock::end_of(grant.until, zone);
    let in_the_way = |other: &Allocation| {
        Some(other.id) != own && other.starts_at.timestamp() < span.end && other.ends_at.timestamp() > span.start
    };
    let Some(other) = all(db, project, NOBODY).await?.into_iter().find(in_the_way) else { return Ok(span) };
    let Grant { from, until, .. } = other.terms(zone);
    let field = if from <= grant.from { "from" } else { "until" };
    Err(Error::invalid(
        field,
        format!("The project has an allocation from {} to {}, and two cannot overlap.", day(from), day(until)),
    ))
}

async fn restrict(db: &mut Connection, id: AllocationId, grant: &Grant, span: Range<i64>) -> Result {
    let update = sqlx::query(
        "UPDATE allocations SET gpu_types = ?1, member_cap = ?2, starts_at = ?3, ends_at = ?4,
            expiry_reminded = expiry_reminded AND ends_at = ?4 WHERE id = ?5",
    );
    let update = update.bind(serde_json::to_string(&grant.gpu_types)?).bind(grant.member_cap.map(|cap| cap.0));
    update.bind(span.start).bind(span.end).bind(id.0).execute(db).await?;
    Ok(())
}

pub async fn create(db: &mut Connection, project: ProjectId, grant: &Grant, zone: Tz, by: &By) -> Result<AllocationId> {
    let span = free_span(db, project, grant, None, (by.at, zone)).await?;
    let id = insert(db, project, span.clone(), grant.gpu_seconds, by).await?;
    restrict(db, id, grant, span).await.map(|()| id)
}

pub async fn to_top_up(db: &mut Connection, project: ProjectId, now: i64) -> Result<Allocation> {
    let current = in_force(db, project, NOBODY, now).await?;
    current.ok_or_else(|| Error::invalid("", "The project has no allocation in force to top up. It needs a renewal."))
}

/// Logs what an admin has done with no request, and tells the project's leads and managers.
async fn announce(
    app: &App,
    db: &mut Connection,
    (project, name): (ProjectId, &str),
    (before, id): (Option<&Allocation>, AllocationId),
    by: &By,
) -> Result {
    let (zone, name) = (app.machine.site.zone(), &short_name(name));
    let after = by_id(db, id, NOBODY).await?.terms(zone);
    let event = if before.is_some() { "allocation.changed" } else { "allocation.granted" };
    let before = before.map(|before| audit::values(before.terms(zone).fields())).unwrap_or_default();
    by.changed(db, event, name, before, audit::values(after.fields())).await?;
    let leaders = members::leaders(db, project).await?;
    app.post
        .send(db, &leaders, Letter::AllocationSet { project: name, by: &by.name, facts: after.facts() }, by.at)
        .await
}

pub async fn grant(app: &App, actor: &Actor, name: &str, form: &Form, now: i64) -> Result {
    actor.require_admin()?;
    let (mut tx, by, site) = (app.db.write().await?, actor.at(now), &app.machine.site);
    let project = manage::existing(&mut tx, name).await?;
    let start = next_start(&mut tx, project, now).await?;
    let grant = Check::alone(|check| read(check, form, site, start, now))?;
    let id = create(&mut tx, project, &grant, site.zone(), &by).await?;
    announce(app, &mut tx, (project, name), (None, id), &by).await?;
    tx.commit().await
}

fn check_unchanged(allocation: &Allocation, form: &Form) -> Result {
    if form.get("version").is_none_or(|seen| seen == allocation.version()) {
        Ok(())
    } else {
        Err(Error::changed_meanwhile())
    }
}

pub async fn top_up(app: &App, actor: &Actor, name: &str, form: &Form, now: i64) -> Result {
    actor.require_admin()?;
    let amount = Check::alone(|check| check.hours("extra", form.text("extra")))?;
    let (mut tx, by) = (app.db.write().await?, actor.at(now));
    let project = manage::existing(&mut tx, name).await?;
    let was = to_top_up(&mut tx, project, now).await?;
    check_unchanged(&was, form)?;
    ledger::append(&mut tx, AllocationId(was.id), Entry::Grant { by: &by.name }, amount, now).await?;
    announce(app, &mut tx, (project, name), (Some(&was), AllocationId(was.id)), &by).await?;
    tx.commit().await
}

/// Changes the terms of one that has not ended. Jobs that are admitted already keep their holds.
pub async fn amend(app: &App, actor: &Actor, name: &str, form: &Form, now: i64) -> Result {
    actor.require_admin()?;
    let (mut tx, by, site) = (app.db.write().await?, actor.at(now), &app.machine.site);
    let project = manage::existing(&mut tx, name).await?;
    let chosen = |each: &Allocation| each.id.to_string() == form.text("allocation") && each.ends_at.timestamp() > now;
    let was = all(&mut tx, project, NOBODY).await?.into_iter().find(chosen);
    let was = was.ok_or_else(|| Error::invalid("", "That allocation has ended."))?;
    check_unchanged(&was, form)?;
    let (id, start, mut check) = (AllocationId(was.id), was.starts_at.timestamp(), Check::default());
    let grant = read(&mut check, form, site, start, now);
    if check.problems.is_empty() && grant.gpu_seconds < was.granted.min(was.used + was.held) {
        check.fail("hours", format!("{} GPU-hours are used or held already.", (was.used + was.held).in_hours()));
    }
    check.finish()?;
    let grant = Grant { from: if start <= now { clock::day_of(now, site.zone()) } else { grant.from }, ..grant };
    let span = free_span(&mut tx, project, &grant, Some(was.id), (now, site.zone())).await?;
    restrict(&mut tx, id, &grant, if start <= now { start } else { span.start }..span.end).await?;
    match (grant.gpu_seconds - was.granted).0 {
        0 => {}
        more @ 1.. => ledger::append(&mut tx, id, Entry::Grant { by: &by.name }, GpuSeconds(more), now).await?,
        less => ledger::append(&mut tx, id, Entry::Cut { by: &by.name }, GpuSeconds(-less), now).await?,
    }
    announce(app, &mut tx, (project, name), (Some(&was), id), &by).await?;
    tx.commit().await
}

/// Whether it can take over a job that was admitted earlier.
pub fn pays_for<'a>(
    allocation: &Allocation,
    hold: GpuSeconds,
    mut gpu_types: impl Iterator<Item = &'a String>,
) -> bool {
    let funds = funds(allocation);
    funds.covers(hold) && gpu_types.all(|name| funds.allows(name))
}
