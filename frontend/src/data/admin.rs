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
