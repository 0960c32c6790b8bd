//! Whether the job fits on nodes that it can reach, if they were all idle, and how much it would then take.

use super::layout::Layout;
use super::packing::{cards, ceiling};
use super::reach::{Candidate, Reach};
use super::{Court, Examination, Finding, Raise, gpu_option, with_gpu_type};
use crate::problem::{Fix, listed};
use crate::request::JobRequest;
use crate::site::{NodeGroup, Site};
use crate::units::{MebiBytes, Minutes};

/// What else might hold the job: other GPU types and partitions, or fewer conditions.
fn elsewhere(site: &Site, request: &JobRequest) -> Vec<Fix> {
    let types = site.gpus.keys().filter(|_| !request.gpus.is_empty()).map(|name| with_gpu_type(request, name));
    let named = site
        .nodes
        .iter()
        .filter(|group| group.by_name_only && request.gpus.iter().all(|gpus| gpus.gpu_type.is_some()))
        .map(|group| Fix::set("nodelist", &group.names.all[0]));
    let freed = ["nodelist", "constraint", "exclude"].into_iter().filter(|option| request.has(option)).map(Fix::remove);
    freed
        .chain(named)
        .chain(types)
        .chain(site.partitions.keys().map(|name| Fix::set("partition", name)))
        .take(12)
        .collect()
}

pub(super) fn cpu_options(request: &JobRequest) -> [&'static str; 3] {
    let per = if request.has("cpus-per-gpu") { "cpus-per-gpu" } else { "cpus-per-task" };
    let mut options = [per, "ntasks-per-node", "ntasks"];
    options.sort_by_key(|option| !request.has(option));
    options
}

/// Fills in the time limit, and keeps the partitions and GPU types that allow it.
fn time(site: &Site, request: &JobRequest, reach: &mut Reach, exam: &mut Examination) {
    let (raise, general) = (&exam.raise, exam.raise.time(site.limits.max_time));
    let of_partition = |name: &str| site.partitions[name].max_time.map_or(general, |most| raise.time(most));
    let of_group = |group: &NodeGroup| {
        let wanted = |name: &&String| {
            reach.layout.gpus.iter().any(|want| want.gpu_type.as_ref().is_none_or(|wanted| wanted == *name))
        };
        let by_type = group
            .gpus
            .keys()
            .filter(wanted)
            .map(|name| raise.time(site.gpus[name].max_time.unwrap_or(Minutes::UNLIMITED)))
            .max();
        let usable = group.partitions.iter().filter(|name| reach.partitions.contains(&name.as_str()));
        usable.map(|name| of_partition(name)).max().unwrap_or(general).min(by_type.unwrap_or(Minutes::UNLIMITED))
    };
    let limits: Vec<_> = reach.candidates.iter().map(|each| (each.group, of_group(each.group))).collect();
    let most = reach.groups().map(of_group).max().unwrap_or(general);
    let default = reach
        .partitions
        .iter()
        .find_map(|name| site.partitions[*name].default_time)
        .unwrap_or(site.limits.default_time);
    let asked = request.time_limit.unwrap_or(default.min(most));
    // With --time-min, Slurm shortens the job to what is allowed.
    let limit = if request.time_min.is_some_and(|least| least <= most) { asked.min(most) } else { asked };
    exam.needs.time_limit = limit;
    if let Some(least) = request.time_min.filter(|least| request.time_limit.is_some() && *least > asked) {
        let cause = format!("--time-min is {least}, which is longer than the time limit of {asked}.");
        exam.findings.push(Finding::new("time-min", "time-min", cause).or_remove());
    }
    if limit <= most {
        reach.partitions.retain(|name| of_partition(name) >= limit);
        reach.candidates.retain(|each| {
            each.named > 0 || limits.iter().any(|(group, most)| std::ptr::eq(*group, each.group) && *most >= limit)
        });
        return;
    }
    let typed = reach
        .layout
        .gpus
        .iter()
        .filter_map(|want| want.gpu_type.as_ref())
        .find(|name| site.gpus.get(*name).is_some_and(|gpu| gpu.max_time == Some(most)));
    let whose = match typed {
        Some(name) => format!("A job on {name} cards"),
        None if reach.partitions.iter().any(|name| site.partitions[*name].max_time.is_some()) => {
            format!("A job in {}", listed(&reach.partitions, "or"))
        }
        None => "A job".into(),
    };
    let cause = format!("{whose} may run for {most} at most, and this one asks for {limit}.");
    let raise = Some(Raise { time_minutes: Some(limit), ..Raise::default() });
    exam.findings
        .push(Finding::new("time", "time", cause).or_raise(raise).or_lower(["time"]).or_try(elsewhere(site, request)));
}

