//! Whose use and which jobs are asked for, by the filters that reports and the job list share.
//! Members see their own, leads and managers their projects' too, and admins all.

use chrono::NaiveDate;
use frontend::Form;
use frontend::data::{Dimension, Facts};
use scheduler_bridge::problem::brief;

use crate::accounts::Actor;
use crate::db::{Connection, gathered};
use crate::error::Result;
use crate::input::{Check, short_name};

/// A user's own, and all in these projects.
#[derive(Clone)]
pub struct Sight {
    pub user: u32,
    pub projects: Vec<u32>,
}

#[derive(Clone, Default)]
pub struct Scope {
    /// Nothing for all.
    pub sight: Option<Sight>,
    pub projects: Option<Vec<u32>>,
    pub users: Option<Vec<u32>>,
    /// Of a GPU type, a partition and a QoS, in small letters. An empty one means those that have none.
    pub names: [Option<String>; 3],
    /// Only what an allocation paid for.
    pub debited: bool,
    /// The filters as they were given.
    pub given: Facts,
}

/// The first and the last day, as far as they are given.
pub fn days(check: &mut Check, form: &Form) -> [Option<NaiveDate>; 2] {
    let [from, to] = ["from", "to"].map(|field| check.date_if_any(field, form.text(field)));
    if to.is_some() && to < from {
        check.fail("to", "The last day lies before the first.");
    }
    [from, to]
}

impl Scope {
    pub fn own(actor: &Actor) -> Self {
        Self { sight: Some(Sight { user: actor.id.0 as u32, projects: Vec::new() }), ..Self::default() }
    }

    /// All that the actor may see.
    pub async fn visible(db: &mut Connection, actor: &Actor) -> Result<Self> {
        if actor.is_admin() {
            return Ok(Self::default());
        }
        let led =
            sqlx::query("SELECT json_group_array(project_id) FROM members WHERE user_id = ? AND role <> 'member'");
        let sight = Sight { user: actor.id.0 as u32, projects: gathered(db, led.bind(actor.id.0)).await? };
        Ok(Self { sight: Some(sight), ..Self::default() })
    }

    /// Only someone who sees all is told that a name is nobody's.
    pub async fn narrowed(mut self, db: &mut Connection, check: &mut Check, form: &Form) -> Result<Self> {
        for dimension in Dimension::ALL.into_iter().filter(|each| !form.text(each.key()).trim().is_empty()) {
            let (key, typed) = (dimension.key(), form.text(dimension.key()).trim());
            self.given.push((key, typed.into()));
            let (ids, sql) = match dimension {
                Dimension::Project => (&mut self.projects, "SELECT id FROM projects WHERE name = ?1"),
                Dimension::User => (
                    &mut self.users,
                    "SELECT id FROM users WHERE username IN (?1, 'slurm:' || ?1) ORDER BY username <> ?1 LIMIT 1",
                ),
                kind => {
                    self.names[kind as usize - 2] = Some(short_name(typed).replace(Dimension::NONE, ""));
                    continue;
                }
            };
            let found = ids.insert(sqlx::query_scalar(sql).bind(short_name(typed)).fetch_all(&mut *db).await?);
            if found.is_empty() && self.sight.is_none() {
                check.fail(key, format!("There is no {key} “{}”.", brief(typed)));
            }
        }
        Ok(self)
    }

    #[inline]
    pub fn admits(&self, project: u32, user: u32) -> bool {
        self.users.as_ref().is_none_or(|users| users.contains(&user))
            && self.projects.as_ref().is_none_or(|projects| projects.contains(&project))
            && self.sight.as_ref().is_none_or(|sight| sight.user == user || sight.projects.contains(&project))
    }

    /// The same as `admits`, for a job or an attempt under this name in a query.
    pub fn condition(&self, table: &str) -> String {
        let among = |column, ids: &[u32]| {
            format!("+{table}.{column} IN ({})", Vec::from_iter(ids.iter().map(u32::to_string)).join(","))
        };
        let parts = [
            self.users.as_ref().map(|users| among("user_id", users)),
            self.projects.as_ref().map(|projects| among("project_id", projects)),
            self.sight.as_ref().map(|sight| {
                format!("({} OR {})", among("user_id", &[sight.user]), among("project_id", &sight.projects))
            }),
        ];
        parts.into_iter().flatten().fold("true".into(), |all, part| format!("{all} AND {part}"))
    }

    /// The one user whom it is about, if so.
    pub fn only_user(&self) -> Option<u32> {
        let own = self.sight.as_ref().filter(|sight| sight.projects.is_empty()).map(|sight| sight.user);
        own.or(self.users.as_ref().filter(|users| users.len() == 1).map(|users| users[0]))
    }
}
