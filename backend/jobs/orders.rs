//! What its owner or an admin can do to a job. Each only marks it, and the scheduler is told afterwards.

use frontend::data::{Hold, Job};
use scheduler_bridge::scheduler::JobState;
use scheduler_bridge::units::JobId;
use serde_json::json;
use sqlx::QueryBuilder;

use super::cancel::{self, Jobs};
use super::number::Number;
use super::{query, store};
use crate::accounts::Actor;
use crate::app::App;
use crate::db::Connection;
use crate::error::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Cancel,
    Hold,
    Release,
    Requeue,
}

impl Order {
    pub fn named(name: &str) -> Result<Self> {
        let all =
            [("cancel", Self::Cancel), ("hold", Self::Hold), ("release", Self::Release), ("requeue", Self::Requeue)];
        all.into_iter().find(|order| order.0 == name).map(|order| order.1).ok_or(Error::NotFound("action"))
    }
}

/// Setting `not_before` has the engine look at the jobs again.
async fn set_hold(db: &mut Connection, jobs: Jobs<'_>, hold: Option<&str>, condition: &str) -> Result<u64> {
    let mut sql = QueryBuilder::new("UPDATE jobs SET not_before = coalesce(not_before, 0), queued_at = NULL, hold = ");
    sql.push_bind(hold);
    jobs.update(db, sql, &format!("+state = 'PENDING' AND {condition}")).await
}

/// Why an order changed nothing, unless it has been carried out already.
fn refusal(order: Order, job: &Job) -> Option<&'static str> {
    match (order, job.state, job.hold) {
        (Order::Hold, JobState::Pending, Some(Hold::Funds)) | (Order::Release, _, Some(Hold::Funds)) => {
            Some("It waits for GPU-hours, and goes on by itself when its project has them.")
        }
        (Order::Release, _, Some(Hold::Admin)) => Some("An admin has held it, so only an admin can release it."),
        (Order::Hold, state, _) if state != JobState::Pending => Some("Only a job that waits can be held."),
        (Order::Requeue, ..) if !job.requeue_requested => Some("Only a job that is running can be requeued."),
        _ => None,
    }
}

/// `whole_array` gives it to every task of the job's array, as Slurm's id of the array does. Cancelling a job that has ended does nothing.
pub async fn give(app: &App, actor: &Actor, number: Number, order: Order, whole_array: bool, now: i64) -> Result {
    let job = query::one(app, actor, number).await?;
    let (id, whole_array) = (job.id, whole_array || (job.slurm_id == Some(number.id.0) && number.task.is_none()));
    let (own, name, ids) = (job.user == actor.username, &actor.username, [if whole_array { job.first() } else { id }]);
    let jobs = if whole_array { Jobs::Submissions(&ids) } else { Jobs::These(&ids) };
    let mut tx = app.db.write().await?;
    let db = &mut *tx;
    let (event, changed) = match order {
        Order::Cancel => {
            ("job.cancelled", cancel::mark(db, jobs, cancel::ALWAYS, &format!("Cancelled by {name}.")).await?)
        }
        Order::Hold if own => ("job.held", set_hold(db, jobs, Some("owner"), "hold IS NULL").await?),
        Order::Hold => ("job.held", set_hold(db, jobs, Some("admin"), "(hold IS NULL OR hold = 'owner')").await?),
        Order::Release => {
            let condition = if actor.is_admin() { "hold IN ('owner', 'admin')" } else { "hold = 'owner'" };
            ("job.released", set_hold(db, jobs, None, condition).await?)
        }
        Order::Requeue if store::terms(db, job.first()).await?.recipe.requeue == Some(false) => {
            return Err(Error::invalid("", "It was submitted with --no-requeue. Cancel it, and run it again."));
        }
        Order::Requeue => {
            let running = ("requeue", "+state = 'RUNNING' AND stop IS NULL");
            ("job.requeued", cancel::mark(db, jobs, running, &format!("Requeued by {name}.")).await?)
        }
    };
    if changed > 0 && !own {
        let details = json!({ "owner": job.user, "whole_array": whole_array });
        actor.at(now).did(db, event, &format!("job {}", job.number()), details).await?;
    }
    tx.commit().await?;
    if changed > 0 {
        return Ok(());
    }
    refusal(order, &query::one(app, actor, id).await?).map_or(Ok(()), |why| Err(Error::invalid("", why)))
}

/// Cancels many in one transaction. Each comes with its owner's name.
pub async fn cancel_these(app: &App, actor: &Actor, jobs: &[(JobId, &str)], now: i64) -> Result {
    let others = Vec::from_iter(jobs.iter().filter(|(_, owner)| *owner != actor.username));
    if !others.is_empty() {
        actor.require_admin()?;
    }
    let (mut tx, ids) = (app.db.write().await?, Vec::from_iter(jobs.iter().map(|(id, _)| *id)));
    cancel::mark(&mut tx, Jobs::These(&ids), cancel::ALWAYS, &format!("Cancelled by {}.", actor.username)).await?;
    for (id, owner) in others {
        actor.at(now).did(&mut tx, "job.cancelled", &format!("job {id}"), json!({ "owner": owner })).await?;
    }
    tx.commit().await
}
