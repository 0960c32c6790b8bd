//! The main job in Chromium, with the islands live.

use serde_json::json;

use crate::support::chromium::Chromium;
use crate::support::slurm::OPERATOR_UID;
use crate::support::{Cluster, PASSWORD, Portal, Setup, Smtp, marker, sleepers, status_of, until};

async fn set_up(browser: &Chromium, portal: &Portal) {
    browser.open(&portal.setup_link()).await;
    browser.islands_awake().await;
    browser.fill(&[("name", "Test admin"), ("username", "admin"), ("email", "admin@example.org")]).await;
    browser.fill(&[("password", "Password123456")]).await;
    browser.sees("#password-rules .met", "12 characters").await;
    browser.sees("#password-rules .unmet", "Hard to guess. This is").await;
    browser.fill(&[("password", PASSWORD)]).await;
    browser.sees("#password-rules .met:last-child", "Hard to guess").await;
    browser.was_not_reloaded().await;
    browser.click("Create the admin").await;
    browser.sees("#hours .figures .left", "1,000.00").await;
}

async fn register_and_approve(browser: &Chromium, portal: &Portal, smtp: &Smtp) {
    browser.page.delete_all_cookies().await.unwrap();
    browser.open("/").await;
    browser.click("Request an account").await;
    browser.islands_awake().await;
    browser.fill(&[("name", "Test student"), ("username", "student"), ("email", "student@example.org")]).await;
    browser.fill(&[("affiliation", "Test lab"), ("purpose", "Training a small model"), ("password", PASSWORD)]).await;
    browser.click("Register").await;
    browser.sees("h1", "Check your mail").await;
    browser.open(&smtp.mail("student@example.org", "Confirm").await.link(&portal.url)).await;
    browser.click("Confirm my address").await;
    browser.sees("h1", "Address confirmed").await;

    browser.log_in("admin", PASSWORD).await;
    browser.sees(".notice", "You get no mail until").await;
    portal.confirm("admin").await;
    browser.open("/admin").await;
    browser.sees(".requests", "Training a small model").await;
    browser.click("Approve").await;
    browser.sees(".notice", "New account for student: approved").await;
    smtp.mail("student@example.org", "approved").await;

    browser.log_in("student", PASSWORD).await;
    browser.open("/account").await;
    assert_eq!(browser.find("select").await.prop("value").await.unwrap().unwrap(), "Asia/Tokyo");
    browser.open("/account/security").await;
    browser.click("Change").await;
    browser.fill(&[("current", PASSWORD), ("password", "Another-walnut-ferry-42")]).await;
    browser.click("Change the password").await;
    browser.sees(".notice", "Your password is changed").await;
}

/// The admin links the two users, and lets the portal keep Slurm in step.
async fn connect(browser: &Chromium, portal: &Portal, cluster: &Cluster) {
    let rights = (status_of(portal.pid(), "Uid"), status_of(portal.pid(), "CapPrm"));
    assert_eq!(rights, (vec![OPERATOR_UID.to_string(); 4], vec!["0".repeat(16)]));
    browser.log_in("admin", PASSWORD).await;
    browser.open("/admin/slurm").await;
    browser.click("Link users…").await;
    browser.fill(&[("list", "unix1 admin\nunix3 student@example.org")]).await;
    browser.click("Preview").await;
    browser.click("Link 2 users").await;
    browser.sees(".notice", "2 users linked").await;
    let api = portal.api("admin");
    until("it is planned", async || api.get("/slurm").await.to_string().contains("Add unix3").then_some(())).await;
    browser.click("Back to Slurm").await;
    browser.sees("#plan", "Add unix3 to starter").await;
    browser.click("Turn on").await;
    browser.sees(".notice", "keeps Slurm in step").await;
    cluster.shows("sacctmgr -Pn show user unix3 format=DefaultAccount", "starter").await;
    browser.log_in("student", "Another-walnut-ferry-42").await;
}

#[tokio::test]
async fn from_first_start_to_gpu_hours() {
    walk(None).await;
}

