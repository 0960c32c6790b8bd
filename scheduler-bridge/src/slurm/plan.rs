//! Works out what must change in Slurm's database for the portal's decisions to bind there. It is a pure function.
//!
//! The portal notes each thing that it takes charge of, with the value that it found. It changes nothing else, and puts
//! that value back when it lets go.

use std::collections::{BTreeMap, BTreeSet};

use super::associations::Associations;
use crate::rules::Raise;
use crate::units::Minutes;

/// Stands where a limit's name would, for the account or the association itself.
pub const EXISTS: &str = "";
const BUDGET: &str = "GrpTRESMins=gres/gpu";
const BLOCK: &str = "GrpSubmitJobs";
/// Usage moves all the time. A budget that is off by less than this part of what is left stays as it is.
const SLACK: i64 = 200;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wanted {
    /// The projects that have, or had, an allocation.
    pub accounts: BTreeMap<String, Account>,
    /// Unix accounts that may submit nothing.
    pub blocked: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Account {
    /// What is left, on the cheapest card. Nothing if that is free.
    pub gpu_minutes: Option<i64>,
    pub barred_types: Vec<String>,
    pub members: BTreeMap<String, Member>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Member {
    /// What is left under the allocation's cap.
    pub gpu_minutes: Option<i64>,
    pub raise: Raise,
}

/// A limit of an association. An account's own has an empty user.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Thing {
    pub account: String,
    pub user: String,
    pub limit: String,
}

/// What the portal has charge of, each with the value that it found.
pub type Charge = BTreeMap<Thing, Option<i64>>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    pub thing: Thing,
    pub from: Option<i64>,
    pub to: Option<i64>,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// To be noted before the steps are taken.
    pub charge: Charge,
    /// Users of the portal's accounts whom it did not put there. It leaves them alone.
    pub strangers: Vec<(String, String)>,
}

impl Thing {
    pub fn new(account: &str, user: &str, limit: &str) -> Self {
        Self { account: account.into(), user: user.into(), limit: limit.into() }
    }

    /// As it is set on the association itself. A QoS that is inherited counts too.
    fn value(&self, actual: &Associations) -> Option<i64> {
        let association = actual.get(&self.account, &self.user)?;
        match self.limit.as_str() {
            EXISTS => Some(1),
            qos if qos.starts_with("QOS=") => association.limits.get(qos).copied(),
            limit => association.own.get(limit).copied(),
        }
    }

    /// Not if sacctmgr could misread a name, or would level a limit that differs by partition.
    fn can_be_set(&self, actual: &Associations) -> bool {
        let uneven = actual.get(&self.account, &self.user).is_some_and(|each| each.uneven.contains(&self.limit));
        is_word(&self.account) && is_word(&self.user) && !uneven
    }
}

fn is_word(name: &str) -> bool {
    !name.starts_with('-') && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-@".contains(c))
}

impl Wanted {
    /// Of each budget, only whether it is spent.
    pub fn without_amounts(&self) -> Self {
        let mut bare = self.clone();
        for account in bare.accounts.values_mut() {
            let budgets =
                account.members.values_mut().map(|member| &mut member.gpu_minutes).chain([&mut account.gpu_minutes]);
            budgets.flatten().for_each(|left| *left = (*left).clamp(0, 1));
        }
        bare
    }

