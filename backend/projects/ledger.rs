//! The ledger is the truth about GPU-hours. It only grows, and a trigger keeps each allocation's sums from it.

use scheduler_bridge::units::{GpuSeconds, JobId};

use super::AllocationId;
use crate::db::Connection;
use crate::error::Result;

pub enum Entry<'a> {
    Grant {
        by: &'a str,
    },
    /// Takes back some of what was granted.
    Cut {
        by: &'a str,
    },
    Hold(JobId),
    Release(JobId),
    Charge {
        job: JobId,
        attempt: i64,
    },
    Refund {
        job: JobId,
        attempt: i64,
        by: &'a str,
        note: &'a str,
    },
}

pub async fn append(
    db: &mut Connection,
    allocation: AllocationId,
    entry: Entry<'_>,
    amount: GpuSeconds,
    at: i64,
) -> Result {
    let (kind, job, attempt, by, note) = match entry {
        Entry::Grant { by } => ("grant", None, None, Some(by), None),
        Entry::Cut { by } => ("cut", None, None, Some(by), None),
        Entry::Hold(job) => ("hold", Some(job.0), None, None, None),
        Entry::Release(job) => ("release", Some(job.0), None, None, None),
        Entry::Charge { job, attempt } => ("charge", Some(job.0), Some(attempt), None, None),
        Entry::Refund { job, attempt, by, note } => ("refund", Some(job.0), Some(attempt), Some(by), Some(note)),
    };
    let insert = sqlx::query(
        "INSERT INTO ledger (at, allocation_id, kind, amount, job_id, attempt_id, decided_by, note)
         VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
    );
    insert
        .bind(at)
        .bind(allocation.0)
        .bind(kind)
        .bind(amount.0)
        .bind(job)
        .bind(attempt)
        .bind(by)
        .bind(note)
        .execute(db)
        .await?;
    Ok(())
}

/// Frees all that a job holds. The caller sets its `held` to nothing.
pub async fn release_all(db: &mut Connection, job: JobId, at: i64) -> Result {
    let sql = "INSERT INTO ledger (at, allocation_id, kind, amount, job_id)
        SELECT ?, allocation_id, 'release', held, id FROM jobs WHERE id = ? AND allocation_id IS NOT NULL";
    sqlx::query(sql).bind(at).bind(job.0).execute(db).await?;
    Ok(())
}

/// Each way in which allocations, jobs or attempts disagree with the ledger, in a sentence.
pub async fn discrepancies(db: &mut Connection) -> Result<Vec<String>> {
    let sql = "
        WITH signed AS (
            SELECT allocation_id, job_id,
                CASE kind WHEN 'grant' THEN amount WHEN 'cut' THEN -amount ELSE 0 END AS granted,
                CASE kind WHEN 'charge' THEN amount WHEN 'refund' THEN -amount ELSE 0 END AS used,
                CASE kind WHEN 'hold' THEN amount WHEN 'release' THEN -amount ELSE 0 END AS held,
                iif(kind = 'charge', (SELECT gpu_seconds FROM attempts WHERE id = attempt_id), 0) AS raw
            FROM ledger),
        by_allocation AS (
            SELECT allocation_id, sum(granted) AS granted, sum(held) AS held, sum(used) AS used, sum(raw) AS raw
            FROM signed GROUP BY 1),
        by_member AS (
            SELECT s.allocation_id, j.user_id, sum(s.held + s.used) AS taken FROM signed s JOIN jobs j ON j.id = s.job_id
            GROUP BY 1, 2),
        by_job AS (SELECT job_id, sum(held) AS held, sum(used) AS used FROM signed GROUP BY 1)
        SELECT 'the sums of allocation ' || a.id || ' differ from its ledger entries'
        FROM allocations a LEFT JOIN by_allocation l ON l.allocation_id = a.id
        WHERE (a.granted, a.held, a.used, a.raw) IS NOT (l.granted, l.held, l.used, l.raw)
        UNION ALL
        SELECT 'the share of user ' || user_id || ' in allocation ' || allocation_id || ' differs from its ledger entries'
        FROM by_member l FULL JOIN shares s USING (allocation_id, user_id) WHERE l.taken IS NOT s.taken
        UNION ALL
        SELECT 'the hold or charge of job ' || j.id || ' differs from its ledger entries'
        FROM jobs j LEFT JOIN by_job l ON l.job_id = j.id
        WHERE coalesce(l.held, 0) <> j.held OR (j.ended_at IS NOT NULL AND j.held <> 0)
            OR coalesce(l.used, 0) <> (SELECT coalesce(sum(charged - refunded), 0) FROM attempts
                WHERE job_id = j.id AND allocation_id IS NOT NULL)
        UNION ALL
        SELECT 'the attempts of job ' || id || ' do not match its state' FROM jobs j
        WHERE (SELECT count(*) FROM attempts WHERE job_id = j.id AND ended_at IS NULL) <> (state = 'RUNNING')
            OR (SELECT count(*) FROM attempts WHERE job_id = j.id AND restarts < j.restarts) <> restarts
        UNION ALL
        SELECT 'attempt ' || id || ' is not charged for its cards, time and price' FROM attempts
        WHERE iif(slurm_key IS NULL, gpu_seconds IS NOT gpus * (ended_at - started_at), gpu_seconds > gpus * (ended_at - started_at))
            OR charged IS NOT (iif(mix IS NULL, gpu_seconds * price,
                gpu_seconds / gpus * (SELECT sum((value ->> 'count') * (value ->> 'price')) FROM json_each(mix))) + 500) / 1000";
    Ok(sqlx::query_scalar(sql).fetch_all(db).await?)
}
