//! The cluster, the queue and the allocations, for Prometheus. It names projects, and no user or job.

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use frontend::data::CardState;
use prometheus::{GaugeVec, Opts, Registry, TextEncoder};

use crate::accounts::Actor;
use crate::accounts::tokens::Service;
use crate::app::App;
use crate::clock;
use crate::db::{gathered, word};
use crate::error::Result;
use crate::jobs::cluster;
use crate::web::{Bearer, Reply};

/// Each one's name, help and labels, and its rows of labels and a value. `?1` is the time.
const STORED: [(&str, &str, &[&str], &str); 5] = [
    (
        "jobs",
        "Jobs that wait or run",
        &["state"],
        "SELECT json_array(lower(value)), (SELECT count(*) FROM jobs WHERE state = value) FROM json_each('[\"PENDING\", \"RUNNING\"]')",
    ),
    (
        "longest_wait_seconds",
        "Since the oldest waiting job was submitted",
        &[],
        "SELECT json_array(), coalesce((SELECT ?1 - submitted_at FROM jobs WHERE state = 'PENDING' ORDER BY id LIMIT 1), 0)",
    ),
    (
        "allocation_gpu_seconds",
        "Of the allocations in force, at the cards' prices",
        &["project", "part"],
        "SELECT json_array(p.name, key), value FROM allocations a CROSS JOIN projects p ON p.id = a.project_id
         CROSS JOIN json_each(json_object('granted', granted, 'used', used, 'held', held)) WHERE starts_at <= ?1 AND ends_at > ?1",
    ),
    ("requests_waiting", "Requests that wait for a decision", &[], "SELECT json_array(), count(*) FROM requests WHERE state = 'waiting'"),
    ("mail_waiting", "Mail that the server has yet to take", &[], "SELECT json_array(), count(*) FROM outbox"),
];

async fn text(app: &App, now: i64) -> anyhow::Result<String> {
    let registry = Registry::new();
    let gauge = |name: &str, help: &str, labels: &[&str]| {
        let gauge = GaugeVec::new(Opts::new(format!("gpuport_{name}"), help), labels)?;
        registry.register(Box::new(gauge.clone())).map(|()| gauge)
    };
    for (name, help, labels, rows) in STORED {
        let sql = format!(
            "WITH rows (labels, amount) AS ({rows}) SELECT json_group_array(json_array(json(labels), amount)) FROM rows"
        );
        let (gauge, query) = (gauge(name, help, labels)?, sqlx::query(sqlx::AssertSqlSafe(sql)).bind(now));
        let rows: Vec<(Vec<String>, f64)> = gathered(&mut *app.db.read().await?, query).await?;
        rows.iter().for_each(|(labels, value)| gauge.with_label_values(labels).set(*value));
    }
    let (cluster, cards) =
        (cluster::supply(app, &Actor::operator(), now).await?, gauge("gpus", "Cards", &["gpu_type", "state"])?);
    for (gpu, state) in cluster.gpu_types.iter().flat_map(|gpu| CardState::ALL.map(|state| (gpu, state))) {
        cards.with_label_values(&[&gpu.name, &word(state)]).set(0.0);
    }
    let sensors =
        [("busy_percent", "Use"), ("memory_bytes", "Memory in use"), ("celsius", "Temperature"), ("watts", "Power")];
    let sensors: Vec<_> = sensors
        .iter()
        .map(|(name, help)| gauge(&format!("gpu_{name}"), help, &["node", "gpu"]))
        .collect::<Result<_, _>>()?;
    for (node, card) in cluster.nodes.iter().flat_map(|node| node.cards.iter().map(move |card| (node, card))) {
        cards.with_label_values(&[&card.gpu_type, &word(card.state)]).inc();
        let reading = card.reading.unwrap_or_default();
        let values =
            [reading.busy_percent, reading.memory_mb.map(|size| size * 1_048_576.0), reading.celsius, reading.watts];
        for (gauge, value) in sensors.iter().zip(values).filter_map(|(gauge, value)| Some((gauge, value?))) {
            gauge.with_label_values(&[&node.name, &card.index.to_string()]).set(value.into());
        }
    }
    let up = cluster.fault.is_none() && cluster.silence.is_none();
    gauge("scheduler_up", "Whether the scheduler answers, and can start jobs", &[])?
        .with_label_values::<&str>(&[])
        .set(up.into());
    Ok(TextEncoder::new().encode_to_string(&registry.gather())?)
}

pub async fn serve(State(app): State<App>, Bearer(token): Bearer) -> Reply {
    Service::METRICS.check(&mut *app.db.read().await?, &token).await?;
    Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text(&app, clock::now()).await?).into_response())
}
