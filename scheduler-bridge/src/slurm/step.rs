//! An interactive step on Slurm. A batch job holds the allocation, and Slurm's own srun joins it, as its owner.

use std::io;
use std::os::unix::net::UnixStream;
use std::process::Command;

use serde::{Deserialize, Serialize};

use super::submit::{as_owner, tools};
use crate::host::{Identity, Owner};
use crate::recipe::Recipe;
use crate::script::{Reader, quote};
use crate::terminal::{self, Start};

/// Before the job's id, in the home. It holds the step's exit code, which the job takes for its own.
const EXIT_FILE: &str = "portal/jobs/.exit-";

#[derive(Serialize, Deserialize)]
pub struct Step {
    pub owner: Owner,
    /// Slurm's id.
    pub job: i64,
    pub tasks: i64,
    pub cpus_per_task: i64,
    /// A full path.
    pub directory: String,
    pub recipe: Recipe,
    pub package_index: Option<String>,
}

impl Step {
    /// Commands that wait for the step's end, and end by themselves if there is no step.
    pub(crate) fn placeholder(patience: u32) -> String {
        format!(
            "file=~/{EXIT_FILE}$SLURM_JOB_ID\ntrap 'code=$(<\"$file\"); rm -f \"$file\"; exit \"${{code:-1}}\"' USR1\n\
             while sleep {patience} & wait; do\n    \
             steps=$(squeue --steps -h -o %i -j \"$SLURM_JOB_ID\") && ! [[ $steps =~ \\.[0-9] ]] && exit 1\ndone"
        )
    }

    /// In a worker of the helper's, which becomes the owner's for good. This srun runs on the portal's machine, so it gets
    /// none of the caller's words but as one quoted command.
    pub(crate) fn attend(&self, identity: &Identity, caller: UnixStream) -> io::Result<()> {
        let tools = tools()?;
        identity.switch()()?;
        identity.set_umask();
        std::env::set_current_dir("/")?;
        let srun = |Start { command, terminal, label }: &Start| {
            let variables = self.recipe.variables.iter().filter(|(name, _)| !name.starts_with("SLURM_"));
            let variables =
                variables.map(|(name, value)| format!("export {}; ", quote(&format!("{name}={value}"), Reader::Shell)));
            let words = Vec::from_iter(command.iter().map(|word| quote(word, Reader::Shell))).join(" ");
            let mut srun = Command::new(tools.join("srun"));
            as_owner(&mut srun, identity, &tools).args([
                format!("--jobid={}", self.job),
                format!("--ntasks={}", self.tasks),
                format!("--cpus-per-task={}", self.cpus_per_task),
                format!("--chdir={}", self.directory),
            ]);
            srun.envs(self.package_index.iter().map(|url| ("PIP_INDEX_URL", url)));
            srun.args(terminal.as_ref().map(|_| "--pty")).args(label.then_some("--label"));
            srun.args([
                "--quit-on-interrupt",
                "/bin/bash",
                "-c",
                &format!("{}exec -- {words}", String::from_iter(variables)),
            ]);
            srun
        };
        // If the caller has left, the portal cancels the job.
        let Some(code) = terminal::attend(&caller, srun)? else { return Ok(()) };
        std::fs::write(identity.home().join(format!("{EXIT_FILE}{}", self.job)), code.to_string())?;
        let mut scancel = Command::new(tools.join("scancel"));
        as_owner(&mut scancel, identity, &tools)
            .args(["--batch", "--signal=USR1", &self.job.to_string()])
            .output()
            .map(drop)
    }
}
