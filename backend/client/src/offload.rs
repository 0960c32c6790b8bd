//! Sends a built-in workload to the portal, and brings its files back.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use kernels::{Call, Error, Role, Work};
use serde_json::{Value, json};

use crate::api::Client;
use crate::copy::{Transfer, encoded};
use crate::{logs, sbatch};

/// What a job takes to start and to be seen to end, in seconds. Shorter work is never sent.
const OVERHEAD: f64 = 1.0;
const PROBE_BYTES: usize = 2 << 20;
/// What the program and the libraries take besides the problem.
const SPARE_MEMORY: u64 = 1 << 30;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Place {
    Local,
    /// In a job on the portal that you are logged in to
    Remote,
    /// Whichever should be done sooner
    Auto,
}

#[derive(clap::Args)]
#[group(id = "offload")]
pub struct Options {
    #[arg(long = "where", global = true, value_enum, default_value = "local")]
    place: Place,
    /// sbatch's options for a remote run, such as "-A lab -t 90 -G a100:1"
    #[arg(long, global = true, allow_hyphen_values = true, default_value = "", value_name = "OPTIONS")]
    job: String,
}

fn inputs(call: &Call) -> impl Iterator<Item = &Path> {
    call.words.iter().filter(|word| word.role == Role::Input).map(|word| Path::new(&word.value))
}

/// With one GPU and the memory that the work takes, unless the options say otherwise.
fn job(options: &Options, work: Work) -> Result<Value> {
    let words =
        Vec::from_iter(sbatch::inherited().chain(shlex::split(&options.job).context("--job: a quote is not closed")?));
    let (request, own, rest) = sbatch::read(&words, &[]).context("--job")?;
    ensure!(
        own.is_empty() && rest.is_empty() && !["array", "chdir"].iter().any(|option| request.has(option)),
        "--job takes options for resources alone"
    );
    let gpus = if request.gpus.is_empty() { "#SBATCH --gres=gpu:1\n" } else { "" };
    let script = format!("#!/bin/bash\n{gpus}#SBATCH --mem={}M\n", (work.bytes + SPARE_MEMORY) >> 20);
    let mut job = sbatch::with_options(json!({ "script": script }), &request);
    job["directory"] = Value::Null;
    Ok(job)
}

/// The seconds of transfer, waiting and computing.
fn foresee(call: &Call, work: Work, mut job: Value) -> Result<[f64; 3]> {
    let client = Client::from_environment(true)?;
    job["command"] = "true".into();
    let (preview, rates) = (client.ask("/jobs/check", Some(&job))?, client.ask("/rates", None)?);
    ensure!(
        preview["accepted"] == true,
        "the portal would refuse it: {}",
        preview["problems"][0]["message"].as_str().unwrap_or_default()
    );
    let (kind, types) = (json!(work.rate), preview["gpu_types"].as_array().into_iter().flatten());
    let rate = types.filter_map(|name| rates[name.as_str()?][kind.as_str()?].as_f64()).reduce(f64::min);
    let rate = rate.context("no admin has run the benchmark on the portal's cards")?;
    let wait = preview["wait_seconds"].as_f64().context("the portal cannot tell when it would start")?;
    let (probe, began) = (format!("/files/home/portal/offload/probe-{}", std::process::id()), Instant::now());
    client.stream(client.request("PUT", &probe), vec![0; PROBE_BYTES])?;
    let each_byte = began.elapsed().as_secs_f64() / PROBE_BYTES as f64;
    client.stream(client.request("DELETE", &probe), ())?;
    let bytes = work.result_bytes + inputs(call).filter_map(|path| Some(path.metadata().ok()?.len())).sum::<u64>();
    Ok([bytes as f64 * each_byte, wait + OVERHEAD, work.seconds(rate, Work::UNITS_OF_A_CARD)])
}

fn is_faster_there(call: &Call, work: Work, job: &Value) -> Result<bool> {
    let here = work.seconds_here(&call.resources)?;
    let (there, why) = match (here > OVERHEAD).then(|| foresee(call, work, job.clone())) {
        None => (false, "a job would take longer to start".into()),
        Some(Err(cause)) => (false, format!("{cause:#}")),
        Some(Ok([transfer, wait, computing])) => {
            let all = transfer + wait + computing;
            (
                all < here,
                format!("there {all:.1} s, of which transfer {transfer:.1}, wait {wait:.1}, computing {computing:.1}"),
            )
        }
    };
    eprintln!(
        "Running {}. Here it takes about {here:.1} s; {}",
        if there { "on the portal" } else { "here" },
        crate::printable(&why)
    );
    Ok(there)
}

