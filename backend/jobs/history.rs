//! A job's attempts, and how well the latest used what it had.

use frontend::data::{Attempt, History, Job};
use scheduler_bridge::units::{GpuSeconds, MebiBytes};
use sqlx::Row;
use sqlx::sqlite::SqliteRow;

use crate::app::App;
use crate::db::Columns;
use crate::error::Result;
use crate::machine::sensors::{self, Subject};

const SHOWN: u32 = 20;

/// `job` is one that the actor was allowed to open.
pub async fn of(app: &App, job: &Job) -> Result<History> {
    let attempt = |row: SqliteRow| {
        let attempt = Attempt {
            number: row.try_get::<u32, _>("restarts")? + 1,
            state: row.word_if_any("state")?,
            started_at: row.time("started_at")?,
            ended_at: row.time_if_any("ended_at")?,
            charged_gpu_seconds: row.try_get::<Option<i64>, _>("charged")?.map(GpuSeconds),
            peak_memory_mb: row.try_get::<Option<i64>, _>("peak_memory_mb")?.map(MebiBytes),
            gpu_use: row.json("gpu_use")?,
        };
        Ok((row.try_get("id")?, attempt))
    };
    let mut db = app.db.read().await?;
    let query = sqlx::query("SELECT * FROM attempts WHERE job_id = ? ORDER BY restarts DESC LIMIT ?");
    let found: Vec<(i64, Attempt)> = query.bind(job.id.0).bind(SHOWN).try_map(attempt).fetch_all(&mut *db).await?;
    let readings = match found.first() {
        Some((id, attempt)) if attempt.gpu_use.is_some() => {
            sensors::trace(&mut db, Subject::Attempt(*id)).await?.points
        }
        _ => Vec::new(),
    };
    let mut attempts: Vec<_> = found.into_iter().map(|(_, attempt)| attempt).collect();
    if let Some(running) = attempts.first_mut().filter(|attempt| attempt.ended_at.is_none()) {
        running.peak_memory_mb = app.scheduler.peak_memory(job.id);
    }
    Ok(History { verdict: attempts.first().and_then(|attempt| attempt.verdict(job)), attempts, readings })
}
