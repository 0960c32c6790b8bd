//! Reports and the job search, against naive sums and filters over an invented history.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{Days, NaiveDate};
use chrono_tz::Tz;
use fastrand::Rng;
use frontend::Form;
use frontend::data::{Amounts, Grain};
use scheduler_bridge::site::Site;
use scheduler_bridge::slurm::export::Record;
use scheduler_bridge::slurm::{Ended, Key, Sighting, Tres};
use serde_json::Value;

use super::export::Table;
use super::totals;
use crate::accounts::{Actor, imported};
use crate::clock::{self, DAY, HOUR};
use crate::db::Db;
use crate::history::Import;
use crate::jobs::search::Search;
use crate::projects::ledger;
use crate::spreadsheet::{Format, Sheet};

/// 20 February 2026. In the next 60 days, each zone below changes its clocks: one at midnight, and one by half an hour.
const START: i64 = 1_771_545_600;
const NOW: i64 = START + 60 * DAY;
const ZONES: [Tz; 3] = [Tz::Europe__Paris, Tz::America__Santiago, Tz::Australia__Lord_Howe];
const DIMENSIONS: [(&str, &[&str]); 5] = [
    ("project", &["p0", "p1", "p2"]),
    ("user", &["slurm:u0", "slurm:u1", "slurm:u2", "slurm:u3"]),
    ("gpu_type", &["dear", "cheap", "(none)"]),
    ("partition", &["long", "short"]),
    ("qos", &["high", "(none)"]),
];

struct Job {
    /// By `DIMENSIONS`.
    names: [&'static str; 5],
    name: String,
    state: &'static str,
    gpus: i64,
    submitted: i64,
    /// Each but the last was requeued. One that runs ends now.
    runs: Vec<(i64, i64)>,
    ended: i64,
}

fn invent(random: &mut Rng) -> Job {
    let names = DIMENSIONS.map(|(_, names)| *random.choice(names).unwrap());
    // Half are on the hour, and so often on a day's edge.
    let (grain, longest) = (random.choice([1, HOUR]).unwrap(), random.choice([HOUR, DAY, 5 * DAY]).unwrap());
    let submitted = START + random.i64(0..40 * DAY) / grain * grain;
    let (mut ended, mut runs) = (submitted, Vec::new());
    for _ in 0..random.choice([0, 1, 1, 1, 2, 3]).unwrap() {
        let start = ended + grain * (1 + random.i64(0..DAY) / grain);
        ended = start + grain * (1 + random.i64(0..longest) / grain);
        runs.push((start, ended));
    }
    let state = if runs.is_empty() { "CANCELLED" } else { random.choice(["COMPLETED", "TIMEOUT", "FAILED"]).unwrap() };
    let name = format!("{}{}", random.choice(["Train", "trap", "é"]).unwrap(), random.u8(..20));
    Job { names, name, state, gpus: if names[2] == "(none)" { 0 } else { random.i64(1..9) }, submitted, runs, ended }
}

fn records(id: i64, job: &Job) -> Vec<Record> {
    let [account, user, gpu_type, partition, qos] =
        job.names.map(|name| name.replace("(none)", "").replace("slurm:", ""));
    let tres = Tres::read(&format!("cpu=3,gres/gpu:{gpu_type}={}", job.gpus));
    let seen = Sighting {
        key: Key { id, task: None },
        raw_id: id,
        name: job.name.clone(),
        account,
        user,
        partition,
        qos,
        tres,
        ..Sighting::default()
    };
    let record = |index: usize| {
        let (run, submitted_at) =
            (job.runs.get(index), index.checked_sub(1).map_or(job.submitted, |before| job.runs[before].1));
        let state = if index + 1 < job.runs.len() { "REQUEUED" } else { job.state }.into();
        let (ended_at, elapsed_seconds) = run.map_or((job.ended, 0), |run| (run.1, run.1 - run.0));
        let job = Sighting { state, submitted_at, started_at: run.map(|run| run.0), ..seen.clone() };
        Record {
            row: Ended { job, ended_at, elapsed_seconds, ..Ended::default() },
            has_raw_id: true,
            has_exit_code: false,
            unsure: false,
        }
    };
    (0..job.runs.len().max(1)).map(record).collect()
}

struct Question {
    filters: Vec<(usize, &'static str)>,
    days: [NaiveDate; 2],
}

impl Question {
    fn new(random: &mut Rng) -> Self {
        let filters = (0..5).filter_map(|at| (random.u8(..5) == 0).then_some((at, *random.choice(DIMENSIONS[at].1)?)));
        let (filters, from) = (filters.collect(), clock::day_of(START - 25 * DAY + random.i64(0..80 * DAY), Tz::UTC));
        let longest = random.choice([3, 90]).unwrap();
        Self { filters, days: [from, from + Days::new(random.u64(0..longest))] }
    }

