//! `scontrol`. It shows those of Slurm's keys that the portal knows, on the lines where Slurm has them.

use frontend::data::Scope;
use scheduler_bridge::scheduler::JobState;
use scheduler_bridge::site::{self, hostlist};
use scheduler_bridge::units::JobId;

use super::layout::{clock, end_line, pad};
use super::nodes::{Node, gres, list};
use super::records::{NONE, Names, Record, Records, Which};
use super::{Context, Printed, refuse};
use crate::error::Result;
use crate::files::JobFiles;
use crate::jobs::number::Number;
use crate::jobs::orders::{self, Order};
use crate::jobs::query;

/// Past so many jobs, their paths are not looked up.
const WITH_PATHS: usize = 200;

#[derive(clap::Args)]
pub struct Options {
    /// One line for each
    #[arg(short, long, global = true)]
    oneliner: bool,
    /// As without it
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    details: u8,
    /// Print JSON, with times in Unix seconds
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Show jobs, nodes, or the names in a list of nodes
    #[command(subcommand)]
    Show(Subject),
    /// Keep waiting jobs back
    Hold {
        #[arg(required = true)]
        jobs: Vec<Names>,
    },
    /// Let them go
    Release {
        #[arg(required = true)]
        jobs: Vec<Names>,
    },
    /// Stop running jobs, and queue them again
    Requeue {
        #[arg(required = true)]
        jobs: Vec<Names>,
    },
}

#[derive(clap::Subcommand)]
enum Subject {
    /// One job, or all that wait and run
    #[command(aliases = ["jobs", "jobid"])]
    Job { job: Option<Names> },
    /// These nodes, or all
    #[command(alias = "nodes")]
    Node { nodes: Option<String> },
    /// The names in a list such as gpu[1-3]
    #[command(alias = "hostname")]
    Hostnames { nodes: String },
}

async fn job_lines(context: &Context, job: &Record, with_paths: bool) -> Result<Vec<String>> {
    let (call, time) = (&context.call, |at| context.time(at, "Unknown"));
    let task = job.folded.clone().or(job.task.map(|task| task.to_string()));
    let array = task.map(|task| format!(" ArrayJobId={} ArrayTaskId={task}", job.id)).unwrap_or_default();
    let (user, limit) = (job.user.trim_start_matches("slurm:"), job.limit().map_or("UNLIMITED".into(), clock));
    let mut lines = vec![
        format!("JobId={}{array} JobName={}", job.raw_id(), job.name()),
        format!("UserId={user}"),
        format!("Account={} QOS={}", job.project, if job.qos.is_empty() { NONE } else { &job.qos }),
        format!("JobState={} Reason={}", job.state_name(), job.reason()),
        format!("Restarts={} BatchFlag=1 ExitCode={}", job.restarts, job.exit_code()),
        format!("RunTime={} TimeLimit={limit}", clock(job.elapsed(call.now))),
        format!("SubmitTime={}", time(Some(job.submitted_at))),
        format!("StartTime={} EndTime={}", time(job.start_or_estimate()), time(job.end_or_deadline())),
        format!("Partition={}", job.partition()),
        format!("NodeList={}", job.node_list.as_deref().unwrap_or_default()),
        format!("NumNodes={} NumCPUs={}", job.nodes, job.cpus),
        format!("TRES={}", job.tres()),
    ];
    if with_paths && (call.actor.is_admin() || job.user == call.actor.username) {
        let mut whole = query::one(&call.app, &call.actor, job.key).await?;
        // Slurm's mark for no index, which it puts into the names of the tasks that wait.
        whole.task.iter_mut().filter(|_| job.folded.is_some()).for_each(|task| task.index = u32::MAX - 1);
        let files = JobFiles::of(&call.app, &whole).await?;
        lines.extend(
            ["WorkDir", "StdErr", "StdOut"]
                .into_iter()
                .zip(files.full_paths())
                .map(|(key, path)| format!("{key}={path}")),
        );
    }
    Ok(lines)
}

