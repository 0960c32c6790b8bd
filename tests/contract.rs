//! What a job does on either scheduler. Both have the nodes of the test cluster, with two cards of the type a2.

use serde_json::{Value, json};

use crate::support::{Api, Client, Cluster, Portal, Setup, Smtp, assert_has, marker, sleepers, time, until};

pub const PRICES: &str = "[gpus.a100]\nprice = 2\n[gpus.a800]\n[gpus.a2]\nprice = 0.5";

struct Contract<'a> {
    portal: &'a Portal,
    admin: &'a Client,
    api: &'a Api,
    smtp: &'a Smtp,
    cluster: Option<&'a Cluster>,
}

async fn is(api: &Api, job: i64, state: &str) -> Value {
    until(&format!("job {job} is {state}"), async || Some(api.job(job).await).filter(|job| job["state"] == state)).await
}

impl Contract<'_> {
    async fn a_job_runs_as_it_says_and_is_charged_at_its_price(&self) {
        let script = "#!/bin/bash\n#SBATCH -G a100:2 -c 2 -t 3 -J first --export=ALL,RATE=0.1 -o ~/%x.log -e logs/%j.err
            echo $SLURM_JOB_NAME $SLURM_JOB_ACCOUNT $SLURM_CPUS_PER_TASK $CUDA_VISIBLE_DEVICES $RATE \"$1\" $SERVER_SECRET
            echo $SLURM_JOB_ID > result; echo trouble >&2; sleep 2; exit 3";
        let id = self.api.submit(json!({ "script": script, "arguments": ["two; words"] })).await;
        assert_eq!(self.api.ends_as(id, "FAILED").await, "first starter 2 0,1 0.1 two; words\n");
        let job = self.api.job(id).await;
        let seconds = time(&job["ended_at"]) - time(&job["started_at"]);
        let figures =
            ["exit_code", "gpu_seconds", "charged_gpu_seconds", "held_gpu_seconds"].map(|name| job[name].as_i64());
        assert!(seconds >= 2 && figures == [3, 2 * seconds, 4 * seconds, 0].map(Some), "{job}");
        assert_eq!(self.api.get(&format!("/jobs/{id}/log?errors=true")).await["text"], "trouble\n");
        // The id that the job sees is the one that its page shows.
        let number = self.admin.get(&format!("/jobs/{id}/files/result")).await.html;
        assert_has(
            &self.admin.get(&format!("/jobs/{}", number.trim())).await.text(),
            &format!("Job {} of admin", number.trim()),
        );
    }

    async fn an_array_keeps_its_throttle_and_others_wait_for_it(&self) {
        let array = self
            .api
            .batch("-G a800:1 -t 1 -a 1,3,5%1", "sleep 1; echo task $SLURM_ARRAY_TASK_ID; ((SLURM_ARRAY_TASK_ID < 5))")
            .await;
        let after = self.api.batch(&format!("-G a800:1 -t 1 -d afterany:{array}"), "true").await;
        let never = self.api.batch(&format!("-G a800:1 -t 1 -d afterok:{array}"), "true").await;
        self.api.says(after, "It depends on").await;
        let mut free_from = 0;
        for (job, printed, state) in [
            (array, "task 1\n", "COMPLETED"),
            (array + 1, "task 3\n", "COMPLETED"),
            (array + 2, "task 5\n", "FAILED"),
            (after, "", "COMPLETED"),
        ] {
            assert_eq!(self.api.ends_as(job, state).await, printed);
            let job = self.api.job(job).await;
            // Times are whole seconds.
            assert!(time(&job["started_at"]) + 1 >= free_from, "{job}");
            free_from = time(&job["ended_at"]);
        }
        let number = self.api.job(array).await["slurm_id"].as_i64().unwrap_or(array);
        assert_eq!(self.api.get(&format!("/jobs/{number}_3")).await["id"], array + 1);
        self.api.ends_as(never, "CANCELLED").await;
        self.api.says(never, "dependency can never be met").await;
    }

    async fn a_job_waits_is_held_and_is_cancelled(&self) {
        let (api, sleep) = (self.api, marker());
        let blocker = api.batch("-G a2:2 -t 10", &format!("echo ready; sleep {sleep}")).await;
        api.prints(blocker, "ready").await;
        let waiter = api.batch("-G a2:1 -t 2", "echo ran").await;
        let waiting = until("a start is foreseen", async || {
            Some(api.says(waiter, "Waiting for GPUs").await).filter(|job| !job["estimated_start"].is_null())
        })
        .await;
        let limit_ends = time(&api.job(blocker).await["started_at"]) + 600;
        assert!((time(&waiting["estimated_start"]) - limit_ends).abs() <= 60, "{waiting}");
        assert_eq!(waiting["held_gpu_seconds"], 60);
        let supply = api.get("/cluster").await["gpu_types"].clone();
        assert_eq!(supply.as_array().unwrap().iter().find(|each| each["name"] == "a2").unwrap()["free"], 0);

        let array = api.batch("-G a2:1 -t 2 -a 0-9 -J doomed --mail-type=END", "true").await;
        api.decide(&format!("/jobs/{array}"), "cancel?array=true", Value::Null).await;
        assert_eq!(api.ended(array + 9).await["charged_gpu_seconds"], Value::Null);
        assert_has(&self.smtp.mail("admin@example.org", "was cancelled: doomed").await.plain, "10 CANCELLED");

        api.order(waiter, "hold").await;
        if let Some(cluster) = self.cluster {
            cluster.shows(&format!("squeue -h -o %r -j {}", waiting["slurm_id"]), "JobHeldUser").await;
        }
        api.cancel(blocker).await;
        api.ends_as(blocker, "CANCELLED").await;
        until("its processes are gone", async || sleepers(&sleep).is_empty().then_some(())).await;
        api.ends_as(api.batch("-G a2:2 -t 1", "true").await, "COMPLETED").await;
        assert_eq!(api.says(waiter, "On hold").await["hold"], "owner");
        api.order(waiter, "release").await;
        assert_eq!(api.ends_as(waiter, "COMPLETED").await, "ran\n");
    }

    async fn a_job_gets_more_time_and_each_attempt_is_charged(&self) {
        let api = self.api;
        let script =
            "echo run ${SLURM_RESTART_COUNT:-0}; sleep 1; ((SLURM_RESTART_COUNT)) || { echo ready; sleep 600; }";
        let id = api.batch("-G a800:1 -t 5 --open-mode=append", script).await;
        api.prints(id, "ready").await;
        let number = is(api, id, "RUNNING").await["slurm_id"].clone();
        api.decide(&api.ask(json!({ "kind": "extension", "job": id, "time": "10m" })).await, "approve", json!({}))
            .await;
        if let Some(cluster) = self.cluster {
            cluster.shows(&format!("squeue -h -o %l -j {number}"), "15:00").await;
        }
        let job = api.job(id).await;
        assert_eq!((job["time_limit_minutes"].as_i64(), job["held_gpu_seconds"].as_i64()), (Some(15), Some(900)));
        api.order(id, "requeue").await;
        if let Some(cluster) = self.cluster {
            // Slurm would wait two minutes. The extension was for one attempt.
            api.says(id, "start time has not come").await;
            cluster.shows(&format!("squeue -h -o %l -j {number}"), "5:00").await;
            cluster.hurry(&number).await;
        }
        let (log, job) = (api.ends_as(id, "COMPLETED").await, api.job(id).await);
        assert!(log.starts_with("run 0\n") && log.ends_with("run 1\n"), "{log}");
        let attempts = job["attempts"].as_array().unwrap();
        assert_eq!(
            Vec::from_iter(attempts.iter().map(|each| each["state"].as_str().unwrap())),
            ["COMPLETED", "REQUEUED"]
        );
        let charges = Vec::from_iter(attempts.iter().map(|each| each["charged_gpu_seconds"].as_i64().unwrap()));
        assert!(
            charges.iter().all(|charge| *charge > 0) && job["charged_gpu_seconds"] == charges.iter().sum::<i64>(),
            "{job}"
        );
    }

    async fn sbatch_prints_the_id_that_the_job_sees_and_waits(&self) {
        let mut sbatch = self.portal.program();
        sbatch.args(["sbatch", "--parsable", "--wait", "-G", "a800:1", "--wrap", "echo $SLURM_JOB_ID; exit 7"]);
        // On Slurm, the job starts where sbatch is called.
        self.cluster.map(|cluster| sbatch.current_dir(cluster.root("mkdir -m 777 scratch; realpath scratch")));
        let output =
            sbatch.env("GPUPORT_URL", &self.portal.url).env("GPUPORT_TOKEN", &self.api.token).output().unwrap();
        let printed = String::from_utf8(output.stdout).unwrap();
        assert_eq!((output.status.code(), self.api.log(printed.trim().parse().unwrap()).await), (Some(7), printed));
    }
}

