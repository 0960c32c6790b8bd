//! What decides when a job starts: holds, requeues, dependencies, limits and outages.

use serde_json::{Value, json};

use crate::support::{Portal, Setup, assert_has, now, time, until};

const HOUR: i64 = 3600;

#[tokio::test]
async fn a_held_job_waits_for_whoever_held_it() {
    let (portal, admin) = Portal::with_admin(Setup::default()).await;
    let member = portal.member(&admin, "member", "starter").await;
    let (api, boss) = (portal.api("member"), portal.api("admin"));
    let busy = api.batch("-G 2", "sleep 600").await;
    let (own, other) = (api.batch("-G 1 --hold", "true").await, api.batch("-G 1 -a 0-1", "true").await);
    api.says(other, "Waiting for GPUs").await;
    assert_eq!(boss.order(other, "hold?array=true").await["hold"], "admin");
    assert_has(&api.refusal(&format!("/jobs/{other}/release"), Value::Null).await, "only an admin");
    assert_has(&api.refusal(&format!("/jobs/{busy}/hold"), Value::Null).await, "Only a job that waits");
    api.cancel(busy).await;
    api.run("true").await;
    assert_eq!(api.get("/queue").await["waiting_count"], 3, "a later job has come and gone");

    member.submit(&format!("/jobs/{own}"), "/release", &[]).await.ok();
    boss.order(other, "release?array=true").await;
    for job in own..=other + 1 {
        api.ends_as(job, "COMPLETED").await;
    }
    assert_has(&boss.get("/audit").await.to_string(), "job.held");
}

#[tokio::test]
async fn a_requeued_job_is_charged_for_each_attempt_and_waits_for_funds() {
    let (portal, admin) = Portal::with_admin(Setup::default()).await;
    admin.create_project("small", "1").await.ok();
    let member = portal.member(&admin, "member", "small").await;
    let api = portal.api("member");
    let script = "echo attempt ${SLURM_RESTART_COUNT:-0}
        case $SLURM_RESTART_COUNT in '') sleep 600;; 1) scontrol requeue $SLURM_JOB_ID; sleep 600;; esac";
    let job = api.batch("-G 1 -t 60", script).await;
    api.prints(job, "attempt 0").await;
    member.submit(&format!("/jobs/{job}"), "/requeue", &[]).await.ok();
    let waiting = api.says(job, "GPU-hours for another attempt").await;
    assert_eq!(api.balance("small").await[..2], [waiting["charged_gpu_seconds"].as_i64().unwrap(), 0]);
    admin.submit("/projects/small/allocations", "/top-up", &[("extra", "1")]).await.ok();

    assert_eq!(
        api.ends_as(job, "COMPLETED").await,
        "attempt 0\n*** JOB 1 CANCELLED ***\nattempt 1\n*** JOB 1 CANCELLED DUE TO JOB REQUEUE ***\nattempt 2\n"
    );
    let ended = api.job(job).await;
    let attempts = ended["attempts"].as_array().unwrap();
    assert!(attempts.iter().map(|attempt| &attempt["state"]).eq(["COMPLETED", "REQUEUED", "REQUEUED"]));
    let charged: i64 = attempts.iter().map(|attempt| attempt["charged_gpu_seconds"].as_i64().unwrap()).sum();
    assert!(charged >= 3 && ended["charged_gpu_seconds"] == charged, "{ended}");
    assert_eq!(api.balance("small").await[..2], [charged, 0]);
    portal.admin_says(&["verify"]);

    let once = api.batch("-G 1 -t 5 --no-requeue", "scontrol requeue $SLURM_JOB_ID; echo ready; sleep 600").await;
    api.prints(once, "--no-requeue\nready").await;
    assert_has(&api.refusal(&format!("/jobs/{once}/requeue"), Value::Null).await, "--no-requeue");
}

#[tokio::test]
async fn every_waiting_job_has_a_reason_and_an_estimate_which_the_form_shows_too() {
    let (portal, admin) = Portal::with_admin(Setup::with_site("[limits]\nrunning_jobs_per_user = 1")).await;
    portal.member(&admin, "member", "starter").await;
    let (api, member, began) = (portal.api("admin"), portal.api("member"), now());
    let running = api.keep_running("echo ready; sleep 600").await;
    let capped = api.batch("-G 1 -t 120", "true").await;
    let dependent = api.batch(&format!("-G 1 -t 60 -d afterok:{capped}"), "true").await;
    let cases = [
        (capped, "may have 1 running", 1),
        (dependent, &format!("depends on job {capped}")[..], 3),
        (api.batch(&format!("-G 1 -d afterany:{dependent}"), "true").await, "depends on job", 4),
        (api.batch("-G 1 --begin=now+5hours", "true").await, "start time has not come", 5),
        (api.batch(&format!("-G 1 -d after:{running}+360"), "true").await, "start time has not come", 6),
    ];
    for (job, reason, hours) in cases {
        let start = time(&api.says(job, reason).await["estimated_start"]);
        assert!((0..120).contains(&(start - began - hours * HOUR)), "job {job} starts in {} s", start - began);
    }
    let check = async |gpus| member.post("/jobs/check", json!({ "gpus": gpus, "command": "true" })).await.1;
    assert_eq!(check(1).await["wait_reason"], Value::Null);
    assert!((0..120).contains(&(time(&check(2).await["estimated_start"]) - began - HOUR)));
    assert_has(&admin.get("/jobs/new?command=true").await.text(), "A user may have 1 running");

    // The member has used nothing, and so goes first.
    let first = member.batch("-G 2", "true").await;
    member.says(first, "Waiting for GPUs").await;
    let queue = member.get("/queue").await;
    let order: Vec<_> = queue["waiting"]["items"].as_array().unwrap().iter().map(|job| &job["id"]).collect();
    assert_eq!(json!(order), json!([first, 2, 3, 4, 5, 6]));
}

