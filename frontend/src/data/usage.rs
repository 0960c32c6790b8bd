use chrono::NaiveDate;
use chrono_tz::Tz;
use scheduler_bridge::units::GpuSeconds;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Range {
    #[default]
    #[serde(rename = "30d")]
    Month,
    #[serde(rename = "90d")]
    Quarter,
    /// By month, where the others are by day.
    #[serde(rename = "12m")]
    Year,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GroupBy {
    #[default]
    Project,
    User,
    GpuType,
}

#[derive(Debug, Serialize)]
pub struct Usage {
    pub range: Range,
    pub by: GroupBy,
    /// Where days and months begin.
    pub timezone: Tz,
    /// The first day of each period.
    pub periods: Vec<NaiveDate>,
    /// Largest first.
    pub groups: Vec<UsageGroup>,
}

#[derive(Debug, Default, Serialize)]
pub struct UsageGroup {
    pub name: String,
    pub gpu_seconds: GpuSeconds,
    pub charged_gpu_seconds: GpuSeconds,
    /// The part of `gpu_seconds` for which no real card was used.
    pub simulated_gpu_seconds: GpuSeconds,
    pub charged_by_period: Vec<GpuSeconds>,
}
