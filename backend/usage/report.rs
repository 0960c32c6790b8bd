//! Reads the totals. Members see their own use, leads and managers their projects', and admins all.

use std::collections::BTreeMap;

use chrono::{Datelike, Days, Months, NaiveDate};
use frontend::data::{GroupBy, Project, Range, Usage, UsageGroup};
use scheduler_bridge::units::GpuSeconds;
use serde::Deserialize;
use sqlx::QueryBuilder;

use crate::accounts::Actor;
use crate::app::App;
use crate::error::Result;
use crate::{clock, projects};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    range: Range,
    by: GroupBy,
    project: Option<String>,
}

enum Whose {
    Own,
    OwnAndLed,
    Everyones,
}

pub async fn report(app: &App, actor: &Actor, filter: &Filter, now: i64) -> Result<Usage> {
    let project = match &filter.project {
        Some(name) => Some(projects::query::one(app, actor, name, now).await?.id),
        None => None,
    };
    let whose = if actor.is_admin() { Whose::Everyones } else { Whose::OwnAndLed };
    read(app, actor, (whose, project), filter.range, filter.by, now).await
}

pub async fn own(app: &App, actor: &Actor, now: i64) -> Result<Usage> {
    read(app, actor, (Whose::Own, None), Range::Month, GroupBy::Project, now).await
}

/// `project` is as the actor sees it.
pub async fn of_project(app: &App, actor: &Actor, project: &Project, range: Range, now: i64) -> Result<Usage> {
    let whose = if actor.is_admin() || project.is_managed() { Whose::Everyones } else { Whose::Own };
    read(app, actor, (whose, Some(project.id)), range, GroupBy::User, now).await
}

fn periods(range: Range, today: NaiveDate) -> Vec<NaiveDate> {
    let days = |count: u64| (0..count).rev().map(|back| today - Days::new(back)).collect();
    match range {
        Range::Month => days(30),
        Range::Quarter => days(90),
        Range::Year => (0..12).rev().map(|back| today.with_day(1).unwrap_or(today) - Months::new(back)).collect(),
    }
}

async fn read(
    app: &App,
    actor: &Actor,
    (whose, project): (Whose, Option<i64>),
    range: Range,
    by: GroupBy,
    now: i64,
) -> Result<Usage> {
    let timezone = app.machine.site.zone();
    let periods = periods(range, clock::day_of(now, timezone));
    let (name, key) = match by {
        GroupBy::Project => ("(SELECT name FROM projects WHERE id = project_id)", "project_id"),
        GroupBy::User => ("(SELECT username FROM users WHERE id = user_id)", "user_id"),
        GroupBy::GpuType => ("gpu_type", "gpu_type"),
    };
    let mut sql = QueryBuilder::new(format!(
        "SELECT {name}, first_day, sum(gpu_seconds), sum(charged), sum(gpu_seconds * simulated) FROM usage_totals"
    ));
    // Without statistics SQLite prefers the primary key, and would read everyone's rows.
    sql.push(match (&whose, project) {
        (Whose::Own, _) => " INDEXED BY usage_by_user",
        (_, Some(_)) => " INDEXED BY usage_by_project",
        _ => "",
    });
    sql.push(if range == Range::Year { " WHERE period = 'month'" } else { " WHERE period = 'day'" });
    sql.push(" AND first_day >= ").push_bind(periods[0].to_string());
    if let Some(project) = project {
        sql.push(" AND project_id = ").push_bind(project);
    }
    match whose {
        Whose::Own => sql.push(" AND user_id = ").push_bind(actor.id.0),
        Whose::OwnAndLed => {
            sql.push(" AND (user_id = ").push_bind(actor.id.0);
            sql.push(" OR project_id IN (SELECT project_id FROM members WHERE role <> 'member' AND user_id = ");
            sql.push_bind(actor.id.0).push("))")
        }
        Whose::Everyones => &mut sql,
    }
    .push(format!(" GROUP BY first_day, {key}"));
    let rows: Vec<(String, String, i64, i64, i64)> = sql.build_query_as().fetch_all(&mut *app.db.read().await?).await?;

    let mut groups = BTreeMap::new();
    for (name, day, raw, charged, simulated) in rows {
        let Some(period) = day.parse().ok().and_then(|day| periods.binary_search(&day).ok()) else { continue };
        let group = groups.entry(name).or_insert_with_key(|name| UsageGroup {
            name: name.clone(),
            charged_by_period: vec![GpuSeconds(0); periods.len()],
            ..UsageGroup::default()
        });
        group.gpu_seconds.0 += raw;
        group.charged_gpu_seconds.0 += charged;
        group.simulated_gpu_seconds.0 += simulated;
        group.charged_by_period[period] = GpuSeconds(charged);
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|group| -group.charged_gpu_seconds);
    Ok(Usage { range, by, timezone, periods, groups })
}
