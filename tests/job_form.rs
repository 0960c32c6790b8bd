//! The job form with its script, as plain posts and in Chromium, and what the embedded executor makes of scripts.

use serde_json::json;

use crate::support::chromium::Chromium;
use crate::support::{PASSWORD, Portal, Setup, assert_has, assert_lacks, until};

fn lille() -> Setup {
    Setup { command: vec!["serve", "--site", "lille"], ..Setup::default() }
}

const FAULTY: &str = "#SBATCH –-job-name=pasted\n#SBATCH --gres=gpu:L40:1 # the fast one\n#SBATCH --walltime=72:00:00\n\
    #SBATCH --mem=8GiB\n#SBATCH --container-image=ubuntu\n# my own note\necho \"ran under \
    $SLURM_JOB_QOS\"; sleep 600\n";

#[tokio::test]
async fn a_pasted_faulty_script_becomes_a_running_job_by_the_offered_fixes_alone() {
    let (portal, _) = Portal::with_admin(lille()).await;
    let browser = Chromium::start(&portal.url).await;
    browser.log_in("admin", PASSWORD).await;
    browser.open("/jobs/new").await;
    browser.islands_awake().await;
    browser.paste("script", FAULTY).await;
    browser.sees("#outcome", "Repaired").await;
    assert_eq!(browser.value("name").await, "pasted");
    let mut clicks = 0;
    while let Some(fix) = browser.settled("#outcome .bad .fix").await {
        fix.click().await.unwrap();
        clicks += 1;
        assert!(clicks <= 6, "the fixes do not converge");
    }
    assert_eq!(
        (clicks, browser.value("qos").await, browser.value("time_limit").await),
        (5, "gpu-big".into(), "3 d".into())
    );
    browser.sees("#outcome", "72.00 GPU-hours").await;

    // The advisor and the fields write into the script, around what was written by hand.
    browser.find("#advice").await;
    browser.page.execute("document.querySelector('details:has(#advice)').open = true", vec![]).await.unwrap();
    browser.find("[name='advisor.precision']").await.send_keys("Double (").await.unwrap();
    browser.sees("#advice", "poor at double precision").await;
    browser.settled("#advice .fix").await.unwrap().click().await.unwrap();
    browser.settled("#script").await;
    assert_has(&browser.value("script").await, "#SBATCH --gres=gpu:A100-80G:1 # the fast one\n");
    assert_eq!(browser.value("command").await, "# my own note\necho \"ran under $SLURM_JOB_QOS\"; sleep 600");
    browser.was_not_reloaded().await;
    browser.click("Submit job").await;
    browser.sees("#summary .badge", "Running").await;
    browser.sees("#log", "ran under gpu-big").await;
}

#[tokio::test]
async fn without_scripts_an_uploaded_file_fills_the_form_and_fixes_are_buttons() {
    let (portal, admin) = Portal::with_admin(lille()).await;
    let file = Some(("script_file", "job.sh", FAULTY.replace('\n', "\r\n").into_bytes()));
    let mut page = admin.fill(&admin.get("/jobs/new").await, "/jobs/new", &[], file).await;
    assert_eq!((page.status, page.value("/jobs/new", "name").as_str()), (422, "pasted"));
    assert_has(&page.text(), "CRLF");
    while let Some(fix) = page.attribute("#outcome .bad .fix", "value") {
        page = admin.fill(&page, "/jobs/new", &[("+fix", &fix)], None).await.ok();
    }
    let launched =
        admin.fill(&page, "/jobs/new", &[("command", "srun --container-image=ubuntu sleep 600")], None).await;
    assert_has(&launched.text(), "no container runtime");
    let page = admin.fill(&launched, "/jobs/new", &[("command", "sleep 600"), ("action", "preview")], None).await.ok();
    assert_has(&page.text(), "At once");
    // A double click makes one job.
    let (one, other) =
        tokio::join!(admin.fill(&page, "/jobs/new", &[], None), admin.fill(&page, "/jobs/new", &[], None));
    assert_eq!([one.ok().path, other.ok().path], ["/jobs/1", "/jobs/1"]);

    let again = admin.submit("/jobs/new?from=1", "/jobs/new", &[("time_limit", "1h")]).await.ok();
    let api = portal.api("admin");
    let scripts = [api.job(1).await, api.job(2).await].map(|job| job["script"].as_str().unwrap().to_owned());
    assert_eq!(
        (again.path.as_str(), scripts[0].replace("3-00:00:00", "01:00:00").replace("72:00:00", "01:00:00")),
        ("/jobs/2", scripts[1].clone())
    );
}

