//! Mends what editors, mail and web pages do to a script. Each repair gives a notice.

use super::{Script, getopt, words};
use crate::problem::{Edit, Problem};
use crate::site::Site;

const DASHES: [char; 8] = ['‐', '‑', '‒', '–', '—', '―', '−', '－'];
const SPACES: [char; 8] =
    ['\u{a0}', '\u{2002}', '\u{2003}', '\u{2007}', '\u{2009}', '\u{200a}', '\u{202f}', '\u{3000}'];
const INVISIBLE: [char; 4] = ['\u{ad}', '\u{200b}', '\u{2060}', '\u{feff}'];

pub struct Repaired {
    pub text: String,
    /// How many lines moved down by one.
    pub moved_lines: usize,
    pub notices: Vec<Problem>,
}

fn notice(line: Option<usize>, what: impl std::fmt::Display) -> Problem {
    Problem::new("script", format!("Repaired: {what}.")).on_line(line)
}

pub fn whole(text: &str) -> Repaired {
    let mut notices = Vec::new();
    let text = text
        .strip_prefix('\u{feff}')
        .inspect(|_| notices.push(notice(Some(1), "a byte-order mark was removed")))
        .unwrap_or(text);
    if text.contains(char::REPLACEMENT_CHARACTER) {
        notices.push(notice(None, "bytes that are not UTF-8 became “�”; check any name or path that had an accent"));
    }
    // A lone carriage return may be meant, as in a progress bar, unless it is what ends the lines.
    let old_mac = text.contains('\r') && !text.trim_end().contains('\n');
    if text.contains("\r\n") || old_mac {
        notices.push(notice(None, "Windows or Mac line ends (CRLF or CR) became Unix ones"));
    }
    let lines = text.split_terminator(if old_mac { '\r' } else { '\n' });
    let mut lines: Vec<std::borrow::Cow<str>> = lines
        .map(|line| line.trim_end_matches('\r').trim_start_matches(if old_mac { "\n" } else { "\0" }).into())
        .collect();

    let is_blank = |c: char| c.is_whitespace() || INVISIBLE.contains(&c);
    let header = lines
        .iter()
        .take_while(|line| line.trim_start_matches(is_blank).chars().next().is_none_or(|c| c == '#'))
        .count();
    let mut budget = super::MAX_WORDS;
    for (index, line) in lines[..header].iter_mut().enumerate().filter(|(_, line)| !line.is_ascii()) {
        let mended = match words::directive(line) {
            Some(_) if budget == 0 => None,
            Some(_) => {
                budget -= 1;
                directive(line)
            }
            // To sbatch this would be the first command, and would end the header.
            None => words::is_command(line).then(|| line.trim_start_matches(is_blank).to_owned()),
        };
        if let Some(mended) = mended {
            *line = mended.into();
            notices.extend(
                (notices.len() < 10)
                    .then(|| notice(Some(index + 1), "non-breaking spaces or typographic dashes became plain ones")),
            );
        }
    }

    let is_shebang =
        |line: &str| line.trim_start().strip_prefix("#!").is_some_and(|rest| rest.trim_start().starts_with('/'));
    let moved_lines = match lines[..header].iter().position(|line| is_shebang(line)) {
        _ if lines.first().is_some_and(|line| line.starts_with("#!")) => 0,
        Some(index) => {
            let line = lines.remove(index).trim_start().to_owned();
            lines.insert(0, line.into());
            notices.push(notice(Some(index + 1), "the #! line was moved to the very start, where it must be"));
            index
        }
        None => {
            notices
                .extend((!text.trim().is_empty()).then(|| notice(Some(1), "#!/bin/bash was added as the first line")));
            lines.insert(0, "#!/bin/bash".into());
            usize::MAX
        }
    };
    Repaired { text: lines.join("\n") + "\n", moved_lines, notices }
}

/// The line with plain characters, if that is better. Quoted text, and a name that is valid as it is, stay as they are.
fn directive(line: &str) -> Option<String> {
    let is_valid = |line: &str| {
        let words = words::split(words::directive(line).unwrap_or_default(), 0, 0);
        words.is_ok_and(|words| getopt::read(&words).iter().all(|item| item.remark.is_none()))
    };
    let (cautious, thorough) = (plain(line, false), plain(line, true));
    if cautious == line && thorough == line {
        return None;
    }
    let best =
        [cautious.as_str(), line, thorough.as_str()].into_iter().find(|line| is_valid(line)).unwrap_or(&thorough);
    (best != line).then(|| best.into())
}

fn plain(line: &str, in_values_too: bool) -> String {
    let (keyword, rest) = line.split_at(line.len() - words::directive(line).unwrap_or_default().len());
    let (mut out, mut quote, mut escaped, mut in_name) = (String::from(keyword), None, false, false);
    let mut chars = rest.chars().peekable();
    while let Some(c) = chars.next() {
        let starts_word = out.len() == keyword.len() || out.ends_with([' ', '\t']);
        let is_dash = |c: &char| *c == '-' || DASHES.contains(c);
        match c {
            _ if std::mem::take(&mut escaped) => out.push(c),
            '\\' | '"' | '\'' => {
                escaped = c == '\\';
                quote = if escaped || quote.is_some_and(|open| open != c) { quote } else { quote.xor(Some(c)) };
                out.push(c);
            }
            _ if quote.is_some() => out.push(c),
            '#' => return out + "#" + &chars.collect::<String>(),
            _ if INVISIBLE.contains(&c) => {}
            _ if starts_word && is_dash(&c) => {
                let dashes: String = [c].into_iter().chain(std::iter::from_fn(|| chars.next_if(is_dash))).collect();
                // An editor makes one dash of two, so the name that follows decides how many there were.
                let name: String = chars.clone().take_while(char::is_ascii_lowercase).take(3).collect();
                let long = name.len() > 2 || dashes.chars().count() > 1;
                out += if dashes.is_ascii() {
                    &dashes
                } else if long {
                    "--"
                } else {
                    "-"
                };
                in_name = out.ends_with("--");
            }
            _ if DASHES.contains(&c) && (in_name || in_values_too) => out.push('-'),
            _ => {
                out.push(if SPACES.contains(&c) { ' ' } else { c });
                in_name &= !out.ends_with([' ', '\t', '=']);
            }
        }
    }
    out
}

/// Slurm's GPU types are case-sensitive. Returns the edits that spell them as the site does, and their notices.
pub fn gpu_types(script: &Script, site: &Site) -> (Vec<Edit>, Vec<Problem>) {
    let proper =
        |typed: &str| site.gpus.keys().find(|name| name.eq_ignore_ascii_case(typed) && !site.gpus.contains_key(typed));
    let mend = |gpus: &crate::request::Gpus| {
        let (typed, option) = (gpus.gpu_type.as_deref()?, gpus.option);
        let notice = notice(script.line_of(option), format!("the GPU type {typed} is spelt {} here", proper(typed)?));
        let entry = |entry: &str| {
            entry.split(':').map(|part| proper(part).map_or(part, String::as_str)).collect::<Vec<_>>().join(":")
        };
        Some((
            Edit::set(option, script.request.text(option)?.split(',').map(entry).collect::<Vec<_>>().join(",")),
            notice,
        ))
    };
    script.request.gpus.iter().filter_map(mend).take(10).unzip()
}
