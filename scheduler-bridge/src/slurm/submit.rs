//! Hands a script to sbatch, as its owner. The script lies in the job's folder, and Slurm shows its path, which not even
//! the owner can change. By that a job is known again when sbatch's answer was lost.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use cap_std::fs::{OpenOptions, OpenOptionsExt};
use rustix::process::{Signal, chdir, set_parent_process_death_signal};
use serde::{Deserialize, Serialize};

use super::call::{Commands, Failure, VERDICT, environment};
use super::tres::UNTYPED;
use crate::command::{Ran, last_words, run_within};
use crate::host::{Identity, Owner, make_folder, open_regular};
use crate::output::absolute;
use crate::problem::Edit;
use crate::request::GPU_OPTIONS;
use crate::rules::Needs;
use crate::script::Script;

/// A job inherits `module`, as it would from a login shell.
const WITH_MODULES: &str = concat!(include_str!("../../job-tools/modules"), "export -f module ml\n");
/// Before 23.02, Slurm does not make a log's folder.
const WITH_FOLDERS: &str =
    r#"for log in "$1" "$2"; do [[ -d ${log%/*}/ ]] || mkdir -p -- "${log%/*}" 2>&-; done; exec "${@:3}""#;

/// `folder` is the job's own.
pub fn script_path(folder: &str) -> String {
    format!("{folder}/job.sh")
}

#[derive(Serialize, Deserialize)]
pub struct Batch {
    owner: Owner,
    /// Relative to the home.
    folder: String,
    script: String,
    /// These override the script's.
    pub options: Vec<String>,
    arguments: Vec<String>,
    pub package_index: Option<String>,
    /// Full paths, or nothing where the folder depends on the job.
    logs: [String; 2],
    patience: Duration,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Receipt {
    /// With its id, and whatever else sbatch said.
    Taken(i64, String),
    /// With a sentence that says why.
    Refused(String),
    /// Slurm may or may not have the job.
    Unknown(String),
}

impl Receipt {
    pub(super) fn of(ran: &Ran) -> Self {
        let id = ran.output.lines().rev().find_map(|line| line.split(';').next()?.trim().parse().ok());
        match (id, Failure::of("sbatch", ran)) {
            (Some(id), _) => Self::Taken(id, last_words(&ran.errors)),
            (None, failure) if failure.unheard || ran.succeeded() => Self::Unknown(failure.cause),
            (None, failure) => {
                let cause = failure.cause.replace("sbatch: error: ", "").replace(VERDICT, "");
                Self::Refused(format!("Slurm refused it: {}.", cause.trim_end_matches('.')))
            }
        }
    }
}

impl Commands {
    /// Slurm gets what the job was admitted and held for, wherever the script leaves that to a default.
    pub fn batch(self, owner: Owner, folder: String, script: &Script, needs: &Needs, arguments: Vec<String>) -> Batch {
        let (request, home, untyped) = (&script.request, owner.home(), format!("{UNTYPED}:"));
        // The portal sends job mail, and needs the id that --quiet would withhold.
        let mut edits = ["mail-type", "mail-user", "quiet"].map(Edit::remove).to_vec();
        for (option, value) in GPU_OPTIONS.into_iter().filter_map(|option| Some((option, request.text(option)?))) {
            let kept = if option == "gres" { untyped.as_str() } else { "" };
            let bare = |entry: &str| {
                entry.strip_prefix(&format!("{kept}{untyped}")).map_or(entry.into(), |count| format!("{kept}{count}"))
            };
            let without = value.split(',').map(bare).collect::<Vec<_>>().join(",");
            edits.extend((without != value).then(|| Edit::set(option, without)));
        }
        let unless_given =
            |option, value: String| (request.text(option).is_none() && !value.is_empty()).then_some((option, value));
        // Slurm would take a tilde for the name of a folder.
        let logs = ["output", "error"]
            .map(|option| Some((option, format!("{home}/{}", request.text(option)?.strip_prefix("~/")?))));
        let directory = absolute(&home, &home, request.text("chdir").unwrap_or(&folder));
        let paths = ["output", "error"].map(|option| {
            let path = request.text(option).map(|path| absolute(&home, &directory, path));
            path.filter(|path| path.rsplit_once('/').is_some_and(|(folder, _)| !folder.contains(['%', '\\'])))
                .unwrap_or_default()
        });
        let options = [
            Some(("account", needs.account.clone())),
            Some(("chdir", directory)),
            unless_given("time", needs.time_limit.slurm()),
            unless_given("partition", needs.partitions.join(",")),
            unless_given("kill-on-invalid-dep", "yes".into()),
        ];
        Batch {
            options: options
                .into_iter()
                .chain(logs)
                .flatten()
                .map(|(option, value)| format!("--{option}={value}"))
                .collect(),
            script: script.edited(&edits).text().into(),
            logs: paths,
            package_index: None,
            patience: self.patience,
            owner,
            folder,
            arguments,
        }
    }
}

/// The folder of Slurm's commands.
pub(super) fn tools() -> io::Result<PathBuf> {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&folders).find(|folder| folder.is_absolute() && folder.join("sbatch").is_file());
    found.ok_or_else(|| io::Error::other("sbatch is not on the portal's PATH"))
}

