//! Asking for projects and hours, deciding, and what an allocation then allows.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Portal, Setup, Smtp, assert_has, assert_lacks, day};

pub const TWO_TYPES: &str = "timezone = 'UTC'\n[gpus.dear]\nprice = 3\n[gpus.cheap]\nprice = 0.5\n\
    [[nodes]]\nnames = 'n'\ncpus = 8\nmemory = '8G'\ngpus = { dear = 2, cheap = 2 }";

fn project(name: &str) -> Value {
    json!({ "kind": "project", "name": name, "title": "For a test", "hours": 10, "until": day(30) })
}

#[tokio::test]
async fn an_amendment_needs_a_reason_and_the_allocation_then_binds_by_type_and_by_member() {
    let smtp = Smtp::start().await;
    let (portal, admin_pages) = Portal::with_admin(Setup { site: TWO_TYPES.into(), ..Setup::with_mail(&smtp) }).await;
    portal.member(&admin_pages, "lead", "-").await;
    let (admin, lead) = (portal.api("admin"), portal.api("lead"));
    let wrong =
        json!({ "kind": "project", "name": "starter", "hours": "1,000", "until": day(-1), "gpu_types": ["fast"] });
    let (status, refusal) = lead.post("/requests", wrong).await;
    let fields: Vec<_> =
        refusal["error"]["problems"].as_array().unwrap().iter().map(|problem| &problem["field"]).collect();
    assert_eq!((status, json!(fields)), (422, json!(["reason", "title", "name", "hours", "until", "gpu_types"])));
    assert_has(&lead.refusal("/requests", json!({ "kind": "project", "hour": 5 })).await, "“hour” is not among");

    let request = lead.ask(project("Vision")).await;
    assert_eq!(lead.ask(project("vision")).await, request, "a double click asks once");
    smtp.mail("admin@example.org", "To decide: New project vision").await;
    let mut changes = json!({ "hours": 8, "member_cap": 1.5, "gpu_types": ["CHEAP"] });
    assert_has(&admin.refusal(&format!("{request}/approve"), changes.clone()).await, "Say why");
    changes["answer"] = "The dear cards are booked".into();
    let decided = admin.decide(&request, "approve", changes).await;
    assert_eq!(
        [&decided["asked"], &decided["granted"]].map(|wish| &wish["allocation"]["gpu_seconds"]),
        [36_000, 28_800]
    );
    let told = smtp.mail("lead@example.org", "New project vision: approved").await.plain.replace("\r\n", "\n");
    assert_has(&told, "with changes.\n\nTitle: For a test\nGPU-hours: 8.00\n");
    assert_has(&told, "The dear cards are booked");
    assert_eq!(lead.get("/projects/vision").await["role"], "lead");

    let refusal = lead.refusal("/jobs", json!({ "gpu_type": "dear", "command": "true" })).await;
    assert_has(&refusal, "is for cheap cards only, and this job could get dear. To mend it, use --gres=gpu:cheap:1");
    let job = json!({ "time_limit": "1h", "command": "sleep 600" });
    let replies = futures_util::future::join_all((0..8).map(|_| lead.post("/jobs", job.clone()))).await;
    assert_eq!(replies.iter().filter(|reply| reply.0 == 201).count(), 3, "1.5 hours are three at the cheap price");
    assert!(replies.iter().all(|reply| reply.0 != 201 || reply.1["gpu_type"] == "cheap"));
    assert_has(&lead.refusal("/jobs", job.clone()).await, "you have 0.00 GPU-hours left of the 1.50 that each member");
    admin_pages.set_role("vision", "admin", "member").await.ok();
    admin.submit(json!({ "project": "vision", "time_limit": "3h", "command": "true" })).await;

    let page = admin_pages.get("/projects/vision/allocations").await;
    assert_has(&admin_pages.fill(&page, "/change", &[("hours", "1")], None).await.text(), "used or held already");
    admin_pages.fill(&page, "/change", &[("hours", "5"), ("member_cap", "")], None).await.ok();
    assert_eq!(
        admin_pages.fill(&page, "/change", &[("hours", "6")], None).await.status,
        422,
        "that page is out of date"
    );
    assert_eq!(lead.get("/projects/vision").await["allocation"]["granted"], 5 * 3600);
    lead.submit(job).await;
    portal.admin_says(&["verify"]);
}

