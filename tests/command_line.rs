//! Starting, the admin commands, the demo, and the built-in workload.

use std::process::{Command, Output};

use rustix::process::Signal;

use crate::support::{Portal, Setup, assert_has, until};

#[track_caller]
fn assert_refused(output: Output, cause: &str) {
    assert_eq!(output.status.code(), Some(1));
    assert_has(&String::from_utf8_lossy(&output.stderr), cause);
}

#[tokio::test]
async fn admin_commands_work_while_the_server_is_down() {
    let (mut portal, _) = Portal::with_admin(Setup::default()).await;
    portal.api("admin").run("true").await;
    portal.stop(Signal::TERM);
    let token = portal.admin_says(&["token", "ADMIN"]);
    portal.admin_refuses(&["token", "nobody"], "No active account has the user name “nobody”");
    portal.resume().await;
    assert_eq!(crate::support::Api::new(&portal.url, token).job(1).await["state"], "COMPLETED");
    portal.sql("UPDATE allocations SET used = 0").await;
    portal.admin_refuses(&["verify"], "allocation 1 differ");
}

#[tokio::test]
async fn a_start_that_would_do_harm_is_refused_with_its_cause() {
    let (mut portal, _) = Portal::with_admin(Setup::default()).await;
    let start = |portal: &Portal, line: &str| {
        let listen = if line.contains("--listen") { [].as_slice() } else { &["--listen", "127.0.0.1:0"] };
        portal.program().args(line.split(' ')).args(listen).output().unwrap()
    };
    assert_refused(start(&portal, "serve --data-dir data"), "another gpuport is using");
    assert_refused(start(&portal, "serve --data-dir ."), "holds other files");
    std::fs::create_dir_all(portal.data().join("../foreign/state")).unwrap();
    assert_refused(start(&portal, "serve --data-dir foreign"), "holds other files");
    assert_refused(start(&portal, "serve --data-dir new --site nowhere"), "nowhere: cannot read this site file");
    assert_refused(start(&portal, "demo --data-dir new --listen 0.0.0.0:0"), "loopback only");
    portal.stop(Signal::TERM);
    assert_refused(start(&portal, "demo --data-dir data"), "was made by `gpuport serve`");
    let mistakes = [
        ("\n[mail]\nsmpt_url = 'smtp://user:hunter2@localhost'", "line 3: unknown field `smpt_url`"),
        ("[mail]\nsmtp_url = 'smtp://user:hunter2@mail.example.org'", "unencrypted"),
        ("base_url = 'https://example.org/gpu'", "no path"),
    ];
    for (config, cause) in mistakes {
        std::fs::write(portal.data().join("gpuport.toml"), config).unwrap();
        let output = start(&portal, "serve --data-dir data");
        assert!(!String::from_utf8_lossy(&output.stderr).contains("hunter2"));
        assert_refused(output, cause);
    }
}

#[tokio::test]
async fn the_demo_is_filled_once_and_its_jobs_really_run() {
    let mut portal =
        Portal::start(Setup { command: vec!["demo", "--jobs", "400", "--users", "12"], ..Setup::default() }).await;
    for name in ["admin", "lead", "member", "outsider"] {
        let password =
            portal.output().lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(": ")?.to_owned()));
        let home = portal.visitor().log_in(name, &password.unwrap()).await.ok();
        assert_has(&home.html, "are invented");
        assert_eq!(home.all("#hours h3"), [if name == "outsider" { "other" } else { "demo" }]);
    }
    let api = portal.api("member");
    let year = portal.api("admin").get("/usage?range=12m&by=month").await;
    assert!(year["rows"].as_array().unwrap()[..11].iter().all(|month| month["charged_gpu_seconds"].as_i64() > Some(0)));
    let course = portal.visitor();
    let password = portal.output().lines().find_map(|line| Some(line.strip_prefix("lead: ")?.to_owned())).unwrap();
    course.log_in("lead", &password).await.ok();
    let left = course.get("/projects/demo").await.all(".chart .tip text").into_iter();
    let left = Vec::from_iter(
        left.filter_map(|text| text.strip_suffix(" GPU-hours left")?.replace(',', "").parse::<f64>().ok()),
    );
    let [_, held, now] = api.balance("demo").await;
    assert!(left.is_sorted_by(|one, next| one >= next) && left[0] > 1.2 * left[left.len() - 1], "{left:?}");
    assert!((left[left.len() - 1] - (held + now) as f64 / 3600.0).abs() < 1.0, "the burn-down ends at the balance");
    let live = until("a demo job runs", async || {
        api.get("/jobs?state=active").await["items"].as_array()?.last()?["id"].as_i64()
    })
    .await;
    until("it prints", async || api.log(live).await.contains("epoch").then_some(())).await;
    for gpu_type in ["RTX2080", "L40S", "A100-80G", "A100-HGX-80G"] {
        let job = api.submit(serde_json::json!({ "gpu_type": gpu_type, "command": "true" })).await;
        assert_eq!(api.ended(job).await["state"], "COMPLETED", "a card of each type is always free");
    }
    portal.admin_says(&["verify"]);

    portal.stop(Signal::TERM);
    portal.resume().await;
    let api = portal.api("admin");
    assert_eq!(api.job(live).await["state"], "CANCELLED");
    assert!(api.get("/jobs?everyone=true").await["items"][0]["id"].as_i64() < Some(450));
}

#[test]
fn the_workload_never_falls_back_from_a_gpu_that_was_asked_for() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gpuport"));
    command.args(["kernel", "matmul", "--size", "8", "--seconds", "0"]).env("CUDA_VISIBLE_DEVICES", "");
    assert_has(&String::from_utf8_lossy(&command.output().unwrap().stdout), "on the CPU");
    let output = command.env("GPUPORT_DEVICE", "cuda").output().unwrap();
    assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0));
}
