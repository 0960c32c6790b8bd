//! Turns a rule's ideas into fixes by trying them. One is offered only if it meets the rule and breaks none that the
//! request kept, with further changes added where it would. So taking offered fixes always ends in an accepted job.

use std::cell::Cell;

use super::{Court, Examination, Finding, Idea, gpu_option, gpu_value};
use crate::problem::{Edit, Fix};
use crate::request::JobRequest;
use crate::units::{MebiBytes, Minutes};

const OFFERED: usize = 3;
/// How many further changes a fix may take along.
const FOLLOW_UPS: usize = 3;
/// Requests tried in each round for a finding, which bounds the time that any script can take.
const TRIALS: u32 = 400;

pub struct Search<'a> {
    court: &'a Court<'a>,
    request: &'a JobRequest,
    exam: &'a Examination,
    trials: Cell<u32>,
}

/// An option's present value as a number.
fn present(request: &JobRequest, exam: &Examination, option: &str) -> Option<i64> {
    match option {
        "time" => Some(exam.needs.time_limit.min(Minutes(1 << 31)).0),
        "mem" | "mem-per-cpu" | "mem-per-gpu" => Some(request.memory.map_or(exam.needs.memory, |memory| memory.mb).0)
            .map(|size| if size > 0 { size } else { exam.needs.memory.0 }),
        "nodes" => request.nodes.map(|nodes| nodes.min),
        "array" => request.array.as_ref().map(|array| i64::try_from(array.highest()).unwrap_or(i64::MAX)),
        _ if option.starts_with('g') => {
            request.gpus.iter().filter(|gpus| gpus.option == option).map(|gpus| gpus.count).max()
        }
        _ => request.count(option),
    }
}

fn lowered(request: &JobRequest, option: &str, value: i64) -> Fix {
    let asking = |amount: String, written: String| Fix {
        label: format!("ask for {amount}"),
        edits: vec![Edit::set(option, written)],
    };
    match option {
        "time" => asking(format!("at most {}", Minutes(value).in_hours()), Minutes(value).slurm()),
        "mem" | "mem-per-cpu" | "mem-per-gpu" => Fix::set(option, MebiBytes(value)),
        "array" => {
            Fix::set(option, request.array.as_ref().map(|array| array.up_to(value.unsigned_abs())).unwrap_or_default())
        }
        _ if option.starts_with('g') => {
            let largest = request.gpus.iter().filter(|gpus| gpus.option == option).max_by_key(|gpus| gpus.count);
            Fix::set(option, gpu_value(request, option, largest.and_then(|gpus| gpus.gpu_type.as_deref()), value))
        }
        _ => Fix::set(option, value),
    }
}

/// For a request whose counts are so entangled that none can be changed alone.
fn smallest(request: &JobRequest) -> Option<Fix> {
    let sizes = |option: &&str| {
        ["gpus", "gres", "ntasks", "cpus", "nodes", "nodelist", "mem"].iter().any(|start| option.starts_with(start))
    };
    let removals = request.settings().iter().map(|setting| setting.option).filter(sizes).map(Edit::remove);
    let one = Edit::set("gres", gpu_value(request, "gres", request.gpus.first()?.gpu_type.as_deref(), 1));
    Some(Fix { label: "start again from one GPU on one node".into(), edits: removals.chain([one]).collect() })
}

fn breaks(exam: &Examination, rule: &str) -> bool {
    exam.findings.iter().chain(&exam.warnings).any(|finding| finding.rule == rule)
}

impl<'a> Search<'a> {
    pub fn new(court: &'a Court<'a>, request: &'a JobRequest, exam: &'a Examination) -> Self {
        Self { court, request, exam, trials: Cell::new(0) }
    }

    fn attempt(&self, request: &JobRequest, fix: &Fix) -> Option<(JobRequest, Examination)> {
        self.trials.set(self.trials.get().checked_sub(1)?);
        let request = request.edited(&fix.edits)?;
        let exam = self.court.examine(&request);
        Some((request, exam))
    }

