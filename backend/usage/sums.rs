//! Sums use over periods, from the blocks, the pending rows and the attempts that run.

use chrono::NaiveDate;
use chrono_tz::Tz;
use foldhash::HashMap;
use frontend::data::{Amounts, Dimension, Grain, Period};
use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, Row};

use super::blocks::{self, Detail, KINDS_SETTING, Span};
use super::cells::{unpack, unpack_one};
use super::scope::Scope;
use super::split::{self, History, Key, Kinds, Use};
use super::totals::{self, ZONE_SETTING};
use crate::app::App;
use crate::clock;
use crate::db::{Connection, gathered};
use crate::error::Result;

/// Reading a month's block costs as much as reading this many days'.
const MONTH_COST: i64 = 3;

/// By the period's index, and a key that tells apart only what was asked for.
pub type Sums = HashMap<(u32, Key), Amounts>;

/// The totals at one moment, as far as a scope takes them in.
pub struct Totals<'a> {
    /// Inside a transaction.
    db: &'a mut Connection,
    kinds: Kinds,
    zone: Tz,
    /// The blocks are of no use in another zone than theirs.
    in_blocks: bool,
    now: i64,
    /// What no block has.
    loose: Vec<(NaiveDate, Key, Amounts)>,
}

/// The blocks that add up to each period, with the period's index and their sign. Part of a month may be the whole, less days.
fn terms(periods: &[Period], today: NaiveDate) -> HashMap<Span, (u32, i64)> {
    let mut terms = HashMap::default();
    for (index, period) in (0..).zip(periods) {
        for part in Grain::Month.cut(*period) {
            let month = Grain::Month.around(part.from);
            let days = |first: NaiveDate, last| first.iter_days().take_while(move |day| *day <= last);
            let cost = |period: Period| Period { to: period.to.min(today), ..period }.days().max(0);
            let is_alone =
                || periods.iter().filter(|other| other.from <= month.to && other.to >= month.from).count() == 1;
            if part == month || (MONTH_COST + cost(month) - cost(part) < cost(part) && is_alone()) {
                terms.insert(Span::month(month.from), (index, 1));
                let without = days(month.from, month.to).filter(|day| !(part.from..=part.to).contains(day));
                terms.extend(without.map(|day| (Span::day(day), (index, -1))));
            } else {
                terms.extend(days(part.from, part.to).map(|day| (Span::day(day), (index, 1))));
            }
        }
    }
    terms
}

/// The least that can answer.
pub(super) fn detail(scope: &Scope, by: &[Dimension]) -> Detail {
    match () {
        () if scope.sight.is_some() || scope.users.is_some() || scope.projects.is_some() => Detail::Users,
        () if by.contains(&Dimension::User) => Detail::Users,
        () if by.contains(&Dimension::Project) => Detail::Projects,
        () => Detail::Kinds,
    }
}

struct Adder<'a> {
    scope: &'a Scope,
    by: &'a [Dimension],
    /// For each kind that the scope takes in, the first that is the same in all that is told apart.
    kinds: Vec<Option<u32>>,
    masks: [u32; 2],
    sums: Sums,
    /// The sum that is being added to. Cells of one key mostly come together.
    open: ((u32, Key), Amounts),
}

impl Adder<'_> {
    fn learn(&mut self, Kinds(all): &Kinds) {
        let told_apart = Vec::from_iter(self.by.iter().filter_map(|by| (*by as usize).checked_sub(2)));
        for kind in &all[self.kinds.len()..] {
            let mut filters = self.scope.names.iter().zip(&kind.names);
            let wanted = (kind.debited || !self.scope.debited)
                && filters.all(|(wanted, name)| wanted.as_ref().is_none_or(|wanted| wanted.eq_ignore_ascii_case(name)));
            let first = all.iter().position(|other| told_apart.iter().all(|at| other.names[*at] == kind.names[*at]));
            self.kinds.push(first.filter(|_| wanted).map(|first| first as u32));
        }
    }

    #[inline]
    fn add(&mut self, (period, sign): (u32, i64), key: Key, amounts: &Amounts) {
        if let Some(&Some(kind)) = self.kinds.get(key.kind as usize)
            && self.scope.admits(key.project, key.user)
        {
            let key = Key { project: key.project & self.masks[0], user: key.user & self.masks[1], kind };
            if self.open.0 != (period, key) {
                self.close((period, key));
            }
            self.open.1.add(amounts, sign);
        }
    }

    fn close(&mut self, next: (u32, Key)) {
        let (key, sum) = std::mem::replace(&mut self.open, (next, Amounts::default()));
        self.sums.entry(key).or_default().add(&sum, 1);
    }

    fn add_days(&mut self, periods: &[Period], days: &[(NaiveDate, Key, Amounts)]) {
        for (day, key, amounts) in days {
            let index = periods.partition_point(|period| period.to < *day);
            if periods.get(index).is_some_and(|period| period.from <= *day) {
                self.add((index as u32, 1), *key, amounts);
            }
        }
    }
}

