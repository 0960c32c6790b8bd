//! The hardware, with the running jobs laid over it.

use frontend::data::{CardState, CardUse, Cluster, GpuSupply, Job, NodeDetail, NodeUse, Outage};
use scheduler_bridge::scheduler::CardReading;
use scheduler_bridge::site::{Names, NodeGroup, hostlist};
use scheduler_bridge::units::{JobId, MebiBytes};

use super::query;
use crate::accounts::Actor;
use crate::app::App;
use crate::clock;
use crate::db::gathered;
use crate::error::{Error, Result};
use crate::machine::conditions;

/// On a node's page.
const MOST_JOBS: usize = 200;

/// What one of the embedded executor's jobs holds.
#[derive(serde::Deserialize)]
struct Holding {
    node: Option<String>,
    cards: Vec<u32>,
    cpus: u32,
    memory_mb: MebiBytes,
}

impl Holding {
    fn of(job: &Job) -> Self {
        Self { node: job.node.clone(), cards: job.cards.clone(), cpus: job.cpus, memory_mb: job.memory_mb }
    }
}

pub async fn cluster(app: &App, actor: &Actor, now: i64) -> Result<Cluster> {
    let running = query::running(app, actor).await?;
    laid_over(app, &running, running.iter().map(Holding::of).collect(), None, now).await
}

/// For what is free, with no job on its card. Slurm counts that itself.
pub async fn supply(app: &App, _: &Actor, now: i64) -> Result<Cluster> {
    let held = sqlx::query(
        "SELECT json_group_array(json_array(a.node, json(a.cards), j.cpus, j.memory_mb)) FROM jobs j
         CROSS JOIN attempts a ON a.job_id = j.id AND a.restarts = j.restarts WHERE j.state = 'RUNNING'",
    );
    let held = if app.slurm.is_some() { Vec::new() } else { gathered(&mut *app.db.read().await?, held).await? };
    laid_over(app, &[], held, None, now).await
}

pub async fn node(app: &App, actor: &Actor, name: &str, now: i64) -> Result<NodeDetail> {
    let (_, group) = app.machine.nodes().find(|(known, _)| *known == name).ok_or(Error::NotFound("node"))?;
    let placed = sqlx::query(
        "SELECT json_group_array(json_array(j.id, a.node)) FROM jobs j CROSS JOIN attempts a ON a.job_id = j.id AND a.ended_at IS NULL
         WHERE j.state = 'RUNNING' AND (a.node = ? OR a.node GLOB '*[[,]*')",
    );
    let placed: Vec<(JobId, String)> = gathered(&mut *app.db.read().await?, placed.bind(name)).await?;
    let is_here =
        |nodes: &str| hostlist::expand(nodes, Names::MOST).is_some_and(|names| names.iter().any(|each| each == name));
    let here = Vec::from_iter(placed.iter().filter(|(_, nodes)| is_here(nodes)).map(|(job, _)| *job));
    let mut jobs = query::these(app, actor, &here).await?;
    let Cluster { mut nodes, simulated, .. } =
        laid_over(app, &jobs, jobs.iter().map(Holding::of).collect(), Some(name), now).await?;
    jobs.truncate(MOST_JOBS);
    Ok(NodeDetail {
        node: nodes.pop().ok_or(Error::NotFound("node"))?,
        features: group.features.clone(),
        simulated,
        jobs,
    })
}

/// Fills in a node of the embedded executor's. `running` is empty, or has the job of each holding.
fn lay_over(
    node: &mut NodeUse,
    types: Vec<&str>,
    (running, held): (&[Job], &[Holding]),
    readings: &[CardReading],
    outages: &[Outage],
    now: i64,
) {
    let here = Vec::from_iter(held.iter().enumerate().filter(|(_, held)| held.node.as_ref() == Some(&node.name)));
    let outage = |card| {
        outages
            .iter()
            .find(|outage| outage.covers(&node.name, card, clock::time(now)))
            .map(|outage| outage.reason.clone())
    };
    let card = |(index, gpu_type): (u32, &str)| {
        let holder = here.iter().find(|(_, held)| held.cards.contains(&index));
        let job = holder.and_then(|(place, _)| running.get(*place)).cloned();
        let (sensors, busy) = (readings.iter().find(|each| each.card == index), holder.is_some());
        let (state, out_of_service) = match (sensors.and_then(|each| each.trouble.as_deref()), outage(index)) {
            (Some(why), _) => {
                (if why == CardReading::HOT { CardState::Hot } else { CardState::Down }, Some(format!("It {why}")))
            }
            (None, Some(why)) => (CardState::Drained, Some(why)),
            (None, None) => (CardState::of(busy), None),
        };
        CardUse {
            index,
            gpu_type: gpu_type.into(),
            state,
            busy,
            job,
            reading: sensors.map(|each| each.reading),
            out_of_service,
        }
    };
    // No card has this number, so only an outage of the whole node covers it.
    (node.cards, node.out_of_service) = ((0..).zip(types).map(card).collect(), outage(u32::MAX));
    node.cpus_used = here.iter().map(|(_, held)| held.cpus).sum();
    node.memory_used_mb = MebiBytes(here.iter().map(|(_, held)| held.memory_mb.0).sum());
    node.state = if node.out_of_service.is_some() { CardState::Drained } else { CardState::of(!here.is_empty()) };
}

async fn laid_over(app: &App, running: &[Job], held: Vec<Holding>, only: Option<&str>, now: i64) -> Result<Cluster> {
    let (machine, groups) = (&app.machine, &app.machine.site.nodes);
    let (outages, readings) = (conditions::outages(&mut *app.db.read().await?, now).await?, app.scheduler.readings());
    let bare = |(name, index, group): (&String, usize, &NodeGroup)| NodeUse {
        name: name.clone(),
        group: index,
        partitions: group.partitions.clone(),
        state: CardState::Free,
        out_of_service: None,
        cpus: group.cpus,
        cpus_used: 0,
        memory_mb: group.memory,
        memory_used_mb: MebiBytes(0),
        cards: Vec::new(),
    };
    let all = groups
        .iter()
        .enumerate()
        .flat_map(|(index, group)| group.names.all.iter().map(move |name| (name, index, group)));
    let mut nodes = Vec::from_iter(all.filter(|(name, ..)| only.is_none_or(|only| only == *name)).map(bare));
    match &app.slurm {
        Some(link) => crate::slurm::nodes::lay_over(&mut nodes, groups, &link.seen.nodes(), running),
        None => nodes.iter_mut().for_each(|node| {
            lay_over(node, machine.cards(&groups[node.group]), (running, &held), &readings, &outages, now)
        }),
    }
    let gpu_types = machine.site.gpus.iter().map(|(name, gpu)| {
        let cards = nodes.iter().flat_map(|node| &node.cards).filter(|card| card.gpu_type == *name);
        let (total, free) = (cards.clone().count(), cards.filter(|card| card.state == CardState::Free).count());
        GpuSupply { name: name.clone(), memory_gb: gpu.memory_gb, price: gpu.price, total, free }
    });
    Ok(Cluster {
        simulated: machine.is_simulated(),
        fault: app.scheduler.fault(),
        silence: app.scheduler.silence(),
        gpu_types: gpu_types.collect(),
        nodes,
        outages,
    })
}
