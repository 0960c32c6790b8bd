use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Facts, Time, Wish};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RequestState {
    Waiting,
    Approved,
    Rejected,
    Withdrawn,
    /// An exception that was ended early.
    Revoked,
    /// An exception whose time is up, or a request that came too late to matter.
    Expired,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Request {
    pub id: i64,
    pub user: String,
    #[serde(skip)]
    pub user_name: String,
    /// An exception without one is the user's own.
    pub project: Option<String>,
    pub asked: Wish,
    /// As approved, which may be other than what was asked.
    pub granted: Option<Wish>,
    pub reason: String,
    pub state: RequestState,
    pub created_at: Time,
    pub decided_at: Option<Time>,
    pub decided_by: Option<String>,
    pub answer: String,
    /// These three are for an exception that was revoked, or has expired.
    pub ended_at: Option<Time>,
    pub ended_by: Option<String>,
    pub end_reason: String,
    /// When a raised limit or a network opening ends.
    pub ends_at: Option<Time>,
    /// The viewer is one of those who decide such a request.
    #[serde(skip)]
    pub decides: bool,
    /// Withdraw it while it waits, or revoke it while it is in force.
    #[serde(skip)]
    pub may_end: bool,
}

impl Request {
    /// What counts now.
    pub fn wish(&self) -> &Wish {
        self.granted.as_ref().unwrap_or(&self.asked)
    }

    pub fn may_decide(&self) -> bool {
        self.decides && self.state == RequestState::Waiting
    }

    pub fn in_force(&self) -> bool {
        self.state == RequestState::Approved && self.asked.kind().is_exception()
    }

    /// What was approved is not what was asked for.
    pub fn is_amended(&self) -> bool {
        !self.answer.is_empty() && self.granted.as_ref().is_some_and(|granted| granted.amends(&self.asked, None))
    }

    /// Who brought about its present state, and why.
    pub fn latest_word(&self) -> (&str, &str) {
        match &self.ended_by {
            Some(by) => (by, &self.end_reason),
            None => (self.decided_by.as_deref().unwrap_or_default(), &self.answer),
        }
    }

    /// Such as `Top-up for vision`.
    pub fn title(&self) -> String {
        let whom = match self.wish() {
            Wish::Project { name, .. } => return format!("New project {name}"),
            Wish::Join { .. } => {
                return format!("Membership of {} for {}", self.project.as_deref().unwrap_or_default(), self.user);
            }
            Wish::Extension { job, .. } => format!("job {job}"),
            _ => self.project.clone().unwrap_or_else(|| self.user.clone()),
        };
        format!("{} for {whom}", self.asked.kind().title())
    }
}

/// A request, with what one needs to know to decide it.
#[derive(Debug)]
pub struct Case {
    pub request: Request,
    pub background: Facts,
    /// What should give pause.
    pub doubts: Vec<String>,
}

/// What the forms of requests offer.
#[derive(Debug, Default)]
pub struct Offer {
    pub projects: Vec<String>,
    pub gpu_types: Vec<(String, scheduler_bridge::units::Price)>,
    /// Those that not every project may use.
    pub qos: Vec<String>,
}
