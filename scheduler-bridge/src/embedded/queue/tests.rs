use super::*;
use crate::host::Owner;
use crate::rules::Cap;
use crate::scheduler::Outlook;
use crate::units::MebiBytes;

const HOUR: i64 = 3600;

/// Eight a100 with 128 CPUs, and four cheaper l40s with 48.
fn queue_with(more: &str) -> Queue {
    let site = "[gpus.a100]\nwatts = 400\n[gpus.l40s]\nprice = 0.6\nwatts = 300\n[qos.usual]\ndefault = true\n[qos.urgent]\nhead_start = '10h'\n\
        [[nodes]]\nnames = 'gpu1'\ncpus = 128\nmemory = '1T'\ngpus = { a100 = 8 }\n\
        [[nodes]]\nnames = 'gpu2'\ncpus = 48\nmemory = '384G'\ngpus = { l40s = 4 }\n[executor]\ngrace_seconds = 0\n";
    Queue::new(&Machine::new(Site::parse(&format!("{site}{more}")).unwrap(), vec![]).unwrap())
}

impl Queue {
    fn ticket(&self, job: i64, types: &str, gpus: i64, hours: i64) -> Ticket {
        let gpu_types = types.split_whitespace().map(|name| (name.into(), self.site.gpus[name].price)).collect();
        let (memory, time_limit, allowed) = (MebiBytes(1000), Minutes(60 * hours), "gpu[1-2]".into());
        let needs = Needs { gpu_types, gpus, cpus: 1, memory, time_limit, allowed, ..Needs::default() };
        Ticket { job: JobId(job), needs: needs.into(), ..Ticket::default() }
    }

    fn ask(&mut self, job: i64, types: &str, gpus: i64, hours: i64) {
        self.add(self.ticket(job, types, gpus, hours));
    }

    fn started(&mut self, now: i64) -> Vec<i64> {
        std::iter::from_fn(|| self.start_next(now)).map(|start| start.ticket.job.0).collect()
    }

    #[track_caller]
    fn expect(&self, now: i64, job: i64, reason: &str, start: Option<i64>) {
        let found: Outlook = self.forecast(now).find(|(id, _)| id.0 == job).unwrap().1;
        assert!(found.reason.contains(reason) && found.start == start, "{found:?}");
    }
}

fn of(user: u32, project: &str, ticket: Ticket) -> Ticket {
    let needs = Needs { account: project.into(), ..(*ticket.needs).clone() }.into();
    Ticket { owner: Owner { id: user, ..Owner::default() }, needs, ..ticket }
}

#[test]
fn a_small_job_fills_a_gap_only_if_it_ends_before_the_large_one_could_start() {
    let mut queue = queue_with("");
    queue.ask(1, "a100", 1, 4);
    assert_eq!(queue.started(0), [1]);
    for (job, (gpu_type, gpus, hours)) in (2..).zip([("a100", 8, 1), ("a100", 1, 5), ("a100", 1, 4), ("l40s", 1, 9)]) {
        queue.ask(job, gpu_type, gpus, hours);
    }
    assert_eq!(queue.started(0), [4, 5]);
    queue.expect(0, 2, "Waiting for GPUs", Some(4 * HOUR));
    queue.expect(0, 3, "kept for a job ahead", Some(5 * HOUR));
    [1, 4].into_iter().for_each(|job| queue.finish(JobId(job), 1));
    assert_eq!(queue.started(1), [2]);
}

#[test]
fn an_untyped_job_gets_the_cheapest_free_type() {
    let mut queue = queue_with("");
    queue.ask(1, "a100 l40s", 4, 1);
    queue.ask(2, "a100 l40s", 1, 1);
    let types: Vec<_> = std::iter::from_fn(|| queue.start_next(0)?.placement.gpu_type).collect();
    assert_eq!(types, ["l40s", "a100"]);
}

#[test]
fn a_job_that_fits_nowhere_blocks_nobody() {
    let mut queue = queue_with("");
    queue.ask(1, "a100", 9, 1);
    queue.ask(2, "a100", 8, 1);
    assert_eq!(queue.started(0), [2]);
    queue.expect(0, 1, "can no longer run", None);
}