#[tokio::test]
async fn a_saved_job_opens_for_its_owner_and_only_once_shared_for_the_project() {
    let site = "[qos.open]\ndefault = true\n[qos.wide]\n[qos.reserved]\nprojects = ['other']\n\
        [[presets]]\nid = 'greet'\ntitle = 'Greeting'\nscript = 'echo {{who}}'\nfields = [{ name = \
        'who', label = 'Who' }]";
    let (portal, admin) = Portal::with_admin(Setup { site: site.into(), ..Setup::default() }).await;
    admin.create_project("other", "10").await.ok();
    let (member, outsider) =
        (portal.member(&admin, "member", "starter").await, portal.member(&admin, "outsider", "other").await);
    assert_eq!(member.get("/jobs/new").await.all("#qos option"), ["Default (open)", "wide"]);
    assert_eq!(outsider.get("/jobs/new").await.all("#qos option"), ["Default (open)", "reserved", "wide"]);
    for share in ["", "true"] {
        let fields = [
            ("preset", "greet"),
            ("greet.who", "a  $(world)"),
            ("save_as", "Hello"),
            ("share", share),
            ("action", "save"),
        ];
        assert_eq!(admin.submit("/jobs/new", "/jobs/new", &fields).await.ok().value("/jobs/new", "preset"), "greet");
        assert_eq!(member.get("/jobs/new?saved=1").await.status, if share.is_empty() { 404 } else { 200 });
    }
    assert_eq!(outsider.get("/jobs/new?saved=1").await.status, 404);
    assert_lacks(&outsider.get("/jobs/saved").await.text(), "Hello");
    member.submit("/jobs/new?saved=1", "/jobs/new", &[]).await.ok();
    portal.api("member").ended(1).await;
    assert_eq!(portal.api("member").log(1).await, "a  $(world)\n");
    assert_eq!(outsider.get("/jobs/new?from=1").await.status, 404);
}

#[tokio::test]
async fn a_sweep_runs_as_an_array_within_its_throttle_and_its_output_patterns() {
    let (portal, _) = Portal::with_admin(lille()).await;
    let api = portal.api("admin");
    let command = "mkdir lock && sleep 0.3 && rmdir lock && echo \"$SLURM_ARRAY_TASK_ID $VALUE\" && echo aside >&2";
    let edits = [("array", "0-2%1"), ("output", "logs/%x_%2a.out"), ("error", "%A_%a.err")]
        .map(|(option, value)| json!({ "set": { "option": option, "value": value } }));
    let job = json!({ "name": "s", "gpu_type": "l40s", "preset": "sweep", "values": { "values": "a 'b c' \
        d", "command": command }, "edits": edits });
    assert_eq!(api.post("/jobs/check", job.clone()).await.1["hold_gpu_seconds"], 3 * 3600);
    assert_eq!(api.submit(job).await, 1);
    for (job, log) in [(1, "0 a\n"), (2, "1 b c\n"), (3, "2 d\n")] {
        assert_eq!((api.ended(job).await["partition"].as_str(), api.log(job).await.as_str()), (Some("gpuai"), log));
    }
    let files = api.get("/jobs/3/files").await.to_string();
    assert!(files.contains("logs/s_02.out") && files.contains("1_0.err"), "{files}");

    // gpu-default lets a user run 16 GPUs.
    let first = api.submit(json!({ "script": "#SBATCH -G L40S:1 -a 1-18\nsleep 600" })).await;
    until("the last is told why it waits", async || {
        api.job(first + 17).await["reason"].as_str()?.contains("16 GPUs running").then_some(())
    })
    .await;
    api.post(&format!("/jobs/{first}/cancel?array=true"), json!(null)).await;
    until("all are cancelled", async || (api.balance("starter").await[1] == 0).then_some(())).await;
    portal.admin_says(&["verify"]);
}

