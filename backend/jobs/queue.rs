//! What runs and what waits. The tasks of an array that do either are one row.

use foldhash::{HashMap, HashSet};
use frontend::data::{Job, Paged, Queue};
use scheduler_bridge::scheduler::JobState;
use scheduler_bridge::units::JobId;

use super::query::{self, PAGE};
use crate::accounts::Actor;
use crate::app::App;
use crate::db::{gathered, word};
use crate::error::Result;

/// The viewer's own are taken first, and then those whose GPUs come free soonest.
const MOST_RUNNING: usize = 200;

/// The jobs in one state.
struct Part {
    state: JobState,
    /// In order.
    ids: Vec<JobId>,
    /// Of each task, and how many tasks each has here.
    arrays: HashMap<JobId, JobId>,
    sizes: HashMap<JobId, usize>,
}

impl Part {
    async fn read(app: &App, state: JobState) -> Result<Self> {
        let query = sqlx::query(
            "SELECT json_array((SELECT jsonb_group_array(id) FROM jobs WHERE state = ?1),
                (SELECT jsonb_group_array(json_array(submission_id, json(tasks))) FROM (
                    SELECT submission_id, json_group_array(id) AS tasks FROM jobs INDEXED BY jobs_active_tasks
                    WHERE state = ?1 AND ended_at IS NULL AND array_index IS NOT NULL GROUP BY 1)))",
        );
        let (mut ids, arrays): (Vec<JobId>, Vec<(JobId, Vec<JobId>)>) =
            gathered(&mut *app.db.read().await?, query.bind(word(state))).await?;
        ids.sort_unstable();
        let sizes = arrays.iter().map(|(array, tasks)| (*array, tasks.len())).collect();
        let arrays = arrays.iter().flat_map(|(array, tasks)| tasks.iter().map(|task| (*task, *array))).collect();
        Ok(Self { state, ids, arrays, sizes })
    }

    /// The rows from `skip` on, with those of `first` before the others, and whether more follow.
    async fn rows(
        &self,
        app: &App,
        actor: &Actor,
        first: &[JobId],
        skip: usize,
        most: usize,
    ) -> Result<(Vec<Job>, bool)> {
        let (order, mut seen) =
            (first.iter().filter(|job| self.ids.binary_search(job).is_ok()).chain(&self.ids), HashSet::default());
        let rows = order.filter(|job| seen.insert(*self.arrays.get(job).unwrap_or(job)));
        let page = Vec::from_iter(rows.skip(skip).take(most + 1).copied());
        let mut jobs = query::these(app, actor, &page[..most.min(page.len())]).await?;
        // It may have started or ended meanwhile.
        jobs.retain(|job| job.state == self.state);
        jobs.iter_mut()
            .for_each(|job| job.folded_tasks = self.sizes.get(&job.first()).copied().filter(|size| *size > 1));
        Ok((jobs, page.len() > most))
    }
}

/// The waiting jobs come in the order of their turn, and then those that are kept back. `after` is how many rows to skip.
pub async fn queue(app: &App, actor: &Actor, after: usize) -> Result<Queue> {
    let waiting = Part::read(app, JobState::Pending).await?;
    let (items, more) = waiting.rows(app, actor, &app.scheduler.turns(), after, PAGE).await?;
    let first = sqlx::query(
        "SELECT json_group_array(j.id ORDER BY j.user_id <> ?1, a.started_at + 60 * j.time_limit_minutes)
         FROM jobs j CROSS JOIN attempts a ON a.job_id = j.id AND a.restarts = j.restarts
         WHERE j.state = 'RUNNING' AND (+j.user_id = ?1 OR j.gpus)",
    );
    let first: Vec<JobId> = gathered(&mut *app.db.read().await?, first.bind(actor.id.0)).await?;
    let all = Part::read(app, JobState::Running).await?;
    let (mut running, _) = all.rows(app, actor, &first, 0, MOST_RUNNING).await?;
    running.sort_by_key(|job| job.id);
    let items = items.into_iter().filter(|job| running.iter().all(|other| other.id != job.id)).collect();
    let next = more.then(|| after.saturating_add(PAGE).to_string());
    Ok(Queue {
        running,
        running_count: all.ids.len(),
        waiting: Paged { items, next },
        waiting_count: waiting.ids.len(),
    })
}
