use super::*;
use crate::site::Site;
use crate::units::MebiBytes;

/// Eight a100 with 128 CPUs, and four cheaper l40s with 48.
fn machine() -> Machine {
    let site = "[gpus.a100]\n[gpus.l40s]\nprice = 0.6\n\
        [[nodes]]\nnames = 'gpu1'\ncpus = 128\nmemory = '1T'\ngpus = { a100 = 8 }\n\
        [[nodes]]\nnames = 'gpu2'\ncpus = 48\nmemory = '384G'\ngpus = { l40s = 4 }";
    Machine::new(Site::parse(site).unwrap(), vec![]).unwrap()
}

fn needs(types: &[&str], gpus: i64, cpus: i64) -> Arc<Needs> {
    let site = machine().site;
    let gpu_types = types.iter().map(|name| (name.to_string(), site.gpus[*name].price)).collect();
    Arc::new(Needs {
        gpu_types,
        gpus,
        cpus,
        memory: MebiBytes(cpus * 8000),
        allowed: "gpu[1-2]".into(),
        ..Needs::default()
    })
}

fn started(queue: &mut Queue) -> Vec<i64> {
    queue.pass().into_iter().map(|(job, _)| job.0).collect()
}

#[test]
fn a_small_job_does_not_take_what_an_earlier_large_one_waits_for() {
    let mut queue = Queue::new(&machine());
    for (job, (gpu_type, gpus)) in (1..).zip([("a100", 1), ("a100", 8), ("a100", 1), ("l40s", 1)]) {
        queue.add(JobId(job), needs(&[gpu_type], gpus, 1), vec![]);
    }
    assert_eq!(started(&mut queue), [1, 4]);
    assert_eq!((queue.reason(JobId(2)), queue.reason(JobId(3))), (Ok(Wait::Gpus), Ok(Wait::EarlierJobs)));
    queue.remove(JobId(1));
    assert_eq!(started(&mut queue), [2]);
}

#[test]
fn an_untyped_job_gets_the_cheapest_free_type() {
    let mut queue = Queue::new(&machine());
    queue.add(JobId(1), needs(&["a100", "l40s"], 4, 1), vec![]);
    queue.add(JobId(2), needs(&["a100", "l40s"], 1, 1), vec![]);
    let types: Vec<_> = queue.pass().into_iter().filter_map(|(_, placement)| placement.gpu_type).collect();
    assert_eq!(types, ["l40s", "a100"]);
}

#[test]
fn a_job_that_fits_nowhere_blocks_nobody() {
    let mut queue = Queue::new(&machine());
    queue.add(JobId(1), needs(&["a100"], 9, 1), vec![]);
    queue.add(JobId(2), needs(&["a100"], 8, 1), vec![]);
    assert_eq!(started(&mut queue), [2]);
    assert_eq!(queue.reason(JobId(1)), Ok(Wait::NoSuchNode));
}

#[test]
fn nothing_is_given_out_twice_and_every_job_runs() {
    let (machine, mut random) = (machine(), fastrand::Rng::with_seed(6));
    let mut queue = Queue::new(&machine);
    let kinds = [needs(&[], 0, 30), needs(&["a100"], 8, 64), needs(&["l40s"], 1, 20), needs(&["a100", "l40s"], 2, 4)];
    let (mut submitted, mut running, mut finished) = (0, Vec::<(JobId, Placement, &Arc<Needs>)>::new(), 0);
    let mut asked = HashMap::new();
    while finished < 2000 {
        if submitted < 2000 && (random.bool() || running.is_empty()) {
            submitted += 1;
            asked.insert(JobId(submitted), random.choice(&kinds).unwrap());
            queue.add(JobId(submitted), asked[&JobId(submitted)].clone(), vec![]);
        } else {
            assert!(!running.is_empty(), "jobs wait on an idle machine");
            queue.remove(running.swap_remove(random.usize(..running.len())).0);
            finished += 1;
        }
        running.extend(queue.pass().into_iter().map(|(job, placement)| (job, placement, asked[&job])));
        for (name, node) in machine.nodes() {
            let here: Vec<_> = running.iter().filter(|job| job.1.node == *name).collect();
            let cards: HashSet<_> = here.iter().flat_map(|job| &job.1.cards).collect();
            assert_eq!(cards.len() as i64, here.iter().map(|job| job.2.gpus).sum::<i64>());
            assert!(here.iter().map(|job| job.2.cpus).sum::<i64>() <= node.cpus.into());
            assert!(here.iter().map(|job| job.2.memory.0).sum::<i64>() <= node.memory.0);
        }
    }
    assert_eq!(queue.rooms, Queue::new(&machine).rooms);
}

#[test]
fn a_cap_holds_its_own_jobs_back_and_nobody_elses() {
    let (mut queue, cap) =
        (Queue::new(&machine()), Cap { key: "user".into(), limit: 3, takes: 2, reason: String::new() });
    (1..=300).for_each(|job| queue.add(JobId(job), needs(&["a100"], 2, 1), vec![cap.clone()]));
    queue.add(
        JobId(301),
        Arc::new(Needs { excluded: "gpu2".into(), ..(*needs(&["a100", "l40s"], 1, 1)).clone() }),
        vec![],
    );
    let placed: Vec<_> = queue.pass().into_iter().map(|(job, placement)| (job.0, placement.node)).collect();
    assert_eq!((placed, queue.reason(JobId(2))), (vec![(1, "gpu1".into()), (301, "gpu1".into())], Err(&cap)));
    queue.remove(JobId(1));
    assert_eq!(started(&mut queue), [2]);
}
