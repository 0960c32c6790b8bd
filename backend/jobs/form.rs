//! The job form: showing it, keeping it in step with its script as it is edited, and taking it.

use axum::extract::{Path, Query, Request};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use frontend::Form;
use frontend::data::{Cluster, Project};
use frontend::pages::job_form::{self, JobForm, Suggestion};
use frontend::pages::saved as saved_page;
use scheduler_bridge::advisor::{self, Work};
use scheduler_bridge::draft::{self, COMMAND, Draft, Values};
use scheduler_bridge::problem::{Edit, Fix, Problem};
use scheduler_bridge::rules::{gpu_value, with_gpu_type};
use scheduler_bridge::script::Script;
use scheduler_bridge::site::Site;
use scheduler_bridge::units::JobId;
use serde::Deserialize;

use super::admit::Extras;
use super::submission::MAX_EDITS;
use super::{admit, cluster, query, saved, store};
use crate::app::App;
use crate::error::{Error, Result};
use crate::files::places::Located;
use crate::files::{manage, upload};
use crate::input::Check;
use crate::web::{Member, Posted, Reply};
use crate::{projects, secret};

/// The fields that make the job, out of all that a form or a URL holds.
fn job_values(site: &Site, form: &Form) -> Values {
    let of_presets = site.presets().flat_map(|preset| preset.fields.iter().map(|field| preset.key(field)));
    let names = draft::FIELDS.into_iter().chain(["preset"]).map(String::from).chain(of_presets);
    // Browsers send a textarea's lines with CRLF, which is no damage to tell anyone about.
    names
        .filter_map(|name| Some((form.get(&name)?.replace("\r\n", "\n"), name)))
        .map(|(value, name)| (name, value))
        .collect()
}

fn read(site: &Site, form: &Form) -> Draft {
    let script = form.get("script_file").map_or_else(|| form.value("script").replace("\r\n", "\n"), String::from);
    let was: Values = serde_json::from_str(&form.value("was")).unwrap_or_default();
    let fix = serde_json::from_str::<Vec<Edit>>(&form.value("fix")).ok().filter(|edits| edits.len() <= MAX_EDITS);
    let mut draft =
        tokio::task::block_in_place(|| Draft::new(site, &script, &job_values(site, form), &was, fix.as_deref()));
    draft.problems.retain(|problem| form.problems.iter().all(|upload| upload.field != problem.field));
    draft.problems.extend(form.problems.clone());
    draft
}

/// The advisor's ranking, once a precision is chosen. Its fields' problems stop no job.
fn suggestions(app: &App, form: &Form, draft: &Draft, check: &mut Check) -> Vec<Suggestion> {
    let Ok(precision) = serde_json::from_value(form.value("advisor.precision").into()) else { return Vec::new() };
    let (memory_gb, operations) = (
        check.amount("advisor.memory", &form.value("advisor.memory")),
        check.amount("advisor.operations", &form.value("advisor.operations")),
    );
    let work =
        Work { precision, memory_gb, operations, gpus: check.count("advisor.gpus", &form.value("advisor.gpus")) };
    let suggestion = |advice: advisor::Advice| {
        let request = &draft.script.request;
        let mut fix = match work.gpus.filter(|gpus| *gpus > 1) {
            Some(gpus) => Fix::set(
                draft::option("gpus", request),
                gpu_value(request, draft::option("gpus", request), Some(&advice.gpu_type), gpus.into()),
            ),
            None => with_gpu_type(request, &advice.gpu_type),
        };
        fix.edits.extend([
            Edit::remove("partition"),
            advice.nodes.as_ref().map_or(Edit::remove("nodelist"), |node| Edit::set("nodelist", node)),
        ]);
        Suggestion { advice, fix: Fix { label: "use".into(), ..fix } }
    };
    advisor::advise(&app.machine.site, &app.rates.of_cards(), work).into_iter().map(suggestion).collect()
}

/// What the form offers this user.
struct Choices {
    projects: Vec<Project>,
    cluster: Cluster,
}

