//! `gpuport check`: judges a script with no server, for a user with nothing queued and any account.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use scheduler_bridge::embedded::{self, Machine};
use scheduler_bridge::problem::Problem;
use scheduler_bridge::rules::{Court, Standing, Verdict};
use scheduler_bridge::script::Script;
use serde_json::json;

use crate::clock;

#[derive(clap::Args)]
pub struct Options {
    /// A site file, or lille, graham, proxima or lingen [default: this machine as it is found]
    #[arg(long, value_name = "NAME|FILE")]
    site: Option<String>,
    /// Print the verdict, and how the script was understood, as JSON
    #[arg(long)]
    json: bool,
    /// The batch script, or - for standard input
    script: PathBuf,
}

pub fn run(Options { site, json, script: path }: Options) -> Result<ExitCode> {
    let (mut site, _) = super::load_site(site.as_deref())?;
    if site.nodes.is_empty() {
        site = Machine::new(site, embedded::detect()?)?.site;
    }
    let bytes = client::read_script(&path)?;
    let (script, now) = (Script::read(&String::from_utf8_lossy(&bytes), &site), clock::now());
    let Verdict { needs, mut problems, warnings } =
        Court { site: &site, standing: &Standing::default(), embedded: false, now }.judge(&script);
    if bytes.trim_ascii().is_empty() {
        problems = vec![Problem::new("script", "The script is empty.")];
    }
    let accepted = problems.is_empty();
    let gpu_types: Vec<_> = needs.gpu_types.keys().map(String::as_str).filter(|_| accepted).collect();
    if json {
        let (understood, image) = (script.request.understood(now, site.zone()), script.request.text("container-image"));
        let verdict = json!({
            "accepted": accepted, "problems": problems, "warnings": warnings, "gpu_types": gpu_types,
            "understood": understood, "container_image": image,
        });
        println!("{verdict}");
    } else {
        for (kind, each) in
            problems.iter().map(|each| ("error", each)).chain(warnings.iter().map(|each| ("warning", each)))
        {
            let message = client::printable(&each.message);
            println!(
                "{}{}: {kind}: {message}",
                path.display(),
                each.line.map(|line| format!(":{line}")).unwrap_or_default()
            );
        }
        if accepted {
            let gpus = if needs.gpus == 0 {
                "no GPU".into()
            } else {
                format!(
                    "{} × {}",
                    needs.gpus,
                    gpu_types.join(if script.request.gpus.len() > 1 { " and " } else { " or " })
                )
            };
            let tasks = if needs.copies > 1 { format!("{} tasks, each with ", needs.copies) } else { String::new() };
            println!(
                "Accepted: {tasks}{gpus}; nodes: {}, CPUs: {}, memory: {}, time limit: {}",
                needs.nodes, needs.cpus, needs.memory, needs.time_limit
            );
        }
    }
    Ok(if accepted { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
