//! Judges a request: a pure function of the site, the request and the user's standing.
//! Every problem is reported at once, with the limit, the value, and fixes that have themselves been judged.

mod constraint;
mod executor;
mod fit;
mod fixes;
mod funding;
mod layout;
mod limits;
mod needs;
mod packing;
mod reach;
mod slurm;
mod standing;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use needs::{Cap, Needs};
pub use standing::{Funds, Raise, Standing};

use crate::problem::{Fix, Plea, Problem};
use crate::request::{GPU_OPTIONS, JobRequest};
use crate::script::Script;
use crate::site::Site;

#[derive(Clone, Copy)]
pub struct Court<'a> {
    pub site: &'a Site,
    pub standing: &'a Standing,
    /// The job is for the embedded executor, which cannot honour all that Slurm can.
    pub embedded: bool,
    /// Unix seconds.
    pub now: i64,
}

#[derive(Debug)]
pub struct Verdict {
    /// As far as they could be worked out.
    pub needs: Needs,
    /// The request is accepted if there are none.
    pub problems: Vec<Problem>,
    pub warnings: Vec<Problem>,
}

/// A rule that the request breaks.
#[derive(Debug)]
struct Finding {
    /// Names the rule, so that it can be told whether a fix has met it.
    rule: &'static str,
    /// The option that is most at fault.
    option: &'static str,
    cause: String,
    /// What might mend it, best first.
    ideas: Vec<Idea>,
    plea: Option<Plea>,
}

#[derive(Clone, Debug)]
enum Idea {
    Try(Fix),
    /// The largest value of this option that meets the rule.
    Lower(&'static str),
}

impl Finding {
    fn new(rule: &'static str, option: &'static str, cause: impl Into<String>) -> Self {
        Self { rule, option, cause: cause.into(), ideas: Vec::new(), plea: None }
    }

    fn or_raise(self, raise: Option<Raise>) -> Self {
        Self { plea: raise.map(Plea::Limit), ..self }
    }

    fn or_try(mut self, fixes: impl IntoIterator<Item = Fix>) -> Self {
        self.ideas.extend(fixes.into_iter().map(Idea::Try));
        self
    }

    fn or_lower(mut self, options: impl IntoIterator<Item = &'static str>) -> Self {
        self.ideas.extend(options.into_iter().map(Idea::Lower));
        self
    }

    fn or_remove(self) -> Self {
        let fix = Fix::remove(self.option);
        self.or_try([fix])
    }

    fn into_problem(self, script: &Script, fixes: Vec<Fix>) -> Problem {
        let field = match self.option {
            "job-name" => "name",
            "account" => "project",
            "time" => "time_limit",
            "cpus-per-task" | "cpus-per-gpu" => "cpus",
            "mem" | "mem-per-cpu" | "mem-per-gpu" => "memory",
            _ if self.rule == "gpu type" => "gpu_type",
            option if GPU_OPTIONS.contains(&option) => "gpus",
            option @ ("partition" | "qos" | "nodes" | "") => option,
            _ => "script",
        };
        let problem = Problem::new(field, self.cause).on_line(script.line_of(self.option)).with_fixes(fixes);
        Problem { plea: self.plea.map(Box::new), ..problem }
    }
}

/// One pass over all rules.
#[derive(Default)]
struct Examination {
    needs: Needs,
    raise: Raise,
    findings: Vec<Finding>,
    warnings: Vec<Finding>,
}

impl<'a> Court<'a> {
    /// For the site's own scheduler.
    pub fn of(site: &'a Site, standing: &'a Standing, now: i64) -> Self {
        Self { site, standing, embedded: !site.is_slurm(), now }
    }

    fn examine(&self, request: &JobRequest) -> Examination {
        let mut exam = Examination::default();
        let funds = funding::account(self, request, &mut exam);
        exam.raise = self.standing.raise(&exam.needs.account);
        let layout = layout::of(self.site, request, &mut exam);
        let reach = reach::of(self.site, request, layout, &mut exam);
        let known = fit::find(self, request, reach, &mut exam);
        limits::check(self, request, &mut exam);
        // The cost of a job that fits on no hardware is no guide to anything.
        funds.filter(|_| known).into_iter().for_each(|funds| funding::check(self, request, funds, &mut exam));
        if self.embedded {
            executor::check(self, request, &mut exam);
        } else if self.site.is_slurm() {
            slurm::check(request, &mut exam);
        }
        exam
    }

