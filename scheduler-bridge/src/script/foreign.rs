//! `#BSUB` and `#PBS` lines, which sbatch obeys too. They override `#SBATCH` lines, and count even after commands.

use super::{Directive, Script, words};
use crate::problem::brief;
use crate::request::Setting;

/// sbatch stops looking after this many lines that are not comments.
const REACH: usize = 100;

type Settings = Vec<(&'static str, Option<String>)>;

/// A keyword, the letters that take no value, and what a letter with its value means. Nothing means that
/// sbatch refuses it.
type Dialect = (&'static str, &'static str, fn(char, &str) -> Option<Settings>);

/// Only the first of these that a script uses counts.
const DIALECTS: [Dialect; 2] = [("#BSUB", "x", lsf), ("#PBS", "hIVz", pbs)];

fn one(option: &'static str, value: impl Into<String>) -> Option<Settings> {
    Some(vec![(option, Some(value.into()))])
}

fn same(table: &'static str, letter: char, value: &str) -> Option<Settings> {
    one(table.split(' ').find_map(|pair| pair.strip_prefix(letter)?.strip_prefix(':'))?, value)
}

fn lsf(letter: char, value: &str) -> Option<Settings> {
    match letter {
        'x' => Some(vec![("exclusive", None)]),
        'm' => one("nodelist", value.replace(' ', ",")),
        'M' => one(
            "mem-per-cpu",
            format!("{value}{}", if value.ends_with(|c: char| c.is_ascii_digit()) { "K" } else { "" }),
        ),
        'n' => one("ntasks", value.rsplit(',').next()?),
        _ => same("c:chdir e:error J:job-name o:output q:partition W:time", letter, value),
    }
}

fn pbs(letter: char, value: &str) -> Option<Settings> {
    match letter {
        'h' => Some(vec![("hold", None)]),
        'l' => Some(resources(value)),
        'm' => {
            let events = [('b', "BEGIN"), ('e', "END"), ('a', "FAIL"), ('n', "NONE")];
            let chosen: Vec<_> =
                events.iter().filter(|event| value.to_lowercase().contains(event.0)).map(|event| event.1).collect();
            one("mail-type", chosen.join(","))
        }
        'W' => value.strip_prefix("depend=").map_or(Some(Vec::new()), |jobs| one("dependency", jobs)),
        'c' | 'C' | 'I' | 'j' | 'k' | 'r' | 'S' | 'u' | 'V' | 'z' => Some(Vec::new()),
        _ => same(
            "a:begin A:account e:error o:output J:array t:array M:mail-user N:job-name p:nice q:partition v:export",
            letter,
            value,
        ),
    }
}

/// The list after `-l`, such as `nodes=2:ppn=4,walltime=01:00:00` or `select=1:ncpus=8:mem=4gb`.
fn resources(list: &str) -> Settings {
    let mut found: Vec<(&str, String)> = Vec::new();
    for entry in list.split(',') {
        match entry.split_once('=') {
            Some(("walltime" | "cput" | "pcput", time)) => found.push(("time", time.into())),
            Some(("nodes", parts)) => {
                let numbers = |prefix| {
                    parts.split([':', '+']).filter_map(move |part| part.strip_prefix(prefix)?.parse::<u16>().ok())
                };
                let (nodes, per_node) =
                    (numbers("").map(u64::from).sum::<u64>(), numbers("ppn=").map(u64::from).sum::<u64>());
                let hosts: Vec<_> = parts
                    .split([':', '+'])
                    .filter(|part| part.starts_with(char::is_alphabetic) && !part.contains('='))
                    .collect();
                found.extend(numbers("gpus=").map(|gpus| ("gpus-per-node", gpus.to_string())));
                found.extend((nodes > 0).then(|| ("nodes", nodes.to_string())));
                found.extend((per_node > 0).then(|| ("ntasks", (per_node * nodes.max(1)).to_string())));
                found.extend((!hosts.is_empty()).then(|| ("nodelist", hosts.join(","))));
            }
            _ => found.extend(entry.split(':').filter_map(|part| match part.split_once('=')? {
                ("select", count) => Some(("nodes", count.into())),
                ("ncpus", count) => Some(("mincpus", count.into())),
                ("mpiprocs", count) => Some(("ntasks-per-node", count.into())),
                ("mem", size) => Some(("mem", size.trim_end_matches(['b', 'B']).into())),
                ("file", size) => Some(("tmp", size.trim_end_matches(['b', 'B']).into())),
                ("nice", value) => Some(("nice", value.into())),
                ("proc", feature) => Some(("constraint", feature.into())),
                ("naccelerators", count) => Some(("gres", format!("gpu:{count}"))),
                ("accelerator", wanted) if wanted.eq_ignore_ascii_case("true") && !list.contains("naccel") => {
                    Some(("gres", "gpu:1".into()))
                }
                _ => None,
            })),
        }
    }
    let count =
        |option| found.iter().find(|setting| setting.0 == option)?.1.parse::<u32>().ok().filter(|count| *count > 0);
    if let (Some(_), Some(cpus), Some(tasks)) = (count("nodes"), count("mincpus"), count("ntasks-per-node")) {
        found.extend((cpus > tasks).then(|| ("cpus-per-task", (cpus / tasks).to_string())));
    }
    found.into_iter().map(|(option, value)| (option, Some(value))).collect()
}

fn translate((keyword, flags, meaning): Dialect, line: &str) -> Result<Settings, String> {
    let words = words::split(&line[keyword.len()..], 0, 0).map_err(|_| "a quote is never closed")?;
    let (mut words, mut settings) =
        (words.iter().map(|word| if word.text == "-cwd" { "-c" } else { &word.text }), Vec::new());
    while let Some(word) = words.next() {
        let unknown = || format!("it does not know “{}”", brief(word));
        let mut rest = word.strip_prefix('-').ok_or_else(unknown)?.chars();
        let letter = rest.next().ok_or_else(unknown)?;
        let value =
            if flags.contains(letter) || !rest.as_str().is_empty() { Some(rest.as_str()) } else { words.next() };
        settings.extend(meaning(letter, value.ok_or_else(|| format!("-{letter} needs a value"))?).ok_or_else(unknown)?);
    }
    Ok(settings)
}

pub fn read(script: &mut Script) {
    let mut others = 0;
    let within_reach = words::lines(&script.text).take_while(|(_, line)| {
        others += usize::from(!line.starts_with('#'));
        others <= REACH
    });
    let lines = within_reach.filter(|(_, line)| DIALECTS.iter().any(|dialect| line.starts_with(dialect.0)));
    let lines: Vec<_> =
        lines.take(super::MAX_WORDS + 1).map(|(start, line)| (start..start + line.len(), line.to_owned())).collect();
    let Some(dialect) = DIALECTS.into_iter().find(|dialect| lines.iter().any(|(_, line)| line.starts_with(dialect.0)))
    else {
        return;
    };
    for (span, line) in lines.into_iter().filter(|(_, line)| line.starts_with(dialect.0)) {
        let outcome = translate(dialect, &line).and_then(|settings| {
            settings.into_iter().try_for_each(|(option, value)| {
                if script.directives.len() >= super::MAX_WORDS {
                    return Err(format!("a script may have at most {} options", super::MAX_WORDS));
                }
                let setting = Setting { option, value };
                script
                    .request
                    .set(setting.clone())
                    .map(|()| script.directives.push(Directive { setting, span: span.clone(), foreign: true }))
            })
        });
        if let Err(why) = outcome {
            let cause = format!("sbatch obeys {} lines too, and refuses this one: {why}.", dialect.0);
            script.mistakes.push(script.line_problem(span, cause, Some(("remove the line".into(), String::new()))));
        }
    }
}
