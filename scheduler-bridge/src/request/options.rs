//! The options of sbatch 22.05, and those that its pyxis plugin adds.

use std::sync::LazyLock;

use super::Setting;
use crate::problem::{brief, by_likeness, listed};

const WITH_VALUE: &str = "account acctg-freq array batch bb bbf begin chdir cluster cluster-constraint clusters \
    comment constraint container container-entrypoint-log container-env container-image container-mounts \
    container-name container-save container-workdir context core-spec cores-per-socket cpu-freq cpus-per-gpu \
    cpus-per-task deadline delay-boot dependency distribution error exclude export export-file extra-node-info gid \
    gpu-bind gpu-freq gpus gpus-per-node gpus-per-socket gpus-per-task gres gres-flags hint input job-name \
    kill-on-invalid-dep licenses mail-type mail-user mcs-label mem mem-bind mem-per-cpu mem-per-gpu mincpus network \
    nodefile nodelist nodes ntasks ntasks-per-core ntasks-per-gpu ntasks-per-node ntasks-per-socket ntasks-per-tres \
    open-mode output partition power prefer priority profile qos reservation signal sockets-per-node switches \
    tasks-per-node thread-spec threads-per-core time time-min tmp uid wait-all-nodes wckey wrap";

/// These take a value only if it is joined to them.
const WITH_OPTIONAL_VALUE: &str = "exclusive get-user-env nice no-kill propagate";

const FLAGS: &str = "container-entrypoint container-mount-home container-readonly container-remap-root \
    container-writable contiguous help hold ignore-pbs no-container-entrypoint no-container-mount-home \
    no-container-remap-root no-requeue overcommit oversubscribe parsable quiet reboot requeue spread-job test-only \
    usage use-min-nodes verbose version wait";

const SHORT: &str = "A:account a:array B:extra-node-info b:begin C:constraint c:cpus-per-task D:chdir d:dependency \
    e:error F:nodefile G:gpus H:hold h:help i:input J:job-name k:no-kill L:licenses M:clusters m:distribution N:nodes \
    n:ntasks O:overcommit o:output p:partition Q:quiet q:qos S:core-spec s:oversubscribe t:time V:version v:verbose \
    W:wait w:nodelist x:exclude";

/// What people write who come from another scheduler, or who guess.
const MISTAKEN: &str = "walltime:time timelimit:time time-limit:time queue:partition name:job-name memory:mem ram:mem \
    cpus:cpus-per-task cpu:cpus-per-task cores:cpus-per-task ncpus:cpus-per-task gpu:gpus ngpus:gpus tasks:ntasks \
    project:account workdir:chdir email:mail-user mail:mail-user stdout:output stderr:error image:container-image";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Takes {
    Value,
    OptionalValue,
    Nothing,
}

pub fn all() -> impl Iterator<Item = (&'static str, Takes)> {
    static ALL: LazyLock<Vec<(&str, Takes)>> = LazyLock::new(|| {
        let lists = [(WITH_VALUE, Takes::Value), (WITH_OPTIONAL_VALUE, Takes::OptionalValue), (FLAGS, Takes::Nothing)];
        lists.into_iter().flat_map(|(names, takes)| names.split(' ').map(move |name| (name, takes))).collect()
    });
    ALL.iter().copied()
}

fn looked_up(table: &'static str, key: &str) -> Option<(&'static str, Takes)> {
    exact(table.split(' ').find_map(|pair| pair.strip_prefix(key)?.strip_prefix(':'))?)
}

/// An option by its full name. One that has two names is given under the usual one.
pub fn exact(name: &str) -> Option<(&'static str, Takes)> {
    let name = match name {
        "tasks-per-node" => "ntasks-per-node",
        "ntasks-per-tres" => "ntasks-per-gpu",
        name => name,
    };
    all().find(|option| option.0 == name)
}

pub fn short(letter: char) -> Option<(&'static str, Takes)> {
    looked_up(SHORT, letter.encode_utf8(&mut [0; 4]))
}

/// An option by its name or, as with getopt, by a beginning that no other has. The error says why there is none.
pub fn long(name: &str) -> Result<(&'static str, Takes), String> {
    if let Some(option) = exact(name) {
        return Ok(option);
    }
    let begun: Vec<_> = all().map(|option| option.0).filter(|full| full.starts_with(name)).collect();
    match begun.as_slice() {
        [only] => exact(only).ok_or_else(String::new),
        [] => Err("sbatch has no such option".into()),
        several => Err(format!("it could mean {}", listed(several.iter().map(|name| format!("--{name}")), "or"))),
    }
}

/// Reads the option with which a command line starts, or a run of short ones. Returns how many words that took.
pub fn read(words: &[String]) -> Result<(Vec<Setting>, usize), String> {
    let word = words.first().map_or("", String::as_str);
    let refuse = |why: &str| format!("“{}”: {why}", brief(word));
    let (mut settings, mut rest) = (Vec::new(), word.get(1..).unwrap_or_default());
    loop {
        let ((option, takes), joined) = match rest.strip_prefix('-') {
            Some(text) => {
                let (name, value) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)));
                rest = "";
                let meant = || guess(name).map(|(option, _)| format!(". Did you mean --{option}?")).unwrap_or_default();
                (long(name).map_err(|why| refuse(&(why + &meant())))?, value)
            }
            None => {
                let option = rest.chars().next().and_then(short).ok_or_else(|| refuse("there is no such option"))?;
                rest = &rest[1..];
                (
                    option,
                    (option.1 != Takes::Nothing).then(|| std::mem::take(&mut rest)).filter(|value| !value.is_empty()),
                )
            }
        };
        let (value, used) = match (takes, joined) {
            (Takes::Value, None) => (Some(words.get(1).ok_or_else(|| refuse("it needs a value"))?.as_str()), 2),
            (Takes::Nothing, Some(_)) => return Err(refuse("it takes no value")),
            _ => (joined, 1),
        };
        settings.push(Setting { option, value: value.map(String::from) });
        if rest.is_empty() {
            return Ok((settings, used));
        }
    }
}

/// The option that was probably meant.
pub fn guess(name: &str) -> Option<(&'static str, Takes)> {
    let name = name.to_lowercase().replace('_', "-");
    let nearest = || by_likeness(&name, all().map(|option| option.0)).into_iter().next().filter(|best| best.0 > 0.88);
    exact(&name).or_else(|| looked_up(MISTAKEN, &name)).or_else(|| exact(nearest()?.1))
}

/// Whether any text at all is a valid value.
pub fn takes_free_text(name: &str) -> bool {
    ["job-name", "comment", "output", "error", "input", "chdir", "wrap", "container-name"].contains(&name)
}
