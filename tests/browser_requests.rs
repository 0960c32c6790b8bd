//! Each kind of request in Chromium, from asking, through its effect, to its end.

use serde_json::json;

use crate::exceptions::STRICT;
use crate::support::chromium::Chromium;
use crate::support::{Client, PASSWORD, Portal, Setup, Smtp, assert_has, assert_lacks, until};

/// A portal on which `user` is in `project`, and a browser for them and one for the admin.
struct Stage {
    user: Chromium,
    admin: Chromium,
    admin_client: Client,
    portal: Portal,
    smtp: Smtp,
}

impl Stage {
    async fn new(project: &str) -> Self {
        let smtp = Smtp::start().await;
        let (portal, admin_client) = Portal::with_admin(Setup { site: STRICT.into(), ..Setup::with_mail(&smtp) }).await;
        portal.member(&admin_client, "user", project).await;
        let (user, admin) = tokio::join!(Chromium::start(&portal.url), Chromium::start(&portal.url));
        tokio::join!(user.log_in("user", PASSWORD), admin.log_in("admin", PASSWORD));
        Self { user, admin, admin_client, portal, smtp }
    }

    async fn send(&self, fields: &[(&str, &str)]) {
        self.user.fill(&[fields, &[("reason", "For my thesis")]].concat()).await;
        self.user.click("Send the request").await;
        self.user.sees("h1", "Waiting").await;
    }

    /// The inbox's row must show `fact`.
    async fn approve(&self, fact: &str) {
        self.admin.open("/admin").await;
        self.admin.sees(".requests", "For my thesis").await;
        self.admin.sees(".requests", fact).await;
        self.admin.click("Approve").await;
        self.admin.sees(".notice", ": approved").await;
    }

    /// Fills in the job form, and waits until it has been checked.
    async fn job_form(&self, fields: &[(&str, &str)]) {
        self.user.open("/jobs/new").await;
        self.user.islands_awake().await;
        self.user.fill(fields).await;
        self.user.settled("#script").await;
    }

    /// Follows the link that a refusal offers, which opens in a new tab.
    async fn plead(&self, label: &str) {
        self.user.click(label).await;
        let browser = &self.user.page;
        let form = browser.window().await.unwrap();
        let tab =
            until("the tab opens", async || browser.windows().await.unwrap().into_iter().find(|tab| *tab != form))
                .await;
        browser.close_window().await.unwrap();
        browser.switch_to_window(tab).await.unwrap();
    }

    async fn follow_mail(&self, subject: &str) {
        self.user.open(&self.smtp.mail("user@example.org", subject).await.link(&self.portal.url)).await;
    }
}

#[tokio::test]
async fn a_project_its_top_up_its_renewal_and_their_end() {
    let stage = Stage::new("-").await;
    let Stage { user, admin, portal, .. } = &stage;
    user.click("Request a project").await;
    stage.send(&[("name", "Vision"), ("title", "Seeing things"), ("hours", "1")]).await;
    stage.approve("of all cards in that period").await;
    stage.follow_mail("New project vision: approved").await;
    user.click("vision").await;
    user.sees(".figures .left", "1.00").await;

    stage.job_form(&[("command", "echo done"), ("time_limit", "2h")]).await;
    user.sees("#time_limit-errors", "vision has 1.00 GPU-hours left").await;
    stage.plead("Ask for a top-up").await;
    assert_eq!(user.value("hours").await, "1");
    stage.send(&[("hours", "9")]).await;
    admin.open("/admin").await;
    admin.click("Amend…").await;
    admin.fill(&[("hours", "4"), ("answer", "Half for now")]).await;
    admin.click("Approve").await;
    admin.sees("h1", "Approved").await;
    stage.follow_mail("Top-up for vision: approved").await;
    user.sees("main", "Amended").await;
    stage.job_form(&[("command", "echo done"), ("time_limit", "2h")]).await;
    user.click("Submit job").await;
    user.sees("h1", "Completed").await;

    portal
        .sql("UPDATE allocations SET starts_at = 0, ends_at = unixepoch('now', 'start of day', '+5 days') WHERE id = 2")
        .await;
    stage.follow_mail("The allocation of vision ends on").await;
    stage.send(&[("hours", "20")]).await;
    stage.approve("of 5.00 GPU-hours").await;
    portal
        .sql("UPDATE allocations SET ends_at = 1 WHERE id = 2; UPDATE allocations SET starts_at = 1 WHERE id = 3")
        .await;
    user.open("/").await;
    user.sees(".figures .left", "20.00").await;
    portal.sql("UPDATE allocations SET ends_at = unixepoch() WHERE id = 3").await;
    stage.job_form(&[("command", "true")]).await;
    user.sees("main", "Project vision has no allocation in force. Ask for a renewal").await;
}

