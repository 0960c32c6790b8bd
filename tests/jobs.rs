//! Jobs on the embedded executor, and what they are charged.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Portal, Setup, assert_has, kill_supervisor, marker, sleepers, until};

/// Children that leave the process group, lose their parent, and ignore TERM.
fn stubborn_tree(sleep: &str) -> String {
    format!(
        "setsid sleep {sleep} &\n(sleep {sleep} &)\n(trap '' TERM; exec sleep {sleep}) &\n\
         trap 'echo warned' TERM; echo ready; while true; do sleep 0.1; done"
    )
}

const SHORT_GRACE: &str = "[executor]\ngrace_seconds = 5";

fn seconds(job: &Value) -> i64 {
    job["gpu_seconds"].as_i64().unwrap() / job["gpus"].as_i64().unwrap()
}

#[tokio::test]
async fn each_job_has_its_own_gpu_and_the_next_waits_for_one() {
    let (portal, _) = Portal::with_admin(Setup::default()).await;
    let (api, command) = (portal.api("admin"), "echo $CUDA_VISIBLE_DEVICES ready; sleep 600");
    let (first, second) = (api.keep_running(command).await, api.keep_running(command).await);
    assert_eq!([api.log(first).await, api.log(second).await], ["0 ready\n", "1 ready\n"]);
    let (dropped, third) = (
        api.submit(json!({ "command": "true" })).await,
        api.submit(json!({ "command": "echo $CUDA_VISIBLE_DEVICES" })).await,
    );
    until("it is told why", async || (api.job(third).await["reason"] == "Waiting for GPUs to come free").then_some(()))
        .await;
    assert_eq!(api.get("/cluster").await["gpu_types"][0]["free"], 0);
    assert_eq!(api.get("/queue").await["waiting_count"], 2);
    assert_eq!(api.balance("starter").await, [0, 4 * 3600, 996 * 3600]);

    api.cancel(dropped).await;
    let dropped = api.ended(dropped).await;
    assert_eq!(
        (&dropped["state"], &dropped["started_at"], &dropped["charged_gpu_seconds"]),
        (&json!("CANCELLED"), &Value::Null, &Value::Null)
    );
    api.cancel(second).await;
    assert_eq!(api.ended(third).await["simulated"], true);
    assert_eq!(api.log(third).await, "1\n");
    assert_eq!(api.balance("starter").await[1], 3600);
}

#[tokio::test]
async fn cancel_warns_and_then_ends_the_whole_tree() {
    let (portal, _) = Portal::with_admin(Setup::with_site(SHORT_GRACE)).await;
    let (api, sleep) = (portal.api("admin"), marker());
    let job = api.keep_running(&stubborn_tree(&sleep)).await;
    until("all three sleep", async || (sleepers(&sleep).len() == 3).then_some(())).await;
    api.cancel(job).await;
    assert_eq!(api.ended(job).await["state"], "CANCELLED");
    assert_eq!(sleepers(&sleep), [0; 0]);
    assert_has(&api.log(job).await, "warned");

    api.run(&format!("setsid sleep {sleep} & sleep 0.2")).await;
    assert_eq!(sleepers(&sleep), [0; 0], "nothing outlives a script that ends by itself");
}

#[tokio::test]
async fn a_time_limit_ends_the_whole_tree_even_while_the_portal_is_down() {
    let (mut portal, _) = Portal::with_admin(Setup::with_site(SHORT_GRACE)).await;
    let sleep = marker();
    let job =
        portal.api("admin").submit(json!({ "time_limit": "1", "gpus": 2, "command": stubborn_tree(&sleep) })).await;
    until("all three sleep", async || (sleepers(&sleep).len() == 3).then_some(())).await;
    portal.stop(Signal::KILL);
    until("the limit ends them", async || sleepers(&sleep).is_empty().then_some(())).await;
    portal.resume().await;
    let job = portal.api("admin").ended(job).await;
    assert_eq!(job["state"], "TIMEOUT");
    assert!((65..75).contains(&seconds(&job)), "the limit and the grace period: {job}");
    assert_eq!(portal.api("admin").balance("starter").await[..2], [2 * seconds(&job), 0]);
}

