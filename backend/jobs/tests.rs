//! Drives the ledger through months of random events, with no scheduler and no clock, beside a naive model.

use std::collections::BTreeMap;

use chrono_tz::Tz;
use frontend::data::Status;
use scheduler_bridge::rules::{Court, Needs, Standing};
use scheduler_bridge::scheduler::{Event, JobState, Outcome, Placement};
use scheduler_bridge::script::Script;
use scheduler_bridge::site::Site;
use scheduler_bridge::units::{GpuSeconds, JobId};

use super::store::Payer;
use super::{expiry, record};
use crate::accounts::store::{self, NewUser, Profile};
use crate::clock::{DAY, HOUR};
use crate::db::{Connection, Db};
use crate::mail::Post;
use crate::projects::{AllocationId, allocations, ledger, manage};
use crate::usage::totals;

const START: i64 = 1_790_000_000;
const SITE: &str = "[gpus.dear]\nprice = 1.333\n[gpus.cheap]\nprice = 0.6\n\
    [[nodes]]\nnames = 'n'\ncpus = 8\nmemory = '8G'\ngpus = { dear = 4, cheap = 4 }";
const ZONE: Tz = Tz::Europe__Paris;

async fn scalar(db: &mut Connection, sql: &'static str) -> i64 {
    sqlx::query_scalar(sql).fetch_one(db).await.unwrap()
}

async fn random_history(seed: u64, db: &mut Connection) {
    let (site, mut random) = (Site::parse(SITE).unwrap(), fastrand::Rng::with_seed(seed));
    let post = Post { on: true, site_name: "test".into(), base_url: "http://localhost".into() };
    let profile = &Profile { username: "user".into(), email: "user@example.org".into(), ..Profile::default() };
    let new = NewUser { profile, status: Status::Active, admin: false, password_hash: "", password_temporary: false };
    let user = store::insert(db, new, START).await.unwrap();
    let project = manage::insert(db, "lab", "Lab", START).await.unwrap();
    // Renewals of very different sizes, with a gap after every third.
    for number in 0..30 {
        let span = START + number * 3 * DAY..START + (number + 1) * 3 * DAY - if number % 3 == 2 { DAY } else { 0 };
        allocations::insert(db, project, span, GpuSeconds::from_hours(1 << random.u8(2..9)), user, START)
            .await
            .unwrap();
    }

    let mut waiting = BTreeMap::<JobId, Needs>::new();
    let mut running = BTreeMap::<JobId, (Needs, i64, i64)>::new();
    let (mut now, mut charged, mut refused, mut expired) = (START, 0, 0, 0);
    for _ in 0..700 {
        now += random.i64(0..6 * HOUR);
        expiry::sweep(db, now).await.unwrap();
        let stopped = sqlx::query_scalar("SELECT id FROM jobs WHERE ended_at IS NULL AND stop IS NOT NULL");
        let mut events: Vec<_> = stopped.fetch_all(&mut *db).await.unwrap().into_iter().map(JobId).collect();
        expired += events.len() as i64;
        let action = random.u8(0..10);
        events.extend(random.choice(waiting.keys().copied()).filter(|job| action == 0 && !events.contains(job)));
        waiting.retain(|job, _| !events.contains(job));
        let mut events: Vec<_> = events.into_iter().map(|job| Event::Withdrawn { job }).collect();
        match action {
            1..=2 if let Some((job, needs)) = waiting.pop_first() => {
                let (gpu_type, price) = random.choice(needs.gpu_types.clone()).unwrap();
                let cards = (0..needs.gpus as u32).collect();
                let placement =
                    Placement { node: "n".into(), partition: None, gpu_type: Some(gpu_type), cards, simulated: true };
                running.insert(job, (needs, price.0, now));
                events.push(Event::Started { job, at: now, placement });
            }
            3..=4 if let Some((job, (needs, price, _))) = running.pop_first() => {
                let elapsed_seconds = random.i64(0..needs.time_limit.seconds() + 60);
                charged += (needs.gpus * elapsed_seconds * price + 500) / 1000;
                let outcome = Outcome { state: JobState::Completed, elapsed_seconds, exit_code: Some(0), reason: None };
                events.push(Event::Ended { job, outcome });
            }
            5.. => {
                let gpus = format!("{}{}", if random.bool() { "cheap:" } else { "" }, random.u8(1..5));
                let script = Script::read(
                    &format!("#SBATCH -G {gpus} -t {} -a 1-{}", random.u16(1..300), random.u8(1..3)),
                    &site,
                );
                let allocation = allocations::in_force(db, project, now).await.unwrap();
                let projects = Some(vec![("lab".into(), allocation.as_ref().map(|allocation| allocation.left))]);
                let standing = &Standing { projects, ..Standing::default() };
                if let Some((allocation, needs)) =
                    allocation.zip(Court { site: &site, standing, embedded: true, now }.accept(&script))
                {
                    let payer = Payer { user, project, allocation: AllocationId(allocation.id) };
                    let first =
                        super::store::insert(db, payer, &script, needs.clone(), Default::default(), (now, ZONE))
                            .await
                            .unwrap();
                    waiting.extend((0..needs.copies as i64).map(|task| (JobId(first.0 + task), needs.clone())));
                    assert!(allocations::in_force(db, project, now).await.unwrap().unwrap().left.0 >= 0);
                } else {
                    refused += 1;
                }
            }
            _ => {}
        }
        // A restart reports events again.
        for event in events.iter().cycle().take(events.len() * random.usize(1..3)) {
            record::apply(db, event, &post, ZONE, now).await.unwrap();
        }
        let held: GpuSeconds = waiting.values().chain(running.values().map(|job| &job.0)).map(Needs::hold).sum();
        assert_eq!(scalar(db, "SELECT sum(held) FROM allocations").await, held.0);
        assert_eq!(
            scalar(db, "SELECT coalesce(sum(jobs), 0) FROM active_jobs").await,
            (waiting.len() + running.len()) as i64
        );
        assert_eq!(scalar(db, "SELECT sum(used) FROM allocations").await, charged);
    }
    assert_eq!(scalar(db, "SELECT sum(charged) FROM usage_totals WHERE period = 'day'").await, charged);
    assert_eq!(scalar(db, "SELECT count(*) FROM outbox").await, expired, "one mail for each job that expired");
    let moved = scalar(db, "SELECT count(*) - count(DISTINCT job_id) FROM ledger WHERE kind = 'hold'").await;
    assert!(refused > 0 && expired > 0 && moved > 0, "the history should reach every path");
}

