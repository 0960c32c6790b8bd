//! The few facts that the database keeps about itself.

use super::Connection;
use crate::error::Result;

pub async fn get(db: &mut Connection, name: &str) -> Result<Option<String>> {
    Ok(sqlx::query_scalar("SELECT value FROM settings WHERE name = ?").bind(name).fetch_optional(db).await?)
}

pub async fn set(db: &mut Connection, name: &str, value: &str) -> Result {
    sqlx::query("INSERT OR REPLACE INTO settings (name, value) VALUES (?, ?)")
        .bind(name)
        .bind(value)
        .execute(db)
        .await?;
    Ok(())
}
