//! Crashes, reboots, and a clock that is set.

use std::collections::BTreeMap;
use std::time::Duration;

use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Api, Portal, Setup, kill_supervisor, marker, sleepers, until};

/// Submits, cancels and requeues until the portal is gone. Returns each acknowledged job with its exit code.
async fn load(api: &Api, mut random: fastrand::Rng) -> Vec<(i64, u8)> {
    let mut acknowledged = Vec::new();
    loop {
        let (code, pause) = (random.u8(0..3), random.choice(["0", "0", "0.05", "0.3"]).unwrap());
        let command = format!("echo $SLURM_JOB_ID ${{SLURM_RESTART_COUNT:-0}} >> ~/runs; sleep {pause}; exit {code}");
        let call =
            async |path: &str, body| api.request(Method::POST, path).json(&body).send().await?.json::<Value>().await;
        let Ok(job) = call("/jobs", json!({ "time_limit": "1", "command": command })).await else {
            return acknowledged;
        };
        let id = job["id"].as_i64().unwrap_or_else(|| panic!("{job}"));
        acknowledged.push((id, code));
        tokio::time::sleep(Duration::from_millis(random.u64(0..150))).await;
        if let Some(order) = ["cancel", "requeue"].get(random.usize(0..8)) {
            let _ = call(&format!("/jobs/{id}/{order}"), Value::Null).await;
        }
    }
}

/// `scripts/bench crash` runs this with 200 kills.
#[tokio::test]
async fn kills_under_load_lose_no_job_and_run_none_twice() {
    let setting = |name, usual| std::env::var(name).map_or(usual, |value| value.parse().unwrap());
    let (kills, mut random) = (setting("KILLS", 12), fastrand::Rng::with_seed(setting("SEED", 5)));
    let site =
        "[gpus.g]\n[[nodes]]\nnames = 'n'\ncpus = 8\nmemory = '8G'\ngpus = { g = 8 }\n[executor]\ngrace_seconds = 1";
    let (mut portal, _) = Portal::with_admin(Setup::with_site(site)).await;
    let (token, mut acknowledged) = (portal.api("admin").token, BTreeMap::new());
    for _ in 0..kills {
        let api = Api::new(&portal.url, token.clone());
        let clients = futures_util::future::join_all((0..4).map(|_| load(&api, random.fork())));
        let kill = async {
            tokio::time::sleep(Duration::from_millis(random.u64(0..700))).await;
            portal.stop(Signal::KILL);
        };
        for (job, code) in tokio::join!(clients, kill).0.concat() {
            assert_eq!(acknowledged.insert(job, code), None, "the id {job} was given twice");
        }
        portal.resume().await;
    }
    let api = portal.api("admin");
    until("all have ended", async || (api.get("/jobs?state=active").await["items"] == json!([])).then_some(())).await;

    let mut runs = BTreeMap::<i64, Vec<u64>>::new();
    for line in std::fs::read_to_string(portal.data().join("homes/1/runs")).unwrap().lines() {
        let (job, attempt) = line.split_once(' ').unwrap();
        runs.entry(job.parse().unwrap()).or_default().push(attempt.parse().unwrap());
    }
    assert!(runs.values().all(|attempts| attempts.is_sorted_by(|a, b| a < b)), "an attempt ran twice: {runs:?}");
    let (mut cancelled, mut requeued) = (0, 0);
    for (id, code) in &acknowledged {
        let job = api.job(*id).await;
        let last = runs.get(id).and_then(|attempts| attempts.last()).copied();
        requeued += job["restarts"].as_u64().unwrap();
        if job["reason"] == "Cancelled by admin." {
            assert!(last <= job["restarts"].as_u64(), "{job}");
            cancelled += 1;
        } else {
            assert!(job["exit_code"] == *code && last == job["restarts"].as_u64(), "{last:?} {job}");
        }
    }
    assert!(acknowledged.len() as u64 > kills);
    assert_eq!(api.balance("starter").await[1], 0);
    let verdict = portal.admin_says(&["verify"]);
    println!(
        "  {kills} kills; {} jobs acknowledged, {cancelled} cancelled, {requeued} requeues. {verdict}",
        acknowledged.len()
    );
}

