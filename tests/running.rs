//! What a Slurm script finds inside a job, and `gpuport sbatch`.

use std::process::Output;

use serde_json::json;

use crate::support::{Portal, Setup, assert_has};

const SITE: &str = "[gpus.g]\n[[nodes]]\nnames = 'box'\ncpus = 8\nmemory = '8G'\ngpus = { g = 4 }";

#[tokio::test]
async fn a_script_finds_its_variables_its_folders_and_its_steps() {
    let (portal, admin) = Portal::with_admin(Setup::with_site(SITE)).await;
    let api = portal.api("admin");
    api.run("mkdir ~/work; mkdir -p $SLURM_TMPDIR/closed/deep; chmod 0 $SLURM_TMPDIR/closed").await;
    assert_eq!(std::fs::read_dir(portal.data().join("scratch")).unwrap().count(), 0);

    let options =
        "-J fit -G 2 -n 2 -c 2 --mem=1G -D work -o logs/%x-%j.out -e %u.err --export=ALL,RATE=0.1,SLURM_JOB_ID=9";
    let script = "echo $PWD $RATE $SLURM_JOB_ID $SLURM_JOB_NAME $SLURM_NTASKS $SLURM_CPUS_PER_TASK $SLURM_MEM_PER_NODE
        echo $(scontrol show hostnames) $(whoami) $(df --output=size -m /dev/shm | tail -1) $(ls -A $SLURM_TMPDIR)
        srun --gpus-per-task=1 sh -c 'echo $SLURM_PROCID/$SLURM_NTASKS on $CUDA_VISIBLE_DEVICES' | sort
        for step in 1 2; do srun -n1 --exact -G1 sh -c 'echo $CUDA_VISIBLE_DEVICES; sleep 1' & done | sort
        srun -n 9 true; srun sh -c 'exit $((SLURM_PROCID * 7))'; echo $?";
    let job = api.batch(options, script).await;
    let expected = "/home/admin/work 0.1 2 fit 2 2 1024\nbox admin 1024\n0/2 on 0\n1/2 on 1\n0\n1\n7\n";
    assert_eq!(api.ends_as(job, "COMPLETED").await, expected);
    let files = api.run("cd ~/work; ls logs; cat admin.err").await.1;
    assert_eq!(files, "fit-2.out\nsrun: error: 9 tasks need a CPU each, and the job has 4\n");
    assert_has(&api.ends_as(api.batch("-G 1 -D /tmp/missing", "true").await, "FAILED").await, "missing");
    for option in ["-o /etc/x", "-D /scratch/me"] {
        assert_has(&api.refusal("/jobs", json!({ "script": format!("#SBATCH {option}\ntrue") })).await, "in your home");
    }
    let page = admin.get(&format!("/jobs/{job}")).await;
    assert_has(&page.all("#errors").concat(), "9 tasks need a CPU each");
    assert_has(&page.all("#files").concat(), "/home/admin/work");

    let steps = "srun -l sh -c 'echo $SLURM_STEP_ID' | sort; srun -n1 --gres=none sh -c 'echo $SLURM_STEP_ID [$CUDA_VISIBLE_DEVICES]'
        srun -K sh -c '[ $SLURM_PROCID = 0 ] && exit 5; exec sleep 600'; echo $?; scontrol show job $SLURM_JOB_ID | grep NumTasks
        ! srun --mpi=pmix true 2>/dev/null";
    assert_eq!(
        api.ends_as(api.batch("-G 1 -n 2", steps).await, "COMPLETED").await,
        "0: 0\n1: 0\n1 []\n5\nNumTasks=2\n"
    );
}

#[tokio::test]
async fn a_job_and_its_steps_may_have_huge_pages() {
    let (portal, _) = Portal::with_admin(Setup::default()).await;
    let ask = "grep THP_enabled /proc/self/status";
    assert_eq!(portal.api("admin").run(&format!("{ask}; srun {ask}")).await.1, "THP_enabled:\t1\n".repeat(2));
}

#[tokio::test]
async fn modules_load_in_plain_and_login_shells() {
    let (portal, _) = Portal::with_admin(Setup::default()).await;
    let api = portal.api("admin");
    api.run("mkdir ~/modules; printf '#%%Module\nsetenv TOOL loaded\n' > ~/modules/tool").await;
    for shell in ["#!/bin/bash", "#!/bin/bash -l"] {
        let script = format!("{shell}\nset -eu\nmodule use ~/modules\nmodule load tool\nsrun printenv TOOL");
        assert_eq!(api.ends_as(api.submit(json!({ "script": script })).await, "COMPLETED").await, "loaded\n");
    }
}

