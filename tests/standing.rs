//! Suspending, expiring, reactivating and closing accounts.

use reqwest::Method;
use rustix::process::Signal;
use serde_json::json;

use crate::support::{Client, PASSWORD, Portal, Setup, Smtp, assert_has, day, marker, sleepers, until};

async fn set(admin: &Client, username: &str, status: &str) -> crate::support::client::Page {
    admin.post(&format!("/admin/users/{username}/status"), &[("status", status), ("reason", "A test")]).await
}

#[tokio::test]
async fn suspension_ends_logins_tokens_and_jobs_at_once_and_closing_keeps_the_ledger() {
    let smtp = Smtp::start().await;
    let (portal, admin) = Portal::with_admin(Setup::with_mail(&smtp)).await;
    let (member, sleep) = (portal.member(&admin, "member", "starter").await, marker());
    let (api, admin_api) = (portal.api("member"), portal.api("admin"));
    let running = api.keep_running(&format!("echo ready; sleep {sleep}")).await;
    let waiting = api.submit(json!({ "gpus": 2, "command": "true" })).await;
    let stream = member.request(Method::GET, "/live/queue").send().await.unwrap();
    let reset = portal.admin_says(&["reset-link", "member"]).replace(&portal.url, "");

    admin.submit("/admin/users/member", "/status", &[("reason", "Mining coins")]).await.ok();
    assert_eq!(
        (member.get("/jobs").await.path.as_str(), api.send(api.request(Method::GET, "/jobs")).await.0),
        ("/login", 401)
    );
    assert_eq!(member.get(&reset).await.status, 410);
    assert_has(&stream.text().await.unwrap(), "event: end");
    for job in [running, waiting] {
        assert_has(admin_api.ended(job).await["reason"].as_str().unwrap(), "account is suspended");
    }
    assert!(sleepers(&sleep).is_empty());
    assert_has(
        &member.log_in("member", PASSWORD).await.text(),
        "is suspended. Ask an admin. The reason given: Mining coins",
    );
    assert_has(&member.log_in("member", "Wrong-password-1").await.text(), "password is wrong");
    assert_has(&smtp.mail("member@example.org", "suspended").await.plain, "Mining coins");

    admin.submit("/admin/users/member", "/status", &[]).await.ok();
    assert_eq!(api.send(api.request(Method::GET, "/jobs")).await.0, 401, "the old token stays dead");
    member.log_in("member", PASSWORD).await.ok();
    portal.api("member").ask(json!({ "kind": "limit", "gpus": 9, "until": day(9) })).await;

    let [used, ..] = admin_api.balance("starter").await;
    set(&admin, "member", "closed").await.ok();
    assert_has(&member.log_in("member", PASSWORD).await.text(), "password is wrong");
    assert_has(&set(&admin, "member", "active").await.text(), "is closed, and cannot");
    assert_has(&admin.get("/admin").await.text(), "Nothing waits");
    let usage = admin_api.get("/usage?by=user").await;
    assert!(
        used > 0 && usage["rows"][0]["user"] == "member" && usage["rows"][0]["charged_gpu_seconds"] == used,
        "{usage}"
    );
    assert_has(&portal.visitor().register("member", "new@example.org").await.text(), "is taken");
    portal.admin_says(&["verify"]);
}

#[tokio::test]
async fn an_account_is_warned_and_then_expires_while_its_running_job_finishes() {
    let smtp = Smtp::start().await;
    let (portal, admin) = Portal::with_admin(Setup::with_mail(&smtp)).await;
    let (member, api) = (portal.member(&admin, "member", "starter").await, portal.api("member"));
    assert_has(
        &admin.submit("/admin/users/member", "/terms", &[("expires", &day(-2))]).await.text(),
        "cannot end before",
    );
    let page = admin.get("/admin/users/member").await;
    admin.fill(&page, "/terms", &[("expires", &day(10))], None).await.ok();
    assert_has(&admin.fill(&page, "/terms", &[("admin", "true")], None).await.text(), "changed just now");
    smtp.mail("member@example.org", "Your account ends on").await;
    let running = api.keep_running("echo ready; sleep 600").await;
    let waiting = api.submit(json!({ "gpus": 2, "command": "true" })).await;

    portal.sql("UPDATE users SET expires_at = unixepoch() WHERE username = 'member'").await;
    until("the login ends", async || (member.get("/jobs").await.path == "/login").then_some(())).await;
    let api = portal.api("admin");
    assert_has(api.ended(waiting).await["reason"].as_str().unwrap(), "account is expired");
    assert_eq!(api.job(running).await["state"], "RUNNING");
    assert_has(&member.log_in("member", PASSWORD).await.text(), "is expired");
    smtp.mail("member@example.org", "Your account is expired").await;
    admin.submit("/admin/users/member", "/status", &[]).await.ok();
    portal.mail_settles(&admin).await;
    member.log_in("member", PASSWORD).await.ok();
    assert_eq!(smtp.count("member@example.org", "Your account ends on"), 1);
}

#[tokio::test]
async fn the_last_admin_stays_and_the_command_line_recovers_a_locked_out_one() {
    let (mut portal, admin) = Portal::with_admin(Setup::default()).await;
    let terms = async |by: &Client, name: &str, admin, expires: &str| {
        by.post(&format!("/admin/users/{name}/terms"), &[("admin", admin), ("expires", expires)]).await
    };
    let second = portal.member(&admin, "second", "-").await;
    terms(&admin, "second", "true", &day(30)).await.ok();
    for refused in [
        set(&admin, "admin", "suspended").await,
        set(&second, "admin", "closed").await,
        terms(&second, "admin", "", "").await,
        terms(&admin, "admin", "true", &day(30)).await,
    ] {
        assert_has(&refused.text(), "no lasting admin");
    }
    terms(&admin, "second", "true", "").await.ok();
    crate::security::turn_on_totp(&admin).await;
    let (one, other) = tokio::join!(set(&admin, "second", "suspended"), set(&second, "admin", "suspended"));
    assert_eq!([one, other].iter().filter(|page| page.text().contains("The account is suspended")).count(), 1);

    portal.visitor().register("plain", "plain@example.org").await.ok();
    assert!(!portal.admin_command(&["recover", "plain", "--make-admin"]).status.success());
    let first_address = portal.url.clone();
    portal.stop(Signal::TERM);
    let link = portal.admin_says(&["recover", "admin"]).replace(&first_address, "");
    portal.resume().await;
    let admin = portal.visitor();
    admin.submit(&link, "/reset/new", &[("password", "Another-walnut-ferry-42")]).await.ok();
    assert_has(&admin.get("/admin/audit?search=recovered").await.ok().text(), "the operator");
}
