//! Slurm's accounts, their users and their limits, as sacctmgr and sshare show them.

use std::collections::{BTreeMap, BTreeSet};

use super::call::{Commands, Failure, records};
use super::tres::{GPUS, amounts};
use crate::units::Minutes;

const FIELDS: &str = "Account,User,ParentName,QOS,DefaultQOS,GrpTRESMins,GrpTRES,MaxTRES,GrpSubmit,MaxSubmit,MaxWall";

/// By name, such as `MaxWall`, `GrpTRESMins=gres/gpu` or `QOS=high`. A QoS that may be used has the value 1.
pub type Limits = BTreeMap<String, i64>;

#[derive(Clone, Debug, Default)]
pub struct Association {
    /// Of an account.
    pub parent: String,
    pub default_qos: String,
    /// With those that it inherits.
    pub limits: Limits,
    /// Those that are set on it.
    pub own: Limits,
    /// A user may have one association in each partition. These limits differ between those, and are left out above.
    pub uneven: BTreeSet<String>,
    /// As Slurm counts them against `GrpTRESMins`, with decay.
    pub gpu_minutes_used: i64,
}

#[derive(Clone, Debug, Default)]
pub struct Associations {
    /// By account and user. An account's own has an empty user.
    pub all: BTreeMap<(String, String), Association>,
    /// Each user's default account, and whether they are an operator or more.
    pub users: BTreeMap<String, (String, bool)>,
}

impl Associations {
    pub fn get(&self, account: &str, user: &str) -> Option<&Association> {
        self.all.get(&(account.into(), user.into()))
    }

    /// The accounts that have others below them.
    pub fn parents(&self) -> BTreeSet<&str> {
        self.all.iter().filter(|((_, user), _)| user.is_empty()).map(|(_, each)| each.parent.as_str()).collect()
    }

    /// For reading back budgets that were worked out from the `earlier` usage.
    pub fn with_usage_of(mut self, earlier: &Self) -> Self {
        for (key, each) in &mut self.all {
            each.gpu_minutes_used = earlier.all.get(key).map_or(0, |before| before.gpu_minutes_used);
        }
        self
    }
}

fn limits([.., qos, _, budget, together, per_job, submitted, jobs, time]: [&str; 11]) -> Limits {
    let lists = [("GrpTRESMins", budget), ("GrpTRES", together), ("MaxTRES", per_job)].into_iter();
    let of_tres =
        lists.flat_map(|(name, list)| amounts(list).map(move |(tres, amount)| (format!("{name}={tres}"), amount)));
    let plain = [
        ("GrpSubmitJobs", submitted.parse().ok()),
        ("MaxSubmitJobs", jobs.parse().ok()),
        ("MaxWall", Minutes::from_slurm(time).map(|limit| limit.0)),
    ];
    let qos =
        qos.split(',').filter(|name| !name.is_empty()).map(|name| (format!("QOS={}", name.trim_start_matches('+')), 1));
    of_tres.chain(plain.into_iter().filter_map(|(name, value)| Some((name.into(), value?)))).chain(qos).collect()
}

impl Commands {
    pub async fn associations(self, cluster: &str) -> Result<Associations, Failure> {
        let show = format!("sacctmgr --noheader --parsable show associations cluster={cluster} format={FIELDS}");
        let users = format!(
            "sacctmgr --noheader --parsable show users cluster={cluster} format=User,DefaultAccount,AdminLevel"
        );
        let (whole, own, users) =
            (self.ask(&show).await?, self.ask(&format!("{show} WOPLimits")).await?, self.ask(&users).await?);
        let used = self.ask("sshare --all --noheader --parsable --format=Account,User,GrpTRESRaw").await?;
        let key = |account: &str, user: &str| (account.trim().to_lowercase(), user.to_lowercase());
        let mut found = Associations::default();
        for (text, is_own) in [(&whole, false), (&own, true)] {
            let mut seen = BTreeSet::new();
            for fields in records::<11>("sacctmgr", text, "|") {
                let fields @ [account, user, parent, _, default_qos, ..] = fields?;
                let new =
                    || Association { parent: parent.into(), default_qos: default_qos.into(), ..Default::default() };
                let each = found.all.entry(key(account, user)).or_insert_with(new);
                let (kept, row) = (if is_own { &mut each.own } else { &mut each.limits }, limits(fields));
                if seen.insert(key(account, user)) {
                    *kept = row;
                } else {
                    each.uneven.extend(
                        kept.keys().chain(row.keys()).filter(|name| kept.get(*name) != row.get(*name)).cloned(),
                    );
                    kept.retain(|name, _| !each.uneven.contains(name));
                }
            }
        }
        for fields in records("sshare", &used, "|") {
            let [account, user, used] = fields?;
            let minutes = amounts(used).find(|(name, _)| *name == GPUS).map_or(0, |(_, minutes)| minutes);
            found.all.entry(key(account, user)).and_modify(|each| each.gpu_minutes_used += minutes);
        }
        for fields in records("sacctmgr", &users, "|") {
            let [user, account, level] = fields?;
            found.users.insert(user.to_lowercase(), (account.into(), ["Operator", "Administrator"].contains(&level)));
        }
        Ok(found)
    }

    /// Each line is a command of sacctmgr. It goes on after one that fails.
    pub async fn change(self, lines: &[String]) -> Result<(), Failure> {
        self.run(Self::command("sacctmgr --immediate --quiet"), lines.join("\n") + "\nquit\n").await.map(drop)
    }
}
