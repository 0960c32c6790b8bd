//! What can be wrong with something that was asked for, and how to mend it.

use serde::{Deserialize, Serialize};

use crate::rules::Raise;
use crate::units::GpuSeconds;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, schemars::JsonSchema)]
pub struct Problem {
    /// The input that it concerns, or nothing if it concerns the whole request.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub field: String,
    /// The script's line, counted from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<usize>,
    /// Stands on its own: the limit, the value, and the ways out.
    pub message: String,
    /// The message without the fixes, for where those are buttons.
    #[serde(skip)]
    pub cause: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fixes: Vec<Fix>,
    #[serde(rename = "request", skip_serializing_if = "Option::is_none")]
    pub plea: Option<Box<Plea>>,
}

/// What to ask of an admin, so that a job can run as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, schemars::JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Plea {
    Project,
    Renewal {
        project: String,
    },
    TopUp {
        project: String,
        #[serde(rename = "gpu_seconds")]
        short: GpuSeconds,
    },
    Limit(Raise),
}

impl Problem {
    pub fn new(field: &str, cause: impl Into<String>) -> Self {
        let cause = cause.into();
        Self { field: field.into(), message: cause.clone(), cause, ..Self::default() }
    }

    pub fn with_fixes(self, fixes: Vec<Fix>) -> Self {
        let labels: Vec<_> = fixes.iter().map(|fix| fix.label.as_str()).collect();
        let message = if fixes.is_empty() {
            self.message
        } else {
            format!("{} To mend it, {}.", self.cause, labels.join(", or "))
        };
        Self { message, fixes, ..self }
    }

    pub fn on_line(self, line: Option<usize>) -> Self {
        Self { line, ..self }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, schemars::JsonSchema)]
pub struct Fix {
    /// An order in lower case, such as `use --qos=gpu-big`.
    pub label: String,
    pub edits: Vec<Edit>,
}

/// A change to a script.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Edit {
    Set {
        option: String,
        value: Option<String>,
    },
    Remove {
        option: String,
    },
    /// Found by its text, so that it cannot hit another line after the script has changed. `now` may be empty.
    Line {
        was: String,
        now: String,
    },
}

impl Edit {
    pub fn set(option: &str, value: impl ToString) -> Self {
        Self::Set { option: option.into(), value: Some(value.to_string()) }
    }

    pub fn remove(option: &str) -> Self {
        Self::Remove { option: option.into() }
    }
}

impl Fix {
    pub fn set(option: &str, value: impl ToString) -> Self {
        let value = value.to_string();
        Self { label: format!("use --{option}={}", brief(&value)), edits: vec![Edit::set(option, value)] }
    }

    pub fn remove(option: &str) -> Self {
        Self { label: format!("remove --{option}"), edits: vec![Edit::remove(option)] }
    }

    pub fn and(self, other: Self) -> Self {
        Self { label: format!("{} and {}", self.label, other.label), edits: [self.edits, other.edits].concat() }
    }
}

/// A user's text, cut to a length that a message can quote.
pub fn brief(text: &str) -> String {
    text.char_indices().nth(80).map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}

/// The names, likeliest first, that `typed` could be a slip for.
pub(crate) fn by_likeness<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> Vec<(f64, &'a str)> {
    let typed = brief(typed).to_lowercase();
    let mut scored: Vec<_> =
        names.into_iter().map(|name| (strsim::jaro_winkler(&typed, &name.to_lowercase()), name)).collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored
}

/// `a, b and c`, with a long list cut short.
pub fn listed<T: ToString>(items: impl IntoIterator<Item = T>, last_joint: &str) -> String {
    let mut items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.len() > 12 {
        let more = items.drain(10..).count();
        items.push(format!("{more} more"));
    }
    match items.split_last() {
        None => "none".into(),
        Some((only, [])) => only.clone(),
        Some((last, rest)) => format!("{} {last_joint} {last}", rest.join(", ")),
    }
}