/// Keeps the nodes that are large enough. Returns whether there are any.
fn size(site: &Site, request: &JobRequest, reach: &mut Reach, exam: &mut Examination) -> bool {
    let (layout, before) = (reach.layout.clone(), exam.findings.len());
    let (gpus_at, cpus_at) = (gpu_option(request), cpu_options(request));
    let mut gpus = 0;
    for want in &layout.gpus {
        let (asked, most) =
            (layout.gpus_a_node(want), reach.groups().map(|group| cards(group, want)).max().unwrap_or(0));
        gpus += asked.min(most);
        if most > 0 && !reach.narrow(|group| cards(group, want) >= asked) && exam.findings.len() == before {
            let kind = want.gpu_type.as_ref().map_or("GPUs".into(), |name| format!("{name} cards"));
            let cause = format!("A node has at most {most} {kind}, and this job asks for {asked} on one.");
            exam.findings.push(
                Finding::new("GPUs a node", gpus_at, cause)
                    .or_lower([gpus_at, cpus_at[1], cpus_at[2]])
                    .or_try(elsewhere(site, request)),
            );
        }
    }
    let asked = layout.cpus_for(layout.tasks_a_node(), gpus.max(1)).max(request.count("mincpus").unwrap_or(0));
    let most = reach.groups().map(|group| i64::from(group.cpus)).max().unwrap_or(0);
    if !reach.narrow(|group| i64::from(group.cpus) >= asked) {
        let cause = format!("A node that suits this job has at most {most} CPUs, and it asks for {asked} on one.");
        exam.findings.push(
            Finding::new("CPUs a node", cpus_at[0], cause)
                .or_lower(cpus_at)
                .or_lower(["mincpus"])
                .or_try(elsewhere(site, request)),
        );
    }
    // A job that has a node to itself has all of its CPUs, and asks for memory for each.
    let cpus = if layout.exclusive && request.memory.is_some() {
        reach.groups().map(|group| group.cpus.into()).min().unwrap_or(0)
    } else {
        asked.min(most)
    };
    let (memory, option) = (layout.memory_for(1, cpus, gpus), request.memory.map_or("mem", |memory| memory.option()));
    let most = reach.groups().map(|group| group.memory).max().unwrap_or_default();
    if !reach.narrow(|group| group.memory >= memory) {
        let source = if request.memory.is_none() { ", by the default for each CPU" } else { "" };
        let cause =
            format!("A node that suits this job has at most {most} of memory, and it asks for {memory}{source}.");
        exam.findings
            .push(Finding::new("memory a node", option, cause).or_lower([option]).or_try(elsewhere(site, request)));
    }
    exam.findings.len() == before
}

fn cpu_ratio(site: &Site, request: &JobRequest, reach: &mut Reach, exam: &mut Examination) {
    let Some(chosen) =
        reach.layout.choose(&reach.candidates).filter(|_| exam.needs.time_limit >= site.limits.test_below)
    else {
        return;
    };
    let [nodes, _, gpus, cpus] = reach.layout.totals(chosen.iter().map(|(_, count)| count).sum());
    let whole =
        chosen.iter().filter(|_| reach.layout.exclusive).map(|(group, count)| i64::from(group.cpus) * count).sum();
    let cpus = cpus.max(request.count("mincpus").unwrap_or(0) * nodes).max(whole);
    let most = |group: &NodeGroup| {
        group.max_cpus_per_gpu.filter(|_| gpus > 0).map(|ratio| (ratio * gpus as f64 / nodes as f64) as i64 * nodes)
    };
    let allowed = reach.groups().filter_map(most).max().unwrap_or(0);
    if !reach.narrow(|group| most(group).is_none_or(|most| cpus <= most)) {
        let tests = Some(site.limits.test_below)
            .filter(|below| below.0 > 0)
            .map(|below| format!(", unless it is a test of under {below}"))
            .unwrap_or_default();
        let cause = format!(
            "With {gpus} of these GPUs a job may have at most {allowed} CPUs{tests}, and this one asks for {cpus}."
        );
        exam.findings.push(
            Finding::new("CPU ratio", cpu_options(request)[0], cause)
                .or_lower(cpu_options(request))
                .or_lower(["mincpus"])
                .or_try([Fix::remove("exclusive")])
                .or_try(elsewhere(site, request)),
        );
    }
}

