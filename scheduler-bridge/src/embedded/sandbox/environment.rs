//! The variables that a job starts with.

use std::path::Path;

use super::{Job, PROGRAM_FOLDER};
use crate::embedded::Start;

/// A later one replaces an earlier one. So `--export` can change the first group, and not what the job was given.
pub(super) fn variables<'a>(Job { launch, identity, .. }: &Job<'a>, folder: &Path) -> Vec<(&'a str, String)> {
    let Start { ticket, placement, at, .. } = &launch.start;
    let (needs, home) = (&ticket.needs, identity.home_in_sandbox().display().to_string());
    let cards = placement.cards.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
    let uuids = launch.devices.iter().map(|device| device.uuid.as_str()).collect::<Vec<_>>().join(",");
    let usual = [
        ("PATH", format!("{PROGRAM_FOLDER}:/usr/local/bin:/usr/bin:/bin:/usr/local/cuda/bin:{home}/.local/bin")),
        ("HOME", home),
        ("USER", identity.name.clone()),
        ("LOGNAME", identity.name.clone()),
        ("SHELL", "/bin/bash".into()),
        ("BASH_ENV", format!("{PROGRAM_FOLDER}/bashrc")),
        // All that C.UTF-8 changes. With LANG, every program would open a dozen files more.
        ("LC_CTYPE", "C.UTF-8".into()),
        ("TMPDIR", "/tmp".into()),
        ("PYTHONUNBUFFERED", "1".into()),
        ("OMP_NUM_THREADS", needs.cpus_per_task.to_string()),
    ];
    // Where Slurm has several names for one value, they stand together.
    let given = [
        ("CUDA_VISIBLE_DEVICES", if placement.simulated { cards.clone() } else { uuids }),
        ("GPUPORT_DEVICE", if launch.devices.is_empty() { "cpu" } else { "cuda" }.into()),
        ("GPUPORT_SIMULATED", u8::from(placement.simulated).to_string()),
        ("SLURM_JOB_ID SLURM_JOBID", ticket.job.to_string()),
        ("SLURM_JOB_NAME", ticket.name.clone()),
        ("SLURM_JOB_ACCOUNT", needs.account.clone()),
        ("SLURM_JOB_USER", identity.name.clone()),
        ("SLURM_JOB_UID", identity.uid.to_string()),
        ("SLURM_JOB_START_TIME", at.to_string()),
        ("SLURM_JOB_END_TIME", (at + needs.time_limit.seconds()).to_string()),
        ("SLURM_JOB_NODELIST SLURM_NODELIST SLURMD_NODENAME SLURM_SUBMIT_HOST", placement.node.clone()),
        ("SLURM_JOB_NUM_NODES SLURM_NNODES", "1".into()),
        ("SLURM_PROCID SLURM_LOCALID SLURM_NODEID", "0".into()),
        ("SLURM_NTASKS SLURM_NPROCS SLURM_TASKS_PER_NODE", needs.tasks.to_string()),
        ("SLURM_CPUS_ON_NODE SLURM_JOB_CPUS_PER_NODE", needs.cpus.to_string()),
        ("SLURM_CPUS_PER_TASK", needs.cpus_per_task.to_string()),
        ("SLURM_JOB_GPUS", cards),
        ("SLURM_GPUS_ON_NODE", placement.cards.len().to_string()),
        ("SLURM_MEM_PER_NODE", needs.memory.0.to_string()),
        ("SLURM_SUBMIT_DIR", folder.display().to_string()),
        ("SLURM_TMPDIR", "/tmp".into()),
    ];
    let of_array = ticket.task.iter().flat_map(|task| {
        [
            ("SLURM_ARRAY_JOB_ID", task.array.to_string()),
            ("SLURM_ARRAY_TASK_ID", task.index.to_string()),
            ("SLURM_ARRAY_TASK_MIN", needs.indexes.0.to_string()),
            ("SLURM_ARRAY_TASK_MAX", needs.indexes.1.to_string()),
            (
                "SLURM_ARRAY_TASK_STEP",
                ((needs.indexes.1 - needs.indexes.0) / needs.copies.saturating_sub(1).max(1)).max(1).to_string(),
            ),
            ("SLURM_ARRAY_TASK_COUNT", needs.copies.to_string()),
        ]
    });
    let if_any = [
        ("SLURM_JOB_PARTITION", placement.partition.clone()),
        ("SLURM_JOB_QOS", needs.qos.clone()),
        ("GPUPORT_NO_REQUEUE", (ticket.recipe.requeue == Some(false)).then(|| "1".into())),
        ("SLURM_RESTART_COUNT", (ticket.restarts > 0).then(|| ticket.restarts.to_string())),
    ];
    let index = launch.access.index.iter().flat_map(|index| {
        let trusted = index.url.starts_with("http:").then(|| ("PIP_TRUSTED_HOST", index.host.clone()));
        [("PIP_INDEX_URL", index.url.clone())].into_iter().chain(trusted)
    });
    let asked = ticket.recipe.variables.iter().map(|(name, value)| (name.as_str(), value.clone()));
    let given = given.into_iter().flat_map(|(names, value)| names.split(' ').map(move |name| (name, value.clone())));
    let if_any = if_any.into_iter().filter_map(|(name, value)| Some((name, value?)));
    usual.into_iter().chain(index).chain(asked).chain(given).chain(of_array).chain(if_any).collect()
}
