//! What the embedded executor cannot honour. Where the job would then do something else than it says, it is refused.
//! Where only a wish goes unmet, that is a warning.

use super::{Examination, Finding};
use crate::problem::Fix;
use crate::request::{JobRequest, When};

/// Honoured, or of no consequence.
const HONOURED: &str = "account array begin comment constraint cpus-per-gpu cpus-per-task dependency error exclude \
    exclusive gpus gpus-per-node gpus-per-socket gpus-per-task gres ignore-pbs job-name mail-type mem mem-per-cpu mem-per-gpu \
    mincpus no-requeue nodelist nodes ntasks ntasks-per-gpu ntasks-per-node open-mode output parsable partition qos \
    quiet time time-min verbose";

const ESSENTIAL: &str =
    "bb bbf chdir cluster clusters deadline export-file hold input licenses nodefile reservation test-only wrap";

fn is_among(list: &str, option: &str) -> bool {
    list.split(' ').any(|name| name == option)
}

pub fn check(request: &JobRequest, exam: &mut Examination) {
    let cannot =
        |option, what: &str| Finding::new(option, option, format!("The embedded executor cannot honour {what}."));
    let mut options: Vec<_> =
        request.settings().iter().map(|setting| setting.option).filter(|option| !is_among(HONOURED, option)).collect();
    options.sort_unstable();
    options.dedup();
    let (containers, options): (Vec<_>, Vec<_>) = options.into_iter().partition(|option| option.contains("container"));
    if let Some(fix) = containers.iter().map(|option| Fix::remove(option)).reduce(Fix::and) {
        exam.findings.push(cannot(containers[0], &format!("--{}: it runs no containers", containers[0])).or_try([fix]));
    }
    for option in options {
        if option == "mail-user" {
            let cause = "Job mail goes to your account's confirmed address, whatever --mail-user says.";
            exam.warnings.push(Finding::new(option, option, cause).or_remove());
            continue;
        }
        // Jobs start with a clean environment, which is all that --export can do unless it gives values.
        let essential = is_among(ESSENTIAL, option)
            || (option == "export" && request.text(option).is_some_and(|names| names.contains('=')));
        let what = format!(
            "--{option}{}",
            if essential && option == "export" {
                " with values"
            } else if essential {
                ""
            } else {
                ", and will run the job without it"
            }
        );
        if essential { &mut exam.findings } else { &mut exam.warnings }.push(cannot(option, &what).or_remove());
    }
    if exam.needs.nodes > 1 {
        let option = if request.has("nodes") { "nodes" } else { "" };
        let finding = Finding::new(
            "one node",
            option,
            format!("The embedded executor runs a job on one node, and this one needs {}.", exam.needs.nodes),
        );
        exam.findings.push(finding.or_try([Fix::set("nodes", 1), Fix::remove("nodelist")]));
    }
    let outside = |path: &str| path.starts_with('/') || path.split('/').any(|part| part == "..") || path.ends_with('/');
    for option in ["output", "error"].into_iter().filter(|option| request.text(option).is_some_and(outside)) {
        let name = request
            .text(option)
            .and_then(|path| path.rsplit('/').next())
            .filter(|name| !["", "..", "null"].contains(name));
        let finding = cannot(option, &format!("this --{option}: the file must lie in the job's own folder"));
        exam.findings.push(finding.or_try(name.map(|name| Fix::set(option, name))).or_remove());
    }
    let mut conditions = request.dependency.iter().flat_map(|dependency| &dependency.conditions);
    if conditions.any(|each| each.delay_minutes > 0 || matches!(each.when, When::TaskSucceeded | When::StagedOut)) {
        let what = "this --dependency: it knows singleton, after, afterany, afterok and afternotok, with no delay";
        exam.findings.push(Finding { rule: "kind of dependency", ..cannot("dependency", what) }.or_remove());
    }
}