#[tokio::test]
async fn after_a_reboot_jobs_end_as_node_fail_unless_they_asked_for_a_requeue() {
    let (mut portal, _) = Portal::with_admin(Setup::default()).await;
    let (api, sleep) = (portal.api("admin"), marker());
    let script = format!("[ $SLURM_RESTART_COUNT ] && exit; touch /tmp/left; sleep 3; exec sleep {sleep}");
    let (plain, again) = (api.batch("-G 1", &script).await, api.batch("-G 1 --requeue", &script).await);
    let scripts = until("both sleep", async || Some(sleepers(&sleep)).filter(|both| both.len() == 2)).await;
    portal.stop(Signal::KILL);
    scripts.into_iter().for_each(kill_supervisor);
    until("the jobs die with them", async || sleepers(&sleep).is_empty().then_some(())).await;
    tokio::time::sleep(Duration::from_secs(8)).await;
    portal.resume().await;

    let api = portal.api("admin");
    api.ends_as(plain, "NODE_FAIL").await;
    assert!((2..8).contains(&api.job(plain).await["gpu_seconds"].as_i64().unwrap()), "the time while down is free");
    api.ends_as(again, "COMPLETED").await;
    assert_eq!(api.job(again).await["attempts"][1]["state"], "NODE_FAIL");
    assert_eq!(
        (api.balance("starter").await[1], std::fs::read_dir(portal.data().join("scratch")).unwrap().count()),
        (0, 0)
    );
}

pub async fn a_passing_fault_of_the_machine_fails_no_job() {
    let mounts =
        "mount -t tmpfs none /mnt; cp \"$(command -v bwrap)\" /mnt; mount --bind /mnt/bwrap \"$(command -v bwrap)\"";
    let (portal, _) = Portal::with_admin(Setup { mounts: mounts.into(), ..Setup::default() }).await;
    let api = portal.api("admin");
    let first = api.batch("-G 1 -a 0-9 --hold --no-requeue", "true").await;
    portal.shell("chmod a-x /mnt/bwrap");
    api.order(first, "release?array=true").await;
    api.says(first + 9, "until an admin mends").await;
    portal.shell("chmod a+x /mnt/bwrap");
    for job in first..first + 10 {
        api.ends_as(job, "COMPLETED").await;
    }
    portal.admin_says(&["verify"]);
}

pub async fn setting_the_clock_changes_no_charge() {
    let mounts = "mount -t tmpfs none /mnt; echo +0 > /mnt/offset
        export LD_PRELOAD=$(echo /usr/lib/*/faketime/libfaketimeMT.so.1) FAKETIME_TIMESTAMP_FILE=/mnt/offset
        export FAKETIME_NO_CACHE=1 FAKETIME_DONT_FAKE_MONOTONIC=1 FAKETIME_DISABLE_SHM=1";
    let (portal, _) = Portal::with_admin(Setup { mounts: mounts.into(), ..Setup::default() }).await;
    let api = portal.api("admin");
    let mut submitted = Vec::new();
    for offset in ["+5d", "+2d", "+0"] {
        let job = api.keep_running("echo ready; sleep 3").await;
        portal.shell(&format!("echo {offset} > /mnt/new; mv /mnt/new /mnt/offset"));
        let job = api.ended(job).await;
        assert!(job["state"] == "COMPLETED" && (3..8).contains(&job["charged_gpu_seconds"].as_i64().unwrap()), "{job}");
        submitted.push(crate::support::time(&job["submitted_at"]));
    }
    assert!(submitted.iter().map(|at| (at - submitted[0]) / 86_400).eq([0, 5, 2]), "the portal's clock did not move");
    portal.admin_says(&["verify"]);
}