/// Fills in `exam.needs`. Returns whether those are what the job would really get.
pub fn find(court: &Court, request: &JobRequest, mut reach: Reach, exam: &mut Examination) -> bool {
    let site = court.site;
    time(site, request, &mut reach, exam);
    let large_enough = !reach.candidates.is_empty() && size(site, request, &mut reach, exam) && reach.sound;
    if large_enough {
        cpu_ratio(site, request, &mut reach, exam);
    }
    let layout = &reach.layout;
    let chosen = layout.choose(&reach.candidates).filter(|_| large_enough);
    let [nodes, tasks, gpus, mut cpus] =
        layout.totals(chosen.as_ref().map_or(layout.min_nodes, |chosen| chosen.iter().map(|each| each.1).sum()));
    if chosen.is_none() && large_enough {
        let (have, asked) = (reach.candidates.iter().map(|each| each.count).sum::<i64>(), layout.min_nodes);
        let (option, cause) = match have.min(layout.max_nodes) {
            _ if have < asked => {
                ("nodes", format!("Only {have} of the nodes can take this job, and it asks for {asked} of them."))
            }
            usable => (
                if layout.gpus.iter().any(|want| want.per_job > 0) { gpu_option(request) } else { "ntasks" },
                format!(
                    "The nodes that this job can have ({usable}) are too few for its tasks ({tasks}), CPUs \
                        ({cpus}) and GPUs ({gpus})."
                ),
            ),
        };
        let freed =
            ["nodes", "ntasks-per-node", "ntasks"].into_iter().filter(|option| request.has(option)).map(Fix::remove);
        let lower = [option, "ntasks", "ntasks-per-node", "cpus-per-task", gpu_option(request), "nodes"];
        exam.findings
            .push(Finding::new("total", option, cause).or_lower(lower).or_try(freed).or_try(elsewhere(site, request)));
    }
    let whole =
        |of: fn(&NodeGroup) -> i64| chosen.iter().flatten().map(|(group, count)| of(group) * count).sum::<i64>();
    cpus = cpus.max(request.count("mincpus").unwrap_or(0)).max(if layout.exclusive {
        whole(|group| group.cpus.into())
    } else {
        0
    });
    let memory = Some(layout.memory_for(nodes, cpus, gpus))
        .filter(|memory| memory.0 > 0)
        .unwrap_or(MebiBytes(whole(|group| group.memory.0)));
    let memory = if layout.exclusive && chosen.is_some() {
        memory.min(MebiBytes(whole(|group| group.memory.0)))
    } else {
        memory
    };

    // A job that one node can hold is given one, so only nodes that can do it alone could run it.
    let alone = |each: &&Candidate| {
        let fits = Layout { max_nodes: 1, ..layout.clone() }.choose(&[**each]).is_some()
            && (layout.named.is_empty() || each.named > 0);
        chosen.is_none() || nodes > 1 || (fits && i64::from(each.group.cpus) >= cpus && each.group.memory >= memory)
    };
    let groups: Vec<_> = reach.candidates.iter().filter(alone).map(|each| each.group).collect();
    let types = |least: i64| {
        let wanted =
            |name: &String| layout.gpus.iter().any(|want| want.gpu_type.as_ref().is_none_or(|wanted| wanted == name));
        let lasts = |name: &String| {
            chosen.is_none()
                || site.gpus[name].max_time.is_none_or(|most| exam.raise.time(most) >= exam.needs.time_limit)
        };
        let found = groups
            .iter()
            .flat_map(|group| &group.gpus)
            .filter(|(name, count)| wanted(name) && lasts(name) && i64::from(**count) >= least);
        found.map(|(name, _)| (name.clone(), site.gpus[name].price)).collect::<std::collections::BTreeMap<_, _>>()
    };
    let of_one_type = types(if layout.gpus.len() == 1 { ceiling(gpus, nodes) } else { i64::MAX });
    if of_one_type.is_empty() && gpus > 0 && chosen.is_some() && court.embedded && nodes == 1 {
        let finding = Finding::new(
            "mixed types",
            gpu_option(request),
            "The embedded executor gives a job cards of one type only.",
        );
        exam.findings.push(finding.or_lower([gpu_option(request)]).or_try(elsewhere(site, request)));
    }
    let gpu_types = if of_one_type.is_empty() || nodes > 1 { types(1) } else { of_one_type };
    let needs = &mut exam.needs;
    (needs.nodes, needs.tasks, needs.gpus, needs.cpus, needs.memory, needs.gpu_types) =
        (nodes, tasks, gpus, cpus, memory, gpu_types);
    needs.cpus_per_task = if layout.cpus_per_gpu.is_some() { cpus / tasks } else { layout.cpus_per_task };
    needs.allowed = if layout.named.is_empty() {
        groups.iter().map(|group| group.names.pattern.clone()).collect()
    } else {
        layout.named.clone()
    }
    .join(",");
    needs.partitions = reach
        .partitions
        .iter()
        .map(|name| name.to_string())
        .filter(|name| groups.iter().any(|group| group.partitions.contains(name)))
        .collect();
    chosen.is_some()
}
