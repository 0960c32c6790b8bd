//! Who is mailed what, and how often.

use serde_json::{Value, json};

use crate::support::{PASSWORD, Portal, Setup, Smtp, assert_has, assert_lacks, day};

const ADMIN: &str = "admin@example.org";

fn script(name: &str, options: &str, body: &str) -> Value {
    json!({ "script": format!("#!/bin/bash\n#SBATCH -G 1 -t 10 -J {name} {options}\n{body}") })
}

#[tokio::test]
async fn jobs_are_mailed_as_mail_type_asks_and_an_array_sends_one() {
    let smtp = Smtp::start().await;
    let (portal, admin) = Portal::with_admin(Setup::with_mail(&smtp)).await;
    let (api, secret) = (portal.api("admin"), portal.folder.path().join("secret"));
    std::fs::write(&secret, "the-servers-secret").unwrap();
    let jobs = [
        script("all", "--mail-type=ALL --mail-user=x@example.org", "seq 100; echo '<b>last'; exit 3"),
        script("fine", "--mail-type=FAIL", "true"),
        script("silent", "", "false"),
        script(
            "sweep",
            "--mail-type=BEGIN,END,FAIL,ARRAY_TASKS -a 1-5",
            "echo task $SLURM_ARRAY_TASK_ID; [ $SLURM_ARRAY_TASK_ID != 2 ]",
        ),
        script("planted", "--mail-type=END -o out", &format!("ln -sf {} out", secret.display())),
    ];
    for job in jobs {
        api.submit(job).await;
    }
    let end = smtp.mail(ADMIN, "Job 1 failed: all").await;
    let plain = end.plain.replace("\r\n", "\n");
    for part in [
        "State: FAILED\nExit code: 3\nGPU-hours: <0.01 charged, for <0.01 on the cards, which are simulated",
        ":\n\n| 77\n",
        "| 100\n| <b>last\n",
    ] {
        assert_has(&plain, part);
    }
    assert_lacks(&end.html, "<b>");
    let sweep = smtp.mail(ADMIN, "Array 4 ended: sweep").await.plain;
    ["4 COMPLETED, 1 FAILED", "Exit code: 1 (task 2)", "| task 2"]
        .into_iter()
        .for_each(|part| assert_has(&sweep, part));
    assert_lacks(&smtp.mail(ADMIN, "planted").await.plain, "the-servers-secret");

    let before = api.balance("starter").await;
    let unborn = api.submit(script("unborn", "--mail-type=END -a 1-300 --begin=now+1hour", "true")).await;
    api.post(&format!("/jobs/{unborn}/cancel?array=true"), Value::Null).await;
    assert_has(&smtp.mail(ADMIN, "was cancelled: unborn").await.plain, "300 CANCELLED");
    assert_eq!(api.balance("starter").await, before, "an array that never started costs nothing");

    admin.submit("/account", "/account/mail", &[("job_mail", "FAIL")]).await.ok();
    api.submit(script("default", "", "false")).await;
    api.ended(api.submit(script("declined", "--mail-type=NONE", "false")).await).await;
    smtp.mail(ADMIN, "failed: default").await;
    admin.submit("/account", "/account/mail", &[("jobs", "")]).await.ok();
    api.ended(api.submit(script("muted", "--mail-type=ALL", "true")).await).await;
    portal.mail_settles(&admin).await;
    let names = ["all", "fine", "silent", "sweep", "unborn", "declined", "muted"];
    assert_eq!(names.map(|name| smtp.count(ADMIN, &format!(": {name}"))), [2, 0, 0, 2, 1, 0, 0]);
    assert!(smtp.all().iter().all(|mail| mail.to == ADMIN));
}

