//! An exception is in force exactly while it is approved.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Api, Portal, Setup, assert_has, assert_lacks, day, until};

pub const STRICT: &str = "timezone = 'UTC'\n[limits]\nmax_time = '2h'\njobs_per_user = 4\n[gpus.g]\n\
    [[nodes]]\nnames = 'n'\ncpus = 8\nmemory = '8G'\ngpus = { g = 4 }\n\
    [qos.normal]\ndefault = true\nmax_gpus = 1\nrunning_gpus_per_user = 1\nmax_gpu_hours = 2\n[qos.staff]\nprojects = []";

async fn accepts(api: &Api, job: &Value) -> bool {
    api.post("/jobs/check", job.clone()).await.1["accepted"] == true
}

async fn comes_to(api: &Api, job: i64, state: &str) {
    until(&format!("job {job} is {state}"), async || (api.job(job).await["state"] == state).then_some(())).await;
}

#[tokio::test]
async fn each_limit_is_raised_for_its_subject_alone_and_no_further_than_approved() {
    let (portal, pages) = Portal::with_admin(Setup { site: STRICT.into(), ..Setup::default() }).await;
    portal.member(&pages, "member", "starter").await;
    pages.create_project("other", "100").await.ok();
    pages.set_role("other", "member", "member").await.ok();
    let (admin, member) = (portal.api("admin"), portal.api("member"));
    let job = |project: &str, options: &str| json!({ "script": format!("#!/bin/bash\n#SBATCH -A {project} -G 1 {options}\ntrue") });
    let cases = [
        (json!({ "time": "5h" }), "-t 300", "-t 301"),
        (json!({ "gpus": 2 }), "-G 2", "-G 3 -t 10"),
        (json!({ "jobs": 6 }), "-a 1-6", "-a 1-7"),
        (json!({ "qos": ["staff"] }), "-q staff", "-q staff -t 121"),
    ];
    for (mut raise, within, beyond) in cases {
        raise.as_object_mut().unwrap().extend([("kind".into(), "limit".into()), ("until".into(), day(3).into())]);
        for project in ["", "starter"] {
            raise["project"] = project.into();
            let request = if project.is_empty() { &member } else { &admin }.ask(raise.clone()).await;
            assert!(!accepts(&member, &job("starter", within)).await, "{raise} is not approved yet");
            admin.decide(&request, "approve", json!({})).await;
            let verdicts = [
                accepts(&member, &job("starter", within)).await,
                accepts(&member, &job("starter", beyond)).await,
                accepts(&member, &job("other", within)).await,
                accepts(&admin, &job("starter", within)).await,
            ];
            assert_eq!(verdicts, [true, false, project.is_empty(), !project.is_empty()], "{raise}");
            admin.decide(&request, "end", json!({ "answer": "Over" })).await;
            assert!(!accepts(&member, &job("starter", within)).await, "{raise} is revoked");
        }
    }
    let whole = json!({ "kind": "limit", "project": "starter", "gpus": 2, "until": day(3), "reason": "All of us" });
    assert_has(&member.refusal("/requests", whole).await, "Only its leads and managers");
    let refusal = member.post("/jobs", job("starter", "-G 3 -t 5:00:00")).await.1;
    let plea = json!({ "kind": "limit", "time_minutes": 300, "gpus": 3, "jobs": null, "qos": [] });
    assert!(
        refusal["error"]["problems"].as_array().unwrap().iter().all(|problem| problem["request"] == plea),
        "{refusal}"
    );
}

#[tokio::test]
async fn waiting_jobs_gain_and_lose_a_raise_with_it_even_while_the_portal_is_down() {
    let (mut portal, _) = Portal::with_admin(Setup { site: STRICT.into(), ..Setup::default() }).await;
    let api = portal.api("admin");
    let first = api.keep_running("echo ready; sleep 600").await;
    let second = api.submit(json!({ "command": "sleep 600" })).await;
    until("it is held back", async || {
        api.job(second).await["reason"].as_str()?.contains("may have 1 GPUs").then_some(())
    })
    .await;
    api.decide(
        &api.ask(json!({ "kind": "limit", "gpus": 2, "time": "9h", "until": day(1) })).await,
        "approve",
        json!({}),
    )
    .await;
    comes_to(&api, second, "RUNNING").await;
    let long = api.submit(json!({ "time_limit": "9h", "command": "true" })).await;
    let plain = api.submit(json!({ "command": "true" })).await;

    portal.stop(Signal::TERM);
    portal.sql("UPDATE requests SET ends_at = unixepoch()").await;
    portal.resume().await;
    let api = portal.api("admin");
    assert_has(api.ended(long).await["reason"].as_str().unwrap(), "needs a raised limit that ended");
    api.cancel(first).await;
    api.ended(first).await;
    assert_has(api.job(plain).await["reason"].as_str().unwrap(), "may have 1 GPUs");
    assert_eq!(api.job(second).await["state"], "RUNNING");
    api.cancel(second).await;
    comes_to(&api, plain, "COMPLETED").await;
}