/// Passes a log on to standard error, and keeps its last line.
struct LastLine(Vec<u8>);

impl Write for LastLine {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.extend(bytes);
        let earlier = self.0.trim_ascii_end().iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
        io::stderr().write_all(self.0.drain(..earlier).as_slice()).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// On the portal, a file has its place among the words before its name, so no two meet.
fn run_in(folder: &str, transfer: &Transfer, call: &Call, job: Value, scratch: &Path) -> Result<()> {
    let (client, mut arguments, mut outputs) = (&transfer.client, Vec::new(), Vec::new());
    for (index, word) in call.words.iter().enumerate() {
        let mut path = PathBuf::from(&word.value);
        let name = format!("{index}-{}", path.file_name().unwrap_or_default().display());
        match word.role {
            Role::Setting => arguments.push(word.with(&word.value)),
            Role::Hardware => {}
            Role::Input => {
                if index == 0 && ["spmv", "cg"].contains(&call.name.as_str()) {
                    match kernels::pack(&path, &scratch.join(&name)) {
                        Err(Error::OutOfMemory { .. }) => {}
                        packed => path = packed.map(|_| scratch.join(&name))?,
                    }
                }
                transfer.send(&[path], &format!("{folder}/{name}"))?;
                arguments.push(word.with(&format!("{folder}/{name}")));
            }
            role => {
                arguments.push(word.with(&name));
                outputs.extend((role != Role::Checkpoint).then_some((name, path)));
            }
        }
    }
    transfer.bar.finish_and_clear();
    let made = client.ask(&format!("/kernels/{}", call.name), Some(&json!({ "arguments": arguments, "job": job })))?;
    let id = made["id"].as_i64().context("the answer names no job")?;
    eprintln!("It is job {id}, which goes on if you press Ctrl-C");
    for (name, path) in &outputs {
        let words = [format!("{id}:{name}"), path.display().to_string()];
        eprintln!("  Then: gpuport cp {}", shlex::try_join(words.iter().map(String::as_str))?);
    }
    let (mut last, mut plain) = (LastLine(Vec::new()), io::stdout());
    logs::print(
        logs::Options::following(id),
        if call.resources.json { &mut last as &mut dyn Write } else { &mut plain },
    )?;
    let (_, job) = sbatch::job_when(client, id, |_| false);
    if job["state"] != "COMPLETED" {
        io::stderr().write_all(&last.0)?;
        bail!(
            "job {id} has ended as {}. {}",
            job["state"].as_str().unwrap_or("unknown"),
            job["reason"].as_str().unwrap_or_default()
        );
    }
    for (name, path) in outputs {
        transfer.fetch((id.to_string(), name.clone()), &path)?;
        client.stream(client.request("DELETE", &format!("/files/home/portal/jobs/{id}/{}", encoded(&name))), ())?;
    }
    transfer.bar.finish_and_clear();
    Ok(io::stdout().write_all(&last.0)?)
}

/// Returns whether it has run on the portal. Its inputs are checked here first.
pub fn run(options: &Options, call: &Call) -> Result<bool> {
    // The others measure or test the machine that they are on.
    if options.place == Place::Local
        || (options.place == Place::Auto && (inputs(call).next().is_none() || call.name == "pack"))
    {
        return Ok(false);
    }
    call.check_outputs()?;
    if let Some(begun) = call.words.iter().find(|word| word.role == Role::Checkpoint && Path::new(&word.value).exists())
    {
        ensure!(
            options.place == Place::Auto,
            "{} holds a training that began here. Go on here, or delete it",
            begun.value
        );
        eprintln!("Running here, where its checkpoint is");
        return Ok(false);
    }
    let work = match call.kernel.work() {
        // Inputs that cannot even be read here are judged there. Working takes a few copies.
        Err(Error::OutOfMemory { needed, .. }) => Work { bytes: needed.saturating_mul(4).min(1 << 60), ..Work::NONE },
        other => other?,
    };
    let (job, fits) = (job(options, work)?, kernels::fits(work.bytes));
    match options.place {
        Place::Auto if !fits => eprintln!("Running on the portal, since this machine lacks the memory"),
        Place::Auto if !is_faster_there(call, work, &job)? => return Ok(false),
        _ => {}
    }
    let (transfer, scratch) = (Transfer::new(false)?, tempfile::Builder::new().prefix("").rand_bytes(12).tempdir()?);
    let folder = format!("home/portal/offload/{}", scratch.path().file_name().unwrap_or_default().display());
    let outcome = run_in(&folder, &transfer, call, job, scratch.path());
    let _ = transfer.client.stream(transfer.client.request("DELETE", &format!("/files/{folder}")), ());
    outcome.map(|()| true)
}
