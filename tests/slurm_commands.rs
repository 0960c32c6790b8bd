//! Slurm's commands: beside the real ones, and on the embedded executor under tools that were written for those.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::slurm::{link, seen};
use crate::support::{Cluster, PYTHON, Portal, Setup, Shell, assert_has, assert_lacks};

/// JOBS stands for the ids of those that have ended by themselves.
const SAME: [&str; 30] = [
    "squeue -S i",
    "squeue -l -S -i | tail -n +2",
    "squeue -h -r -t pd -S i -o '%i|%F|%K|%j|%u|%a|%P|%q|%T|%r|%V|%C|%D|%l|%L'",
    "squeue -u unix2 -S i -o 'job %.5i, %3j %.12T;%N'",
    "squeue --user=unix1 -t R -o '%A %N %S %e %m %b %C'",
    "squeue -S i -O JobArrayID:12,Name,StateCompact:.4,UserName:7x,NumCPUs,TimeLimit,ReasonList",
    "squeue -h -p short -o %i",
    "squeue -n sweep",
    "squeue -j $ARRAY -h -o %i",
    "squeue -j ${ARRAY}_3 -h -o '%T %j'",
    "squeue -j $JOBS",
    "squeue -j $JOBS -t all -S i -o '%i %t %R'",
    "squeue -w gpu1 -h -o %j",
    "sacct -a -j $JOBS",
    "sacct -a -X -n -P -j $JOBS -o JobID,JobIDRaw,JobName,User,Account,Partition,QOS,State,ExitCode,Submit,Start,End,Elapsed,ElapsedRaw",
    "sacct -a -X -p -j $JOBS --format=jobid,alloctres,reqmem,timelimit,ncpus,nnodes,nodelist,cputime",
    "sacct -a -j $JOBS -o jobname%-20,elapsed%6,state%4,nodelist,user",
    "sacct -a -b -j $JOBS",
    "sacct -a -X -s f -S now-1hour -E now -o jobid,state",
    "sacct -a -o JobID,State,NodeList --parsable2 -j $ARRAY",
    "sacct -X -u unix1,unix2 -S now-1day -P -o jobid,state,start,end",
    "sinfo",
    "sinfo -N",
    "sinfo -s",
    "sinfo -h -p main -o '%P %D %c %m %C'",
    "sinfo -N -p short -o '%N %f %T %.9l %E'; sinfo -n gpu1 -o %G",
    "sinfo -h -t mix -O Partition:10,NodeList,StateLong,CPUsState,AllocMem",
    "scontrol show hostnames 'gpu[08-10],a'",
    "scontrol show job 999999 2>&1 | grep -o 'Invalid job id specified'",
    "squeue -j 999999 2>&1 | grep -o 'Invalid job id specified'",
];

/// Without what the clock changes between two calls.
fn timeless(text: &str) -> String {
    let is_moving =
        |word: &str| word.len() == 4 && word.as_bytes()[1] == b':' && word != "0:00" && !word.starts_with('5');
    Vec::from_iter(text.split(' ').map(|word| if is_moving(word) { "M:SS" } else { word })).join(" ")
}

pub async fn they_print_what_slurms_own_print() {
    let cluster = Cluster::start("");
    let mut setup = cluster.setup(Setup::default(), crate::contract::PRICES);
    setup.site = format!("show_job_names = true\n{}", setup.site);
    let (portal, admin) = Portal::with_admin(setup).await;
    let api = &portal.api("admin");
    for name in ["unix1", "unix2"] {
        portal.member(&admin, name, "-").await;
    }
    link(api, "unix1 unix1\nunix2 unix2").await;
    let ended =
        ["-G a100:2 -c 3 --mem 3G -J a-name-that-is-long --wrap 'sleep 1'", "-p short --mem 500 --wrap 'exit 3'"];
    let ended = ended.map(|job| cluster.sbatch("unix1", &format!("-t 5 {job}")));
    let running = cluster.sbatch("unix1", "-t 1-2 --gres gpu:a100:8 --mem 1G -c 2 -J training --wrap 'sleep 600'");
    let array = cluster.sbatch("unix2", "-t 90 -a 1-4,7 --mem 1G --hold -J sweep --wrap true");
    cluster.sbatch("unix2", &format!("-p short --mem 1G -d afterok:{running} --wrap true"));
    let last = cluster.sbatch("unix2", "-N 2 --mem 1G --begin now+1day -t 5 -J later --wrap true");
    cluster.root("scontrol update nodename=gpu2 state=drain reason='a fan is loose'");
    for (id, state) in [(ended[0], "COMPLETED"), (ended[1], "FAILED"), (running, "RUNNING"), (last, "PENDING")] {
        seen(api, id, state).await;
    }
    let shell = Shell::logged_in(&portal, api);
    let names = format!("export TZ=Asia/Tokyo JOBS={},{} ARRAY={array}; set +e +o pipefail", ended[0], ended[1]);
    let both = |command: &str| {
        let line = format!("{names}; echo .; {command}; echo .");
        [cluster.root(&line), shell.says(&line)].map(|printed| timeless(&printed))
    };
    let differ = |command| {
        let [real, ours] = both(command);
        (real != ours || real.len() < 5).then(|| format!("{command}\nSlurm{real}\ngpuport{ours}\n\n"))
    };
    // Slurm takes a while to give its reasons, and the portal to read them.
    let (began, mut differences) = (std::time::Instant::now(), String::from("none looked for"));
    while !differences.is_empty() && began.elapsed().as_secs() < 40 {
        differences = SAME.into_iter().filter_map(differ).collect();
    }
    assert!(differences.is_empty(), "{differences}");
    for subject in [
        format!("job {running}"),
        format!("job {}", ended[1]),
        format!("job {array}"),
        "node gpu1".into(),
        "node gpu2".into(),
    ] {
        // Slurm lists a node's types of GPU as its own file has them, and the portal by name.
        let [real, ours] = both(&format!("scontrol show {subject}"));
        let real = real.replace("Gres=gpu:a800:4,gpu:a2:2", "Gres=gpu:a2:2,gpu:a800:4");
        let is_comparable =
            |pair: &&str| !["RunTime", "UserId", "TRES", "GresUsed"].iter().any(|key| pair.starts_with(key));
        let (real, ours) = (
            BTreeSet::from_iter(real.split_whitespace()),
            Vec::from_iter(ours.split_whitespace().filter(is_comparable)),
        );
        assert!(ours.len() > 9 && ours.iter().all(|pair| real.contains(pair)), "{ours:?}\n{real:?}");
    }
    shell.says(&format!("scancel {array}_[1-2]; scancel -u unix2 -p short"));
    cluster.shows("squeue -h -r -u unix2 -S i -o %K", "3\n4\n7\nN/A").await;
}