    fn form(&self, more: Vec<(&str, String)>) -> Form {
        let filters = self.filters.iter().map(|(at, name)| (DIMENSIONS[*at].0, name.to_uppercase()));
        Form::of(filters.chain([("from", self.days[0].to_string()), ("to", self.days[1].to_string())]).chain(more))
    }

    fn admits(&self, job: &Job) -> bool {
        self.filters.iter().all(|(at, name)| job.names[*at] == *name)
    }

    /// Quarter-hour by quarter-hour, since no zone's day begins at another moment.
    fn naive(&self, jobs: &[Job], by: &[usize], per: Option<Grain>, zone: Tz) -> BTreeMap<Vec<String>, Amounts> {
        let mut sums = BTreeMap::<_, Amounts>::new();
        for (job, (index, &(start, end))) in jobs
            .iter()
            .filter(|job| self.admits(job))
            .flat_map(|job| std::iter::repeat(job).zip(job.runs.iter().enumerate()))
        {
            let charged = (job.gpus * (end - start) * if job.names[2] == "dear" { 2500 } else { 333 } + 500) / 1000;
            let (up_to, failed) = (
                |at: i64| charged * (at - start) / (end - start),
                index + 1 == job.runs.len() && ["TIMEOUT", "FAILED"].contains(&job.state),
            );
            let mut days = BTreeMap::<_, Amounts>::new();
            for (from, until) in
                (start / 900..=(end - 1) / 900).map(|quarter| (start.max(quarter * 900), end.min(quarter * 900 + 900)))
            {
                let (sum, first) =
                    (days.entry(clock::day_of(from, zone)).or_default(), i64::from(index == 0 && from == start));
                sum.gpu_seconds += job.gpus * (until - from);
                sum.charged_gpu_seconds += up_to(until) - up_to(from);
                sum.cpu_seconds += 3 * (until - from);
                (sum.jobs, sum.wait_seconds) = (sum.jobs + first, sum.wait_seconds + first * (start - job.submitted));
                [sum.failed_gpu_seconds, sum.lost_gpu_seconds] = [i64::from(failed) * sum.gpu_seconds; 2];
            }
            for (day, amounts) in days.range(self.days[0]..=self.days[1]) {
                let period = per.map(|per| {
                    per.around(*day).from.format(if per == Grain::Month { "%Y-%m" } else { "%F" }).to_string()
                });
                sums.entry(by.iter().map(|at| job.names[*at].into()).chain(period).collect())
                    .or_default()
                    .add(amounts, 1);
            }
        }
        sums
    }
}

async fn compare_reports(db: &Db, site: &Site, jobs: &[Job], random: &mut Rng) {
    let mut rows_seen = 0;
    for round in 0..40 {
        let (question, zone) = (Question::new(random), if round % 10 == 0 { Tz::Asia__Kathmandu } else { site.zone() });
        let per = random.choice([None, Some(Grain::Day), Some(Grain::Week), Some(Grain::Month)]).unwrap();
        let by = Vec::from_iter((0..5).filter(|at| random.u8(..3) == 0 || (per.is_none() && *at == 1)));
        let columns = Vec::from_iter(by.iter().map(|at| DIMENSIONS[*at].0).chain(per.map(Grain::key)));
        let form = question.form(vec![("by", columns.join(","))]);
        let table = Table::read(db, &Actor::operator(), &form, zone, NOW).await.unwrap();
        let ((mut sheet, mut pieces), mut text) =
            (Sheet::new(Format::Json, table.headings(), &db.folder).unwrap(), Vec::new());
        let write = async {
            let outcome = table.write(db, site, &mut sheet, NOW).await;
            sheet.finish(outcome).await;
        };
        tokio::join!(write, async {
            while let Some(piece) = pieces.recv().await {
                text.extend(piece.unwrap());
            }
        });
        let rows = serde_json::from_slice::<Value>(&text).unwrap()["rows"].as_array().unwrap().clone();
        let row = |row: Value| {
            (
                Vec::from_iter(columns.iter().map(|column| row[column].as_str().unwrap().to_owned())),
                serde_json::from_value(row).unwrap(),
            )
        };
        let rows: Vec<(_, Amounts)> = rows.into_iter().map(row).collect();
        assert_eq!(rows, Vec::from_iter(question.naive(jobs, &by, per, zone)), "{zone} {form:?}");
        rows_seen += rows.len();
    }
    assert!(rows_seen > 200);
}

async fn compare_searches(db: &Db, zone: Tz, jobs: &[Job], random: &mut Rng) {
    let mut found = 0;
    for _ in 0..40 {
        let (question, start) = (Question::new(random), random.choice(["", "", "t", "TRAIN1", "é", "x"]).unwrap());
        let (state, states) = random
            .choice([
                ("", ""),
                ("", ""),
                ("failed", "FAILED TIMEOUT"),
                ("active", "RUNNING"),
                ("completed", "COMPLETED"),
                ("any_run_failed", "FAILED TIMEOUT"),
                ("cancelled", "CANCELLED"),
            ])
            .unwrap();
        let form = question.form(vec![("name", start.into()), ("state", state.into()), ("everyone", "true".into())]);
        let (from, until) = (clock::start_of(question.days[0], zone), clock::end_of(question.days[1], zone));
        let wanted = (1..).zip(jobs).filter(|(_, job)| {
            let (began, partition) = (
                job.runs.first().map_or(job.submitted, |run| run.0),
                question.filters.iter().any(|filter| filter.0 == 3),
            );
            question.admits(job)
                && (states.is_empty() || states.contains(job.state))
                && job.name.to_lowercase().starts_with(&start.to_lowercase())
                && began < until
                && (job.ended > from || began >= from || job.state == "RUNNING")
                && !(partition && job.runs.is_empty())
        });
        let mut reader = db.read().await.unwrap();
        let (mut search, mut ids) =
            (Search::read(&mut reader, &Actor::operator(), &form, zone).await.unwrap(), Vec::new());
        loop {
            let page = search.page(&mut reader, 7).await.unwrap();
            for job in page.items {
                ids.push(
                    sqlx::query_scalar::<_, i64>("SELECT slurm_id FROM jobs WHERE id = ?")
                        .bind(job.0)
                        .fetch_one(&mut *reader)
                        .await
                        .unwrap(),
                );
            }
            let Some(next) = page.next else { break };
            search.after = next.parse().unwrap();
        }
        assert!(ids.is_sorted_by_key(|id| -(jobs[*id as usize - 1].submitted / 900)), "{form:?}");
        found += ids.len();
        ids.sort_unstable();
        assert_eq!(ids, Vec::from_iter(wanted.map(|(id, _)| id)), "{form:?}");
    }
    assert!(found > 100);
}

#[tokio::test]
async fn every_report_and_search_equals_a_naive_one_across_month_ends_and_clock_changes() {
    for (seed, zone) in (0..).zip(ZONES) {
        let site = format!("timezone = '{zone}'\n[gpus.dear]\nprice = 2.5\n[gpus.cheap]\nprice = 0.333");
        let (folder, site, random) =
            (tempfile::tempdir().unwrap(), toml::from_str::<Site>(&site).unwrap(), &mut Rng::with_seed(seed));
        let (db, mut jobs) =
            (&Db::open(folder.path()).await.unwrap(), Vec::from_iter((0..200).map(|_| invent(random))));
        totals::align(db, zone).await.unwrap();
        let running = BTreeSet::from_iter((1..=20).filter(|id| jobs[*id - 1].runs.len() == 1));
        running
            .iter()
            .for_each(|id| (jobs[*id - 1].state, jobs[*id - 1].runs[0].1, jobs[*id - 1].ended) = ("RUNNING", NOW, NOW));
        let mut all = Vec::from_iter((1..).zip(&jobs).flat_map(|(id, job)| records(id, job)));
        all.sort_by_key(|record| record.row.job.submitted_at);

        // The first jobs are made to run on, and the use of u3 comes from another user.
        let mut import = Import::begin(db, &Actor::operator(), &site, NOW).await.unwrap();
        let (open, mut ended) = all.into_iter().partition::<Vec<_>, _>(|record| record.row.job.state == "RUNNING");
        import.add(&open).await.unwrap();
        let mut tx = db.write().await.unwrap();
        let reopen =
            "UPDATE attempts SET ended_at = NULL, state = NULL, gpu_seconds = NULL, charged = NULL, waited = NULL;
            UPDATE jobs SET ended_at = NULL, state = 'RUNNING'; DELETE FROM usage_pending";
        sqlx::raw_sql(reopen).execute(&mut *tx).await.unwrap();
        tx.commit().await.unwrap();
        let (late, again) = (ended.split_off(ended.len() * 3 / 4), ended.clone());
        let renamed = |record: &Record| (record.row.job.user == "u3").then(|| "other".to_owned());
        ended
            .iter_mut()
            .for_each(|record| record.row.job.user = renamed(record).unwrap_or(record.row.job.user.clone()));
        import.add(&ended).await.unwrap();
        totals::catch_up(db).await.unwrap();
        let mut tx = db.write().await.unwrap();
        let heir = imported::holder(&mut tx, "u3", NOW).await.unwrap();
        imported::merge(&mut tx, Some("other"), heir).await.unwrap();
        tx.commit().await.unwrap();
        import.add(&[again, late].concat()).await.unwrap();

        // With rows still pending, then with all in the blocks, and then rebuilt.
        for stage in 0..3 {
            compare_reports(db, &site, &jobs, random).await;
            compare_searches(db, zone, &jobs, random).await;
            let mut reader = db.read().await.unwrap();
            assert_eq!(
                [ledger::discrepancies(&mut reader).await.unwrap(), totals::discrepancies(&mut reader).await.unwrap()]
                    .concat(),
                [""; 0]
            );
            if stage == 0 { totals::catch_up(db).await } else { totals::rebuild(db, zone).await }.unwrap();
        }
    }
}
