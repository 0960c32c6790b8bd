use chrono::{Datelike, Days, Months, NaiveDate, Weekday};
use chrono_tz::Tz;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Adjustment, Allocation, Facts};

macro_rules! amounts {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// What is summed. The order of the fields is part of the stored totals.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
        pub struct Amounts {
            $($(#[$doc])* pub $name: i64,)*
        }

        impl Amounts {
            pub const NAMES: &[&str] = &[$(stringify!($name)),*];

            #[inline]
            pub fn add(&mut self, other: &Self, times: i64) {
                $(self.$name += times * other.$name;)*
            }

            pub fn map(self, change: impl Fn(i64) -> i64) -> Self {
                Self { $($name: change(self.$name)),* }
            }

            /// From each field's place.
            #[inline]
            pub fn from_fn(mut value: impl FnMut(usize) -> i64) -> Self {
                let [$($name),*] = std::array::from_fn(&mut value);
                Self { $($name),* }
            }

            pub fn values(self) -> impl Iterator<Item = i64> {
                [$(self.$name),*].into_iter()
            }
        }
    };
}

amounts! {
    gpu_seconds,
    /// At the cards' prices, less refunds.
    charged_gpu_seconds,
    cpu_seconds,
    /// Each counts once, on the day that it started.
    jobs,
    /// Of those jobs, from submission to start.
    wait_seconds,
    failed_gpu_seconds,
    /// Those of failed runs, and the idle ones of all others.
    lost_gpu_seconds,
    /// While sensors were read.
    measured_gpu_seconds,
    idle_gpu_seconds,
    energy_joules,
    /// With no real card.
    simulated_gpu_seconds,
}

impl<'a> std::iter::Sum<&'a Self> for Amounts {
    fn sum<I: Iterator<Item = &'a Self>>(all: I) -> Self {
        let mut sum = Self::default();
        all.for_each(|each| sum.add(each, 1));
        sum
    }
}

impl Amounts {
    pub fn mean_wait_seconds(&self) -> Option<i64> {
        (self.wait_seconds + self.jobs / 2).checked_div(self.jobs)
    }

    /// The share of the measured time in which the cards were not idle.
    pub fn efficiency(&self) -> Option<f64> {
        (self.measured_gpu_seconds > 0).then(|| 1.0 - self.idle_gpu_seconds as f64 / self.measured_gpu_seconds as f64)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Dimension {
    #[default]
    Project,
    User,
    GpuType,
    Partition,
    Qos,
}

impl Dimension {
    pub const ALL: [Self; 5] = [Self::Project, Self::User, Self::GpuType, Self::Partition, Self::Qos];
    /// Stands for no GPU, no partition or no QoS.
    pub const NONE: &str = "(none)";

    /// Its filter's and its column's.
    pub fn key(self) -> &'static str {
        ["project", "user", "gpu_type", "partition", "qos"][self as usize]
    }

    pub fn title(self) -> &'static str {
        ["Project", "User", "GPU type", "Partition", "QoS"][self as usize]
    }
}

/// A first and a last day.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Period {
    pub from: NaiveDate,
    pub to: NaiveDate,
}

impl Period {
    pub fn days(self) -> i64 {
        (self.to - self.from).num_days() + 1
    }

    pub fn fields(self) -> Facts {
        vec![("from", self.from.to_string()), ("to", self.to.to_string())]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Grain {
    Day,
    /// From Monday.
    Week,
    Month,
}

impl Grain {
    pub fn key(self) -> &'static str {
        ["day", "week", "month"][self as usize]
    }

    pub fn around(self, day: NaiveDate) -> Period {
        let (week, month) = (day.week(Weekday::Mon), day - Days::new(day.day0().into()));
        match self {
            Self::Day => Period { from: day, to: day },
            Self::Week => Period { from: week.first_day(), to: week.last_day() },
            Self::Month => Period { from: month, to: month + Months::new(1) - Days::new(1) },
        }
    }

    /// The first and the last may be cut short.
    pub fn cut(self, whole: Period) -> Vec<Period> {
        let starting = |from| (from <= whole.to).then(|| Period { from, to: self.around(from).to.min(whole.to) });
        std::iter::successors(starting(whole.from), |last| starting(last.to + Days::new(1))).collect()
    }
}

/// What a chart shows, and groups are ranked by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    #[default]
    Charged,
    GpuHours,
    CpuHours,
    Jobs,
    Lost,
    Energy,
}

impl Measure {
    pub fn of(self, amounts: &Amounts) -> i64 {
        match self {
            Self::Charged => amounts.charged_gpu_seconds,
            Self::GpuHours => amounts.gpu_seconds,
            Self::CpuHours => amounts.cpu_seconds,
            Self::Jobs => amounts.jobs,
            Self::Lost => amounts.lost_gpu_seconds,
            Self::Energy => amounts.energy_joules,
        }
    }
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Group {
    pub name: String,
    pub amounts: Amounts,
}

/// Use over time, by one dimension.
#[derive(Debug)]
pub struct Usage {
    /// Those of the job list that give the same jobs, less the days.
    pub filters: Facts,
    pub range: Period,
    /// Where days begin.
    pub timezone: Tz,
    pub by: Dimension,
    pub per: Grain,
    pub measure: Measure,
    pub total: Amounts,
    pub periods: Vec<(Period, Amounts)>,
    /// The largest groups, in each period.
    pub series: Vec<(String, Vec<Amounts>)>,
    pub largest: Vec<Group>,
    /// One page of them, largest first, and how many come before it and there are.
    pub groups: Vec<Group>,
    pub skipped: usize,
    pub group_count: usize,
}

#[derive(Debug)]
pub struct Report {
    pub usage: Usage,
    /// GPU-seconds that today's cards could have given.
    pub capacity: i64,
    pub top_users: Vec<Group>,
    pub gpu_types: Vec<Group>,
}

/// What was left of an allocation at the end of each day from `from` on, before holds.
#[derive(Debug)]
pub struct BurnDown {
    pub from: NaiveDate,
    pub left: Vec<i64>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Statement {
    pub project: String,
    pub title: String,
    pub month: Period,
    #[schemars(with = "String")]
    pub timezone: Tz,
    pub total: Amounts,
    pub members: Vec<Group>,
    pub gpu_types: Vec<Group>,
    /// Those that were in force in it, as they stand now.
    pub allocations: Vec<Allocation>,
    pub adjustments: Vec<Adjustment>,
}
