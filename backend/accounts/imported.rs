//! Users of Slurm who have no account of their own yet. Nobody can log in as one, and none takes a name that could be
//! registered.

use super::UserId;
use crate::db::Connection;
use crate::error::Result;
use crate::usage::totals;

/// Each moves rows from the user ?1 to the user ?2.
const MERGE: [&str; 8] = [
    "UPDATE attempts SET user_id = ?2 WHERE job_id IN (SELECT id FROM jobs WHERE user_id = ?1)",
    "UPDATE jobs SET user_id = ?2 WHERE user_id = ?1",
    "INSERT OR IGNORE INTO members SELECT project_id, ?2, role FROM members WHERE user_id = ?1",
    "INSERT INTO shares SELECT allocation_id, ?2, taken FROM shares WHERE user_id = ?1
     ON CONFLICT DO UPDATE SET taken = taken + excluded.taken",
    "DELETE FROM members WHERE user_id = ?1",
    "DELETE FROM shares WHERE user_id = ?1",
    "DELETE FROM active_jobs WHERE user_id = ?1",
    "DELETE FROM users WHERE id = ?1",
];

/// Whoever is linked to the Unix account, or else an imported user who stands for it.
pub async fn holder(db: &mut Connection, unix_account: &str, now: i64) -> Result<UserId> {
    let known = sqlx::query_scalar("SELECT id FROM users WHERE unix_account = ?").bind(unix_account);
    if let Some(id) = known.fetch_optional(&mut *db).await? {
        return Ok(UserId(id));
    }
    let insert = sqlx::query(
        "INSERT INTO users (username, name, unix_account, email, affiliation, purpose, status, admin, password_hash,
            password_temporary, created_at)
         VALUES ('slurm:' || lower(?1), ?1, ?1, '', '', '', 'imported', 0, '', 0, ?2)",
    );
    Ok(UserId(insert.bind(unix_account).bind(now).execute(db).await?.last_insert_rowid()))
}

/// Gives the user the jobs, usage and projects of the imported one, if the Unix account has one.
pub async fn merge(db: &mut Connection, unix_account: Option<&str>, into: UserId) -> Result {
    let query = sqlx::query_scalar::<_, i64>("SELECT id FROM users WHERE unix_account = ? AND status = 'imported'");
    let Some(imported) = query.bind(unix_account).fetch_optional(&mut *db).await? else { return Ok(()) };
    totals::transfer(db, UserId(imported), into).await?;
    for sql in MERGE {
        sqlx::query(sql).bind(imported).bind(into.0).execute(&mut *db).await?;
    }
    Ok(())
}
