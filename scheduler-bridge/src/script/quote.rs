//! Writes values into scripts. No value can end its own word or line, so none adds a directive or a command.

use crate::request::{JobRequest, Setting};

/// Who will read a quoted value.
#[derive(Clone, Copy)]
pub enum Reader {
    Sbatch,
    Shell,
}

/// The one place where a value is made safe for a script.
pub fn quote(value: &str, reader: Reader) -> String {
    let harmless = if matches!(reader, Reader::Sbatch) { "_-.:/,+=%@[]" } else { "_-.:/,+%@" };
    if !value.is_empty() && value.chars().all(|c| c.is_ascii_alphanumeric() || harmless.contains(c)) {
        return value.into();
    }
    match reader {
        // A directive cannot hold a line break, and `JobRequest::set` refuses a value that has one.
        Reader::Sbatch => format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', " ")),
        // Even inside quotes, sbatch would obey a line that begins with #PBS. So no line begins in a value.
        Reader::Shell => {
            format!("'{}'", value.replace('\'', r"'\''").replace('\n', r"'$'\n''").replace('\r', r"'$'\r''"))
        }
    }
}

impl Setting {
    /// As it stands in a directive.
    pub fn written(&self) -> String {
        match &self.value {
            Some(value) => format!("--{}={}", self.option, quote(value, Reader::Sbatch)),
            None => format!("--{}", self.option),
        }
    }
}

/// A new script that means `request`.
pub fn write(request: &JobRequest, body: &str) -> String {
    let header: String = request.settings().iter().map(|setting| format!("#SBATCH {}\n", setting.written())).collect();
    format!("#!/bin/bash\n{header}\n{body}\n")
}