#[test]
fn turns_go_by_qos_recent_use_and_age() {
    let mut queue = queue_with("");
    let used = |project: &str, user, days: i64, hours| PastUse {
        project: project.into(),
        user,
        at: -days * 24 * HOUR,
        charged: GpuSeconds::from_hours(hours),
    };
    // User 3 has used the most, but ten half-lives ago.
    [used("busy", 1, 0, 100), used("old", 3, 70, 1000)].iter().for_each(|past| queue.note(past));
    for (job, (user, project)) in (1..).zip([(1, "busy"), (2, "busy"), (3, "old"), (4, "new")]) {
        queue.add(of(user, project, queue.ticket(job, "a100", 8, 1)));
    }
    let late = of(5, "new", Ticket { queued_at: 9 * HOUR, ..queue.ticket(5, "a100", 8, 1) });
    queue.add(Ticket { needs: Needs { qos: Some("urgent".into()), ..(*late.needs).clone() }.into(), ..late });
    queue.add(of(4, "new", Ticket { queued_at: 7 * 24 * HOUR, ..queue.ticket(6, "a100", 8, 1) }));
    assert!(queue.forecast(0).map(|(job, _)| job.0).eq([5, 4, 3, 2, 1, 6]));
}

#[test]
fn a_cap_holds_its_own_jobs_back_and_nobody_elses() {
    let (mut queue, cap) = (queue_with(""), Cap { key: "user".into(), limit: 3, takes: 2, reason: "Capped".into() });
    (1..=30_000).for_each(|job| queue.add(Ticket { caps: vec![cap.clone()], ..queue.ticket(job, "a100", 2, 1) }));
    queue.ask(30_001, "a100", 6, 100);
    assert_eq!(queue.started(0), [1, 30_001]);
    queue.expect(0, 2, "Capped", Some(HOUR));
    queue.finish(JobId(1), 1);
    assert_eq!(queue.started(1), [2]);
}

#[test]
fn a_long_queue_is_foreseen_by_the_work_ahead() {
    let mut queue = queue_with("");
    (1..=8001).for_each(|job| queue.ask(job, "a100", 1, 2));
    assert_eq!(queue.started(0).len(), 8);
    queue.expect(0, 8001, "Waiting for GPUs", Some(2000 * HOUR));
}

#[test]
fn drained_cards_and_maintenance_get_no_job() {
    let mut queue = queue_with("");
    let outage = |card, window| Outage { node: Some("gpu2".into()), card, window, reason: "fan".into() };
    queue.outages = vec![outage(Some(0), None), outage(None, Some((3 * HOUR, 5 * HOUR)))];
    for (job, (gpus, hours)) in (1..).zip([(4, 1), (1, 4), (3, 3)]) {
        queue.ask(job, "l40s", gpus, hours);
    }
    assert_eq!(queue.start_next(0).map(|start| (start.ticket.job.0, start.placement.cards)), Some((3, vec![1, 2, 3])));
    queue.finish(JobId(3), 1);
    queue.expect(1, 1, "out of service (fan)", None);
    queue.expect(1, 2, "reaches into maintenance (fan)", Some(5 * HOUR));
    queue.expect(4 * HOUR, 2, "under maintenance", Some(5 * HOUR));
    assert_eq!([queue.started(5 * HOUR - 1), queue.started(5 * HOUR)], [vec![], vec![2]]);
}

#[test]
fn the_power_cap_counts_each_card_at_its_limit() {
    let mut queue = queue_with("max_gpu_watts = 1100");
    for (job, (gpu_type, gpus)) in (1..).zip([("a100", 2), ("a100", 1), ("l40s", 1)]) {
        queue.ask(job, gpu_type, gpus, 1);
    }
    assert_eq!(queue.started(0), [1, 3]);
    queue.expect(0, 2, "power cap", Some(HOUR));
}

#[test]
fn free_hardware_is_not_hidden_by_many_jobs_that_cannot_use_it() {
    let mut queue = queue_with("");
    for job in 0..2000 {
        let cap = Cap { key: format!("array {}", job / 100), limit: 1, takes: 1, reason: String::new() };
        queue.add(of(job as u32 / 100, "lab", Ticket { caps: vec![cap], ..queue.ticket(job, "a100", 1, 1) }));
    }
    queue.add(of(99, "lab", Ticket { queued_at: 30 * 24 * HOUR, ..queue.ticket(5000, "l40s", 1, 1) }));
    assert!(queue.started(0).contains(&5000));

    let mut queue = queue_with("");
    queue.outages = vec![Outage { node: None, card: None, window: Some((2 * HOUR, 3 * HOUR)), reason: String::new() }];
    (1..=100).for_each(|job| queue.ask(job, "a100", 1, if job < 100 { 24 } else { 1 }));
    assert_eq!(queue.started(0), [100]);
}
