use chrono_tz::Tz;
use scheduler_bridge::units::GpuSeconds;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Grant, Time};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Lead,
    /// Looks after the members, and sees their use.
    Manager,
    #[default]
    Member,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Lead => "lead",
            Self::Manager => "manager",
            Self::Member => "member",
        }
    }

    /// Whether someone in this role may give `other` to a person, or take it from them.
    pub fn governs(self, other: Self) -> bool {
        self == Self::Lead || (self == Self::Manager && other == Self::Member)
    }
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Project {
    #[serde(skip)]
    pub id: i64,
    pub name: String,
    pub title: String,
    /// The viewer's. An admin may have none.
    pub role: Option<Role>,
    /// The one in force.
    pub allocation: Option<Allocation>,
    /// When the allocation would run out at the pace of up to 30 days back, if that is before it ends.
    pub runs_out_at: Option<Time>,
}

impl Project {
    /// The viewer is a lead or a manager.
    pub fn is_managed(&self) -> bool {
        self.role.is_some_and(|role| role != Role::Member)
    }
}

/// Amounts are GPU-seconds at the cards' prices, but for `raw`.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Allocation {
    pub id: i64,
    pub starts_at: Time,
    pub ends_at: Time,
    pub granted: GpuSeconds,
    pub used: GpuSeconds,
    pub held: GpuSeconds,
    pub left: GpuSeconds,
    /// The time on the cards for which `used` was charged.
    pub raw: GpuSeconds,
    /// Empty if all are allowed.
    pub gpu_types: Vec<String>,
    pub member_cap: Option<GpuSeconds>,
    /// What the viewer has used and holds of it.
    pub own: GpuSeconds,
}

impl Allocation {
    /// Changes with any of its terms. A form carries it, so that a stale form undoes nothing.
    pub fn version(&self) -> String {
        let Self { granted, starts_at, ends_at, gpu_types, member_cap, .. } = self;
        format!(
            "{} {} {} {} {}",
            granted.0,
            starts_at.timestamp(),
            ends_at.timestamp(),
            gpu_types.join(","),
            member_cap.unwrap_or_default().0
        )
    }

    /// `zone` is the site's.
    pub fn terms(&self, zone: Tz) -> Grant {
        let day = |at: Time| at.with_timezone(&zone).date_naive();
        let (from, until) = (day(self.starts_at), day(self.ends_at - chrono::Duration::seconds(1)));
        Grant { gpu_seconds: self.granted, from, until, gpu_types: self.gpu_types.clone(), member_cap: self.member_cap }
    }
}

/// A ledger entry that a person decided.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Adjustment {
    pub at: Time,
    pub kind: String,
    pub amount: GpuSeconds,
    pub job: Option<i64>,
    pub by: String,
    pub note: String,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Invitation {
    pub id: i64,
    pub project: String,
    pub email: String,
    pub role: Role,
    pub by: String,
    pub by_admin: bool,
    /// Whoever has its link then reads that mailbox.
    pub mailed: bool,
    pub expires_at: Time,
}

/// A row of a class list, and what importing it does.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ClassRow {
    pub line: u64,
    pub name: String,
    pub email: String,
    pub username: String,
    pub role: Role,
    pub outcome: Result<Enrolment, String>,
    /// What there is to know of an existing account or, with mail off, where a new user chooses their password.
    pub note: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Enrolment {
    NewAccount,
    Joins,
    AlreadyMember,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Member {
    pub username: String,
    pub name: String,
    pub role: Role,
    /// Used and held of the allocation in force, if the viewer may know.
    pub taken: Option<GpuSeconds>,
}
