//! A user's own computer, with gpuport on the PATH under Slurm's names too.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use super::{Api, Portal};

pub struct Shell {
    folder: TempDir,
    pub home: PathBuf,
}

impl Shell {
    pub fn new() -> Self {
        let (folder, program) = (tempfile::tempdir().unwrap(), env!("CARGO_BIN_EXE_gpuport"));
        let this = Self { home: folder.path().into(), folder };
        this.says(&format!("{program} links bin; ln -s {program} bin/gpuport"));
        this
    }

    pub fn logged_in(portal: &Portal, api: &Api) -> Self {
        Self::new().logging_in(&portal.url, api)
    }

    pub fn logging_in(self, url: &str, api: &Api) -> Self {
        self.says(&format!("echo {} | gpuport login {url}", api.token));
        self
    }

    pub fn command(&self, commands: &str) -> Command {
        let (mut command, path) = (Command::new("bash"), format!("{}/bin:/usr/bin:/bin", self.folder.path().display()));
        command.args(["-eo", "pipefail", "-c", commands]).current_dir(&self.home).stdin(Stdio::null());
        command.env_clear().env("PATH", path).env("HOME", &self.home).env("LANG", "C.UTF-8");
        command
    }

    /// The exit code, the output and the errors.
    pub fn run(&self, commands: &str) -> (i32, String, String) {
        let output = self.command(commands).output().unwrap();
        let [printed, errors] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        (output.status.code().unwrap_or(-1), printed, errors)
    }

    /// What commands print, which must succeed.
    #[track_caller]
    pub fn says(&self, commands: &str) -> String {
        let (code, printed, errors) = self.run(commands);
        assert_eq!(code, 0, "{commands}\n{printed}{errors}");
        printed.trim_end().into()
    }

    #[track_caller]
    pub fn is_refused(&self, commands: &str, cause: &str) {
        let (code, printed, errors) = self.run(commands);
        assert!(code != 0 && errors.contains(cause), "{commands} gave {code}:\n{printed}{errors}");
    }
}
