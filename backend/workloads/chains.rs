//! A call of a workload becomes an ordinary job. In a chain, one that reads `@STEP` depends on that step's job.

use axum::Json;
use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode};
use kernels::{Call, Kernel, Role, Word};
use scheduler_bridge::host::ItemKind;
use scheduler_bridge::problem::{Edit, Problem, brief, listed};
use scheduler_bridge::script::{Reader, quote};
use scheduler_bridge::units::JobId;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::accounts::Actor;
use crate::app::App;
use crate::error::{Error, Result};
use crate::files::manage;
use crate::files::places::Located;
use crate::jobs::admit::{self, Extras};
use crate::jobs::orders::{self, Order};
use crate::jobs::submission::Submission;
use crate::jobs::{self, api::idempotency_key};
use crate::web::Caller;

const MAX_STEPS: usize = 100;
const MAX_ARGUMENTS: usize = 50;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Task {
    /// Those of `gpuport kernel NAME`. An input is a path on the portal, and an output a name in the job's folder.
    pub arguments: Vec<String>,
    /// Its resources, as `POST /jobs` takes them.
    pub job: Submission,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Step {
    /// A later step reads its result as `@NAME`, and any other of its outputs as `@NAME/FILE`.
    name: String,
    kernel: String,
    #[serde(default)]
    arguments: Vec<String>,
    #[serde(default)]
    job: Submission,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Chain {
    steps: Vec<Step>,
}

#[derive(Serialize, JsonSchema)]
pub struct Launched {
    name: String,
    /// Of its job.
    pub id: JobId,
    /// Those that the job will write, with its result first.
    files: Vec<String>,
    warnings: Vec<Problem>,
}

/// A word of the command, or the file that an earlier step writes.
enum Part {
    Known(String),
    From { word: Word, step: usize },
}

struct Planned {
    name: String,
    job: Submission,
    parts: Vec<Part>,
    files: Vec<String>,
    checkpoints: bool,
}

fn refuse(message: String) -> Error {
    Error::invalid("arguments", message)
}

async fn input(app: &App, actor: &Actor, word: Word, earlier: &[Planned]) -> Result<Part> {
    if let Some(reference) = word.value.strip_prefix('@') {
        let (name, file) = reference.split_once('/').map_or((reference, None), |(name, file)| (name, Some(file)));
        let step = earlier
            .iter()
            .position(|step| step.name == name)
            .ok_or_else(|| refuse(format!("No earlier step is called “{}”.", brief(name))))?;
        let value = earlier[step].files.iter().find(|own| file.is_none_or(|file| file == *own));
        let value = value
            .ok_or_else(|| refuse(format!("“{}” is not among the files that this step writes.", brief(reference))))?
            .clone();
        return Ok(Part::From { word: Word { value, ..word }, step });
    }
    let found = match Located::find(app, actor, &word.value).await {
        Err(Error::NotFound(_)) => Located::find(app, actor, &format!("home/{}", word.value)).await,
        other => other,
    }?;
    if !manage::look(app, &found).await.is_ok_and(|item| item.kind == ItemKind::File) {
        return Err(refuse(format!("There is no file {}. Upload it first.", brief(&found.path()))));
    }
    let folder = if found.place.folder == "~" { actor.owner().home() } else { found.place.folder };
    Ok(Part::Known(word.with(&format!("{folder}/{}", found.spot.path))))
}

async fn plan(
    app: &App,
    actor: &Actor,
    Step { name, kernel, arguments, job }: Step,
    earlier: &[Planned],
) -> Result<Planned> {
    if !Call::names().contains(&kernel) {
        return Err(Error::invalid("kernel", format!("The workloads are {}.", listed(Call::names(), "and"))));
    } else if name.is_empty() || name.contains('/') || earlier.iter().any(|step| step.name == name) {
        return Err(Error::invalid("name", "A step needs a name of its own, without a slash."));
    } else if arguments.len() > MAX_ARGUMENTS
        || job.command.is_some()
        || job.preset.is_some()
        || job.directory.is_some()
        || job.interactive
    {
        return Err(refuse(format!("Give up to {MAX_ARGUMENTS} arguments, and in the job its resources alone.")));
    }
    let call = Call::parse([kernel.clone()].into_iter().chain(arguments))
        .map_err(|why| refuse(format!("gpuport kernel {kernel} would refuse this: {why}.")))?;
    let mut outputs = Vec::from_iter(call.outputs());
    outputs.sort_by_key(|word| word.role != Role::Result);
    let (files, mut parts) = (outputs.into_iter().map(|word| word.value.clone()).collect(), vec![Part::Known(kernel)]);
    let checkpoints = matches!(call.kernel, Kernel::RnnTrain(_));
    if checkpoints && call.words.iter().all(|word| word.role != Role::Checkpoint) {
        parts.push(Part::Known("--checkpoint=checkpoint.npz".into()));
    }
    for word in call.words {
        parts.push(match word.role {
            Role::Input => input(app, actor, word, earlier).await?,
            Role::Result | Role::OtherOutput if word.value.contains('/') => {
                return Err(refuse(format!(
                    "“{}” has a slash, but an output is a name in the job's folder.",
                    brief(&word.value)
                )));
            }
            _ => Part::Known(word.with(&word.value)),
        });
    }
    Ok(Planned { name, job, parts, files, checkpoints })
}

impl Planned {
    fn sources(&self) -> impl Iterator<Item = usize> {
        self.parts.iter().filter_map(|part| if let Part::From { step, .. } = part { Some(*step) } else { None })
    }

    async fn submit(
        mut self,
        app: &App,
        actor: &Actor,
        earlier: &[Launched],
        (held, once): (bool, Option<String>),
        now: i64,
    ) -> Result<Launched> {
        let words = self.parts.iter().map(|part| match part {
            Part::Known(word) => word.clone(),
            Part::From { word, step } => {
                word.with(&format!("{}/{}/{}", actor.owner().home(), jobs::folder(earlier[*step].id), word.value))
            }
        });
        let command = words
            .fold("exec gpuport kernel".to_owned(), |line, word| format!("{line} {}", quote(&word, Reader::Shell)));
        let after = String::from_iter(
            std::collections::BTreeSet::from_iter(self.sources())
                .into_iter()
                .map(|step| format!(":{}", earlier[step].id)),
        );
        let edits = [
            (!after.is_empty()).then(|| Edit::set("dependency", format!("afterok{after}"))),
            (!after.is_empty()).then(|| Edit::set("kill-on-invalid-dep", "yes")),
            held.then(|| Edit::Set { option: "hold".into(), value: None }),
            self.checkpoints.then(|| Edit::set("signal", "B:USR1@30")),
            self.checkpoints.then(|| Edit::set("open-mode", "append")),
        ];
        self.job.edits.extend(edits.into_iter().flatten());
        let draft = Submission { command: Some(command), ..self.job }.draft(&app.machine.site);
        if ["array", "chdir"].iter().any(|option| draft.script.request.has(option)) {
            return Err(Error::invalid(
                "job",
                "A workload runs once, in a folder of its own. Leave out --array and --chdir.",
            ));
        }
        let extras = Extras { once: once.as_deref(), arguments: &[], name: Some(&self.name) };
        let (id, warnings) = admit::submit(app, actor, &draft, extras, now).await?;
        Ok(Launched { name: self.name, id, files: self.files, warnings })
    }
}

/// Cancels the steps that this call has made, and frees their keys for another try.
async fn take_back(app: &App, actor: &Actor, steps: &[Launched], last_before: i64, now: i64) -> Result {
    let own = Vec::from_iter(
        steps.iter().filter(|step| step.id.0 > last_before).map(|step| (step.id, actor.username.as_str())),
    );
    orders::cancel_these(app, actor, &own, now).await?;
    let mut tx = app.db.write().await?;
    for (id, _) in own {
        sqlx::query("UPDATE submissions SET once = NULL WHERE id = ?").bind(id.0).execute(&mut *tx).await?;
    }
    tx.commit().await
}

/// All or none: each step is held until all are in.
async fn launch(app: &App, actor: &Actor, steps: Vec<Step>, once: Option<String>, now: i64) -> Result<Vec<Launched>> {
    let count = steps.len();
    let of_step = |index: usize| {
        move |error| match error {
            Error::Invalid(problems) if count > 1 => Error::Invalid(
                problems
                    .into_iter()
                    .map(|problem| Problem { message: format!("Step {}: {}", index + 1, problem.message), ..problem })
                    .collect(),
            ),
            missing @ Error::NotFound(_) if count > 1 => refuse(format!("Step {}: {missing}", index + 1)),
            other => other,
        }
    };
    let (mut planned, mut launched) = (Vec::new(), Vec::<Launched>::new());
    for (index, step) in steps.into_iter().enumerate() {
        planned.push(plan(app, actor, step, &planned).await.map_err(of_step(index))?);
    }
    let is_free = |step: &Planned| !step.job.clone().draft(&app.machine.site).script.request.has("hold");
    let held = Vec::from_iter(planned.iter().map(|step| count > 1 && is_free(step)));
    let last_before = sqlx::query_scalar("SELECT id FROM last_job").fetch_one(&mut *app.db.read().await?).await?;
    for (index, step) in planned.into_iter().enumerate() {
        let terms = (held[index], once.as_ref().map(|once| format!("{once} {index}")));
        match step.submit(app, actor, &launched, terms, now).await {
            Ok(step) => launched.push(step),
            Err(error) => {
                return take_back(app, actor, &launched, last_before, now).await.and(Err(of_step(index)(error)));
            }
        }
    }
    for (step, _) in launched.iter().zip(held).filter(|(_, held)| *held) {
        orders::give(app, actor, step.id.into(), Order::Release, false, now).await?;
    }
    Ok(launched)
}

pub async fn run_one(
    app: &App,
    actor: &Actor,
    kernel: String,
    task: Task,
    once: Option<String>,
    now: i64,
) -> Result<Launched> {
    let step = Step { name: kernel.clone(), kernel, arguments: task.arguments, job: task.job };
    Ok(launch(app, actor, vec![step], once, now).await?.remove(0))
}

pub async fn api_one(
    call: Caller,
    Path(kernel): Path<String>,
    headers: HeaderMap,
    Json(task): Json<Task>,
) -> Result<(StatusCode, Json<Launched>)> {
    Ok((
        StatusCode::CREATED,
        Json(run_one(&call.app, &call.actor, kernel, task, idempotency_key(&headers), call.now).await?),
    ))
}

/// It goes on even if the caller leaves, so that no step stays held.
pub async fn api_chain(
    call: Caller,
    headers: HeaderMap,
    Json(Chain { steps }): Json<Chain>,
) -> Result<(StatusCode, Json<Vec<Launched>>)> {
    if !(1..=MAX_STEPS).contains(&steps.len()) {
        return Err(Error::invalid("steps", format!("A chain has 1 to {MAX_STEPS} steps.")));
    }
    let work =
        tokio::spawn(async move { launch(&call.app, &call.actor, steps, idempotency_key(&headers), call.now).await });
    Ok((StatusCode::CREATED, Json(work.await.map_err(std::io::Error::from)??)))
}
