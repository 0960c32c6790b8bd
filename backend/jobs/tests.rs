//! Drives the ledger through months of random events, with no scheduler and no clock, beside a naive model.

use std::collections::{BTreeMap, BTreeSet};

use chrono_tz::Tz;
use scheduler_bridge::rules::{Court, Needs, Standing};
use scheduler_bridge::scheduler::{Event, JobState, Outcome, Placement, Run};
use scheduler_bridge::script::Script;
use scheduler_bridge::site::Site;
use scheduler_bridge::units::{GpuSeconds, JobId, Minutes};

use super::store::Payer;
use super::{expiry, record};
use crate::accounts::UserId;
use crate::accounts::store::{self, NewUser, Profile};
use crate::audit::By;
use crate::clock::{DAY, HOUR};
use crate::db::{Connection, Db};
use crate::exceptions::extension;
use crate::projects::{AllocationId, ProjectId, allocations, ledger, manage, refunds};
use crate::usage::totals;

const START: i64 = 1_790_000_000;
const SITE: &str = "timezone = 'Europe/Paris'\n[gpus.dear]\nprice = 1.333\n[gpus.cheap]\nprice = 0.6\n\
    [[nodes]]\nnames = 'n'\ncpus = 8\nmemory = '8G'\ngpus = { dear = 4, cheap = 4 }";
const ZONE: Tz = Tz::Europe__Paris;

async fn scalar(db: &mut Connection, sql: &'static str) -> i64 {
    sqlx::query_scalar(sql).fetch_one(db).await.unwrap()
}

struct Active {
    user: UserId,
    needs: Needs,
    held: i64,
    /// Once it runs.
    price: Option<i64>,
    extension: Option<Minutes>,
    restarts: u32,
}

fn hold_of(needs: &Needs) -> i64 {
    (needs.gpus * needs.time_limit.0 * 60 * needs.gpu_types.values().max().unwrap().0 + 500) / 1000
}

/// What ought to be in the database, worked out without it.
#[derive(Default)]
struct Model {
    active: BTreeMap<JobId, Active>,
    /// Of each job that has run, less its refunds.
    charged: BTreeMap<JobId, (UserId, i64)>,
    raw: i64,
    /// The paths that the history has taken.
    seen: BTreeSet<&'static str>,
}

struct World<'a> {
    db: &'a mut Connection,
    random: fastrand::Rng,
    site: Site,
    project: ProjectId,
    users: Vec<UserId>,
    now: i64,
    model: Model,
}

impl<'a> World<'a> {
    /// Renewals of very different sizes, some with a cap or for one type, and with a gap after every third.
    async fn new(seed: u64, db: &'a mut Connection) -> Self {
        let (mut random, mut users) = (fastrand::Rng::with_seed(seed), Vec::new());
        for name in ["one", "two"] {
            let profile =
                &Profile { username: name.into(), email: format!("{name}@example.org"), ..Profile::default() };
            let new = NewUser { status: frontend::data::Status::Active, ..NewUser::plain(profile) };
            users.push(store::insert(db, new, START).await.unwrap());
        }
        let project = manage::insert(db, "lab", "Lab", START).await.unwrap();
        for number in 0..45 {
            let span = START + number * 3 * DAY..START + (number + 1) * 3 * DAY - if number % 3 == 2 { DAY } else { 0 };
            let hours = GpuSeconds::from_hours(1 << random.u8(2..9));
            allocations::insert(db, project, span, hours, &By::portal(START)).await.unwrap();
        }
        let restrict = "UPDATE allocations SET member_cap = iif(id % 2, granted / 3, NULL), gpu_types = iif(id % 5, '[]', '[\"cheap\"]')";
        sqlx::query(restrict).execute(&mut *db).await.unwrap();
        Self { db, random, site: Site::parse(SITE).unwrap(), project, users, now: START, model: Model::default() }
    }

    /// A restart reports events again.
    async fn report(&mut self, event: Event) {
        for _ in 0..self.random.u8(1..3) {
            record::apply(self.db, &event, &self.site, self.now).await.unwrap();
        }
    }

    fn any(&mut self, running: bool) -> Option<JobId> {
        let jobs: Vec<_> = self.model.active.iter().filter(|(_, job)| job.price.is_some() == running).collect();
        self.random.choice(jobs).map(|(id, _)| *id)
    }

