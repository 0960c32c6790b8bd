//! `scancel`.

use frontend::data::Scope;

use super::records::{Names, STATES, Which};
use super::{Context, Printed, admits, layout, refuse};
use crate::error::Result;
use crate::jobs::orders;

#[derive(clap::Args)]
pub struct Options {
    /// ID, ID_TASK or ID_[TASKS]
    jobs: Vec<Names>,
    /// Those of this user
    #[arg(short, long)]
    user: Vec<String>,
    /// Yours
    #[arg(long)]
    me: bool,
    /// Those of this project
    #[arg(short = 'A', long)]
    account: Vec<String>,
    /// Those in this partition
    #[arg(short, long)]
    partition: Vec<String>,
    /// Those with this QoS
    #[arg(short, long)]
    qos: Vec<String>,
    /// Those with this name
    #[arg(short, long, alias = "jobname")]
    name: Vec<String>,
    /// Those in this state: PENDING or RUNNING
    #[arg(short = 't', long)]
    state: Vec<String>,
    /// Say nothing of ids that are unknown
    #[arg(short = 'Q', long)]
    quiet: bool,
    /// Print the ids of those that were cancelled, as JSON
    #[arg(long)]
    json: bool,
}

/// Filters alone pick the caller's own jobs, unless they name a user. So no admin cancels everyone's by a slip.
pub async fn run(context: &Context, options: Options) -> Result<Printed> {
    let (call, Options { user, me, account, partition, qos, name, state, .. }) = (&context.call, &options);
    call.require(Scope::Jobs)?;
    let (names, states) = (Names::all(options.jobs.clone()), layout::states(state, &STATES[..2])?);
    if names.is_empty() && !me && [user, account, partition, qos, name, state].iter().all(|filter| filter.is_empty()) {
        return Err(refuse("No job identification provided"));
    }
    let (users, (keys, unknown)) =
        (context.usernames(user, *me || (names.is_empty() && user.is_empty())).await?, context.keys(&names).await?);
    let mut jobs = context
        .records(if names.is_empty() { Which::Active } else { Which::These(&keys, "j.ended_at IS NULL") })
        .await?;
    jobs.retain(|job| {
        let filters = [(&users, &*job.user), (account, &job.project), (qos, &job.qos), (name, job.name())];
        (states.is_empty() || states.contains(&job.state_name()))
            && job.is_in(partition)
            && filters.iter().all(|(wanted, value)| admits(wanted, value))
    });
    let (allowed, denied): (Vec<_>, Vec<_>) =
        jobs.iter().partition(|job| call.actor.is_admin() || job.user == call.actor.username);
    orders::cancel_these(
        &call.app,
        &call.actor,
        &Vec::from_iter(allowed.iter().map(|job| (job.key, job.user.as_str()))),
        call.now,
    )
    .await?;
    let unknown = unknown.into_iter().filter(|_| !options.quiet).map(|name| (name.id, "Invalid job id specified"));
    let mut faults = Vec::from_iter(unknown.chain(denied.into_iter().map(|job| (job.id, "Access/permission denied"))));
    faults.dedup();
    let errors = faults.into_iter().map(|(id, why)| format!("Kill job error on job id {id}: {why}")).collect();
    let said = if options.json {
        Printed::json("cancelled", Vec::from_iter(allowed.iter().map(|job| job.number())))?
    } else {
        Printed::default()
    };
    Ok(Printed { errors, ..said })
}
