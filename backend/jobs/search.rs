//! Finds jobs, the latest first. Those that have ended come from the index, and all others from their table.

use chrono::NaiveDate;
use chrono_tz::Tz;
use frontend::Form;
use frontend::data::Paged;
use scheduler_bridge::problem::brief;
use scheduler_bridge::scheduler::JobState;
use scheduler_bridge::units::JobId;
use sqlx::AssertSqlSafe;

use super::index::{ANY_RUN_FAILED, EVERY_JOB, ID_IN_PLACE, KINDS, PLACE, Word, any_run_failed, first_place_at};
use crate::accounts::Actor;
use crate::clock;
use crate::db::{Connection, gathered, word};
use crate::error::Result;
use crate::input::Check;
use crate::usage::scope::{self, Scope};

/// For a query.
pub const FAILED: &str = "'FAILED', 'TIMEOUT', 'OUT_OF_MEMORY', 'NODE_FAIL', 'PREEMPTED'";

#[derive(Clone)]
pub struct Search {
    scope: Scope,
    /// Empty for all.
    states: Vec<String>,
    name: String,
    /// Those that ran on any of these days, or waited on one and never ran.
    days: [Option<NaiveDate>; 2],
    zone: Tz,
    /// The place of the last job that was given.
    pub after: i64,
}

fn states(check: &mut Check, typed: &str) -> Vec<String> {
    match typed.trim().to_uppercase().as_str() {
        "" | "ALL" => Vec::new(),
        ANY_RUN_FAILED => vec![ANY_RUN_FAILED.into()],
        "ACTIVE" => [JobState::Pending, JobState::Running].map(word).into(),
        "FAILED" => FAILED.split(", ").map(|state| state.replace('\'', "")).collect(),
        state => {
            if serde_json::from_value::<JobState>(state.into()).is_err() {
                check.fail("state", format!("“{}” is not active, failed, or a job's state.", brief(typed)));
            }
            vec![state.into()]
        }
    }
}

fn any<'a>(words: impl IntoIterator<Item = Word<'a>>) -> String {
    // No job has the user 0.
    words.into_iter().map(|word| word.to_string()).reduce(|all, word| format!("{all} OR {word}")).unwrap_or("u0".into())
}

impl Search {
    /// The actor's own, unless the form asks for `everyone`, or for a user.
    pub async fn read(db: &mut Connection, actor: &Actor, form: &Form, zone: Tz) -> Result<Self> {
        let mut check = Check::default();
        let everyone = !form.text("everyone").is_empty() && check.switch("everyone", form.text("everyone"));
        let scope = if everyone || !form.text("user").trim().is_empty() {
            Scope::visible(db, actor).await?
        } else {
            Scope::own(actor)
        };
        let scope = scope.narrowed(db, &mut check, form).await?;
        let (states, days) = (states(&mut check, form.text("state")), scope::days(&mut check, form));
        let name = check.prose("name", form.text("name"), 255).to_ascii_lowercase();
        let after = form.get("after").map_or(Ok(i64::MAX), str::parse);
        let after = after.inspect_err(|_| check.fail("", "This is no page of the list.")).unwrap_or(0);
        check.finish().map(|()| Self { scope, states, name, days, zone, after })
    }

    fn words(&self) -> String {
        let Scope { sight, projects, users, names, .. } = &self.scope;
        let ids = |ids: &[u32], word: fn(u32) -> Word<'static>| Vec::from_iter(ids.iter().map(|id| word(*id)));
        let is_narrow = sight.is_some() || projects.is_some() || users.is_some() || !self.name.is_empty();
        let parts = [
            sight
                .as_ref()
                .map(|sight| any(ids(&sight.projects, Word::Project).into_iter().chain([Word::User(sight.user)]))),
            projects.as_ref().map(|projects| any(ids(projects, Word::Project))),
            users.as_ref().map(|users| any(ids(users, Word::User))),
            // Most jobs complete, so among a few it is quicker to look at each than to go through all that did.
            (!self.states.is_empty() && (self.states != ["COMPLETED"] || !is_narrow))
                .then(|| any(self.states.iter().map(|state| Word::State(state)))),
            (!self.name.is_empty()).then(|| any([Word::NameStart(&self.name)])),
        ];
        let kind = names.iter().any(Option::is_some).then(|| any([Word::Kind(names.each_ref().map(Option::as_deref))]));
        let parts = Vec::from_iter(parts.into_iter().chain([kind]).flatten().map(|part| format!("({part})")));
        if parts.is_empty() { EVERY_JOB.into() } else { parts.join(" AND ") }
    }

