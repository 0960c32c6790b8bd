//! How users name a job: by the portal's key or Slurm's id and, in an array, with `_` and the task's index.

use scheduler_bridge::units::JobId;
use serde::Deserialize;

use crate::db::Connection;
use crate::error::{Error, Result};

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "String")]
pub struct Number {
    pub id: JobId,
    pub task: Option<u32>,
}

impl From<JobId> for Number {
    fn from(id: JobId) -> Self {
        Self { id, task: None }
    }
}

impl TryFrom<String> for Number {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let text = text.trim().trim_start_matches('#');
        let (id, task) = text.split_once('_').map_or((text, None), |(id, task)| (id, Some(task)));
        Ok(Self { id: JobId(id.parse()?), task: task.map(str::parse).transpose()? })
    }
}

impl Number {
    /// Slurm uses ids again, so the latest job that had it is meant. An array stands for its first task.
    /// With the embedded executor, the keys are low, and the ids of imported jobs name nothing.
    pub async fn key(self, db: &mut Connection) -> Result<JobId> {
        let query = sqlx::query_scalar::<_, Option<i64>>(
            "WITH named AS (SELECT coalesce(
                (SELECT submission_id FROM jobs WHERE slurm_id = ?1 AND (SELECT max(id) FROM jobs) > ?3 ORDER BY submitted_at DESC LIMIT 1),
                (SELECT max(id) FROM jobs WHERE slurm_raw_id = ?1 AND (SELECT max(id) FROM jobs) > ?3 AND array_index IS NOT NULL), ?1) AS id)
             SELECT iif(?2 IS NULL, id, coalesce(
                (SELECT id FROM jobs WHERE slurm_id = ?1 AND (SELECT max(id) FROM jobs) > ?3 AND array_index = ?2 ORDER BY submitted_at DESC LIMIT 1),
                (SELECT id FROM jobs WHERE submission_id = named.id AND array_index = ?2))) FROM named",
        );
        query
            .bind(self.id.0)
            .bind(self.task)
            .bind(crate::slurm::KEYS_ABOVE)
            .fetch_one(db)
            .await?
            .map(JobId)
            .ok_or(Error::NotFound("job"))
    }
}

impl std::fmt::Display for Number {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}", self.id)?;
        self.task.map_or(Ok(()), |task| write!(out, "_{task}"))
    }
}
