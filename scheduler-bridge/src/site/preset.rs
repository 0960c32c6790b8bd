//! A preset turns a few fields of its own into commands and options. Every value is quoted for where it lands.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::{Deserialize, Deserializer};

use super::check::{Checked, is_plain, require};
use crate::problem::{Edit, Problem, brief};
use crate::request::options;
use crate::script::{Reader, quote};

#[derive(Clone, Debug, Default, Deserialize, serde::Serialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Preset {
    pub id: String,
    pub title: String,
    pub description: String,
    /// On the form, it is folded under this heading, after those that have none.
    pub group: String,
    /// Takes a built-in preset off the form.
    pub hidden: bool,
    /// Choosing it takes the job's GPUs away.
    pub no_gpu: bool,
    /// Commands, in which `{{name}}` stands for a field, and `{{name.last}}` for the last index of its words.
    #[serde(deserialize_with = "lines")]
    script: String,
    /// sbatch options, whose values may name fields too.
    options: BTreeMap<String, String>,
    pub fields: Vec<Field>,
}

fn lines<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    Ok(String::deserialize(from)?.lines().collect::<Vec<_>>().join("\n"))
}

#[derive(Clone, Debug, Default, Deserialize, serde::Serialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Field {
    pub name: String,
    pub label: String,
    pub hint: String,
    pub kind: Kind,
    pub default: String,
    /// Left empty, it leaves out every line and option that names it. Empty `words` are just no words.
    pub optional: bool,
    /// If given, the value must be one of these.
    pub choices: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, serde::Serialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "FieldKind")]
pub enum Kind {
    /// One word, whatever it holds.
    #[default]
    Text,
    Number,
    /// Split as a shell splits, with nothing expanded.
    Words,
    /// Relative to the home, unless it starts with a slash.
    Path,
    /// An upload, whose value is its path.
    File,
    /// An upload that must be executable.
    Program,
    /// Commands, as they are typed.
    Code,
}

#[derive(Debug, Default)]
pub struct Rendered {
    pub commands: String,
    pub options: Vec<Edit>,
    /// Each under its field's key.
    pub problems: Vec<Problem>,
}

pub(super) fn built_in() -> &'static [Preset] {
    #[derive(Default, Deserialize)]
    struct File {
        presets: Vec<Preset>,
    }
    static FILE: LazyLock<File> =
        LazyLock::new(|| toml::from_str(include_str!("../../sites/presets.toml")).unwrap_or_default());
    &FILE.presets
}

/// The template as pieces of text, each with the placeholder that follows it.
fn pieces(template: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    let mut rest = Some(template);
    std::iter::from_fn(move || {
        let text = rest.take()?;
        let found = text.split_once("{{").and_then(|(before, after)| Some((before, after.split_once("}}")?)));
        Some(found.map_or((text, None), |(before, (name, after))| {
            rest = Some(after);
            (before, Some(name.trim()))
        }))
    })
}

/// No `#` is taken for the start of a comment.
fn words(text: &str) -> Option<Vec<String>> {
    Some(shlex::split(&text.replace('#', "\0"))?.into_iter().map(|word| word.replace('\0', "#")).collect())
}

impl Field {
    fn fault(&self, value: &str) -> Option<String> {
        match self.kind {
            _ if value.trim().is_empty() => (!self.optional).then(|| format!("{} is needed.", self.label)),
            _ if value.contains('\0') => Some("This holds a NUL byte, so it is not text.".into()),
            _ if !self.choices.is_empty() && !self.choices.iter().any(|choice| choice == value) => {
                Some(format!("Choose one of {}.", self.choices.join(", ")))
            }
            Kind::Number if value.trim().parse::<u32>().is_err() => {
                Some(format!("“{}” is not a whole number.", brief(value)))
            }
            Kind::Words if words(value).is_none() => Some("A quote is not closed.".into()),
            _ => None,
        }
    }

    fn for_shell(&self, value: &str) -> String {
        match self.kind {
            Kind::Code => value.trim_matches('\n').into(),
            Kind::Words => words(value)
                .unwrap_or_default()
                .iter()
                .map(|word| quote(word, Reader::Shell))
                .collect::<Vec<_>>()
                .join(" "),
            Kind::Path | Kind::File | Kind::Program if !value.trim().starts_with('/') => {
                format!("\"$HOME\"/{}", quote(value.trim().trim_start_matches("~/"), Reader::Shell))
            }
            _ => quote(value.trim(), Reader::Shell),
        }
    }
}

