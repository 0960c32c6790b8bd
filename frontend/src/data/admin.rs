use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::Time;

/// How mail is doing.
#[derive(Debug)]
pub enum MailHealth {
    Off,
    Working,
    Failing { waiting: i64, error: String },
}

/// A mail that waits. Its text is never shown, since it may hold a link that works.
#[derive(Debug, Serialize, JsonSchema)]
pub struct QueuedMail {
    pub id: i64,
    pub recipient: String,
    pub subject: String,
    pub created_at: Time,
    pub tries: u32,
    pub next_try_at: Time,
    pub last_error: Option<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct AuditEntry {
    pub id: i64,
    pub at: Time,
    pub actor: String,
    pub client: Option<String>,
    pub event: String,
    pub subject: String,
    pub before: Value,
    pub after: Value,
}

#[derive(Clone, Debug, Default, Serialize, serde::Deserialize, JsonSchema)]
pub struct PortalStatus {
    /// Empty if there is none.
    pub announcement: String,
    /// After a restore, until an admin resumes them.
    pub jobs_paused: bool,
    pub mail_paused: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Fine,
    Warning,
    Problem,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Checkup {
    pub part: &'static str,
    pub health: Health,
    /// With the fix.
    pub message: String,
}