/// Gives a command the environment that its job is to inherit.
pub(super) fn as_owner<'a>(command: &'a mut Command, identity: &Identity, tools: &Path) -> &'a mut Command {
    let (usual, home) = ("/usr/local/bin:/usr/bin:/bin", identity.home().display());
    let is_usual = usual.split(':').any(|folder| tools == Path::new(folder));
    let own = if is_usual { String::new() } else { format!("{}:", tools.display()) };
    command.env_clear().envs(environment()).envs([
        ("PATH", format!("{own}{usual}:/usr/local/cuda/bin:{home}/.local/bin")),
        ("HOME", home.to_string()),
        ("USER", identity.name.clone()),
        ("LOGNAME", identity.name.clone()),
        ("SHELL", "/bin/bash".into()),
        ("LANG", "C.UTF-8".into()),
        ("PYTHONUNBUFFERED", "1".into()),
    ])
}

impl Batch {
    /// In a worker of the helper's. An error means that sbatch was not started.
    #[expect(unsafe_code)]
    pub(crate) fn submit(&self, identify: impl FnOnce(&Owner) -> io::Result<Identity>) -> io::Result<Receipt> {
        // A directory or a home that hangs ends this process, and sbatch with it.
        nix::unistd::alarm::set(2 * self.patience.as_secs().min(u8::MAX.into()) as u32);
        let identity = identify(&self.owner)?;
        let (home, path) = (identity.home(), script_path(&self.folder));
        identity.set_umask();
        let written = identity.in_home(|home| {
            make_folder(&home, Path::new(&self.folder))?;
            let file =
                open_regular(&home, &path, OpenOptions::new().write(true).create(true).truncate(true).mode(0o600))?;
            File::from(file).write_all(self.script.as_bytes())
        });
        written.map_err(|cause| io::Error::other(format!("~/{path} cannot be written ({cause})")))?;
        let tools = tools()?;
        let mut command = Command::new("/bin/bash");
        command.args(["--norc", "-c", &format!("{WITH_MODULES}{WITH_FOLDERS}"), "sbatch"]).args(&self.logs);
        command.arg(tools.join("sbatch")).arg("--parsable");
        command.args(&self.options).arg(home.join(&path)).args(&self.arguments);
        as_owner(&mut command, &identity, &tools).envs(self.package_index.iter().map(|url| ("PIP_INDEX_URL", url)));
        // $SLURM_SUBMIT_DIR is where sbatch is called. The helper itself may have no right to enter it.
        let directory = self.options.iter().find_map(|option| option.strip_prefix("--chdir=")).unwrap_or("/");
        let (switch, directory) = (identity.switch(), std::ffi::CString::new(directory)?);
        let enter = move || {
            switch()?;
            set_parent_process_death_signal(Some(Signal::KILL))?;
            Ok(chdir(&directory).or_else(|_| chdir(c"/"))?)
        };
        // SAFETY: the closure makes plain system calls.
        unsafe { command.pre_exec(enter) };
        Ok(Receipt::of(&run_within(&mut command, "", self.patience)?))
    }
}