async fn choices(visit: &Member) -> Result<Choices> {
    Ok(Choices {
        projects: projects::query::own(&visit.app, &visit.actor, visit.now).await?,
        cluster: cluster::supply(&visit.app, &visit.actor, visit.now).await?,
    })
}

/// Until the form is `sent`, nothing is said about what is merely not filled in yet.
async fn judged(visit: &Member, choices: Choices, mut form: Form, draft: Draft, sent: bool) -> Result<JobForm> {
    let (app, actor, site) = (&visit.app, &visit.actor, &visit.app.machine.site);
    let (mut preview, mut check) = (admit::preview(app, actor, &draft, visit.now).await?, Check::default());
    let suggestions = suggestions(&visit.app, &form, &draft, &mut check);
    let of_work = |field: &str| field == COMMAND || field.contains('.');
    let unfilled = |problem: &Problem| {
        of_work(&problem.field)
            && !form.problems.contains(problem)
            && draft.values.get(&problem.field).is_none_or(|text| text.trim().is_empty())
    };
    let problems: Vec<_> = std::mem::take(&mut preview.problems)
        .into_iter()
        .filter(|problem| sent || !unfilled(problem))
        .chain(check.problems)
        .collect();
    form.problems = problems;
    draft.values.iter().for_each(|(name, value)| form.set(name, value));
    if !draft.script.text().is_empty() {
        form.set("script", draft.script.text());
    }
    form.set("was", serde_json::to_string(&draft.was)?);
    Ok(JobForm {
        options: ["gpus", "cpus", "memory"].map(|field| draft::option(field, &draft.script.request)),
        projects: choices.projects,
        cluster: choices.cluster,
        form,
        preview,
        has_rates: site.gpus.values().any(|gpu| !gpu.tflops.is_empty()) || !visit.app.rates.of_cards().is_empty(),
        suggestions,
    })
}

async fn page(visit: &Member, mut view: JobForm, status: StatusCode) -> Reply {
    view.form.set("once", secret::random(8)?);
    let saved = saved::list(&visit.app.db, &visit.actor).await?;
    Ok((status, visit.page(|| job_form::page(&visit.app.machine.site, view, saved))?).into_response())
}

/// What a new form starts from.
#[derive(Deserialize)]
pub struct Origin {
    /// An earlier job.
    from: Option<JobId>,
    saved: Option<i64>,
    /// A script among the user's files. It runs in its own folder, unless it names another.
    file: Option<String>,
}

fn blank(site: &Site, Choices { projects, cluster }: &Choices) -> Values {
    let best = cluster.gpu_types.iter().min_by_key(|gpu| {
        (gpu.free == 0, site.default_gpu_type.as_ref() != Some(&gpu.name), gpu.price, usize::MAX - gpu.free)
    });
    let defaults = [
        ("project", projects.first().map(|project| project.name.clone())),
        ("gpu_type", best.map(|gpu| gpu.name.clone())),
        ("time_limit", Some(site.limits.default_time.to_string())),
    ];
    defaults.into_iter().filter_map(|(field, value)| Some((field.into(), value?))).collect()
}

/// A script that runs in the file's folder: the file itself, unless a preset will run that.
async fn from_file(visit: &Member, path: &str, for_preset: bool) -> Result<String> {
    let found = Located::beneath(&visit.app, &visit.actor, path).await?;
    let text = if for_preset { "#!/bin/bash\n".into() } else { manage::content(&visit.app, &found).await?.0 };
    let script = Script::read(&String::from_utf8_lossy(&text), &visit.app.machine.site);
    let edits = [("chdir", found.folder_in_job()), ("job-name", found.spot.name().into())];
    let edits = edits
        .into_iter()
        .filter(|(option, _)| !script.request.has(option))
        .map(|(option, value)| Edit::set(option, value));
    Ok(script.edited(&Vec::from_iter(edits)).text().into())
}