#[tokio::test]
async fn a_job_that_nears_its_time_limit_is_mailed_once() {
    let smtp = Smtp::start().await;
    let (portal, admin) = Portal::with_admin(Setup::with_mail(&smtp)).await;
    let api = portal.api("admin");
    let job =
        api.submit(script("slow", "--mail-type=TIME_LIMIT_50,TIME_LIMIT_80,TIME_LIMIT_90,BEGIN", "sleep 600")).await;
    smtp.mail(ADMIN, "started: slow").await;
    portal.sql("UPDATE attempts SET started_at = started_at - 490; UPDATE job_mails SET due_at = due_at - 490").await;
    smtp.mail(ADMIN, "has used 80% of its time").await;
    api.cancel(job).await;
    api.ended(job).await;
    portal.sql("UPDATE job_mails SET due_at = 0 WHERE due_at IS NOT NULL").await;
    portal.mail_settles(&admin).await;
    assert_eq!(["50%", "80%", "90%"].map(|share| smtp.count(ADMIN, share)), [1, 1, 0]);
}

#[tokio::test]
async fn leaders_are_told_once_of_each_mark_that_an_allocation_passes() {
    let smtp = Smtp::start().await;
    let site = "[gpus.g]\nprice = 100\n[[nodes]]\nnames = 'n'\ncpus = 2\nmemory = '2G'\ngpus = { g = 1 }".into();
    let (portal, admin) = Portal::with_admin(Setup { site, ..Setup::with_mail(&smtp) }).await;
    portal.member(&admin, "member", "starter").await;
    let api = portal.api("member");
    let used =
        api.ended(api.submit(json!({ "time_limit": "1", "command": "sleep 4" })).await).await["charged_gpu_seconds"]
            .as_f64()
            .unwrap();
    let resize = async |seconds: f64| {
        admin
            .submit("/projects/starter/allocations", "/change", &[("hours", &format!("{:.6}", seconds / 3600.0))])
            .await
            .ok();
        portal.mail_settles(&admin).await;
        ["80%", "100%"].map(|mark| smtp.count(ADMIN, mark))
    };
    assert_eq!(resize(used / 0.8 + 1.0).await, [0, 0]);
    assert_eq!(resize(used / 0.8).await, [1, 0]);
    assert_eq!(resize(used).await, [1, 1]);
    assert_eq!(resize(used * 2.0).await, [1, 1]);
    assert_eq!(resize(used).await, [1, 2], "a top-up sets the marks again");

    portal.sql("UPDATE allocations SET starts_at = 0, ends_at = unixepoch() + 13 * 86400").await;
    let link = smtp.mail(ADMIN, "The allocation of starter ends on").await.link(&portal.url);
    assert_eq!(admin.get(&link).await.value("/renewal", "project"), "starter");
    api.ask(json!({ "kind": "limit", "gpus": 3, "until": day(5) })).await;
    portal.sql("UPDATE settings SET value = '2000-01-01' WHERE name = 'digest_day'").await;
    let digest = smtp.mail(ADMIN, "Daily digest").await.plain.replace("\r\n", "\n");
    for part in [
        "Waiting for a decision (1):\n• Raised limit for member, since",
        "with no renewal:\n• starter",
        "used up:\n• starter",
    ] {
        assert_has(&digest, part);
    }
    portal.mail_settles(&admin).await;
    assert_eq!(
        [smtp.count(ADMIN, "ends on"), smtp.count(ADMIN, "digest"), smtp.count("member@example.org", "starter")],
        [1, 1, 0]
    );
}

#[tokio::test]
async fn an_address_that_nobody_has_proved_gets_no_mail() {
    let smtp = Smtp::start().await;
    let (portal, admin) = Portal::with_admin(Setup::with_mail(&smtp)).await;
    let made = admin
        .submit("/admin/new-user", "/new-user", &[("name", "New"), ("username", "new"), ("email", "slip@example.org")])
        .await;
    let (user, temporary) = (portal.visitor(), made.all(".secret").concat());
    user.log_in("new", &temporary).await;
    assert_has(
        &user.submit("/", "/password", &[("current", &temporary), ("password", PASSWORD)]).await.text(),
        "You get no mail until",
    );
    let api = portal.api("new");
    api.ended(api.submit(script("private", "--mail-type=ALL", "echo results")).await).await;
    portal.visitor().submit("/reset", "/reset", &[("email", "slip@example.org")]).await.ok();
    assert_has(&admin.get("/admin").await.text(), "Password reset for new");
    portal.mail_settles(&admin).await;
    assert_eq!(smtp.count("slip@example.org", ""), 1, "the invitation alone");
}