    /// Makes each plea for a higher limit ask for all that the job needs raised, so that one request is enough.
    fn join_pleas(&self, exam: &mut Examination) {
        let raises = exam.findings.iter().filter_map(|finding| match &finding.plea {
            Some(Plea::Limit(raise)) => Some(raise),
            _ => None,
        });
        let raise = raises.fold(Raise::default(), Raise::and);
        let joined = self.standing.projects.as_ref().map(|_| Plea::Limit(raise));
        let pleading = exam.findings.iter_mut().filter(|finding| matches!(finding.plea, Some(Plea::Limit(_))));
        pleading.for_each(|finding| finding.plea = joined.clone());
    }

    /// What an accepted job needs. Quicker than [`Self::judge`], since it looks for no fixes.
    pub fn accept(&self, script: &Script) -> Option<Needs> {
        self.accept_and_warn(script).map(|(needs, _)| needs)
    }

    /// Also whether [`Self::judge`] has warnings.
    pub fn accept_and_warn(&self, script: &Script) -> Option<(Needs, bool)> {
        let exam = self.examine(&script.request);
        let warns = !(script.warnings.is_empty() && exam.warnings.is_empty());
        (script.mistakes.is_empty() && exam.findings.is_empty()).then_some((exam.needs, warns))
    }

    pub fn judge(&self, script: &Script) -> Verdict {
        // Too large to read: nothing is known of what it asks.
        if script.text().is_empty() {
            return Verdict { needs: Needs::default(), problems: script.mistakes.clone(), warnings: Vec::new() };
        }
        let mut exam = self.examine(&script.request);
        self.join_pleas(&mut exam);
        let search = fixes::Search::new(self, &script.request, &exam);
        let fixes: Vec<_> =
            exam.findings.iter().chain(&exam.warnings).map(|finding| search.fixes_for(finding)).collect();
        let written = script.warnings.iter().map(|warning| {
            let harmless = warning.fixes.iter().filter(|fix| search.adds_no_problem(fix)).cloned().collect();
            Problem { message: warning.cause.clone(), ..warning.clone() }.with_fixes(harmless)
        });
        let mut warnings: Vec<_> = written.collect();
        let mut problems = script.mistakes.clone();
        let refusals = exam.findings.len();
        for (index, (finding, fixes)) in exam.findings.into_iter().chain(exam.warnings).zip(fixes).enumerate() {
            if index < refusals { &mut problems } else { &mut warnings }.push(finding.into_problem(script, fixes));
        }
        Verdict { needs: exam.needs, problems, warnings }
    }
}

/// The option under which the request asks for GPUs, or would.
pub(crate) fn gpu_option(request: &JobRequest) -> &'static str {
    let asks = |option: &&str| request.gpus.iter().any(|gpus| gpus.option == *option);
    GPU_OPTIONS.into_iter().find(asks).unwrap_or("gres")
}

/// The value of an option that asks for `count` GPUs of a type, and for whatever else its `--gres` did.
pub fn gpu_value(request: &JobRequest, option: &str, gpu_type: Option<&str>, count: i64) -> String {
    let parts = [(option == "gres").then_some("gpu"), gpu_type, Some(&count.to_string())]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(":");
    let others = request.other_gres.iter().filter(|_| option == "gres");
    [&parts].into_iter().chain(others).cloned().collect::<Vec<_>>().join(",")
}

/// Makes every option that asks for GPUs ask for this type, and as many of them as before.
pub fn with_gpu_type(request: &JobRequest, gpu_type: &str) -> Fix {
    let mut counts = BTreeMap::new();
    request.gpus.iter().for_each(|gpus| *counts.entry(gpus.option).or_insert(0) += gpus.count);
    counts.entry(gpu_option(request)).or_insert(1);
    let fixes = counts
        .into_iter()
        .map(|(option, count)| Fix::set(option, gpu_value(request, option, Some(gpu_type), count.max(1))));
    fixes.reduce(Fix::and).unwrap_or_else(|| Fix::remove("gres"))
}
