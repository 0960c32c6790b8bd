//! Judges a request: a pure function of the site, the request and the user's standing.
//! Every problem is reported at once, with the limit, the value and a way out.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::request::{JobRequest, Problem};
use crate::script;
use crate::site::{Node, Site};
use crate::units::{GpuSeconds, MebiBytes, Minutes, Price, grouped};

const MAX_NAME_CHARS: usize = 100;

/// What the portal knows of the user and their project at this moment.
#[derive(Clone, Copy, Debug)]
pub struct Standing {
    pub active_jobs: u32,
    /// Neither used nor held. Nothing if the project has no allocation in force.
    pub left: Option<GpuSeconds>,
}

/// A request with the site's defaults filled in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Needs {
    /// The types that could run it, each at today's price. Empty for a job without GPUs.
    pub gpu_types: BTreeMap<String, Price>,
    pub gpus: u32,
    pub cpus: u32,
    pub memory: MebiBytes,
    pub time_limit: Minutes,
}

impl Needs {
    /// GPUs × time limit, at the dearest price that the job could get.
    pub fn hold(&self) -> GpuSeconds {
        let dearest = self.gpu_types.values().max().copied().unwrap_or_default();
        dearest.of(GpuSeconds(self.time_limit.seconds().saturating_mul(self.gpus.into())))
    }

    /// The types with which the job would fit on `node` if it were empty.
    pub fn types_on<'a>(&self, node: &'a Node) -> impl Iterator<Item = &'a String> {
        node.gpus.iter().filter(|(name, count)| self.gpu_types.contains_key(*name) && **count >= self.gpus).map(|e| e.0)
    }

    pub fn fits(&self, node: &Node) -> bool {
        node.cpus >= self.cpus && node.memory_mb >= self.memory && self.has_gpus_on(node)
    }

    fn has_gpus_on(&self, node: &Node) -> bool {
        self.gpus == 0 || self.types_on(node).next().is_some()
    }
}

#[derive(Debug)]
pub struct Verdict {
    pub needs: Needs,
    /// The request is accepted if there are none.
    pub problems: Vec<Problem>,
}

pub fn judge(site: &Site, request: &JobRequest, standing: Standing) -> Verdict {
    let wanted = |name: &str| request.gpus > 0 && request.gpu_type.as_ref().is_none_or(|wanted| wanted == name);
    let mut needs = Needs {
        gpu_types: site.gpus.iter().filter(|e| wanted(e.0)).map(|(name, gpu)| (name.clone(), gpu.price)).collect(),
        gpus: request.gpus,
        cpus: request.cpus,
        memory: request
            .memory
            .unwrap_or(MebiBytes(site.limits.memory_per_cpu_mb.0.saturating_mul(request.cpus.into()))),
        time_limit: request.time_limit.unwrap_or(site.limits.default_minutes),
    };
    let mut problems = hardware(site, request, &needs);
    if problems.is_empty() {
        let fitting = site.nodes.iter().filter(|node| needs.fits(node));
        let usable: Vec<_> = fitting.flat_map(|node| needs.types_on(node)).collect();
        needs.gpu_types.retain(|name, _| usable.contains(&name));
    }
    problems.extend(time(site, &needs));
    // The cost of a job that cannot run is no guide to anything.
    let cost = problems.is_empty().then_some(&needs);
    problems.extend(budget(request, cost, standing));
    problems.extend(text(request));
    if standing.active_jobs >= site.limits.jobs_per_user {
        let (have, most) = (standing.active_jobs, site.limits.jobs_per_user);
        let message =
            format!("You have {have} jobs waiting or running, and the limit is {most}. Wait, or cancel some.");
        problems.push(Problem::new("", message));
    }
    Verdict { needs, problems }
}

