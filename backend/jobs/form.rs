//! The job form: showing it, checking it as it is typed, and taking it with its upload.

use axum::extract::{Query, Request};
use frontend::Form;
use frontend::pages::job_form::{self, Choices};
use kernels::matmul::Precision;

use super::submission::{Matmul, Program, Submission};
use super::{admit, cluster};
use crate::error::{Error, Result};
use crate::files::upload;
use crate::input::Check;
use crate::projects;
use crate::web::{Member, Posted, Reply};

fn read(form: &Form) -> (Submission, Check) {
    let mut check = Check { problems: form.problems.clone() };
    let mut submission = Submission {
        project: form.value("project"),
        name: form.value("name"),
        gpu_type: Some(form.value("gpu_type")),
        gpus: check.count("gpus", &form.value("gpus")),
        cpus: check.count("cpus", &form.value("cpus")),
        memory: form.value("memory"),
        time_limit: form.value("time_limit"),
        ..Submission::default()
    };
    match form.get("kind") {
        Some("program") => {
            let arguments = split_arguments(&form.value("arguments"), &mut check);
            let path = match (form.value("program"), form.value("uploaded")) {
                (chosen, _) if !chosen.is_empty() => upload::path("…", &chosen),
                (_, uploaded) => uploaded,
            };
            if path.is_empty() && check.problems.iter().all(|problem| problem.field != "program") {
                check.fail("program", "Choose the file to run.");
            }
            submission.program = Some(Program { path, arguments });
        }
        Some("matmul") => {
            let default = Matmul::default();
            submission.matmul = Some(Matmul {
                size: check.count("size", &form.value("size")).unwrap_or(default.size),
                precision: if form.get("precision") == Some("f64") { Precision::F64 } else { Precision::F32 },
                seconds: check.count("seconds", &form.value("seconds")).unwrap_or(default.seconds),
            });
        }
        _ => submission.command = Some(form.value("command")),
    }
    (submission, check)
}

/// Splits as a shell does, but expands nothing, and takes no `#` for the start of a comment.
fn split_arguments(text: &str, check: &mut Check) -> Vec<String> {
    let words = shlex::split(&text.replace('\0', "").replace('#', "\0")).unwrap_or_else(|| {
        check.fail("arguments", "A quote is not closed.");
        Vec::new()
    });
    words.into_iter().map(|word| word.replace('\0', "#")).collect()
}

async fn choices(visit: &Member) -> Result<Choices> {
    Ok(Choices {
        projects: projects::query::own(&visit.app, &visit.actor, visit.now).await?,
        cluster: cluster::cluster(&visit.app, &visit.actor).await?,
        limits: visit.app.machine.site.limits.clone(),
        max_upload_mb: visit.app.config.max_upload_mb.into(),
    })
}

/// Judges the form, and puts the problems in it. Until it is sent, nothing is said about what is still to be filled in.
async fn judge(visit: &Member, form: &mut Form, sent: bool) -> Result<frontend::data::Preview> {
    let (submission, check) = read(form);
    let preview = admit::preview(&visit.app, &visit.actor, &submission, check, visit.now).await?;
    let unfilled = |field: &str| ["command", "program"].contains(&field) && form.value(field).trim().is_empty();
    form.problems = preview.problems.iter().filter(|problem| sent || !unfilled(&problem.field)).cloned().collect();
    Ok(preview)
}

/// The URL's query can fill in any field.
pub async fn show(visit: Member, Query(given): Query<Vec<(String, String)>>) -> Reply {
    let (choices, matmul) = (choices(&visit).await?, Matmul::default());
    let best_type = choices.cluster.gpu_types.iter().min_by_key(|gpu| (gpu.free == 0, gpu.price));
    let defaults = [
        ("project", choices.projects.first().map(|project| project.name.clone()).unwrap_or_default()),
        ("gpu_type", best_type.map(|gpu| gpu.name.clone()).unwrap_or_default()),
        ("gpus", u8::from(best_type.is_some()).to_string()),
        ("cpus", "1".into()),
        ("time_limit", choices.limits.default_minutes.to_string()),
        ("kind", "command".into()),
        ("size", matmul.size.to_string()),
        ("seconds", matmul.seconds.to_string()),
    ];
    let values = defaults.into_iter().map(|(name, value)| (name.into(), value)).chain(given).collect();
    let mut form = Form { values, problems: Vec::new() };
    let preview = judge(&visit, &mut form, false).await?;
    visit.page(|| job_form::page(form, choices, preview))
}

pub async fn check(visit: Member, Posted { mut form, .. }: Posted) -> Reply {
    let preview = judge(&visit, &mut form, false).await?;
    visit.parts(|| job_form::parts(form, preview))
}

pub async fn submit(visit: Member, request: Request) -> Reply {
    let mut form = upload::receive_form(&visit, request).await?;
    let mut refusal = None;
    if form.get("action") != Some("preview") {
        let (submission, check) = read(&form);
        match admit::submit(&visit.app, &visit.actor, &submission, check, visit.now).await {
            Ok(job) => return visit.go(&format!("/jobs/{job}")),
            Err(Error::Invalid(problems)) => refusal = Some(problems),
            Err(error) => return Err(error),
        }
    }
    let (preview, choices) = (judge(&visit, &mut form, true).await?, choices(&visit).await?);
    form.problems = refusal.unwrap_or(form.problems);
    visit.form_page(form, |form| job_form::page(form, choices, preview))
}
