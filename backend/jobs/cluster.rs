//! The hardware, with the running jobs laid over it.

use frontend::data::{CardUse, Cluster, GpuSupply, Job, NodeUse};
use scheduler_bridge::site::NodeGroup;
use scheduler_bridge::units::MebiBytes;

use super::query;
use crate::accounts::Actor;
use crate::app::App;
use crate::clock;
use crate::error::Result;
use crate::machine::conditions;

pub async fn cluster(app: &App, actor: &Actor, now: i64) -> Result<Cluster> {
    laid_over(app, &query::running(app, actor).await?, now).await
}

/// For what is free. Slurm counts that itself, so its many jobs are not read.
pub async fn supply(app: &App, actor: &Actor, now: i64) -> Result<Cluster> {
    if app.slurm.is_some() { laid_over(app, &[], now).await } else { cluster(app, actor, now).await }
}

async fn laid_over(app: &App, running: &[Job], now: i64) -> Result<Cluster> {
    let machine = &app.machine;
    let (outages, readings) = (conditions::outages(&mut *app.db.read().await?, now).await?, app.scheduler.readings());
    let node_use = |(name, node): (&String, &NodeGroup)| {
        let here: Vec<&Job> = running.iter().filter(|job| job.node.as_ref() == Some(name)).collect();
        let card = |(index, gpu_type): (u32, &str)| {
            let job = here.iter().find(|job| job.cards.contains(&index)).map(|job| (*job).clone());
            let sensors = readings.iter().find(|each| each.card == index);
            let trouble = sensors.and_then(|each| Some(format!("It {}", each.trouble.as_ref()?)));
            let outage = outages.iter().find(|outage| outage.covers(name, index, clock::time(now)));
            let out_of_service = trouble.or(outage.map(|outage| outage.reason.clone()));
            CardUse {
                index,
                gpu_type: gpu_type.into(),
                busy: job.is_some(),
                job,
                reading: sensors.map(|each| each.reading),
                out_of_service,
            }
        };
        NodeUse {
            name: name.clone(),
            cpus: node.cpus,
            cpus_used: here.iter().map(|job| job.cpus).sum(),
            memory_mb: node.memory,
            memory_used_mb: MebiBytes(here.iter().map(|job| job.memory_mb.0).sum()),
            cards: (0..).zip(machine.cards(node)).map(card).collect(),
        }
    };
    let nodes: Vec<_> = match &app.slurm {
        Some(link) => crate::slurm::nodes::laid_over(machine, &link.seen.nodes(), running),
        None => machine.nodes().map(node_use).collect(),
    };
    let gpu_types = machine.site.gpus.iter().map(|(name, gpu)| {
        let cards = nodes.iter().flat_map(|node| &node.cards).filter(|card| card.gpu_type == *name);
        let (total, free) =
            (cards.clone().count(), cards.filter(|card| !card.busy && card.out_of_service.is_none()).count());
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
