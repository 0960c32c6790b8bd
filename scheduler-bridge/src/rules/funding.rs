//! Which project pays for a job, and whether it can.

use super::{Court, Examination, Finding, Funds, gpu_option, with_gpu_type};
use crate::problem::{Fix, Plea, brief, listed};
use crate::request::JobRequest;
use crate::units::{GpuSeconds, grouped};

/// Fills in the project that pays, and returns its funds if those are to be checked.
pub fn account<'a>(court: &Court<'a>, request: &JobRequest, exam: &mut Examination) -> Option<&'a Funds> {
    let asked = request.text("account").unwrap_or_default().to_lowercase();
    exam.needs.account = asked.clone();
    let projects = court.standing.projects.as_ref()?;
    let chosen = projects.iter().find(|(name, _)| *name == asked || (asked.is_empty() && projects.len() == 1));
    let (cause, plea) = match chosen {
        Some((name, Some(funds))) => {
            exam.needs.account = name.clone();
            return Some(funds);
        }
        Some((name, None)) => {
            (format!("Project {name} has no allocation in force."), Some(Plea::Renewal { project: name.clone() }))
        }
        None if projects.is_empty() => ("You are in no project.".into(), Some(Plea::Project)),
        None if asked.is_empty() => ("You are in several projects, so the job must say which one pays.".into(), None),
        None => (format!("You are not a member of a project named “{}”.", brief(&asked)), None),
    };
    exam.findings.push(Finding { plea, ..Finding::new("account", "account", cause) }.or_try(other_projects(court)));
    None
}

fn other_projects(court: &Court) -> Vec<Fix> {
    let funded = court.standing.projects.iter().flatten().filter(|(_, funds)| funds.is_some());
    funded.take(6).map(|(name, _)| Fix::set("account", name)).collect()
}

/// Keeps a job of any type to those that the allocation is for. Returns whether any is left.
fn gpu_types(court: &Court, request: &JobRequest, funds: &Funds, exam: &mut Examination) -> bool {
    let (types, named) = (&mut exam.needs.gpu_types, request.gpus.iter().filter_map(|gpus| gpus.gpu_type.as_deref()));
    // Slurm cannot be told to choose among some types only.
    let allowed = types.keys().filter(|name| funds.allows(name)).count();
    let usable = allowed == types.len() || (allowed > 0 && !court.site.is_slurm());
    if usable && named.clone().all(|name| funds.allows(name) || !types.contains_key(name)) {
        types.retain(|name, _| funds.allows(name));
        return true;
    }
    let cause = format!(
        "The allocation of {} is for {} cards only, and this job could get {}.",
        exam.needs.account,
        listed(&funds.gpu_types, "and"),
        listed(types.keys().filter(|name| !funds.allows(name)), "or")
    );
    let others = funds.gpu_types.iter().map(|name| with_gpu_type(request, name));
    exam.findings
        .push(Finding::new("gpu type", gpu_option(request), cause).or_try(others).or_try(other_projects(court)));
    false
}

pub fn check(court: &Court, request: &JobRequest, funds: &Funds, exam: &mut Examination) {
    if !gpu_types(court, request, funds, exam) || funds.covers(exam.needs.total_hold()) {
        return;
    }
    let (needs, left) = (&exam.needs, funds.spendable());
    let mut figures = [needs.total_hold(), left].map(|amount| format!("{} GPU-hours", amount.in_hours()));
    if figures[0] == figures[1] {
        figures = [needs.total_hold(), left].map(|amount| format!("{} GPU-seconds", grouped(amount.0.unsigned_abs())));
    }
    let ([hold, rest], project) = (figures, &needs.account);
    let tasks = if needs.copies > 1 { format!("{} tasks × ", needs.copies) } else { String::new() };
    let (lack, plea) = match funds.share.filter(|_| left < funds.left) {
        Some((cap, _)) => {
            (format!("you have {rest} left of the {} that each member of {project} may use", cap.in_hours()), None)
        }
        None => {
            let short = GpuSeconds(needs.total_hold().0.saturating_sub(left.0));
            (format!("{project} has {rest} left"), Some(Plea::TopUp { project: project.clone(), short }))
        }
    };
    let (gpus, limit, price) = (needs.gpus, needs.time_limit, needs.dearest());
    let cause = format!("This job needs {hold} ({tasks}{gpus} × {limit} at price {price}), but {lack}.");
    let finding = Finding { plea, ..Finding::new("budget", "time", cause) };
    exam.findings.push(finding.or_lower(["time", "array", gpu_option(request)]).or_try(other_projects(court)));
}
