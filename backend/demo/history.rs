//! A year of jobs that could have happened: no card runs two at once, and use grows and has its busy weeks.

use std::collections::HashMap;

use scheduler_bridge::rules::{Court, Needs, Standing};
use scheduler_bridge::scheduler::JobState;
use scheduler_bridge::script::Script;
use scheduler_bridge::site::Site;
use scheduler_bridge::slurm::export::Record;
use scheduler_bridge::slurm::{Ended, Sighting, Tres};
use scheduler_bridge::units::{GpuSeconds, Minutes};

use super::people::Person;
use crate::app::App;
use crate::audit::By;
use crate::clock::{self, DAY};
use crate::db::{Connection, word};
use crate::error::Result;
use crate::history::store::{self, Invented, Past};
use crate::projects::{AllocationId, ProjectId, allocations};
use crate::usage::totals;

const SPAN: i64 = 365 * DAY;
/// The share of all GPU time that the history aims to use.
const LOAD: f64 = 0.5;
const GPU_COUNTS: [usize; 10] = [1, 1, 1, 1, 1, 1, 1, 2, 2, 4];
const MEAN_GPUS: f64 = 1.5;
const BATCH: usize = 10_000;
/// Only so many of the latest have theirs.
const WITH_SCRIPTS: u32 = 100_000;

/// The cards of one type on one node, each with the time at which it is next free.
#[derive(Clone)]
struct Pool<'a> {
    node: &'a str,
    gpu_type: &'a str,
    cards: Vec<(i64, u32)>,
    /// For each number of GPUs that the site's rules allow: directives that pass, with the longest time that does.
    shapes: HashMap<usize, (String, Needs)>,
}

struct Sketch {
    person: usize,
    pool: usize,
    cards: Vec<u32>,
    submitted_at: i64,
    started_at: i64,
    seconds: i64,
    limit: Minutes,
    state: JobState,
}

fn shape(site: &Site, gpu_type: &str, gpus: usize) -> Option<(String, Needs)> {
    let court = Court { site, standing: &Standing::default(), embedded: true, now: 0 };
    let qos = [String::new()].into_iter().chain(site.qos.keys().map(|name| format!("#SBATCH --qos={name}\n")));
    let headers = qos.map(|qos| format!("#SBATCH --gres=gpu:{gpu_type}:{gpus}\n#SBATCH --cpus-per-task={gpus}\n{qos}"));
    let mut tries = headers.flat_map(|header| [48, 24, 8, 1].map(|hours| (header.clone(), hours)));
    tries.find_map(|(header, hours)| {
        Some((header.clone(), court.accept(&Script::read(&format!("{header}#SBATCH -t {hours}:00:00"), site))?))
    })
}

/// A few nodes of each kind are enough for a history.
fn pools(app: &App) -> Vec<Pool<'_>> {
    let (machine, mut pools) = (&app.machine, Vec::new());
    for group in machine.site.nodes.iter().filter(|group| !group.by_name_only) {
        for (gpu_type, count) in &group.gpus {
            let counts = [1, 2, 4].into_iter().filter(|gpus| *gpus <= *count as usize);
            let shapes: HashMap<_, _> =
                counts.filter_map(|gpus| Some((gpus, shape(&machine.site, gpu_type, gpus)?))).collect();
            let cards: Vec<_> = (0..)
                .zip(machine.cards(group))
                .filter(|(_, name)| name == gpu_type)
                .map(|(index, _)| (0, index))
                .collect();
            let nodes = group.names.all.iter().take(12).filter(|_| shapes.contains_key(&1));
            pools.extend(nodes.map(|node| Pool { node, gpu_type, cards: cards.clone(), shapes: shapes.clone() }));
        }
    }
    pools
}

/// The same for the same seed, so that millions need not be kept.
fn sketches<'a>(
    mut pools: Vec<Pool<'a>>,
    people: usize,
    jobs: u32,
    seed: u64,
    now: i64,
) -> impl Iterator<Item = Sketch> + 'a {
    let mut random = fastrand::Rng::with_seed(seed);
    let by_card: Vec<usize> =
        pools.iter().enumerate().flat_map(|(index, pool)| vec![index; pool.cards.len()]).collect();
    let mean = (by_card.len() as f64 * SPAN as f64 * LOAD / (f64::from(jobs) * MEAN_GPUS)).min(DAY as f64 / 3.0);
    let sketch = move |number: u32| {
        let progress = ((f64::from(number) + random.f64()) / f64::from(jobs)).powf(0.85);
        let submitted_at =
            now - SPAN + ((progress + 0.004 * (progress * std::f64::consts::TAU * 17.0).sin()) * SPAN as f64) as i64;
        let index = *random.choice(&by_card)?;
        let Pool { cards: pool, shapes, .. } = &mut pools[index];
        pool.sort_unstable();
        let gpus = random.choice(GPU_COUNTS).filter(|gpus| shapes.contains_key(gpus)).unwrap_or(1);
        let longest = shapes[&gpus].1.time_limit;
        let started_at = submitted_at.max(pool[gpus - 1].0).min(now - 1);
        let wanted = ((-mean * (1.0 - random.f64()).ln()) as i64).clamp(1, longest.seconds());
        let step = if wanted > 3600 { 60 } else { 5 };
        let limit = Minutes(((wanted as f64 * (1.1 + random.f64())) as i64 / (60 * step) + 1) * step).min(longest);
        let (state, seconds) = match random.u8(0..100) {
            ..9 => (JobState::Failed, wanted / 20 + 1),
            9..14 => (JobState::Cancelled, wanted / 2 + 1),
            14..17 => (JobState::Timeout, limit.seconds()),
            _ => (JobState::Completed, wanted),
        };
        // What would still be running is cut short, and what found no free card in time never ran.
        let room = if pool[gpus - 1].0 > started_at { 0 } else { now - started_at };
        let (state, seconds) = if seconds > room { (JobState::Cancelled, room) } else { (state, seconds) };
        pool[..gpus].iter_mut().for_each(|card| card.0 = card.0.max(started_at + seconds));
        let mut cards: Vec<_> = pool[..gpus].iter().map(|card| card.1).collect();
        cards.sort_unstable();
        // A few people run most of the jobs, and the named accounts are among them.
        let person = (random.f64().powf(1.5) * people as f64) as usize;
        Some(Sketch {
            person,
            pool: index,
            cards,
            submitted_at: submitted_at.min(started_at),
            started_at,
            seconds,
            limit,
            state,
        })
    };
    (0..jobs).filter_map(sketch)
}