    /// The first rule that a changed request breaks and the given one did not, or that is the one to be met.
    fn next_to_meet<'e>(&self, exam: &'e Examination, target: &str) -> Option<&'e Finding> {
        let was_broken = |rule| self.exam.findings.iter().any(|finding| finding.rule == rule);
        exam.findings.iter().find(|finding| finding.rule == target || !was_broken(finding.rule))
    }

    pub fn adds_no_problem(&self, fix: &Fix) -> bool {
        self.trials.set(1);
        self.attempt(self.request, fix).is_some_and(|(_, exam)| self.next_to_meet(&exam, "").is_none())
    }

    /// The idea as a change that meets `rule`, whatever else it breaks.
    fn concrete(&self, request: &JobRequest, exam: &Examination, rule: &str, idea: &Idea) -> Option<Fix> {
        let meets = |fix: &Fix| self.attempt(request, fix).is_some_and(|(_, exam)| !breaks(&exam, rule));
        let option = match idea {
            Idea::Try(fix) => return meets(fix).then(|| fix.clone()),
            Idea::Lower(option) => option,
        };
        let least = if *option == "array" { request.array.as_ref()?.lowest().try_into().ok()? } else { 1 };
        let (mut good, mut bad) = (least, present(request, exam, option)?);
        if good >= bad || !meets(&lowered(request, option, good)) {
            return None;
        }
        while bad - good > 1 {
            let middle = good + (bad - good) / 2;
            *if meets(&lowered(request, option, middle)) { &mut good } else { &mut bad } = middle;
        }
        Some(lowered(request, option, good))
    }

    /// The finding's ideas as changes that meet its rule. Where no one value can, several are lowered together.
    fn changes<'s>(
        &'s self,
        request: &'s JobRequest,
        exam: &'s Examination,
        finding: &'s Finding,
    ) -> impl Iterator<Item = Fix> + 's {
        let alone = finding.ideas.iter().filter_map(move |idea| self.concrete(request, exam, finding.rule, idea));
        let together = move || {
            let mut so_far: Option<Fix> = None;
            for idea in &finding.ideas {
                let &Idea::Lower(option) = idea else { continue };
                if let Some(before) = &so_far {
                    let (request, exam) = self.attempt(request, before)?;
                    if let Some(last) = self.concrete(&request, &exam, finding.rule, idea) {
                        return Some(before.clone().and(last));
                    }
                }
                let least = (option != "array" && present(request, exam, option) > Some(1))
                    .then(|| lowered(request, option, 1));
                so_far = so_far.into_iter().chain(least).reduce(Fix::and);
            }
            None
        };
        let mut alone = alone.peekable();
        let together = alone.peek().is_none().then(together).flatten();
        alone.chain(together)
    }

    /// `fix`, with up to `depth` further changes for what it breaks.
    fn completed(&self, fix: Fix, target: &str, depth: usize) -> Option<Fix> {
        let (request, exam) = self.attempt(self.request, &fix)?;
        let Some(finding) = self.next_to_meet(&exam, target) else { return Some(fix) };
        let depth = depth.checked_sub(1)?;
        self.changes(&request, &exam, finding).find_map(|next| {
            let option = |edit: &Edit| match edit {
                Edit::Set { option, .. } | Edit::Remove { option } => option.clone(),
                Edit::Line { was, .. } => was.clone(),
            };
            let replaces = fix.edits.iter().all(|edit| next.edits.iter().any(|later| option(later) == option(edit)));
            self.completed(if replaces { next } else { fix.clone().and(next) }, target, depth)
        })
    }

    /// Those that need the fewest further changes come first. Giving up the GPUs or the array is the last resort.
    pub fn fixes_for(&self, finding: &Finding) -> Vec<Fix> {
        self.trials.set(TRIALS);
        let direct = self.changes(self.request, self.exam, finding);
        let surrenders = ["array", gpu_option(self.request)].map(Fix::remove);
        let gives_up = |fix: &Fix| surrenders.contains(fix);
        let (mut last_resorts, direct): (Vec<_>, Vec<_>) = direct.partition(gives_up);
        let is_refusal = self.exam.findings.iter().any(|refusal| std::ptr::eq(refusal, finding));
        last_resorts.extend(smallest(self.request).filter(|_| is_refusal));
        let mut fixes = Vec::new();
        for (ideas, depth) in [(&direct, 0), (&direct, 1), (&direct, FOLLOW_UPS), (&last_resorts, FOLLOW_UPS)] {
            self.trials.set(TRIALS);
            for fix in ideas.iter().filter_map(|fix| self.completed(fix.clone(), finding.rule, depth)).take(OFFERED) {
                fixes.extend((!fixes.contains(&fix)).then_some(fix));
            }
            if !fixes.is_empty() {
                break;
            }
        }
        fixes
    }
}
