//! On Slurm, everything is counted, and nothing is lost or doubled when a part fails.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::contract::PRICES;
use crate::support::slurm::seen;
use crate::support::{Api, Cluster, Setup, assert_has, assert_lacks, until};

/// By account, straight from sacct.
fn gpu_seconds(cluster: &Cluster) -> BTreeMap<String, i64> {
    let mut sums = BTreeMap::new();
    for row in cluster.root("sacct -aXDPn -S now-3600 -o Account,ElapsedRaw,AllocTRES").lines() {
        let [account, seconds, given] = row.split('|').collect::<Vec<_>>()[..] else { panic!("{row}") };
        let gpus = given
            .split(',')
            .find_map(|entry| entry.strip_prefix("gres/gpu="))
            .map_or(0, |count| count.parse().unwrap());
        *sums.entry(account.into()).or_insert(0) += gpus * seconds.parse::<i64>().unwrap();
    }
    sums
}

async fn all_jobs(api: &Api) -> Vec<Value> {
    let (mut page, mut jobs) = (api.get("/jobs?everyone=true").await, Vec::new());
    loop {
        jobs.extend(page["items"].as_array().unwrap().clone());
        let Some(next) = page["next"].as_str() else { return jobs };
        page = api.get(&format!("/jobs?everyone=true&after={next}")).await;
    }
}

async fn all_have_ended(api: &Api) -> Vec<Value> {
    until("all jobs have ended", async || {
        Some(all_jobs(api).await).filter(|jobs| jobs.iter().all(|job| !job["ended_at"].is_null()))
    })
    .await
}

