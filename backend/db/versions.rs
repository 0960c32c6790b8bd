//! Brings a database to this version's format. It is copied first, and one of a later version is left alone.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use sqlx::migrate::Migrator;

use super::Connection;

/// A copy of one moment, while others go on writing. It gets its name only when it is whole.
pub async fn copy(db: &mut Connection, to: &Path) -> Result<()> {
    let part = tempfile::Builder::new().suffix(".part").tempfile_in(to.parent().unwrap_or(to))?;
    sqlx::query("VACUUM INTO ?").bind(part.path().display().to_string()).execute(db).await?;
    part.as_file().sync_all()?;
    Ok(part.persist(to).map(drop)?)
}

pub(super) async fn migrate(db: &mut Connection, migrator: &Migrator, folder: &Path) -> Result<()> {
    let is_new = sqlx::query("SELECT 1 FROM sqlite_schema WHERE name = '_sqlx_migrations'")
        .fetch_optional(&mut *db)
        .await?
        .is_none();
    let found: i64 = if is_new {
        0
    } else {
        sqlx::query_scalar("SELECT coalesce(max(version), 0) FROM _sqlx_migrations").fetch_one(&mut *db).await?
    };
    let known = migrator.iter().map(|migration| migration.version).max().unwrap_or(0);
    ensure!(
        found <= known,
        "a later gpuport has brought it to format {found}, and this one knows {known}. Run that version, or restore a backup"
    );
    if (1..known).contains(&found) {
        let backup = folder.join(format!("format-{found}.db"));
        copy(db, &backup).await.context("it needs a migration, and the copy that comes first cannot be made")?;
        tracing::info!("migrating from format {found} to {known}; the data as it was is in {}", backup.display());
    }
    Ok(migrator.run(db).await?)
}

#[cfg(test)]
mod tests {
    use sqlx::Connection as _;

    use super::*;

    #[tokio::test]
    async fn a_migration_follows_a_copy_and_later_data_is_refused() {
        let (folder, data) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let version = async |name: &str, sql: &str| {
            std::fs::write(folder.path().join(name), sql).unwrap();
            Migrator::new(folder.path()).await.unwrap()
        };
        let open = async |name: &str| {
            Connection::connect(&format!("{}/{name}?mode=rwc", data.path().display())).await.unwrap()
        };
        let (first, second) =
            (version("1_a.sql", "CREATE TABLE t AS SELECT 7").await, version("2_b.sql", "DROP TABLE t").await);
        let db = &mut open("db").await;
        for migrator in [&first, &first, &second, &second] {
            migrate(db, migrator, data.path()).await.unwrap();
        }
        let kept: i64 = sqlx::query_scalar("SELECT * FROM t").fetch_one(&mut open("format-1.db").await).await.unwrap();
        assert_eq!((kept, std::fs::read_dir(data.path()).unwrap().count()), (7, 2));
        assert!(migrate(db, &first, data.path()).await.unwrap_err().to_string().contains("a later gpuport"));
    }
}
