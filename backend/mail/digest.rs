//! Each morning, admins get one mail of what needs them. A day with nothing to say has none.

use chrono::Timelike;
use frontend::data::day;

use super::Letter;
use crate::accounts::{Actor, store};
use crate::app::App;
use crate::clock::{self, DAY};
use crate::db::settings;
use crate::error::Result;
use crate::projects::warnings::{NOT_RENEWED, REMIND_BEFORE};
use crate::requests;

const SETTING: &str = "digest_day";
/// In the site's zone.
const FROM_HOUR: u32 = 7;

async fn parts(app: &App, now: i64) -> Result<Vec<(String, Vec<String>)>> {
    let (operator, zone) = (Actor::operator(), app.machine.site.zone());
    let count = requests::query::inbox_count(&app.db, &operator).await?;
    let oldest = requests::query::inbox(&app.db, &operator, None, 0).await?.items;
    let since = |request: frontend::data::Request| {
        format!("{}, since {}", request.title(), day(clock::day_of(request.created_at.timestamp(), zone)))
    };
    let mut parts = vec![(format!("Waiting for a decision ({count})"), oldest.into_iter().map(since).collect())];
    let lists = [
        (
            "Allocations that end within two weeks, with no renewal",
            format!(
                "SELECT p.name FROM allocations a JOIN projects p ON p.id = a.project_id
                 WHERE a.ends_at > ?1 AND a.ends_at <= ?1 + {REMIND_BEFORE} AND {NOT_RENEWED}"
            ),
        ),
        (
            "Allocations that are used up",
            "SELECT p.name FROM allocations a JOIN projects p ON p.id = a.project_id WHERE a.ends_at > ?1 AND warned = 100"
                .into(),
        ),
        (
            "Accounts that expire within two weeks",
            format!("SELECT username FROM users WHERE status = 'active' AND expires_at <= ?1 + {REMIND_BEFORE}"),
        ),
        (
            "Ten or more failed logins in the last day",
            format!(
                "SELECT subject || ': ' || count(*) FROM audit WHERE at > ?1 - {DAY} AND event = 'login.failed'
                 GROUP BY subject HAVING count(*) >= 10"
            ),
        ),
        (
            "Addresses to which mail has been stuck for a day",
            format!("SELECT DISTINCT recipient FROM outbox WHERE created_at < ?1 - {DAY}"),
        ),
    ];
    for (heading, sql) in lists {
        let query = sqlx::query_scalar(sqlx::AssertSqlSafe(sql + " ORDER BY 1 LIMIT 30")).bind(now);
        parts.push((heading.into(), query.fetch_all(&mut *app.db.read().await?).await?));
    }
    parts.retain(|(_, items)| !items.is_empty());
    Ok(parts)
}

pub async fn send_if_due(app: &App, now: i64) -> Result {
    let local = clock::time(now).with_timezone(&app.machine.site.zone());
    let (today, last) = (local.date_naive().to_string(), settings::get(&mut *app.db.read().await?, SETTING).await?);
    // A new portal's first digest comes tomorrow. One that is a day late does not wait for the morning.
    let yesterday = (local.date_naive() - chrono::Days::new(1)).to_string();
    if last.as_ref().is_some_and(|last| *last >= today || (*last == yesterday && local.hour() < FROM_HOUR)) {
        return Ok(());
    }
    let parts = if last.is_some() && app.post.on { parts(app, now).await? } else { Vec::new() };
    let mut tx = app.db.write().await?;
    if !parts.is_empty() {
        let admins = store::admins(&mut tx).await?;
        app.post.send(&mut tx, &admins, Letter::Digest { parts: &parts }, now).await?;
    }
    settings::set(&mut tx, SETTING, &today).await?;
    tx.commit().await
}
