//! Drives the queue through years of a lab's jobs, and checks every start with sums of its own.

use super::*;
use crate::host::Owner;
use crate::rules::Cap;
use crate::units::{MebiBytes, Price};

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
const GRACE: i64 = 30;
/// GPUs, CPUs and memory.
const WHOLE: [i64; 3] = [8, 64, 512 << 10];
const SITE: &str = "[gpus.g]\n[qos.usual]\ndefault = true\n[qos.urgent]\nhead_start = '12h'\n\
    [[nodes]]\nnames = 'n'\ncpus = 64\nmemory = '512G'\ngpus = { g = 8 }";

#[derive(Clone)]
struct Job {
    ticket: Ticket,
    seconds: i64,
}

fn takes(ticket: &Ticket) -> [i64; 3] {
    [ticket.needs.gpus, ticket.needs.cpus, ticket.needs.memory.0]
}

fn length(ticket: &Ticket) -> i64 {
    ticket.needs.time_limit.seconds() + GRACE
}

/// A few of 12 users submit most. One submission in 25 is a sweep. `rough` adds a QoS, throttles and a user's cap.
fn workload(random: &mut fastrand::Rng, count: usize, load: f64, rough: bool) -> Vec<Job> {
    let (mut jobs, mut gaps) = (Vec::new(), Vec::new());
    while jobs.len() < count {
        let (user, copies) =
            ((12.0 * random.f64().powi(2)) as u32, if random.u8(0..25) == 0 { random.usize(2..40) } else { 1 });
        let gpus = if copies > 1 { 1 } else { random.choice([0, 1, 1, 1, 1, 1, 1, 1, 2, 2, 2, 4, 4, 8]).unwrap() };
        let minutes = 720_f64.powf(random.f64());
        let needs = Arc::new(Needs {
            gpu_types: (gpus > 0).then(|| ("g".into(), Price::ONE)).into_iter().collect(),
            gpus,
            cpus: (gpus.max(1) * random.i64(1..=10)).min(WHOLE[1]),
            memory: MebiBytes((gpus.max(1) * random.i64(4..=80) * 1024).min(WHOLE[2])),
            time_limit: Minutes((minutes * (1.0 + 2.0 * random.f64())).ceil() as i64),
            account: format!("project {}", user % 4),
            qos: (rough && random.u8(0..20) == 0).then(|| "urgent".into()),
            ..Needs::default()
        });
        let cap = |key, limit, takes| Cap { key, limit, takes, reason: String::new() };
        let throttle =
            (rough && copies > 1 && random.bool()).then(|| cap(format!("array {}", jobs.len()), random.i64(2..6), 1));
        let caps: Vec<_> = throttle.into_iter().chain(rough.then(|| cap(format!("user {user}"), 6, 1))).collect();
        for copy in 0..copies.min(count - jobs.len()) {
            let (job, owner) = (JobId(jobs.len() as i64 + 1), Owner { id: user, ..Owner::default() });
            let ticket = Ticket { job, owner, needs: needs.clone(), caps: caps.clone(), ..Ticket::default() };
            let seconds = match random.u8(0..20) {
                0 => length(&ticket),
                1 | 2 => random.i64(1..60),
                _ => (60.0 * minutes) as i64,
            };
            gaps.push(if copy == 0 { -(1.0 - random.f64()).ln() } else { 0.0 });
            jobs.push(Job { ticket, seconds });
        }
    }
    let work: i64 = jobs.iter().map(|job| job.ticket.needs.gpus * job.seconds).sum();
    let (scale, mut at) = (work as f64 / (WHOLE[0] as f64 * load) / gaps.iter().sum::<f64>(), 0.0);
    for (job, gap) in jobs.iter_mut().zip(gaps) {
        at += gap * scale;
        job.ticket.queued_at = at as i64;
    }
    jobs
}

/// Every 30 days: six hours of maintenance, and later a card that is drained for a day.
fn outages(now: i64) -> (Vec<Outage>, i64) {
    let month = now - now % (30 * DAY);
    let outage = |card, window| Outage { node: None, card, window, reason: String::new() };
    let windows =
        [0, 30].map(|days| outage(None, Some((month + (days + 10) * DAY, month + (days + 10) * DAY + 6 * HOUR))));
    let drain = (20..21).contains(&((now - month) / DAY)).then(|| outage(Some((month / DAY % 7) as u32), None));
    let changes = [10 * DAY + 6 * HOUR, 20 * DAY, 21 * DAY, 30 * DAY].map(|offset| month + offset);
    (windows.into_iter().chain(drain).collect(), changes.into_iter().find(|at| *at > now).unwrap())
}

/// Whether a job could run beside these, by every rule but that of its turn.
fn fits(ticket: &Ticket, at: i64, others: &[&Start], outages: &[Outage]) -> bool {
    let idle_and_drained = outages.iter().filter_map(|outage| outage.card);
    let lost =
        idle_and_drained.filter(|card| others.iter().all(|run| !run.placement.cards.contains(card))).count() as i64;
    let all = || others.iter().map(|run| &run.ticket).chain([ticket]);
    let sum = |index: usize| all().map(|each| takes(each)[index]).sum::<i64>() + if index == 0 { lost } else { 0 };
    let under =
        |cap: &Cap| all().flat_map(|each| &each.caps).filter(|each| each.key == cap.key).count() as i64 <= cap.limit;
    let clear = outages
        .iter()
        .filter_map(|outage| outage.window)
        .all(|(from, until)| at >= until || at + length(ticket) <= from);
    clear && (0..3).all(|index| sum(index) <= WHOLE[index]) && ticket.caps.iter().all(under)
}

