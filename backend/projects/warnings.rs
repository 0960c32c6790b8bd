//! Tells a project's leads and managers when its allocation is 80% used, when it is used up, and before it ends.

use sqlx::AssertSqlSafe;

use super::allocations::{self, NOBODY};
use super::{AllocationId, ProjectId, members};
use crate::app::App;
use crate::clock::{self, DAY};
use crate::error::Result;
use crate::mail::Letter;

pub const REMIND_BEFORE: i64 = 14 * DAY;
/// Of the allocation `a`.
pub const NOT_RENEWED: &str =
    "NOT EXISTS (SELECT 1 FROM allocations r WHERE r.project_id = a.project_id AND r.ends_at > a.ends_at)";

pub async fn send_due(app: &App, now: i64) -> Result {
    // A job holds at least a minute, so an allocation with less is used up. A short one is reminded halfway.
    let sql = format!(
        "SELECT * FROM (
            SELECT a.id, a.project_id, (SELECT name FROM projects WHERE id = a.project_id), a.warned,
                CASE WHEN a.used * 5 < a.granted * 4 THEN 0 WHEN a.granted - a.used < 60 THEN 100 ELSE 80 END AS level,
                NOT a.expiry_reminded AND a.ends_at - ?1 <= min({REMIND_BEFORE}, (a.ends_at - a.starts_at) / 2)
                    AND {NOT_RENEWED} AS ending
            FROM allocations a WHERE a.ends_at > ?1)
         WHERE level <> warned OR ending"
    );
    let due = || sqlx::query_as::<_, (i64, i64, String, i64, i64, bool)>(AssertSqlSafe(sql.as_str())).bind(now);
    if due().fetch_optional(&mut *app.db.read().await?).await?.is_none() {
        return Ok(());
    }
    let mut tx = app.db.write().await?;
    for (id, project, name, warned, level, ending) in due().fetch_all(&mut *tx).await? {
        let (allocation, project_id) =
            (&allocations::by_id(&mut tx, AllocationId(id), NOBODY).await?, ProjectId(project));
        let (leaders, project) = (members::answerable(&mut tx, project_id).await?, name.as_str());
        if level > warned {
            app.post
                .send(&mut tx, &leaders, Letter::AllocationUsed { project, allocation, spent: level == 100 }, now)
                .await?;
        }
        if ending {
            let last_day = clock::last_day(allocation.ends_at.timestamp(), app.machine.site.zone());
            app.post
                .send(&mut tx, &leaders, Letter::AllocationEnding { project, left: allocation.left, last_day }, now)
                .await?;
        }
        let update =
            sqlx::query("UPDATE allocations SET warned = ?, expiry_reminded = expiry_reminded OR ? WHERE id = ?");
        update.bind(level).bind(ending).bind(id).execute(&mut *tx).await?;
    }
    tx.commit().await
}
