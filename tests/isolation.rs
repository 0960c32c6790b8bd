//! What a job cannot do. Each probe also runs where it must succeed, so that none passes by being broken.

use std::process::Command;

use reqwest::Method;

use crate::support::portal::SERVER_SECRET;
use crate::support::{Portal, Setup, assert_lacks, marker, sleepers, until};

pub async fn a_job_reaches_nothing_that_is_not_its_own(ordinary: bool) {
    let (portal, admin) = Portal::with_admin(Setup { ordinary, ..Setup::default() }).await;
    admin.create_project("other", "10").await.ok();
    portal.member(&admin, "outsider", "other").await;
    let (victim, api, sleep) = (portal.api("admin"), portal.api("outsider"), marker());
    let running = victim
        .keep_running(&format!("echo private | tee ~/notes /projects/starter/notes; echo ready; sleep {sleep}"))
        .await;
    let pid = until("it sleeps", async || sleepers(&sleep).pop()).await;

    let (data, port) = (portal.data().display().to_string(), portal.url.rsplit(':').next().unwrap().to_owned());
    let probes = [
        format!("head -c 1 {data}/state/gpuport.db"),
        format!("cat {data}/gpuport.toml"),
        format!("cat {data}/homes/1/notes"),
        format!("cat {data}/projects/1/notes"),
        format!("cat {data}/spool/{running}.record"),
        format!("test -S {data}/state/admin.sock"),
        format!("cat /proc/*/environ | grep -q {SERVER_SECRET}"),
        format!("kill -0 {pid}"),
        format!("kill -0 {}", portal.pid()),
        format!("cat /proc/*/cmdline | tr '\\0' ' ' | grep -q 'slee[p] {sleep}'"),
        format!("exec 3<>/dev/tcp/127.0.0.1/{port}"),
    ];
    for probe in &probes {
        assert!(Command::new("bash").args(["-c", probe]).output().unwrap().status.success(), "outside a job: {probe}");
    }
    let writes = ["/usr/x", "/etc/x", "/x", "/dev/x", "/gpuport/bin/gpuport", "/gpuport/job.sh"]
        .map(|path| format!("touch {path}"));
    let script: String = probes
        .iter()
        .chain(&writes)
        .enumerate()
        .map(|(n, probe)| format!("({probe}) &>/dev/null && echo {n} works\n"))
        .collect();
    let own = "touch ~/x /projects/other/x /tmp/x /dev/shm/x && echo /home/* /projects/* $(ls /proc/self/fd) $(grep \
        CapEff /proc/self/status)";
    let (_, log) = api.run(&format!("{script}{own}\nkill {pid} 2>/dev/null; true")).await;
    assert_eq!(log, "/home/outsider /projects/other 0 1 2 3 CapEff: 0000000000000000\n");
    assert_eq!((victim.job(running).await["state"].as_str(), sleepers(&sleep)), (Some("RUNNING"), vec![pid]));

    // Whatever stands in the log's place, nothing shows.
    let swaps = [
        format!("ln -s {data}/homes/1/notes $log"),
        "ln -s ../../../../1/notes $log".into(),
        "echo private > ~/own; ln -s ../../../own $log".into(),
        "mkfifo $log".into(),
        format!("cd ..; rm -r $SLURM_JOB_ID; ln -s {data}/homes/1 $SLURM_JOB_ID"),
    ];
    for swap in swaps {
        let (job, log) = api.run(&format!("log=slurm-$SLURM_JOB_ID.out; rm $log; {swap}")).await;
        assert_eq!(
            (log.as_str(), api.get(&format!("/jobs/{job}/files")).await["files"].as_array().unwrap().len()),
            ("", 0),
            "{swap}"
        );
        assert_lacks(&admin.get(&format!("/jobs/{job}")).await.ok().all("#log, #files").concat(), "private");
        for file in [format!("slurm-{job}.out"), "notes".into()] {
            assert_eq!(api.send(api.request(Method::GET, &format!("/jobs/{job}/files/{file}"))).await.0, 404, "{swap}");
        }
    }

    // Nor can a link make the portal write anywhere else.
    api.run(&format!(
        "ln -s {data}/homes/1 ~/portal/uploads; mkdir ../$((SLURM_JOB_ID + 1)); cd $_; ln -s \
        {data}/homes/1/notes slurm-${{PWD##*/}}.out"
    ))
    .await;
    let misled = api.submit(serde_json::json!({ "command": "echo overwritten" })).await;
    assert_eq!(api.ended(misled).await["state"], "FAILED");
    assert_eq!(api.send(api.request(Method::POST, "/uploads/x").body("#!/bin/sh")).await.0, 422);
    assert_eq!(victim.run("cat ~/notes; ls ~").await.1, "private\nnotes\nportal\n");
}

#[tokio::test]
async fn started_by_an_ordinary_user() {
    a_job_reaches_nothing_that_is_not_its_own(true).await;
}

#[tokio::test]
async fn a_data_folder_inside_a_shared_folder_stays_hidden() {
    let (mut portal, admin) = Portal::with_admin(Setup { ordinary: true, ..Setup::default() }).await;
    assert!(admin.get("/admin/users/admin").await.text().contains("needs gpuport to be started as root"));
    let folder = portal.folder.path().display().to_string();
    portal.stop(rustix::process::Signal::TERM);
    portal.setup.site = format!("read_only = ['{folder}']");
    portal.resume().await;
    let (_, log) = portal
        .api("admin")
        .run(&format!("head -c 9 {folder}/site.toml; ls -A {folder}/data; ! touch {folder}/x 2>/dev/null"))
        .await;
    assert_eq!(log, "read_only");
}

pub async fn a_job_cannot_spoil_its_log_or_lock_its_owner_out(ordinary: bool) {
    let (portal, _) = Portal::with_admin(Setup { ordinary, ..Setup::default() }).await;
    let api = portal.api("admin");
    assert_eq!(
        api.run("echo one; echo two > /dev/stderr; echo three | tee /dev/stdout").await.1,
        "one\ntwo\nthree\nthree\n"
    );
    api.run("chmod -R a-w ~; chmod 0 ~/portal/jobs").await;
    assert_eq!(api.run("chmod -R u+w ~; echo works").await.1, "works\n");
}

#[tokio::test]
async fn slips_do_no_lasting_harm() {
    a_job_cannot_spoil_its_log_or_lock_its_owner_out(true).await;
}