#[tokio::test]
async fn dependencies_and_start_times_are_honoured_and_hopeless_ones_refused() {
    let (mut portal, _) = Portal::with_admin(Setup::default()).await;
    let api = portal.api("admin");
    let job = |options: &str, command: &str| json!({ "script": format!("#!/bin/bash\n#SBATCH {options}\n{command}") });
    let first = api.submit(job("-J chain", "until [ -e ~/go ]; do sleep 0.1; done; false")).await;
    let mut waiting = Vec::new();
    for options in [
        "-d afterok:1",
        "-d afternotok:1",
        "-d afterok:2",
        "-d afterok:1?afterany:3",
        "-J chain -d singleton",
        "--begin=now+1day",
    ] {
        waiting.push(api.submit(job(options, "test -e ~/go")).await);
    }
    assert_eq!(api.ended(api.submit(job("-d after:1 --begin=now+1", "true")).await).await["state"], "COMPLETED");
    assert_has(api.job(waiting[0]).await["reason"].as_str().unwrap(), "depends on");
    portal.stop(rustix::process::Signal::KILL);
    std::fs::write(portal.data().join("homes/1/go"), "").unwrap();
    portal.resume().await;
    let api = portal.api("admin");
    for (job, state) in
        [first].iter().chain(&waiting).zip(["FAILED", "CANCELLED", "COMPLETED", "CANCELLED", "COMPLETED", "COMPLETED"])
    {
        assert_eq!(api.ended(*job).await["state"], state, "job {job}");
    }
    assert_has(api.job(waiting[5]).await["reason"].as_str().unwrap(), "start time");
    for (options, cause) in [
        ("-d afterok:999", "there is no job 999"),
        ("-d afterany:1_4", "no job 1_4"),
        ("-d afterok:1", "did not succeed"),
    ] {
        let (status, refusal) = api.post("/jobs", job(options, "true")).await;
        assert_eq!((status, &refusal["error"]["problems"][0]["line"]), (422, &json!(2)));
        assert_has(&refusal.to_string(), cause);
    }
}

#[tokio::test]
async fn every_example_site_has_a_demo_whose_form_opens_on_an_acceptable_job() {
    for site in ["graham", "proxima", "lingen"] {
        let portal =
            Portal::start(Setup { command: vec!["demo", "--jobs", "60", "--site", site], ..Setup::default() }).await;
        let (member, password) = (portal.visitor(), portal.output().split("member: ").nth(1).unwrap()[..16].to_owned());
        member.log_in("member", &password).await.ok();
        member.get("/cluster").await.ok();
        let page = member.submit("/jobs/new", "/jobs/new", &[("command", "true")]).await.ok();
        let api = portal.api("member");
        assert_eq!(api.ended(page.path["/jobs/".len()..].parse().unwrap()).await["state"], "COMPLETED", "{site}");
        assert!(api.get("/advice?precision=fp32&operations=1e18").await[0]["seconds"].is_f64());
        assert_lacks(&portal.output(), "cannot submit");
    }
}

#[tokio::test]
async fn a_pause_in_typing_changes_nothing_that_was_typed() {
    let (portal, _) = Portal::with_admin(lille()).await;
    let browser = Chromium::start(&portal.url).await;
    browser.log_in("admin", PASSWORD).await;
    browser.open("/jobs/new").await;
    browser.islands_awake().await;
    for (field, pieces) in
        [("command", ["#SBATCH -", "J ", "slow\n# train ", "it\ntrue"]), ("script", ["python ", "a", ".py ", "-v"])]
    {
        for piece in pieces {
            browser.settled(&format!("#{field}")).await.unwrap().send_keys(piece).await.unwrap();
        }
        browser.settled("#name").await.unwrap().click().await.unwrap();
    }
    browser.settled("#script").await;
    assert_eq!(
        [browser.value("name").await, browser.value("command").await],
        ["slow", "# train it\ntrue\npython a.py -v"]
    );
    assert!(browser.settled("#outcome .notice").await.is_none(), "{}", browser.value("script").await);
}

#[tokio::test]
async fn the_apis_fields_mean_the_same_whatever_the_script_says_and_a_rerun_keeps_its_preset() {
    let (portal, admin) = Portal::with_admin(lille()).await;
    let api = portal.api("admin");
    let script = "#SBATCH --mem-per-cpu=2G --cpus-per-gpu=2 --gpus=L40S:1\nmodule load cuda";
    let sweep = json!({ "script": script, "memory": "16G", "cpus": 4, "gpus": 1, "preset": "sweep", "values": { "values": "a b", "command": "true" } });
    let job = api.job(api.submit(sweep).await).await;
    assert_eq!(json!([job["memory_mb"], job["cpus"], job["gpu_type"]]), json!([16384, 4, "L40S"]));
    let again =
        admin.submit("/jobs/new?from=1", "/jobs/new", &[("sweep.values", "c d e"), ("action", "preview")]).await;
    let script = again.value("/jobs/new", "script");
    assert!(
        script.contains("--array=0-2") && script.matches("values=(").count() == 1 && !script.contains("module"),
        "{script}"
    );
}