#[tokio::test]
async fn the_ledger_follows_a_naive_model_and_cannot_be_rewritten() {
    for seed in 0..3 {
        let folder = tempfile::tempdir().unwrap();
        let db = Db::open(folder.path()).await.unwrap();
        totals::align(&db, ZONE).await.unwrap();
        let mut tx = db.write().await.unwrap();
        random_history(seed, &mut tx).await;
        assert_eq!(ledger::discrepancies(&mut tx).await.unwrap(), [""; 0]);
        assert_eq!(totals::discrepancies(&mut tx).await.unwrap(), [""; 0]);
        for sql in ["UPDATE ledger SET amount = 0", "DELETE FROM ledger"] {
            assert!(sqlx::query(sql).execute(&mut *tx).await.unwrap_err().to_string().contains("append-only"));
        }
        tx.commit().await.unwrap();

        totals::align(&db, Tz::Asia__Tokyo).await.unwrap();
        let mut tx = db.write().await.unwrap();
        assert_eq!(totals::discrepancies(&mut tx).await.unwrap(), [""; 0]);
        let damage = "UPDATE allocations SET used = used + 1 WHERE id = 1; UPDATE attempts
            SET ended_at = ended_at + 1 WHERE id = 1";
        sqlx::raw_sql(damage).execute(&mut *tx).await.unwrap();
        assert_eq!(ledger::discrepancies(&mut tx).await.unwrap().len(), 2);
        assert_eq!(totals::discrepancies(&mut tx).await.unwrap().len(), 2);
    }
}
