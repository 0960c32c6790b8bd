//! A year of jobs that could have happened: no card runs two at once, and use grows and has its busy weeks.

use std::collections::HashMap;

use scheduler_bridge::rules::{Court, Needs, Standing};
use scheduler_bridge::scheduler::{Event, JobState, Outcome, Placement, Run};
use scheduler_bridge::script::Script;
use scheduler_bridge::site::Site;
use scheduler_bridge::units::{GpuSeconds, Minutes};

use super::people::Person;
use crate::app::App;
use crate::audit::By;
use crate::clock::{self, DAY};
use crate::db::Connection;
use crate::error::Result;
use crate::jobs::record;
use crate::jobs::store::{self, Payer};
use crate::projects::{AllocationId, ProjectId, allocations};

const SPAN: i64 = 365 * DAY;
/// The share of all GPU time that the history aims to use.
const LOAD: f64 = 0.5;
const GPU_COUNTS: [usize; 10] = [1, 1, 1, 1, 1, 1, 1, 2, 2, 4];
const MEAN_GPUS: f64 = 1.5;

/// The cards of one type on one node, each with the time at which it is next free.
struct Pool<'a> {
    node: &'a str,
    gpu_type: &'a str,
    cards: Vec<(i64, u32)>,
    /// For each number of GPUs that the site's rules allow: directives that pass, with the longest time that does.
    shapes: HashMap<usize, (String, Needs)>,
}

/// A job, without its texts, so that millions fit in memory.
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

fn sketches(pools: &mut [Pool], people: usize, jobs: u32, random: &mut fastrand::Rng, now: i64) -> Vec<Sketch> {
    let by_card: Vec<usize> =
        pools.iter().enumerate().flat_map(|(index, pool)| vec![index; pool.cards.len()]).collect();
    let mean = (by_card.len() as f64 * SPAN as f64 * LOAD / (f64::from(jobs) * MEAN_GPUS)).min(DAY as f64 / 3.0);
    let sketch = |number: u32| {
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
    (0..jobs).filter_map(sketch).collect()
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

pub async fn invent(
    app: &App,
    db: &mut Connection,
    people: &[Person],
    jobs: u32,
    random: &mut fastrand::Rng,
    now: i64,
) -> Result {
    let (site, mut pools) = (&app.machine.site, pools(app));
    let sketches = sketches(&mut pools, people.len(), jobs, random, now);
    let mut used = HashMap::<_, GpuSeconds>::new();
    for job in &sketches {
        let price = site.gpus[pools[job.pool].gpu_type].price;
        used.entry(people[job.person].project).or_default().0 +=
            price.of(GpuSeconds(job.seconds * job.cards.len() as i64)).0;
    }
    let allocations = allocate(app, db, people, &used, now).await?;
    for Sketch { person, pool, cards, submitted_at, started_at, seconds, limit, state } in sketches {
        let (person, pool) = (&people[person], &pools[pool]);
        let ((header, needs), name) = (&pool.shapes[&cards.len()], random.choice(person.job_names).unwrap_or_default());
        let (project, time) = (&person.project_name, limit.slurm());
        let text = format!(
            "#!/bin/bash\n#SBATCH --job-name={name}\n#SBATCH --account={project}\n{header}#SBATCH --time={time}\n\n\
             # Invented history: this job never ran.\npython3 {name}.py\n"
        );
        let needs = Needs { time_limit: limit, account: project.clone(), ..needs.clone() };
        let partition = needs.partitions.first().cloned();
        let payer = Payer { user: person.user, project: person.project, allocation: allocations[&person.project] };
        let job = store::insert(
            db,
            payer,
            &Script::read(&text, site),
            needs,
            Default::default(),
            (submitted_at, site.zone()),
        )
        .await?;
        let placement = Placement {
            node: pool.node.into(),
            partition,
            gpu_type: Some(pool.gpu_type.into()),
            cards,
            simulated: true,
        };
        let exit_code =
            [(JobState::Completed, 0), (JobState::Failed, 1)].into_iter().find(|end| end.0 == state).map(|end| end.1);
        let (run, outcome) =
            (Run { job, restarts: 0 }, Outcome { elapsed_seconds: seconds, exit_code, ..Outcome::new(state, None) });
        let events = match seconds {
            0 => vec![Event::Withdrawn { job }],
            _ => vec![Event::Started { run, at: started_at, placement }, Event::Ended { run, outcome }],
        };
        for event in &events {
            record::apply(db, event, site, started_at).await?;
        }
    }
    Ok(())
}