    /// Each thing with its value, and by how much that may be off.
    fn values(&self, charge: &Charge, actual: &Associations) -> BTreeMap<Thing, (i64, i64)> {
        let (mut values, parents) = (BTreeMap::new(), actual.parents());
        let budget = |account: &str, user: &str, left: i64| {
            let used = actual.get(account, user).map_or(0, |each| each.gpu_minutes_used);
            // Decay would soon open a gap below any other limit.
            (Thing::new(account, user, BUDGET), if left > 0 { (used + left, left / SLACK) } else { (0, 0) })
        };
        for (name, account) in &self.accounts {
            values.insert(Thing::new(name, "", EXISTS), (1, 0));
            // An account's limits bind all accounts below it too. If it has any, each member gets them instead.
            let is_parent = parents.contains(name.as_str());
            let barred = |user: &str| {
                Vec::from_iter(
                    account
                        .barred_types
                        .iter()
                        .map(|each| (Thing::new(name, user, &format!("GrpTRES=gres/gpu:{each}")), (0, 0))),
                )
            };
            if !is_parent {
                values.extend(account.gpu_minutes.map(|left| budget(name, "", left)).into_iter().chain(barred("")));
            }
            for (user, Member { gpu_minutes, raise }) in &account.members {
                values.insert(Thing::new(name, user, EXISTS), (1, 0));
                let left = account.gpu_minutes.filter(|_| is_parent).into_iter().chain(*gpu_minutes).min();
                values.extend(left.map(|left| budget(name, user, left)));
                values.extend(if is_parent { barred(user) } else { Vec::new() });
                values.extend(raise.qos.iter().map(|qos| (Thing::new(name, user, &format!("QOS={qos}")), (1, 0))));
                let raised = [
                    ("MaxWall", raise.time_minutes.map(|limit| limit.0)),
                    ("MaxTRES=gres/gpu", raise.gpus.map(i64::from)),
                    ("GrpTRES=gres/gpu", raise.gpus.map(i64::from)),
                    ("MaxSubmitJobs", raise.jobs.map(i64::from)),
                ];
                for (limit, to) in raised.into_iter().filter_map(|(limit, to)| Some((limit, to?))) {
                    let thing = Thing::new(name, user, limit);
                    // A raise never brings in a limit, or lowers one. An account's Grp limits are not its users'.
                    let inherited = actual
                        .get(name, "")
                        .and_then(|account| account.limits.get(limit))
                        .filter(|_| limit.starts_with("Max"));
                    let usual =
                        charge.get(&thing).copied().unwrap_or_else(|| thing.value(actual)).or(inherited.copied());
                    values.extend(usual.filter(|usual| *usual < to).map(|_| (thing, (to, 0))));
                }
            }
        }
        // An association with jobs cannot be removed yet, and must get no more meanwhile.
        let leaving = |account: &str, user: &str| self.drops(&Thing::new(account, user, EXISTS), charge);
        let blocked = actual.all.keys().filter(|(account, user)| self.blocked.contains(user) || leaving(account, user));
        values.extend(blocked.map(|(account, user)| (Thing::new(account, user, BLOCK), (0, 0))));
        // It is above all accounts.
        values.retain(|thing, _| thing.account != "root" || !thing.user.is_empty());
        values
    }

    /// Whether this is the association of a member who has gone.
    fn drops(&self, thing: &Thing, charge: &Charge) -> bool {
        let gone = self.accounts.get(&thing.account).is_some_and(|account| !account.members.contains_key(&thing.user));
        gone && thing.limit == EXISTS && !thing.user.is_empty() && charge.contains_key(thing)
    }

    pub fn plan(&self, charge: &Charge, actual: &Associations) -> Plan {
        let (values, mut plan) = (self.values(charge, actual), Plan::default());
        for (thing, (to, slack)) in &values {
            let from = thing.value(actual);
            plan.charge.insert(thing.clone(), charge.get(thing).copied().unwrap_or(from));
            let off = from.is_none_or(|from| (from - to).abs() > *slack);
            plan.steps.extend(off.then(|| Step { thing: thing.clone(), from, to: Some(*to) }));
        }
        for (thing, found) in charge.iter().filter(|(thing, _)| !values.contains_key(thing)) {
            let (from, there) = (thing.value(actual), actual.get(&thing.account, &thing.user).is_some());
            let to = if thing.limit == EXISTS { from.filter(|_| !self.drops(thing, charge)) } else { *found };
            plan.steps.extend((there && from != to).then(|| Step { thing: thing.clone(), from, to }));
            plan.charge.extend((there && (from != to || thing.limit == EXISTS)).then(|| (thing.clone(), *found)));
        }
        let ours = actual.all.keys().filter(|(account, user)| self.accounts.contains_key(account) && !user.is_empty());
        plan.strangers = ours
            .filter(|(account, user)| !plan.charge.contains_key(&Thing::new(account, user, EXISTS)))
            .cloned()
            .collect();
        plan
    }
}

