//! Keeps the job form and its script in step. The script is the truth, and the fields are views of it.
//!
//! The form remembers what it last showed. A field that differs from that was changed, and changes the script where
//! its option is written. Every other field follows the script. So each edit reaches the other side, and lines that
//! were written by hand are never rewritten.

mod fields;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use fields::{FIELDS, option};

use crate::problem::{Edit, Fix, Problem, brief};
use crate::script::Script;
use crate::site::{Preset, Rendered, Site};

/// Fields by name: those of [`FIELDS`], `preset`, and each preset's own.
pub type Values = BTreeMap<String, String>;

/// The preset whose one field is all of the script's commands.
pub const COMMAND: &str = "command";

pub struct Draft {
    pub script: Script,
    /// What the fields should show now.
    pub values: Values,
    /// To be given back as `was`.
    pub was: Values,
    /// Fields that cannot be read, or that contradict the script.
    pub problems: Vec<Problem>,
}

fn get<'a>(values: &'a Values, name: &str) -> &'a str {
    values.get(name).map_or("", String::as_str)
}

/// Where `part` stands in `body` as whole lines.
fn find_lines(body: &str, part: &str) -> Option<usize> {
    format!("\n{body}\n").rfind(&format!("\n{part}\n")).filter(|_| !part.is_empty())
}

/// Puts `new` in the place of `old` or, if that is not there, at the start or the end.
fn replaced(body: &str, old: &str, new: &str, at_start: bool) -> String {
    let (before, after) = match find_lines(body, old) {
        Some(at) => (&body[..at], &body[at + old.len()..]),
        None if at_start => ("", body),
        None => (body, ""),
    };
    let parts = [before.strip_suffix('\n').unwrap_or(before), new, after.strip_prefix('\n').unwrap_or(after)];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}

fn render<'a>(preset: &'a Preset, values: &'a Values) -> Rendered {
    preset.render(|field| values.get(&preset.key(field)).map(String::as_str))
}

/// A preset with no GPU takes them away when it is chosen, if the site takes such jobs, and gives one back when it is left.
fn with_gpus_of_preset(site: &Site, typed: &Values, was: &Values) -> Values {
    let is_allowed = site.partitions.is_empty() || site.partitions.values().any(|each| !each.gpu_jobs_only);
    let lacks = |values: &Values| site.preset(get(values, "preset")).map(|preset| preset.no_gpu && is_allowed);
    let gpus = match (lacks(was), lacks(typed)) {
        (None | Some(false), Some(true)) => Some("0"),
        (Some(true), Some(false)) if get(typed, "gpus") == "0" => Some("1"),
        _ => None,
    };
    typed.clone().into_iter().chain(gpus.map(|gpus| ("gpus".into(), gpus.into()))).collect()
}

impl Draft {
    /// `typed` is what the form holds now, and `was` what it held when it was last in step with `script`.
    /// `fix` is the fix that was clicked, which also settles every contradiction in the script's favour.
    pub fn new(site: &Site, script: &str, typed: &Values, was: &Values, fix: Option<&[Edit]>) -> Self {
        let (mut values, typed) = (was.clone(), &with_gpus_of_preset(site, typed, was));
        values.extend(typed.clone());
        let mut draft = Self { script: Script::read(script, site), was: values.clone(), values, problems: Vec::new() };
        if draft.script.text().is_empty() {
            return draft;
        }
        let repairs: Vec<_> =
            draft.script.warnings.iter().filter(|warning| warning.cause.starts_with("Repaired")).cloned().collect();
        let (before, by_hand) = (draft.script.request.clone(), draft.kept_commands(site, was));
        // Commands first: directives that are pasted among them are the script's, and the fields are held against them.
        draft.take_preset(site, was);
        draft.take_fields(site, typed, was, fix.is_some());
        fix.into_iter().for_each(|fix| draft.script = draft.script.edited(fix));
        draft.follow_gpu_type(site, &before, typed, was);
        if draft.script.text() != script {
            draft.script = Script::read(draft.script.text(), site);
        }
        draft.script.warnings.retain(|warning| {
            !warning.cause.starts_with("Repaired") || repairs.iter().all(|repair| repair.cause != warning.cause)
        });
        draft.script.warnings.splice(..0, repairs.into_iter().chain(by_hand));
        draft.show(site, was);
        draft
    }

