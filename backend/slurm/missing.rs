//! Jobs that the database has as waiting or running, and squeue has not. They are looked up, and never assumed to have ended.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::{Duration, Instant};

use scheduler_bridge::slurm::{Ended, Failure, Key};
use scheduler_bridge::units::JobId;

use super::Link;
use super::mirror::Mirror;
use crate::app::App;
use crate::error::Result;

const MOST_IDS: usize = 100;
/// Between two look-ups of a job. One that squeue still shows as over gets its first after this long, since the usual
/// reading of sacct should bring it.
const PAUSE: Duration = Duration::from_secs(10);
/// A job is given up once Slurm has answered for this long without a trace of it: one that was seen waiting, and any
/// other. One that the portal has cancelled while it waited is given up at once.
const GIVE_UP: [Duration; 2] = [Duration::from_secs(30), Duration::from_secs(600)];

struct Absence {
    key: Key,
    since: Instant,
    next_look: Instant,
}

#[derive(Default)]
pub struct Missing(HashMap<JobId, Absence>);

#[derive(Default)]
pub struct Found {
    jobs: HashSet<JobId>,
    pub ended: Vec<Ended>,
    /// The raw ids of those that accounting takes for running.
    running: Vec<i64>,
}

impl Missing {
    /// With one call at most.
    pub async fn look_up(&mut self, link: &Link) -> Result<Found, Failure> {
        let (began, mut ids) = (Instant::now(), BTreeSet::new());
        let mut due = Vec::from_iter(self.0.iter_mut().filter(|(_, absence)| absence.next_look <= began));
        due.sort_by_key(|(_, absence)| absence.next_look);
        due.retain(|(_, absence)| {
            ids.contains(&absence.key.id) || (ids.len() < MOST_IDS && ids.insert(absence.key.id))
        });
        due.iter_mut().for_each(|(_, absence)| absence.next_look = began + PAUSE);
        let (jobs, keys): (_, HashSet<_>) = due.into_iter().map(|(job, absence)| (*job, absence.key)).unzip();
        let (mut ended, running) = link.commands.look_up(&ids).await?;
        ended.retain(|row| keys.contains(&row.job.key));
        Ok(Found { jobs, ended, running })
    }

    /// After what was `found` is on record. `shown` are the jobs that squeue has in any state.
    pub async fn follow(&mut self, app: &App, link: &Link, shown: &HashSet<JobId>, found: &Found, now: i64) -> Result {
        let query = sqlx::query_scalar::<_, String>(
            "SELECT json_group_array(json_array(id, slurm_id, array_index, iif(state = 'RUNNING', slurm_raw_id, NULL),
                CASE WHEN state = 'RUNNING' THEN 1 WHEN stop IS NOT NULL THEN NULL ELSE slurm_submitted_at IS NULL END))
             FROM jobs WHERE state IN ('PENDING', 'RUNNING') AND +slurm_id IS NOT NULL",
        );
        type Active = (JobId, i64, Option<u32>, Option<i64>, Option<usize>);
        let mut active: Vec<Active> = serde_json::from_str(&query.fetch_one(&mut *app.db.read().await?).await?)?;
        active.retain(|(job, ..)| link.pulse().live.get(job) != Some(&true));
        let (mut before, mut lost, since) = (std::mem::take(&mut self.0), Vec::new(), Instant::now());
        let stubs: HashSet<_> = found.ended.iter().filter(|row| row.is_stub()).map(|row| row.job.key).collect();
        for (job, id, task, raw, patience) in active {
            let next_look = if shown.contains(&job) { since + PAUSE } else { since };
            let absence = before.remove(&job).unwrap_or(Absence { key: Key { id, task }, since, next_look });
            let overdue = link.answered_for(absence.since) > patience.map_or(Duration::ZERO, |kind| GIVE_UP[kind]);
            let there = shown.contains(&job)
                || stubs.contains(&absence.key)
                || raw.is_some_and(|raw| found.running.contains(&raw));
            lost.extend((found.jobs.contains(&job) && overdue && !there).then_some(job));
            self.0.insert(job, absence);
        }
        for jobs in lost.chunks(super::poll::BATCH) {
            let mut tx = app.db.write().await?;
            for job in jobs {
                Mirror { db: &mut tx, site: &app.machine.site, now }.lost(*job).await?;
            }
            tx.commit().await?;
        }
        Ok(())
    }
}
