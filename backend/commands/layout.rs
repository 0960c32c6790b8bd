//! The columns of squeue and sinfo, as `--format` and `--Format` give them, and Slurm's ways of writing values.

use std::borrow::Cow;
use std::cmp::Ordering;

use scheduler_bridge::problem::{brief, listed};

use super::refuse;
use crate::error::Result;

const MAX_WIDTH: usize = 500;
const SPACES: &str = match str::from_utf8(&[b' '; MAX_WIDTH]) {
    Ok(spaces) => spaces,
    Err(_) => "",
};
const MAX_COLUMNS: usize = 100;
pub const MAX_OUTPUT_BYTES: usize = 64 << 20;

/// Its letter in `--format`, its name in `--Format`, and its heading. One with no letter has a space.
pub type Field = (char, &'static str, &'static str);

pub struct Column {
    pub field: Field,
    /// Zero for as wide as the value.
    pub width: usize,
    right: bool,
    suffix: String,
}

pub struct Layout {
    prefix: String,
    pub columns: Vec<Column>,
}

/// Reads `[.][WIDTH]`, and gives the rest.
fn size(text: &str) -> (bool, usize, &str) {
    let digits = text.strip_prefix('.').unwrap_or(text);
    let rest = digits.trim_start_matches(|letter: char| letter.is_ascii_digit());
    (text.starts_with('.'), digits[..digits.len() - rest.len()].parse().unwrap_or(0).min(MAX_WIDTH), rest)
}

pub fn by_letter(fields: &[Field], letter: Option<char>) -> Result<Field> {
    fields.iter().copied().find(|field| Some(field.0) == letter && field.0 != ' ').ok_or_else(|| {
        let known = String::from_iter(fields.iter().map(|field| field.0).filter(|letter| *letter != ' '));
        refuse(format!("The field %{} is not supported. These letters are: {known}", letter.unwrap_or(' ')))
    })
}

impl Layout {
    /// `long` is `--Format`, which goes before `short`.
    pub fn read(fields: &[Field], short: &str, long: Option<&str>) -> Result<Self> {
        let by_name = |entry: &str| {
            let (name, rest) = entry.split_once(':').unwrap_or((entry, "20"));
            let field = fields.iter().find(|field| field.1.eq_ignore_ascii_case(name)).ok_or_else(|| {
                let known = Vec::from_iter(fields.iter().map(|field| field.1));
                refuse(format!("The field “{}” is not supported. These are: {}", brief(name), known.join(", ")))
            })?;
            let (right, width, suffix) = size(rest);
            Ok(Column { field: *field, width, right, suffix: suffix.into() })
        };
        let lettered = |entry: &str| {
            let (right, width, rest) = size(entry);
            let mut letters = rest.chars();
            Ok(Column { field: by_letter(fields, letters.next())?, width, right, suffix: letters.collect() })
        };
        if short == "%all" {
            return Err(refuse("The format %all is not supported. --json gives every field."));
        }
        let (prefix, rest) = if long.is_some() { ("", "") } else { short.split_once('%').unwrap_or((short, "")) };
        let columns: Result<Vec<_>> = match long {
            Some(long) => long.split(',').filter(|entry| !entry.is_empty()).map(by_name).collect(),
            None => rest.split('%').filter(|entry| !entry.is_empty()).map(lettered).collect(),
        };
        Ok(Self { prefix: prefix.into(), columns: few(columns?)? })
    }

    pub fn heading(&self, out: &mut String) -> Result {
        self.row(out, |field| field.2.into())
    }

    /// As in Slurm, a length of time is never cut.
    pub fn row<'a>(&self, out: &mut String, value: impl Fn(Field) -> Cow<'a, str>) -> Result {
        *out += &self.prefix;
        for Column { field, width, right, suffix } in &self.columns {
            let value = value(*field);
            let is_length = field.1.starts_with("Time") && value != field.2 && *width > 0;
            pad(out, &value, if is_length { value.len().max(*width) } else { *width }, *right);
            *out += suffix;
        }
        end_line(out)
    }
}

