use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// Has not yet followed the link in the confirmation mail.
    Unconfirmed,
    /// Waits for an admin.
    Pending,
    Rejected,
    Active,
    Suspended,
    Expired,
    /// For good. Only its name and its ledger remain.
    Closed,
    /// Stands for a user of Slurm whom no sign-in is linked to.
    Imported,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Account {
    pub id: i64,
    pub username: String,
    pub name: String,
    pub email: String,
    pub email_confirmed: bool,
    pub affiliation: String,
    pub purpose: String,
    pub status: Status,
    pub admin: bool,
    pub unix_account: Option<String>,
    pub created_at: Time,
    /// What the admin said who set the status.
    pub status_reason: Option<String>,
    pub expires_at: Option<Time>,
    pub has_password: bool,
    pub has_totp: bool,
}

impl Account {
    /// Changes with its rights and its last day. A form carries it, so that a stale form undoes nothing.
    pub fn version(&self) -> String {
        format!("{} {}", self.admin, self.expires_at.unwrap_or_default().timestamp())
    }
}

/// Mail that a user can do without. Mail about their account's security cannot be turned off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Topic {
    Jobs,
    Decisions,
    Allocations,
    Statements,
    Expiry,
    Requests,
    Digest,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct MailChoices {
    pub muted: Vec<Topic>,
    /// The `--mail-type` of a job that gives none.
    pub job_mail: String,
    /// An address that waits to be confirmed.
    pub pending_email: Option<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct SshKey {
    pub id: i64,
    pub label: String,
    pub fingerprint: String,
    pub created_at: Time,
}

/// A browser that is logged in.
#[derive(Debug)]
pub struct Login {
    pub key: String,
    pub browser: String,
    pub client: String,
    pub created_at: Time,
    pub current: bool,
}

/// Who the user is to a provider or a directory.
#[derive(Debug)]
pub struct Identity {
    pub id: i64,
    pub label: String,
    pub created_at: Time,
}

/// The names of the ways to log in that the site has, besides a password.
#[derive(Clone, Debug, Default)]
pub struct Providers {
    pub oidc: Option<String>,
    pub ldap: Option<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct ApiToken {
    pub id: i64,
    pub label: String,
    pub scopes: Vec<Scope>,
    pub created_at: Time,
    pub expires_at: Time,
}

/// What a token may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    Read,
    Jobs,
    Files,
    Manage,
    Admin,
}

impl Scope {
    pub const ALL: [Self; 5] = [Self::Read, Self::Jobs, Self::Files, Self::Manage, Self::Admin];
    pub const USUAL: &str = "read,jobs,files";

    pub fn name(self) -> &'static str {
        ["read", "jobs", "files", "manage", "admin"][self as usize]
    }

    pub fn meaning(self) -> &'static str {
        [
            "see jobs, logs, projects and usage",
            "submit and steer jobs, which can reach your files",
            "read and change your files",
            "make requests, and change projects and accounts",
            "use your rights as an admin in those",
        ][self as usize]
    }
}

/// One rule of the password policy, and whether what was typed meets it.
#[derive(Debug)]
pub struct PasswordRule {
    pub text: String,
    pub met: bool,
    /// What to do about it.
    pub advice: Option<String>,
}
