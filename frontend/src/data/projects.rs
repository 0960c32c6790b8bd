use scheduler_bridge::units::GpuSeconds;
use serde::{Deserialize, Serialize};

use super::Time;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Lead,
    #[default]
    Member,
}

#[derive(Clone, Debug, Serialize)]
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

/// Amounts are GPU-seconds at the cards' prices.
#[derive(Clone, Debug, Serialize)]
pub struct Allocation {
    #[serde(skip)]
    pub id: i64,
    pub starts_at: Time,
    pub ends_at: Time,
    pub granted: GpuSeconds,
    pub used: GpuSeconds,
    pub held: GpuSeconds,
    pub left: GpuSeconds,
}

#[derive(Debug)]
pub struct Member {
    pub username: String,
    pub name: String,
    pub role: Role,
}