#[tokio::test]
async fn admins_who_decide_at_once_give_one_result() {
    let (portal, admin_pages) = Portal::with_admin(Setup::default()).await;
    portal.member(&admin_pages, "second", "starter").await;
    admin_pages.submit("/admin/users/second", "/terms", &[("admin", "true")]).await.ok();
    let (admins, mut approved) = ([portal.api("admin"), portal.api("second")], 0);
    for round in 0..6 {
        let request = admins[0].ask(json!({ "kind": "top_up", "project": "starter", "hours": 1 })).await;
        let decide = async |turn: usize| {
            let verb = ["approve", "approve", "reject"][(turn + round) % 3];
            admins[turn % 2].post(&format!("{request}/{verb}"), json!({ "answer": "Because" })).await
        };
        let (won, lost): (Vec<_>, Vec<_>) =
            futures_util::future::join_all((0..6).map(decide)).await.into_iter().partition(|reply| reply.0 == 200);
        let [(_, winner)] = &won[..] else { panic!("{won:?}") };
        let outcome =
            format!("it was {} by {}", winner["state"].as_str().unwrap(), winner["decided_by"].as_str().unwrap());
        lost.iter().for_each(|(_, refusal)| assert_has(&refusal.to_string(), &outcome));
        approved += i64::from(winner["state"] == "approved");
        assert_eq!(admins[0].balance("starter").await[2], (1000 + approved) * 3600);
    }
}

#[tokio::test]
async fn a_bulk_decision_carries_out_what_it_can_and_names_the_rest() {
    let (portal, admin) = Portal::with_admin(Setup::default()).await;
    for name in ["one", "two"] {
        portal.member(&admin, name, "-").await;
        portal.api(name).ask(project("same")).await;
    }
    for name in ["three", "four"] {
        portal.visitor().register(name, &format!("{name}@example.org")).await.ok();
    }
    assert_eq!(admin.get("/").await.all(".masthead .count"), ["4"]);
    assert_has(&admin.submit("/admin", "/decide", &[]).await.text(), "Tick the requests");
    let page = admin.submit("/admin", "/decide", &[("all", "true"), ("project", "starter")]).await;
    assert_has(&page.text(), "3 of 4 approved.");
    assert_has(&page.text(), "New project same was not decided now. There is a project named same already.");
    assert_eq!(
        (page.all(".requests > li").len(), portal.api("four").get("/projects").await["items"][0]["name"].as_str()),
        (1, Some("starter"))
    );

    portal.api("three").ask(project("other")).await;
    let mut reject = vec![("all", "true"), ("verdict", "reject")];
    assert_has(&admin.submit("/admin", "/decide", &reject).await.text(), "Give a reason");
    reject.push(("answer", "Not this term"));
    assert_has(&admin.submit("/admin", "/decide", &reject).await.ok().text(), "2 of 2 rejected.");
    assert_eq!(portal.api("three").get("/requests").await["items"][0]["answer"], "Not this term");
}

