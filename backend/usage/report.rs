//! The figures that pages show.

use std::cmp::Reverse;

use chrono::{Days, Months, NaiveDate};
use chrono_tz::Tz;
use frontend::Form;
use frontend::data::{Amounts, BurnDown, Dimension, Grain, Group, Measure, Period, Project, Report, Usage};
use scheduler_bridge::scheduler::PastUse;
use scheduler_bridge::units::GpuSeconds;
use sqlx::Connection as _;

use super::capacity::{self, Capacity};
use super::scope::{self, Scope};
use super::split::Key;
use super::sums::{self, Sums, Totals};
use crate::accounts::Actor;
use crate::app::App;
use crate::clock;
use crate::error::Result;
use crate::input::Check;

const PAGE: usize = 50;
const SERIES: usize = 5;
const TOP: usize = 8;
const MOST_BARS: usize = 400;

/// The days from `from` to `to`. Without a first day, it is the `range` up to the last.
pub fn range(check: &mut Check, form: &Form, today: NaiveDate) -> Period {
    let [from, to] = scope::days(check, form);
    let to = to.unwrap_or(today.max(from.unwrap_or(today)));
    let first = match form.text("range") {
        "" | "30d" => to - Days::new(29),
        "90d" => to - Days::new(89),
        "12m" => Grain::Month.around(to).from - Months::new(11),
        _ => {
            check.fail("", "The range is 30d, 90d or 12m. For any other, give from and to.");
            to
        }
    };
    Period { from: from.unwrap_or(first).min(to), to }
}

struct Layout {
    range: Period,
    zone: Tz,
    by: Dimension,
    per: Grain,
    measure: Measure,
    skip: usize,
}

impl Layout {
    fn read(check: &mut Check, form: &Form, by: Dimension, zone: Tz, now: i64) -> Self {
        let (range, given) = (range(check, form, clock::day_of(now, zone)), |field| !form.text(field).is_empty());
        let usual = match range.days() {
            ..=93 => Grain::Day,
            94..=270 => Grain::Week,
            _ => Grain::Month,
        };
        let per = given("per")
            .then(|| check.choice("per", form.text("per"), "day, week or month"))
            .flatten()
            .unwrap_or(usual);
        if range.days() > MOST_BARS as i64 * [1, 7, 30][per as usize] {
            check.fail("per", format!("A chart has at most {MOST_BARS} bars. Choose longer periods, or fewer days."));
        }
        let chosen = given("by").then(|| check.choice("by", form.text("by"), "something to group by")).flatten();
        let measure = given("measure").then(|| check.choice("measure", form.text("measure"), "a measure")).flatten();
        let skip = check.count("", form.text("after")).unwrap_or(0) as usize;
        Self { range, zone, by: chosen.unwrap_or(by), per, measure: measure.unwrap_or_default(), skip }
    }
}

/// Over all periods, largest first.
fn ranked(sums: &Sums, measure: Measure) -> Vec<(Key, Amounts)> {
    let mut whole = foldhash::HashMap::<Key, Amounts>::default();
    sums.iter().for_each(|((_, key), amounts)| whole.entry(*key).or_default().add(amounts, 1));
    let mut whole = Vec::from_iter(whole);
    whole.sort_unstable_by_key(|(key, amounts)| (Reverse((measure.of(amounts), amounts.cpu_seconds)), *key));
    whole
}

async fn named(totals: &mut Totals<'_>, by: Dimension, groups: &[(Key, Amounts)]) -> Result<Vec<Group>> {
    let mut names = totals.names(by, groups.iter().map(|group| group.0)).await?;
    let name = |&(key, amounts): &(Key, Amounts)| Group {
        name: names.remove(&sums::number(key, by)).unwrap_or_default(),
        amounts,
    };
    Ok(groups.iter().map(name).collect())
}

/// The largest `most` over one period.
pub async fn groups(
    totals: &mut Totals<'_>,
    scope: &Scope,
    (by, measure): (Dimension, Measure),
    range: Period,
    most: usize,
) -> Result<Vec<Group>> {
    let all = ranked(&totals.sum(scope, &[by], &[range]).await?, measure);
    named(totals, by, &all[..most.min(all.len())]).await
}

async fn usage(totals: &mut Totals<'_>, scope: &Scope, layout: Layout) -> Result<Usage> {
    let Layout { range, zone: timezone, by, per, measure, skip } = layout;
    let periods = per.cut(range);
    // Where the groups take finer blocks than the total does, only the largest are read period by period.
    let at_once = sums::detail(scope, &[by]) == sums::detail(scope, &[]);
    let (all, over_time) = match at_once {
        true => totals.sum(scope, &[by], &periods).await.map(|sums| (ranked(&sums, measure), sums))?,
        false => (ranked(&totals.sum(scope, &[by], &[range]).await?, measure), totals.sum(scope, &[], &periods).await?),
    };
    let mut whole = Vec::from_iter(periods.iter().map(|period| (*period, Amounts::default())));
    over_time.iter().for_each(|((period, _), amounts)| whole[*period as usize].1.add(amounts, 1));
    let top = &all[..if all.len() > SERIES + 1 { SERIES } else { all.len() }];
    let (ids, mut narrow) = (Some(top.iter().map(|(key, _)| sums::number(*key, by)).collect()), scope.clone());
    *if by == Dimension::User { &mut narrow.users } else { &mut narrow.projects } = ids;
    let of_top = if at_once { over_time } else { totals.sum(&narrow, &[by], &periods).await? };

    let groups = named(totals, by, all.get(skip..all.len().min(skip + PAGE)).unwrap_or_default()).await?;
    let largest = if skip == 0 {
        groups.iter().take(TOP).cloned().collect()
    } else {
        named(totals, by, &all[..TOP.min(all.len())]).await?
    };
    let series = top.iter().zip(&largest).map(|((key, _), group)| {
        (
            group.name.clone(),
            (0..periods.len() as u32).map(|period| of_top.get(&(period, *key)).copied().unwrap_or_default()).collect(),
        )
    });
    let (filters, total) = (scope.given.clone(), whole.iter().map(|period| &period.1).sum());
    let (series, group_count) = (series.collect(), all.len());
    Ok(Usage {
        filters,
        range,
        timezone,
        by,
        per,
        measure,
        total,
        periods: whole,
        series,
        largest,
        groups,
        skipped: skip,
        group_count,
    })
}

