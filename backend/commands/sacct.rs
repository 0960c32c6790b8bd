//! `sacct`. The portal knows no steps, so a job has only that of its script.

use std::borrow::Cow;

use chrono::{NaiveDate, NaiveTime, TimeZone};
use frontend::Form;
use scheduler_bridge::problem::brief;
use scheduler_bridge::scheduler::JobState;
use scheduler_bridge::units::JobId;

use super::layout::{self, clock, end_line, pad};
use super::records::{Names, Record, Records, STATES, Which};
use super::{Context, Printed, admits, refuse};
use crate::error::Result;
use crate::jobs::search::Search;

const MAX_JOBS: usize = 100_000;
const USUAL: &str = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode";

/// With their widths, which are negative where they align to the left. A name may be cut short, and the first that fits is meant.
const FIELDS: [(&str, i32); 29] = [
    ("Account", 10),
    ("AllocCPUS", 10),
    ("AllocNodes", 10),
    ("AllocTRES", 10),
    ("CPUTime", 10),
    ("CPUTimeRAW", 10),
    ("Elapsed", 10),
    ("ElapsedRaw", 10),
    ("End", 19),
    ("ExitCode", 8),
    ("JobID", -12),
    ("JobIDRaw", -12),
    ("JobName", 10),
    ("MaxRSS", 10),
    ("NCPUS", 10),
    ("NNodes", 8),
    ("NodeList", 15),
    ("Partition", 10),
    ("QOS", 10),
    ("ReqCPUS", 8),
    ("ReqMem", 10),
    ("ReqNodes", 8),
    ("ReqTRES", 10),
    ("Start", 19),
    ("State", 10),
    ("Submit", 19),
    ("Timelimit", 10),
    ("TimelimitRaw", 12),
    ("User", 9),
];

#[derive(clap::Args)]
pub struct Options {
    /// These jobs, whenever they ran
    #[arg(short, long)]
    jobs: Vec<Names>,
    /// Those of these users [default: yours]
    #[arg(short, long, value_delimiter = ',')]
    user: Vec<String>,
    /// Those of all whom you may see
    #[arg(short, long)]
    allusers: bool,
    /// Those of these projects
    #[arg(short = 'A', long, value_delimiter = ',')]
    accounts: Vec<String>,
    /// Those in these partitions
    #[arg(short = 'r', long, value_delimiter = ',')]
    partition: Vec<String>,
    /// Those with these QoS
    #[arg(short, long, value_delimiter = ',')]
    qos: Vec<String>,
    /// Those with these names
    #[arg(long, value_delimiter = ',')]
    name: Vec<String>,
    /// Those in these states, such as F,TO
    #[arg(short, long, value_delimiter = ',')]
    state: Vec<String>,
    /// YYYY-MM-DD[THH:MM[:SS]], HH:MM[:SS], MM/DD[/YY], today, or now[-N{minutes,hours,days,weeks}] [default: today]
    #[arg(short = 'S', long)]
    starttime: Option<String>,
    /// Likewise [default: now]
    #[arg(short = 'E', long)]
    endtime: Option<String>,
    /// Columns, such as JobID,JobName%30,Elapsed
    #[arg(short = 'o', long, alias = "fields")]
    format: Vec<String>,
    /// List the columns
    #[arg(short = 'e', long)]
    helpformat: bool,
    /// Only JobID, State and ExitCode
    #[arg(short, long)]
    brief: bool,
    /// Leave the heading out
    #[arg(short, long)]
    noheader: bool,
    /// End each value with |
    #[arg(short, long)]
    parsable: bool,
    /// Put | between the values
    #[arg(short = 'P', long)]
    parsable2: bool,
    /// In place of |
    #[arg(long, default_value = "|")]
    delimiter: String,
    /// Leave the steps out
    #[arg(short = 'X', long)]
    allocations: bool,
    /// Show every attempt of a requeued job
    #[arg(short = 'D', long)]
    duplicates: bool,
    /// Print JSON, with times in Unix seconds
    #[arg(long)]
    json: bool,
}