pub async fn holds(cluster: Option<&Cluster>) {
    let smtp = Smtp::start().await;
    let (portal, admin, api) = &match cluster {
        Some(cluster) => cluster.portal(cluster.setup(Setup::with_mail(&smtp), PRICES)).await,
        None => {
            let site = include_str!("sites/test-cluster.toml").replace("[gpus.a100]\n[gpus.a800]\n[gpus.a2]", PRICES);
            let (portal, admin) = Portal::with_admin(Setup { site, ..Setup::with_mail(&smtp) }).await;
            let api = portal.api("admin");
            (portal, admin, api)
        }
    };
    let contract = Contract { portal, admin, api, smtp: &smtp, cluster };
    contract.a_job_runs_as_it_says_and_is_charged_at_its_price().await;
    contract.an_array_keeps_its_throttle_and_others_wait_for_it().await;
    contract.a_job_waits_is_held_and_is_cancelled().await;
    contract.a_job_gets_more_time_and_each_attempt_is_charged().await;
    contract.sbatch_prints_the_id_that_the_job_sees_and_waits().await;
    let jobs = api.get("/jobs").await["items"].clone();
    let charged: i64 = jobs.as_array().unwrap().iter().filter_map(|job| job["charged_gpu_seconds"].as_i64()).sum();
    assert_eq!(api.balance("starter").await, [charged, 0, 3_600_000 - charged]);
    portal.admin_says(&["verify"]);
}

#[tokio::test]
async fn on_the_embedded_executor() {
    holds(None).await;
}
