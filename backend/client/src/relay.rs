//! The commands that the portal itself runs.

use std::io::Write;

use anyhow::Result;
use serde_json::json;

use crate::api::{Client, variable};

/// Slurm's variables, and the options that they stand for unless one of the others is given.
const VARIABLES: [(&str, &str, &[&str]); 3] = [
    ("SQUEUE_FORMAT", "squeue", &["-O", "--Format", "-l", "--long", "--start", "-o", "--format"]),
    ("SINFO_FORMAT", "sinfo", &["-O", "--Format", "-l", "--long", "-o", "--format"]),
    ("SACCT_FORMAT", "sacct", &["-b", "--brief", "-o", "--format"]),
];

pub fn run(name: &str, words: &[String]) -> Result<u8> {
    let is_given = |options: &[&str]| words.iter().any(|word| options.iter().any(|option| word.starts_with(option)));
    let format = VARIABLES
        .into_iter()
        .find(|(_, command, rivals)| *command == name && !is_given(rivals))
        .and_then(|(key, ..)| variable(key));
    let arguments =
        Vec::from_iter(format.map(|format| format!("--format={format}")).into_iter().chain(words.iter().cloned()));
    let timezone =
        variable("TZ").map(|zone| zone.trim_start_matches(':').into()).or_else(|| iana_time_zone::get_timezone().ok());
    let printed = Client::from_environment(true)?
        .ask(&format!("/commands/{name}"), Some(&json!({ "arguments": arguments, "timezone": timezone })))?;
    std::io::stdout().write_all(printed["output"].as_str().unwrap_or_default().as_bytes())?;
    let errors = printed["errors"].as_array().into_iter().flatten().filter_map(|error| error.as_str());
    Ok(errors.map(|error| crate::complain(name, error)).max().unwrap_or(0))
}