fn hardware(site: &Site, request: &JobRequest, needs: &Needs) -> Vec<Problem> {
    let mut problems = Vec::from_iter(gpus(site, request, needs));
    let mut nodes: Vec<_> = site.nodes.iter().filter(|node| !problems.is_empty() || needs.has_gpus_on(node)).collect();
    let most_cpus = nodes.iter().map(|node| node.cpus).max().unwrap_or(0);
    if (1..=most_cpus).contains(&needs.cpus) {
        nodes.retain(|node| node.cpus >= needs.cpus);
    } else {
        let message = format!("This job can have 1 to {most_cpus} CPUs, not {}.", needs.cpus);
        problems.push(Problem::new("cpus", message));
        if request.memory.is_none() {
            return problems;
        }
    }
    let most_memory = nodes.iter().map(|node| node.memory_mb).max().unwrap_or_default();
    if !(MebiBytes(1)..=most_memory).contains(&needs.memory) {
        let source = if request.memory.is_none() { ", the default for that many CPUs" } else { "" };
        let message = format!("This job can have 1M to {most_memory} of memory, not {}{source}.", needs.memory);
        problems.push(Problem::new("memory", message));
    }
    problems
}

fn gpus(site: &Site, request: &JobRequest, needs: &Needs) -> Option<Problem> {
    let installed = site.nodes.iter().flat_map(|node| &node.gpus);
    let most = installed.filter(|e| needs.gpu_types.contains_key(e.0)).map(|e| *e.1).max().unwrap_or(0);
    match &request.gpu_type {
        _ if needs.gpus <= most => None,
        Some(name) if most == 0 => {
            let known = site.gpus.keys().filter(|name| site.nodes.iter().any(|node| node.gpus.contains_key(*name)));
            let known = known.map(String::as_str).collect::<Vec<_>>().join(", ");
            Some(Problem::new("gpu_type", format!("There is no GPU type “{name}” here. Choose one of: {known}.")))
        }
        name => {
            let kind = name.as_ref().map_or("GPUs of one type".into(), |name| format!("{name} GPUs"));
            let message = format!("No node has {} {kind}. Ask for at most {most}.", needs.gpus);
            Some(Problem::new("gpus", message))
        }
    }
}

fn time(site: &Site, needs: &Needs) -> Option<Problem> {
    let (asked, most) = (needs.time_limit, site.limits.max_minutes);
    let allowed = (Minutes(1)..=most).contains(&asked);
    (!allowed).then(|| Problem::new("time_limit", format!("A job may run for 1 min to {most}, not {asked}.")))
}

fn budget(request: &JobRequest, needs: Option<&Needs>, standing: Standing) -> Option<Problem> {
    let project = &request.account;
    let Some(left) = standing.left else {
        let message = format!("Project {project} has no allocation in force. Ask an admin for GPU-hours.");
        return Some(Problem::new("project", message));
    };
    let needs = needs.filter(|needs| needs.hold() > left.max(GpuSeconds(0)))?;
    let price = needs.gpu_types.values().max().copied().unwrap_or_default();
    let per_minute = i64::from(needs.gpus) * 60 * price.0;
    let fix = match Minutes(left.0 * 1000 / per_minute) {
        Minutes(..1) => "Ask an admin for more GPU-hours".into(),
        affordable => format!("Lower the time limit to {affordable}, or ask an admin for more GPU-hours"),
    };
    let mut figures = [needs.hold(), left].map(|amount| format!("{} GPU-hours", amount.in_hours()));
    if figures[0] == figures[1] {
        figures = [needs.hold(), left].map(|amount| format!("{} GPU-seconds", grouped(amount.0.unsigned_abs())));
    }
    let ([hold, left], gpus, limit) = (figures, needs.gpus, needs.time_limit);
    let message =
        format!("This job needs {hold} ({gpus} × {limit} at price {price}), but {project} has {left} left. {fix}.");
    Some(Problem::new("time_limit", message))
}

fn text(request: &JobRequest) -> Vec<Problem> {
    let mut problems = Vec::new();
    if request.name.chars().count() > MAX_NAME_CHARS || request.name.contains(char::is_control) {
        problems
            .push(Problem::new("name", format!("A job's name is one line of at most {MAX_NAME_CHARS} characters.")));
    }
    let message = if request.body.len() > script::MAX_BYTES {
        Some("A script may be at most 1 MiB. Upload a longer one as a program.".into())
    } else if request.body.contains('\0') {
        Some("The command holds a NUL byte, so it is not text. Upload a compiled file as a program.".into())
    } else {
        script::leading_directive(&request.body).map(|line| {
            format!("“{line}” would contradict the job's own header. Remove the line, and set the field instead.")
        })
    };
    problems.extend(message.map(|message| Problem::new("command", message)));
    problems
}

#[cfg(test)]
pub(crate) mod tests;
