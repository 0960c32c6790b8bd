//! `gpuport check`, on the recorded verdicts of real sbatch and on the example sites' cases.

use std::io::Write;
use std::process::{Command, Stdio};

use scheduler_bridge::rules::{Court, Standing};
use scheduler_bridge::script::Script;
use scheduler_bridge::site::Site;
use serde_json::Value;

pub const TEST_CLUSTER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sites/test-cluster.toml");

pub fn check(site: &str, script: &str) -> Value {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gpuport"));
    let mut child = command
        .args(["check", "--json", "--site", site, "-"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    // It stops reading a script that is too large.
    let _ = child.stdin.take().unwrap().write_all(script.as_bytes());
    let output = child.wait_with_output().unwrap();
    let verdict: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(i32::from(verdict["accepted"] != true)));
    verdict
}

fn cases(lines: &str) -> impl Iterator<Item = Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap())
}

fn list<'a>(value: &'a Value, key: &str) -> &'a [Value] {
    value[key].as_array().map_or(&[], Vec::as_slice)
}

#[test]
fn scripts_mean_what_they_mean_to_sbatch() {
    for case in cases(include_str!("slurm/sbatch-cases.jsonl")) {
        let (name, verdict) = (case["name"].as_str().unwrap(), check(TEST_CLUSTER, case["script"].as_str().unwrap()));
        let damaged = case["accepted"] == false && (name.starts_with("encoding/") || name.ends_with("before-shebang"));
        let ignored = ["space-after-hash", "after-first-command", "after-assignment", "hash-missing"]
            .iter()
            .any(|end| name.ends_with(end));
        let runs = damaged || (case["accepted"] == true && case["stays_pending"].is_null());
        assert_eq!(verdict["accepted"], runs, "{name}: {verdict}");
        assert_eq!(
            !list(&verdict, "warnings").is_empty(),
            damaged || ignored || case["warning"].is_string(),
            "{name}: {verdict}"
        );
        for problem in list(&verdict, "problems") {
            assert!(problem["line"].is_u64() && !list(problem, "fixes").is_empty(), "{name}: {verdict}");
        }
        if let Some(mut understood) = case["understood"].as_object().cloned() {
            understood.retain(|key, _| !key.contains("_total"));
            assert_eq!(verdict["understood"], Value::Object(understood), "{name}");
        }
    }
}

#[test]
fn the_example_sites_judge_as_their_guides_say() {
    for case in cases(include_str!("sites/cases.jsonl")) {
        let verdict = check(case["site"].as_str().unwrap(), case["script"].as_str().unwrap());
        for key in ["accepted", "gpu_types", "container_image"].into_iter().filter(|key| !case[key].is_null()) {
            assert_eq!(verdict[key], case[key], "{}: {verdict}", case["name"]);
        }
        assert_eq!(!list(&verdict, "warnings").is_empty(), case["warns"] == true, "{}: {verdict}", case["name"]);
        let messages: Vec<_> =
            list(&verdict, "problems").iter().map(|problem| problem["message"].as_str().unwrap()).collect();
        let words: Vec<_> = messages
            .iter()
            .flat_map(|message| message.split([' ', '=', ',']))
            .map(|word| word.trim_end_matches('.'))
            .collect();
        for mention in list(&case, "mentions") {
            assert!(words.contains(&mention.as_str().unwrap()), "{}: {messages:?} lacks {mention}", case["name"]);
        }
    }
}

#[test]
fn what_is_too_large_is_refused_and_what_is_just_small_enough_is_read() {
    let largest = format!("#!/bin/sh\n#SBATCH -t 5\n{}", "#".repeat((1 << 20) - 23));
    assert_eq!(check("lingen", &largest)["understood"]["time_limit_minutes"], 5);
    let cases = [
        (largest + "#", "at most 1 MiB"),
        (" \n".into(), "is empty"),
        ("#SBATCH -a 1-1000000000".into(), "go up to 1000"),
        ("#SBATCH -H\n".repeat(90_000), "500 words"),
    ];
    for (script, cause) in cases {
        crate::support::assert_has(&check("lingen", &script)["problems"].to_string(), cause);
    }
}

/// Holds are worked out from these, so they must be what Slurm really gives.
#[test]
fn a_jobs_totals_are_those_that_slurm_allocated() {
    let site = Site::parse(&Site::text(TEST_CLUSTER).unwrap()).unwrap();
    for case in cases(include_str!("slurm/sbatch-cases.jsonl")).filter(|case| case["understood"]["gpus_total"].is_i64())
    {
        let script = Script::read(case["script"].as_str().unwrap(), &site);
        let needs =
            Court { site: &site, standing: &Standing::default(), embedded: false, now: 0 }.accept(&script).unwrap();
        let [nodes, totals @ ..] = ["nodes_total", "gpus_total", "cpus_total", "memory_total_mb"]
            .map(|key| case["understood"][key].as_i64().unwrap());
        assert_eq!([needs.gpus, needs.cpus, needs.memory.0], totals, "{}", case["name"]);
        // Given a range of nodes, Slurm takes as many as are idle, and we count on the fewest.
        assert_eq!(
            needs.nodes,
            script.request.nodes.filter(|range| range.min < range.max).map_or(nodes, |range| range.min),
            "{}",
            case["name"]
        );
    }
}
