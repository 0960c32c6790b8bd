//! The limits that do not come from hardware: QoS, job counts, and the rest.

use super::fit::cpu_options;
use super::{Court, Examination, Finding, Raise, gpu_option};
use crate::problem::{Fix, brief, by_likeness, listed};
use crate::request::JobRequest;
use crate::site::Qos;
use crate::units::GpuSeconds;

const MAX_NAME_CHARS: usize = 200;
/// These ask for things that a site file does not describe.
const UNKNOWABLE: [&str; 9] = [
    "bb",
    "cluster",
    "clusters",
    "cores-per-socket",
    "licenses",
    "reservation",
    "sockets-per-node",
    "threads-per-core",
    "tmp",
];

fn qos<'a>(court: &Court<'a>, request: &JobRequest, exam: &mut Examination) -> Option<(&'a str, &'a Qos)> {
    let (all, account) = (&court.site.qos, &exam.needs.account);
    let open = |name: &String, qos: &Qos| {
        court.standing.projects.is_none() || qos.admits(account) || exam.raise.qos.contains(name)
    };
    let asked = request.text("qos").or_else(|| Some(all.iter().find(|(_, qos)| qos.default)?.0))?;
    let usable = all.iter().filter(|(name, qos)| open(name, qos)).map(|(name, _)| name.as_str());
    let found = all.iter().find(|(name, _)| name.eq_ignore_ascii_case(asked));
    let cause = match found {
        Some((name, qos)) if open(name, qos) => return Some((name, qos)),
        Some((name, _)) => format!("Project {account} may not use the QoS {name}."),
        None if all.is_empty() => format!("There is no QoS “{}”. This site has none.", brief(asked)),
        None => format!("There is no QoS “{}”. You can use {} here.", brief(asked), listed(usable.clone(), "and")),
    };
    let raise = found.map(|(name, _)| Raise { qos: vec![name.clone()], ..Raise::default() });
    let others = by_likeness(asked, usable).into_iter().map(|(_, name)| Fix::set("qos", name));
    exam.findings.push(Finding::new("QoS name", "qos", cause).or_try(others).or_remove().or_raise(raise));
    None
}

fn raised(limit: u32, to: Option<u32>) -> u32 {
    limit.max(to.unwrap_or(0))
}

fn per_job(court: &Court, request: &JobRequest, (name, qos): (&str, &Qos), exam: &mut Examination) {
    let (needs, raise) = (&exam.needs, &exam.raise);
    let (gpus_at, memory_at) = (gpu_option(request), request.memory.map_or("mem", |memory| memory.option()));
    let over = |asked: i64, most: Option<u32>| most.filter(|most| asked > i64::from(*most));
    let gpu_seconds = GpuSeconds(needs.time_limit.seconds().saturating_mul(needs.gpus));
    let most_gpus =
        qos.max_gpus.into_iter().chain(qos.running_gpus_per_user).min().map(|most| raised(most, raise.gpus));
    let waived = raise.time_minutes.is_some_and(|most| needs.time_limit <= most);
    let broken = [
        over(needs.gpus, most_gpus).map(|most| {
            (
                "QoS GPUs",
                vec!["nodes", gpus_at, "ntasks", "ntasks-per-node"],
                format!("{most} GPU{}", if most == 1 { "" } else { "s" }),
                needs.gpus.to_string(),
            )
        }),
        over(needs.cpus, qos.max_cpus).map(|most| {
            (
                "QoS CPUs",
                [&cpu_options(request)[..], &["nodes", gpus_at]].concat(),
                format!("{most} CPUs"),
                needs.cpus.to_string(),
            )
        }),
        qos.max_memory
            .filter(|most| needs.memory > *most)
            .map(|most| ("QoS memory", vec![memory_at], format!("{most} of memory"), needs.memory.to_string())),
        qos.max_time
            .map(|most| raise.time(most))
            .filter(|most| needs.time_limit > *most)
            .map(|most| ("QoS time", vec!["time"], most.to_string(), needs.time_limit.to_string())),
        qos.max_gpu_hours.filter(|most| gpu_seconds > GpuSeconds::from_hours((*most).into()) && !waived).map(|most| {
            (
                "QoS GPU-hours",
                vec!["time", gpus_at],
                format!("{most} GPU-hours"),
                format!("{} × {}", needs.gpus, needs.time_limit.in_hours()),
            )
        }),
    ];
    for (rule, options, limit, asked) in broken.into_iter().flatten() {
        let cause = format!("Under {name} a job may have at most {limit}, and this one asks for {asked}.");
        let others = court.site.qos.keys().filter(|other| *other != name).map(|other| Fix::set("qos", other));
        let raise = match rule {
            "QoS GPUs" => u32::try_from(needs.gpus).ok().map(|gpus| Raise { gpus: Some(gpus), ..Raise::default() }),
            "QoS time" | "QoS GPU-hours" => Some(Raise { time_minutes: Some(needs.time_limit), ..Raise::default() }),
            _ => None,
        };
        let shared = request.has("exclusive").then(|| Fix::remove("exclusive"));
        exam.findings.push(
            Finding::new(rule, if rule == "QoS GPUs" { gpus_at } else { options[0] }, cause)
                .or_try(others)
                .or_lower(options)
                .or_try(shared)
                .or_raise(raise),
        );
    }
}