#[tokio::test]
async fn a_signal_warns_the_shell_or_the_steps_so_that_a_job_can_checkpoint() {
    let (portal, _) = Portal::with_admin(Setup::with_site(SITE)).await;
    let api = portal.api("admin");
    let resumes = "[ -e checkpoint ] && { echo resumed; exit; }
        trap 'touch checkpoint; echo warned; scontrol requeue $SLURM_JOB_ID' USR1; sleep 600 & wait";
    let shell = api.batch("-G 1 -t 1 --signal=B:USR1@57", resumes).await;
    let step = "trap 'echo shell' USR2; srun bash -c \"trap 'echo step; exit' USR2; sleep 600 & wait\"";
    let step = api.batch("-G 1 -t 1 --signal=USR2@57", step).await;
    assert_eq!(api.ends_as(shell, "COMPLETED").await, "warned\n*** JOB 1 CANCELLED DUE TO JOB REQUEUE ***\nresumed\n");
    assert_eq!(api.ends_as(step, "COMPLETED").await, "step\n");
    assert!(api.job(step).await["gpu_seconds"].as_i64() >= Some(2), "it is warned no sooner than it asked");
}

#[tokio::test]
async fn sbatch_takes_slurms_options_and_answers_as_slurm_does() {
    let (portal, _) = Portal::with_admin(Setup::with_site(SITE)).await;
    let api = portal.api("admin");
    let script = "#!/bin/bash\r\n#SBATCH -G 1 --mem-per-cpu=2G -t 5\r\nprintf '%s|' \"$@\" $SLURM_JOB_NAME \"$RATE\"; exit 3\r\n";
    std::fs::write(portal.folder.path().join("fit.sh"), script).unwrap();
    let sbatch = |words: &[&str]| {
        let variables = [
            ("GPUPORT_URL", portal.url.as_str()),
            ("GPUPORT_TOKEN", &api.token),
            ("RATE", "1, 2"),
            ("SBATCH_TIMELIMIT", "7"),
        ];
        let Output { status, stdout, stderr } =
            portal.program().arg("sbatch").args(words).envs(variables).output().unwrap();
        (status.code().unwrap(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
    };
    let (code, said, warned) =
        sbatch(&["--wait", "--mem", "100M", "-c2", "--export=RATE", "--nice", "fit.sh", "a b", "-t", "$(x)"]);
    assert_eq!((code, said.as_str()), (3, "Submitted batch job 1\n"));
    assert_has(&warned, "sbatch: warning: ");
    assert_has(&warned, "--nice");
    assert_eq!(api.log(1).await, "a b|-t|$(x)|fit.sh|1, 2|");
    let job = api.job(1).await;
    assert_eq!(json!([job["memory_mb"], job["cpus"], job["time_limit_minutes"]]), json!([100, 2, 7]));

    let array = sbatch(&["--parsable", "-W", "-a", "0-2", "--wrap", "exit $((SLURM_ARRAY_TASK_ID % 2 * 4))"]);
    assert_eq!((array.0, array.1.as_str(), array.2.lines().count()), (4, "2\n", 1));
    assert_has(&array.2, "so it starts in your home, /home/admin");
    assert_has(&sbatch(&["--test-only", "fit.sh"]).2, "to start at");
    for (words, cause) in [
        (&["-G", "9", "fit.sh"][..], "GPUs"),
        (&["--time=soon", "fit.sh"], "--time"),
        (&["--walltime=5", "fit.sh"], "--time"),
        (&["missing.sh"], "cannot read missing.sh"),
        (&[], "the script is empty"),
    ] {
        let (code, said, error) = sbatch(words);
        assert!(code == 1 && said.is_empty() && error.contains("sbatch: error: ") && error.contains(cause), "{error}");
    }
    assert_eq!(api.get("/jobs").await["items"].as_array().unwrap().len(), 4);
}

/// `tools` has PyTorch.
pub async fn two_processes_train_together(tools: &str) {
    let (portal, _) = Portal::with_admin(Setup::default()).await;
    let (api, program) = (portal.api("admin"), include_str!("programs/train.py"));
    let script =
        format!("cat > train.py <<'END'\n{program}END\n{tools}/bin/torchrun --standalone --nproc-per-node=2 train.py");
    let job = api.batch("-G 2 -c 2 --mem=3G", &script).await;
    assert_has(&api.ends_as(job, "COMPLETED").await, "2 processes learned the same model on cpu");
    assert!(api.job(job).await["attempts"][0]["peak_memory_mb"].as_i64() > Some(200));
}
