//! Runs one of Slurm's commands as the server's own user, with a deadline, and cuts what it prints into fields.

use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::process::Command;
use std::time::Duration;

use crate::command::{Ran, last_words, run_within};
use crate::site::SlurmSettings;

/// No variable of whoever started the portal may change what a command selects, or how it prints.
const FIXED: [(&str, &str); 3] = [("TZ", "UTC"), ("SLURM_TIME_FORMAT", "%s"), ("SLURM_BITSTR_LEN", "0")];

/// What a command says when it may not have reached its server, or heard back. From Slurm's `slurm_errno.c`.
const UNHEARD: [&str; 16] = [
    "unable to contact",
    "unable to connect",
    "rate limit",
    "timed out",
    "zero bytes",
    "communication",
    "connection",
    "message send",
    "message receive",
    "missing socket",
    "unexpected message",
    "temporarily un",
    "standby mode",
    "authentication",
    "munge",
    "configuration source",
];

pub(super) const VERDICT: &str = "Batch job submission failed: ";

#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Failure {
    pub cause: String,
    /// Slurm gave no verdict, so it may yet have done as it was asked, and asking again may work.
    pub unheard: bool,
}

impl Failure {
    pub(super) fn of(program: &str, ran: &Ran) -> Self {
        let Some(status) = ran.status else {
            return Self { cause: format!("{program} did not answer in time"), unheard: true };
        };
        // What stands before sbatch's own verdict is the site's, and may say anything.
        let verdict = ran.errors.rsplit(VERDICT).next().unwrap_or_default();
        let (said, lower) = (last_words(&ran.errors), verdict.to_lowercase());
        Self {
            unheard: status.code().is_none() || UNHEARD.iter().any(|words| lower.contains(words)),
            cause: if said.is_empty() { format!("{program} failed ({status})") } else { said },
        }
    }

    pub(super) fn unreadable(program: &str, what: &str) -> Self {
        Self { cause: format!("{program} printed what cannot be read: {}", last_words(what)), unheard: false }
    }
}

/// The variables by which the commands, and their configuration, are found.
pub(crate) fn environment() -> impl Iterator<Item = (&'static str, OsString)> {
    ["PATH", "SLURM_CONF", "SLURM_CONF_SERVER"].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)))
}

/// What ends each field. A job's name can hold any text, but not one that is drawn for each call.
pub(super) fn fresh_mark() -> String {
    format!("|{:x}", RandomState::new().hash_one(0) | 1 << 63)
}

/// Every field ends with `mark`, and every record with a line break.
pub(super) fn records<'a, const N: usize>(
    program: &str,
    text: &'a str,
    mark: &str,
) -> impl Iterator<Item = Result<[&'a str; N], Failure>> {
    let mut rest = text;
    std::iter::from_fn(move || {
        let record = std::mem::take(&mut rest);
        let mut fields = record.splitn(N + 1, mark);
        let found = std::array::from_fn(|_| fields.next().unwrap_or_default());
        let next = fields.next().and_then(|next| next.strip_prefix('\n'));
        rest = next.unwrap_or_default();
        (!record.is_empty()).then(|| next.map(|_| found).ok_or_else(|| Failure::unreadable(program, found[0])))
    })
}

#[derive(Clone, Copy)]
pub struct Commands {
    pub(super) patience: Duration,
}

impl Commands {
    pub fn new(settings: SlurmSettings) -> Self {
        Self { patience: Duration::from_secs(settings.timeout_seconds.get().into()) }
    }

    /// `words` are separated by spaces, and are the portal's own.
    pub(super) fn command(words: &str) -> Command {
        let mut words = words.split_whitespace();
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words).env_clear().envs(environment()).envs(FIXED).current_dir("/");
        command
    }

    pub(super) async fn run(self, mut command: Command, input: String) -> Result<String, Failure> {
        let program = command.get_program().to_string_lossy().into_owned();
        let ran = tokio::task::spawn_blocking(move || run_within(&mut command, &input, self.patience)).await;
        match ran.map_err(std::io::Error::from).flatten() {
            Ok(ran) if ran.succeeded() => Ok(ran.output),
            Ok(ran) => Err(Failure::of(&program, &ran)),
            Err(cause) => Err(Failure { cause: format!("{program} cannot be run: {cause}"), unheard: true }),
        }
    }

    pub(super) async fn ask(self, words: &str) -> Result<String, Failure> {
        self.run(Self::command(words), String::new()).await
    }
}