#[tokio::test]
async fn each_task_of_aftercorr_follows_its_own_twin() {
    let (portal, _) = Portal::with_admin(Setup::default()).await;
    let api = portal.api("admin");
    let first = api.batch("-G 1 -a 0-2 --hold", "exit $((SLURM_ARRAY_TASK_ID == 1))").await;
    let second = api.batch(&format!("-G 1 -a 0-3 -d aftercorr:{first}"), "true").await;
    api.order(first, "release").await;
    api.order(first + 1, "release").await;
    api.ends_as(second, "COMPLETED").await;
    api.says(second + 1, "job 1_1 did not succeed").await;
    api.says(second + 2, "depends on job 1").await;
    api.order(first + 2, "release").await;
    api.ends_as(second + 2, "COMPLETED").await;
    api.says(second + 3, "job 1 did not succeed").await;
}

#[tokio::test]
async fn drains_and_maintenance_keep_jobs_off_and_outlast_a_restart() {
    let (mut portal, admin) = Portal::with_admin(Setup::default()).await;
    let page = admin.submit("/admin/machine", "/outages", &[("gpu", "0"), ("reason", "Noisy fan")]).await.ok();
    assert_has(&page.text(), "Noisy fan");
    let at = |seconds| chrono::DateTime::from_timestamp(now() + seconds, 0).unwrap().to_rfc3339();
    let window = json!({ "from": at(HOUR), "until": at(2 * HOUR), "reason": "New driver" });
    let (status, booked) = portal.api("admin").post("/machine/outages", window.clone()).await;
    assert_eq!((status, portal.api("admin").post("/machine/outages", window).await.1), (201, booked.clone()));
    portal.stop(rustix::process::Signal::KILL);
    portal.resume().await;

    let api = portal.api("admin");
    let (both, long) = (api.batch("-G 2 -t 5", "true").await, api.batch("-G 1 -t 60", "true").await);
    let short = api.batch("-G 1 -t 5", "echo $CUDA_VISIBLE_DEVICES").await;
    assert_eq!(api.ends_as(short, "COMPLETED").await, "1\n");
    assert_eq!(api.says(both, "out of service (Noisy fan)").await["estimated_start"], Value::Null);
    assert_eq!(api.says(long, "maintenance (New driver)").await["estimated_start"], booked["until"]);
    let later = api.batch("-G 1 -t 5 --begin=now+90minutes", "true").await;
    assert_eq!(api.job(later).await["estimated_start"], booked["until"]);
    assert_has(&api.refusal("/machine/outages", json!({ "gpu": 0, "reason": "Again" })).await, "drained already");
    assert_eq!(api.get("/cluster").await["gpu_types"][0]["free"], 1);
    for outage in [1, 2] {
        api.decide(&format!("/machine/outages/{outage}"), "end", Value::Null).await;
    }
    api.ends_as(both, "COMPLETED").await;
    api.ends_as(long, "COMPLETED").await;

    api.post("/machine/outages", json!({ "from": at(0), "until": at(4), "reason": "Reboot" })).await;
    let after = api.batch("-G 1", "true").await;
    api.says(after, "under maintenance").await;
    api.ends_as(after, "COMPLETED").await;
    until("the window is gone", async || (api.get("/machine").await["outages"] == json!([])).then_some(())).await;
    for (outage, cause) in [
        (json!({ "gpu": 2, "reason": "a" }), "It has 2 GPUs"),
        (json!({ "node": "other", "reason": "a" }), "no node"),
        (json!({ "from": at(9), "until": at(5), "reason": "a" }), "end after it begins"),
        (json!({ "from": "tomorrow", "until": at(5), "reason": "a" }), "Give a date and a time"),
        (json!({}), "Fill this in"),
    ] {
        assert_has(&api.refusal("/machine/outages", outage).await, cause);
    }
}