impl Plan {
    /// For sacctmgr. A step that cannot be taken has none, and so comes to be shown as failed.
    pub fn commands(&self, cluster: &str, actual: &Associations) -> Vec<String> {
        let removed = |account: &str, user: &str| {
            self.steps.iter().any(|step| step.to.is_none() && step.thing == Thing::new(account, user, EXISTS))
        };
        let possible = self.steps.iter().filter(|step| step.thing.can_be_set(actual));
        let commands = possible.flat_map(|Step { thing: Thing { account, user, limit }, to, .. }| {
            let whom = match user.as_str() {
                "" => format!("account where name={account} cluster={cluster}"),
                _ => format!("user where name={user} account={account} cluster={cluster}"),
            };
            match (limit.as_str(), limit.strip_prefix("QOS="), to) {
                (EXISTS, _, Some(_)) => vec![format!("add {}", whom.replacen(" where", "", 1))],
                // Slurm does not remove a user from their default account while they have another.
                (EXISTS, _, None) => {
                    let is_default = actual.users.get(user).is_some_and(|(default, _)| default == account);
                    let added = self.steps.iter().filter(|step| step.thing.limit == EXISTS && step.to.is_some());
                    let all = actual
                        .all
                        .keys()
                        .map(|(account, user)| (account, user))
                        .chain(added.map(|step| (&step.thing.account, &step.thing.user)));
                    let mut others =
                        all.filter(|(other, of)| is_default && *of == user && is_word(other) && !removed(other, user));
                    let moved = others.next().map(|(other, _)| {
                        format!("modify user where name={user} cluster={cluster} set DefaultAccount={other}")
                    });
                    moved.into_iter().chain([format!("delete {whom}")]).collect()
                }
                (_, Some(qos), _) => {
                    vec![format!("modify {whom} set QOS{}={qos}", if to.is_some() { '+' } else { '-' })]
                }
                _ => vec![format!("modify {whom} set {limit}={}", to.unwrap_or(-1))],
            }
        });
        commands.collect()
    }
}

impl Step {
    /// A budget that only follows the usage.
    pub fn is_routine(&self) -> bool {
        self.thing.limit == BUDGET && self.from > Some(0) && self.to > Some(0)
    }

    /// Slurm refuses a removal while the member has jobs. They are blocked meanwhile, so it has not failed.
    pub fn may_wait(&self) -> bool {
        self.thing.limit == EXISTS && self.to.is_none()
    }

    pub fn in_words(&self) -> String {
        let Thing { account, user, limit } = &self.thing;
        let whom = if user.is_empty() { account.clone() } else { format!("{user} in {account}") };
        let shown = |value: Option<i64>| match value {
            Some(minutes) if limit == "MaxWall" => Minutes(minutes).to_string(),
            Some(value) => crate::units::grouped(value.unsigned_abs()),
            None => "none".into(),
        };
        match (limit.as_str(), limit.strip_prefix("QOS="), self.to) {
            (EXISTS, ..) if user.is_empty() => format!("Add the account {account}"),
            (EXISTS, _, Some(_)) => format!("Add {user} to {account}"),
            (EXISTS, _, None) => format!("Remove {user} from {account}, once their jobs there are gone"),
            (BUDGET, ..) => {
                format!("Set the GPU-minutes (GrpTRESMins) of {whom} from {} to {}", shown(self.from), shown(self.to))
            }
            (BLOCK, _, Some(0)) => format!("Block {whom} from submitting"),
            (BLOCK, ..) => format!("Let {whom} submit again"),
            (_, Some(qos), Some(_)) => format!("Grant {whom} the QoS {qos}"),
            (_, Some(qos), None) => format!("Take the QoS {qos} from {whom}"),
            _ => {
                format!("Set {} of {whom} from {} to {}", limit.replace('=', " for "), shown(self.from), shown(self.to))
            }
        }
    }
}
