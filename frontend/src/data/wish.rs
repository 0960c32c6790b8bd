//! What can be asked for: as data, as the fields of its form, and in words.

use chrono::NaiveDate;
use chrono::format::{Fixed, Item, Numeric, Pad};
use scheduler_bridge::network::Opening;
use scheduler_bridge::rules::Raise;
use scheduler_bridge::units::{GpuSeconds, JobId, Minutes};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Role;

pub type Facts = Vec<(&'static str, String)>;

/// The value of the field `project` that stands for none.
pub const NO_PROJECT: &str = "-";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Account,
    Reset,
    Project,
    Renewal,
    TopUp,
    Join,
    Limit,
    Extension,
    Network,
}

impl Kind {
    pub fn title(self) -> &'static str {
        match self {
            Self::Account => "New account",
            Self::Reset => "Password reset",
            Self::Project => "New project",
            Self::Renewal => "Renewal",
            Self::TopUp => "Top-up",
            Self::Join => "Membership",
            Self::Limit => "Raised limit",
            Self::Extension => "More time",
            Self::Network => "Network access",
        }
    }

    /// The fields that whoever approves may change.
    pub fn terms(self) -> &'static [&'static str] {
        match self {
            Self::Account => &["project", "role"],
            Self::Reset => &[],
            Self::Project => &["name", "title", "hours", "from", "until", "gpu_types", "member_cap"],
            Self::Renewal => &["hours", "from", "until", "gpu_types", "member_cap"],
            Self::TopUp => &["hours"],
            Self::Join => &["role"],
            Self::Limit => &["time", "gpus", "jobs", "qos", "until"],
            Self::Extension => &["time"],
            Self::Network => &["destination", "ports", "protocol", "contact", "until"],
        }
    }

    pub fn is_exception(self) -> bool {
        matches!(self, Self::Limit | Self::Extension | Self::Network)
    }
}

/// The terms of an allocation. Days are the site's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Grant {
    pub gpu_seconds: GpuSeconds,
    pub from: NaiveDate,
    pub until: NaiveDate,
    /// Empty if all are allowed.
    pub gpu_types: Vec<String>,
    pub member_cap: Option<GpuSeconds>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Wish {
    Account { project: Option<String>, role: Role },
    Reset,
    Project { name: String, title: String, allocation: Grant },
    Renewal { allocation: Grant },
    TopUp { gpu_seconds: GpuSeconds },
    Join { role: Role },
    Limit { raise: Raise, until: NaiveDate },
    Extension { job: JobId, minutes: Minutes },
    Network { opening: Opening, contact: String, until: NaiveDate },
}

/// Hours as a field takes them, exact to the second. Three decimals would read as thousands.
pub fn typed_hours(amount: GpuSeconds) -> String {
    match amount.0 {
        seconds if seconds % 36 == 0 => amount.hours().to_string(),
        _ => format!("{:.4}", amount.hours()),
    }
}

pub fn day(date: NaiveDate) -> String {
    const PATTERN: [Item; 5] = [
        Item::Numeric(Numeric::Day, Pad::None),
        Item::Literal(" "),
        Item::Fixed(Fixed::ShortMonthName),
        Item::Literal(" "),
        Item::Numeric(Numeric::Year, Pad::Zero),
    ];
    let mut text = String::with_capacity(11);
    let _ = date.format_with_items(PATTERN.iter()).write_to(&mut text);
    text
}

