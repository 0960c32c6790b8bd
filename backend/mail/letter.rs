//! Every mail that the portal sends. A template gives the paragraphs, and the layouts make them text and HTML.

use askama::Template;
use chrono::NaiveDate;
use frontend::data::{Allocation, Facts, Group, Request, RequestState, Statement, Status, Topic, day};
use scheduler_bridge::units::{GpuSeconds, JobId};

use super::jobs::Report;
use crate::accounts::links::reset_path;
use crate::db::word;

#[derive(Template)]
pub enum Letter<'a> {
    /// This and the next two go to an address that nobody has proved yet, so they carry no free text.
    #[template(path = "confirm.txt")]
    Confirm { username: &'a str, token: &'a str, registering: bool },
    #[template(path = "invited.txt")]
    Invited { username: &'a str, project: Option<&'a str>, token: &'a str },
    #[template(path = "invitation.txt")]
    Invitation { by: &'a str, project: &'a str, token: &'a str },
    #[template(path = "already_registered.txt")]
    AlreadyRegistered { username: &'a str },
    #[template(path = "approved.txt")]
    Approved { username: &'a str, project: Option<&'a str> },
    #[template(path = "rejected.txt")]
    Rejected { username: &'a str, reason: &'a str },
    #[template(path = "reset.txt")]
    Reset { username: &'a str, token: &'a str },
    #[template(path = "no_password.txt")]
    NoPassword { username: &'a str },
    /// `what` is a sentence without its full stop.
    #[template(path = "security.txt")]
    Security { username: &'a str, what: &'a str, detail: &'a str },
    #[template(path = "standing.txt")]
    Standing { username: &'a str, status: Status, reason: &'a str },
    #[template(path = "account_ending.txt")]
    AccountEnding { username: &'a str, last_day: NaiveDate },
    #[template(path = "new_request.txt")]
    NewRequest { request: &'a Request },
    #[template(path = "decided.txt")]
    Decided { request: &'a Request },
    #[template(path = "exception_ending.txt")]
    ExceptionEnding { request: &'a Request },
    #[template(path = "membership.txt")]
    Membership { project: &'a str, by: &'a str, role: Option<&'a str> },
    #[template(path = "allocation_set.txt")]
    AllocationSet { project: &'a str, by: &'a str, facts: Facts },
    #[template(path = "allocation_used.txt")]
    AllocationUsed { project: &'a str, allocation: &'a Allocation, spent: bool },
    #[template(path = "allocation_ending.txt")]
    AllocationEnding { project: &'a str, left: GpuSeconds, last_day: NaiveDate },
    #[template(path = "refunded.txt")]
    Refunded { job: JobId, number: &'a str, amount: GpuSeconds, project: &'a str, reason: &'a str },
    #[template(path = "job.txt")]
    Job { report: &'a Report },
    #[template(path = "statement.txt")]
    Statement { statement: &'a Statement },
    #[template(path = "digest.txt")]
    Digest { parts: &'a [(String, Vec<String>)] },
}

fn lists(statement: &Statement) -> Vec<(&str, &[Group])> {
    vec![("By member", &statement.members), ("By GPU type", &statement.gpu_types)]
}

fn hours(seconds: &i64) -> String {
    GpuSeconds(*seconds).in_hours()
}

fn lines(facts: &Facts) -> String {
    facts.iter().map(|(name, value)| format!("{name}: {value}\n")).collect()
}

impl Letter<'_> {
    /// Nothing if it cannot be turned off.
    pub(super) fn topic(&self) -> Option<Topic> {
        match self {
            Self::NewRequest { .. } => Some(Topic::Requests),
            Self::Decided { .. } | Self::Membership { .. } | Self::AllocationSet { .. } | Self::Refunded { .. } => {
                Some(Topic::Decisions)
            }
            Self::AllocationUsed { .. } => Some(Topic::Allocations),
            Self::AccountEnding { .. } | Self::AllocationEnding { .. } => Some(Topic::Expiry),
            // The contact of a network opening has agreed to be asked.
            Self::ExceptionEnding { request } => {
                (request.asked.kind() != frontend::data::Kind::Network).then_some(Topic::Expiry)
            }
            Self::Job { report } => Some(if report.expired { Topic::Expiry } else { Topic::Jobs }),
            Self::Statement { .. } => Some(Topic::Statements),
            Self::Digest { .. } => Some(Topic::Digest),
            _ => None,
        }
    }

    /// Text to show as it is, below the paragraphs.
    pub(super) fn quote(&self) -> &str {
        if let Self::Job { report } = self { &report.tail } else { "" }
    }

    /// The subject, and the label and path of the one link.
    pub(super) fn envelope(&self) -> (String, &'static str, String) {
        let of_request = |subject, label, request: &Request| (subject, label, format!("/requests/{}", request.id));
        let of_project = |subject, project| (subject, "See the project", format!("/projects/{project}"));
        match self {
            Self::Confirm { token, .. } => {
                ("Confirm your address".into(), "Confirm my address", format!("/confirm?token={token}"))
            }
            Self::Invited { token, .. } => {
                ("An account was made for you".into(), "Choose my password", reset_path(token))
            }
            Self::Invitation { project, token, .. } => {
                (format!("You are invited to {project}"), "See the invitation", format!("/invitation?token={token}"))
            }
            Self::AlreadyRegistered { .. } => {
                ("You already have an account".into(), "Reset my password", "/reset".into())
            }
            Self::Approved { .. } => ("Your account is approved".into(), "Log in", "/login".into()),
            Self::Rejected { .. } => ("Your request was declined".into(), "Register again", "/register".into()),
            Self::Reset { token, .. } => ("Reset your password".into(), "Choose a new password", reset_path(token)),
            Self::NoPassword { .. } => ("Your account has no password".into(), "Log in", "/login".into()),
            Self::Security { what, .. } => ((*what).into(), "Review my account", "/account/security".into()),
            Self::Standing { status, .. } => {
                (format!("Your account is {}", word(status)), "Open the portal", "/".into())
            }
            Self::AccountEnding { last_day, .. } => {
                (format!("Your account ends on {}", day(*last_day)), "See my files and jobs", "/jobs".into())
            }
            Self::NewRequest { request } if request.asked.kind() == frontend::data::Kind::Account => {
                of_request(format!("{} asks for an account", request.user), "Decide", request)
            }
            Self::NewRequest { request } => of_request(format!("To decide: {}", request.title()), "Decide", request),
            Self::Decided { request } => {
                of_request(format!("{}: {}", request.title(), word(request.state)), "See the request", request)
            }
            Self::ExceptionEnding { request } => {
                of_request(format!("Still needed? {}", request.title()), "Renew it or end it", request)
            }
            Self::Membership { project, role: None, .. } => {
                (format!("You were removed from {project}"), "See my projects", "/projects".into())
            }
            Self::Membership { project, role: Some(role), .. } => {
                of_project(format!("You are a {role} of {project}"), project)
            }
            Self::AllocationSet { project, .. } => of_project(format!("The allocation of {project} was set"), project),
            Self::AllocationUsed { project, spent, .. } => {
                of_project(format!("{project} has used {}% of its GPU-hours", if *spent { 100 } else { 80 }), project)
            }
            Self::AllocationEnding { project, last_day, .. } => (
                format!("The allocation of {project} ends on {}", day(*last_day)),
                "Ask for a renewal",
                format!("/requests/new/renewal?project={project}"),
            ),
            Self::Refunded { job, number, .. } => {
                (format!("Job {number} was refunded"), "See the job", format!("/jobs/{job}"))
            }
            Self::Job { report } => (report.subject.clone(), "See the job", format!("/jobs/{}", report.job)),
            Self::Statement { statement: Statement { project, month, .. } } => (
                format!("Statement of {project} for {}", month.from.format("%B %Y")),
                "See and print it",
                format!("/projects/{project}/statement?month={}", month.from.format("%Y-%m")),
            ),
            Self::Digest { .. } => ("Daily digest".into(), "Open the inbox", "/admin".into()),
        }
    }
}
