//! What was probably meant by something that sbatch refuses. A guess is only ever offered, and is always valid.

use super::getopt::fault_of;
use crate::problem::by_likeness;
use crate::request::options::{self, Takes};
use crate::request::{MAIL_TYPES, Setting};
use crate::units::{MebiBytes, Minutes};

/// From text such as `--walltime=1:00:00`, `-time 30` or `mem = 4G`.
pub fn option(text: &str) -> Option<Setting> {
    let text = text.trim_start_matches(['-', ' ', ':']);
    let (name, rest) = text.split_once(['=', ' ', ':']).unwrap_or((text, ""));
    match options::guess(name)? {
        (option, Takes::Nothing | Takes::OptionalValue) if rest.is_empty() => {
            Some(Setting { option, value: None }).filter(|setting| fault_of(setting).is_none())
        }
        (_, Takes::Nothing) => None,
        (option, _) => value(option, rest),
    }
}

pub fn value(option: &'static str, text: &str) -> Option<Setting> {
    let spaced = text.trim_matches(['=', ' ', '“', '”', '‘', '’']);
    let tight = spaced.trim_end_matches([',', ';', '.']).replace(' ', "");
    let as_written = if options::takes_free_text(option) { spaced } else { &tight };
    // Digits that a space divides are two numbers, and must not be run together.
    let divided = spaced.split_whitespace().skip(1).zip(spaced.split_whitespace()).any(|(after, before)| {
        before.ends_with(|c: char| c.is_ascii_digit()) && after.starts_with(|c: char| c.is_ascii_digit())
    });
    if spaced.is_empty() || spaced.contains('$') && !options::takes_free_text(option) || divided && as_written == tight
    {
        return None;
    }
    let open_ended =
        ["partition", "qos", "account", "constraint", "nodelist", "exclude", "mail-user", "export"].contains(&option);
    if open_ended && tight != spaced && !spaced.contains([',', '&', '|']) {
        return None;
    }
    let candidates = [Some(as_written.to_owned()), respelt(option, &tight)];
    candidates
        .into_iter()
        .flatten()
        .map(|value| Setting { option, value: Some(value) })
        .find(|setting| fault_of(setting).is_none())
}

fn respelt(option: &str, text: &str) -> Option<String> {
    let lower = text.to_lowercase();
    match option {
        "time" | "time-min" => {
            let days_apart = || Minutes::from_slurm(&text.replacen(':', "-", 1));
            text.parse::<Minutes>().ok().or_else(days_apart).map(Minutes::slurm)
        }
        "mem" | "mem-per-cpu" | "mem-per-gpu" | "tmp" => {
            lower.replace('o', "b").parse::<MebiBytes>().ok().map(|size| size.to_string())
        }
        "gres" | "gpus" | "gpus-per-node" | "gpus-per-task" => {
            let parts = text
                .split([':', '=', '/'])
                .filter(|part| !["", "gpu", "gpus", "gres"].contains(&part.to_lowercase().as_str()));
            let (counts, types): (Vec<_>, Vec<_>) = parts.partition(|part| part.parse::<u32>().is_ok());
            let prefix = (option == "gres").then_some("gpu");
            Some(prefix.into_iter().chain(types).chain(counts).collect::<Vec<_>>().join(":"))
        }
        "nodes" | "array" => {
            let (list, limit) = text.split_at(text.find('%').unwrap_or(text.len()));
            let ends = list.trim_matches(['{', '}', '(', ')']).split(['-', '.', ':']).filter(|end| !end.is_empty());
            let [a, b] = ends.map(|end| end.parse::<u64>().ok()).collect::<Option<Vec<_>>>()?[..] else {
                return (text == "0").then(|| "1".into());
            };
            Some(format!("{}-{}{limit}", a.min(b), a.max(b)))
        }
        "dependency" => Some(
            lower.replace("after_", "after").replace("after-", "after").replace("not_ok", "notok").replace('=', ":"),
        ),
        "mail-type" if ["done", "finish", "finished", "complete", "completed"].contains(&lower.as_str()) => {
            Some("END".into())
        }
        "mail-type" if lower.starts_with("start") => Some("BEGIN".into()),
        "mail-type" => by_likeness(text, MAIL_TYPES).first().filter(|best| best.0 > 0.85).map(|best| best.1.into()),
        "begin" | "deadline" => lower
            .trim_start_matches("now")
            .trim_start_matches('+')
            .parse::<Minutes>()
            .ok()
            .map(|wait| format!("now+{}minutes", wait.0)),
        "signal" => Some(text.trim_end_matches('s').replace(',', "@")),
        _ => text.parse::<f64>().ok().filter(|count| *count >= 0.0).map(|count| count.ceil().max(1.0).to_string()),
    }
}