fn node_lines(node: &Node) -> Vec<String> {
    let state = match node.state {
        "drained" => "IDLE+DRAIN".into(),
        "draining" => format!("{}+DRAIN", if node.cpus_used < node.cpus { "MIXED" } else { "ALLOCATED" }),
        state => state.to_uppercase(),
    };
    let lines = [
        format!("NodeName={}", node.name),
        format!("CPUAlloc={} CPUTot={}", node.cpus_used, node.cpus),
        format!("AvailableFeatures={}", list(node.features.clone())),
        format!("Gres={}", gres(&node.gpus)),
        format!("GresUsed={}", gres(&node.gpus_used)),
        format!("RealMemory={} AllocMem={}", node.memory_mb, node.memory_used_mb),
        format!("State={state}"),
        format!("Partitions={}", node.partitions.join(",")),
    ];
    lines.into_iter().chain(node.reason.iter().map(|reason| format!("Reason={reason}"))).collect()
}

async fn named(context: &Context, names: Vec<Names>) -> Result<Records> {
    let (names, condition) = (Names::all(names), format!("(j.ended_at IS NULL OR {})", context.sight().await?));
    let (keys, unknown) = context.keys(&names).await?;
    let jobs = context.records(Which::These(&keys, &condition)).await?;
    if jobs.is_empty() || !unknown.is_empty() { Err(refuse("Invalid job id specified")) } else { Ok(jobs) }
}

/// Of an array, it goes to the tasks that can take it.
async fn give(context: &Context, order: Order, names: Vec<Names>, json: bool) -> Result<Printed> {
    let (call, fitting) = (&context.call, if order == Order::Requeue { JobState::Running } else { JobState::Pending });
    call.require(Scope::Jobs)?;
    let jobs = named(context, names).await?;
    let chosen =
        Vec::from_iter(jobs.iter().filter(|job| job.state == fitting || job.task.is_none() || jobs.len() == 1));
    let give = |key: JobId| orders::give(&call.app, &call.actor, Number::from(key), order, false, call.now);
    for some in chosen.chunks(100) {
        futures_util::future::try_join_all(some.iter().map(|job| give(job.key))).await?;
    }
    if json {
        Printed::json("changed", Vec::from_iter(chosen.iter().map(|job| job.number())))
    } else {
        Ok(Printed::default())
    }
}

pub async fn run(context: &Context, Options { oneliner, json, verb, .. }: Options) -> Result<Printed> {
    let expand =
        |list: &str| hostlist::expand(list, site::Names::MOST).ok_or_else(|| refuse("That is not a list of nodes."));
    let blocks = match verb {
        Verb::Hold { jobs } => return give(context, Order::Hold, jobs, json).await,
        Verb::Release { jobs } => return give(context, Order::Release, jobs, json).await,
        Verb::Requeue { jobs } => return give(context, Order::Requeue, jobs, json).await,
        Verb::Show(Subject::Hostnames { nodes }) if json => return Printed::json("hostnames", expand(&nodes)?),
        Verb::Show(Subject::Hostnames { nodes }) => return Ok((expand(&nodes)?.join("\n") + "\n").into()),
        Verb::Show(Subject::Job { job }) => {
            let jobs = if let Some(job) = job {
                named(context, vec![job]).await?
            } else {
                context.records(Which::Active).await?
            };
            if json {
                return Printed::json("jobs", jobs);
            } else if jobs.is_empty() {
                return Ok(String::from("No jobs in the system\n").into());
            }
            let (jobs, mut blocks) = (context.fold(jobs).await?, Vec::new());
            for job in &jobs {
                blocks.push(job_lines(context, job, jobs.len() <= WITH_PATHS).await?);
            }
            blocks
        }
        Verb::Show(Subject::Node { nodes }) => {
            let (wanted, mut nodes) = (nodes.as_deref().map(expand).transpose()?, context.nodes().await?);
            nodes.retain(|node| wanted.as_ref().is_none_or(|wanted| wanted.contains(&node.name)));
            if let Some(name) = wanted.iter().flatten().find(|name| nodes.iter().all(|node| node.name != **name)) {
                return Err(refuse(format!("Node {name} not found")));
            } else if json {
                return Printed::json("nodes", nodes);
            }
            nodes.iter().map(node_lines).collect()
        }
    };
    let mut out = String::new();
    for lines in blocks {
        for (place, line) in lines.iter().enumerate() {
            out += if place == 0 {
                ""
            } else if oneliner {
                " "
            } else {
                "\n   "
            };
            pad(&mut out, line, 0, false);
        }
        out += if oneliner { "" } else { "\n" };
        end_line(&mut out)?;
    }
    Ok(out.into())
}
