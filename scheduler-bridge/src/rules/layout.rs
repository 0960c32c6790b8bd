//! Works out the shape of a job from its options, and finds the combinations that sbatch refuses.

use super::{Examination, Finding, gpu_option, gpu_value, with_gpu_type};
use crate::problem::Fix;
use crate::request::{JobRequest, Memory, Per};
use crate::site::{Names, Site, hostlist};

/// The GPUs of one type, or of any. A count of zero was not given.
#[derive(Clone, Debug, Default)]
pub struct Want {
    pub gpu_type: Option<String>,
    pub per_job: i64,
    pub per_node: i64,
    pub per_task: i64,
}

#[derive(Clone, Debug)]
pub struct Layout {
    pub min_nodes: i64,
    pub max_nodes: i64,
    /// One a node, if not given.
    pub tasks: Option<i64>,
    pub tasks_per_node: Option<i64>,
    pub cpus_per_task: i64,
    pub cpus_per_gpu: Option<i64>,
    pub memory: Memory,
    pub gpus: Vec<Want>,
    /// From `--nodelist`, sorted.
    pub named: Vec<String>,
    pub exclusive: bool,
}

fn wants(request: &JobRequest) -> Vec<Want> {
    let mut wants: Vec<Want> = Vec::new();
    // Where both are given, Slurm goes by --gres and not by --gpus-per-node.
    let mut given: Vec<_> = request.gpus.iter().filter(|gpus| gpus.count > 0).collect();
    given.sort_by_key(|gpus| (gpus.gpu_type.is_none(), gpus.option == "gres"));
    for gpus in given {
        let index = wants.iter().position(|want| want.gpu_type == gpus.gpu_type).unwrap_or(wants.len());
        wants.resize(wants.len().max(index + 1), Want { gpu_type: gpus.gpu_type.clone(), ..Want::default() });
        match gpus.per {
            Per::Job => wants[index].per_job = gpus.count,
            Per::Task => wants[index].per_task = gpus.count,
            Per::Socket => wants[index].per_node = gpus.count * request.count("sockets-per-node").unwrap_or(1),
            _ => wants[index].per_node = gpus.count,
        }
    }
    wants
}

/// Options that exclude each other. Removing any one may settle it.
fn clash(request: &JobRequest, rule: &'static str, options: &[&'static str], cause: &str) -> Finding {
    let given: Vec<_> = options.iter().copied().filter(|option| request.has(option)).collect();
    Finding::new(rule, given.first().copied().unwrap_or(""), cause).or_try(given.into_iter().map(Fix::remove))
}

fn exclusions(request: &JobRequest, has_gpus: bool, too_few_tasks: bool, exam: &mut Examination) {
    let has = |option| request.has(option);
    let memory = ["mem-per-gpu", "mem-per-cpu", "mem"];
    let per_gpu = ["ntasks-per-gpu", "gpus-per-task", "gpus-per-socket", "ntasks-per-node"];
    let rules: [(bool, &str, &[&str], &str); 5] = [
        (
            memory.into_iter().filter(|option| has(option)).count() > 1,
            "memory twice",
            &memory,
            "Only one of --mem, --mem-per-cpu and --mem-per-gpu may be given.",
        ),
        (
            has("cpus-per-gpu") && has("cpus-per-task"),
            "CPUs twice",
            &["cpus-per-task", "cpus-per-gpu"],
            "Only one of --cpus-per-task and --cpus-per-gpu may be given.",
        ),
        (
            has(per_gpu[0]) && per_gpu[1..].iter().any(|option| has(option)),
            "tasks twice",
            &per_gpu,
            "--ntasks-per-gpu cannot go with --gpus-per-task, --gpus-per-socket or --ntasks-per-node.",
        ),
        (
            has("gpus-per-socket") && !has("sockets-per-node"),
            "sockets",
            &["gpus-per-socket"],
            "--gpus-per-socket needs --sockets-per-node.",
        ),
        (
            has("quiet") && has("verbose"),
            "loudness",
            &["verbose", "quiet"],
            "Only one of --quiet and --verbose may be given.",
        ),
    ];
    exam.findings.extend(
        rules.into_iter().filter(|rule| rule.0).map(|(_, rule, options, cause)| clash(request, rule, options, cause)),
    );
    if let Some(option) =
        ["mem-per-gpu", "ntasks-per-gpu", "cpus-per-gpu"].into_iter().find(|option| has(option) && !has_gpus)
    {
        let finding = Finding::new("per GPU", option, format!("--{option} is given, but the job asks for no GPU."));
        let harmless = option == "cpus-per-gpu" || (option == "ntasks-per-gpu" && too_few_tasks);
        let list = if harmless { &mut exam.warnings } else { &mut exam.findings };
        list.push(finding.or_try([Fix::set("gres", gpu_value(request, "gres", None, 1))]).or_remove());
    }
}