/// When a job could start if the running ones took all their time.
fn soonest(ticket: &Ticket, now: i64, running: &[(Start, i64)], outages: &[Outage]) -> Option<i64> {
    let limit = |run: &Start| run.at + length(&run.ticket);
    let times =
        running.iter().map(|(run, _)| limit(run)).chain(outages.iter().filter_map(|outage| Some(outage.window?.1)));
    let left = |at: i64| Vec::from_iter(running.iter().map(|(run, _)| run).filter(|run| limit(run) > at));
    times.chain([now]).filter(|at| *at >= now && fits(ticket, *at, &left(*at), outages)).min()
}

/// Returns when each job started.
fn simulate(jobs: &[Job], rough: bool) -> Vec<i64> {
    let mut queue = Queue::new(&Machine::new(Site::parse(SITE).unwrap(), vec![]).unwrap());
    let (mut starts, mut running, mut arrivals) =
        (vec![None; jobs.len()], Vec::<(Start, i64)>::new(), jobs.iter().peekable());
    let mut now = 0;
    while arrivals.peek().is_some() || !queue.places.is_empty() {
        let next_change;
        (queue.outages, next_change) = if rough { outages(now) } else { (Vec::new(), i64::MAX) };
        for (run, end) in running.extract_if(.., |(_, end)| *end <= now) {
            queue.finish(run.ticket.job, end - run.at);
        }
        while let Some(job) = arrivals.next_if(|job| job.ticket.queued_at <= now) {
            queue.add(job.ticket.clone());
        }
        loop {
            let first = queue.turns(1).next().map(|(.., first)| first.ticket.clone());
            let due = first.as_ref().and_then(|first| soonest(first, now, &running, &queue.outages));
            let Some(start) = queue.start_next(now) else {
                assert_ne!(due, Some(now), "the first job could start, and waits");
                break;
            };
            let (ticket, others) = (&start.ticket, Vec::from_iter(running.iter().map(|(run, _)| run)));
            assert!(fits(ticket, now, &others, &queue.outages), "job {} breaks a limit", ticket.job);
            let (cards, cores) = (&start.placement.cards, &start.cores);
            assert_eq!([cards.len() as i64, cores.len() as i64], takes(ticket)[..2]);
            assert!(queue.outages.iter().all(|outage| outage.card.is_none_or(|card| !cards.contains(&card))));
            for other in others {
                assert!(other.placement.cards.iter().all(|card| !cards.contains(card)), "a card is given out twice");
                assert!(other.cores.iter().all(|core| !cores.contains(core)), "a CPU is given out twice");
            }
            let (id, index) = (ticket.job, ticket.job.0 as usize - 1);
            assert_eq!(starts[index].replace(now), None, "job {id} starts twice");
            running.push((start, now + jobs[index].seconds));
            if let Some(first) = first.filter(|first| first.job != id) {
                assert_eq!(soonest(&first, now, &running, &queue.outages), due, "job {id} delays the first");
            }
        }
        let events = running.iter().map(|(_, end)| *end).chain(arrivals.peek().map(|job| job.ticket.queued_at));
        now = events.fold(next_change, i64::min);
    }
    starts.into_iter().map(Option::unwrap).collect()
}

fn first_come_first_served(jobs: &[Job]) -> Vec<i64> {
    let (mut running, mut now) = (Vec::<([i64; 3], i64)>::new(), 0);
    let start = |job: &Job| {
        now = job.ticket.queued_at.max(now);
        loop {
            running.retain(|(_, end)| *end > now);
            let sum = |index: usize| running.iter().map(|run| run.0[index]).sum::<i64>() + takes(&job.ticket)[index];
            if (0..3).all(|index| sum(index) <= WHOLE[index]) {
                running.push((takes(&job.ticket), now + job.seconds));
                return now;
            }
            now = running.iter().map(|run| run.1).min().unwrap();
        }
    };
    jobs.iter().map(start).collect()
}

/// Prints a row. Returns the share of GPU time used, and the mean and the longest wait in hours.
fn report(label: &str, jobs: &[Job], starts: &[i64]) -> [f64; 3] {
    let runs = || jobs.iter().zip(starts);
    let mut waits: Vec<_> = runs().map(|(job, start)| (start - job.ticket.queued_at) as f64 / HOUR as f64).collect();
    waits.sort_by(f64::total_cmp);
    let work: i64 = jobs.iter().map(|job| job.ticket.needs.gpus * job.seconds).sum();
    let used = 100.0 * work as f64 / (WHOLE[0] * runs().map(|(job, start)| start + job.seconds).max().unwrap()) as f64;
    let [median, high, longest] = [50, 95, 100].map(|percent| waits[(waits.len() - 1) * percent / 100]);
    let mean = waits.iter().sum::<f64>() / waits.len() as f64;
    println!(
        "  {label:<36} GPUs {used:.1}% used; waits in hours: median {median:.1}, mean {mean:.1}, 95% {high:.1}, longest {longest:.0}"
    );
    [used, mean, longest]
}

/// `scripts/bench queue` runs this with other seeds.
#[test]
fn a_hundred_thousand_jobs_keep_every_rule_and_none_starves() {
    let seed = std::env::var("SEED").map_or(5, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    for (load, rough) in [(0.6, false), (0.8, false), (0.7, true)] {
        let jobs = workload(&mut random, 100_000, load, rough);
        let label = format!("{:.0}% load{}", 100.0 * load, if rough { ", with caps and outages" } else { "" });
        let [used, mean, longest] = report(&label, &jobs, &simulate(&jobs, rough));
        // After its setback no new job passes a job, so it waits only for what was in the queue by then.
        assert!(longest < (2 * shares::LONGEST_SETBACK / HOUR) as f64 && used > 99.0 * load);
        if !rough {
            assert!(mean < report("  first come, first served", &jobs, &first_come_first_served(&jobs))[1]);
        }
    }
}
