//! Every mail that the portal sends. A template gives the paragraphs, and the layouts make them text and HTML.

use askama::Template;
use scheduler_bridge::units::JobId;

#[derive(Template)]
pub enum Letter<'a> {
    /// Goes to an address that nobody has proved yet, so it carries no free text.
    #[template(path = "confirm.txt")]
    Confirm { username: &'a str, token: &'a str },
    #[template(path = "already_registered.txt")]
    AlreadyRegistered { username: &'a str },
    #[template(path = "new_request.txt")]
    NewRequest { username: &'a str, name: &'a str, affiliation: &'a str },
    #[template(path = "approved.txt")]
    Approved { username: &'a str, project: &'a str },
    #[template(path = "rejected.txt")]
    Rejected { username: &'a str, reason: &'a str },
    #[template(path = "invited.txt")]
    Invited { username: &'a str, project: &'a str, token: &'a str },
    #[template(path = "reset.txt")]
    Reset { username: &'a str, token: &'a str },
    #[template(path = "password_changed.txt")]
    PasswordChanged { username: &'a str },
    #[template(path = "job_expired.txt")]
    JobExpired { job: JobId, name: &'a str, project: &'a str },
}

impl Letter<'_> {
    /// The subject, and the label and path of the one link.
    pub(super) fn envelope(&self) -> (String, &'static str, String) {
        let reset = crate::accounts::links::reset_path;
        match self {
            Self::Confirm { token, .. } => {
                ("Confirm your address".into(), "Confirm my address", format!("/confirm?token={token}"))
            }
            Self::AlreadyRegistered { .. } => {
                ("You already have an account".into(), "Reset my password", "/reset".into())
            }
            Self::NewRequest { username, .. } => {
                (format!("{username} asks for an account"), "Open the inbox", "/admin".into())
            }
            Self::Approved { .. } => ("Your account is approved".into(), "Log in", "/login".into()),
            Self::Rejected { .. } => ("Your request was declined".into(), "Register again", "/register".into()),
            Self::Invited { token, .. } => ("An account was made for you".into(), "Choose my password", reset(token)),
            Self::Reset { token, .. } => ("Reset your password".into(), "Choose a new password", reset(token)),
            Self::PasswordChanged { .. } => ("Your password was changed".into(), "Reset my password", "/reset".into()),
            Self::JobExpired { job, .. } => (format!("Job {job} was cancelled"), "See the job", format!("/jobs/{job}")),
        }
    }
}