    async fn submit(&mut self) {
        let random = &mut self.random;
        let gpus = format!("{}{}", random.choice(["cheap:", "dear:", ""]).unwrap(), random.u8(1..5));
        let script =
            Script::read(&format!("#SBATCH -G {gpus} -t {} -a 1-{}", random.u16(1..300), random.u8(1..3)), &self.site);
        let user = *random.choice(&self.users).unwrap();
        let allocation = allocations::in_force(self.db, self.project, user, self.now).await.unwrap();
        let standing = &Standing {
            projects: Some(vec![("lab".into(), allocation.as_ref().map(allocations::funds))]),
            ..Standing::default()
        };
        let verdict = Court { site: &self.site, standing, embedded: true, now: self.now }.judge(&script);
        if let Some(problem) = verdict.problems.first() {
            let causes = ["each member", "cards only", "lab has", "no allocation"];
            return self.model.seen.extend(causes.into_iter().filter(|cause| problem.cause.contains(cause)));
        }
        let (needs, payer) =
            (verdict.needs, Payer { user, project: self.project, allocation: AllocationId(allocation.unwrap().id) });
        let first = super::store::insert(self.db, payer, &script, needs.clone(), Default::default(), (self.now, ZONE))
            .await
            .unwrap();
        for task in 0..needs.copies as i64 {
            self.model.active.insert(
                JobId(first.0 + task),
                Active { user, needs: needs.clone(), held: hold_of(&needs), price: None, extension: None, restarts: 0 },
            );
        }
        let after = allocations::by_id(self.db, payer.allocation, user).await.unwrap();
        assert!(after.left.0 >= 0 && after.own <= after.member_cap.unwrap_or(after.granted), "{after:?}");
        assert!(after.gpu_types.is_empty() || needs.gpu_types.keys().eq(&after.gpu_types));
    }

    async fn withdraw(&mut self, job: JobId) {
        self.model.active.remove(&job);
        self.report(Event::Withdrawn { job }).await;
    }

    async fn start(&mut self, job: JobId) {
        let active = self.model.active.get_mut(&job).unwrap();
        if active.held == 0 {
            return self.withdraw(job).await;
        }
        let (gpu_type, price) = self.random.choice(active.needs.gpu_types.clone()).unwrap();
        active.price = Some(price.0);
        let run = Run { job, restarts: active.restarts };
        let cards = (0..active.needs.gpus as u32).collect();
        let placement =
            Placement { node: "n".into(), partition: None, gpu_type: Some(gpu_type), cards, simulated: true };
        self.report(Event::Started { run, at: self.now, placement }).await;
    }

    async fn finish(&mut self, job: JobId) {
        let Active { user, needs, price, restarts, held, .. } = self.model.active.remove(&job).unwrap();
        let elapsed_seconds = self.random.i64(0..needs.time_limit.seconds() + 60);
        self.model.raw += needs.gpus * elapsed_seconds;
        let charge = (needs.gpus * elapsed_seconds * price.unwrap() + 500) / 1000;
        self.model.charged.entry(job).or_insert((user, 0)).1 += charge;
        let state = self.random.choice([JobState::Completed, JobState::Cancelled, JobState::Requeued]).unwrap();
        if state == JobState::Requeued {
            let was = sqlx::query_scalar::<_, i64>("SELECT allocation_id FROM jobs WHERE id = ?").bind(job.0);
            let was = was.fetch_one(&mut *self.db).await.unwrap();
            let funded =
                allocations::in_force(self.db, self.project, user, self.now).await.unwrap().is_some_and(|now| {
                    let (funds, freed) = (allocations::funds(&now), if now.id == was { held - charge } else { 0 });
                    hold_of(&needs) <= funds.spendable().0 + freed
                        && needs.gpu_types.keys().all(|name| funds.allows(name))
                });
            self.model.seen.insert(if funded { "requeued" } else { "requeued without funds" });
            let held = if funded { hold_of(&needs) } else { 0 };
            self.model
                .active
                .insert(job, Active { user, needs, held, price: None, extension: None, restarts: restarts + 1 });
        }
        let outcome = Outcome { elapsed_seconds, ..Outcome::new(state, None) };
        self.report(Event::Ended { run: Run { job, restarts }, outcome }).await;
    }

    async fn extend_or_take_back(&mut self, job: JobId) {
        let active = self.model.active.get_mut(&job).unwrap();
        let more = active.extension.unwrap_or(Minutes(self.random.i64(1..400)));
        let cost = (active.needs.gpus * more.0 * 60 * active.price.unwrap() + 500) / 1000;
        if active.extension.take().is_some() {
            extension::take_back(self.db, job, more, self.now).await.unwrap();
            active.held -= cost;
            self.model.seen.insert("taken back");
        } else if extension::grant(self.db, job, more, self.now).await.is_ok() {
            (active.extension, active.held) = (Some(more), active.held + cost);
        } else {
            self.model.seen.insert("not extended");
        }
    }

    async fn refund(&mut self) {
        let Some((job, (_, charged))) = self.random.choice(&mut self.model.charged) else { return };
        let amount = self.random.bool().then(|| self.random.i64(1..*charged * 2 + 2));
        let outcome = refunds::apply(self.db, *job, amount.map(GpuSeconds), "test", &By::portal(self.now)).await;
        assert_eq!(outcome.is_ok(), *charged > 0 && amount <= Some(*charged));
        self.model.seen.insert(if outcome.is_ok() { "refunded" } else { "not refunded" });
        *charged -= if outcome.is_ok() { amount.unwrap_or(*charged) } else { 0 };
    }