    /// Says so when a preset is chosen while the script has commands, which stay and run first.
    fn kept_commands(&self, site: &Site, was: &Values) -> Option<Problem> {
        let preamble = fields::preamble(site, &self.script.request);
        let lines: Vec<_> =
            self.script.body().lines().filter(|line| !line.trim().is_empty() && !preamble.contains(line)).collect();
        let chosen =
            get(was, "preset") == COMMAND && !["", COMMAND].contains(&get(&self.values, "preset")) && !lines.is_empty();
        let edits = lines.iter().map(|line| Edit::Line { was: line.to_string(), now: String::new() });
        let fix = (lines.len() <= 20).then(|| Fix { label: "remove them".into(), edits: edits.collect() });
        chosen.then(|| {
            Problem::new("script", "The commands that were there stay, and run before the preset's.")
                .with_fixes(fix.into_iter().collect())
        })
    }

    fn take_preset(&mut self, site: &Site, was: &Values) {
        let chosen = |values: &Values| site.preset(get(values, "preset")).or(site.preset(COMMAND));
        let Some((old_preset, preset)) = chosen(was).zip(chosen(&self.values)) else { return };
        let (old, new) = (render(old_preset, was), render(preset, &self.values));
        // Commands that were written by hand stay when a preset is chosen, and when it is left again.
        let (old_commands, new_commands) = match (old_preset.id == COMMAND, preset.id == COMMAND) {
            (true, false) => ("", new.commands.as_str()),
            (false, true) if get(was, COMMAND) == get(&self.values, COMMAND) => (old.commands.as_str(), ""),
            (false, true) => (get(was, COMMAND), new.commands.as_str()),
            _ => (old.commands.as_str(), new.commands.as_str()),
        };
        if old_commands != new_commands {
            self.take_commands(site, old_commands, new_commands);
        }
        let dropped = old_preset.options().filter(|_| old_preset.id != preset.id).map(Edit::remove);
        let changed =
            new.options.iter().filter(|edit| old_preset.id != preset.id || !old.options.contains(edit)).cloned();
        let edits: Vec<_> = dropped.chain(changed).collect();
        match self.script.request.edited(&edits) {
            Some(_) => self.script = self.script.edited(&edits),
            None => {
                self.problems.push(Problem::new("preset", "A value of this preset is not valid for its sbatch option."))
            }
        }
    }

