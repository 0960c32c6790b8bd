//! A job as the API takes it: a script, the form's fields, or both. Fields override the script, as sbatch's options do.

use std::path::Path;

use scheduler_bridge::draft::{COMMAND, Draft, Values};
use scheduler_bridge::host::Owner;
use scheduler_bridge::output::absolute;
use scheduler_bridge::problem::{Edit, Problem, brief};
use scheduler_bridge::request::JobRequest;
use scheduler_bridge::rules::gpu_value;
use scheduler_bridge::script::Script;
use scheduler_bridge::site::Site;
use serde::Deserialize;
use serde_json::Value;

/// More edits than any fixes have.
pub const MAX_EDITS: usize = 50;
const LOOK: std::time::Duration = std::time::Duration::from_secs(2);
const MAX_ARGUMENT_BYTES: usize = 64 << 10;

#[derive(Clone, Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Submission {
    /// A batch script. The other keys override it.
    pub script: Option<String>,
    pub name: Option<String>,
    /// Someone who is in one project may leave it out.
    pub project: Option<String>,
    pub partition: Option<String>,
    pub qos: Option<String>,
    pub nodes: Option<u32>,
    pub gpu_type: Option<String>,
    /// Without a script, 1 by default.
    pub gpus: Option<u32>,
    pub cpus: Option<u32>,
    /// Such as 16G.
    pub memory: Option<String>,
    /// Such as 90m or 2d.
    pub time_limit: Option<String>,
    /// Lines for bash.
    pub command: Option<String>,
    /// In place of any commands.
    pub preset: Option<String>,
    /// The preset's fields, as text or numbers.
    pub values: serde_json::Map<String, Value>,
    /// Those of the fixes that an earlier refusal offered.
    pub edits: Vec<Edit>,
    /// For the script.
    pub arguments: Vec<String>,
    /// The name of the script's file, which names a job that has no other name.
    pub file: Option<String>,
    /// Where sbatch was called. The job starts there if it can see that folder, and otherwise in its owner's home.
    pub directory: Option<String>,
    /// In place of any commands: wait for `gpuport srun` to join.
    pub interactive: bool,
}

impl Submission {
    /// In the form, a field follows the script's way of asking, and its label says so. Here `memory` is always a node's,
    /// `cpus` a task's and `gpus` a node's, and a preset is all that runs. So the script's other ways are taken out.
    fn overridden(&self, script: Script, text: &str) -> String {
        let request = &script.request;
        let rivals = [
            (self.memory.is_some(), "mem-per-cpu mem-per-gpu"),
            (self.cpus.is_some(), "cpus-per-gpu"),
            (self.gpus.is_some(), "gpus gpus-per-task gpus-per-socket"),
        ];
        let rivals = rivals.into_iter().filter(|(given, _)| *given).flat_map(|(_, options)| options.split(' '));
        let mut edits: Vec<_> = rivals.filter(|option| request.has(option)).map(Edit::remove).collect();
        let lost = request.gpus.iter().find(|gpus| edits.contains(&Edit::remove(gpus.option)));
        edits.extend(lost.map(|gpus| Edit::set("gres", gpu_value(request, "gres", gpus.gpu_type.as_deref(), 1))));
        match self.preset {
            _ if script.text().is_empty() || (edits.is_empty() && self.preset.is_none()) => text.into(),
            Some(_) => script.edited(&edits).with_body("").text().into(),
            None => script.edited(&edits).text().into(),
        }
    }