    /// Of the job `j`, with the values that `places` binds.
    fn condition(&self) -> String {
        let start = "coalesce((SELECT min(started_at) FROM attempts WHERE job_id = j.id), j.submitted_at)";
        let kinds = format!(
            "EXISTS (SELECT 1 FROM ({KINDS}) WHERE (?5 IS NULL OR instr('+' || lower(coalesce(gpu_type, '')) || '+', '+' || ?5 || '+'))
                AND (?6 IS NULL OR lower(coalesce(partition_name, '')) = ?6) AND (?7 IS NULL OR lower(coalesce(qos, '')) = ?7))"
        );
        let parts = [
            (
                !self.states.is_empty(),
                if self.states == [ANY_RUN_FAILED] {
                    any_run_failed()
                } else {
                    "instr(?1, '\"' || j.state || '\"')".into()
                },
            ),
            (!self.name.is_empty(), "lower(substr(j.name, 1, length(?2))) = ?2".into()),
            (self.days[0].is_some(), format!("(coalesce(j.ended_at, unixepoch() + 1) > ?3 OR {start} >= ?3)")),
            (self.days[1].is_some(), format!("{start} < ?4")),
            (self.scope.names.iter().any(Option::is_some), kinds),
        ];
        parts
            .into_iter()
            .filter(|part| part.0)
            .fold(self.scope.condition("j"), |all, part: (_, String)| format!("{all} AND {}", part.1))
    }

    /// `select` ends in `WHERE`, and gives the column `place`. It may use the words as ?8, and the bounds as ?9 and ?10.
    async fn places(
        &self,
        db: &mut Connection,
        select: &str,
        words: &str,
        [from, below]: [i64; 2],
        most: usize,
    ) -> Result<Vec<i64>> {
        let sql =
            format!("SELECT json_group_array(place) FROM ({select} {} ORDER BY 1 DESC LIMIT ?11)", self.condition());
        let query = sqlx::query(AssertSqlSafe(sql)).bind(serde_json::to_string(&self.states)?).bind(&self.name);
        let query = query.bind(self.days[0].map(|day| clock::start_of(day, self.zone)));
        let query = query.bind(self.days[1].map(|day| clock::end_of(day, self.zone)));
        let query = self.scope.names.iter().fold(query, |query, name| query.bind(name));
        gathered(db, query.bind(words).bind(from).bind(below).bind(most as i64)).await
    }

    pub async fn page(&self, db: &mut Connection, size: usize) -> Result<Paged<JobId>> {
        let below = self.days[1].map_or(i64::MAX, |day| first_place_at(clock::end_of(day, self.zone))).min(self.after);
        let active = match self.scope.only_user() {
            Some(user) => format!("ended_at IS NULL AND user_id = {user}"),
            None => "state IN ('PENDING', 'RUNNING')".into(),
        };
        // These come first, since a job passes from here to the index and not back.
        let others = format!(
            "SELECT {PLACE} AS place FROM (SELECT id FROM jobs WHERE {active} UNION ALL SELECT DISTINCT job_id FROM jobs_to_index)
             CROSS JOIN jobs j USING (id) WHERE place < ?10 AND"
        );
        let mut places = self.places(db, &others, "", [0, below], size + 1).await?;
        let indexed = format!(
            "SELECT w.rowid AS place FROM job_words w CROSS JOIN jobs j ON j.id = w.rowid & {ID_IN_PLACE}
             WHERE job_words MATCH ?8 AND w.rowid >= ?9 AND w.rowid < ?10 AND {PLACE} = +w.rowid AND"
        );
        let (words, from) =
            (self.words(), self.days[0].map_or(0, |day| first_place_at(clock::start_of(day, self.zone))));
        let within = self.places(db, &indexed, &words, [from, below], size + 1).await?;
        if let Some(day) = self.days[0].filter(|_| within.len() <= size) {
            let earlier = format!("{words} AND {}", Word::Into(day));
            places.extend(self.places(db, &indexed, &earlier, [0, below.min(from)], size + 1).await?);
        }
        places.extend(within);
        places.sort_unstable_by(|one, other| other.cmp(one));
        places.dedup();
        let Paged { items, next } = Paged::new(places, size as u32, i64::to_string);
        Ok(Paged { items: items.into_iter().map(|place| JobId(place & ID_IN_PLACE)).collect(), next })
    }
}
