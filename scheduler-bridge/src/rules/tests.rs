use super::*;
use crate::units::GpuSeconds;

fn court<'a>(site: &'a Site, standing: &'a Standing, embedded: bool) -> Court<'a> {
    Court { site, standing, embedded, now: 1_800_000_000 }
}

fn script(site: &Site, options: &str) -> Script {
    Script::read(&format!("#!/bin/bash\n#SBATCH {options}\ntrue\n"), site)
}

fn messages(site: &Site, standing: &Standing, options: &str) -> Vec<String> {
    court(site, standing, false)
        .judge(&script(site, options))
        .problems
        .into_iter()
        .map(|problem| problem.message)
        .collect()
}

fn member(projects: &[(&str, i64)]) -> Standing {
    let projects = projects.iter().map(|(name, hours)| {
        (name.to_string(), Some(Funds { left: GpuSeconds::from_hours(*hours), ..Funds::default() }))
    });
    Standing { projects: Some(projects.collect()), ..Standing::default() }
}

#[test]
fn a_refusal_gives_the_limit_the_value_and_the_ways_out() {
    let expected = "Under gpu-default a job may have at most 48 GPU-hours, and this one asks for 1 × 72 h. \
        To mend it, use --qos=gpu-big, or ask for at most 48 h.";
    assert_eq!(messages(&Site::load("lille").unwrap(), &Standing::default(), "--gres=gpu:L40S -t 3-0"), [expected]);
}

#[test]
fn all_problems_are_reported_at_once() {
    let site = Site::load("lille").unwrap();
    let verdict = court(&site, &member(&[("lab", 9)]), true)
        .judge(&script(&site, "--gres=gpu:L40S:3 -c 99 --mem=1.5T -A other --licenses=a"));
    let fields: Vec<_> = verdict.problems.iter().map(|problem| problem.field.as_str()).collect();
    assert_eq!(fields, ["script", "project", "gpus", "cpus", "memory", "gpus", "cpus", "memory", "script"]);
    assert!(
        verdict.problems.iter().all(|problem| problem.line == Some(2) && !problem.fixes.is_empty()),
        "{verdict:#?}"
    );
}

#[test]
fn an_array_holds_for_every_task_at_the_dearest_price() {
    let site = Site::parse(
        "[gpus.a]\nprice = 2.5\n[gpus.b]\n[[nodes]]\nnames = 'n'\ncpus = 8\nmemory = '8G'\ngpus = { a = 2, b = 4 }",
    )
    .unwrap();
    let hold = |options| {
        court(&site, &member(&[("lab", 50)]), true)
            .accept(&script(&site, options))
            .map(|needs| needs.total_hold().hours())
    };
    assert_eq!([hold("-G 2 -a 1-10"), hold("-G 3 -a 1-10"), hold("-G 2 -a 1-11")], [Some(50.0), Some(30.0), None]);
    let refusal = messages(&site, &member(&[("lab", 50), ("rich", 99)]), "-A lab -G 2 -a 1-11").concat();
    assert!(refusal.ends_with("ask for at most 54 min, or use --array=1-10, or use --gpus=1."), "{refusal}");
}

#[test]
fn job_caps_count_what_is_queued_and_a_qos_can_be_restricted() {
    let text = include_str!("../../sites/lille.toml").replace("[qos.gpu-big]", "[qos.gpu-big]\nprojects = ['big']");
    let site = Site::parse(&text).unwrap();
    let busy = Standing { active_jobs: [("gpu-big".into(), 15)].into(), ..member(&[("big", 999)]) };
    assert!(
        messages(&site, &busy, "-G L40S:1 -q gpu-big -a 1-6")[0]
            .contains("20 jobs waiting or running under gpu-big. You have 15")
    );
    assert_eq!(messages(&site, &busy, "-G L40S:1 -q gpu-big -a 1-5"), [""; 0]);
    let small = member(&[("small", 999)]);
    assert!(messages(&site, &small, "-G L40S:1 -q gpu-big")[0].starts_with("Project small may not use"));
    assert!(!messages(&site, &small, "-G L40S:1 -t 49:00:00")[0].contains("gpu-big"));
}

