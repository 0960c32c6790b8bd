use serde::{Deserialize, Serialize};

use super::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// Has not yet followed the link in the confirmation mail.
    Unconfirmed,
    /// Waits for an admin.
    Pending,
    Active,
    Rejected,
}

#[derive(Clone, Debug)]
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
    pub rejection: Option<String>,
    pub reset_asked_at: Option<Time>,
}

#[derive(Debug)]
pub struct ApiToken {
    pub id: i64,
    pub label: String,
    pub created_at: Time,
}

/// One rule of the password policy, and whether what was typed meets it.
#[derive(Debug)]
pub struct PasswordRule {
    pub text: String,
    pub met: bool,
    /// What to do about it.
    pub advice: Option<String>,
}

/// How mail is doing, for admins.
#[derive(Debug)]
pub enum MailHealth {
    Off,
    Working,
    Failing { waiting: i64, error: String },
}