pub async fn walk(cluster: Option<&Cluster>) {
    let smtp = Smtp::start().await;
    let on_slurm = cluster.map(|cluster| cluster.setup(Setup::with_mail(&smtp), "[gpus.a100]\n[gpus.a800]\n[gpus.a2]"));
    let portal = Portal::start(on_slurm.unwrap_or_else(|| Setup::with_mail(&smtp))).await;
    let browser = Chromium::start(&portal.url).await;
    set_up(&browser, &portal).await;
    register_and_approve(&browser, &portal, &smtp).await;
    let (admin, sleep) = (portal.api("admin"), marker());
    // Either has two cards of this type.
    let (gpu_type, go) = match cluster {
        Some(cluster) => {
            connect(&browser, &portal, cluster).await;
            ("a2", cluster.path("slurm/jobs/go"))
        }
        None => ("simulated", "/projects/starter/go".into()),
    };
    let go = go.display();

    // The form follows what is typed.
    browser.open(&format!("/jobs/new?gpu_type={gpu_type}")).await;
    browser.islands_awake().await;
    browser.fill(&[("gpus", "3")]).await;
    browser.sees("#gpus-errors", &format!("at most 2 {gpu_type} cards")).await;
    let command = format!("echo first; until [ -e {go} ]; do sleep 0.1; done; echo '<b>second</b>'; sleep {sleep}");
    browser.fill(&[("name", "live one"), ("gpus", "1"), ("time_limit", "90m"), ("command", &command)]).await;
    browser.settled("#script").await;
    let script = browser.value("script").await;
    assert!(script.contains("#SBATCH --time=01:30:00\n") && script.contains(&command), "{script}");
    browser.sees("#outcome", "1.50 GPU-hours").await;
    browser.was_not_reloaded().await;

    // The job waits, starts and prints while its page stays open.
    let blocker = admin.submit(json!({ "gpu_type": gpu_type, "gpus": 2, "command": "sleep 600" })).await;
    browser.click("Submit job").await;
    browser.sees("#summary", "Waiting for GPUs").await;
    browser.islands_awake().await;
    admin.cancel(blocker).await;
    browser.sees("#summary .badge", "Running").await;
    browser.sees("#log", "first").await;
    admin.run(&format!("touch {go}")).await;
    browser.sees("#log", "first\n<b>second</b>").await;
    browser.was_not_reloaded().await;

    // So does the queue.
    browser.open("/queue").await;
    browser.islands_awake().await;
    let waiter = admin.submit(json!({ "name": "in line", "gpu_type": gpu_type, "gpus": 2, "command": "true" })).await;
    browser.sees("#waiting", "in line").await;
    admin.cancel(waiter).await;
    browser.sees("#waiting", "No job is waiting").await;
    browser.was_not_reloaded().await;
    browser.open("/").await;
    browser.sees("#hours .figures .held", "1.50").await;
    browser.click("live one").await;
    until("it sleeps", async || sleepers(&sleep).pop()).await;
    browser.click("Cancel job").await;
    browser.sees("#summary", "Cancelled by student").await;
    // Slurm records a cancel as it sends the signal.
    if cluster.is_some() {
        until("it is gone", async || sleepers(&sleep).is_empty().then_some(())).await;
    }
    assert_eq!(sleepers(&sleep), [0; 0]);

    // A compiled program is uploaded, and what it writes is offered.
    let program = crate::files::compiled(portal.folder.path());
    browser.open("/jobs/new").await;
    browser.islands_awake().await;
    browser.click("My program").await;
    browser.fill(&[("upload:program.file", program.to_str().unwrap()), ("program.arguments", "'two words'")]).await;
    browser.settled("#script").await;
    crate::support::assert_has(&browser.value("script").await, "/record 'two words'");
    browser.click("Submit job").await;
    browser.sees("#summary .badge", "Completed").await;
    browser.sees("#files", "arguments.txt").await;

    // The hours show everywhere, and a job that they cannot cover is refused.
    for page in ["/", "/projects/starter", "/usage"] {
        browser.open(page).await;
        browser.sees(".figures .held", "0.00").await;
        let bar = browser.find(".chart .series-0").await.rectangle().await.unwrap();
        assert!(bar.2 > 5.0 && bar.3 > 20.0, "{page} has no visible bar: {bar:?}");
    }
    portal
        .logged_in("admin")
        .await
        .submit(
            "/admin/projects/new",
            "/new",
            &[("name", "tiny"), ("title", "Tiny"), ("hours", "0.5"), ("lead", "student")],
        )
        .await
        .ok();
    browser.open("/jobs/new?project=tiny").await;
    browser.click("Built-in workloads").await;
    browser.click("Try a card").await;
    browser.click("Submit job").await;
    browser
        .sees("#time_limit-errors", "needs 1.00 GPU-hours (1 × 1 h at price 1), but tiny has 0.50 GPU-hours left")
        .await;
    portal.admin_says(&["verify"]);
}
