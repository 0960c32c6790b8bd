//! Stores what the cards' sensors show, for each card and each attempt, and tells the owner of an idle one.

use std::time::Duration;

use frontend::data::GpuUse;
use scheduler_bridge::scheduler::{CardReading, Run};
use scheduler_bridge::units::Minutes;
use sqlx::Row;

use super::trace::{self, Trace};
use crate::app::App;
use crate::db::{Columns, Connection};
use crate::error::Result;
use crate::mail;

const TURN: Duration = Duration::from_secs(1);
/// The seconds between two readings, usually and at most. What lies in a longer gap was not measured.
const USUAL_GAP: i64 = 5;
const LONGEST_GAP: i64 = 30;
const IDLE_BELOW_PERCENT: f32 = 5.0;
/// Older attempts keep their sums, and lose their plots.
const TRACES_KEPT: u32 = 10_000;

#[derive(Clone, Copy)]
pub enum Subject {
    Card(u32),
    Attempt(i64),
}

impl Subject {
    fn key(self) -> (&'static str, i64) {
        match self {
            Self::Card(card) => ("card", card.into()),
            Self::Attempt(id) => ("attempt", id),
        }
    }
}

pub async fn trace(db: &mut Connection, subject: Subject) -> Result<Trace> {
    let ((kind, id), sql) = (subject.key(), "SELECT trace FROM traces WHERE kind = ? AND id = ?");
    let row = sqlx::query(sql).bind(kind).bind(id).fetch_optional(db).await?;
    Ok(row.map(|row| row.json("trace")).transpose()?.unwrap_or_default())
}

async fn extend(db: &mut Connection, subject: Subject, add: impl FnOnce(&mut Trace)) -> Result {
    let (mut trace, (kind, id)) = (trace(db, subject).await?, subject.key());
    if trace.points.is_empty() {
        let sql = "DELETE FROM traces WHERE kind = ?1
            AND id <= (SELECT id FROM traces WHERE kind = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)";
        sqlx::query(sql).bind(kind).bind(TRACES_KEPT - 1).execute(&mut *db).await?;
    }
    add(&mut trace);
    let sql = "INSERT INTO traces VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET trace = excluded.trace";
    sqlx::query(sql).bind(kind).bind(id).bind(serde_json::to_string(&trace)?).execute(db).await?;
    Ok(())
}

/// Each of the `cards` has been as it is for `seconds`.
fn count(used: &mut GpuUse, cards: &[&CardReading], seconds: i64) {
    for CardReading { card, reading, .. } in cards {
        if let Some(busy) = reading.busy_percent {
            let (idle, so_far) = (busy < IDLE_BELOW_PERCENT, used.idle_for.remove(card).unwrap_or(0));
            used.measured_gpu_seconds += seconds;
            used.idle_gpu_seconds += if idle { seconds } else { 0 };
            used.idle_for.extend(idle.then_some((*card, so_far + seconds)));
        }
        if let Some(watts) = reading.watts {
            *used.energy_joules.get_or_insert(0) += (watts * seconds as f32).round() as i64;
        }
        used.peak_gpu_memory_mb = used.peak_gpu_memory_mb.max(reading.memory_mb.map(|size| size as i64));
    }
}

async fn note_run(db: &mut Connection, run: Run, cards: &[&CardReading], seconds: i64, idle_after: Minutes) -> Result {
    let query = sqlx::query("SELECT id, gpu_use FROM attempts WHERE job_id = ? AND restarts = ? AND ended_at IS NULL");
    let Some(row) = query.bind(run.job.0).bind(run.restarts).fetch_optional(&mut *db).await? else { return Ok(()) };
    let (id, mut used, at): (i64, GpuUse, _) = (row.try_get("id")?, row.json("gpu_use")?, cards[0].at);
    count(&mut used, cards, seconds);
    let update = sqlx::query("UPDATE attempts SET gpu_use = ? WHERE id = ?");
    update.bind(serde_json::to_string(&used)?).bind(id).execute(&mut *db).await?;
    extend(db, Subject::Attempt(id), |trace| trace.add(at, trace::together(cards.iter().map(|card| card.reading))))
        .await?;

    let idle = used.idle_for.iter().filter(|(_, seconds)| **seconds >= idle_after.seconds());
    let cards = idle.clone().map(|(card, _)| card.to_string()).collect::<Vec<_>>().join(", ");
    let note = idle.map(|(_, seconds)| Minutes(seconds / 60)).min().map(|time| format!("GPU {cards} idle for {time}"));
    let update = sqlx::query("UPDATE jobs SET reason = ?1 WHERE id = ?2 AND stop IS NULL AND reason IS NOT ?1");
    update.bind(&note).bind(run.job.0).execute(&mut *db).await?;
    if note.is_some() { mail::jobs::note(db, run.job, "IDLE", at).await } else { Ok(()) }
}

async fn store(app: &App, readings: &[CardReading], seconds: i64) -> Result {
    let mut tx = app.db.write().await?;
    let mut readings: Vec<_> = readings.iter().filter(|each| each.reading != Default::default()).collect();
    for CardReading { card, at, reading, .. } in &readings {
        extend(&mut tx, Subject::Card(*card), |trace| trace.add_recent(*at, *reading)).await?;
    }
    readings.sort_by_key(|each| each.run.map(|run| run.job));
    for cards in readings.chunk_by(|one, next| one.run == next.run) {
        if let Some(run) = cards[0].run {
            note_run(&mut tx, run, cards, seconds, app.machine.site.executor.idle_after).await?;
        }
    }
    tx.commit().await
}

pub async fn run(app: App) {
    let mut last = 0;
    while !app.machine.is_simulated() {
        let readings = app.scheduler.readings();
        if let Some(at) = readings.first().map(|first| first.at).filter(|at| *at != last) {
            let seconds = Some(at - last).filter(|gap| (1..=LONGEST_GAP).contains(gap)).unwrap_or(USUAL_GAP);
            if let Err(error) = store(&app, &readings, seconds).await {
                tracing::error!("cannot store the cards' readings: {error:#}");
            }
            last = at;
        }
        tokio::time::sleep(TURN).await;
    }
}
