//! `gpuport sbatch`: Slurm's options and output, through the API.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use scheduler_bridge::problem::Edit;
use scheduler_bridge::recipe::export_entries;
use scheduler_bridge::request::{JobRequest, Setting, options};
use serde_json::{Value, json};

use crate::api::{Client, pause};

const USAGE: &str = "Usage: gpuport sbatch [OPTION]... [SCRIPT [ARGUMENT]...]

Submits SCRIPT, standard input or --wrap=COMMAND to the portal that you are logged in to.
It takes the options of Slurm's sbatch, which override the script's #SBATCH lines. Among them:

  -G, --gpus=[TYPE:]N     -c, --cpus-per-task=N     --mem=SIZE        -t, --time=MINUTES|H:M:S|D-H
  -A, --account=PROJECT   -J, --job-name=NAME       -a, --array=0-9   -d, --dependency=afterok:ID
      --parsable          print the job's id alone
      --json              print the job as JSON
      --test-only         say when it would start, and submit nothing
  -W, --wait              return when it has ended, with its exit code";
/// These concern the command, and not the job.
const OWN: [&str; 9] = ["help", "parsable", "quiet", "test-only", "usage", "verbose", "version", "wait", "wrap"];
/// One of each group on the command line takes the place of the others in the script.
const RIVALS: [&[&str]; 3] =
    [&["mem", "mem-per-cpu", "mem-per-gpu"], &["cpus-per-task", "cpus-per-gpu"], &["requeue", "no-requeue"]];
/// Slurm's variables, each after `SBATCH_`, that stand between the script's options and those of the command line.
const VARIABLES: &str = "ACCOUNT:account ARRAY_INX:array CONSTRAINT:constraint ERROR:error EXPORT:export GPUS:gpus \
    GPUS_PER_NODE:gpus-per-node GRES:gres JOB_NAME:job-name MEM_PER_CPU:mem-per-cpu MEM_PER_GPU:mem-per-gpu \
    MEM_PER_NODE:mem OUTPUT:output PARTITION:partition QOS:qos SIGNAL:signal TIMELIMIT:time";

/// A name without a value stands for the variable of that name here.
fn with_values(list: &str) -> String {
    let entry = |entry: &str| match std::env::var(entry).ok().filter(|_| !entry.contains('=')) {
        Some(value) if value.contains('"') => format!("{entry}='{value}'"),
        Some(value) => format!("{entry}=\"{value}\""),
        None => entry.into(),
    };
    export_entries(list).map(entry).collect::<Vec<_>>().join(",")
}

