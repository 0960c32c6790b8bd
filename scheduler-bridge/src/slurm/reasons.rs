//! Why Slurm keeps a job waiting, in plain words. A reason that is not known here is shown as it is.

/// Each sentence after the codes that it stands for.
const REASONS: [(&str, &str); 21] = [
    ("None SchedDefer", "Slurm has not looked at it yet"),
    ("Resources", "Waiting for GPUs, CPUs or memory to come free"),
    ("Priority", "Jobs with a higher priority go first"),
    ("Dependency", "It depends on other jobs"),
    ("DependencyNeverSatisfied", "Its dependency can never be met, so it will wait until it is cancelled"),
    ("BeginTime", "Its start time has not come. After a requeue, that is two minutes later"),
    ("JobHeldUser", "On hold until it is released"),
    ("JobHeldAdmin JobHoldMaxRequeue", "On hold until an admin releases it"),
    ("JobArrayTaskLimit", "Its array runs as many at a time as it may"),
    ("ReqNodeNotAvail NodeDown Nodes", "Nodes that it needs are down, drained or reserved"),
    ("Reservation", "Its reservation has not begun, or is in use"),
    ("Licenses", "It waits for a software licence"),
    ("PartitionDown PartitionInactive", "Its partition is closed for now"),
    ("PartitionTimeLimit", "It asks for more time than its partition allows, so it cannot start as it is"),
    ("PartitionNodeLimit PartitionConfig BadConstraints", "No nodes of its partition fit what it asks for"),
    ("InvalidAccount AccountNotAllowed", "Its project may not be used for it"),
    ("InvalidQOS QOSNotAllowed", "Its QoS may not be used for it"),
    (
        "AssocGrpGRESMinutes",
        "Its project, or its owner's share, has too few GPU-hours left for its whole time limit. It needs a shorter limit, or more hours",
    ),
    ("QOSGrpGRESMinutes", "Its QoS has too few GPU-hours left for its whole time limit"),
    ("Cleaning", "Its last run is being cleaned up"),
    ("Prolog", "Its nodes are being prepared"),
];

/// Each code with words of the embedded executor's. Those that quote an admin come first.
const EMBEDDED: [(&str, &str); 13] = [
    ("ReqNodeNotAvail", "out of service"),
    ("ReqNodeNotAvail", "maintenance"),
    ("Resources", "to come free"),
    ("Resources", "power cap"),
    ("Priority", "behind other jobs"),
    ("Priority", "kept for a job ahead"),
    ("Dependency", "It depends on"),
    ("BeginTime", "start time has not come"),
    ("JobArrayTaskLimit", "Its array runs"),
    ("QOSMaxGRESPerUser", "GPUs running"),
    ("AssocMaxJobsLimit", "running at a time"),
    ("AssocGrpGRESMinutes", "has the GPU-hours"),
    ("BadConstraints", "can no longer run"),
];

const LIMITED: [(&str, &str); 8] = [
    ("gres", "GPUs"),
    ("cpu", "CPUs"),
    ("mem", "memory"),
    ("node", "nodes"),
    ("wall", "time"),
    ("billing", "billing units"),
    ("license", "licences"),
    ("job", "jobs"),
];

/// Slurm has some 150 codes such as `QOSMaxGRESPerUser`.
fn limit(code: &str) -> Option<String> {
    let owners = [("QOS", "its QoS"), ("Assoc", "its project"), ("Max", "its QoS")];
    let (_, owner) = owners.into_iter().find(|(start, _)| code.starts_with(start))?;
    let lower = code.to_lowercase();
    let (_, what) = LIMITED.into_iter().find(|(word, _)| lower.contains(word))?;
    Some(match () {
        () if lower.starts_with("qosmin") => format!("It asks for fewer {what} than {owner} demands ({code})"),
        () if lower.contains("perjob") || lower.contains("pernode") => {
            format!(
                "It is over the limit on {what} that {owner} sets for one job, so it cannot start as it is ({code})"
            )
        }
        () => format!("It waits for room under the limit on {what} of {owner} ({code})"),
    })
}

pub(super) fn plain(reason: &str) -> String {
    let code = reason.split([' ', ',']).next().unwrap_or_default();
    let known = REASONS.iter().find(|(codes, _)| codes.split(' ').any(|each| each == code));
    known.map(|(_, words)| (*words).into()).or_else(|| limit(code)).unwrap_or_else(|| format!("Slurm says: {reason}"))
}

/// The way back, for squeue. The embedded executor's own reasons get the nearest code.
pub fn code_of(plain: &str) -> &str {
    let known = REASONS.iter().find(|(_, words)| *words == plain).and_then(|(codes, _)| codes.split(' ').next());
    let named = plain.strip_suffix(')').and_then(|rest| rest.rsplit_once('(')).map(|(_, code)| code);
    let named = named.filter(|code| limit(code).is_some()).or(plain.strip_prefix("Slurm says: "));
    let nearest = || EMBEDDED.iter().find(|(_, words)| plain.contains(words)).map_or("None", |(code, _)| code);
    known.or(named).unwrap_or_else(nearest)
}