fn moment(context: &Context, typed: &str) -> Result<i64> {
    let (now, text) = (context.call.now, typed.to_lowercase());
    let today = crate::clock::day_of(now, context.zone);
    let relative = |offset: &str| {
        let unit = offset.trim_start_matches(|letter: char| !letter.is_alphabetic());
        let units = [("seconds", 1), ("minutes", 60), ("hours", 3600), ("days", 86_400), ("weeks", 604_800)];
        let count = if offset.is_empty() { 0 } else { offset[..offset.len() - unit.len()].parse::<i32>().ok()? };
        Some(now + i64::from(count) * units.into_iter().find(|known| known.0.starts_with(unit))?.1)
    };
    let time =
        |text: &str| ["%H:%M:%S", "%H:%M"].into_iter().find_map(|form| NaiveTime::parse_from_str(text, form).ok());
    let day = |text: &str| {
        let with_year = format!("{text}/{}", today.format("%y"));
        let forms = [
            (text, "%Y-%m-%d"),
            (text, "%m/%d/%y"),
            (text, "%m%d%y"),
            (&with_year, "%m/%d/%y"),
            (&with_year, "%m%d/%y"),
        ];
        forms.into_iter().find_map(|(text, form)| NaiveDate::parse_from_str(text, form).ok())
    };
    let local = || {
        let local = match text.split_once(['t', ' ']) {
            _ if ["today", "midnight"].contains(&text.as_str()) => today.into(),
            Some((first, second)) => day(first)?.and_time(time(second)?),
            None => day(&text).map(Into::into).or(time(&text).map(|time| today.and_time(time)))?,
        };
        Some(context.zone.from_local_datetime(&local).earliest()?.timestamp())
    };
    let found = text.strip_prefix("now").map_or_else(local, relative).filter(|at| (0..1 << 33).contains(at));
    found.ok_or_else(|| refuse(format!("Invalid time specification: {}", brief(typed))))
}

/// Of all that the filters find on the days of these times.
pub async fn search(context: &Context, mut filters: Form, span: [i64; 2]) -> Result<Vec<JobId>> {
    let (app, mut keys) = (&context.call.app, Vec::new());
    let zone = app.machine.site.zone();
    ["from", "to"]
        .into_iter()
        .zip(span)
        .for_each(|(key, at)| filters.set(key, crate::clock::day_of(at, zone).to_string()));
    let mut search = Search::read(&mut *app.db.read().await?, &context.call.actor, &filters, zone).await?;
    loop {
        let page = search.page(&mut *app.db.read().await?, 10_000).await?;
        keys.extend(page.items);
        match page.next.and_then(|next| next.parse().ok()) {
            None => return Ok(keys),
            Some(_) if keys.len() >= MAX_JOBS => {
                return Err(refuse(format!(
                    "That is over {MAX_JOBS} jobs. Ask for fewer days, or export them from the job list."
                )));
            }
            Some(after) => search.after = after,
        }
    }
}

fn value<'a>(context: &Context, job: &'a Record, is_step: bool, field: &str) -> Cow<'a, str> {
    let (elapsed, started) = (job.elapsed(context.call.now), job.started_at.is_some());
    let step = if is_step { ".batch" } else { "" };
    match field {
        "Partition" | "QOS" | "ReqMem" | "ReqTRES" | "Timelimit" | "TimelimitRaw" | "User" if is_step => "".into(),
        "JobName" if is_step => "batch".into(),
        "State" if is_step && matches!(job.state, JobState::Timeout | JobState::Requeued | JobState::Preempted) => {
            "CANCELLED".into()
        }
        "ExitCode"
            if is_step
                && matches!(
                    job.state,
                    JobState::Timeout | JobState::Requeued | JobState::Preempted | JobState::Cancelled
                ) =>
        {
            "0:15".into()
        }
        "MaxRSS" => {
            job.peak_memory_mb.filter(|_| is_step).map(|peak| format!("{}K", peak.0 << 10)).unwrap_or_default().into()
        }
        "Account" => job.project.as_str().into(),
        "AllocCPUS" | "NCPUS" | "ReqCPUS" => job.cpus.to_string().into(),
        "AllocNodes" if !started => "0".into(),
        "AllocNodes" | "NNodes" | "ReqNodes" => job.nodes.to_string().into(),
        "AllocTRES" if !started => "".into(),
        "AllocTRES" | "ReqTRES" if !is_step => format!("billing={},{}", job.cpus, job.tres()).into(),
        "AllocTRES" => job.tres().into(),
        "CPUTime" => clock(elapsed * job.cpus).into(),
        "CPUTimeRAW" => (elapsed * job.cpus).to_string().into(),
        "Elapsed" => clock(elapsed).into(),
        "ElapsedRaw" => elapsed.to_string().into(),
        "End" => context.time(job.ended_at, "Unknown").into(),
        "ExitCode" => job.exit_code(),
        "JobID" => (job.number() + step).into(),
        "JobIDRaw" => format!("{}{step}", job.raw_id()).into(),
        "JobName" => job.name().into(),
        "NodeList" => job.node_list.as_deref().unwrap_or("None assigned").into(),
        "Partition" => job.partition.as_str().into(),
        "QOS" => job.qos.as_str().into(),
        "ReqMem" => job.memory_mb.to_string().into(),
        "Start" => context.time(job.started_at, if job.ended_at.is_some() { "None" } else { "Unknown" }).into(),
        "State" => job.state_name().into(),
        "Submit" => context.time(if is_step { job.started_at } else { Some(job.submitted_at) }, "").into(),
        "Timelimit" => job.limit().map_or("UNLIMITED".into(), |limit| clock(limit).into()),
        "TimelimitRaw" => job.limit().map_or("UNLIMITED".into(), |limit| (limit / 60).to_string().into()),
        _ => job.user.trim_start_matches("slurm:").into(),
    }
}

