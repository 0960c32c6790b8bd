//! Shows the mirror a random cluster, with rows that come late, twice or not at all, and holds it against a plain sum.

use std::collections::BTreeMap;

use scheduler_bridge::site::Site;
use scheduler_bridge::slurm::{Ended, Key, Queued, Sighting, Tres};
use scheduler_bridge::units::{GpuSeconds, Minutes};

use super::mirror::Mirror;
use crate::audit::By;
use crate::clock;
use crate::clock::{DAY, HOUR};
use crate::db::Db;
use crate::projects::{allocations, ledger, manage};
use crate::usage::report::groups;
use crate::usage::scope::Scope;
use crate::usage::sums::Totals;
use crate::usage::totals;
use frontend::data::{Dimension, Measure, Period};

/// A little before the clocks go back in Paris.
const START: i64 = 1_792_800_000;
const FUNDED_FROM: i64 = START + DAY;
const SITE: &str = "timezone = 'Europe/Paris'\n[gpus.dear]\nprice = 1.333\n[gpus.cheap]\nprice = 0.6";

/// One job's life: what squeue shows at each step, and what sacct then learns.
fn life(random: &mut fastrand::Rng, key: Key, mut now: i64) -> Vec<(i64, Queued, Option<Ended>)> {
    let (user, runs, mut steps) = (random.choice(["one", "Two"]).unwrap(), random.u32(1..4), Vec::new());
    for restarts in 0..runs {
        let (dear, cheap, account) = (random.u8(0..3), random.u8(0..3), random.choice(["lab", "other"]).unwrap());
        let mut job = Sighting {
            key,
            raw_id: key.id + 1000 * i64::from(key.task.unwrap_or(0)),
            user: user.into(),
            account: account.into(),
            state: "PENDING".into(),
            submitted_at: now,
            limit: Some(random.choice([Minutes(300), Minutes::UNLIMITED]).unwrap()),
            tres: Tres::read(&format!("gres/gpu:dear={dear},gres/gpu:cheap={cheap}")),
            ..Sighting::default()
        };
        let shown = |job: &Sighting| Queued { job: job.clone(), restarts, ..Queued::default() };
        steps.push((now, shown(&job), None));
        now += random.i64(1..HOUR);
        let (last, mut elapsed_seconds) = (restarts + 1 == runs, 0);
        job.state = "CANCELLED".into();
        if !last || random.u8(0..4) > 0 {
            (job.state, job.started_at) = ("RUNNING".into(), Some(now));
            steps.push((now, shown(&job), None));
            elapsed_seconds = random.i64(0..4 * HOUR);
            // It may have been suspended for a while.
            now += elapsed_seconds + random.choice([1, 1, 500]).unwrap();
            let endings: &[_] = if last { &["COMPLETED", "TIMEOUT", "ODD"] } else { &["REQUEUED", "NODE_FAIL"] };
            job.state = (*random.choice(endings).unwrap()).into();
        }
        let row = Ended { job: job.clone(), cluster: "c".into(), ended_at: now, elapsed_seconds, exit_code: 0 };
        steps.push((now, shown(&Sighting { state: "COMPLETING".into(), ..job }), Some(row)));
    }
    steps
}

#[tokio::test]
async fn each_run_is_charged_once_whatever_the_order_of_the_rows() {
    for seed in 0..3 {
        let (folder, site, mut random) =
            (tempfile::tempdir().unwrap(), Site::parse(SITE).unwrap(), fastrand::Rng::with_seed(seed));
        let db = Db::open(folder.path()).await.unwrap();
        totals::align(&db, site.zone()).await.unwrap();
        let mut tx = db.write().await.unwrap();
        let lab = manage::insert(&mut tx, "lab", "Lab", START).await.unwrap();
        allocations::insert(&mut tx, lab, FUNDED_FROM..START + 99 * DAY, GpuSeconds(1000), &By::portal(START))
            .await
            .unwrap();

        // Each id is used again forty days later.
        let keys = (1..=20).flat_map(|id| {
            if id % 4 == 0 { vec![Some(0), Some(1)] } else { vec![None] }.into_iter().map(move |task| Key { id, task })
        });
        let mut steps = Vec::new();
        for (key, era) in keys.flat_map(|key| [(key, 0), (key, 40 * DAY)]) {
            steps.extend(life(&mut random, key, START + era + key.id * 2 * HOUR));
        }
        let (jobs, rows) = (50, Vec::from_iter(steps.iter().filter_map(|step| step.2.clone())));
        let mut sights = Vec::new();
        for (at, queued, ended) in steps {
            sights.extend(random.bool().then_some((at, Some(queued), None)));
            let delays = [random.choice([0, 0, 0, 6 * HOUR]).unwrap(), random.i64(0..DAY)];
            sights.extend(delays.map(|delay| (at + delay, None, ended.clone())));
        }
        sights.sort_by_key(|sight| sight.0);
        for (now, queued, ended) in sights {
            let mut mirror = Mirror { db: &mut tx, site: &site, now };
            match (queued, ended) {
                (Some(queued), _) => drop(mirror.queued(&queued, true).await.unwrap()),
                (_, Some(row)) => mirror.ended(&row, None).await.unwrap(),
                _ => {}
            }
        }

        let (mut by_type, mut debited) = (BTreeMap::new(), 0);
        for Ended { job, elapsed_seconds, .. } in rows.iter().filter(|row| row.job.started_at.is_some()) {
            job.tres
                .typed
                .iter()
                .for_each(|(name, count)| *by_type.entry(name.clone()).or_insert(0) += count * elapsed_seconds);
            let rate: i64 = job.tres.typed.iter().map(|(name, count)| count * site.gpus[name].price.0).sum();
            debited += if job.account == "lab" && job.started_at >= Some(FUNDED_FROM) {
                (rate * elapsed_seconds + 500) / 1000
            } else {
                0
            };
        }
        let (all, days) = (Scope::default(), [-1, 99].map(|days| clock::day_of(START + days * DAY, site.zone())));
        let mut totals = Totals::open(&mut tx, &all, site.zone(), 0).await.unwrap();
        let by = (Dimension::GpuType, Measure::GpuHours);
        let groups = groups(&mut totals, &all, by, Period { from: days[0], to: days[1] }, 9).await.unwrap();
        assert_eq!(
            BTreeMap::from_iter(
                groups
                    .into_iter()
                    .filter(|group| group.name != Dimension::NONE)
                    .map(|group| (group.name, group.amounts.gpu_seconds))
            ),
            by_type
        );
        let sums = sqlx::query_as(
            "SELECT (SELECT used FROM allocations), (SELECT count(*) FROM attempts WHERE ended_at IS NOT NULL), (SELECT count(*) FROM jobs)",
        );
        let sums: (i64, i64, i64) = sums.fetch_one(&mut *tx).await.unwrap();
        let runs = rows.iter().filter(|row| row.job.started_at.is_some()).count() as i64;
        assert_eq!(sums, (debited, runs, jobs), "seed {seed}");
        assert_eq!(ledger::discrepancies(&mut tx).await.unwrap(), [""; 0]);
        assert_eq!(totals::discrepancies(&mut tx).await.unwrap(), [""; 0]);
    }
}
