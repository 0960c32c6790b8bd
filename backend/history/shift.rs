//! Finds out whether a file is being read in another time zone than before, which would count its jobs twice.

use scheduler_bridge::scheduler::JobState;
use scheduler_bridge::slurm::export::Record;
use scheduler_bridge::units::Minutes;

use crate::db::Db;
use crate::error::{Error, Result};

/// Not if no job has come from Slurm yet.
pub async fn is_possible(db: &Db) -> Result<bool> {
    Ok(sqlx::query("SELECT 1 FROM jobs WHERE slurm_id >= 0").fetch_optional(&mut *db.read().await?).await?.is_some())
}

/// Fails if a job's last run is on record with all the same but its times, which are off by what two zones can be.
pub async fn check(db: &Db, records: &[Record]) -> Result {
    let is_last = |record: &&Record| {
        !record.unsure
            && matches!(
                record.row.state(),
                JobState::Completed | JobState::Failed | JobState::Cancelled | JobState::Timeout
            )
    };
    let rows = records.iter().filter(is_last).filter_map(|Record { row, .. }| {
        let job = &row.job;
        Some((
            job.key.id,
            job.key.task,
            &job.user,
            job.started_at?,
            row.ended_at,
            row.state(),
            job.tres.gpus,
            &row.cluster,
        ))
    });
    let query = sqlx::query_as::<_, (i64, i64)>(
        "SELECT slurm_id, a.started_at - (value ->> 3) AS shift FROM jsonb_each(?)
         CROSS JOIN jobs j ON slurm_id = value ->> 0 AND array_index IS value ->> 1 CROSS JOIN attempts a ON a.job_id = j.id
         WHERE shift <> 0 AND shift % 900 = 0 AND abs(shift) <= 14 * 3600 AND a.ended_at - (value ->> 4) = shift
            AND (a.state, a.gpus) = (value ->> 5, value ->> 6) AND (SELECT unix_account FROM users WHERE id = j.user_id) = value ->> 2
            AND (value ->> 7 = '' OR slurm_key LIKE ' %' OR instr(slurm_key, (value ->> 7) || ' ') = 1)
            AND NOT EXISTS (SELECT 1 FROM jobs same CROSS JOIN attempts run ON run.job_id = same.id
                WHERE same.slurm_id = j.slurm_id AND same.array_index IS j.array_index AND run.started_at = value ->> 3)
         LIMIT 1",
    );
    let query = query.bind(serde_json::to_string(&Vec::from_iter(rows))?);
    let Some((job, shift)) = query.fetch_optional(&mut *db.read().await?).await? else { return Ok(()) };
    let (by, way) = (Minutes(shift.abs() / 60), if shift > 0 { "later" } else { "earlier" });
    Err(Error::invalid(
        "",
        format!(
            "job {job} is on record with all its times {by} {way}, so one of the two readings has the wrong --timezone"
        ),
    ))
}
