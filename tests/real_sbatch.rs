//! Generated scripts, judged by `gpuport check` and by a real Slurm. Set `SEED` and `SCRIPTS` for a longer run.

use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Output};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::check::{TEST_CLUSTER, check};

const CONTROL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/slurm/test-cluster");

/// Each option with its spellings, and then values both good and bad.
const OPTIONS: [(&str, &str); 26] = [
    ("--time -t", "5 0 90:30 3:59:59 4:00:01 2-3 1-2:3 0-0:0:1 unlimited -1 1- 1h 1.5 :5 1:2:3:4"),
    ("--mem", "1 900K 3g 48GB 2000G 2001G 0 1.5G 4GiB -1 G"),
    ("--mem-per-cpu", "100 4G 40G 2T x"),
    ("--mem-per-gpu", "2G 300G 1T"),
    ("--cpus-per-task -c --cpus-per-t", "1 3 16 64 65 0 two +2 2.0"),
    ("--cpus-per-gpu", "1 6 20 65"),
    ("--ntasks -n", "1 2 3 8 70 129 0"),
    ("--ntasks-per-node --tasks-per-node", "1 2 4 65"),
    ("--ntasks-per-gpu", "1 2"),
    ("--nodes -N", "1 1 2 2 3 1-2 2-4 2-1 x"),
    (
        "--gres",
        "gpu gpu:1 gpu:2 gpu:7 gpu:9 gpu:0 gpu:a100 gpu:a100:8 gpu:a800:2 gpu:a2:3 gpu:a2:1,gpu:a800:1 gpu:h1:1 \
            none gpu: gpu=1 tpu:1",
    ),
    ("--gpus -G", "1 2 4 9 14 15 a100:3 a2:2 a800:5"),
    ("--gpus-per-node", "1 2 6 7 a800:4"),
    ("--gpus-per-task", "1 2 a100:4"),
    ("--partition -p --part", "main short main,short long"),
    ("--nodelist -w", "gpu1 gpu2 gpu[1-2] gpu3"),
    ("--exclude -x", "gpu1 gpu2 gpu[1-2] gpu9"),
    ("--constraint -C", "nvlink pcie nvlink|pcie nvlink&pcie fast"),
    ("--array -a", "0-3 1,3,5 1-9:4%2 7 1000 999-1001 3-1 1-4:0 a 1-2%0"),
    ("--job-name -J --job", "plain \"two~words\" 'it\"s' a\\#b a#b x=y é a\\\\b"),
    ("--comment", "'~a~' -x a\"b~c\"d"),
    ("--mail-type", "end BEGIN,fail all none END,odd odd TIME_LIMIT_50"),
    ("--begin -b", "now now+1day now+90 noon 23:59 2099-01-02 2099-01-02T03:04 01/02/68 soon now+1h 25:00"),
    ("--signal", "USR1 B:sigterm@5 10@70000 R:2@1 FOO @5"),
    ("--hint", "nomultithread compute_bound fast"),
    ("--requeue --no-requeue --exclusive --nice --contiguous -O --nonsense --no -Z stray", ""),
];

fn generated(random: &mut fastrand::Rng) -> String {
    let mut script = String::from("#!/bin/bash");
    for index in 0..random.usize(1..6) {
        let (names, values) = random.choice(OPTIONS).unwrap();
        let mut any = |words: &'static str| random.choice(words.split(' ').collect::<Vec<_>>()).unwrap();
        let (name, value) = (any(names), any(values).replace('~', " "));
        let joint = if value.is_empty() {
            ""
        } else if random.bool() {
            " "
        } else if name.starts_with("--") {
            "="
        } else {
            ""
        };
        let start = if index > 0 && random.u8(0..4) == 0 {
            " "
        } else {
            random.choice(["\n#SBATCH ", "\n#SBATCH\t", " # note\n\n#SBATCH  "]).unwrap()
        };
        script += &format!("{}{name}{joint}{value}", if index == 0 { "\n#SBATCH " } else { start });
    }
    script + "\ntrue\n"
}

struct Cluster(TempDir);

impl Cluster {
    fn up() -> Self {
        let cluster =
            Self(tempfile::Builder::new().permissions(std::fs::Permissions::from_mode(0o755)).tempdir().unwrap());
        assert!(Command::new(CONTROL).arg("up").arg(cluster.0.path()).output().unwrap().status.success());
        cluster
    }

    /// As an ordinary user.
    fn run(&self, command: &[&str]) -> Output {
        let mut runuser = Command::new("runuser");
        runuser.args(["-u", "nobody", "--"]).args(command).current_dir(self.0.path().join("jobs"));
        runuser.env("SLURM_CONF", self.0.path().join("etc/slurm.conf")).env("TZ", "UTC").output().unwrap()
    }

