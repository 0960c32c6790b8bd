//! When an allocation ends, its waiting jobs move to the renewal if that covers them, and are otherwise cancelled.

use scheduler_bridge::units::{GpuSeconds, JobId};

use super::cancel::{self, Jobs};
use super::store;
use crate::accounts::UserId;
use crate::db::Connection;
use crate::error::Result;
use crate::projects::ledger::{self, Entry};
use crate::projects::{AllocationId, ProjectId, allocations};

pub async fn sweep(db: &mut Connection, now: i64) -> Result {
    let query = sqlx::query_as(
        "SELECT j.id, j.submission_id, j.user_id, j.project_id, j.allocation_id, j.held
         FROM jobs j JOIN allocations a ON a.id = j.allocation_id
         WHERE j.state = 'PENDING' AND j.stop IS NULL AND j.hold IS NOT 'funds' AND NOT j.direct AND a.ends_at <= ?
         ORDER BY j.id",
    );
    let stranded: Vec<(i64, i64, i64, i64, i64, i64)> = query.bind(now).fetch_all(&mut *db).await?;
    let mut uncovered = Vec::new();
    for tasks in stranded.chunk_by(|one, next| one.1 == next.1) {
        let gpu_types = store::terms(db, JobId(tasks[0].1)).await?.needs.gpu_types;
        for &(job, _, user, project, expired, held) in tasks {
            let (job, held) = (JobId(job), GpuSeconds(held));
            let renewal = allocations::in_force(db, ProjectId(project), UserId(user), now)
                .await?
                .filter(|renewal| allocations::pays_for(renewal, held, gpu_types.keys()));
            let Some(renewal) = renewal else {
                uncovered.push(job);
                continue;
            };
            ledger::append(db, AllocationId(expired), Entry::Release(job), held, now).await?;
            ledger::append(db, AllocationId(renewal.id), Entry::Hold(job), held, now).await?;
            sqlx::query("UPDATE jobs SET allocation_id = ? WHERE id = ?")
                .bind(renewal.id)
                .bind(job.0)
                .execute(&mut *db)
                .await?;
        }
    }
    let reason = "Cancelled, because its project's allocation ended while it waited, and no renewal covers it.";
    cancel::if_waiting(db, Jobs::These(&uncovered), reason).await
}