fn columns(options: &Options) -> Result<Vec<(&'static str, i32)>> {
    let column = |entry: &str| {
        let (name, width) = entry.split_once('%').unwrap_or((entry, ""));
        let field = FIELDS.iter().find(|field| field.0.to_lowercase().starts_with(&name.to_lowercase()));
        let field = field.ok_or_else(|| {
            refuse(format!("The field “{}” is not supported. --helpformat lists those that are.", brief(name)))
        })?;
        Ok((field.0, width.parse::<i32>().map_or(field.1, |width| width.clamp(-500, 500))))
    };
    let given = Some(options.format.join(",")).filter(|given| !given.is_empty());
    let list = given.as_deref().unwrap_or(if options.brief { "JobID,State,ExitCode" } else { USUAL });
    list.split([',', ' ']).filter(|entry| !entry.is_empty()).map(column).collect::<Result<_>>().and_then(layout::few)
}

async fn jobs(context: &Context, options: Options) -> Result<Records> {
    let (names, states) = (Names::all(options.jobs), layout::states(&options.state, &STATES)?);
    let from =
        moment(context, options.starttime.as_deref().unwrap_or(if names.is_empty() { "today" } else { "1970-01-02" }))?;
    let to = moment(context, options.endtime.as_deref().unwrap_or("now"))?;
    if to < from {
        return Err(refuse("The start time lies after the end time."));
    }
    let users = context.usernames(&options.user, false).await?;
    let keys = if names.is_empty() {
        let only = |names: &[String]| if let [name] = names { name.clone() } else { String::new() };
        let everyone = (options.allusers || !users.is_empty()).to_string();
        search(
            context,
            Form::of([("everyone", everyone), ("user", only(&users)), ("project", only(&options.accounts))]),
            [from, to],
        )
        .await?
    } else {
        context.keys(&names).await?.0
    };
    let sight = context.sight().await?;
    let mut jobs = context
        .records(if options.duplicates { Which::EveryAttempt(&keys, &sight) } else { Which::These(&keys, &sight) })
        .await?;
    jobs.retain(|job| {
        let filters = [
            (&users, &*job.user),
            (&options.accounts, &job.project),
            (&options.qos, &job.qos),
            (&options.name, job.name()),
        ];
        (states.is_empty() || states.contains(&job.state_name()))
            && job.is_in(&options.partition)
            && filters.iter().all(|(wanted, value)| admits(wanted, value))
            && (!names.is_empty() || job.is_eligible())
            && job.submitted_at <= to
            && job.ended_at.is_none_or(|end| end >= from)
    });
    jobs.sort_by_key(|job| (job.id, job.task));
    if options.json { Ok(jobs) } else { context.fold(jobs).await }
}

pub async fn run(context: &Context, options: Options) -> Result<Printed> {
    if options.helpformat {
        return Ok(String::from_iter(FIELDS.map(|field| format!("{}\n", field.0))).into());
    }
    let (columns, Options { noheader, parsable, parsable2, allocations, json, .. }) = (columns(&options)?, &options);
    let (noheader, parsable, parsable2, allocations, json) = (*noheader, *parsable, *parsable2, *allocations, *json);
    let (delimiter, jobs) = (brief(&options.delimiter), jobs(context, options).await?);
    if json {
        return Printed::json("jobs", jobs);
    }
    let mut out = String::new();
    let mut line = |cell: &dyn Fn(&'static str, usize) -> String| {
        for (place, (field, width)) in columns.iter().enumerate() {
            let (room, is_last) = (width.unsigned_abs() as usize, place + 1 == columns.len());
            let text = cell(field, room);
            let room = if ["Elapsed", "CPUTime", "Timelimit"].contains(field) && room > 0 {
                room.max(text.len())
            } else {
                room
            };
            if parsable || parsable2 {
                pad(&mut out, &text, 0, false);
                out += if is_last && parsable2 { "" } else { &delimiter };
            } else {
                let cut = (room > 0 && text.chars().count() > room)
                    .then(|| String::from_iter(text.chars().take(room - 1).chain(['+'])));
                pad(&mut out, &cut.unwrap_or(text), room, *width > 0);
                out.push(' ');
            }
        }
        end_line(&mut out)
    };
    if !noheader && (parsable || parsable2) {
        line(&|field, _| field.into())?;
    } else if !noheader {
        line(&|field, room| field.chars().take(room).collect())?;
        line(&|_, room| "-".repeat(room))?;
    }
    for job in &jobs {
        let steps = [false].into_iter().chain((job.started_at.is_some() && !allocations).then_some(true));
        steps.into_iter().try_for_each(|is_step| line(&|field, _| value(context, job, is_step, field).into()))?;
    }
    Ok(out.into())
}