impl Layout {
    /// Derives what the GPU counts imply. The error names the counts that disagree.
    fn settle(&mut self, want: &mut Want) -> Result<(), String> {
        let share = |whole: i64, part: i64, names: &str| match whole % part {
            0 => Ok(whole / part),
            _ => Err(format!("The {whole} GPUs {names} {part}.")),
        };
        if want.per_job > 0 && want.per_node > 0 {
            let nodes =
                share(want.per_job, want.per_node, "of --gpus are not a multiple of the count per node, which is")?;
            if !(self.min_nodes..=self.max_nodes).contains(&nodes) {
                return Err(format!(
                    "{} GPUs at {} a node take {nodes} nodes, which --nodes or --ntasks rules out.",
                    want.per_job, want.per_node
                ));
            }
            (self.min_nodes, self.max_nodes) = (nodes, nodes);
        }
        if want.per_task > 0 {
            let implied = (want.per_job > 0).then(|| {
                share(want.per_job, want.per_task, "of --gpus are not a multiple of --gpus-per-task, which is")
            });
            match (implied.transpose()?, self.tasks) {
                (Some(implied), Some(tasks)) if implied != tasks => {
                    return Err(format!("--gpus and --gpus-per-task make {implied} tasks, but the job has {tasks}."));
                }
                (None, None) => {
                    return Err("--gpus-per-task needs --ntasks or --gpus, to say how many tasks there are.".into());
                }
                (implied, tasks) => self.tasks = implied.or(tasks),
            }
            if let Some((each, tasks)) = self.tasks_per_node.zip(self.tasks).filter(|(each, tasks)| each > tasks) {
                return Err(format!("--ntasks-per-node={each} needs GPUs for {each} tasks, but the job has {tasks}."));
            }
            want.per_job = self.tasks.unwrap_or(1).saturating_mul(want.per_task);
            if want.per_node > 0 {
                let implied = share(
                    want.per_node,
                    want.per_task,
                    "of each node are not a multiple of --gpus-per-task, which is",
                )?;
                if self.tasks_per_node.replace(implied).is_some_and(|given| given != implied) {
                    return Err(format!(
                        "The GPUs per node and per task make {implied} tasks a node, which \
                            --ntasks-per-node contradicts."
                    ));
                }
            }
        }
        if want.per_job > 0 && want.per_job < self.min_nodes {
            return Err(format!(
                "Each of {} nodes needs a GPU, and the job has only {}.",
                self.min_nodes, want.per_job
            ));
        }
        self.max_nodes = if want.per_job > 0 { self.max_nodes.min(want.per_job) } else { self.max_nodes };
        Ok(())
    }
}

