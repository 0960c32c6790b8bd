//! What would doom a job although the site's rules accept it: nothing to run, a missing file, an impossible workload.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use kernels::Call;
use scheduler_bridge::container::Image;
use scheduler_bridge::draft::{COMMAND, Draft};
use scheduler_bridge::host::Spot;
use scheduler_bridge::problem::{Edit, Fix, Problem, brief};
use scheduler_bridge::rules::Needs;
use scheduler_bridge::script::Script;
use scheduler_bridge::site::{Executor, Kind};
use scheduler_bridge::units::{MebiBytes, Minutes};

use crate::accounts::Actor;
use crate::app::App;
use crate::error::Result;
use crate::files::if_there;

/// The program that a `#!` line names, if it is among the system's folders, which jobs share with us, and is not there.
pub fn missing_interpreter(first_line: &str) -> Option<&str> {
    let program = first_line.strip_prefix("#!")?.split_whitespace().next()?;
    (["/usr/", "/bin/"].iter().any(|folder| program.starts_with(folder)) && !Path::new(program).exists())
        .then_some(program)
}

/// The containers that the script's commands ask of srun.
fn step_containers(executor: &Executor, script: &Script) -> Option<Problem> {
    let images = Image::in_steps(script.body())?;
    let cause = match executor.container_runtime {
        None => "srun cannot honour its --container options: this machine has no container runtime.".into(),
        Some(_) if script.request.has("container-image") => {
            "Give the --container options either on #SBATCH lines or to srun.".into()
        }
        Some(_) => images.iter().find_map(|image| executor.bars(image))?,
    };
    Some(Problem::new("script", cause))
}

/// By the files that a job's `module` command reads.
fn has_modules() -> bool {
    let names = std::fs::read_dir("/etc/profile.d")
        .into_iter()
        .flatten()
        .flatten()
        .flat_map(|file| file.file_name().into_string());
    names.filter(|name| name.ends_with(".sh")).any(|name| name.contains("modules") || name.contains("lmod"))
}

/// A warning and no refusal, since the script may set modules up itself, or run well without them.
pub fn module_warning(app: &App, script: &Script) -> Option<Problem> {
    let mut lines = (1..).zip(script.text().lines()).take_while(|_| app.slurm.is_none());
    let (number, line) = lines.find(|(_, line)| line.trim_start().starts_with("module "))?;
    let cause = match script.text().lines().next()?.contains("bash") {
        _ if !has_modules() => "This machine has no module command, so this line will fail and the script will go on.",
        false => "Only bash has the module command here, so this line will fail. Start the script with #!/bin/bash.",
        true => return None,
    };
    let fix = Fix { label: "remove the line".into(), edits: vec![Edit::Line { was: line.into(), now: String::new() }] };
    Some(Problem::new("script", cause).on_line(Some(number)).with_fixes(vec![fix]))
}

/// All that can be told without the job's needs.
pub async fn problems(app: &App, actor: &Actor, draft: &Draft) -> Result<Vec<Problem>> {
    let mut problems = draft.problems.clone();
    problems.extend(app.scheduler.fault().map(|fault| Problem::new("", fault)));
    // What a cluster's nodes have cannot be told from here.
    let here = app.slurm.is_none();
    problems.extend(here.then(|| step_containers(&app.machine.site.executor, &draft.script)).flatten());
    if !here && actor.owner().link.is_none() {
        let cause = "Your account is not linked to a Unix account on the cluster yet. Ask an admin to link it.";
        problems.push(Problem::new("", cause));
    }
    if !draft.has_work() && !draft.script.text().is_empty() {
        problems.push(Problem::new("command", "Give the command to run."));
    }
    if let Some(program) = draft.script.text().lines().next().filter(|_| here).and_then(missing_interpreter) {
        problems.push(
            Problem::new("script", format!("There is no {} here to run the script.", brief(program))).on_line(Some(1)),
        );
    }
    let interpreter = draft.script.text().lines().next().unwrap_or("#!/");
    if !interpreter.trim_start_matches(['#', '!', ' ']).starts_with('/') {
        let cause = "The first line must name a program by its full path, as #!/bin/bash does.";
        problems.push(Problem::new("script", cause).on_line(Some(1)));
    } else if draft.values.get("preset").is_some_and(|id| id != COMMAND) && !interpreter.contains("bash") {
        let cause = format!("A preset writes lines for bash, but this script starts with {}.", brief(interpreter));
        problems.push(Problem::new("script", cause).on_line(Some(1)));
    }
    let Some(preset) = draft.values.get("preset").and_then(|id| app.machine.site.preset(id)) else {
        return Ok(problems);
    };
    for field in preset.fields.iter().filter(|field| matches!(field.kind, Kind::File | Kind::Program)) {
        let key = preset.key(field);
        let path = draft.values.get(&key).map_or("", |path| path.trim().trim_start_matches("~/"));
        if path.is_empty() || path.starts_with('/') {
            continue;
        }
        let why = match if_there(app.host.read_through_link(&Spot::in_home(&actor.owner(), path)).await)? {
            None => format!("There is no file ~/{} in your home. Upload it first.", brief(path)),
            Some(file) if field.kind == Kind::Program && file.metadata()?.permissions().mode() & 0o100 == 0 => {
                format!("~/{} is not executable. Upload it, or chmod it.", brief(path))
            }
            Some(_) => continue,
        };
        problems.push(Problem::new(&key, why));
    }
    Ok(problems)
}

/// Holds each plain call of a built-in workload against what the job asks for.
pub fn workload_problems(script: &Script, needs: &Needs) -> Vec<Problem> {
    let calls =
        script.body().lines().filter_map(|line| line.trim_start_matches("exec ").strip_prefix("gpuport kernel "));
    let plain = calls.filter(|call| {
        !call.contains(['$', '`', '|', '&', ';', '<', '>', '\\'])
            && !call.contains(" -h")
            && !call.contains("--help")
            && !call.contains("--where")
    });
    let raise = |label: String, edits| vec![Fix { label, edits }];
    let problem = |words: Vec<String>| match Call::parse(words).map(|call| call.kernel.demands()) {
        Err(why) => Some(Problem::new("script", format!("gpuport kernel would refuse this: {why}."))),
        Ok((megabytes, _)) if megabytes > needs.memory.0 && needs.memory.0 > 0 => {
            let needed = MebiBytes(megabytes);
            let edits = vec![Edit::remove("mem-per-cpu"), Edit::remove("mem-per-gpu"), Edit::set("mem", needed)];
            let cause = format!("The workload needs {needed} of memory, and the job has {}.", needs.memory);
            Some(Problem::new("memory", cause).with_fixes(raise(format!("use --mem={needed}"), edits)))
        }
        Ok((_, seconds)) if seconds >= needs.time_limit.seconds() && needs.time_limit.0 > 0 => {
            let (needed, cause) = (
                Minutes(seconds / 60 + 2),
                format!("The workload runs for {seconds} s, so the time limit would end it first."),
            );
            Some(
                Problem::new("time_limit", cause)
                    .with_fixes(raise(format!("ask for {needed}"), vec![Edit::set("time", needed.slurm())])),
            )
        }
        Ok(_) => None,
    };
    plain.take(20).filter_map(shlex::split).filter_map(problem).take(1).collect()
}
