//! The benchmarks that admins run. Only those count, since anyone's job could write any figures.

use std::collections::BTreeMap;
use std::io::{BufReader, Read};
use std::sync::{PoisonError, RwLock};

use frontend::Form;
use frontend::data::{Benchmark, Paged};
use kernels::Rate;
use kernels::benchmark::Outcome;
use scheduler_bridge::advisor::Products;
use scheduler_bridge::host::Spot;
use scheduler_bridge::problem::Edit;
use scheduler_bridge::units::JobId;
use sqlx::{AssertSqlSafe, Row};

use super::chains::{self, Task};
use crate::accounts::{Actor, UserId, store};
use crate::app::App;
use crate::db::Columns;
use crate::error::{Error, Result};
use crate::files::if_there;
use crate::jobs::submission::Submission;
use crate::{input, jobs};

const PAGE: u32 = 40;
const MAX_OUTCOME_BYTES: u64 = 1 << 20;
const FILE: &str = "benchmark.json";
const RUNS: &str = "benchmarks b CROSS JOIN jobs j ON j.id = b.job_id LEFT JOIN attempts a ON a.job_id = j.id AND a.restarts = j.restarts";

/// The latest for each GPU type.
#[derive(Default)]
pub struct Rates(RwLock<BTreeMap<String, Outcome>>);

impl Rates {
    fn each<T>(&self, of: impl Fn(&Outcome) -> Option<T>) -> BTreeMap<String, T> {
        self.0
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .iter()
            .filter_map(|(name, outcome)| Some((name.clone(), of(outcome)?)))
            .collect()
    }

    /// What a job gets. With a simulated card, that is its CPU's.
    pub fn of_jobs(&self) -> BTreeMap<String, BTreeMap<Rate, f64>> {
        self.each(|outcome| Some(outcome.gpu.as_ref().unwrap_or(&outcome.cpu).rates.clone()))
    }

    pub fn of_cards(&self) -> BTreeMap<String, Products> {
        self.each(|outcome| {
            let tflops = |rate| Some(outcome.gpu.as_ref()?.rates.get(&rate)? / 1e12);
            Some(Products { single: tflops(Rate::ProductF32)?, double: tflops(Rate::ProductF64)? })
        })
    }
}

pub async fn load_rates(app: &App) -> Result {
    let sql = format!(
        "SELECT a.gpu_type, outcome, max(j.ended_at) FROM {RUNS} WHERE outcome IS NOT NULL AND a.gpu_type IS NOT NULL GROUP BY 1"
    );
    let rows = sqlx::query(AssertSqlSafe(sql)).fetch_all(&mut *app.db.read().await?).await?;
    let latest = rows.iter().map(|row| Ok((row.try_get("gpu_type")?, serde_json::from_str(row.try_get("outcome")?)?)));
    let latest = latest.collect::<Result<_>>()?;
    *app.rates.0.write().unwrap_or_else(PoisonError::into_inner) = latest;
    Ok(())
}

/// It is an ordinary job of the admin's, with one card.
pub async fn start(app: &App, actor: &Actor, form: &Form, now: i64) -> Result<JobId> {
    actor.require_admin()?;
    let given = |field| Some(form.text(field).trim().to_owned()).filter(|text| !text.is_empty());
    let seconds = input::Check::alone(|check| check.count("seconds", form.text("seconds")))?.unwrap_or(5);
    if !(1..=600).contains(&seconds) {
        return Err(Error::invalid("seconds", "Give from 1 to 600."));
    }
    let job = Submission {
        project: given("project"),
        gpu_type: given("gpu_type"),
        memory: Some("2G".into()),
        time_limit: Some(format!("{}m", 5 + seconds / 6)),
        edits: Vec::from_iter(given("node").map(|node| Edit::set("nodelist", node))),
        ..Submission::default()
    };
    let task = Task { arguments: vec![format!("--seconds={seconds}"), format!("--out={FILE}")], job };
    let id = chains::run_one(app, actor, "benchmark".into(), task, None, now).await?.id;
    let mut tx = app.db.write().await?;
    sqlx::query("INSERT INTO benchmarks (job_id) VALUES (?)").bind(id.0).execute(&mut *tx).await?;
    tx.commit().await.map(|()| id)
}

/// Takes in those whose jobs have ended.
pub async fn gather(app: &App) -> Result {
    let ended = sqlx::query_as(
        "SELECT j.id, j.user_id, j.state = 'COMPLETED' FROM benchmarks b CROSS JOIN jobs j ON j.id = b.job_id
         WHERE b.outcome IS NULL AND j.ended_at IS NOT NULL",
    );
    let ended: Vec<(i64, i64, bool)> = ended.fetch_all(&mut *app.db.read().await?).await?;
    for (job, user, succeeded) in ended {
        let owner = store::by_id(&mut *app.db.read().await?, UserId(user)).await?.owner();
        let file =
            if_there(app.host.read(&Spot::in_home(&owner, &format!("{}/{FILE}", jobs::folder(JobId(job))))).await)?;
        let read = |file: std::fs::File| {
            serde_json::from_reader::<_, Outcome>(BufReader::new(file.take(MAX_OUTCOME_BYTES))).ok()
        };
        let change = match tokio::task::block_in_place(|| file.filter(|_| succeeded).and_then(read)) {
            Some(outcome) => {
                sqlx::query("UPDATE benchmarks SET outcome = ? WHERE job_id = ?").bind(serde_json::to_string(&outcome)?)
            }
            None => sqlx::query("DELETE FROM benchmarks WHERE job_id = ?"),
        };
        let mut tx = app.db.write().await?;
        change.bind(job).execute(&mut *tx).await?;
        tx.commit().await?;
        load_rates(app).await?;
    }
    Ok(())
}

/// The newest first.
pub async fn list(app: &App, actor: &Actor, gpu_type: &str, after: Option<i64>) -> Result<Paged<Benchmark>> {
    actor.require_admin()?;
    let sql = format!(
        "SELECT j.id, coalesce(a.gpu_type, j.gpu_type) AS gpu_type, a.node, a.cards, j.ended_at, outcome FROM {RUNS}
         WHERE j.id < ? AND ? IN ('', coalesce(a.gpu_type, j.gpu_type)) ORDER BY b.job_id DESC LIMIT ?"
    );
    let query = sqlx::query(AssertSqlSafe(sql)).bind(after.unwrap_or(i64::MAX)).bind(gpu_type).bind(PAGE + 1);
    let run = |row: sqlx::sqlite::SqliteRow| {
        Ok(Benchmark {
            job: JobId(row.try_get("id")?),
            gpu_type: row.try_get("gpu_type")?,
            node: row.try_get("node")?,
            card: row.json::<Vec<u32>>("cards")?.pop(),
            ended_at: row.time_if_any("ended_at")?,
            outcome: row.json("outcome")?,
        })
    };
    let runs = query.try_map(run).fetch_all(&mut *app.db.read().await?).await?;
    Ok(Paged::new(runs, PAGE, |run: &Benchmark| run.job.to_string()))
}