#[tokio::test]
async fn jobs_outlive_a_crash_and_none_runs_twice() {
    let (mut portal, _) = Portal::with_admin(Setup::default()).await;
    let (api, sleep) = (portal.api("admin"), marker());
    let finishing =
        api.keep_running("echo once >> ~/runs; echo ready; until [ -e ~/go ]; do sleep 0.1; done; exit 3").await;
    let lasting = api.keep_running(&format!("echo ready; sleep {sleep}")).await;
    let waiting = api.submit(json!({ "gpus": 2, "command": "cat ~/runs" })).await;
    portal.stop(Signal::KILL);
    std::fs::write(portal.data().join("homes/1/go"), "").unwrap();
    let record = portal.data().join(format!("spool/{finishing}.record"));
    until("the first ends unseen", async || std::fs::read_to_string(&record).ok()?.contains("FAILED").then_some(()))
        .await;

    portal.resume().await;
    let api = portal.api("admin");
    assert_eq!(api.ended(finishing).await["exit_code"], 3);
    assert_eq!(
        (api.job(lasting).await["state"].clone(), api.job(waiting).await["state"].clone()),
        (json!("RUNNING"), json!("PENDING"))
    );
    api.cancel(lasting).await;
    assert_eq!(api.ended(waiting).await["state"], "COMPLETED");
    assert_eq!((api.log(waiting).await.as_str(), sleepers(&sleep).len()), ("once\n", 0));
    portal.admin_says(&["verify"]);
    until("the spool is cleared", async || {
        (std::fs::read_dir(portal.data().join("spool")).ok()?.count() == 0).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_job_dies_with_its_supervisor() {
    let (portal, _) = Portal::with_admin(Setup::default()).await;
    let (api, sleep) = (portal.api("admin"), marker());
    let job = api.keep_running(&format!("echo ready; exec sleep {sleep}")).await;
    kill_supervisor(until("it sleeps", async || sleepers(&sleep).pop()).await);
    assert_eq!(api.ended(job).await["state"], "NODE_FAIL");
    until("its processes are gone", async || sleepers(&sleep).is_empty().then_some(())).await;
    assert_eq!(api.balance("starter").await[1], 0);
}

#[tokio::test]
async fn an_untyped_job_holds_at_the_dearest_price_and_pays_for_the_card_that_it_got() {
    let site = "[gpus.big]\nprice = 2.5\n[gpus.small]\nprice = 0.75\n\
        [[nodes]]\nnames = 'n'\ncpus = 8\nmemory = '8G'\ngpus = { big = 2, small = 2 }";
    let (portal, _) = Portal::with_admin(Setup { site: site.into(), ..Setup::default() }).await;
    let api = portal.api("admin");
    let request = json!({ "gpus": 2, "time_limit": "10m", "command": "sleep 3" });
    assert_eq!(api.post("/jobs/check", request.clone()).await.1["hold_gpu_seconds"], 3000);
    let job = api.ended(api.submit(request).await).await;
    assert!(job["gpu_type"] == "small" && (3..10).contains(&seconds(&job)), "{job}");
    let charged = (2 * seconds(&job) * 750 + 500) / 1000;
    assert_eq!(api.balance("starter").await, [charged, 0, 3_600_000 - charged]);
    let usage = &api.get("/usage?by=gpu_type&range=12m").await["rows"][0];
    assert_eq!(
        (&usage["gpu_type"], &usage["gpu_seconds"], &usage["charged_gpu_seconds"]),
        (&json!("small"), &job["gpu_seconds"], &json!(charged))
    );
}

#[tokio::test]
async fn simultaneous_submissions_never_overspend() {
    let (portal, admin) = Portal::with_admin(Setup::default()).await;
    admin.create_project("small", "10").await.ok();
    portal.member(&admin, "member", "small").await;
    let api = portal.api("member");
    let replies =
        futures_util::future::join_all((0..40).map(|_| api.post("/jobs", json!({ "command": "sleep 600" })))).await;
    assert_eq!(replies.iter().filter(|reply| reply.0 == 201).count(), 10);
    assert_eq!(replies.iter().filter(|reply| reply.0 == 422).count(), 30);
    assert_eq!(api.balance("small").await, [0, 36_000, 0]);
}

#[tokio::test]
async fn a_failure_is_explained_and_a_doomed_job_is_refused_with_every_cause() {
    let (portal, admin) = Portal::with_admin(Setup::default()).await;
    let api = portal.api("admin");
    let page = admin.submit("/jobs/new", "/jobs/new", &[("command", "echo one\nno-such-program")]).await.ok();
    assert_eq!(api.ended(1).await["exit_code"], 127);
    assert_has(&admin.get(&page.path).await.text(), "a command or library was not found");
    assert!(api.log(1).await.starts_with("one\n"), "a browser's line ends do not reach the shell");

    let doomed = json!({
        "project": "nope", "gpu_type": "h100", "memory": "16", "time_limit": "8d",
        "preset": "matmul", "values": { "size": 32768 },
    });
    let (status, refusal) = api.post("/jobs", doomed).await;
    let fields: Vec<_> =
        refusal["error"]["problems"].as_array().unwrap().iter().map(|problem| &problem["field"]).collect();
    assert_eq!((status, json!(fields)), (422, json!(["memory", "project", "gpu_type", "time_limit", "memory"])));
}

#[tokio::test]
async fn lists_are_paged_without_gaps() {
    let (portal, admin) = Portal::with_admin(Setup::default()).await;
    let api = portal.api("admin");
    futures_util::future::join_all((0..60).map(|_| api.submit(json!({ "gpus": 2, "command": "sleep 600" })))).await;
    let first = api.get("/jobs").await;
    let second = api.get(&format!("/jobs?after={}", first["next"].as_str().unwrap())).await;
    let ids = [&first, &second]
        .into_iter()
        .flat_map(|page| page["items"].as_array().unwrap())
        .map(|job| job["id"].as_i64().unwrap());
    assert!(ids.eq((1..=60).rev()) && second["next"].is_null());
    assert_has(
        &admin.get("/jobs?state=active").await.html,
        &format!("href=\"?state=active&amp;after={}\"", first["next"].as_str().unwrap()),
    );
}

#[tokio::test]
async fn a_program_gets_its_grace_period_though_its_shell_ends_at_once() {
    let (portal, _) = Portal::with_admin(Setup::default()).await;
    let api = portal.api("admin");
    let job = api
        .keep_running(
            "setsid bash -c 'trap \"sleep 1; echo saved; exit\" TERM; echo ready; sleep 600 & wait'\necho never",
        )
        .await;
    api.cancel(job).await;
    api.ended(job).await;
    assert_eq!(api.log(job).await, "ready\nsaved\n*** JOB 1 CANCELLED ***\n");
}
