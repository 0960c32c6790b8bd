//! Allocations, members, and who sees whose use.

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Portal, Setup, Smtp, assert_has, assert_lacks};

#[tokio::test]
async fn at_expiry_a_waiting_job_moves_to_the_renewal_or_is_cancelled_with_a_mail() {
    let smtp = Smtp::start().await;
    let (mut portal, admin) = Portal::with_admin(Setup::with_mail(&smtp)).await;
    assert_has(
        &admin
            .submit("/projects/starter/allocations", "/allocations", &[("hours", "1,500"), ("until", "2001-01-01")])
            .await
            .text(),
        "cannot end before",
    );
    admin.submit("/projects/starter/allocations", "/allocations", &[("hours", "1")]).await.ok();
    let page = admin.get("/projects/starter/allocations").await;
    for status in [200, 422] {
        assert_eq!(
            admin.fill(&page, "/top-up", &[("extra", "0,5")], None).await.status,
            status,
            "a double click adds once"
        );
    }
    let api = portal.api("admin");
    assert_eq!(api.balance("starter").await, [0, 0, 3_601_800]);
    let running = api.submit(json!({ "gpus": 2, "command": "echo ready; sleep 600" })).await;
    crate::support::until("it runs", async || api.log(running).await.contains("ready").then_some(())).await;
    let (covered, uncovered) =
        (api.submit(json!({ "command": "true" })).await, api.submit(json!({ "command": "true" })).await);

    portal
        .sql(
            "UPDATE allocations SET starts_at = iif(id = 1, 0, unixepoch()), ends_at = iif(id = 1, unixepoch(),
        ends_at)",
        )
        .await;
    portal.stop(Signal::TERM);
    portal.resume().await;
    let api = portal.api("admin");
    assert_has(api.ended(uncovered).await["reason"].as_str().unwrap(), "allocation ended");
    smtp.mail("admin@example.org", &format!("Job {uncovered} was cancelled")).await;
    assert_eq!(
        (api.job(running).await["state"].as_str(), api.balance("starter").await),
        (Some("RUNNING"), [0, 3600, 0])
    );
    api.cancel(running).await;
    let charged = api.ended(covered).await["charged_gpu_seconds"].as_i64().unwrap();
    assert_eq!(
        api.balance("starter").await,
        [charged, 0, 3600 - charged],
        "the running job finished on the old allocation"
    );
    portal.admin_says(&["verify"]);
}

#[tokio::test]
async fn members_see_their_own_use_leads_their_projects_and_outsiders_no_names() {
    let (portal, admin) = Portal::with_admin(Setup::default()).await;
    admin.create_project("other", "10").await.ok();
    for (name, project) in [("lead", "starter"), ("member", "starter"), ("outsider", "other")] {
        portal.member(&admin, name, project).await;
        portal.api(name).run("true").await;
    }
    admin.set_role("starter", "Lead", "lead").await.ok();
    for (viewer, sees) in
        [("admin", "lead member outsider"), ("lead", "lead member"), ("member", "member"), ("outsider", "outsider")]
    {
        let usage = portal.api(viewer).get("/usage?by=user").await;
        let mut names: Vec<_> =
            usage["rows"].as_array().unwrap().iter().map(|group| group["user"].as_str().unwrap()).collect();
        names.sort_unstable();
        assert_eq!(names.join(" "), sees);
    }
    assert_eq!(
        portal.logged_in("member").await.get("/projects/starter").await.all(".legend [class^=series]"),
        ["member"]
    );

    let member = portal.api("member");
    let job = member.submit(json!({ "name": "unpublished-idea", "command": "sleep 600" })).await;
    assert_has(&portal.api("lead").get("/queue").await.to_string(), "unpublished-idea");
    for path in ["/queue", "/cluster"] {
        assert_lacks(&portal.api("outsider").get(path).await.to_string(), "unpublished-idea");
    }
    assert_eq!(portal.api("outsider").post("/jobs", json!({ "project": "starter", "command": "true" })).await.0, 422);

    admin.submit("/projects/starter/members?after=lead", "/members/remove", &[]).await.ok();
    assert_has(member.ended(job).await["reason"].as_str().unwrap(), "removed from the project");
    assert_has(&member.post("/jobs", json!({ "command": "true" })).await.1.to_string(), "in no project");
}
