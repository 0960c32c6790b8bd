//! Finds lines that look like directives, but that sbatch passes over without a word.

use super::{Script, getopt, words};
use crate::problem::{Edit, Fix, Problem};

const MAX_WARNINGS: usize = 10;

/// Why the line does not count, and what follows its keyword. `##SBATCH` is how people switch a directive off.
fn lookalike(line: &str, in_header: bool) -> Option<(&'static str, &str)> {
    let bare = line.trim_start();
    let after_hash = bare.strip_prefix('#').map_or(bare, |rest| rest.trim_start_matches([' ', '\t', '!']));
    let keyword = after_hash.get(..6).filter(|word| word.eq_ignore_ascii_case("sbatch"))?;
    let rest = Some(&after_hash[6..]).filter(|rest| rest.trim_start().starts_with('-'))?;
    let why = match bare.strip_prefix('#') {
        None if keyword == "SBATCH" => "it lacks its #, so it is a command, and ends the header",
        None => return None,
        // A comment such as “# sbatch --array=1-9 job.sh” says how to submit the script.
        Some(tail) if keyword != "SBATCH" && tail != after_hash => return None,
        Some(_) if keyword != "SBATCH" => "SBATCH must be in capitals",
        Some(tail) if tail != after_hash => "nothing may stand between # and SBATCH",
        Some(_) if bare != line => "it is indented",
        Some(_) if in_header => return None,
        Some(_) => "it comes after the first command",
    };
    Some((why, rest))
}

pub fn find(script: &Script, first_command: usize) -> Vec<Problem> {
    let warning = |(start, line): (usize, &str)| {
        let (why, rest) = lookalike(line, start < first_command)?;
        let items = words::split(rest, 0, 0).map(|words| getopt::read(&words)).unwrap_or_default();
        let removal = Edit::Line { was: line.into(), now: String::new() };
        let settings = items
            .into_iter()
            .map(|item| item.setting.map(|setting| Edit::Set { option: setting.option.into(), value: setting.value }));
        let obeyed = [Some(removal.clone())]
            .into_iter()
            .chain(settings)
            .collect::<Option<Vec<_>>>()
            .filter(|edits| edits.len() > 1);
        let fixes = obeyed.map(|edits| Fix { label: "make it count".into(), edits });
        let fixes = fixes.into_iter().chain([Fix { label: "remove the line".into(), edits: vec![removal] }]);
        let cause = format!("sbatch ignores “{}”: {why}.", crate::problem::brief(line.trim()));
        Some(Problem::new("script", cause).on_line(Some(script.line_at(start))).with_fixes(fixes.collect()))
    };
    words::lines(&script.text).filter_map(warning).take(MAX_WARNINGS).collect()
}
