//! What a job may take of the machine.

use reqwest::Method;
use serde_json::json;

use crate::support::{Portal, Setup, assert_has, output_of, until};

pub async fn cpus_memory_processes_and_logs_are_bounded(ordinary: bool) {
    let site = "[executor]\nmax_processes = 40\nmax_log = '1M'".into();
    let (portal, admin) = Portal::with_admin(Setup { ordinary, site, ..Setup::default() }).await;
    let api = portal.api("admin");
    let log = api.run("taskset -c 0-1023 grep Cpus_allowed_list /proc/self/status").await.1;
    assert!(log.trim_start_matches("Cpus_allowed_list:").trim().parse::<u32>().is_ok(), "{log}");

    let hold = |megabytes| format!("perl -e 'vec($x, {megabytes} << 20, 8) = 1; sleep 2'");
    for greedy in [
        hold(300),
        format!("for n in 1 2 3 4; do {} & done; wait", hold(70)),
        format!("head -c 120M /dev/zero > /dev/shm/file; {}", hold(120)),
        "unshare -rm sh -c 'mount -t tmpfs none /tmp; head -c 300M /dev/zero > /tmp/file; sleep 2'".into(),
    ] {
        let job = api.batch("-G 1 --mem=200M", &greedy).await;
        api.ends_as(job, "OUT_OF_MEMORY").await;
        assert!(api.job(job).await["attempts"][0]["peak_memory_mb"].as_i64() >= Some(200), "{greedy}");
        assert_has(&admin.get(&format!("/jobs/{job}")).await.text(), "more than its 200 MiB");
    }
    // Pages that forked processes share count once, and a file on disk not at all.
    let forks = "head -c 300M /dev/zero > /tmp/file; perl -e 'vec($x, 100 << 20, 8) = 1; fork; fork; sleep 2'";
    let modest = api.batch("-G 1 --mem=200M", forks).await;
    api.ends_as(modest, "COMPLETED").await;
    assert_has(api.job(modest).await["verdict"].as_str().unwrap(), "Asked for 200 MiB of memory, used 1");

    let workers = "perl -e 'vec($x, 150 << 20, 8) = 1; for (1..40) { fork or select(undef, undef, undef, 0.05), exit for 1..6; 1 while wait > 0 }'";
    api.ends_as(api.batch("-G 1 --mem=190M", workers).await, "COMPLETED").await;

    let count = "perl -e 'while (defined(my $child = fork)) { $child or sleep 60, exit; last if ++$n > 99 } print $n; $| = 1; sleep 1'";
    let jobs = [api.batch("-G 1", count).await, api.batch("-G 1", count).await];
    for job in jobs {
        let log = api.ends_as(job, "COMPLETED").await;
        assert!((30..40).contains(&log.parse().unwrap_or(0)), "each job has the limit to itself: {log}");
    }
    let (job, _) = api.run("yes | head -c 20M; echo the error").await;
    let log =
        std::fs::read_to_string(portal.data().join(format!("homes/1/portal/jobs/{job}/slurm-{job}.out"))).unwrap();
    assert!(log.len() < 1100 << 10 && log.contains("A log holds") && log.ends_with("the error\n"));
}

#[tokio::test]
async fn started_by_an_ordinary_user() {
    cpus_memory_processes_and_logs_are_bounded(true).await;
}

#[tokio::test]
async fn a_job_that_passes_a_quota_is_stopped_and_one_that_tidies_up_is_not() {
    let site = "[executor]\nhome_quota = '20M'\nproject_quota = '20M'\nscratch_quota = '20M'";
    let (portal, admin) = Portal::with_admin(Setup::with_site(site)).await;
    let api = portal.api("admin");
    for (folder, named) in [("/tmp", "scratch folder"), ("/projects/starter", "/projects/starter"), ("~", "Your home")]
    {
        // The disk empties faster than the job fills it.
        let ballast = portal.folder.path().join("ballast");
        output_of("fallocate", &["-l", "1G", ballast.to_str().unwrap()]);
        let fill = format!("for n in $(seq 200); do head -c 2M /dev/zero; sleep 0.05; done > {folder}/big");
        let job = api.keep_running(&format!("sleep 1; echo ready; {fill}")).await;
        std::fs::remove_file(ballast).unwrap();
        api.ends_as(job, "FAILED").await;
        assert_has(api.says(job, "quota of 20").await["reason"].as_str().unwrap(), named);
        api.run(
            "for n in 1 2 3 4 5; do head -c 18M /dev/zero > /tmp/own; sleep 0.3; done; rm -f /projects/starter/big",
        )
        .await;
    }
    for hidden in ["exec 3> /tmp/gone; rm /tmp/gone; head -c 30M /dev/zero >&3", "sleep 2; fallocate -l 1100M ~/taken"]
    {
        api.says(api.batch("-G 1", &format!("{hidden}; sleep 600")).await, "quota of 20").await;
    }
    let upload = async || api.send(api.request(Method::POST, "/uploads/small").body("#!/bin/sh")).await;
    assert_has(&upload().await.1.to_string(), "past its quota");
    assert!(api.get("/storage").await["home_bytes"].as_u64() > Some(20 << 20));
    assert_has(&admin.get("/account/storage").await.text(), "of 20.0 MiB");
    api.run("rm ~/big ~/taken").await;
    assert_eq!(upload().await.0, 201);
}

pub async fn a_full_disk_stops_neither_recording_nor_cancelling() {
    let mounts =
        "mountpoint -q data || { mount -t tmpfs -o size=400M none /mnt; cp -a data/. /mnt; mount --bind /mnt data; }";
    let (portal, admin) = Portal::with_admin(Setup { mounts: mounts.into(), ..Setup::default() }).await;
    let token = admin.submit("/account/keys", "/account/tokens", &[("label", "test")]).await.all(".secret").concat();
    let api = crate::support::Api::new(&portal.url, token);
    let other = api.keep_running("echo ready; sleep 600").await;
    let filler = api.batch("-G 1", "echo ready; cat /dev/zero > ~/full; sleep 600").await;
    until("the disk is full", async || (portal.shell("df --output=avail /mnt | tail -1") == "0").then_some(())).await;
    let waiting = api.batch("-G 1 -a 0-300", "true").await;
    api.cancel(other).await;
    assert!(api.ended(other).await["charged_gpu_seconds"].as_i64() > Some(0));
    api.says(waiting, "until an admin mends").await;
    assert_has(&api.refusal("/jobs", json!({ "command": "true" })).await, "disk is full");
    api.order(waiting + 1, "hold").await;
    for task in 2..=300 {
        api.cancel(waiting + task).await;
    }
    api.cancel(filler).await;
    api.ends_as(filler, "CANCELLED").await;
    portal.shell("rm /mnt/homes/1/full");
    api.ends_as(waiting, "COMPLETED").await;
}
