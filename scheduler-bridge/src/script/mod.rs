//! A batch script: read as sbatch reads it, with mechanical damage repaired, and changed in place so that every
//! line which a change does not concern survives.

mod edit;
mod foreign;
mod getopt;
mod guess;
mod ignored;
mod quote;
mod repair;
#[cfg(test)]
mod tests;
mod words;

use std::ops::Range;

pub use quote::{Reader, quote, write};

use crate::problem::{Edit, Fix, Problem};
use crate::request::{JobRequest, Setting};
use crate::site::Site;

pub const MAX_BYTES: usize = 1 << 20;
/// The most words that a script's directives may have together.
const MAX_WORDS: usize = 500;

/// A setting, and where it is written.
#[derive(Clone, Debug)]
struct Directive {
    setting: Setting,
    /// Bytes of the text. Several directives share them if they share a word, as `-Hc4` does, or a `#PBS` line.
    span: Range<usize>,
    /// Written for another scheduler, so that it cannot be changed where it stands.
    foreign: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Script {
    text: String,
    /// The numbers that the first lines had before a `#!` line was put above them.
    moved_lines: usize,
    directives: Vec<Directive>,
    /// Where the text below the last directive begins.
    header_end: usize,
    /// With the likely meaning in place of each mistake, so that all else can be judged at the same time.
    pub request: JobRequest,
    /// What sbatch would refuse.
    pub mistakes: Vec<Problem>,
    /// What was repaired, and what sbatch would silently ignore or misread.
    pub warnings: Vec<Problem>,
}

impl Script {
    /// A text that is too large, or is no text, gives an empty script with that one mistake.
    pub fn read(text: &str, site: &Site) -> Self {
        let refusal = if text.len() > MAX_BYTES {
            "A script may be at most 1 MiB. Keep data and long programs in files of their own."
        } else if text.contains('\0') {
            "The script holds NUL bytes, so it is not plain text. Save it as UTF-8, or upload a \
                compiled file as a program."
        } else {
            let repaired = repair::whole(text);
            let mut script = Self::parse(repaired.text, repaired.moved_lines);
            let (edits, notices) = repair::gpu_types(&script, site);
            if !edits.is_empty() {
                script = script.edited(&edits);
            }
            script.warnings.splice(..0, repaired.notices.into_iter().chain(notices));
            return script;
        };
        Self { mistakes: vec![Problem::new("script", refusal)], ..Self::default() }
    }

    fn parse(text: String, moved_lines: usize) -> Self {
        let mut script = Self { text, moved_lines, ..Self::default() };
        let header = words::header(&script.text);
        script.header_end = header.end;
        if header.words.len() + header.faults.len() > MAX_WORDS {
            script.mistakes.push(Problem::new(
                "script",
                format!("A script's directives may have at most {MAX_WORDS} words together."),
            ));
            return script;
        }
        for fault in header.faults {
            let problem = script.line_problem(fault.span, fault.cause, fault.fix);
            script.mistakes.push(problem);
        }
        getopt::read(&header.words).into_iter().for_each(|item| script.take(item));
        if !script.request.has("ignore-pbs") {
            foreign::read(&mut script);
        }
        script.warnings.extend(ignored::find(&script, header.first_command));
        script.mistakes.sort_by_key(|mistake| mistake.line);
        script
    }

    fn take(&mut self, getopt::Item { span, setting, remark, .. }: getopt::Item) {
        if let Some(getopt::Remark { refused, cause, instead }) = remark {
            let label = match &instead {
                Some(text) if text.starts_with('#') => "make it a comment".into(),
                Some(text) => format!("write {}", crate::problem::brief(text)),
                None => "remove it".into(),
            };
            let problem = self.line_problem(span.clone(), cause, Some((label, instead.unwrap_or_default())));
            if refused { &mut self.mistakes } else { &mut self.warnings }.push(problem);
        }
        if let Some(setting) = setting.filter(|setting| self.request.set(setting.clone()).is_ok()) {
            self.directives.push(Directive { setting, span, foreign: false });
        }
    }

    /// A problem at `span`. `fix` is a label, and the text to put there.
    fn line_problem(&self, span: Range<usize>, cause: String, fix: Option<(String, String)>) -> Problem {
        let fixes = fix.map(|(label, text)| Fix { label, edits: vec![self.replacing(span.clone(), &text)] });
        Problem::new("script", cause).on_line(Some(self.line_at(span.start))).with_fixes(fixes.into_iter().collect())
    }

    /// The number that the line at this byte has in what the user wrote.
    fn line_at(&self, byte: usize) -> usize {
        match self.text.as_bytes()[..byte].iter().filter(|byte| **byte == b'\n').count() {
            above if above <= self.moved_lines => above.max(1),
            above => above + 1,
        }
    }

    /// The line that decides an option.
    pub fn line_of(&self, option: &str) -> Option<usize> {
        self.directives
            .iter()
            .rfind(|directive| directive.setting.option == option)
            .map(|found| self.line_at(found.span.start))
    }

    /// Repaired, and starting with `#!`.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// What stands below the last directive.
    pub fn body(&self) -> &str {
        self.text[self.header_end..].trim_start_matches('\n')
    }

    /// The `#!` line, and all down to the last directive.
    pub fn header(&self) -> &str {
        &self.text[..self.header_end]
    }

    pub fn with_body(&self, body: &str) -> Self {
        let header = self.text[..self.header_end].trim_end_matches('\n');
        let body = body.trim_matches('\n');
        Self::parse(
            if body.is_empty() { format!("{header}\n") } else { format!("{header}\n\n{body}\n") },
            self.moved_lines,
        )
    }

    /// An edit that no longer applies is passed over.
    pub fn edited(&self, edits: &[Edit]) -> Self {
        edits.iter().fold(self.clone(), |script, edit| script.apply(edit))
    }
}