#[tokio::test]
async fn only_leads_ask_for_hours_and_access_stays_while_a_renewal_waits() {
    let (portal, admin_pages) = Portal::with_admin(Setup { site: TWO_TYPES.into(), ..Setup::default() }).await;
    portal.member(&admin_pages, "lead", "-").await;
    portal.member(&admin_pages, "manager", "-").await;
    let (admin, lead, manager) = (portal.api("admin"), portal.api("lead"), portal.api("manager"));
    admin.decide(&lead.ask(project("lab")).await, "approve", json!({})).await;
    admin_pages.set_role("lab", "manager", "manager").await.ok();
    let renewal = |from| json!({ "kind": "renewal", "project": "lab", "hours": 20, "from": from, "until": day(60), "reason": "More" });
    assert_has(&manager.refusal("/requests", renewal(day(31))).await, "Only a lead");
    assert_has(&lead.refusal("/requests", renewal(day(30))).await, "two cannot overlap");
    let request = lead.ask(renewal(String::new())).await;
    assert_eq!(manager.get(&request).await["asked"]["allocation"]["from"], day(31));
    assert_has(&lead.refusal("/requests", renewal(day(40))).await, "asks for this already");
    manager.run("true").await;
    assert_has(&manager.refusal(&format!("{request}/approve"), json!({})).await, "not yours to decide");
    assert_eq!(lead.decide(&request, "end", json!({})).await["state"], "withdrawn");
    assert_has(&admin.refusal(&format!("{request}/approve"), json!({})).await, "it was withdrawn by lead");
    let request = lead.ask(renewal(day(40))).await;
    assert_has(&admin.refusal(&format!("{request}/approve"), json!({ "from": day(50) })).await, "Say why");
    admin.decide(&request, "approve", json!({})).await;
    assert_eq!(lead.get("/projects/lab").await["allocation"]["granted"], 36_000, "the present one stays in force");
}

#[tokio::test]
async fn a_job_keeps_its_price_and_a_refund_leaves_its_time_on_the_cards() {
    let (mut portal, _) = Portal::with_admin(Setup { site: TWO_TYPES.into(), ..Setup::default() }).await;
    let api = portal.api("admin");
    let blocker = api.submit(json!({ "gpu_type": "dear", "gpus": 2, "command": "sleep 600" })).await;
    let job = api.submit(json!({ "gpu_type": "dear", "gpus": 2, "command": "sleep 2" })).await;
    portal.stop(Signal::TERM);
    portal.setup.site = TWO_TYPES.replace("price = 3", "price = 7");
    portal.resume().await;
    let (api, pages) = (portal.api("admin"), portal.logged_in("admin").await);
    assert_has(&api.refusal(&format!("/jobs/{job}/refund"), json!({ "reason": "Early" })).await, "no charge to refund");
    api.cancel(blocker).await;
    let raw = api.ended(job).await["gpu_seconds"].as_i64().unwrap();
    assert_eq!(api.job(job).await["charged_gpu_seconds"], 3 * raw);

    let (before, page) =
        (api.get("/projects/starter").await["allocation"].clone(), pages.get(&format!("/jobs/{job}")).await);
    assert_has(
        &pages.fill(&page, "/refund", &[("hours", "5"), ("reason", "Too much")], None).await.text(),
        "Leave this empty",
    );
    for status in [200, 422] {
        assert_eq!(
            pages.fill(&page, "/refund", &[("hours", "0.001"), ("reason", "A bad card")], None).await.status,
            status
        );
    }
    assert_eq!(api.job(job).await["refunded_gpu_seconds"], 4, "a double click refunds once");
    assert_eq!(
        api.post(&format!("/jobs/{job}/refund"), json!({ "reason": "All of it" })).await.1["refunded_gpu_seconds"],
        3 * raw
    );
    assert_lacks(&pages.get(&format!("/jobs/{job}")).await.text(), "Refund…");
    let (after, usage) =
        (api.get("/projects/starter").await["allocation"].clone(), api.get("/usage").await["rows"][0].clone());
    assert_eq!(
        (before["used"].as_i64().unwrap() - 3 * raw, &before["raw"]),
        (after["used"].as_i64().unwrap(), &after["raw"])
    );
    assert_eq!((&usage["charged_gpu_seconds"], &usage["gpu_seconds"]), (&after["used"], &after["raw"]));
    assert_has(&pages.get("/projects/starter/allocations").await.text(), &format!("Refund of job {job} A bad card"));
    portal.admin_says(&["verify"]);
}
