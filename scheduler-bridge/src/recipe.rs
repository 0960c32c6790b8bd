//! How a script is to be run, as far as its options say.

use serde::{Deserialize, Serialize};

use crate::container::{Container, Image};
use crate::output;
use crate::request::{JobRequest, Signal};
use crate::script::Script;

/// Options that Slurm shows to a script only if they were given.
const ECHOED: [(&str, &str); 7] = [
    ("ntasks-per-node", "SLURM_NTASKS_PER_NODE"),
    ("ntasks-per-gpu", "SLURM_NTASKS_PER_GPU"),
    ("cpus-per-gpu", "SLURM_CPUS_PER_GPU"),
    ("gpus", "SLURM_GPUS"),
    ("gpus-per-node", "SLURM_GPUS_PER_NODE"),
    ("gpus-per-task", "SLURM_GPUS_PER_TASK"),
    ("dependency", "SLURM_JOB_DEPENDENCY"),
];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Recipe {
    pub arguments: Vec<String>,
    pub variables: Vec<(String, String)>,
    /// The working folder, by its full path. The job's own folder, if none.
    pub directory: Option<String>,
    pub warning: Option<Signal>,
    /// `--requeue` or `--no-requeue`.
    pub requeue: Option<bool>,
    pub container: Option<Container>,
    /// To be pulled beforehand. Nothing if no step runs in a container.
    pub step_images: Option<Vec<Image>>,
}

impl Recipe {
    /// `home` is the owner's, as the job sees it.
    pub fn of(script: &Script, arguments: Vec<String>, home: &str) -> Self {
        let request = &script.request;
        let echoed = ECHOED.iter().filter_map(|(option, name)| Some(((*name).into(), request.text(option)?.into())));
        let memory = request.memory.filter(|memory| memory.option() != "mem").map(|memory| {
            (format!("SLURM_{}", memory.option().to_uppercase().replace('-', "_")), memory.mb.0.to_string())
        });
        Self {
            arguments,
            variables: exported(request).into_iter().chain(echoed).chain(memory).collect(),
            directory: request.text("chdir").map(|path| output::absolute(home, home, path)),
            warning: request.signal.clone(),
            requeue: request.requeue(),
            container: Container::of(request).and_then(Result::ok),
            step_images: Image::in_steps(script.body()),
        }
    }
}

/// The entries of `--export`, which commas part, except between quotes.
pub fn export_entries(list: &str) -> impl Iterator<Item = &str> {
    let mut quote = None;
    list.split(move |c| {
        quote = match (quote, c) {
            (None, '"' | '\'') => Some(c),
            (Some(open), _) if open == c => None,
            (quote, _) => quote,
        };
        c == ',' && quote.is_none()
    })
}

pub(crate) fn exported(request: &JobRequest) -> Vec<(String, String)> {
    let unquoted = |value: &str| {
        let inner = ['"', '\''].into_iter().find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote));
        inner.unwrap_or(value).to_owned()
    };
    let pairs = export_entries(request.text("export").unwrap_or_default()).filter_map(|entry| entry.split_once('='));
    pairs.filter(|(name, _)| !name.is_empty()).map(|(name, value)| (name.into(), unquoted(value))).collect()
}
