//! Slurm's commands that show and cancel jobs. The command line sends its words, and prints what comes back. They answer
//! from the portal's own records, so they are the same on both schedulers.

mod layout;
mod nodes;
mod records;
mod sacct;
mod scancel;
mod scontrol;
mod sinfo;
mod squeue;

use axum::Json;
use axum::extract::Path;
use chrono_tz::Tz;
use clap::Parser;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::clock;
use crate::error::{Error, Result};
use crate::web::Caller;

/// Each entry of a list counts.
const MAX_WORDS: usize = 20_000;
const MAX_BYTES: usize = 512 << 10;

#[derive(Parser)]
#[command(multicall = true)]
struct Line {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the jobs that wait and run
    #[command(args_override_self = true, disable_help_flag = true, infer_long_args = true)]
    Squeue(squeue::Options),
    /// Show what jobs have used, and how they ended
    #[command(args_override_self = true, infer_long_args = true)]
    Sacct(sacct::Options),
    /// Cancel jobs
    #[command(args_override_self = true, infer_long_args = true)]
    Scancel(scancel::Options),
    /// Show partitions and nodes
    #[command(args_override_self = true, disable_help_flag = true, infer_long_args = true)]
    Sinfo(sinfo::Options),
    /// Show a job or a node in full, or hold, release or requeue a job
    Scontrol(scontrol::Options),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Invocation {
    #[serde(default)]
    arguments: Vec<String>,
    /// For times, such as Europe/Paris. Without a known one, the site's.
    timezone: Option<String>,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Printed {
    output: String,
    /// The command has failed if there are any.
    errors: Vec<String>,
}

impl From<String> for Printed {
    fn from(output: String) -> Self {
        Self { output, errors: Vec::new() }
    }
}

impl Printed {
    fn json(key: &str, items: impl Serialize) -> Result<Self> {
        Ok(format!("{{\"{key}\":{}}}\n", serde_json::to_string(&items)?).into())
    }
}

struct Context {
    call: Caller,
    zone: Tz,
}

impl Context {
    fn time(&self, at: Option<i64>, otherwise: &str) -> String {
        at.map_or_else(
            || otherwise.into(),
            |at| format!("{:?}", clock::time(at).with_timezone(&self.zone).naive_local()),
        )
    }

    /// The line above a long listing.
    fn date_line(&self) -> String {
        clock::time(self.call.now).with_timezone(&self.zone).format("%a %b %d %H:%M:%S %Y\n").to_string()
    }
}

fn refuse(message: impl Into<String>) -> Error {
    Error::invalid("", message)
}

/// Whether a filter lets a value through. An empty one lets all.
fn admits(wanted: &[String], value: &str) -> bool {
    wanted.is_empty() || wanted.iter().any(|name| name == value)
}

pub async fn run(call: Caller, Path(name): Path<String>, Json(invocation): Json<Invocation>) -> Result<Json<Printed>> {
    let words = invocation.arguments.iter();
    if words.clone().map(String::len).sum::<usize>() > MAX_BYTES
        || words.flat_map(|word| word.split(',')).count() > MAX_WORDS
    {
        return Err(Error::TooLarge(format!("A command may have {MAX_WORDS} words, and {} KiB.", MAX_BYTES >> 10)));
    }
    let command = match Line::try_parse_from([name].into_iter().chain(invocation.arguments)) {
        Ok(line) => line.command,
        Err(help) if !help.use_stderr() => return Ok(Json(help.to_string().into())),
        Err(mistake) => {
            let text = mistake.to_string();
            let cause = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
            return Err(refuse(format!("{cause}. --help lists what is supported.")));
        }
    };
    let zone = invocation.timezone.and_then(|zone| zone.parse().ok()).unwrap_or(call.app.machine.site.zone());
    let context = &Context { call, zone };
    Ok(Json(match command {
        Command::Squeue(options) => squeue::run(context, options).await?,
        Command::Sacct(options) => sacct::run(context, options).await?,
        Command::Scancel(options) => scancel::run(context, options).await?,
        Command::Sinfo(options) => sinfo::run(context, options).await?,
        Command::Scontrol(options) => scontrol::run(context, options).await?,
    }))
}
