//! Runs the site's own command to make a Unix account. Only root's policy says which command that is.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use rustix::fs::Mode;
use rustix::process::umask;
use serde::{Deserialize, Serialize};

use super::identity::{refusal, uid_of};
use crate::command::{last_words, run_within};

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
pub struct Person {
    pub unix_account: String,
    pub username: String,
    pub name: String,
    pub email: String,
}

#[expect(unsafe_code)]
pub(super) fn run(command: &[String], person: &Person) -> io::Result<()> {
    let (program, arguments) = command.split_first().ok_or_else(|| refusal("no command makes accounts here".into()))?;
    let name = &person.unix_account;
    // So that no command takes it for an option, a uid or a path.
    let plain = name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "._-".contains(c));
    if !plain || name.len() > 32 || !name.starts_with(|c: char| c.is_ascii_lowercase()) {
        let rule = "1 to 32 small letters, digits, dots, hyphens and underscores, starting with a letter";
        return Err(refusal(format!("the name of a new Unix account has {rule}")));
    }
    if uid_of(name).is_some() {
        return Err(refusal(format!("there is a Unix account “{name}” already; if it is theirs, link it as it is")));
    }
    let mut command = Command::new(program);
    command.args(arguments).arg(name).current_dir("/").env_clear().envs([
        ("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"),
        ("GPUPORT_USER", &person.username),
        ("GPUPORT_NAME", &person.name),
        ("GPUPORT_EMAIL", &person.email),
    ]);
    let usual_umask = || {
        umask(Mode::from_raw_mode(0o022));
        Ok(())
    };
    // SAFETY: the closure makes one plain system call.
    let ran = run_within(unsafe { command.pre_exec(usual_umask) }, "", PATIENCE);
    let ran = ran.map_err(|cause| refusal(format!("{program} cannot be started: {cause}")))?;
    if ran.succeeded() {
        return Ok(());
    }
    let how = ran.status.map_or(format!("took over {} s", PATIENCE.as_secs()), |status| format!("failed ({status})"));
    Err(refusal(format!("{program} {how}, and said “{}”", last_words(&(ran.output + &ran.errors)))))
}
