//! What the embedded executor cannot honour. Where the job would then do something else than it says, it is refused.
//! Where only a wish goes unmet, that is a warning.

use std::path::{Path, PathBuf};

use super::{Court, Examination, Finding, gpu_option};
use crate::container::Container;
use crate::embedded::SYSTEM;
use crate::output::{Output, absolute};
use crate::problem::Fix;
use crate::recipe::export_entries;
use crate::request::{JobRequest, When};
use crate::site::Executor;

/// Honoured, or of no consequence.
const HONOURED: &str = "account array begin chdir comment constraint cpus-per-gpu cpus-per-task dependency error \
    exclude exclusive export gpus gpus-per-node gpus-per-socket gpus-per-task gres hold ignore-pbs job-name mail-type \
    mem mem-per-cpu mem-per-gpu mincpus no-requeue nodelist nodes ntasks ntasks-per-gpu ntasks-per-node open-mode \
    output parsable partition qos quiet requeue signal time time-min verbose";

const ESSENTIAL: &str =
    "bb bbf cluster clusters container deadline export-file input licenses nodefile reservation test-only wrap";

fn is_among(list: &str, option: &str) -> bool {
    list.split(' ').any(|name| name == option)
}

fn cannot(option: &'static str, what: &str) -> Finding {
    Finding::new(option, option, format!("The embedded executor cannot honour {what}."))
}

fn container(executor: &Executor, request: &JobRequest) -> Option<Finding> {
    let options =
        || request.settings().iter().map(|setting| setting.option).filter(|option| option.contains("container-"));
    let finding = match Container::of(request)? {
        _ if executor.container_runtime.is_none() => {
            let first = options().next()?;
            cannot(first, &format!("--{first}: this machine has no container runtime"))
        }
        Err((option, why)) => Finding::new(option, option, why),
        Ok(container) => Finding::new("registry", "container-image", executor.bars(&container.image?)?),
    };
    Some(finding.or_try(options().map(Fix::remove).reduce(Fix::and)))
}

fn output(court: &Court, request: &JobRequest, exam: &mut Examination) {
    let Some((user, home)) = &court.standing.home else { return };
    for (option, writable) in ["output", "error"].into_iter().zip(Output::of(request, home).are_writable(user)) {
        if let Some(path) = request.text(option).filter(|path| !writable || path.ends_with('/')) {
            let name = path.rsplit('/').next().filter(|name| !["", ".."].contains(name));
            let finding = cannot(option, &format!("this --{option}: it must name a file in your home, {home}"));
            exam.findings.push(finding.or_try(name.map(|name| Fix::set(option, name))).or_remove());
        }
    }
}

fn directory(court: &Court, request: &JobRequest) -> Option<Finding> {
    let (_, home) = court.standing.home.as_ref()?;
    let folder = absolute(home, home, request.text("chdir")?);
    let seen = SYSTEM.into_iter().chain([home, "/projects", "/tmp", "/dev/shm"]).map(Path::new);
    let mut seen = seen.chain(court.site.read_only.iter().map(PathBuf::as_path));
    let why = format!("this --chdir: a job cannot see that folder. Choose one in your home, {home}, or in /projects");
    (!seen.any(|each| Path::new(&folder).starts_with(each) || each.starts_with(&folder)))
        .then(|| cannot("chdir", &why).or_remove())
}

pub fn check(court: &Court, request: &JobRequest, exam: &mut Examination) {
    let options = request.settings().iter().map(|setting| setting.option);
    let mut options: Vec<_> =
        options.filter(|option| !is_among(HONOURED, option) && !option.contains("container-")).collect();
    options.sort_unstable();
    options.dedup();
    for option in options {
        if is_among(ESSENTIAL, option) {
            exam.findings.push(cannot(option, &format!("--{option}")).or_remove());
        } else if option == "mail-user" {
            exam.warnings.push(super::slurm::mail_user());
        } else if option != "kill-on-invalid-dep"
            || request.text(option).is_none_or(|value| !value.eq_ignore_ascii_case("yes"))
        {
            exam.warnings.push(cannot(option, &format!("--{option}, and will run the job without it")).or_remove());
        }
    }
    exam.findings.extend(container(&court.site.executor, request));
    output(court, request, exam);
    exam.findings.extend(directory(court, request));
    if request.text("export").is_some_and(|list| export_entries(list).any(|entry| entry.eq_ignore_ascii_case("all"))) {
        let cause =
            "A job starts with a clean environment, even with --export=ALL. Pass each variable as --export=NAME=VALUE.";
        exam.warnings.push(Finding::new("export", "export", cause));
    }
    let needs = &exam.needs;
    if needs.nodes > 1 {
        let cause = format!("The embedded executor runs a job on one node, and this one needs {}.", needs.nodes);
        let finding = Finding::new("one node", if request.has("nodes") { "nodes" } else { "" }, cause);
        exam.findings.push(finding.or_try([Fix::set("nodes", 1), Fix::remove("nodelist")]));
    }
    let watts = needs.gpu_types.keys().filter_map(|name| court.site.gpus.get(name)?.watts).min();
    if let Some((watts, most)) = watts.map(|watts| i64::from(watts) * needs.gpus).zip(court.site.executor.max_gpu_watts)
        && watts > most.into()
    {
        let cause =
            format!("This machine's GPUs may draw {most} W together, and those of this job could draw {watts}.");
        exam.findings.push(Finding::new("power", gpu_option(request), cause).or_lower([gpu_option(request)]));
    }
    if request.signal.as_ref().is_some_and(|signal| signal.number() > libc::SIGSYS) {
        exam.findings.push(cannot("signal", "a real-time signal").or_remove());
    }
    if request.dependency.iter().flat_map(|dependency| &dependency.conditions).any(|each| each.when == When::StagedOut)
    {
        exam.findings
            .push(Finding { rule: "kind of dependency", ..cannot("dependency", "afterburstbuffer") }.or_remove());
    }
}