/// Grants each project enough for its history, and for a while longer.
async fn allocate(
    app: &App,
    db: &mut Connection,
    people: &[Person],
    used: &HashMap<ProjectId, GpuSeconds>,
    now: i64,
) -> Result<HashMap<ProjectId, AllocationId>> {
    let zone = app.machine.site.zone();
    let span = now - SPAN - 7 * DAY..clock::end_of(clock::day_of(now + 180 * DAY, zone), zone);
    let mut granted = HashMap::new();
    for Person { project, .. } in people {
        if !granted.contains_key(project) {
            let hours = used.get(project).copied().unwrap_or_default().hours() * [1.3, 1.7, 2.4][granted.len() % 3];
            let amount = GpuSeconds::from_hours((hours as i64 / 500 + 1) * 500);
            granted.insert(
                *project,
                allocations::insert(db, *project, span.clone(), amount, &By::new("admin", None, span.start)).await?,
            );
        }
    }
    Ok(granted)
}

fn record(job: &Sketch, person: &Person, pool: &Pool, name: &str) -> Record {
    let (needs, gpus) = (&pool.shapes[&job.cards.len()].1, job.cards.len() as i64);
    let seen = Sighting {
        account: person.project_name.clone(),
        name: name.into(),
        partition: needs.partitions.first().cloned().unwrap_or_default(),
        qos: needs.qos.clone().unwrap_or_default(),
        state: word(job.state),
        submitted_at: job.submitted_at,
        limit: Some(job.limit),
        tres: Tres {
            nodes: 1,
            cpus: needs.cpus,
            memory: needs.memory,
            gpus,
            typed: [(pool.gpu_type.into(), gpus)].into(),
        },
        started_at: (job.seconds > 0).then_some(job.started_at),
        nodes: pool.node.into(),
        ..Sighting::default()
    };
    let (ended_at, exit_code) = (job.started_at + job.seconds, (job.state == JobState::Failed).into());
    let row = Ended { job: seen, cluster: String::new(), ended_at, elapsed_seconds: job.seconds, exit_code };
    Record { row, has_raw_id: false, has_exit_code: true, unsure: false }
}

pub async fn invent(app: &App, people: &[Person], jobs: u32, now: i64) -> Result {
    let (site, pools, seed) = (&app.machine.site, pools(app), fastrand::u64(..));
    let mut used = HashMap::<_, GpuSeconds>::new();
    for job in sketches(pools.clone(), people.len(), jobs, seed, now) {
        let price = site.gpus[pools[job.pool].gpu_type].price;
        used.entry(people[job.person].project).or_default().0 +=
            price.of(GpuSeconds(job.seconds * job.cards.len() as i64)).0;
    }
    let mut tx = app.db.write().await?;
    let allocations = allocate(app, &mut tx, people, &used, now).await?;
    tx.commit().await?;
    let mut all = (0..jobs).rev().zip(sketches(pools.clone(), people.len(), jobs, seed, now)).peekable();
    while all.peek().is_some() {
        let batch = Vec::from_iter(all.by_ref().take(BATCH).map(|(later, job)| {
            let person = &people[job.person];
            (record(&job, person, &pools[job.pool], fastrand::choice(person.job_names).unwrap_or_default()), later, job)
        }));
        let past = batch.iter().map(|(record, later, job)| {
            let (person, seen, header) = (&people[job.person], &record.row.job, &pools[job.pool].shapes[&job.cards.len()].0);
            let (name, project, time) = (&seen.name, &seen.account, job.limit.slurm());
            let script = (*later < WITH_SCRIPTS).then(|| {
                format!(
                    "#!/bin/bash\n#SBATCH --job-name={name}\n#SBATCH --account={project}\n{header}#SBATCH --time={time}\n\n\
                     # Invented history: this job never ran.\npython3 {name}.py\n"
                )
            });
            let (allocation, script) = (allocations[&person.project], script.unwrap_or_default());
            let invented = Some(Invented { allocation, script, cards: job.cards.clone() });
            Past { record, user: person.user, project: person.project, cards: seen.tres.cards("", site, &Default::default()), invented }
        });
        let (past, mut tx) = (Vec::from_iter(past), app.db.write().await?);
        store::insert(&mut tx, &past, site).await?;
        tx.commit().await?;
        totals::catch_up(&app.db).await?;
    }
    Ok(())
}