impl<'a> Totals<'a> {
    /// `zone` is where days begin.
    pub async fn open(db: &'a mut Connection, scope: &Scope, zone: Tz, now: i64) -> Result<Self> {
        // One query, since each costs more to send than to answer.
        let query = sqlx::query_as(AssertSqlSafe(format!(
            "SELECT (SELECT value FROM settings WHERE name = ?), (SELECT value FROM settings WHERE name = ?),
                (SELECT '[' || coalesce(group_concat('[' || sign || ',' || uses || ']'), '') || ']' FROM usage_pending),
                ({} FROM jobs j CROSS JOIN attempts a ON a.job_id = j.id AND a.ended_at IS NULL
                    WHERE j.state = 'RUNNING' AND {})",
            split::select(),
            scope.condition("j")
        )));
        let (kinds, stamp, pending, running): (Option<String>, Option<String>, String, String) =
            query.bind(KINDS_SETTING).bind(ZONE_SETTING).fetch_one(&mut *db).await?;
        let (kinds, in_blocks) = (Kinds::stored(kinds)?, totals::zone_named(stamp) == zone);
        let mut this = Self { db, kinds, zone, in_blocks, now, loose: Vec::new() };
        let pending: Vec<(i64, Vec<Use>)> = if in_blocks { serde_json::from_str(&pending)? } else { Vec::new() };
        for (sign, uses) in pending.into_iter().chain([(1, serde_json::from_str(&running)?)]) {
            let days = this.split(scope, &uses, sign);
            this.loose.extend(days);
        }
        Ok(this)
    }

    fn split(&mut self, scope: &Scope, uses: &[Use], sign: i64) -> Vec<(NaiveDate, Key, Amounts)> {
        let mut days = Vec::new();
        for each in uses.iter().filter(|each| scope.admits(each.project, each.user)) {
            let take = |day, key, amounts: Amounts| days.push((day, key, amounts.map(|amount| sign * amount)));
            each.split(&mut self.kinds, self.zone, self.now, take);
        }
        days
    }

    async fn add_blocks(&mut self, adder: &mut Adder<'_>, periods: &[Period]) -> Result {
        let (scope, terms) = (adder.scope, terms(periods, clock::day_of(self.now, self.zone)));
        let (users, projects) = match (&scope.projects, &scope.users, &scope.sight) {
            (Some(projects), ..) => (Vec::new(), Some(projects.clone())),
            (_, Some(users), _) => (users.clone(), Some(Vec::new())),
            (.., Some(sight)) => (vec![sight.user], Some(sight.projects.clone())),
            _ => (Vec::new(), None),
        };
        // Fetching a row costs more than adding up its cells.
        let (detail, spans) = (detail(scope, adder.by) as u8, serde_json::to_string(&Vec::from_iter(terms.keys()))?);
        let Some(projects) = projects else {
            let query = sqlx::query(
                "SELECT span, CAST(group_concat(cells, '') AS BLOB) FROM usage_blocks
                 WHERE detail = ? AND span IN (SELECT value FROM json_each(?)) GROUP BY span",
            );
            let mut rows = query.bind(detail).bind(spans).fetch(&mut *self.db);
            while let Some(row) = rows.try_next().await? {
                let term = terms[&Span(row.try_get(0)?)];
                unpack(row.try_get(1)?, |key, amounts| adder.add(term, key, amounts))?;
            }
            return Ok(());
        };
        let query = sqlx::query(
            "SELECT json_group_array(span), CAST(coalesce(group_concat(cells, ''), '') AS BLOB)
             FROM usage_blocks INDEXED BY usage_blocks_by_span
             WHERE detail = ? AND span IN (SELECT value FROM json_each(?)) AND project_id IN (SELECT value FROM json_each(?)
                UNION ALL SELECT project_id FROM json_each(?) CROSS JOIN usage_users ON user_id = value)",
        );
        let query = query.bind(detail).bind(spans).bind(serde_json::to_string(&projects)?);
        let row = query.bind(serde_json::to_string(&users)?).fetch_one(&mut *self.db).await?;
        let mut blocks = row.try_get(1)?;
        for span in serde_json::from_str::<Vec<i32>>(row.try_get(0)?)? {
            let term = terms[&Span(span)];
            blocks = unpack_one(blocks, &mut |key, amounts| adder.add(term, key, amounts))?;
        }
        Ok(())
    }