/// The URL's query can fill in any field.
pub async fn show(visit: Member, Query(origin): Query<Origin>, Query(given): Query<Vec<(String, String)>>) -> Reply {
    let (site, form) = (&visit.app.machine.site, Form { values: given, problems: Vec::new() });
    let choices = choices(&visit).await?;
    let (script, was, mut typed) = match (origin.from, origin.saved, origin.file) {
        (.., Some(path)) if form.get("preset").is_some() => {
            (from_file(&visit, &path, true).await?, Values::new(), blank(site, &choices))
        }
        (.., Some(path)) => (from_file(&visit, &path, false).await?, Values::new(), Values::new()),
        (Some(job), ..) => {
            let detail = query::detail(&visit.app, &visit.actor, job).await?;
            (
                detail.script,
                store::terms(&mut *visit.app.db.read().await?, detail.job.first()).await?.preset,
                Values::new(),
            )
        }
        (_, Some(id), _) => {
            saved::open(&visit.app.db, &visit.actor, id).await.map(|(script, was)| (script, was, Values::new()))?
        }
        _ => match form.get("script") {
            Some(script) => {
                (script.into(), Values::new(), Values::from_iter(blank(site, &choices).remove_entry("project")))
            }
            None => (String::new(), Values::new(), blank(site, &choices)),
        },
    };
    typed.extend(job_values(site, &form));
    let view = judged(&visit, choices, form, Draft::new(site, &script, &typed, &was, None), false).await?;
    page(&visit, view, StatusCode::OK).await
}

pub async fn check(visit: Member, request: Request) -> Reply {
    let (site, form) = (&visit.app.machine.site, upload::receive_form(&visit, request).await?);
    let draft = read(site, &form);
    let view = judged(&visit, choices(&visit).await?, form, draft, false).await?;
    visit.parts(|| job_form::parts(site, view))
}

pub async fn submit(mut visit: Member, request: Request) -> Reply {
    let form = upload::receive_form(&visit, request).await?;
    // An upload can take long enough for the login, or the allocation, to have ended.
    visit.refresh().await?;
    let (app, draft, action) = (&visit.app, read(&visit.app.machine.site, &form), form.value("action"));
    let outcome = match action.as_str() {
        _ if form.get("fix").is_some() || action == "preview" => Err(Error::Invalid(Vec::new())),
        "save" => {
            match saved::save(&app.db, &visit.actor, &form.value("save_as"), form.value("share") == "true", &draft)
                .await
            {
                Ok(id) => {
                    return visit.done(
                        &format!("/jobs/new?saved={id}"),
                        "The job is saved. It is offered at the top of this form.",
                    );
                }
                Err(error) => Err(error),
            }
        }
        _ => {
            // A form that is changed after going back is another job.
            let once = form.get("once").map(|once| format!("{once} {}", draft.script.text()));
            admit::submit(app, &visit.actor, &draft, Extras { once: once.as_deref(), ..Extras::default() }, visit.now)
                .await
        }
    };
    let refusal = match outcome {
        Ok((job, _)) => return visit.go(&format!("/jobs/{job}")),
        Err(Error::Invalid(problems)) => problems,
        Err(error) => return Err(error),
    };
    let sent = !refusal.is_empty() && action != "save";
    let mut view = judged(&visit, choices(&visit).await?, form, draft, sent).await?;
    let status = if refusal.is_empty() { StatusCode::OK } else { StatusCode::UNPROCESSABLE_ENTITY };
    let unseen: Vec<_> = refusal.into_iter().filter(|problem| !view.form.problems.contains(problem)).collect();
    view.form.problems.extend(unseen);
    page(&visit, view, status).await
}

pub async fn saved_list(visit: Member) -> Reply {
    let saved = saved::list(&visit.app.db, &visit.actor).await?;
    visit.page(|| saved_page::page(saved))
}

pub async fn delete_saved(visit: Member, Path(id): Path<i64>, _: Posted) -> Reply {
    saved::delete(&visit.app.db, &visit.actor, id).await?;
    visit.done("/jobs/saved", "The saved job is deleted.")
}
