//! `gpuport kernel`.

use std::process::{Command, ExitCode};

use anyhow::Result;
use client::offload;
use kernels::{Call, Error};

/// `EX_TEMPFAIL`.
const CHECKPOINTED: u8 = 75;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    offload: offload::Options,
    #[command(flatten)]
    call: Call,
}

pub fn run(Options { offload, call }: Options) -> Result<ExitCode> {
    if offload::run(&offload, &call)? {
        return Ok(ExitCode::SUCCESS);
    }
    match call.run() {
        Err(stopped @ Error::Checkpointed { warned }) => {
            eprintln!("gpuport: {stopped}");
            if let Some(job) = std::env::var_os("SLURM_JOB_ID").filter(|_| warned) {
                Command::new("scontrol").arg("requeue").arg(job).status()?;
            }
            Ok(CHECKPOINTED.into())
        }
        other => Ok(other.map(|()| ExitCode::SUCCESS)?),
    }
}
