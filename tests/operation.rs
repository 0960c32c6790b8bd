//! New rules without a restart, the doctor, the banner, the log, and stopping.

use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::{Portal, Setup, Smtp, assert_has, assert_lacks, until};

#[tokio::test]
async fn rules_reload_and_a_bad_file_leaves_the_old_ones() {
    let (portal, admin) = Portal::with_admin(Setup::with_site("limits = { max_time = '2h' }")).await;
    let (api, long) = (portal.api("admin"), json!({ "command": "sleep 1", "time_limit": "3h" }));
    let write = |text: &str| std::fs::write(portal.folder.path().join("site.toml"), text).unwrap();
    for (text, cause) in
        [("\nlimits = { max_tim = '9h' }", "line 2"), ("timezone = 'Asia/Tokyo'", "timezone takes a restart")]
    {
        write(text);
        portal.admin_refuses(&["reload"], cause);
        assert_has(&api.refusal("/jobs", long.clone()).await, "2 h");
    }
    write("limits = 3");
    ["problem  Site file: Mend it", "Disk: "].into_iter().for_each(|line| portal.admin_refuses(&["doctor"], line));
    let before = api.keep_running("echo ready; sleep 600").await;
    write(
        "limits = { max_time = '9h' }\ngpus.simulated.price = 3\nexecutor = { max_log = '1M' }\nnotes = ['Mind <b>this</b>']",
    );
    portal.admin_says(&["reload"]);
    let job = api.ended(api.submit(long).await).await;
    assert_eq!(job["charged_gpu_seconds"], 3 * job["gpu_seconds"].as_i64().unwrap());
    let flood = api.ended(api.submit(json!({ "command": "head -c 9M /dev/zero" })).await).await;
    assert!(api.get(&format!("/jobs/{}/log", flood["id"])).await["size"].as_u64() < Some(2 << 20));
    api.cancel(before).await;
    let earlier = api.ended(before).await;
    assert_eq!(earlier["charged_gpu_seconds"], earlier["gpu_seconds"], "a job keeps its price");
    let help = admin.get("/help").await;
    ["9 h", "price 3", "Mind <b>this</b>", "--gres=gpu:simulated:1"]
        .into_iter()
        .for_each(|words| assert_has(&help.text(), words));
    let example = admin.submit(&help.attribute(".examples a", "href").unwrap(), "/jobs/new", &[]).await.ok();
    let job = example.path.trim_start_matches("/jobs/").parse().unwrap();
    assert_has(&api.ends_as(job, "COMPLETED").await, "Result checked");
}

#[tokio::test]
async fn the_doctor_says_what_to_mend_and_a_test_mail_what_the_server_answers() {
    let mut smtp = Smtp::down();
    let (mut portal, admin) = Portal::with_admin(Setup::with_mail(&smtp)).await;
    portal.admin_refuses(&["doctor"], "problem  Mail: The server cannot be used");
    portal.admin_refuses(&["test-mail", "x@example.org"], "Connection refused");
    smtp.come_up().await;
    let said = portal.admin_says(&["doctor"]);
    ["Sandbox: It works", "GPUs: They are simulated. Install", "Mail: ", "Disk: ", "Scheduler: "]
        .into_iter()
        .for_each(|line| assert_has(&said, line));
    assert_has(
        &admin.submit("/admin/portal", "/test-mail", &[("email", "nobody")]).await.text(),
        "not an e-mail address",
    );
    admin.submit("/admin/portal", "/test-mail", &[("email", "x@example.org")]).await.ok();
    assert_has(&smtp.mail("x@example.org", "A test").await.plain, &portal.url);

    admin.submit("/admin/portal", "/announcement", &[("announcement", "<i>Down</i>\non Friday")]).await.ok();
    portal.stop(Signal::TERM);
    let file = portal.folder.path().join("site.toml");
    let sound = std::fs::read(&file).unwrap();
    std::fs::write(&file, "limits = 3").unwrap();
    ["problem  Site file: Mend it", "not running"].into_iter().for_each(|line| portal.admin_refuses(&["doctor"], line));
    std::fs::write(file, sound).unwrap();
    portal.resume().await;
    assert_eq!(portal.visitor().get("/login").await.all(".notice"), ["<i>Down</i> on Friday"]);
    portal.admin_says(&["announce", ""]);
    assert!(portal.visitor().get("/login").await.all(".notice").is_empty());
}

#[tokio::test]
async fn the_log_has_ids_and_no_secrets_and_a_stop_lets_requests_finish() {
    let (mut portal, admin) = Portal::with_admin(Setup::default().and("log_every_request = true")).await;
    let api = portal.api("admin");
    admin.get("/reset/new?token=a-secret-token").await;
    portal.sql("DROP TABLE outbox").await;
    let failed = admin.get("/admin/mail").await;
    let id = failed.headers["x-request-id"].to_str().unwrap();
    assert_has(&failed.text(), id);
    let output = portal.output();
    let lines = Vec::from_iter(
        output.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()).filter(|line| line["request"] == id),
    );
    assert_has(&lines[0]["message"].to_string(), "no such table");
    assert_eq!(
        json!([lines[1]["path"], lines[1]["status"], lines[1]["client"]]),
        json!(["/admin/mail", 500, "127.0.0.1"])
    );
    ["a-secret-token", &api.token, crate::support::PASSWORD]
        .into_iter()
        .for_each(|secret| assert_lacks(&output, secret));

    let mut streams = Vec::new();
    for _ in 0..65 {
        streams.push(admin.request(Method::GET, "/live/queue").send().await.unwrap());
    }
    assert_eq!([streams[63].status(), streams[64].status()], [200, 429]);
    let mut upload = tokio::net::TcpStream::connect(&portal.url["http://".len()..]).await.unwrap();
    let head = format!(
        "PUT /api/v1/files/home/late HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {}\r\nContent-Length: 4\r\n\r\nab",
        api.token
    );
    upload.write_all(head.as_bytes()).await.unwrap();
    until("it has begun", async || (api.get("/folders/home").await["count"] == 1).then_some(())).await;
    rustix::process::kill_process(rustix::process::Pid::from_raw(portal.pid()).unwrap(), Signal::TERM).unwrap();
    until("it takes no more", async || std::net::TcpStream::connect(&portal.url["http://".len()..]).err()).await;
    let mut answer = String::new();
    upload.write_all(b"cd").await.and(upload.read_to_string(&mut answer).await).unwrap();
    assert_has(&answer, "200 OK");
    portal.stop(Signal::TERM);
}
