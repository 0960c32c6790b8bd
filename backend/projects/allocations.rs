//! A project's GPU-hours for a span of time. At any moment at most one is in force.

use std::ops::Range;

use chrono_tz::Tz;
use frontend::data::Allocation;
use scheduler_bridge::units::GpuSeconds;
use sqlx::Row;
use sqlx::sqlite::SqliteRow;

use super::ledger::{self, Entry};
use super::{AllocationId, ProjectId, manage};
use crate::accounts::{Actor, UserId};
use crate::app::App;
use crate::clock;
use crate::db::{Columns, Connection};
use crate::error::{Error, Result};
use crate::input::Check;

/// A renewal can only follow it, so a slip in the year must not get through.
const LONGEST: i64 = 5 * 366 * clock::DAY;

/// Reads the columns of `allocations`, with its id as `allocation_id`.
pub(super) fn from_row(row: &SqliteRow) -> sqlx::Result<Allocation> {
    let amount = |column| row.try_get(column).map(GpuSeconds);
    let (granted, used, held) = (amount("granted")?, amount("used")?, amount("held")?);
    let (id, starts_at, ends_at) = (row.try_get("allocation_id")?, row.time("starts_at")?, row.time("ends_at")?);
    Ok(Allocation { id, starts_at, ends_at, granted, used, held, left: granted - used - held })
}

pub async fn in_force(db: &mut Connection, project: ProjectId, now: i64) -> Result<Option<Allocation>> {
    let sql =
        "SELECT *, id AS allocation_id FROM allocations WHERE project_id = ?1 AND starts_at <= ?2 AND ends_at > ?2";
    Ok(sqlx::query(sql).bind(project.0).bind(now).try_map(|row| from_row(&row)).fetch_optional(db).await?)
}

pub async fn insert(
    db: &mut Connection,
    project: ProjectId,
    span: Range<i64>,
    amount: GpuSeconds,
    by: UserId,
    now: i64,
) -> Result<AllocationId> {
    let insert = sqlx::query("INSERT INTO allocations (project_id, starts_at, ends_at) VALUES (?, ?, ?)");
    let id = AllocationId(
        insert.bind(project.0).bind(span.start).bind(span.end).execute(&mut *db).await?.last_insert_rowid(),
    );
    ledger::append(db, id, Entry::Grant { by }, amount, now).await.map(|()| id)
}

/// Reads an allocation's hours and last day, as typed, for one that begins at `start`.
pub(super) fn terms(check: &mut Check, hours: &str, until: &str, start: i64, zone: Tz) -> (GpuSeconds, Range<i64>) {
    let (amount, end) = (check.hours("hours", hours), check.date("until", until).map(|day| clock::end_of(day, zone)));
    if end.is_some_and(|end| end <= start) {
        check.fail("until", format!("It begins on {}, and cannot end before then.", clock::day_of(start, zone)));
    }
    if end.is_some_and(|end| end - start > LONGEST) {
        check.fail("until", "An allocation lasts at most five years. Check the year.");
    }
    (amount, start..end.unwrap_or(start))
}

/// A new allocation, which begins now or, as a renewal, when the project's last one ends.
pub async fn grant(app: &App, actor: &Actor, project: &str, hours: &str, until: &str, now: i64) -> Result {
    actor.require_admin()?;
    let mut tx = app.db.write().await?;
    let project = manage::existing(&mut tx, project).await?;
    let start = sqlx::query_scalar("SELECT max(coalesce(max(ends_at), 0), ?) FROM allocations WHERE project_id = ?");
    let start = start.bind(now).bind(project.0).fetch_one(&mut *tx).await?;
    let mut check = Check::default();
    let (amount, span) = terms(&mut check, hours, until, start, app.machine.site.zone());
    check.finish()?;
    insert(&mut tx, project, span, amount, actor.id, now).await?;
    tx.commit().await
}

/// `seen` is the granted amount that the admin was looking at, so that a double click adds the hours once.
pub async fn top_up(app: &App, actor: &Actor, project: &str, hours: &str, seen: &str, now: i64) -> Result {
    actor.require_admin()?;
    let mut check = Check::default();
    let amount = check.hours("extra", hours);
    check.finish()?;
    let mut tx = app.db.write().await?;
    let project = manage::existing(&mut tx, project).await?;
    let allocation = in_force(&mut tx, project, now).await?;
    let allocation = allocation.ok_or_else(|| Error::invalid("", "No allocation is in force. Grant a new one."))?;
    if seen != allocation.granted.0.to_string() {
        let granted = allocation.granted.in_hours();
        return Err(Error::invalid(
            "extra",
            format!("Hours were added just now, which makes {granted}. Send this again to add more."),
        ));
    }
    ledger::append(&mut tx, AllocationId(allocation.id), Entry::Grant { by: actor.id }, amount, now).await?;
    tx.commit().await
}
