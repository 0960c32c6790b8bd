use std::collections::HashSet;

use super::*;
use crate::site::Site;
use crate::units::{MebiBytes, Minutes};

/// Eight a100 with 128 CPUs, and four cheaper l40s with 48.
fn machine() -> Machine {
    Machine::new(Site::load("example").unwrap(), vec![]).unwrap()
}

fn needs(types: &[&str], gpus: u32, cpus: u32) -> Needs {
    let site = machine().site;
    let gpu_types = types.iter().map(|name| (name.to_string(), site.gpus[*name].price)).collect();
    Needs { gpu_types, gpus, cpus, memory: MebiBytes(i64::from(cpus) * 8000), time_limit: Minutes(1) }
}

fn started(queue: &mut Queue) -> Vec<i64> {
    queue.pass().into_iter().map(|(job, _)| job.0).collect()
}

#[test]
fn a_small_job_does_not_take_what_an_earlier_large_one_waits_for() {
    let mut queue = Queue::new(&machine());
    for (job, (gpu_type, gpus)) in (1..).zip([("a100", 1), ("a100", 8), ("a100", 1), ("l40s", 1)]) {
        queue.add(JobId(job), needs(&[gpu_type], gpus, 1));
    }
    assert_eq!(started(&mut queue), [1, 4]);
    assert_eq!((queue.reason(JobId(2)), queue.reason(JobId(3))), (Wait::Gpus, Wait::EarlierJobs));
    queue.remove(JobId(1));
    assert_eq!(started(&mut queue), [2]);
}

#[test]
fn an_untyped_job_gets_the_cheapest_free_type() {
    let mut queue = Queue::new(&machine());
    queue.add(JobId(1), needs(&["a100", "l40s"], 4, 1));
    queue.add(JobId(2), needs(&["a100", "l40s"], 1, 1));
    let types: Vec<_> = queue.pass().into_iter().filter_map(|(_, placement)| placement.gpu_type).collect();
    assert_eq!(types, ["l40s", "a100"]);
}

#[test]
fn a_job_that_fits_nowhere_blocks_nobody() {
    let mut queue = Queue::new(&machine());
    queue.add(JobId(1), needs(&["a100"], 9, 1));
    queue.add(JobId(2), needs(&["a100"], 8, 1));
    assert_eq!(started(&mut queue), [2]);
    assert_eq!(queue.reason(JobId(1)), Wait::NoSuchNode);
}

#[test]
fn nothing_is_given_out_twice_and_every_job_runs() {
    let (machine, mut random) = (machine(), fastrand::Rng::with_seed(6));
    let mut queue = Queue::new(&machine);
    let kinds = [needs(&[], 0, 30), needs(&["a100"], 8, 64), needs(&["l40s"], 1, 20), needs(&["a100", "l40s"], 2, 4)];
    let (mut submitted, mut running, mut finished) = (0, Vec::<(JobId, Placement, &Needs)>::new(), 0);
    let mut asked = HashMap::new();
    while finished < 2000 {
        if submitted < 2000 && (random.bool() || running.is_empty()) {
            submitted += 1;
            asked.insert(JobId(submitted), random.choice(&kinds).unwrap());
            queue.add(JobId(submitted), asked[&JobId(submitted)].clone());
        } else {
            assert!(!running.is_empty(), "jobs wait on an idle machine");
            queue.remove(running.swap_remove(random.usize(..running.len())).0);
            finished += 1;
        }
        running.extend(queue.pass().into_iter().map(|(job, placement)| (job, placement, asked[&job])));
        for node in &machine.site.nodes {
            let here: Vec<_> = running.iter().filter(|job| job.1.node == node.name).collect();
            let cards: HashSet<_> = here.iter().flat_map(|job| &job.1.cards).collect();
            assert_eq!(cards.len() as u32, here.iter().map(|job| job.2.gpus).sum::<u32>());
            assert!(here.iter().map(|job| job.2.cpus).sum::<u32>() <= node.cpus);
            assert!(here.iter().map(|job| job.2.memory.0).sum::<i64>() <= node.memory_mb.0);
        }
    }
    assert_eq!(queue.rooms, Queue::new(&machine).rooms);
}