#[tokio::test]
async fn a_raised_limit_and_more_time() {
    let stage = Stage::new("starter").await;
    let Stage { user, portal, .. } = &stage;
    let large = [("command", "echo ready; sleep 600"), ("gpus", "2"), ("time_limit", "5h")];
    stage.job_form(&large).await;
    user.sees("#time_limit-errors", "may run for 2 h at most").await;
    stage.plead("Ask for an exception").await;
    assert_eq!([user.value("time").await, user.value("gpus").await], ["5 h", "2"]);
    stage.send(&[]).await;
    stage.approve("2 h, 2 GPU-hours, 1 GPU, 4 jobs").await;
    stage.job_form(&large).await;
    user.click("Submit job").await;

    user.click("Ask for more time…").await;
    stage.send(&[("time", "90m")]).await;
    stage.approve("3.00 of the 990.00 GPU-hours left").await;
    user.open("/jobs/1").await;
    user.sees("#details", "6 h 30 min").await;

    portal.sql("UPDATE requests SET ends_at = unixepoch() WHERE kind = 'limit'").await;
    stage.follow_mail("Raised limit for user: expired").await;
    user.sees("h1", "Expired").await;
    stage.job_form(&large).await;
    user.sees("#time_limit-errors", "may run for 2 h at most").await;
    let api = portal.api("user");
    assert_eq!(api.job(1).await["state"], "RUNNING");
    api.cancel(1).await;
    until("the extension ends with its job", async || {
        (api.get("/requests?state=in_force").await["items"] == json!([])).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_membership_and_network_access() {
    let stage = Stage::new("-").await;
    let Stage { user, admin, admin_client, portal, .. } = &stage;
    user.click("Ask to join one").await;
    user.find("select").await.select_by_value("starter").await.unwrap();
    stage.send(&[]).await;
    admin.open("/projects/starter/members").await;
    admin.click("Approve").await;
    admin.sees("table", "Test user").await;
    portal.api("user").run("true").await;

    let in_force = async || admin_client.get("/admin/network.nft").await.html;
    user.open("/requests").await;
    user.click("Network access").await;
    stage.send(&[("destination", "192.0.2.0/24"), ("ports", "443")]).await;
    assert_lacks(&in_force().await, "192.0.2.0/24");
    stage.approve("TCP 443").await;
    assert_has(&in_force().await, "192.0.2.0/24");

    portal.sql("UPDATE requests SET decided_at = 0, ends_at = unixepoch() + 6 * 86400 WHERE kind = 'network'").await;
    stage.follow_mail("Still needed? Network access for user").await;
    user.click("Ask to renew it…").await;
    stage.send(&[("destination", "192.0.2.128/25")]).await;
    stage.approve("TCP 443").await;
    portal.sql("UPDATE requests SET ends_at = unixepoch() WHERE expiry_reminded").await;
    assert_lacks(&in_force().await, "192.0.2.0/24");
    stage.follow_mail("Network access for user: expired").await;
    user.sees("h1", "Expired").await;

    admin.open("/admin/exceptions").await;
    admin.click("Network access for user").await;
    admin.fill(&[("answer", "No longer safe")]).await;
    admin.click("Revoke").await;
    admin.sees("h1", "Revoked").await;
    assert_lacks(&in_force().await, "192.0.2");

    user.open("/projects/starter/members").await;
    user.find("td summary").await.click().await.unwrap();
    user.click("Leave, and cancel my jobs").await;
    user.sees("main", "You are in no project yet").await;
}