    /// The job as the controller holds it, or why it could never run.
    fn verdict(&self, script: &str) -> Result<String, String> {
        std::fs::write(self.0.path().join("jobs/job.sh"), script).unwrap();
        // A start far ahead keeps it from running. Unlike a hold, that does not skip the check that some node fits.
        let queued = self.run(&["sbatch", "--begin=now+50weeks", "--parsable", "job.sh"]);
        if !queued.status.success() {
            return Err(String::from_utf8_lossy(&queued.stderr).into());
        }
        let shown = self.run(&["scontrol", "show", "job", String::from_utf8_lossy(&queued.stdout).trim()]);
        let shown = String::from_utf8_lossy(&shown.stdout).into_owned();
        // Slurm takes some jobs that no nodes can hold, and leaves them waiting. A trial run tells,
        // unless the job names
        // some of its nodes: the trial then looks at those alone.
        let nodes: usize = shown.split("NumNodes=").nth(1).unwrap().split(['-', ' ']).next().unwrap().parse().unwrap();
        let partly_named = nodes == 2 && shown.contains("ReqNodeList=gpu") && !shown.contains("ReqNodeList=gpu[");
        let widened = if partly_named { "--nodelist=gpu[1-2]" } else { "--test-only" };
        if self.run(&["sbatch", "--test-only", widened, "job.sh"]).status.success() {
            Ok(shown)
        } else {
            Err("waits for ever".into())
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = Command::new(CONTROL).arg("down").arg(self.0.path()).output();
    }
}

/// What `scontrol show job` must show, if we understood the script as Slurm did.
fn expected(understood: &Value) -> Vec<String> {
    let text = |key: &str| {
        understood[key].as_str().map(String::from).or(understood[key].as_i64().map(|number| number.to_string()))
    };
    let limit =
        understood["time_limit_minutes"].as_i64().map(|minutes| scheduler_bridge::units::Minutes(minutes).slurm());
    let memory = &understood["memory"];
    let size = memory["mb"].as_i64().map(|mb| match mb {
        1.. if mb % (1 << 20) == 0 => format!("{}T", mb >> 20),
        _ => scheduler_bridge::units::MebiBytes(mb).to_string(),
    });
    let shown = [
        ("JobName=", text("job_name").map(|name| name + "\n")),
        ("Comment=", text("comment")),
        ("TimeLimit=", limit.or(text("time_limit_minutes").map(|word| word.to_uppercase()))),
        ("CPUs/Task=", text("cpus_per_task").map(|count| count + " ")),
        ("NtasksPerN:B:S:C=", text("tasks_per_node").map(|count| count + ":")),
        ("MinMemoryNode=", size.clone().filter(|_| memory["per"] == "node")),
        ("MinMemoryCPU=", size.filter(|_| memory["per"] == "cpu")),
        ("MemPerTres=gres:gpu:", memory["mb"].as_i64().filter(|_| memory["per"] == "gpu").map(|mb| mb.to_string())),
        ("Features=", text("constraint")),
        ("Nice=", text("nice")),
        ("Requeue=", understood["requeue"].as_bool().map(|on| u8::from(on).to_string())),
        ("ArrayTaskThrottle=", understood["array"]["limit"].as_i64().map(|limit| limit.to_string())),
    ];
    shown.into_iter().filter_map(|(key, value)| Some(format!("{key}{}", value?))).collect()
}

pub fn compare() {
    let setting = |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let (cluster, mut random, scripts) =
        (Cluster::up(), fastrand::Rng::with_seed(setting("SEED", 1)), setting("SCRIPTS", 400));
    let (mut differences, mut accepted) = (Vec::new(), 0);
    for _ in 0..scripts {
        let script = generated(&mut random);
        let (ours, theirs) = (check(TEST_CLUSTER, &script), cluster.verdict(&script));
        let understood = &ours["understood"];
        // Slurm takes a job that is too long for its partition, and leaves it waiting for ever.
        let too_long = understood["partition"] == "short"
            && understood["time_limit_minutes"]
                .as_i64()
                .map_or(understood["time_limit_minutes"].is_string(), |minutes| minutes > 240);
        let agree = match &theirs {
            Ok(shown) if !too_long => {
                ours["accepted"] == true && expected(understood).iter().all(|part| shown.contains(part))
            }
            _ => ours["accepted"] == false,
        };
        accepted += u64::from(ours["accepted"] == true);
        if !agree {
            let theirs = theirs
                .map(|shown| expected(understood).into_iter().filter(|part| !shown.contains(part)).collect::<Vec<_>>());
            differences
                .push(format!("{script:?}\n  sbatch: {theirs:?}\n  ours: {}", json!(ours["problems"][0]["message"])));
        }
    }
    assert!(differences.is_empty(), "{} of {scripts} differ:\n{}", differences.len(), differences.join("\n"));
    assert!(
        (scripts / 8..scripts * 7 / 8).contains(&accepted),
        "the scripts should be a mix, but {accepted} were accepted"
    );
}
