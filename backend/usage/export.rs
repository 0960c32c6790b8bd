//! Every figure by any dimensions and periods, as rows: for files, the API and the command line.

use chrono_tz::Tz;
use foldhash::HashMap;
use frontend::Form;
use frontend::data::{Amounts, Dimension, Grain, Period};
use scheduler_bridge::problem::brief;
use scheduler_bridge::site::Site;
use serde_json::{Value, json};
use sqlx::Connection as _;

use super::capacity::{self, Capacity};
use super::report;
use super::scope::Scope;
use super::split::Key;
use super::sums::{self, Totals};
use crate::accounts::Actor;
use crate::clock;
use crate::db::Db;
use crate::error::Result;
use crate::input::Check;
use crate::spreadsheet::Sheet;

/// About so many rows are sorted at a time. A longer table goes on period by period.
const SORTED: usize = 60_000;
const MOST_DAYS: i64 = 40 * 366;
const DERIVED: [&str; 6] =
    ["gpu_hours", "charged_gpu_hours", "cpu_hours", "mean_wait_seconds", "capacity_share", "efficiency"];

#[derive(Clone, Copy, PartialEq)]
enum Column {
    Of(Dimension),
    Per(Grain),
}

pub struct Table {
    scope: Scope,
    range: Period,
    columns: Vec<Column>,
    zone: Tz,
}

fn columns(check: &mut Check, form: &Form) -> Vec<Column> {
    let mut columns = Vec::new();
    for word in form.all("by").chain(form.all("per")) {
        let word = Value::from(word.to_lowercase().replace('-', "_"));
        let column = serde_json::from_value(word.clone())
            .map(Column::Of)
            .or(serde_json::from_value(word.clone()).map(Column::Per));
        match column {
            Ok(column) if columns.contains(&column) => {}
            Ok(Column::Per(_)) if columns.iter().any(|other| matches!(other, Column::Per(_))) => {
                check.fail("by", "Group by one of day, week and month.");
            }
            Ok(column) => columns.push(column),
            Err(_) => check.fail(
                "by",
                format!(
                    "“{}” is not among project, user, gpu_type, partition, qos, day, week and month.",
                    brief(word.as_str().unwrap_or_default())
                ),
            ),
        }
    }
    if columns.is_empty() { vec![Column::Of(Dimension::Project)] } else { columns }
}

fn rounded(value: f64) -> Value {
    json!((value * 1e4).round() / 1e4)
}

impl Table {
    pub async fn read(db: &Db, actor: &Actor, form: &Form, zone: Tz, now: i64) -> Result<Self> {
        let (mut check, mut db) = (Check::default(), db.read().await?);
        let scope = Scope::visible(&mut db, actor).await?.narrowed(&mut db, &mut check, form).await?;
        let (range, columns) = (report::range(&mut check, form, clock::day_of(now, zone)), columns(&mut check, form));
        if range.days() > MOST_DAYS {
            check.fail("to", "A table covers 40 years at most. Check the years.");
        }
        check.finish().map(|()| Self { scope, range, columns, zone })
    }

    pub fn headings(&self) -> Vec<&'static str> {
        let own = self.columns.iter().map(|column| match column {
            Column::Of(dimension) => dimension.key(),
            Column::Per(grain) => grain.key(),
        });
        own.chain(Amounts::NAMES.iter().copied()).chain(DERIVED).collect()
    }

    /// `seconds` are those of its period.
    fn row(&self, capacity: &Capacity, labels: Vec<&str>, seconds: i64, amounts: Amounts) -> Vec<Value> {
        let hardware = [Dimension::GpuType, Dimension::Partition].map(|dimension| {
            let own = self.columns.iter().position(|column| *column == Column::Of(dimension)).map(|at| labels[at]);
            own.or(self.scope.names[dimension as usize - 2].as_deref())
        });
        let capacity = Some(capacity.cards(hardware) * seconds).filter(|capacity| *capacity > 0);
        let hours = [amounts.gpu_seconds, amounts.charged_gpu_seconds, amounts.cpu_seconds]
            .map(|seconds| rounded(seconds as f64 / 3600.0));
        let ratios = [
            json!(amounts.mean_wait_seconds()),
            json!(capacity.map(|capacity| (1e6 * amounts.gpu_seconds as f64 / capacity as f64).round() / 1e6)),
            amounts.efficiency().map(rounded).into(),
        ];
        labels
            .into_iter()
            .map(Value::from)
            .chain(amounts.values().map(Value::from))
            .chain(hours)
            .chain(ratios)
            .collect()
    }

    /// It holds no connection while the sheet's reader is slow.
    pub async fn write(&self, db: &Db, site: &Site, sheet: &mut Sheet, now: i64) -> Result {
        let (mut by, mut grain) = (Vec::new(), None);
        self.columns.iter().for_each(|column| match *column {
            Column::Of(dimension) => by.push(dimension),
            Column::Per(per) => grain = Some(per),
        });
        let periods = grain.map_or(vec![self.range], |grain| grain.cut(self.range));
        let label = |period: &Period| match grain {
            Some(Grain::Month) => period.from.format("%Y-%m").to_string(),
            _ => grain.unwrap_or(Grain::Day).around(period.from).from.to_string(),
        };
        let labels = Vec::from_iter(periods.iter().map(label));
        let seconds = Vec::from_iter(periods.iter().map(|period| capacity::seconds(*period, self.zone, now)));
        let capacity = Capacity::stored(&mut *db.read().await?, site).await?;
        // Another zone's days take a reading of all attempts, which is done once.
        let at_once = match () {
            () if self.zone != site.zone() => periods.len(),
            () if by.contains(&Dimension::User) => 1 + usize::from(grain == Some(Grain::Day)),
            () => 12,
        };
        let (mut names, mut rows) = (<[HashMap<u32, String>; 5]>::default(), Vec::<(usize, Key, Amounts)>::new());
        for first in (0..periods.len()).step_by(at_once) {
            let (end, mut reader) = (periods.len().min(first + at_once), db.read().await?);
            let mut snapshot = reader.begin().await?;
            let mut totals = Totals::open(&mut snapshot, &self.scope, self.zone, now).await?;
            let sums = totals.sum(&self.scope, &by, &periods[first..end]).await?;
            for by in &by {
                let known = &mut names[*by as usize];
                let new = Vec::from_iter(
                    sums.keys().map(|key| key.1).filter(|key| !known.contains_key(&sums::number(*key, *by))),
                );
                known.extend(totals.names(*by, new.into_iter()).await?);
            }
            drop(snapshot);
            drop(reader);
            rows.extend(sums.into_iter().map(|((period, key), amounts)| (first + period as usize, key, amounts)));
            if rows.len() < SORTED && end < periods.len() {
                sheet.add(Vec::new()).await?;
                continue;
            }
            let texts = |&(period, key, _): &(usize, Key, Amounts)| {
                Vec::from_iter(self.columns.iter().map(|column| match *column {
                    Column::Of(by) => names[by as usize].get(&sums::number(key, by)).map_or("", String::as_str),
                    Column::Per(_) => labels[period].as_str(),
                }))
            };
            rows.sort_by_cached_key(texts);
            for rows in rows.chunks(Sheet::BATCH) {
                sheet
                    .add(rows.iter().map(|row| self.row(&capacity, texts(row), seconds[row.0], row.2)).collect())
                    .await?;
            }
            rows.clear();
        }
        Ok(())
    }
}