/// Takes a minute, which is the shortest time limit.
#[tokio::test]
async fn more_time_outlasts_the_old_limit_and_a_crash_and_revoking_it_stops_the_job() {
    let (mut portal, pages) = Portal::with_admin(Setup::default()).await;
    portal.member(&pages, "member", "starter").await;
    let (admin, member) = (portal.api("admin"), portal.api("member"));
    let minute = json!({ "time_limit": "1", "command": "sleep 600" });
    let (extended, plain) = (member.submit(minute.clone()).await, member.submit(minute).await);
    comes_to(&member, plain, "RUNNING").await;
    let more = |job, time| json!({ "kind": "extension", "job": job, "time": time, "reason": "Nearly done" });
    assert_has(&admin.refusal("/requests", more(extended, "1h")).await, "only its owner");
    let (request, late) = (member.ask(more(extended, "300d")).await, member.ask(more(plain, "1h")).await);
    assert_has(&admin.refusal(&format!("{request}/approve"), json!({})).await, "That holds 7,200.00 GPU-hours");
    assert_has(&admin.refusal(&format!("{request}/approve"), json!({ "job": plain })).await, "“job” is not among");
    admin.decide(&request, "approve", json!({ "time": "10m", "answer": "Less will do" })).await;
    portal.stop(Signal::KILL);
    portal.resume().await;
    let (admin, member) = (portal.api("admin"), portal.api("member"));
    assert_eq!(member.balance("starter").await[1], 660 + 60);

    assert_eq!(member.ended(plain).await["state"], "TIMEOUT");
    until("the late request lapses", async || (member.get(&late).await["state"] == "expired").then_some(())).await;
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    let job = member.job(extended).await;
    assert_eq!((&job["state"], &job["time_limit_minutes"]), (&json!("RUNNING"), &json!(11)));
    assert_has(&admin.refusal(&format!("{request}/end"), json!({})).await, "Give a reason");
    admin.decide(&request, "end", json!({ "answer": "The card is needed" })).await;
    let job = member.ended(extended).await;
    assert!(job["state"] == "TIMEOUT" && job["charged_gpu_seconds"].as_i64() > Some(61), "{job}");
    portal.admin_says(&["verify"]);
}

#[tokio::test]
async fn a_network_opening_names_a_colleague_as_its_contact_who_may_end_it() {
    let (portal, pages) = Portal::with_admin(Setup::default()).await;
    for (name, project) in [("member", "starter"), ("colleague", "starter"), ("outsider", "-")] {
        portal.member(&pages, name, project).await;
    }
    let (member, colleague) = (portal.api("member"), portal.api("colleague"));
    let opening = |contact| json!({ "kind": "network", "destination": "10.1.0.0/16", "ports": "443", "protocol": "UDP", "contact": contact, "until": day(9), "reason": "Data" });
    for contact in ["outsider", "outsider@example.org", "nobody@example.org"] {
        assert_has(&member.refusal("/requests", opening(contact)).await, "someone in one of their projects");
    }
    let request = member.ask(opening("Colleague@example.org")).await;
    assert_has(&pages.get("/admin").await.all(".requests .badge").concat(), "Private network");
    assert_lacks(&portal.admin_says(&["nftables"]), "10.1.0.0");
    pages.submit("/admin", "/approve", &[]).await.ok();
    assert_has(&portal.admin_says(&["nftables"]), "for user member: 10.1.0.0/16");
    assert_has(
        &portal.api("outsider").refusal(&format!("{request}/end"), json!({ "answer": "Mine" })).await,
        "no such request",
    );
    assert_eq!(colleague.decide(&request, "end", json!({ "answer": "Done" })).await["state"], "revoked");
    assert_lacks(&portal.admin_says(&["nftables"]), "10.1.0.0");
}