impl Preset {
    /// The name of a field in the job form.
    pub fn key(&self, field: &Field) -> String {
        if field.name == self.id { self.id.clone() } else { format!("{}.{}", self.id, field.name) }
    }

    /// `given` has what was typed into a field, if anything was.
    pub fn render<'a>(&'a self, given: impl Fn(&Field) -> Option<&'a str>) -> Rendered {
        let value = |field: &'a Field| given(field).unwrap_or(&field.default);
        let fill = |template: &str, for_shell: bool| {
            let mut filled = String::new();
            for (text, name) in pieces(template) {
                filled += text;
                let Some((name, field)) = name.and_then(|name| Some((name, self.field(name)?))) else { continue };
                let value = Some(value(field)).filter(|value| field.fault(value).is_none()).unwrap_or_default();
                match field.kind {
                    _ if name.ends_with(".last") => {
                        filled += &words(value).unwrap_or_default().len().checked_sub(1)?.to_string()
                    }
                    kind if value.trim().is_empty() && kind != Kind::Words && (field.optional || !for_shell) => {
                        return None;
                    }
                    _ if for_shell => filled += &field.for_shell(value),
                    _ => filled += value.trim(),
                }
            }
            Some(filled.trim_end().to_owned())
        };
        let options = self.options.iter().map(|(option, template)| match fill(template, false) {
            Some(value) => Edit::Set { option: option.clone(), value: (!template.is_empty()).then_some(value) },
            None => Edit::remove(option),
        });
        let problems =
            self.fields.iter().filter_map(|field| Some(Problem::new(&self.key(field), field.fault(value(field))?)));
        let commands = self.script.lines().filter_map(|line| fill(line, true)).collect::<Vec<_>>().join("\n");
        Rendered {
            commands: commands.trim_matches('\n').into(),
            options: options.collect(),
            problems: problems.collect(),
        }
    }

    /// The sbatch options that it sets.
    pub fn options(&self) -> impl Iterator<Item = &str> {
        self.options.keys().map(String::as_str)
    }

    fn field(&self, placeholder: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == placeholder.strip_suffix(".last").unwrap_or(placeholder))
    }
}

pub(super) fn check(presets: &[Preset]) -> Checked {
    for (index, preset) in presets.iter().enumerate() {
        let at = |key: &str| format!("presets/{index}/{key}");
        let unique = presets[..index].iter().all(|other| other.id != preset.id);
        require(is_plain(&preset.id) && unique, at("id"), "a preset needs an id of its own, of letters and digits")?;
        require(preset.hidden || !preset.title.is_empty(), at("title"), "a preset needs a title")?;
        require(
            preset.id != "command" || std::ptr::eq(presets, built_in()),
            at("id"),
            "the preset command cannot be replaced",
        )?;
        for (number, field) in preset.fields.iter().enumerate() {
            let at = at(&format!("fields/{number}"));
            let named = is_plain(&field.name) && !field.name.contains('.') && !field.label.is_empty();
            require(
                named && preset.field(&field.name).is_some_and(|first| std::ptr::eq(first, field)),
                &at,
                "a field needs a label, and a name of its own",
            )?;
            require(field.name != preset.id || preset.id == "command", &at, "a field cannot have its preset's name")?;
            require(
                field.default.is_empty() || field.fault(&field.default).is_none(),
                &at,
                "the default is not a valid value",
            )?;
        }
        for option in preset.options() {
            require(options::exact(option).is_some(), at("options"), format!("sbatch has no option --{option}"))?;
        }
        for (key, template) in
            preset.options.values().map(|value| ("options", value)).chain([("script", &preset.script)])
        {
            let mut before = String::new();
            for (text, name) in pieces(template).filter_map(|(text, name)| Some((text, name?))) {
                before += text;
                require(preset.field(name).is_some(), at(key), format!("there is no field {name}"))?;
                // Our quoting is only right where the shell is not already quoting.
                let exposed = key == "script" && (shlex::split(&before).is_none() || before.contains("<<"));
                require(
                    !exposed,
                    at(key),
                    format!(
                        "{{{{{name}}}}} stands inside quotes or after a here-document; assign it to a variable first"
                    ),
                )?;
                before += "x";
            }
        }
    }
    Ok(())
}