#[tokio::test]
async fn they_keep_to_what_a_user_may_see_and_do() {
    let (portal, admin) = Portal::with_admin(Setup::default()).await;
    admin.create_project("other", "10").await.ok();
    portal.member(&admin, "outsider", "other").await;
    let (api, outsider) = (portal.api("admin"), portal.api("outsider"));
    let (own, other) = (Shell::logged_in(&portal, &api), Shell::logged_in(&portal, &outsider));
    own.says("sbatch -W -J private --wrap true; sbatch -G 2 -J private --wrap 'sleep 600'; sbatch -G 1 -a 0-9%3 -J private --wrap true");
    other.says("sbatch -H --wrap true");
    api.says(3, "Waiting for GPUs").await;
    assert_eq!(
        other.says("squeue -h -o '%i %j %t %r'"),
        "3_[0-9%3] (hidden) PD Resources\n13 wrap PD JobHeldUser\n2 (hidden) R None"
    );
    for command in [
        "squeue --json",
        "sacct -a",
        "sacct -j 1,2,3 --json",
        "scontrol show job",
        "scontrol show job 2",
        "squeue -t all -n private",
    ] {
        assert_lacks(&other.says(command), "private");
    }
    assert_lacks(&other.says("scontrol show job 2"), "/home/admin");
    assert_has(&own.says("scontrol -o show job 2"), "StdOut=/home/admin/slurm-2.out");
    other.is_refused("scontrol show job 1", "Invalid job id");
    other.is_refused("scancel 2", "Access/permission denied");
    other.is_refused("scontrol hold 3", "not yours");
    for (command, cause) in [
        ("squeue --iterate=5", "--iterate"),
        ("squeue -o %Z", "%Z is not supported"),
        ("sacct -o ConsumedEnergy", "ConsumedEnergy” is not supported"),
        ("sacct -S yesterday", "Invalid time"),
        ("scancel --signal=USR1 2", "--signal"),
        ("scancel", "No job identification"),
        ("scancel --me ''", "Invalid job id"),
        ("squeue -j $(printf '1_[0-9999],%.0s' {1..30})", "may name 200000"),
        ("squeue -o %all", "%all is not supported"),
        ("sinfo --bogus", "--bogus"),
        ("scontrol update JobId=2", "update"),
        ("squeue -u nobody", "Invalid user"),
    ] {
        own.is_refused(command, cause);
    }
    for command in ["squeue", "sacct", "sinfo", "scontrol show node", "scancel 1", "sbatch --test-only --wrap true"] {
        let (name, rest) = command.split_once(' ').unwrap_or((command, ""));
        assert!(serde_json::from_str::<Value>(&own.says(&format!("{name} --json {rest}"))).unwrap().is_object());
    }
    own.says("scancel -t pending");
    api.ends_as(12, "CANCELLED").await;
    assert_eq!(
        own.says("squeue -h -o %i; sacct -nP -j 1,3_4 -o jobid,state"),
        "13\n2\n1|COMPLETED\n1.batch|COMPLETED\n3_4|CANCELLED"
    );
}

pub async fn submitit_works_unmodified() {
    let folder = tempfile::tempdir().unwrap();
    let home = folder.path().display();
    let mounts = format!(
        "chown 5001:5001 {home}; {{ cat /etc/passwd; echo gpuport-linked:x:5001:5001::{home}:/bin/bash; }} > passwd; mount --bind passwd /etc/passwd"
    );
    let (portal, admin) = Portal::with_admin(Setup { mounts, ..Setup::default() }).await;
    admin.submit("/admin/users/admin", "/link", &[("unix_account", "gpuport-linked")]).await.ok();
    let mut shell = Shell::new();
    shell.home = folder.path().into();
    let (shell, script) = (
        shell.logging_in(&portal.url, &portal.api("admin")),
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/sweep_submitit.py"),
    );
    let printed = shell.says(&format!("chown -R 5001 .config; umask 0; timeout 200 {PYTHON}/bin/python {script}"));
    assert_eq!(printed, "slurm ('1', 1) [('2_0', 4), ('2_1', 9), ('2_2', 16)]\nTrue COMPLETED\nTrue\nFalse");
    portal.api("admin").ends_as(6, "CANCELLED").await;
}