/// The options for the job, those for the command, and the words after them. `flags` are those that sbatch lacks, each
/// under its spelling and its name.
pub fn read<'a>(
    mut words: &'a [String],
    flags: &[(&str, &'static str)],
) -> Result<(JobRequest, Vec<Setting>, &'a [String])> {
    let (mut request, mut own) = (JobRequest::default(), Vec::new());
    while let Some(word) = words.first().filter(|word| word.starts_with('-') && *word != "-") {
        if word == "--" {
            return Ok((request, own, &words[1..]));
        } else if let Some((_, option)) = flags.iter().find(|flag| flag.0 == word) {
            own.push(Setting { option, value: None });
            words = &words[1..];
            continue;
        }
        let (settings, used) = options::read(words).map_err(anyhow::Error::msg)?;
        for Setting { option, value } in settings {
            let value = value.map(|value| if option == "export" { with_values(&value) } else { value });
            match OWN.contains(&option) {
                true => own.push(Setting { option, value }),
                false => request.set(Setting { option, value }).map_err(|why| anyhow!("--{option}: {why}"))?,
            }
        }
        words = &words[used..];
    }
    Ok((request, own, words))
}

fn submission(request: &JobRequest, wrap: Option<&str>, rest: &[String]) -> Result<Value> {
    let (path, arguments) = rest.split_first().map_or(("-", rest), |(path, arguments)| (path, arguments));
    ensure!(wrap.is_none() || rest.is_empty(), "give either --wrap or a script");
    let (script, file) = match wrap {
        Some(command) => (format!("#!/bin/bash\n{command}\n"), "wrap"),
        None => {
            let name = path.rsplit('/').next().filter(|name| *name != "-").unwrap_or("sbatch");
            (String::from_utf8_lossy(&crate::read_script(Path::new(path))?).into_owned(), name)
        }
    };
    ensure!(!script.trim().is_empty(), "the script is empty");
    Ok(with_options(json!({ "script": script, "arguments": arguments, "file": file }), request))
}

/// Adds the options, and the folder that the command was called in.
pub fn with_options(mut submission: Value, request: &JobRequest) -> Value {
    let edits = request.settings().iter().flat_map(|Setting { option, value }| {
        let rivals =
            RIVALS.into_iter().filter(|group| group.contains(option)).flatten().filter(|rival| !request.has(rival));
        rivals.map(|rival| Edit::remove(rival)).chain([Edit::Set { option: (*option).into(), value: value.clone() }])
    });
    let directory = std::env::current_dir().ok().and_then(|directory| directory.into_os_string().into_string().ok());
    (submission["edits"], submission["directory"]) = (json!(Vec::from_iter(edits)), directory.into());
    submission
}

/// A job could act as its owner with the token, and its script is stored.
pub fn keep_token_out(client: &Client, what: &Value) -> Result<()> {
    ensure!(
        !what.to_string().contains(&client.token),
        "this would give your API token to the job. Leave it out of --export, the script and its arguments"
    );
    Ok(())
}

/// Prints the problems and warnings in an answer. Returns whether it is free of problems.
pub fn report(command: &str, answer: &Value) -> bool {
    let list = |problems: &Value| {
        Vec::from_iter(problems.as_array().into_iter().flatten().map(|each| each["message"].clone()))
    };
    let mut errors = [list(&answer["problems"]), list(&answer["error"]["problems"])].concat();
    errors.extend(answer["error"].get("message").filter(|_| errors.is_empty()).cloned());
    for (kind, messages) in [("warning", &list(&answer["warnings"])), ("error", &errors)] {
        messages
            .iter()
            .filter_map(Value::as_str)
            .for_each(|message| eprintln!("{command}: {kind}: {}", crate::printable(message)));
    }
    errors.is_empty()
}

/// Asks for a job until it is `ready`. A restart of the portal is sat out.
pub fn job_when(client: &Client, id: i64, ready: impl Fn(&Value) -> bool) -> (u16, Value) {
    let mut times = 0;
    loop {
        match client.call(&format!("/jobs/{id}"), None) {
            Ok(refusal @ (400..500, _)) => return refusal,
            Ok((200, job)) if ready(&job) || !job["ended_at"].is_null() => return (200, job),
            _ => pause(times),
        }
        times += 1;
    }
}

/// Of a job that waits in the portal for Slurm to answer.
fn slurm_id(client: &Client, id: i64) -> Result<i64> {
    eprintln!("sbatch: waiting for Slurm's id. The job stays submitted if you press Ctrl-C.");
    let (_, job) = job_when(client, id, |job| !job["slurm_id"].is_null());
    let why = job["reason"].as_str().or(job["error"]["message"].as_str());
    job["slurm_id"].as_i64().with_context(|| why.unwrap_or("it ended before Slurm had it").to_owned())
}

/// The highest exit code among the tasks, which have the ids that follow the first.
fn wait(client: &Client, first: i64) -> u8 {
    let mut worst = 0;
    for id in first.. {
        let is_other = |job: &Value| id != first && job["task"]["array"] != first;
        match job_when(client, id, is_other) {
            (200 | 404, job) if is_other(&job) => break,
            (200, job) => worst = worst.max(job["exit_code"].as_u64().map_or(1, |code| code as u8)),
            (_, refusal) => return u8::from(!report("sbatch", &refusal)),
        }
    }
    worst
}

/// The options that the variables give.
pub fn inherited() -> impl Iterator<Item = String> {
    VARIABLES.split_whitespace().filter_map(|pair| {
        let (name, option) = pair.split_once(':')?;
        Some(format!("--{option}={}", std::env::var(format!("SBATCH_{name}")).ok().filter(|value| !value.is_empty())?))
    })
}

pub fn run(words: &[String]) -> Result<u8> {
    let words: Vec<_> = inherited().chain(words.iter().cloned()).collect();
    let (request, own, rest) = read(&words, &[("--json", "json")])?;
    let given = |option| own.iter().rfind(|setting| setting.option == option);
    if given("help").or(given("usage")).is_some() {
        println!("{USAGE}");
        return Ok(0);
    } else if given("version").is_some() {
        println!("gpuport {}", env!("CARGO_PKG_VERSION"));
        return Ok(0);
    }
    let client = Client::from_environment(false)?;
    let submission = submission(&request, given("wrap").and_then(|wrap| wrap.value.as_deref()), rest)?;
    keep_token_out(&client, &submission)?;
    let path = match (given("test-only"), given("json")) {
        (Some(_), _) => "/jobs/check",
        (None, Some(_)) => "/jobs",
        (None, None) => "/jobs?brief=true",
    };
    let (_, answer) = client.call(path, Some(&submission))?;
    given("json").inspect(|_| println!("{answer}"));
    if !report("sbatch", &answer) {
        return Ok(1);
    } else if given("test-only").is_some() {
        let start = answer["estimated_start"]
            .as_str()
            .map_or("no start can be foreseen".into(), |at| format!("to start at {at}"));
        let reason =
            answer["wait_reason"].as_str().map(|reason| format!(". {}", crate::printable(reason))).unwrap_or_default();
        eprintln!("sbatch: Job would be accepted, {start}{reason}");
        return Ok(0);
    }
    let id = answer["id"].as_i64().context("the answer names no job")?;
    if given("json").is_some() {
        return Ok(if given("wait").is_some() { wait(&client, id) } else { 0 });
    }
    let number = match answer.get("slurm_id") {
        Some(Value::Null) => slurm_id(&client, id)?,
        known => known.and_then(Value::as_i64).unwrap_or(id),
    };
    match (given("parsable"), given("quiet")) {
        (Some(_), _) => println!("{number}"),
        (None, None) => println!("Submitted batch job {number}"),
        (None, Some(_)) => {}
    }
    Ok(if given("wait").is_some() { wait(&client, id) } else { 0 })
}