fn text(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

impl Grant {
    pub fn fields(&self) -> Facts {
        vec![
            ("hours", typed_hours(self.gpu_seconds)),
            ("from", self.from.to_string()),
            ("until", self.until.to_string()),
            ("gpu_types", self.gpu_types.join(",")),
            ("member_cap", text(self.member_cap.map(typed_hours))),
        ]
    }

    /// The same terms, for as long again from another day, but for a year at most.
    pub fn renewed(self, from: NaiveDate) -> Self {
        let until = (from + (self.until - self.from)).min(from + chrono::Months::new(12) - chrono::Days::new(1));
        Self { from, until, ..self }
    }

    pub fn facts(&self) -> Facts {
        let mut facts = vec![
            ("GPU-hours", self.gpu_seconds.in_hours()),
            ("Period", format!("{} to {}", day(self.from), day(self.until))),
        ];
        facts.extend((!self.gpu_types.is_empty()).then(|| ("GPU types", self.gpu_types.join(", "))));
        facts.extend(self.member_cap.map(|cap| ("Cap per member", format!("{} GPU-hours", cap.in_hours()))));
        facts
    }
}

pub fn raise_fields(raise: &Raise) -> Facts {
    vec![
        ("time", text(raise.time_minutes)),
        ("gpus", text(raise.gpus)),
        ("jobs", text(raise.jobs)),
        ("qos", raise.qos.join(",")),
    ]
}

impl Wish {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Account { .. } => Kind::Account,
            Self::Reset => Kind::Reset,
            Self::Project { .. } => Kind::Project,
            Self::Renewal { .. } => Kind::Renewal,
            Self::TopUp { .. } => Kind::TopUp,
            Self::Join { .. } => Kind::Join,
            Self::Limit { .. } => Kind::Limit,
            Self::Extension { .. } => Kind::Extension,
            Self::Network { .. } => Kind::Network,
        }
    }

    /// The last day of an exception that has one.
    pub fn until(&self) -> Option<NaiveDate> {
        if let Self::Limit { until, .. } | Self::Network { until, .. } = self { Some(*until) } else { None }
    }

    /// Whether it differs from `asked`. A first day that has only moved on to `today` is no difference.
    pub fn amends(&self, asked: &Self, today: Option<NaiveDate>) -> bool {
        let moved_on = |now: &String, was: &String| was < now && *now == text(today);
        let differs = |((name, now), (_, was)): ((&str, String), (&str, String))| {
            now != was && !(name == "from" && moved_on(&now, &was))
        };
        ![Kind::Account, Kind::Join].contains(&self.kind())
            && self.fields().into_iter().zip(asked.fields()).any(differs)
    }

    /// The values that, typed into its form, give it again.
    pub fn fields(&self) -> Facts {
        let mut fields = match self {
            Self::Account { project, role } => {
                vec![("project", project.as_deref().unwrap_or(NO_PROJECT).into()), ("role", role.name().into())]
            }
            Self::Reset => Vec::new(),
            Self::Project { name, title, allocation } => {
                [vec![("name", name.clone()), ("title", title.clone())], allocation.fields()].concat()
            }
            Self::Renewal { allocation } => allocation.fields(),
            Self::TopUp { gpu_seconds } => vec![("hours", typed_hours(*gpu_seconds))],
            Self::Join { role } => vec![("role", role.name().into())],
            Self::Limit { raise, .. } => raise_fields(raise),
            Self::Extension { job, minutes } => vec![("job", job.to_string()), ("time", minutes.to_string())],
            Self::Network { opening, contact, .. } => vec![
                ("destination", opening.destination.clone()),
                ("ports", opening.port_list()),
                ("protocol", opening.protocol.name().into()),
                ("contact", contact.clone()),
            ],
        };
        fields.extend(self.until().map(|until| ("until", until.to_string())));
        fields
    }

    pub fn facts(&self) -> Facts {
        let mut facts = match self {
            Self::Account { project, role } => {
                Vec::from_iter(project.as_ref().map(|name| ("Project", format!("{name}, as {}", role.name()))))
            }
            Self::Reset => Vec::new(),
            Self::Project { title, allocation, .. } => [vec![("Title", title.clone())], allocation.facts()].concat(),
            Self::Renewal { allocation } => allocation.facts(),
            Self::TopUp { gpu_seconds } => vec![("More GPU-hours", gpu_seconds.in_hours())],
            Self::Join { role } => vec![("Role", role.name().into())],
            Self::Limit { raise, .. } => {
                let names = ["Time for a job", "GPUs", "Jobs at once", "QoS"];
                let named = names.into_iter().zip(raise_fields(raise)).map(|(name, (_, value))| (name, value));
                named.filter(|(_, value)| !value.is_empty()).collect()
            }
            Self::Extension { minutes, .. } => vec![("More time", minutes.to_string())],
            Self::Network { opening, contact, .. } => vec![
                ("Destination", opening.destination.clone()),
                ("Ports", format!("{} {}", opening.protocol.name().to_uppercase(), opening.port_list())),
                ("Contact", contact.clone()),
            ],
        };
        facts.extend(self.until().map(|until| ("Until", day(until))));
        facts
    }
}
