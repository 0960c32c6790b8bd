//! Gives back what a job was charged, or some of it, by a new ledger entry. Its time on the cards stays on record.

use frontend::Form;
use scheduler_bridge::units::{GpuSeconds, JobId};
use serde_json::json;

use super::AllocationId;
use super::ledger::{self, Entry};
use crate::accounts::{Actor, store};
use crate::app::App;
use crate::audit::By;
use crate::db::Connection;
use crate::error::{Error, Result};
use crate::input::Check;
use crate::jobs;
use crate::jobs::number::Number;
use crate::mail::Letter;
use crate::usage::totals;

/// Refunds `amount` or, given none, all that is still charged. Returns what it refunded.
pub async fn apply(
    db: &mut Connection,
    job: JobId,
    amount: Option<GpuSeconds>,
    note: &str,
    by: &By,
) -> Result<GpuSeconds> {
    let query = sqlx::query_as(
        "SELECT id, allocation_id, charged - refunded FROM attempts 
         WHERE job_id = ? AND charged > refunded AND allocation_id IS NOT NULL ORDER BY id DESC",
    );
    let charges: Vec<(i64, i64, i64)> = query.bind(job.0).fetch_all(&mut *db).await?;
    let most = GpuSeconds(charges.iter().map(|charge| charge.2).sum());
    if most.0 == 0 {
        return Err(Error::invalid("", "This job has no charge to refund."));
    } else if amount > Some(most) {
        return Err(Error::invalid(
            "hours",
            format!("It is charged {} GPU-hours. Leave this empty to refund all.", most.in_hours()),
        ));
    }
    let mut rest = amount.unwrap_or(most);
    for (attempt, allocation, charged) in charges {
        let part = rest.min(GpuSeconds(charged));
        if part.0 > 0 {
            totals::count(db, attempt..=attempt, -1).await?;
            let update = sqlx::query("UPDATE attempts SET refunded = refunded + ? WHERE id = ?");
            update.bind(part.0).bind(attempt).execute(&mut *db).await?;
            totals::count(db, attempt..=attempt, 1).await?;
            ledger::append(
                db,
                AllocationId(allocation),
                Entry::Refund { job, attempt, by: &by.name, note },
                part,
                by.at,
            )
            .await?;
        }
        rest = rest - part;
    }
    let after = json!({ "charged_gpu_seconds": most - amount.unwrap_or(most), "reason": note });
    by.changed(db, "job.refunded", &format!("job {job}"), json!({ "charged_gpu_seconds": most }), after).await?;
    Ok(amount.unwrap_or(most))
}

/// The field `refunded`, if given, is what the admin saw refunded so far, so that a double click refunds once.
pub async fn refund(app: &App, actor: &Actor, id: Number, form: &Form, now: i64) -> Result {
    actor.require_admin()?;
    let job = jobs::query::one(app, actor, id).await?;
    let id = job.id;
    let hours = Some(form.text("hours")).filter(|hours| !hours.trim().is_empty());
    let (amount, reason) = Check::alone(|check| {
        (hours.map(|hours| check.hours("hours", hours)), check.reason("reason", form.text("reason")))
    })?;
    let mut tx = app.db.write().await?;
    let so_far = sqlx::query_scalar::<_, i64>("SELECT coalesce(sum(refunded), 0) FROM attempts WHERE job_id = ?");
    let so_far = so_far.bind(id.0).fetch_one(&mut *tx).await?;
    if form.get("refunded").is_some_and(|seen| seen != so_far.to_string()) {
        return Err(Error::invalid("", "It was refunded just now. Check that before you refund more."));
    }
    let amount = apply(&mut tx, id, amount, &reason, &actor.at(now)).await?;
    let owner = store::existing(&mut tx, &job.user).await?.id();
    app.post
        .send(
            &mut tx,
            &[owner],
            Letter::Refunded { job: id, number: &job.number(), amount, project: &job.project, reason: &reason },
            now,
        )
        .await?;
    tx.commit().await
}