pub async fn a_mixed_workload_adds_up_to_sacct() {
    let cluster = Cluster::start("PrivateData=jobs,usage,users,accounts");
    let (mut portal, _, api) = cluster.portal(cluster.setup(Setup::default(), PRICES)).await;
    let array = api.batch("-G a2:1 -t 2 -a 0-5%2", "sleep 2").await;
    api.cancel(array + 5).await;
    let two_nodes = api.batch("-N 2 --gres=gpu:1 -t 2", "srun printenv SLURMD_NODENAME | sort; sleep 2").await;
    let cancelled = api.batch("-G a100:1 -t 9", "sleep 600").await;

    // From outside: a name that looks like rows, a log outside the home, and a job that its owner moves to another account.
    let elsewhere = cluster.path("slurm/jobs");
    let named = format!(
        "-G a100:2 -t 9 -J $'a|b\\n9|9|test|\\xff' -o {}/%j.log --wrap 'echo outside; sleep 600'",
        elsewhere.display()
    );
    let named = cluster.sbatch("unix2", &named);
    let moved = cluster.sbatch("unix1", "-H -A lab -G a100:1 -t 2 --wrap 'sleep 2'");
    let job = seen(&api, named, "RUNNING").await;
    assert_eq!(
        (&job["name"], &job["user"], &job["project"]),
        (&json!("a|b 9|9|test|�"), &json!("slurm:unix2"), &json!("lab"))
    );
    api.prints(named, "outside").await;
    assert_eq!(seen(&api, moved, "PENDING").await["hold"], "owner");
    cluster.ssh("unix1", &format!("scontrol update JobId={moved} Account=starter; scontrol release {moved}"));
    assert_eq!(seen(&api, moved, "COMPLETED").await["project"], "starter");
    assert_eq!(api.ends_as(two_nodes, "COMPLETED").await, "gpu1\ngpu2\n");
    let job = api.job(two_nodes).await;
    assert_eq!((&job["node"], &job["gpu_type"]), (&json!("gpu[1-2]"), &json!("a100+a800")));
    assert_eq!(2 * job["charged_gpu_seconds"].as_i64().unwrap(), 3 * job["gpu_seconds"].as_i64().unwrap());
    let private = cluster.sbatch("unix2", "--wrap 'rm slurm-$SLURM_JOB_ID.out'");
    seen(&api, private, "COMPLETED").await;
    cluster.root(&format!("umask 077; echo secret > unix2/slurm-{private}.out"));
    assert_eq!(api.log(private).await, "", "a log is read as its owner");

    // A job that gives up a node is charged for each size, and can still be cancelled.
    let shrunk = cluster.sbatch("unix2", "-N 2 --gres=gpu:1 -t 9 --no-kill --wrap 'sleep 600'");
    seen(&api, shrunk, "RUNNING").await;
    cluster.root(&format!("sleep 6; scontrol update JobId={shrunk} NodeList=gpu1"));
    until("it runs on one node", async || {
        Some(seen(&api, shrunk, "RUNNING").await).filter(|job| job["restarts"] == 1 && job["gpus"] == 1)
    })
    .await;
    api.cancel(shrunk).await;
    api.ends_as(shrunk, "CANCELLED").await;

    // All of this happens while the portal is down.
    portal.stop(Signal::KILL);
    cluster.root(&format!("scontrol requeue {named}"));
    cluster.hurry(named).await;
    let unseen = cluster.sbatch("unix2", "--wait -a 1-3 -G a800:1 -t 1 --wrap 'sleep 1'");
    cluster.shows(&format!("squeue -h -o %T -j {named}"), "RUNNING").await;
    cluster.root(&format!("sleep 1; scontrol suspend {named}; sleep 2; scontrol resume {named}"));
    portal.resume().await;
    let api = Api::new(&portal.url, api.token);
    seen(&api, unseen, "COMPLETED").await;

    // While the controller is down, pages work, and what is asked for waits.
    cluster.control("halt");
    let admin = portal.logged_in("admin").await;
    until("the page gives the data's age", async || {
        admin.get("/queue").await.all("#silence").concat().contains("last answered at").then_some(())
    })
    .await;
    let (status, waiting) = api.post("/jobs", json!({ "command": "sleep 1; echo at last", "time_limit": "2m" })).await;
    assert_eq!((status, &waiting["slurm_id"]), (201, &Value::Null));
    assert_has(waiting["reason"].as_str().unwrap(), "Slurm does not answer");
    let withdrawn = api.batch("-G 1 -t 1 -J withdrawn", "true").await;
    api.cancel(withdrawn).await;
    api.ends_as(withdrawn, "CANCELLED").await;
    api.cancel(cancelled).await;
    assert_eq!(api.job(cancelled).await["state"], "RUNNING");
    cluster.control("resume");
    assert_eq!(api.ends_as(waiting["id"].as_i64().unwrap(), "COMPLETED").await, "at last\n");
    api.ends_as(cancelled, "CANCELLED").await;
    api.cancel(named).await;

    let jobs = all_have_ended(&api).await;
    assert_eq!((jobs.len(), api.job(named).await["attempts"].as_array().unwrap().len()), (17, 2), "{jobs:?}");
    assert_lacks(&cluster.root("sacct -aXn -S now-3600 -o JobName"), "withdrawn");
    let mut sums = BTreeMap::new();
    jobs.iter().for_each(|job| {
        *sums.entry(job["project"].as_str().unwrap().into()).or_insert(0) += job["gpu_seconds"].as_i64().unwrap_or(0)
    });
    assert_eq!(sums, gpu_seconds(&cluster));
    let allocation = &api.get("/projects/starter").await["allocation"];
    assert_eq!((allocation["raw"].as_i64(), allocation["held"].as_i64()), (Some(sums["starter"]), Some(0)));
    portal.admin_says(&["verify"]);
}

