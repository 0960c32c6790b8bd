//! Makes a database from a backup safe to go on with.

use std::path::Path;

use frontend::data::PortalStatus;
use serde_json::json;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Connection};

use super::status;
use crate::accounts::Actor;
use crate::clock::DAY;
use crate::db::{Db, settings};
use crate::error::Result;

/// So many ids of jobs are skipped, and one for each second of the backup's age.
const SKIPPED_IDS: i64 = 1_000_000;

/// The highest ids that are known to have been given out.
pub struct Taken {
    /// Of homes and of projects' folders, which no new account or project may inherit.
    pub folders: [i64; 2],
    pub job: i64,
}

/// Of the database that is to be replaced, which may be missing or damaged.
pub async fn last_job(file: &Path) -> Result<i64> {
    let mut db = SqliteConnectOptions::new().filename(file).connect().await?;
    let last = sqlx::query_scalar("SELECT id FROM last_job").fetch_one(&mut db).await;
    db.close().await?;
    Ok(last?)
}

pub async fn make_safe(db: &Db, taken_at: i64, taken: Taken, now: i64) -> Result {
    let mut tx = db.write().await?;
    let paused = PortalStatus { jobs_paused: true, mail_paused: true, ..status::stored(&mut tx).await? };
    status::store(&mut tx, &paused).await?;
    let (last, on_slurm): (i64, bool) = sqlx::query_as("SELECT id, ? IN (SELECT name FROM settings) FROM last_job")
        .bind(crate::slurm::READ_UNTIL)
        .fetch_one(&mut *tx)
        .await?;
    let floor = last.max(taken.job).max(i64::from(on_slurm) * crate::slurm::KEYS_ABOVE)
        + SKIPPED_IDS
        + (now - taken_at).clamp(0, 3650 * DAY);
    settings::set(&mut tx, "job_floor", &floor.to_string()).await?;
    for (table, last) in ["users", "projects"].into_iter().zip(taken.folders) {
        let raise = sqlx::query(
            "INSERT INTO sqlite_sequence SELECT ?1, 0 WHERE ?1 NOT IN (SELECT name FROM sqlite_sequence);
             UPDATE sqlite_sequence SET seq = max(seq, ?2) WHERE name = ?1",
        );
        raise.bind(table).bind(last).execute(&mut *tx).await?;
    }
    // Any of these may have been ended or used since.
    sqlx::query("DELETE FROM sessions; DELETE FROM links; DELETE FROM invitations").execute(&mut *tx).await?;
    Actor::operator()
        .at(now)
        .did(&mut tx, "portal.restored", "the portal", json!({ "backup": crate::clock::time(taken_at) }))
        .await?;
    tx.commit().await
}
