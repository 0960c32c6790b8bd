//! What a job asks for: a list of sbatch options, and what they mean.

mod array;
mod begin;
mod dependency;
pub mod options;
mod understood;
mod values;

pub use array::Array;
pub use begin::Moment;
pub use dependency::{Condition, Dependency, When};
pub(crate) use values::MAIL_TYPES;
pub use values::{Gpus, Memory, NodeRange, Per, Signal};

use crate::problem::Edit;
use crate::units::Minutes;

/// The options that ask for GPUs. Where a script has several, the form shows the first.
pub(crate) const GPU_OPTIONS: [&str; 5] = ["gres", "gpus-per-node", "gpus", "gpus-per-task", "gpus-per-socket"];

/// Longer values are refused, which bounds the work that any one can cause.
pub const MAX_VALUE_BYTES: usize = 4096;

/// One option under its full name, with its value as it was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    pub option: &'static str,
    pub value: Option<String>,
}

/// The fields are the settings that need reading. Those that are plain text are had from [`JobRequest::text`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JobRequest {
    settings: Vec<Setting>,
    pub time_limit: Option<Minutes>,
    pub time_min: Option<Minutes>,
    pub nodes: Option<NodeRange>,
    pub memory: Option<Memory>,
    /// From every option that asks for GPUs.
    pub gpus: Vec<Gpus>,
    /// The entries of `--gres` that are not GPUs.
    pub other_gres: Vec<String>,
    pub array: Option<Array>,
    pub dependency: Option<Dependency>,
    pub begin: Option<Moment>,
    pub mail_types: std::collections::BTreeSet<&'static str>,
    pub signal: Option<Signal>,
}

impl JobRequest {
    /// Adds a setting. As with sbatch, a later one replaces an earlier one of the same option.
    /// The error says what the option takes, and leaves the request unchanged.
    pub fn set(&mut self, setting: Setting) -> Result<(), String> {
        let (option, value) = (setting.option, setting.value.as_deref().unwrap_or_default());
        if value.len() > MAX_VALUE_BYTES || value.contains(['\n', '\0']) {
            return Err(format!("a value is one line of at most {MAX_VALUE_BYTES} bytes"));
        }
        match option {
            "time" => self.time_limit = Some(values::time(value)?),
            "time-min" => self.time_min = Some(values::time(value)?),
            "nodes" => self.nodes = Some(value.parse()?),
            "mem" => self.memory = Some(Memory::read(value, Per::Node)?),
            "mem-per-cpu" => self.memory = Some(Memory::read(value, Per::Cpu)?),
            "mem-per-gpu" => self.memory = Some(Memory::read(value, Per::Gpu)?),
            "array" => self.array = Some(value.parse()?),
            "dependency" => self.dependency = Some(value.parse()?),
            "begin" => self.begin = Some(value.parse()?),
            "mail-type" => self.mail_types.extend(values::mail_types(value)?),
            "signal" => self.signal = Some(value.parse()?),
            option if GPU_OPTIONS.contains(&option) => {
                let (gpus, others) = values::gpus(option, value)?;
                self.gpus.retain(|gpus| gpus.option != option);
                self.gpus.extend(gpus);
                if option == "gres" {
                    self.other_gres = others;
                }
            }
            _ => values::check(option, setting.value.as_deref())?,
        }
        self.settings.push(setting);
        Ok(())
    }

    pub fn settings(&self) -> &[Setting] {
        &self.settings
    }

    pub fn has(&self, option: &str) -> bool {
        self.settings.iter().any(|setting| setting.option == option)
    }

    /// An option's value as written. An empty one counts as none.
    pub fn text(&self, option: &str) -> Option<&str> {
        self.settings
            .iter()
            .rfind(|setting| setting.option == option)?
            .value
            .as_deref()
            .filter(|value| !value.is_empty())
    }

    pub fn count(&self, option: &str) -> Option<i64> {
        self.text(option)?.trim_start().parse().ok()
    }

    /// `--exclusive` with no value or its own name. `user` and `mcs` share a node with some jobs.
    pub fn is_exclusive(&self) -> bool {
        self.has("exclusive") && self.text("exclusive").is_none_or(|value| value.eq_ignore_ascii_case("exclusive"))
    }

    /// Nothing if an edit sets a value that cannot be read. Edits of lines change no setting, and are passed over.
    pub fn edited(&self, edits: &[Edit]) -> Option<Self> {
        let mut settings = self.settings.clone();
        for edit in edits {
            match edit {
                Edit::Set { option, value } => {
                    settings.retain(|setting| setting.option != option);
                    settings.push(Setting { option: options::exact(option)?.0, value: value.clone() });
                }
                Edit::Remove { option } => settings.retain(|setting| setting.option != option),
                Edit::Line { .. } => {}
            }
        }
        let mut request = Self::default();
        settings.into_iter().try_for_each(|setting| request.set(setting)).ok().map(|()| request)
    }
}