pub async fn a_job_is_submitted_exactly_once_and_slurm_is_asked_little() {
    let cluster = Cluster::start("");
    let mut setup = cluster.setup(Setup::default(), PRICES);
    setup.site = setup.site.replace("timeout_seconds = 15", "timeout_seconds = 5");
    let (mut portal, admin, api) = cluster.portal(setup).await;
    let submit =
        async |name: &str| api.post("/jobs", json!({ "name": name, "command": "sleep 1", "time_limit": "1m" })).await;

    cluster.fault("sbatch", "echo 'sbatch: error: your quota is low' >&2; $real \"$@\"; exit 1");
    let job = submit("warned").await.1;
    assert!(job["slurm_id"].is_i64() && job["warnings"][0]["message"] == "sbatch: error: your quota is low", "{job}");
    assert_has(&admin.get(&format!("/jobs/{}", job["id"])).await.text(), "your quota is low");
    cluster.fault("sbatch", "");
    let refusal = api.refusal("/jobs", json!({ "script": "#SBATCH -G 1 --reservation=none\ntrue" })).await;
    assert_has(&refusal, "Slurm refused it: Requested reservation is invalid.");

    // The answer is lost, and then the request.
    cluster.fault("sbatch", "$real \"$@\" > /dev/null; sleep 60");
    let unanswered = submit("unanswered").await.1["id"].as_i64().unwrap();
    api.ends_as(unanswered, "COMPLETED").await;
    cluster.fault("sbatch", "echo 'sbatch: error: Socket timed out on send/recv operation' >&2; exit 1");
    let unheard = submit("unheard").await.1["id"].as_i64().unwrap();
    until("it has been tried", async || api.job(unheard).await["notice"].is_string().then_some(())).await;
    cluster.fault("sbatch", "");
    api.ends_as(unheard, "COMPLETED").await;

    // The portal is killed while sbatch runs.
    cluster.fault("sbatch", "sleep 2");
    let (calls, request) = (cluster.calls("sbatch"), api.request(reqwest::Method::POST, "/jobs"));
    tokio::spawn(request.json(&json!({ "name": "orphan", "command": "true", "time_limit": "1m" })).send());
    until("sbatch runs", async || (cluster.calls("sbatch") > calls).then_some(())).await;
    portal.stop(Signal::KILL);
    portal.resume().await;
    let (api, admin) = (Api::new(&portal.url, api.token.clone()), portal.logged_in("admin").await);
    cluster.fault("sbatch", "");
    api.ends_as(unheard + 1, "COMPLETED").await;
    assert_eq!(cluster.root("squeue -h -t all -o %j | sort | xargs"), "orphan unanswered unheard warned");
    assert_eq!(all_have_ended(&api).await.len(), 5);

    // Without accounting, nothing is marked as ended.
    let running = api.keep_running("echo ready; sleep 600").await;
    let number = seen(&api, running, "RUNNING").await["slurm_id"].clone();
    cluster.fault("sacct", "echo 'sacct: error: Problem talking to the database' >&2; exit 1");
    until("the page says so", async || {
        admin.get("/jobs").await.text().contains("accounting last answered").then_some(())
    })
    .await;
    cluster.root(&format!("scancel {number}"));
    let polls = cluster.calls("squeue");
    until("some polls have passed", async || (cluster.calls("squeue") > polls + 3).then_some(())).await;
    assert_eq!(api.job(running).await["state"], "RUNNING");
    cluster.fault("sacct", "");
    api.ends_as(running, "CANCELLED").await;

    // Neither jobs nor viewers add calls.
    cluster.sbatch("unix2", "-H -a 0-999 -G 1 --wrap true");
    until("all are in the queue", async || (api.get("/queue").await["waiting_count"] == 1000).then_some(())).await;
    let count = || ["squeue", "sacct", "sinfo", "scontrol", "sacctmgr", "sshare"].map(|command| cluster.calls(command));
    let (began, before, mut views) = (Instant::now(), count(), 0);
    while views < 100 || began.elapsed() < Duration::from_secs(3) {
        admin.get(["/", "/queue", "/cluster", "/jobs/new", "/admin/slurm"][views % 5]).await.ok();
        views += 1;
    }
    let (calls, rounds) =
        (count().iter().sum::<usize>() - before.iter().sum::<usize>(), began.elapsed().as_secs() as usize + 2);
    assert!(calls <= 4 * rounds + 8 * rounds.div_ceil(12), "{calls} calls in {rounds} rounds");
    portal.admin_says(&["verify"]);
}