    pub fn draft(&self, site: &Site) -> Draft {
        let count = |count: Option<u32>| count.map(|count| count.to_string());
        let waiting = self.interactive.then(|| scheduler_bridge::terminal::script(site.is_slurm()));
        let fields = [
            ("name", self.name.clone()),
            ("project", self.project.clone()),
            ("partition", self.partition.clone()),
            ("qos", self.qos.clone()),
            ("nodes", count(self.nodes)),
            ("gpu_type", self.gpu_type.clone().filter(|_| self.gpus != Some(0))),
            ("gpus", count(self.gpus.or(self.script.is_none().then_some(1)))),
            ("cpus", count(self.cpus)),
            ("memory", self.memory.clone()),
            ("time_limit", self.time_limit.clone()),
            (COMMAND, waiting.or(self.command.as_ref().map(|command| command.replace("\r\n", "\n")))),
            ("preset", self.preset.clone()),
        ];
        let mut typed: Values = fields.into_iter().filter_map(|(field, value)| Some((field.into(), value?))).collect();
        let mut problems = Vec::new();
        let preset = site.preset(self.preset.as_deref().unwrap_or(COMMAND));
        if preset.is_none() || (self.command.is_some() && preset.is_some_and(|preset| preset.id != COMMAND)) {
            let ids = site.presets().map(|preset| preset.id.as_str()).collect::<Vec<_>>().join(", ");
            problems.push(Problem::new("preset", format!("Give either a command, or one of these presets: {ids}.")));
        }
        for (name, value) in &self.values {
            match preset.and_then(|preset| Some(preset.key(preset.fields.iter().find(|field| field.name == *name)?))) {
                Some(key) => drop(typed.insert(key, value.as_str().map_or_else(|| value.to_string(), String::from))),
                None => problems.push(Problem::new("values", format!("The preset has no field “{}”.", brief(name)))),
            }
        }
        if self.edits.len() > MAX_EDITS {
            problems.push(Problem::new("edits", format!("Give at most {MAX_EDITS} edits.")));
        }
        let bytes: usize = self.arguments.iter().map(|argument| argument.len() + 9).sum();
        if bytes > MAX_ARGUMENT_BYTES || self.arguments.iter().any(|argument| argument.contains('\0')) {
            let cause = format!("Arguments may take {} KiB together, and hold no NUL.", MAX_ARGUMENT_BYTES >> 10);
            problems.push(Problem::new("arguments", cause));
        }
        let unknown = |edit: &&Edit| JobRequest::default().edited(std::slice::from_ref(edit)).is_none();
        problems.extend(
            self.edits
                .iter()
                .find(unknown)
                .map(|_| Problem::new("edits", "An edit sets an option or a value that sbatch does not take.")),
        );
        // A bare script, as from sbatch, has no fields to be held against it.
        let mixed = self.script.as_ref().filter(|_| !typed.is_empty());
        let mixed = mixed.map(|text| self.overridden(Script::read(text, site), text));
        let was = mixed.as_ref().map(|script| Draft::new(site, script, &Values::new(), &Values::new(), None).was);
        let script = mixed.as_ref().or(self.script.as_ref()).map_or("", String::as_str);
        let edits = Some(&self.edits[..]).filter(|edits| (1..=MAX_EDITS).contains(&edits.len()));
        let mut draft = Draft::new(site, script, &typed, &was.unwrap_or_default(), edits);
        draft.problems.extend(problems);
        draft
    }

    /// Unless a job could not be given that name.
    pub fn file_name(&self) -> Option<&str> {
        self.file.as_deref().filter(|name| (1..=255).contains(&name.len()) && !name.contains(char::is_control))
    }

    /// With what sbatch takes from the way in which it was called, and a warning if the job starts elsewhere.
    pub async fn draft_for(&self, site: &Site, owner: &Owner) -> (Draft, Option<Problem>) {
        // sbatch may have been called on another machine. A folder that the server may not enter is there.
        let is_here = match &self.directory {
            Some(path) if site.is_slurm() && path.starts_with('/') => {
                !matches!(tokio::time::timeout(LOOK, tokio::fs::try_exists(path)).await, Ok(Ok(false)))
            }
            _ => false,
        };
        let mut draft = self.draft(site);
        let request = &draft.script.request;
        let (Some(called_in), home) = (&self.directory, owner.home()) else { return (draft, None) };
        let is_seen = owner.link.is_some() && (is_here || Path::new(called_in).starts_with(&home));
        let start = match request.text("chdir") {
            given if is_seen => Some(absolute(&home, called_in, given.unwrap_or("."))),
            given => given.is_none().then(|| home.clone()),
        };
        let elsewhere = start.as_ref().filter(|_| !is_seen).map(|home| {
            Problem::new("", format!("The job cannot see the folder that you are in, so it starts in your home, {home}. Choose another with --chdir."))
        });
        let edits = Vec::from_iter(start.map(|folder| Edit::set("chdir", folder)));
        if !edits.is_empty() && !draft.script.text().is_empty() && request.edited(&edits).is_some() {
            let warnings = std::mem::take(&mut draft.script.warnings);
            draft.script = draft.script.edited(&edits);
            draft.script.warnings = warnings;
        }
        (draft, elsewhere)
    }
}