    /// A whole script that is pasted as the commands gives its `#!` line and its directives to the header.
    fn take_commands(&mut self, site: &Site, old: &str, new: &str) {
        let pasted = Script::read(new, site);
        let has_header =
            new.trim_start_matches(['\u{feff}', '\n']).starts_with("#!") || pasted.header().lines().count() > 1;
        if !has_header {
            return self.script = self.script.with_body(&replaced(self.script.body(), old, new, false));
        }
        // What the pasted script asks for in one way, the form's script must not go on asking for in another.
        let family = |option: &'static str| {
            ["mem", "cpus-per", "gpus"]
                .into_iter()
                .find(|start| option.replace("gres", "gpus").starts_with(start))
                .unwrap_or(option)
        };
        let rivals = self
            .script
            .request
            .settings()
            .iter()
            .filter(|own| pasted.request.settings().iter().any(|new| family(new.option) == family(own.option)));
        let overridden: Vec<_> = rivals.map(|setting| Edit::remove(setting.option)).collect();
        let kept = self.script.edited(&overridden);
        let ((own_shebang, own), (shebang, directives)) =
            (kept.header().split_once('\n').unwrap_or_default(), pasted.header().split_once('\n').unwrap_or_default());
        let shebang = if new.contains(shebang) { shebang } else { own_shebang };
        let preamble = fields::preamble(site, &self.script.request);
        let repeated = find_lines(pasted.body(), &preamble).is_some();
        let body = replaced(
            &replaced(kept.body(), if repeated { &preamble } else { "" }, "", true),
            old,
            pasted.body().trim_end_matches('\n'),
            false,
        );
        self.script = Script::read(&format!("{shebang}\n{own}{directives}"), site).with_body(&body);
    }

    fn take_fields(&mut self, site: &Site, typed: &Values, was: &Values, settled: bool) {
        let written = self.script.request.clone();
        for (field, text) in FIELDS
            .into_iter()
            .filter_map(|field| Some((field, typed.get(field).filter(|text| Some(*text) != was.get(field))?)))
        {
            let (in_script, earlier) =
                (fields::shown(field, &written), fields::meaning(field, get(was, field)).unwrap_or_default());
            let outcome = fields::meaning(field, text).and_then(|value| {
                let proper = site.gpus.keys().find(|name| {
                    field == "gpu_type" && !site.gpus.contains_key(&value) && name.eq_ignore_ascii_case(&value)
                });
                let value = proper.cloned().unwrap_or(value);
                Ok((fields::edits(field, &value, get(&self.values, "gpu_type"), &self.script.request)?, value))
            });
            let problem = match outcome {
                Ok((_, value)) if value == fields::shown(field, &self.script.request) => continue,
                Ok((edits, value)) if in_script == earlier || in_script == value || in_script.is_empty() => {
                    self.script = self.script.edited(&edits);
                    continue;
                }
                Ok(_) if settled => continue,
                Ok((edits, value)) => {
                    let fixes = vec![
                        Fix { label: format!("use {}", brief(if value.is_empty() { "none" } else { &value })), edits },
                        Fix { label: format!("keep {}", brief(&in_script)), edits: Vec::new() },
                    ];
                    let line = self.script.line_of(fields::option(field, &written));
                    Problem::new(field, format!("The script says {}, which contradicts this field.", brief(&in_script)))
                        .on_line(line)
                        .with_fixes(fixes)
                }
                Err(why) => Problem::new(field, why),
            };
            self.problems.push(problem);
        }
    }

    /// When the form changes the GPUs, their template's preamble comes along, and so do its CPUs and memory unless
    /// the user has chosen others. A partition that lacks the type goes.
    fn follow_gpu_type(&mut self, site: &Site, before: &crate::request::JobRequest, typed: &Values, was: &Values) {
        let gpus = |request| ["gpu_type", "gpus"].map(|field| fields::shown(field, request));
        let after = self.script.request.clone();
        if gpus(before) == gpus(&after) {
            return;
        }
        for ((field, old), (_, new)) in fields::suggested(site, before).into_iter().zip(fields::suggested(site, &after))
        {
            let untouched =
                typed.get(field).is_none_or(|text| text == get(was, field)) && fields::shown(field, &after) == old;
            if untouched && old != new && ["cpus-per-task", "mem"].contains(&fields::option(field, &after)) {
                self.script = self.script.edited(&fields::edits(field, &new, "", &after).unwrap_or_default());
            }
        }
        let (gpu_type, partition) = (fields::shown("gpu_type", &after), fields::shown("partition", &after));
        let mut homes = site
            .nodes
            .iter()
            .filter(|group| group.gpus.contains_key(&gpu_type))
            .flat_map(|group| &group.partitions)
            .peekable();
        let left_behind = !partition.is_empty() && partition == get(was, "partition") && homes.peek().is_some();
        if left_behind && !homes.any(|home| partition.split(',').any(|name| name == home)) {
            self.script = self.script.edited(&[Edit::remove("partition")]);
        }
        let (old, new) = (fields::preamble(site, before), fields::preamble(site, &after));
        if old != new && find_lines(self.script.body(), &new).is_none() {
            self.script = self.script.with_body(&replaced(self.script.body(), &old, &new, true));
        }
    }

    /// What was typed stays as it was typed, as long as it means what the script says.
    fn show(&mut self, site: &Site, was: &Values) {
        let request = &self.script.request;
        for field in FIELDS {
            let (typed, shown) = (get(&self.values, field).to_owned(), fields::shown(field, request));
            let stuck = self.problems.iter().any(|problem| problem.field == field);
            let kept = stuck
                || (fields::meaning(field, &typed).as_ref() == Ok(&shown) && self.values.contains_key(field))
                || (field == "gpu_type" && request.gpus.is_empty());
            self.values.insert(field.into(), if kept { typed } else { shown });
        }
        let body = self.script.body();
        let intact = |preset: &&Preset| {
            let commands = render(preset, &self.values).commands;
            preset.id != COMMAND && (commands.is_empty() || find_lines(body, &commands).is_some())
        };
        let preset = site.preset(get(&self.values, "preset")).filter(intact);
        self.problems.extend(preset.into_iter().flat_map(|preset| render(preset, &self.values).problems));
        self.values.insert("preset".into(), preset.map_or(COMMAND, |preset| &preset.id).into());
        let preamble = fields::preamble(site, request);
        let commands =
            body.strip_prefix(&preamble).filter(|rest| rest.starts_with('\n')).unwrap_or(body).trim_matches('\n');
        if get(&self.values, COMMAND).trim_matches('\n') != commands {
            self.values.insert(COMMAND.into(), commands.into());
        }
        self.was = self.values.clone();
        for field in FIELDS.into_iter().filter(|field| self.problems.iter().any(|problem| problem.field == *field)) {
            self.was.insert(field.into(), get(was, field).into());
        }
    }

    /// The chosen preset and its own fields, from which, with the script, the form can be filled in again.
    pub fn preset_values(&self) -> Values {
        let prefix = format!("{}.", get(&self.values, "preset"));
        self.values
            .iter()
            .filter(|(name, _)| *name == "preset" || name.starts_with(&prefix))
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect()
    }

    /// Whether there is anything to run besides the GPU type's preamble.
    pub fn has_work(&self) -> bool {
        get(&self.values, COMMAND).lines().any(|line| line.trim_start().starts_with(|c| c != '#'))
    }
}