#[test]
fn the_embedded_executor_says_what_it_cannot_honour() {
    let (site, standing) = (
        Site::load("proxima").unwrap(),
        Standing { home: Some(("u".into(), "/home/u".into())), ..Standing::default() },
    );
    let cases = [
        ("--hint=nomultithread", 0, 1),
        ("--container-image=a --container-writable", 1, 0),
        ("-N 2", 1, 0),
        ("-G 6 -w proxima2", 1, 0),
        ("-o /data/x", 1, 0),
        ("-o /home/u/logs/%j --hold --requeue --signal=B:USR1@60 --chdir=work --export=A=1", 0, 0),
    ];
    for (options, problems, warnings) in cases {
        let verdict = |embedded| court(&site, &standing, embedded).judge(&script(&site, options));
        assert_eq!((verdict(false).problems, verdict(false).warnings), (vec![], vec![]), "{options}");
        assert_eq!((verdict(true).problems.len(), verdict(true).warnings.len()), (problems, warnings), "{options}");
    }
}

#[test]
fn a_huge_request_is_refused_without_being_counted_out() {
    let site = Site::load("graham").unwrap();
    let overlapping = format!("-a {}", ["0-100000"; 400].join(","));
    for options in [
        "-a 1-1000000000",
        "-a 0-18446744073709551615",
        &overlapping,
        "-w gra[1-4000000000]",
        "-N 2000000000 -c 2000000000 -G 2000000000 --mem-per-cpu=999999999T",
    ] {
        assert!(!messages(&site, &Standing::default(), options).is_empty(), "{options}");
    }
}

#[test]
fn every_problem_has_a_fix_and_any_offered_fixes_lead_to_an_accepted_job() {
    let mut random = fastrand::Rng::with_seed(9);
    for name in ["lille", "graham", "proxima", "lingen"] {
        let (site, standing) = (Site::load(name).unwrap(), member(&[("lab", 300)]));
        let types: Vec<_> =
            site.gpus.keys().map(|name| format!("{name}:")).chain(["".into(), "h100:".into()]).collect();
        let nodes: Vec<_> = site.nodes.iter().map(|group| &group.names.all[0]).collect();
        for _ in 0..120 {
            let (gpu_type, node, count) =
                (random.choice(&types).unwrap(), random.choice(&nodes).unwrap(), 1 << random.u8(0..5));
            let options = [
                format!("--gres=gpu:{gpu_type}{count}"),
                format!("--{}={gpu_type}{}", random.choice(["gpus", "gpus-per-task"]).unwrap(), random.u8(1..12)),
                format!(
                    "--{}={}",
                    random.choice(["cpus-per-task", "cpus-per-gpu", "ntasks", "ntasks-per-node"]).unwrap(),
                    1 << random.u8(0..9)
                ),
                format!(
                    "--{}={}G",
                    random.choice(["mem", "mem-per-cpu", "mem-per-gpu"]).unwrap(),
                    (1 << random.u8(0..13)) - 1
                ),
                format!("--time={}-0", random.u8(0..20)),
                format!("--nodes={}", random.u8(1..9)),
                format!("--array=1-{}", 1 << random.u8(0..13)),
                format!("-{} {node}", random.choice(['w', 'x']).unwrap()),
                random
                    .choice(["-p gpu64", "-p workq", "-q gpu-big", "-C cascade", "--exclusive", "-A other"])
                    .unwrap()
                    .into(),
            ];
            let chosen =
                options.into_iter().enumerate().filter(|(index, _)| random.u8(0..10) < if *index == 0 { 8 } else { 3 });
            let first = script(&site, &chosen.map(|(_, option)| option).collect::<Vec<_>>().join(" "));
            let (court, mut script) = (court(&site, &standing, random.bool()), first.clone());
            let mut problems = court.judge(&script).problems;
            while !problems.is_empty() {
                let context = format!("{name}:\n{}became\n{}{problems:#?}", first.text(), script.text());
                let fixes: Vec<_> = problems.iter().flat_map(|problem| &problem.fixes).collect();
                assert!(problems.len() > 1 || !fixes.is_empty(), "{context}");
                script = script.edited(&random.choice(fixes).unwrap_or_else(|| panic!("{context}")).edits);
                let left = court.judge(&script).problems;
                assert!(left.len() < problems.len(), "{context}");
                problems = left;
            }
        }
    }
}

#[test]
fn the_cpu_ratio_counts_cpus_however_they_are_asked_for() {
    let site = Site::load("graham").unwrap();
    for options in ["-c 28", "-n 4", "--exclusive", "--mincpus=28", "--cpus-per-gpu=4"] {
        let refusal = messages(&site, &Standing::default(), &format!("--gres=gpu:v100:1 -t 1-0 {options}")).concat();
        assert!(refusal.contains("at most 3 CPUs") && refusal.contains("To mend it"), "{options}: {refusal}");
    }
}