    /// `scope` is the one that this was opened with, or narrower. The periods are in order, and do not overlap.
    pub async fn sum(&mut self, scope: &Scope, by: &[Dimension], periods: &[Period]) -> Result<Sums> {
        let masks = [Dimension::Project, Dimension::User].map(|each| if by.contains(&each) { u32::MAX } else { 0 });
        let mut adder = Adder { scope, by, kinds: Vec::new(), masks, sums: Sums::default(), open: Default::default() };
        adder.learn(&self.kinds);
        adder.add_days(periods, &self.loose);
        if self.in_blocks {
            self.add_blocks(&mut adder, periods).await?;
        } else if let Some((first, last)) = periods.first().zip(periods.last()) {
            let during = clock::start_of(first.from, self.zone)..clock::end_of(last.to, self.zone);
            let mut history = History::open(self.db, during).await?;
            while let Some(uses) = history.next(self.db).await? {
                let days = self.split(scope, &uses, 1);
                adder.learn(&self.kinds);
                adder.add_days(periods, &days);
            }
        }
        adder.close(Default::default());
        adder.sums.retain(|_, amounts| *amounts != Amounts::default());
        Ok(adder.sums)
    }

    /// What allocations paid for a project's use on each day of a period. It reads no cell. The scope is that project.
    pub async fn debited(&mut self, project: i64, period: Period) -> Result<Vec<i64>> {
        let query = sqlx::query(
            "SELECT json_group_array(json_array(span - ?2, debited)) FROM usage_blocks WHERE project_id = ?1 AND span BETWEEN ?2 AND ?3",
        );
        let query = query.bind(project).bind(Span::day(period.from).0).bind(Span::day(period.to).0);
        let (stored, mut days): (Vec<(usize, i64)>, _) =
            (gathered(self.db, query).await?, vec![0; period.days().max(0) as usize]);
        let loose = self
            .loose
            .iter()
            .filter(|(day, key, _)| (period.from..=period.to).contains(day) && self.kinds.0[key.kind as usize].debited);
        let loose =
            loose.map(|(day, _, amounts)| ((*day - period.from).num_days() as usize, amounts.charged_gpu_seconds));
        stored.into_iter().chain(loose).for_each(|(day, amount)| days[day] += amount);
        Ok(days)
    }

    /// What the keys are called in one dimension, by their [`number`].
    pub async fn names(&mut self, by: Dimension, keys: impl Iterator<Item = Key>) -> Result<HashMap<u32, String>> {
        let numbers = foldhash::HashSet::from_iter(keys.map(|key| number(key, by)));
        let query = sqlx::query(match by {
            Dimension::Project => {
                "SELECT json_group_object(p.id, name) FROM json_each(?) CROSS JOIN projects p ON p.id = value"
            }
            Dimension::User => {
                "SELECT json_group_object(u.id, username) FROM json_each(?) CROSS JOIN users u ON u.id = value"
            }
            _ => {
                let name = |kind: u32| {
                    Some(self.kinds.0[kind as usize].names[by as usize - 2].as_str()).filter(|name| !name.is_empty())
                };
                return Ok(numbers
                    .into_iter()
                    .map(|kind| (kind, name(kind).unwrap_or(Dimension::NONE).into()))
                    .collect());
            }
        });
        gathered(self.db, query.bind(serde_json::to_string(&numbers)?)).await
    }
}

pub fn number(key: Key, by: Dimension) -> u32 {
    match by {
        Dimension::Project => key.project,
        Dimension::User => key.user,
        _ => key.kind,
    }
}

/// The GPU types, partitions and QoS that the site has, or that any job has had.
pub async fn choices(app: &App) -> Result<[Vec<String>; 3]> {
    let (site, Kinds(kinds)) = (&app.machine.site, blocks::kinds(&mut *app.db.read().await?).await?);
    let listed: [Vec<&String>; 3] =
        [site.gpus.keys().collect(), site.partitions.keys().collect(), site.qos.keys().collect()];
    Ok([0, 1, 2].map(|at| {
        let names = std::collections::BTreeSet::from_iter(
            kinds.iter().map(|kind| &kind.names[at]).chain(listed[at].iter().copied()),
        );
        let any = names.iter().any(|name| !name.is_empty());
        names
            .into_iter()
            .filter(|_| any)
            .map(|name| if name.is_empty() { Dimension::NONE.into() } else { name.clone() })
            .collect()
    }))
}
