//! When an allocation ends, its waiting jobs move to the renewal if that covers them, and are otherwise cancelled.

use scheduler_bridge::units::{GpuSeconds, JobId};

use crate::db::Connection;
use crate::error::Result;
use crate::projects::ledger::{self, Entry};
use crate::projects::{AllocationId, ProjectId, allocations};

pub async fn sweep(db: &mut Connection, now: i64) -> Result {
    let query = sqlx::query_as(
        "SELECT j.id, j.project_id, j.allocation_id, j.held FROM jobs j JOIN allocations a ON a.id = j.allocation_id
         WHERE j.state = 'PENDING' AND j.stop IS NULL AND a.ends_at <= ? ORDER BY j.id",
    );
    let stranded: Vec<(i64, i64, i64, i64)> = query.bind(now).fetch_all(&mut *db).await?;
    for (job, project, expired, held) in stranded {
        let renewal = allocations::in_force(db, ProjectId(project), now).await?;
        let update = match renewal.filter(|renewal| held <= renewal.left.0.max(0)) {
            Some(renewal) => {
                ledger::append(db, AllocationId(expired), Entry::Release(JobId(job)), GpuSeconds(held), now).await?;
                ledger::append(db, AllocationId(renewal.id), Entry::Hold(JobId(job)), GpuSeconds(held), now).await?;
                sqlx::query("UPDATE jobs SET allocation_id = ? WHERE id = ?").bind(renewal.id)
            }
            None => sqlx::query("UPDATE jobs SET stop = 'expiry', reason = ? WHERE id = ?")
                .bind("Cancelled, because its project's allocation ended while it waited, and no renewal covers it."),
        };
        update.bind(job).execute(&mut *db).await?;
    }
    Ok(())
}