    async fn step(&mut self) {
        self.now += self.random.i64(0..6 * HOUR);
        expiry::sweep(self.db, self.now).await.unwrap();
        let stopped = sqlx::query_scalar("SELECT id FROM jobs WHERE ended_at IS NULL AND stop IS NOT NULL");
        for job in stopped.fetch_all(&mut *self.db).await.unwrap() {
            self.withdraw(JobId(job)).await;
            self.model.seen.insert("expired");
        }
        match (self.random.u8(0..14), self.any(false), self.any(true)) {
            (0, Some(job), _) => self.withdraw(job).await,
            (1..=3, Some(job), _) => self.start(job).await,
            (4..=5, _, Some(job)) => self.finish(job).await,
            (6..=7, _, Some(job)) => self.extend_or_take_back(job).await,
            (8, ..) => self.refund().await,
            _ => self.submit().await,
        }
    }

    async fn compare(&mut self) {
        let Model { active, charged, raw, .. } = &self.model;
        let holds = active.values().map(|job| (job.user, job.held));
        let of_first = holds.clone().chain(charged.values().copied()).filter(|(user, _)| *user == self.users[0]);
        for (sql, expected) in [
            ("SELECT sum(held) FROM allocations", holds.map(|hold| hold.1).sum()),
            ("SELECT sum(used) FROM allocations", charged.values().map(|charge| charge.1).sum()),
            ("SELECT sum(raw) FROM allocations", *raw),
            ("SELECT total(taken) | 0 FROM shares WHERE user_id = 1", of_first.map(|amount| amount.1).sum()),
            ("SELECT total(jobs) | 0 FROM active_jobs", active.len() as i64),
        ] {
            assert_eq!(scalar(self.db, sql).await, expected, "{sql}");
        }
    }
}

#[tokio::test]
async fn the_ledger_follows_a_naive_model_and_cannot_be_rewritten() {
    for seed in 0..3 {
        let folder = tempfile::tempdir().unwrap();
        let db = Db::open(folder.path()).await.unwrap();
        totals::align(&db, ZONE).await.unwrap();
        let mut tx = db.write().await.unwrap();
        let mut world = World::new(seed, &mut tx).await;
        for _ in 0..1000 {
            world.step().await;
            world.compare().await;
        }
        assert_eq!(world.model.seen.len(), 11, "the history should reach every path: {:?}", world.model.seen);
        assert!(
            scalar(
                &mut tx,
                "SELECT count(DISTINCT job_id || ' ' || allocation_id) - count(DISTINCT job_id) FROM ledger"
            )
            .await
                > 0
        );
        let over = "SELECT count(*) FROM (SELECT 1 FROM jobs GROUP BY submission_id HAVING max(stop IS 'expiry') AND min(ended_at IS NOT NULL))";
        assert_eq!(
            scalar(&mut tx, "SELECT count(*) FROM job_mails").await,
            scalar(&mut tx, over).await,
            "one mail an array"
        );
        assert_eq!(ledger::discrepancies(&mut tx).await.unwrap(), [""; 0]);
        assert_eq!(totals::discrepancies(&mut tx).await.unwrap(), [""; 0]);
        for sql in
            ["UPDATE ledger SET amount = 0", "DELETE FROM ledger", "UPDATE audit SET actor = ''", "DELETE FROM audit"]
        {
            assert!(sqlx::query(sql).execute(&mut *tx).await.unwrap_err().to_string().contains("append-only"));
        }
        tx.commit().await.unwrap();

        totals::align(&db, Tz::Asia__Tokyo).await.unwrap();
        let mut tx = db.write().await.unwrap();
        let days = "SELECT sum(charged) FROM usage_blocks WHERE detail = 2 AND span > 0";
        assert_eq!(scalar(&mut tx, days).await, scalar(&mut tx, "SELECT sum(used) FROM allocations").await);
        assert_eq!(totals::discrepancies(&mut tx).await.unwrap(), [""; 0]);
        let damage = "UPDATE allocations SET used = used + 1 WHERE id = 1; UPDATE shares SET taken = taken + 1 WHERE user_id = 1 AND allocation_id = (SELECT min(allocation_id) FROM shares WHERE user_id = 1);
            UPDATE attempts SET ended_at = ended_at + 86400
            WHERE id = (SELECT min(id) FROM attempts WHERE ended_at IS NOT NULL)";
        sqlx::raw_sql(damage).execute(&mut *tx).await.unwrap();
        assert_eq!(ledger::discrepancies(&mut tx).await.unwrap().len(), 3);
        assert!(totals::discrepancies(&mut tx).await.unwrap().len() >= 2, "the days that it now spans differ");
    }
}
