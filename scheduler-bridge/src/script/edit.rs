//! Changes a script where the option is written, and nowhere else.

use std::ops::Range;

use super::{Script, words};
use crate::problem::Edit;
use crate::request::{Setting, options};

impl Script {
    /// The whole lines that a span touches, without the last line break.
    fn lines_around(&self, span: &Range<usize>) -> Range<usize> {
        let start = self.text[..span.start].rfind('\n').map_or(0, |at| at + 1);
        start..self.text[span.end..].find('\n').map_or(self.text.len(), |at| span.end + at)
    }

    /// The edit that puts `text` at `span`. A line that is left with nothing but its keyword goes.
    pub(super) fn replacing(&self, span: Range<usize>, text: &str) -> Edit {
        let lines = self.lines_around(&span);
        let (before, after) = (&self.text[lines.start..span.start], &self.text[span.end..lines.end]);
        // A comment runs to the end of its line, so it goes behind the options that follow it.
        let now = match text.chars().next() {
            None => format!(
                "{}{after}",
                if after.is_empty() || after.starts_with([' ', '\t']) { before.trim_end() } else { before }
            ),
            Some('#') => format!("{}{after} {text}", before.trim_end()),
            Some(_) => format!("{before}{text}{after}"),
        };
        let empty = words::directive(&now).is_some_and(|rest| rest.trim().is_empty());
        Edit::Line { was: self.text[lines].into(), now: if empty { String::new() } else { now } }
    }

    fn with_lines(&self, lines: Range<usize>, now: &str) -> Self {
        let end = if now.is_empty() { (lines.end + 1).min(self.text.len()) } else { lines.end };
        Self::parse(format!("{}{now}{}", &self.text[..lines.start], &self.text[end..]), self.moved_lines)
    }

    fn with_span(&self, span: Range<usize>, text: &str) -> Self {
        match self.replacing(span.clone(), text) {
            Edit::Line { now, .. } => self.with_lines(self.lines_around(&span), &now),
            _ => self.clone(),
        }
    }

    fn with_added(&self, setting: &Setting) -> Self {
        let (header, body) = self.text.split_at(self.header_end);
        Self::parse(format!("{header}#SBATCH {}\n{body}", setting.written()), self.moved_lines)
    }

    pub(super) fn apply(self, edit: &Edit) -> Self {
        match edit {
            Edit::Line { was, now } => {
                let found = self.text.find(&format!("\n{was}\n")).map(|at| at + 1..at + 1 + was.len());
                found.map_or_else(|| self.clone(), |lines| self.with_lines(lines, now))
            }
            Edit::Remove { option } => self.put(option, None),
            Edit::Set { option, value } => match options::exact(option) {
                Some((option, _)) => self.put(option, Some(Setting { option, value: value.clone() })),
                None => self,
            },
        }
    }

    /// Leaves the option written once, as `wanted`, or not at all.
    fn put(mut self, option: &str, mut wanted: Option<Setting>) -> Self {
        let count =
            |script: &Self| script.directives.iter().filter(|directive| directive.setting.option == option).count();
        for left in (0..count(&self)).rev() {
            let Some(found) = self.directives.iter().find(|directive| directive.setting.option == option).cloned()
            else {
                break;
            };
            let sharing = self
                .directives
                .iter()
                .filter(|other| other.span.start == found.span.start && other.setting.option != option);
            let sharing: Vec<_> = sharing.cloned().collect();
            let span = sharing.iter().fold(found.span, |span, other| span.start..span.end.max(other.span.end));
            let in_place = wanted.take_if(|_| left == 0 && !found.foreign);
            self = self.with_span(span, &in_place.as_ref().map(Setting::written).unwrap_or_default());
            self = sharing.iter().fold(self, |script, other| script.with_added(&other.setting));
        }
        wanted.map_or_else(|| self.clone(), |setting| self.with_added(&setting))
    }
}
