//! Keeps about half of the demo's cards busy with jobs that really run, and that mostly sleep.

use std::time::Duration;

use frontend::data::Job;
use scheduler_bridge::problem::Edit;
use scheduler_bridge::units::JobId;

use super::people;
use crate::accounts::{Actor, User};
use crate::app::App;
use crate::clock;
use crate::error::Result;
use crate::jobs::orders::{self, Order};
use crate::jobs::submission::Submission;
use crate::jobs::{admit, cluster, queue, saved};

/// Each is a process tree on this machine, however large the simulated site.
const MAX_ACTIVE: usize = 12;
const TURN: Duration = Duration::from_secs(15);

pub async fn keep_busy(app: App) {
    let mut random = fastrand::Rng::new();
    // The first jobs go to the accounts that someone will log in with.
    let mut next = vec!["admin", "outsider", "lead", "member", "member"];
    while !app.stopping.is_cancelled() {
        let submitted = submit_one(&app, next.pop(), &mut random).await;
        if let Err(error) = &submitted {
            tracing::warn!("the demo cannot submit a job: {error:#}");
        }
        tokio::time::sleep(if submitted.unwrap_or(false) { Duration::from_millis(100) } else { TURN }).await;
    }
}

async fn active(app: &App) -> Result<Vec<Job>> {
    let queue = queue::queue(app, &Actor::operator(), 0).await?;
    Ok([queue.running, queue.waiting.items].concat())
}

async fn submit_one(app: &App, username: Option<&str>, random: &mut fastrand::Rng) -> Result<bool> {
    let (active, cluster) = (active(app).await?, cluster::cluster(app, &Actor::operator(), clock::now()).await?);
    let taken = |name: &String| {
        active.iter().filter(|job| job.gpu_type.as_ref() == Some(name)).map(|job| job.gpus as usize).sum::<usize>()
    };
    let roomy: Vec<_> = cluster.gpu_types.iter().filter(|gpu| 5 * (taken(&gpu.name) + 1) <= 3 * gpu.total).collect();
    let Some(gpu) = random.choice(roomy).filter(|_| active.len() < MAX_ACTIVE && cluster.fault.is_none()) else {
        return Ok(false);
    };
    let user = sqlx::query_as(
        "SELECT * FROM users WHERE username = ?1 OR (?1 IS NULL AND affiliation = 'Invented institute'
         AND status = 'active')
         ORDER BY random() LIMIT 1",
    );
    let user: User = user.bind(username).fetch_one(&mut *app.db.read().await?).await?;
    let (actor, now) = (user.actor(&app.config, None)?, clock::now());
    let Some(project) = crate::projects::query::own(app, &actor, now).await?.into_iter().next() else {
        return Ok(false);
    };
    let mut submission =
        Submission { gpu_type: Some(gpu.name.clone()), time_limit: Some("30m".into()), ..Submission::default() };
    if username.is_none() && random.u8(0..6) == 0 {
        submission.preset = Some("matmul".into());
        submission.values.extend([("size".into(), 512.into()), ("seconds".into(), 2.into())]);
    } else {
        submission.name = random.choice(people::job_names(&project.name)).map(String::from);
        submission.command = Some(format!(
            "echo \"A demo job on simulated GPU $CUDA_VISIBLE_DEVICES. Its figures are invented.\"\n\
             for epoch in $(seq {}); do\n    \
             printf 'epoch %3d  loss 0.%04d\\n' \"$epoch\" $((90000 / (epoch + 9) + RANDOM % 40)) \
             | tee -a metrics.txt\n    \
             sleep 3\ndone",
            random.u32(60..300)
        ));
    }
    submission.project = Some(project.name);
    let (job, _) = admit::submit(app, &actor, &submission.draft(&app.machine.site), Default::default(), now).await?;
    if username == Some("lead") {
        follow_up(app, &actor, submission, job, now).await?;
    }
    Ok(true)
}

/// A sweep that waits for the lead's job, which the lead also shares with the project.
async fn follow_up(app: &App, lead: &Actor, first: Submission, job: JobId, now: i64) -> Result {
    let values = [("values", "0.1 0.01"), ("command", "echo \"Evaluating with a learning rate of $VALUE\"; sleep 20")];
    let values = values.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
    let mut sweep =
        Submission { name: Some("lr-sweep".into()), preset: Some("sweep".into()), values, command: None, ..first };
    saved::save(&app.db, lead, "Learning-rate sweep", true, &sweep.draft(&app.machine.site)).await?;
    sweep.edits = vec![Edit::set("dependency", format!("afterok:{job}"))];
    admit::submit(app, lead, &sweep.draft(&app.machine.site), Default::default(), now).await.map(drop)
}

/// A real portal's jobs outlive it. The demo's should not linger.
pub async fn wind_down(app: &App) -> Result {
    while app.demo
        && let jobs = active(app).await?
        && !jobs.is_empty()
    {
        for job in jobs.iter().filter(|job| !job.cancel_requested) {
            orders::give(app, &Actor::operator(), job.id.into(), Order::Cancel, false, clock::now()).await?;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}
