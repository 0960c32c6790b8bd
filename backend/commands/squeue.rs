//! `squeue`.

use std::borrow::Cow;

use foldhash::HashMap;
use frontend::Form;
use scheduler_bridge::scheduler::JobState;
use scheduler_bridge::site::{self, hostlist};
use scheduler_bridge::units::MebiBytes;

use super::layout::{self, Field, Layout, short_clock};
use super::records::{NONE, Names, Record, Records, STATES, Which};
use super::{Context, Printed, admits, refuse, sacct};
use crate::error::Result;

const USUAL: &str = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R";
const LONG: &str = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R";
const STARTS: &str = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R";
/// For so many seconds Slurm still knows a job that has ended.
const REMEMBERED: i64 = 300;

const FIELDS: [Field; 26] = [
    ('i', "JobArrayID", "JOBID"),
    ('A', "JobID", "JOBID"),
    ('F', "ArrayJobID", "ARRAY_JOB_ID"),
    ('K', "ArrayTaskID", "ARRAY_TASK_ID"),
    ('j', "Name", "NAME"),
    ('u', "UserName", "USER"),
    ('a', "Account", "ACCOUNT"),
    ('P', "Partition", "PARTITION"),
    ('q', "QOS", "QOS"),
    ('T', "State", "STATE"),
    ('t', "StateCompact", "ST"),
    ('M', "TimeUsed", "TIME"),
    ('l', "TimeLimit", "TIME_LIMIT"),
    ('L', "TimeLeft", "TIME_LEFT"),
    ('D', "NumNodes", "NODES"),
    ('C', "NumCPUs", "CPUS"),
    ('m', "MinMemory", "MIN_MEMORY"),
    ('b', "tres-per-node", "TRES_PER_NODE"),
    ('N', "NodeList", "NODELIST"),
    ('Y', "SchedNodes", "SCHEDNODES"),
    ('R', "ReasonList", "NODELIST(REASON)"),
    ('r', "Reason", "REASON"),
    ('V', "SubmitTime", "SUBMIT_TIME"),
    ('S', "StartTime", "START_TIME"),
    ('e', "EndTime", "END_TIME"),
    (' ', "tres-alloc", "TRES_ALLOC"),
];

#[derive(clap::Args)]
pub struct Options {
    /// Those of these users
    #[arg(short, long, alias = "users", value_delimiter = ',')]
    user: Vec<String>,
    /// Yours
    #[arg(long)]
    me: bool,
    /// These jobs
    #[arg(short, long, alias = "job")]
    jobs: Vec<Names>,
    /// Those of these projects
    #[arg(short = 'A', long, value_delimiter = ',')]
    account: Vec<String>,
    /// Those in these partitions
    #[arg(short, long, value_delimiter = ',')]
    partition: Vec<String>,
    /// Those with these QoS
    #[arg(short, long, value_delimiter = ',')]
    qos: Vec<String>,
    /// Those with these names
    #[arg(short, long, value_delimiter = ',')]
    name: Vec<String>,
    /// Those in these states, such as PD,R or all
    #[arg(short = 't', long, value_delimiter = ',')]
    states: Vec<String>,
    /// Those on these nodes
    #[arg(short = 'w', long)]
    nodelist: Option<String>,
    /// Columns by their letters, such as "%.10i %j %T"
    #[arg(short = 'o', long, conflicts_with = "long_format")]
    format: Option<String>,
    /// Columns by their names, such as JobID:10,Name,State
    #[arg(short = 'O', long = "Format", value_name = "FORMAT")]
    long_format: Option<String>,
    /// By these letters, such as P,-S
    #[arg(short = 'S', long, allow_hyphen_values = true)]
    sort: Option<String>,
    /// Leave the heading out
    #[arg(short = 'h', long)]
    noheader: bool,
    /// Show time limits too
    #[arg(short, long)]
    long: bool,
    /// Give each task of an array a line
    #[arg(short = 'r', long)]
    array: bool,
    /// Show when waiting jobs should start
    #[arg(long)]
    start: bool,
    /// All partitions, as always
    #[arg(short, long)]
    all: bool,
    /// Print JSON, with times in Unix seconds
    #[arg(long)]
    json: bool,
    /// Print help
    #[arg(long, action = clap::ArgAction::Help)]
    help: Option<bool>,
}

fn value<'a>(context: &Context, job: &'a Record, letter: char) -> Cow<'a, str> {
    let (now, limited) = (context.call.now, |seconds: Option<i64>| {
        seconds.map_or("UNLIMITED".into(), |seconds| short_clock(seconds).into())
    });
    match letter {
        'i' => job.number().into(),
        'A' => job.raw_id().to_string().into(),
        'F' => job.id.to_string().into(),
        'K' => job.folded.clone().or(job.task.map(|task| task.to_string())).map_or("N/A".into(), Cow::from),
        'j' => job.name().into(),
        'u' => job.user.trim_start_matches("slurm:").into(),
        'a' => job.project.as_str().into(),
        'P' => job.partition().into(),
        'q' => if job.qos.is_empty() { NONE } else { &job.qos }.into(),
        'T' => job.state_name().into(),
        't' => STATES[job.state as usize].1.into(),
        'M' if job.started_at.is_none() => "0:00".into(),
        'M' => short_clock(job.elapsed(now)).into(),
        'l' => limited(job.limit()),
        'L' => limited(job.limit().map(|limit| limit - job.elapsed(now))),
        'D' => job.nodes.to_string().into(),
        'C' => job.cpus.to_string().into(),
        'm' => MebiBytes(job.memory_mb.0 / job.nodes.max(1)).to_string().into(),
        'b' if job.gpus == 0 => "N/A".into(),
        'b' => format!(
            "gres:gpu:{}{}",
            job.gpu_type.as_ref().map(|name| format!("{name}:")).unwrap_or_default(),
            job.gpus / job.nodes.max(1)
        )
        .into(),
        'R' if matches!(
            job.state,
            JobState::Pending | JobState::Failed | JobState::Timeout | JobState::OutOfMemory
        ) =>
        {
            ["(", job.reason(), ")"].concat().into()
        }
        'N' | 'R' => job.node_list.as_deref().unwrap_or_default().into(),
        'Y' => NONE.into(),
        'r' => job.reason().into(),
        'V' => context.time(Some(job.submitted_at), "N/A").into(),
        'S' => context.time(job.start_or_estimate(), "N/A").into(),
        'e' => context.time(job.end_or_deadline(), "N/A").into(),
        _ => job.tres().into(),
    }
}

