//! What a user asks for, however it arrived, and what can be wrong with it.

use serde::{Deserialize, Serialize};

use crate::units::{MebiBytes, Minutes};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobRequest {
    pub name: String,
    /// The project that pays, which Slurm calls the account.
    pub account: String,
    /// Any type, if not given.
    pub gpu_type: Option<String>,
    pub gpus: u32,
    pub cpus: u32,
    /// The site's default for each CPU, if not given.
    pub memory: Option<MebiBytes>,
    /// The site's default, if not given.
    pub time_limit: Option<Minutes>,
    /// Shell commands, without the `#SBATCH` header.
    pub body: String,
}

/// One reason for a refusal. The message gives the limit, the value and a way out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    /// The input that it concerns, or nothing if it concerns the whole request.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub field: String,
    pub message: String,
}

impl Problem {
    pub fn new(field: &str, message: impl Into<String>) -> Self {
        Self { field: field.into(), message: message.into() }
    }
}
