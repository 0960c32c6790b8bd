//! SQLite in WAL mode with full sync: one writer that commits in groups, and a pool of readers.

mod readers;
pub mod settings;
pub mod versions;
mod writer;

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::Context;
pub use readers::Reader;
use readers::Readers;
use rustix::fs::{FallocateFlags, fallocate};
use serde::Serialize;
use serde::de::value::StrDeserializer;
use serde::de::{DeserializeOwned, Error as _};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteRow, SqliteSynchronous};
use sqlx::{ConnectOptions, Row};
use tokio::sync::{Mutex, MutexGuard, watch};
pub use writer::Tx;
use writer::Writer;

use crate::clock;
use crate::error::Result;

/// A connection, inside a transaction or not.
pub type Connection = sqlx::SqliteConnection;

pub const FILE: &str = "gpuport.db";
const READERS: u32 = 4;
const RESERVE_BYTES: u64 = 64 << 20;

pub struct Db {
    readers: Readers,
    writer: Writer,
    bulk: Mutex<()>,
    /// For large temporary files, which must not be in memory.
    pub folder: PathBuf,
    /// Closing one would drop SQLite's locks on it.
    _reserved: [File; 2],
}

/// Sets blocks aside beyond a file's end. With the disk full, commits then go on into the log until that is used up.
fn reserve(path: &Path, bytes: u64) -> std::io::Result<File> {
    let file = File::options().write(true).open(path)?;
    if let Err(cause) = fallocate(&file, FallocateFlags::KEEP_SIZE, 0, bytes) {
        tracing::warn!("{} has no reserve for when the disk is full: {cause}", path.display());
    }
    Ok(file)
}

impl Db {
    pub async fn open(folder: &Path) -> anyhow::Result<Self> {
        let path = folder.join(FILE);
        let options =
            SqliteConnectOptions::new().filename(&path).pragma("temp_store", "MEMORY").disable_statement_logging();
        let writing = options.clone().create_if_missing(true).journal_mode(SqliteJournalMode::Wal);
        let writing =
            writing.synchronous(SqliteSynchronous::Full).pragma("secure_delete", "FAST").pragma("cache_size", "-16000");
        let writing = writing.pragma("journal_size_limit", RESERVE_BYTES.to_string());
        let mut connection = writing.connect().await.with_context(|| format!("cannot open {}", path.display()))?;
        versions::migrate(&mut connection, &sqlx::migrate!(), folder)
            .await
            .with_context(|| format!("cannot use {}", path.display()))?;
        let options = options.read_only(true);
        let readers = Readers::new(futures_util::future::try_join_all((0..READERS).map(|_| options.connect())).await?);
        let log = reserve(&path.with_extension("db-wal"), RESERVE_BYTES)?;
        let index = reserve(&path.with_extension("db-shm"), RESERVE_BYTES / 256)?;
        Ok(Self {
            readers,
            writer: Writer::start(connection),
            bulk: Mutex::default(),
            folder: folder.into(),
            _reserved: [log, index],
        })
    }

    /// Give it back before waiting for anything else: there are few.
    pub async fn read(&self) -> Result<Reader> {
        self.readers.lease().await
    }

    /// One more, for reading everything. It sorts on the disk, and keeps no page waiting for a connection.
    pub async fn long_reader(&self) -> Result<Connection> {
        Ok(SqliteConnectOptions::new()
            .filename(self.folder.join(FILE))
            .read_only(true)
            .disable_statement_logging()
            .connect()
            .await?)
    }

    /// Waits for the one writing connection. Every other write waits in turn, so do no slow work while holding it.
    pub async fn write(&self) -> Result<Tx> {
        self.writer.lease().await
    }

    /// Hold this around a batch's write, so that no other operation ever waits for more than one batch.
    pub async fn bulk_turn(&self) -> MutexGuard<'_, ()> {
        self.bulk.lock().await
    }

    /// Changes after each commit. Whatever acts on stored state waits on this, so no wake-up can be forgotten.
    pub fn commits(&self) -> watch::Receiver<()> {
        self.writer.commits()
    }
}

/// The text under which an enum is stored, which is the one that the API shows.
pub fn word(value: impl Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|value| value.as_str().map(String::from)).unwrap_or_default()
}

/// Reads a query's one JSON value. For thousands of rows, that is several times as fast as fetching each.
pub async fn gathered<'q, T: DeserializeOwned>(
    db: &mut Connection,
    query: sqlx::query::Query<'q, sqlx::Sqlite, sqlx::sqlite::SqliteArguments>,
) -> Result<T> {
    Ok(serde_json::from_str(query.fetch_one(db).await?.try_get(0)?)?)
}

/// Readers for the kinds of column that sqlx does not know.
pub trait Columns {
    fn time(&self, column: &str) -> sqlx::Result<chrono::DateTime<chrono::Utc>>;
    fn time_if_any(&self, column: &str) -> sqlx::Result<Option<chrono::DateTime<chrono::Utc>>>;
    fn word<T: DeserializeOwned>(&self, column: &str) -> sqlx::Result<T>;
    fn word_if_any<T: DeserializeOwned>(&self, column: &str) -> sqlx::Result<Option<T>>;
    /// The default, if the column is null.
    fn json<T: DeserializeOwned + Default>(&self, column: &str) -> sqlx::Result<T>;
}

impl Columns for SqliteRow {
    fn time(&self, column: &str) -> sqlx::Result<chrono::DateTime<chrono::Utc>> {
        self.try_get(column).map(clock::time)
    }

    fn time_if_any(&self, column: &str) -> sqlx::Result<Option<chrono::DateTime<chrono::Utc>>> {
        Ok(self.try_get::<Option<i64>, _>(column)?.map(clock::time))
    }

    fn word<T: DeserializeOwned>(&self, column: &str) -> sqlx::Result<T> {
        self.word_if_any(column)?
            .ok_or_else(|| sqlx::Error::decode(serde_json::Error::custom(format!("{column} is null"))))
    }

    fn word_if_any<T: DeserializeOwned>(&self, column: &str) -> sqlx::Result<Option<T>> {
        let word = self.try_get::<Option<&str>, _>(column)?.map(StrDeserializer::<serde_json::Error>::new);
        word.map(T::deserialize).transpose().map_err(sqlx::Error::decode)
    }

    fn json<T: DeserializeOwned + Default>(&self, column: &str) -> sqlx::Result<T> {
        let text = self.try_get::<Option<&str>, _>(column)?;
        text.map_or_else(|| Ok(T::default()), serde_json::from_str).map_err(sqlx::Error::decode)
    }
}
