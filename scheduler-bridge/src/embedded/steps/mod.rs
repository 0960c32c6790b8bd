//! `srun` and `scontrol` as a job's script finds them. They run inside the sandbox, with no more rights than the script.

mod srun;

use std::fs::File;
use std::io;
use std::path::Path;
use std::process::ExitCode;

pub use srun::srun;

use super::sandbox::REQUEUE_MARK;
use crate::site::{self, hostlist};

/// What `scontrol show job` prints, each from its variable.
const SHOWN: &str = "JobId:JOB_ID JobName:JOB_NAME Account:JOB_ACCOUNT Partition:JOB_PARTITION QOS:JOB_QOS \
    NodeList:JOB_NODELIST NumNodes:NNODES NumCPUs:CPUS_ON_NODE NumTasks:NTASKS WorkDir:SUBMIT_DIR";

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_default()
}

fn number(name: &str) -> Option<i64> {
    variable(name).rsplit(':').next()?.parse().ok()
}

pub fn scontrol(words: &[String]) -> io::Result<ExitCode> {
    let own =
        [variable("SLURM_JOB_ID"), format!("{}_{}", variable("SLURM_ARRAY_JOB_ID"), variable("SLURM_ARRAY_TASK_ID"))];
    match words.iter().map(String::as_str).collect::<Vec<_>>().as_slice() {
        ["show", "hostname" | "hostnames", list @ ..] => {
            let list = list.first().map_or_else(|| variable("SLURM_JOB_NODELIST"), |list| (*list).into());
            let names = hostlist::expand(&list, site::Names::MOST);
            println!("{}", names.ok_or_else(|| io::Error::other("that is not a list of nodes"))?.join("\n"));
        }
        ["show", "job" | "jobid", jobs @ ..] if jobs.iter().all(|job| own.iter().any(|own| own == job)) => {
            let pairs = SHOWN.split_whitespace().filter_map(|pair| pair.split_once(':'));
            pairs.for_each(|(key, name)| println!("{key}={}", variable(&format!("SLURM_{name}"))));
            println!("JobState=RUNNING\nRestarts={}", number("SLURM_RESTART_COUNT").unwrap_or(0));
        }
        ["requeue", _] if !variable("GPUPORT_NO_REQUEUE").is_empty() => {
            return Err(io::Error::other("this job was submitted with --no-requeue"));
        }
        ["requeue", job] if own.iter().any(|own| own == job) => {
            drop(File::create(Path::new("/tmp").join(REQUEUE_MARK))?)
        }
        _ => {
            return Err(io::Error::other(
                "a job can use “show hostnames”, and “show job” and “requeue” with its own id",
            ));
        }
    }
    Ok(ExitCode::SUCCESS)
}