pub async fn report(app: &App, actor: &Actor, form: &Form, now: i64) -> Result<Report> {
    let (site, mut check, mut reader) = (&app.machine.site, Check::default(), app.db.read().await?);
    let scope = &Scope::visible(&mut reader, actor).await?.narrowed(&mut reader, &mut check, form).await?;
    let layout = Layout::read(&mut check, form, Dimension::Project, site.zone(), now);
    check.finish()?;
    let mut snapshot = reader.begin().await?;
    let totals = &mut Totals::open(&mut snapshot, scope, site.zone(), now).await?;
    let usage = usage(totals, scope, layout).await?;
    let top_users = match usage.by {
        Dimension::User => usage.largest.clone(),
        _ => groups(totals, scope, (Dimension::User, usage.measure), usage.range, TOP).await?,
    };
    let gpu_types = groups(totals, scope, (Dimension::GpuType, Measure::Jobs), usage.range, TOP).await?;
    let capacity = Capacity::of(site).cards([0, 1].map(|at| scope.names[at].as_deref()))
        * capacity::seconds(usage.range, site.zone(), now);
    Ok(Report { usage, capacity, top_users, gpu_types })
}

/// Each member's charges in each project, as if at noon of each day.
pub async fn by_day(app: &App, since: i64, now: i64) -> Result<Vec<PastUse>> {
    let (zone, all, mut reader) = (app.machine.site.zone(), Scope::default(), app.db.read().await?);
    let days = Grain::Day.cut(Period { from: clock::day_of(since, zone), to: clock::day_of(now, zone) });
    let mut snapshot = reader.begin().await?;
    // At the time 0, what still runs has used nothing. The scheduler counts that itself.
    let mut totals = Totals::open(&mut snapshot, &all, zone, 0).await?;
    let sums = totals.sum(&Scope { debited: true, ..all }, &[Dimension::Project, Dimension::User], &days).await?;
    let names = totals.names(Dimension::Project, sums.keys().map(|key| key.1)).await?;
    let past = sums.into_iter().map(|((day, key), amounts)| PastUse {
        project: names.get(&key.project).cloned().unwrap_or_default(),
        user: key.user,
        at: clock::start_of(days[day as usize].from, zone) + 12 * clock::HOUR,
        charged: GpuSeconds(amounts.charged_gpu_seconds),
    });
    Ok(past.collect())
}

/// The actor's last 30 days.
pub async fn own(app: &App, actor: &Actor, now: i64) -> Result<Usage> {
    let (zone, mut reader) = (app.machine.site.zone(), app.db.read().await?);
    let scope = &Scope { given: vec![("user", actor.username.clone())], ..Scope::own(actor) };
    let layout = Layout::read(&mut Check::default(), &Form::default(), Dimension::Project, zone, now);
    usage(&mut Totals::open(&mut *reader.begin().await?, scope, zone, now).await?, scope, layout).await
}

/// `project` is as the actor sees it.
pub async fn of_project(
    app: &App,
    actor: &Actor,
    project: &Project,
    form: &Form,
    now: i64,
) -> Result<(Usage, Option<BurnDown>)> {
    let (zone, mut reader) = (app.machine.site.zone(), app.db.read().await?);
    let whole = Scope {
        projects: Some(vec![project.id as u32]),
        given: vec![("project", project.name.clone())],
        ..Scope::default()
    };
    let scope = Scope {
        sight: Scope::own(actor).sight.filter(|_| !actor.is_admin() && !project.is_managed()),
        ..whole.clone()
    };
    let layout = Check::alone(|check| Layout::read(check, form, Dimension::User, zone, now))?;
    let mut snapshot = reader.begin().await?;
    let totals = &mut Totals::open(&mut snapshot, &whole, zone, now).await?;
    let usage = usage(totals, &scope, layout).await?;
    let Some(allocation) = &project.allocation else { return Ok((usage, None)) };

    // Counted back from the balance, since a job of an earlier allocation may have run on into this one's days.
    let from = allocation.terms(zone).from;
    let mut left = totals.debited(project.id, Period { from, to: clock::day_of(now, zone) }).await?;
    let running = sqlx::query_scalar::<_, i64>(
        "SELECT coalesce(sum(a.gpus * a.price * max(0, ? - a.started_at)), 0) / 1000 FROM jobs j
         CROSS JOIN attempts a ON a.job_id = j.id AND a.ended_at IS NULL WHERE j.state = 'RUNNING' AND j.allocation_id = ?",
    );
    let mut balance = (allocation.granted - allocation.used).0
        - running.bind(now).bind(allocation.id).fetch_one(&mut *snapshot).await?;
    for day in left.iter_mut().rev() {
        (*day, balance) = (balance.min(allocation.granted.0), balance + *day);
    }
    Ok((usage, Some(BurnDown { from, left })))
}
