//! Every decision and security event is logged in the transaction that carries it out. No entry holds a secret.

pub mod handlers;
pub mod search;

use std::net::IpAddr;

use serde_json::Value;

use crate::db::Connection;
use crate::error::Result;

/// Who does something, from where, and when.
#[derive(Clone)]
pub struct By {
    pub name: String,
    client: Option<IpAddr>,
    pub at: i64,
}

impl By {
    pub fn new(name: &str, client: Option<IpAddr>, at: i64) -> Self {
        Self { name: name.into(), client, at }
    }

    /// For what the passing of time brings about. No user name has a space.
    pub fn portal(at: i64) -> Self {
        Self::new("the portal", None, at)
    }

    /// `event` is an area and a verb, such as `account.suspended`.
    pub async fn changed(
        &self,
        db: &mut Connection,
        event: &str,
        subject: &str,
        before: Value,
        after: Value,
    ) -> Result {
        let text = |value: Value| (!value.is_null()).then(|| value.to_string());
        let sql =
            "INSERT INTO audit (at, actor, client, event, subject, old_value, new_value) VALUES (?, ?, ?, ?, ?, ?, ?)";
        let insert = sqlx::query(sql).bind(self.at).bind(&self.name);
        let insert = insert.bind(self.client.map(|client| client.to_canonical().to_string())).bind(event).bind(subject);
        insert.bind(text(before)).bind(text(after)).execute(db).await?;
        Ok(())
    }

    /// For an event that replaces nothing.
    pub async fn did(&self, db: &mut Connection, event: &str, subject: &str, details: Value) -> Result {
        self.changed(db, event, subject, Value::Null, details).await
    }
}

/// Named values, as an entry holds them.
pub fn values<'a>(fields: impl IntoIterator<Item = (&'a str, String)>) -> Value {
    fields.into_iter().filter(|(_, value)| !value.is_empty()).collect()
}
