//! Finds entries of the audit log, newest first.

use std::ops::Range;

use frontend::data::{AuditEntry, Paged};
use serde::Deserialize;
use sqlx::sqlite::SqliteRow;
use sqlx::{QueryBuilder, Row};

use crate::accounts::Actor;
use crate::app::App;
use crate::clock;
use crate::db::Columns;
use crate::error::Result;
use crate::input::Check;

pub const PAGE: u32 = 50;
const MAX_WORDS: usize = 10;

#[derive(Clone, Default, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct Filter {
    /// Each word must be somewhere in the entry.
    search: String,
    /// The part of an event's name before its dot.
    area: String,
    from: String,
    until: String,
    pub after: Option<i64>,
}

fn span(app: &App, filter: &Filter) -> Result<Range<i64>> {
    let (mut check, zone) = (Check::default(), app.machine.site.zone());
    let from = check.date_if_any("from", &filter.from).map_or(i64::MIN, |day| clock::start_of(day, zone));
    let until = check.date_if_any("until", &filter.until).map_or(i64::MAX, |day| clock::end_of(day, zone));
    if filter.search.split_whitespace().count() > MAX_WORDS {
        check.fail("search", format!("Search for at most {MAX_WORDS} words."));
    }
    check.finish().map(|()| from..until)
}

pub async fn find(app: &App, actor: &Actor, filter: &Filter, most: u32) -> Result<Paged<AuditEntry>> {
    actor.require_admin()?;
    let span = span(app, filter)?;
    let mut db = app.db.read().await?;
    let mut ids = (0, filter.after.map_or(i64::MAX, |after| after.saturating_sub(1)));
    if span != (i64::MIN..i64::MAX) {
        let bounds =
            sqlx::query_as("SELECT coalesce(min(id), 1), coalesce(max(id), 0) FROM audit WHERE at >= ? AND at < ?");
        let (first, last): (i64, i64) = bounds.bind(span.start).bind(span.end).fetch_one(&mut *db).await?;
        ids = (first, last.min(ids.1));
    }
    let mut sql = QueryBuilder::new("SELECT * FROM audit NOT INDEXED WHERE id BETWEEN ");
    sql.push_bind(ids.0).push(" AND ").push_bind(ids.1);
    sql.push(" AND at >= ").push_bind(span.start).push(" AND at < ").push_bind(span.end);
    if !filter.area.is_empty() {
        sql.push(" AND instr(event, ").push_bind(format!("{}.", filter.area)).push(") = 1");
    }
    for word in filter.search.split_whitespace() {
        let pattern = format!("%{}%", word.replace('\\', "\\\\").replace('%', "\\%").replace('_', "\\_"));
        sql.push(" AND concat_ws(' ', actor, client, event, subject, old_value, new_value) LIKE ");
        sql.push_bind(pattern).push(" ESCAPE '\\'");
    }
    sql.push(" ORDER BY id DESC LIMIT ").push_bind(most + 1);
    let entry = |row: SqliteRow| {
        Ok(AuditEntry {
            id: row.try_get("id")?,
            at: row.time("at")?,
            actor: row.try_get("actor")?,
            client: row.try_get("client")?,
            event: row.try_get("event")?,
            subject: row.try_get("subject")?,
            before: row.json("old_value")?,
            after: row.json("new_value")?,
        })
    };
    Ok(Paged::new(sql.build().try_map(entry).fetch_all(&mut *db).await?, most, |entry| entry.id.to_string()))
}