pub fn of(site: &Site, request: &JobRequest, exam: &mut Examination) -> Layout {
    let list = request.text("nodelist").unwrap_or_default();
    let mut named = hostlist::expand(
        list,
        site.nodes.iter().map(|group| group.names.all.len()).sum::<usize>().clamp(100, Names::MOST),
    )
    .unwrap_or_else(|| vec![list.into()]);
    named.sort();
    named.dedup();
    let (mut tasks, tasks_per_node) = (request.count("ntasks"), request.count("ntasks-per-node"));
    let (min_nodes, max_nodes) = request.nodes.map_or((1, i64::MAX), |nodes| (nodes.min, nodes.max));
    let min_nodes = min_nodes.max(named.len() as i64);
    if min_nodes > max_nodes {
        let cause = format!("--nodelist names {min_nodes} nodes, but --nodes allows {max_nodes}.");
        exam.findings.push(
            Finding::new("node counts", "nodes", cause).or_try([Fix::set("nodes", min_nodes), Fix::remove("nodelist")]),
        );
    }
    let fixed = request.nodes.is_none() || min_nodes == max_nodes;
    tasks = tasks.or(tasks_per_node.filter(|_| fixed).map(|each| each * min_nodes));
    // On a given number of nodes, the options about sockets, cores and threads imply a task for each.
    let topology = ["sockets-per-node", "cores-per-socket", "threads-per-core", "hint"];
    if fixed && (request.nodes.is_some() || !named.is_empty()) && topology.iter().any(|option| request.has(option)) {
        tasks = tasks
            .or(Some(topology.iter().filter_map(|option| request.count(option)).fold(min_nodes, i64::saturating_mul)));
    }
    if let Some(tasks) = tasks.filter(|tasks| *tasks < min_nodes) {
        let cause = format!("{tasks} tasks cannot use {min_nodes} nodes, so the job gets {tasks}.");
        exam.warnings.push(
            Finding::new("idle nodes", "nodes", cause)
                .or_try([Fix::set("nodes", tasks), Fix::set("ntasks", min_nodes)]),
        );
        named.truncate(tasks as usize);
    }
    let most = tasks.unwrap_or(i64::MAX);
    let mut layout = Layout {
        min_nodes: min_nodes.min(most),
        max_nodes: max_nodes.max(min_nodes).min(most),
        tasks,
        tasks_per_node,
        cpus_per_task: request.count("cpus-per-task").unwrap_or(1),
        cpus_per_gpu: request.count("cpus-per-gpu"),
        memory: request.memory.unwrap_or(Memory { mb: site.limits.memory_per_cpu, per: Per::Cpu }),
        gpus: Vec::new(),
        named,
        exclusive: request.is_exclusive(),
    };
    let mut wants = wants(request);
    let counted = fixed && request.nodes.is_some();
    let one_task_a_node = counted && !request.has("cpus-per-task") && wants.iter().any(|want| want.per_task > 0);
    layout.tasks = layout.tasks.or(one_task_a_node.then_some(min_nodes));
    let (mut outcome, mut too_few_tasks) = (Ok(()), false);
    if let Some(each) = request.count("ntasks-per-gpu") {
        let given = layout.tasks.or(counted.then_some(min_nodes * each));
        if wants.is_empty() {
            // Too few tasks for one GPU make a job without GPUs, which sbatch takes unless it sizes by the GPU.
            let sized_by_gpu = request.has("cpus-per-gpu") || request.has("mem-per-gpu");
            too_few_tasks = !sized_by_gpu && given.is_some_and(|tasks| tasks < each);
            let given = given.filter(|_| !too_few_tasks);
            wants.extend(given.map(|tasks| Want { per_job: tasks / each, ..Want::default() }));
            outcome = given.filter(|tasks| tasks % each != 0).map_or(Ok(()), |tasks| {
                Err(format!("{tasks} tasks are not a multiple of --ntasks-per-gpu, which is {each}."))
            });
        }
        let gpus: i64 =
            wants.iter().map(|want| want.per_job.max(want.per_node.saturating_mul(min_nodes)).min(1 << 31)).sum();
        if let Some(tasks) =
            request.count("ntasks").filter(|tasks| gpus > 0 && *tasks > gpus.saturating_mul(each) && outcome.is_ok())
        {
            outcome = Err(format!("{gpus} GPUs with --ntasks-per-gpu={each} have no room for {tasks} tasks."));
        }
        if gpus.saturating_mul(each) % min_nodes != 0 {
            outcome = Err(format!("With --ntasks-per-gpu, {gpus} GPUs must divide evenly over the {min_nodes} nodes."));
        }
        layout.tasks = Some(gpus.saturating_mul(each)).filter(|tasks| *tasks > 0).or(layout.tasks);
    }
    exclusions(request, !wants.is_empty(), too_few_tasks, exam);
    if let Some(name) = wants
        .first()
        .and_then(|want| want.gpu_type.clone())
        .filter(|_| wants.iter().any(|want| want.gpu_type.is_none()))
    {
        let cause = "GPUs are asked for both with and without a type.";
        let removals = request.gpus.iter().filter(|gpus| gpus.gpu_type.is_none()).map(|gpus| Fix::remove(gpus.option));
        exam.findings.push(
            Finding::new("typed and not", gpu_option(request), cause)
                .or_try([with_gpu_type(request, &name)])
                .or_try(removals),
        );
        wants.retain(|want| want.gpu_type.is_some());
    }
    if let Err(cause) = outcome.and_then(|()| wants.iter_mut().try_for_each(|want| layout.settle(want))) {
        let options = [
            gpu_option(request),
            "gpus",
            "gpus-per-task",
            "gpus-per-node",
            "ntasks-per-gpu",
            "ntasks-per-node",
            "ntasks",
            "nodes",
        ];
        let needs_tasks =
            (!request.has("ntasks") && request.has("gpus-per-task")).then(|| Fix::set("ntasks", min_nodes));
        let removals = options.into_iter().skip(1).filter(|option| request.has(option)).map(Fix::remove);
        exam.findings.push(Finding::new("GPU counts", options[0], cause).or_try(needs_tasks).or_try(removals));
    }
    // With --overcommit, a node's tasks share the CPUs of one.
    if request.has("overcommit") {
        (layout.tasks, layout.tasks_per_node) = (None, None);
    }
    Layout { gpus: wants, ..layout }
}