pub fn few<T>(columns: Vec<T>) -> Result<Vec<T>> {
    if columns.len() > MAX_COLUMNS {
        Err(refuse(format!("A format has {MAX_COLUMNS} fields at most.")))
    } else {
        Ok(columns)
    }
}

pub fn end_line(out: &mut String) -> Result {
    out.push('\n');
    if out.len() > MAX_OUTPUT_BYTES {
        Err(refuse(format!("That would print over {} MiB. Ask for less.", MAX_OUTPUT_BYTES >> 20)))
    } else {
        Ok(())
    }
}

/// Cuts or fills to the width. A job's name must not be able to drive a terminal, or to forge a row.
pub fn pad(out: &mut String, text: &str, width: usize, right: bool) {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        let text = if width == 0 { text } else { &text[..text.len().min(width)] };
        let spaces = &SPACES[..width.saturating_sub(text.len()).min(MAX_WIDTH)];
        return out.extend(if right { [spaces, text] } else { [text, spaces] });
    }
    let letters = text.chars().take(if width == 0 { usize::MAX } else { width });
    let spaces = std::iter::repeat_n(' ', width.saturating_sub(letters.clone().count()));
    let letters = letters.map(|letter| if letter.is_control() { '?' } else { letter });
    if right { out.extend(spaces.chain(letters)) } else { out.extend(letters.chain(spaces)) }
}

/// As `[D-]HH:MM:SS`.
pub fn clock(seconds: i64) -> String {
    let days = if seconds >= 86_400 { format!("{}-", seconds / 86_400) } else { String::new() };
    format!("{days}{:02}:{:02}:{:02}", seconds / 3600 % 24, seconds / 60 % 60, seconds % 60)
}

/// The same, without leading zeros, down to `M:SS`.
pub fn short_clock(seconds: i64) -> String {
    match seconds.max(0) {
        seconds @ ..3600 => format!("{}:{:02}", seconds / 60, seconds % 60),
        seconds => clock(seconds).trim_start_matches('0').into(),
    }
}

/// Reads `--sort`: letters between commas, each after `-` if it descends.
pub fn sort_keys(fields: &[Field], text: &str) -> Result<Vec<(Field, bool)>> {
    let key = |entry: &str| {
        Ok((by_letter(fields, entry.trim_start_matches(['+', '-']).chars().next())?, entry.starts_with('-')))
    };
    text.split(',').filter(|entry| !entry.is_empty()).map(key).collect::<Result<_>>().and_then(few)
}

/// By the keys, each of which gives a number or a text.
pub fn sort<T>(rows: &mut Vec<T>, keys: &[(Field, bool)], value: impl Fn(&T, Field) -> (i64, String)) {
    let mut keyed =
        Vec::from_iter(rows.drain(..).map(|row| (Vec::from_iter(keys.iter().map(|key| value(&row, key.0))), row)));
    keyed.sort_by(|(one, _), (other, _)| {
        let orders = one
            .iter()
            .zip(other)
            .zip(keys)
            .map(|((one, other), key)| if key.1 { other.cmp(one) } else { one.cmp(other) });
        orders.fold(Ordering::Equal, Ordering::then)
    });
    rows.extend(keyed.into_iter().map(|(_, row)| row));
}

/// Each name among the long and the short ones, in any letter case, as its long name. `all` gives every one.
pub fn states(typed: &[String], known: &[(&'static str, &'static str)]) -> Result<Vec<&'static str>> {
    let named = |typed: &String| {
        let is_meant =
            |state: &&(&str, &str)| [state.0, state.1, "all"].iter().any(|name| name.eq_ignore_ascii_case(typed));
        let found = Vec::from_iter(known.iter().filter(is_meant).map(|state| state.0));
        let unknown = || {
            refuse(format!(
                "“{}” is not among the states {}.",
                brief(typed),
                listed(known.iter().map(|state| state.0), "and")
            ))
        };
        Some(found).filter(|found| !found.is_empty()).ok_or_else(unknown)
    };
    Ok(typed.iter().map(named).collect::<Result<Vec<_>>>()?.concat())
}