fn sort_value(context: &Context, job: &Record, letter: char) -> (i64, String) {
    let (elapsed, limit) = (job.elapsed(context.call.now), job.limit().unwrap_or(i64::MAX));
    match letter {
        'i' => (job.id, format!("{:010}", job.task.unwrap_or(0))),
        'M' => (elapsed, String::new()),
        'l' => (limit, String::new()),
        'L' => (limit - elapsed, String::new()),
        'm' => (job.memory_mb.0, String::new()),
        _ => {
            let text = value(context, job, letter);
            (text.parse().unwrap_or(0), text.into())
        }
    }
}

/// The active ones and, if `states` asks for any other, those of the caller's sight that have just ended.
async fn candidates(context: &Context, jobs: Vec<Names>, states: &[&str]) -> Result<Records> {
    let (since, names) = (context.call.now - REMEMBERED, Names::all(jobs));
    let recent = format!("j.ended_at > {since} AND {}", context.sight().await?);
    if !names.is_empty() {
        let (keys, unknown) = context.keys(&names).await?;
        if names.len() == 1 && !unknown.is_empty() {
            return Err(refuse("Invalid job id specified"));
        }
        return context.records(Which::These(&keys, &format!("(j.ended_at IS NULL OR {recent})"))).await;
    }
    let mut records = context.records(Which::Active).await?;
    if states.iter().any(|state| !["PENDING", "RUNNING"].contains(state)) {
        let keys = sacct::search(context, Form::of([("everyone", "true".into())]), [since, context.call.now]).await?;
        records.extend(context.records(Which::These(&keys, &recent)).await?);
    }
    Ok(records)
}

pub async fn run(context: &Context, options: Options) -> Result<Printed> {
    let usual = if options.start {
        STARTS
    } else if options.long {
        LONG
    } else {
        USUAL
    };
    let layout = Layout::read(&FIELDS, options.format.as_deref().unwrap_or(usual), options.long_format.as_deref())?;
    let keys = layout::sort_keys(&FIELDS, options.sort.as_deref().unwrap_or(if options.start { "S" } else { "" }))?;
    let mut states = layout::states(
        &options.states,
        &[&STATES[..], &[("COMPLETING", "CG"), ("SUSPENDED", "S"), ("CONFIGURING", "CF")]].concat(),
    )?;
    if states.is_empty() {
        states = if options.start { vec!["PENDING"] } else { vec!["PENDING", "RUNNING"] };
    }
    let expand = |list: &str| hostlist::expand(list, site::Names::MOST).unwrap_or_default();
    let (users, nodes) = (context.usernames(&options.user, options.me).await?, options.nodelist.as_deref().map(expand));
    let mut jobs = candidates(context, options.jobs, &states).await?;
    jobs.retain(|job| {
        let is_there = |wanted: &Vec<String>| {
            job.node_list.iter().flat_map(|list| expand(list)).any(|node| wanted.contains(&node))
        };
        let filters = [
            (&users, &*job.user),
            (&options.account, &job.project),
            (&options.qos, &job.qos),
            (&options.name, job.name()),
        ];
        states.contains(&job.state_name())
            && job.is_in(&options.partition)
            && filters.iter().all(|(wanted, value)| admits(wanted, value))
            && nodes.as_ref().is_none_or(is_there)
    });
    // As in Slurm: by partition, then by state, then by turn.
    let turns: HashMap<_, _> = context.call.app.scheduler.turns().iter().copied().zip(0_u32..).collect();
    let mut order = Vec::from_iter(
        jobs.iter()
            .map(|job| {
                (job.partition(), STATES[job.state as usize].1, turns.get(&job.key).copied().unwrap_or(u32::MAX))
            })
            .zip(0..),
    );
    order.sort_unstable();
    let (order, mut jobs): (Vec<usize>, Vec<_>) =
        (order.into_iter().map(|(_, place)| place).collect(), jobs.into_iter().map(Some).collect());
    let jobs = Vec::from_iter(order.into_iter().filter_map(|place| jobs[place].take()));
    let mut jobs = if options.array || options.json { jobs } else { context.fold(jobs).await? };
    if !keys.is_empty() {
        layout::sort(&mut jobs, &keys, |job, field| sort_value(context, job, field.0));
    }
    if options.json {
        return Printed::json("jobs", jobs);
    }
    let mut out = if options.long && !options.noheader { context.date_line() } else { String::new() };
    out.reserve(90 * jobs.len());
    if !options.noheader {
        layout.heading(&mut out)?;
    }
    jobs.iter().try_for_each(|job| layout.row(&mut out, |field| value(context, job, field.0)))?;
    Ok(out.into())
}
