//! A job as the API takes it and the form builds it, and how that becomes a request.

use kernels::matmul::{Precision, SIZES};
use scheduler_bridge::request::JobRequest;
use scheduler_bridge::rules::Needs;
use scheduler_bridge::script::{Reader, quote};
use serde::Deserialize;

use crate::input::{Check, short_name};

/// Give exactly one of `command`, `program` and `matmul`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Submission {
    /// May be left out by someone who is in one project only.
    pub project: String,
    pub name: String,
    pub gpu_type: Option<String>,
    pub gpus: Option<u32>,
    pub cpus: Option<u32>,
    pub memory: String,
    pub time_limit: String,
    pub command: Option<String>,
    pub program: Option<Program>,
    pub matmul: Option<Matmul>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Program {
    /// Relative to the home, as an upload returns it.
    pub path: String,
    #[serde(default)]
    pub arguments: Vec<String>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Matmul {
    pub size: u32,
    pub precision: Precision,
    pub seconds: u32,
}

impl Default for Matmul {
    fn default() -> Self {
        Self { size: 2048, precision: Precision::F32, seconds: 5 }
    }
}

impl Submission {
    /// What cannot be read is noted in `check` and left at its default, so that the rest can still be judged.
    pub(super) fn request(&self, check: &mut Check) -> JobRequest {
        fn amount<T: std::str::FromStr<Err = String>>(check: &mut Check, field: &str, text: &str) -> Option<T> {
            Some(text).filter(|text| !text.trim().is_empty())?.parse().map_err(|why| check.fail(field, why)).ok()
        }
        let (default_name, body) = self.work(check);
        JobRequest {
            name: Some(self.name.trim()).filter(|name| !name.is_empty()).map_or(default_name, String::from),
            account: short_name(&self.project),
            gpu_type: self.gpu_type.clone().filter(|name| !name.is_empty()),
            gpus: self.gpus.unwrap_or(1),
            cpus: self.cpus.unwrap_or(1),
            memory: amount(check, "memory", &self.memory),
            time_limit: amount(check, "time_limit", &self.time_limit),
            body,
        }
    }

    /// A name for the job, and its commands.
    fn work(&self, check: &mut Check) -> (String, String) {
        match (&self.command, &self.program, self.matmul) {
            (Some(command), None, None) => {
                if command.trim().is_empty() {
                    check.fail("command", "Give the command to run.");
                }
                // Browsers send a textarea's lines with CRLF, which a shell would take as part of each command.
                ("job".into(), command.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
            }
            (None, Some(Program { path, arguments }), None) => {
                let words: String = arguments.iter().map(|word| format!(" {}", quote(word, Reader::Shell))).collect();
                let name = path.rsplit('/').next().unwrap_or_default().chars().take(100).collect();
                (name, format!("\"$HOME\"/{}{words}", quote(path, Reader::Shell)))
            }
            (None, None, Some(Matmul { size, precision, seconds })) => {
                let options = format!("--size {size} --precision {} --seconds {seconds}", precision.name());
                ("matmul".into(), format!("gpuport kernel matmul {options} --out result.json"))
            }
            _ => {
                check.fail("", "Give exactly one of command, program and matmul.");
                ("job".into(), String::new())
            }
        }
    }

    /// Refuses a built-in workload that could not finish with what the job asks for.
    pub(super) fn check_workload(&self, needs: &Needs, check: &mut Check) {
        let Some(Matmul { size, precision, seconds }) = self.matmul else { return };
        if !SIZES.contains(&size.into()) {
            check.fail("size", format!("The size is from {} to {}, not {size}.", SIZES.start(), SIZES.end()));
        } else if precision.mebibytes(size) as i64 > needs.memory.0 {
            let needed = precision.mebibytes(size);
            check.fail(
                "size",
                format!("This size needs {needed}M of memory, and the job has {}. Raise that.", needs.memory),
            );
        }
        if i64::from(seconds) >= needs.time_limit.seconds() && needs.time_limit.0 > 0 {
            check.fail("seconds", format!("The time limit of {} would end it first. Raise that.", needs.time_limit));
        }
    }
}