fn counts(court: &Court, request: &JobRequest, qos: Option<(&str, &Qos)>, exam: &mut Examination) {
    let (limits, active) = (&court.site.limits, &court.standing.active_jobs);
    if let Some(array) = request.array.as_ref().filter(|array| array.highest() > limits.max_array_index.into()) {
        let cause = format!(
            "An array's indexes may go up to {} here, and this one has {}.",
            limits.max_array_index,
            array.highest()
        );
        exam.findings.push(Finding::new("array index", "array", cause).or_lower(["array"]).or_remove());
    }
    let in_qos = qos.and_then(|(name, qos)| {
        Some((qos.jobs_per_user?, active.get(name).copied().unwrap_or(0), format!(" under {name}")))
    });
    let caps = [(limits.jobs_per_user, active.values().sum(), String::new())].into_iter().chain(in_qos);
    let mut caps = caps.map(|(most, have, scope)| (raised(most, exam.raise.jobs), have, scope));
    if let Some((most, have, scope)) =
        caps.find(|(most, have, _)| exam.needs.copies.saturating_add((*have).into()) > (*most).into())
    {
        let asked = if request.array.is_some() {
            format!("this array would add {}, since each task counts", exam.needs.copies)
        } else {
            "this would be one more".into()
        };
        let room = if have >= most { " Wait for some to end, or cancel some." } else { "" };
        let cause =
            format!("A user may have {most} jobs waiting or running{scope}. You have {have}, and {asked}.{room}");
        let finding =
            Finding::new("job count", if request.array.is_some() { "array" } else { "" }, cause).or_lower(["array"]);
        let jobs = u32::try_from(exam.needs.copies.saturating_add(have.into())).ok();
        let finding = finding.or_raise(Some(Raise { jobs, ..Raise::default() }));
        exam.findings.push(finding.or_try(court.site.qos.keys().map(|other| Fix::set("qos", other))));
    }
}

pub fn check(court: &Court, request: &JobRequest, exam: &mut Examination) {
    let limits = &court.site.limits;
    let listable = |array: &&crate::request::Array| array.highest() <= limits.max_array_index.into();
    exam.needs.copies = request.array.as_ref().filter(listable).map_or(1, |array| array.count());
    exam.needs.indexes = request.array.as_ref().map_or((0, 0), |array| (array.lowest(), array.highest()));
    let qos = qos(court, request, exam);
    (exam.needs.qos, exam.needs.running_gpus_per_user) = (
        qos.map(|(name, _)| name.into()),
        qos.and_then(|(_, qos)| Some(raised(qos.running_gpus_per_user?, exam.raise.gpus))),
    );
    qos.into_iter().for_each(|qos| per_job(court, request, qos, exam));
    counts(court, request, qos, exam);

    if request.text("job-name").is_some_and(|name| name.chars().count() > MAX_NAME_CHARS) {
        exam.findings.push(
            Finding::new("name", "job-name", format!("A job's name may have at most {MAX_NAME_CHARS} characters."))
                .or_remove(),
        );
    }
    if let Some((_, why)) =
        court.standing.hopeless_dependency.as_ref().filter(|(written, _)| request.text("dependency") == Some(written))
    {
        exam.findings.push(Finding::new("dependency", "dependency", why).or_remove());
    }
    let start = request.begin.map_or(court.now, |begin| begin.at(court.now, court.site.zone()).max(court.now));
    let shortest = request.time_min.or(request.time_limit).unwrap_or_default().seconds();
    let deadline = request.text("deadline").and_then(|text| text.parse::<crate::request::Moment>().ok());
    if deadline.is_some_and(|deadline| deadline.at(court.now, court.site.zone()) < start.saturating_add(shortest)) {
        exam.findings
            .push(Finding::new("deadline", "deadline", "The job could not end before its deadline.").or_remove());
    }
    if exam.needs.time_limit < limits.warn_below {
        let cause = format!(
            "A job of under {} costs the scheduler more than it gains. Gather short runs into one job.",
            limits.warn_below
        );
        exam.warnings.push(Finding::new("short", "time", cause).or_try([Fix::set("time", limits.warn_below.slurm())]));
    }
    let bare = request.memory.and_then(|memory| {
        Some((memory.option(), request.count(memory.option()).filter(|size| (1..100).contains(size))?))
    });
    if let Some((option, size)) = bare {
        let finding =
            Finding::new("bare memory", option, format!("Without a unit, --{option}={size} means {size} megabytes."));
        exam.warnings.push(finding.or_try(["G", "M"].map(|unit| Fix::set(option, format!("{size}{unit}")))));
    }
    for option in UNKNOWABLE.into_iter().filter(|option| request.has(option) && !court.embedded) {
        exam.warnings.push(Finding::new(
            option,
            option,
            format!("A site file cannot tell whether --{option} can be met, so Slurm may still refuse it."),
        ));
    }
}
