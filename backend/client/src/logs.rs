//! `gpuport logs`.

use std::io::{self, Write};

use anyhow::{Result, ensure};

use crate::api::{Client, is_final, pause};

#[derive(clap::Args)]
pub struct Options {
    /// A job's id, or ID_TASK
    job: String,
    /// Go on until the job has ended
    #[arg(short, long)]
    follow: bool,
    /// Start so many lines before the end, within the last 128 KiB
    #[arg(short = 'n', long, value_name = "LINES")]
    tail: Option<usize>,
    /// The file of --error
    #[arg(short, long)]
    errors: bool,
    /// Print each piece as a line of JSON
    #[arg(long)]
    json: bool,
}

impl Options {
    pub(crate) fn following(job: i64) -> Self {
        Self { job: job.to_string(), follow: true, tail: None, errors: false, json: false }
    }
}

pub fn run(options: Options) -> Result<()> {
    print(options, io::stdout())
}

/// While it follows, a restart of the portal is sat out.
pub(crate) fn print(Options { job, follow, mut tail, errors, json }: Options, mut out: impl Write) -> Result<()> {
    ensure!(
        !job.is_empty() && job.bytes().all(|byte| byte.is_ascii_digit() || byte == b'_'),
        "“{job}” is not a job's id"
    );
    let (client, mut offset, mut idle, mut reached) = (Client::from_environment(true)?, 0, 0, false);
    loop {
        let mut piece = match client
            .ask(&format!("/jobs/{job}/log?offset={offset}&errors={errors}&end={}", tail.is_some()), None)
        {
            Ok(piece) => piece,
            Err(error) if is_final(&error) || !(follow && reached) => return Err(error),
            Err(_) => serde_json::json!({ "next_offset": offset }),
        };
        let mut lines = Vec::from_iter(piece["text"].as_str().unwrap_or_default().split_inclusive('\n'));
        lines.drain(..tail.take().map_or(0, |count| lines.len().saturating_sub(count)));
        let (text, next) = (lines.concat(), piece["next_offset"].as_u64().unwrap_or(offset));
        piece["text"] = text.clone().into();
        let shown = if json && !text.is_empty() { format!("{piece}\n") } else { text };
        match out.write_all(shown.as_bytes()).and_then(|()| out.flush()) {
            Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
            other => other?,
        }
        let is_behind = piece["size"].as_u64() > Some(next + 4);
        if piece["complete"] == true || !(follow || is_behind) {
            return Ok(());
        }
        idle = if next == offset { idle + 1 } else { 0 };
        (offset, reached) = (next, true);
        if !is_behind {
            pause(idle.clamp(1, 4));
        }
    }
}
