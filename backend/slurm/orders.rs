//! Tells Slurm what the `jobs` table asks for. A cancel or a requeue stays marked until Slurm shows its effect.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use scheduler_bridge::slurm::{Key, Order};
use scheduler_bridge::units::{JobId, Minutes};

use super::{Link, handover};
use crate::app::App;
use crate::clock;
use crate::error::Result;

/// So that a burst of orders makes few calls.
const GATHER: Duration = Duration::from_millis(200);
const MOST_CALLS: usize = 12;
const REFUSED: &str = "Slurm refused an order";

#[derive(sqlx::FromRow)]
struct Marked {
    id: i64,
    slurm_id: i64,
    array_index: Option<u32>,
    unseen: bool,
    stop: Option<String>,
    hold: Option<String>,
    relimited: bool,
    time_limit_minutes: i64,
}

impl Marked {
    fn order(&self) -> Order {
        match (self.stop.as_deref(), self.hold.as_deref()) {
            (Some("cancel"), _) => Order::Cancel,
            (Some("requeue"), _) => Order::Requeue,
            (Some(_), _) => Order::CancelIfWaiting,
            _ if self.relimited => Order::Limit(Minutes(self.time_limit_minutes)),
            (None, Some("owner")) => Order::Hold,
            (None, Some(_)) => Order::HoldAsAdmin,
            (None, None) => Order::Release,
        }
    }
}

/// Takes the mark off, unless another order has come meanwhile. `refusal` is what Slurm said against it.
async fn settle(app: &App, link: &Link, order: Order, jobs: &[JobId], refusal: Option<String>) -> Result {
    let (change, value) = match order {
        Order::Hold => ("not_before = iif(hold IS 'owner', NULL, not_before)", 0),
        Order::HoldAsAdmin => ("not_before = iif(hold IN ('admin', 'funds'), NULL, not_before)", 0),
        Order::Release => ("not_before = iif(hold IS NULL, NULL, not_before)", 0),
        Order::Limit(limit) => ("relimited = time_limit_minutes <> ?3", limit.0),
        Order::Requeue if refusal.is_some() => {
            ("stop = nullif(stop, 'requeue'), reason = iif(stop = 'requeue', NULL, reason)", 0)
        }
        _ => ("stop = stop", 0),
    };
    let mut tx = app.db.write().await?;
    let update = sqlx::query(sqlx::AssertSqlSafe(format!(
        "UPDATE jobs SET {change}, notice = coalesce(?1, iif(notice LIKE '{REFUSED}%', NULL, notice))
         WHERE +ended_at IS NULL AND id IN (SELECT value FROM json_each(?2))"
    )));
    let notice = refusal.map(|refusal| format!("{REFUSED}: {refusal}"));
    update.bind(notice).bind(serde_json::to_string(jobs)?).bind(value).execute(&mut *tx).await?;
    {
        let mut pulse = link.pulse();
        pulse.ordered = Some(Instant::now());
        pulse.to_read_anew.extend(jobs);
    }
    tx.commit().await
}

/// `sent` has each order that is still marked, and when it was last given. It is given again after a poll shows no effect.
async fn turn(app: &App, link: &Link, sent: &mut HashMap<(JobId, Order), Instant>) -> Result {
    if sqlx::query(handover::WITHDRAWN).fetch_optional(&mut *app.db.read().await?).await?.is_some() {
        let mut tx = app.db.write().await?;
        handover::withdraw(&mut tx, clock::now()).await?;
        tx.commit().await?;
    }
    let query = sqlx::query_as::<_, Marked>(
        "SELECT *, slurm_submitted_at IS NULL AS unseen FROM jobs WHERE +slurm_id IS NOT NULL AND id IN (
            SELECT id FROM jobs WHERE ended_at IS NULL AND stop IS NOT NULL
            UNION ALL SELECT id FROM jobs WHERE ended_at IS NULL AND not_before IS NOT NULL
            UNION ALL SELECT id FROM jobs WHERE ended_at IS NULL AND relimited)
         ORDER BY slurm_id, array_index",
    );
    let (marked, mut calls) = (query.fetch_all(&mut *app.db.read().await?).await?, BTreeMap::<_, Vec<_>>::new());
    let mut before = std::mem::take(sent);
    for each in marked {
        let (job, order, pulse) = (JobId(each.id), each.order(), link.pulse());
        let last = before.remove(&(job, order));
        sent.extend(last.map(|at| ((job, order), at)));
        // The id of a job that Slurm no longer shows may be another's by now.
        let is_there = pulse.live.get(&job).is_some_and(|current| *current || order == Order::Cancel);
        if (each.unseen || is_there) && last.is_none_or(|at| pulse.polled > Some(at)) {
            // These two are refused for one job and not another, so each has a call to itself.
            let alone = matches!(order, Order::Requeue | Order::Limit(_)).then_some(job);
            calls.entry((order, alone)).or_default().push((job, Key { id: each.slurm_id, task: each.array_index }));
        }
    }
    let calls =
        calls.iter().flat_map(|((order, _), jobs)| jobs.chunks(Order::MOST_JOBS).map(|jobs| (*order, jobs.to_vec())));
    for (order, jobs) in Vec::from_iter(calls.take(if link.seen.is_down() { 0 } else { MOST_CALLS })) {
        let (jobs, keys): (Vec<_>, Vec<_>) = jobs.into_iter().unzip();
        let failure = link.commands.order(order, &keys).await.err();
        let unheard = failure.as_ref().is_some_and(|failure| failure.unheard);
        if unheard || matches!(order, Order::Cancel | Order::CancelIfWaiting | Order::Requeue) {
            sent.extend(jobs.iter().map(|job| ((*job, order), Instant::now())));
        }
        if unheard {
            break;
        }
        settle(app, link, order, &jobs, failure.map(|failure| failure.cause)).await?;
    }
    Ok(())
}

pub async fn run(app: App, link: Arc<Link>) {
    let (mut commits, mut sent) = (app.db.commits(), HashMap::new());
    loop {
        commits.mark_unchanged();
        if let Err(error) = turn(&app, &link, &mut sent).await {
            tracing::error!("cannot pass orders on to Slurm, trying again: {error:#}");
        }
        tokio::time::sleep(GATHER).await;
        let _ = tokio::time::timeout(link.period, commits.changed()).await;
    }
}
