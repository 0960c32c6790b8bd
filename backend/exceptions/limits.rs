//! Raised limits. Jobs that have started keep what they got. Those that wait are judged again when a raise begins
//! or ends.

use frontend::Form;
use scheduler_bridge::rules::{Court, Funds, Needs, Raise, Standing};
use scheduler_bridge::script::Script;
use scheduler_bridge::site::Site;
use scheduler_bridge::units::{GpuSeconds, JobId};
use sqlx::Row;

use crate::accounts::UserId;
use crate::db::{Columns, Connection};
use crate::error::Result;
use crate::input::Check;
use crate::jobs::cancel::{self, Jobs};
use crate::jobs::store::Terms;
use crate::projects::ProjectId;

pub fn read(check: &mut Check, form: &Form, site: &Site) -> Raise {
    let before = check.problems.len();
    let [gpus, jobs] = ["gpus", "jobs"].map(|field| check.count(field, form.text(field)).filter(|count| *count > 0));
    let raise = Raise {
        time_minutes: check.time("time", form.text("time")),
        gpus,
        jobs,
        qos: check.among("qos", form, site.qos.keys()),
    };
    if raise == Raise::default() && check.problems.len() == before {
        check.fail("time", "Fill in at least one limit.");
    }
    raise
}

/// The raises that apply to the user ?1 at the time ?2, as JSON: each after its project, unless it is the user's own.
pub const IN_FORCE: &str = "
    SELECT json_group_array(json_array((SELECT name FROM projects WHERE id = r.project_id), granted -> 'raise'))
    FROM requests r INDEXED BY requests_by_state WHERE state = 'approved' AND kind = 'limit' AND r.ends_at > ?2
        AND iif(r.project_id IS NULL, r.user_id = ?1, r.project_id IN (SELECT project_id FROM members WHERE user_id = ?1))";

pub async fn in_force(db: &mut Connection, user: UserId, now: i64) -> Result<Vec<(Option<String>, Raise)>> {
    Ok(serde_json::from_str(&sqlx::query_scalar::<_, String>(IN_FORCE).bind(user.0).bind(now).fetch_one(db).await?)?)
}

/// A submission that was admitted earlier.
struct Admitted {
    script: Script,
    terms: Terms,
    standing: Standing,
}

impl Admitted {
    async fn load(db: &mut Connection, site: &Site, submission: JobId, owner: UserId, now: i64) -> Result<Self> {
        let query = sqlx::query("SELECT script, terms FROM submissions WHERE id = ?");
        let row = query.bind(submission.0).fetch_one(&mut *db).await?;
        let (script, terms): (_, Terms) = (Script::read(row.try_get("script")?, site), row.json("terms")?);
        // Only the limits are in question, and not the funds.
        let projects =
            Some(vec![(terms.needs.account.clone(), Some(Funds { left: GpuSeconds(i64::MAX), ..Funds::default() }))]);
        Ok(Self {
            script,
            terms,
            standing: Standing { projects, raises: in_force(db, owner, now).await?, ..Standing::default() },
        })
    }

    fn accept(&self, site: &Site, now: i64) -> Option<Needs> {
        let court = Court::of(site, &self.standing, now);
        court.accept(&self.script).filter(|needs| needs.time_limit >= self.terms.needs.time_limit)
    }
}

pub async fn still_allow(db: &mut Connection, site: &Site, submission: JobId, owner: UserId, now: i64) -> Result<bool> {
    Ok(Admitted::load(db, site, submission, owner, now).await?.accept(site, now).is_some())
}

/// Judges the waiting jobs of a project or, given none, of the user. Those that needed the `ended` raise are cancelled.
pub async fn reconsider(
    db: &mut Connection,
    site: &Site,
    (user, project): (UserId, Option<ProjectId>),
    ended: Option<&Raise>,
    now: i64,
) -> Result {
    let query = sqlx::query_as(
        "SELECT DISTINCT submission_id, user_id FROM jobs
         WHERE state IN ('PENDING', 'RUNNING') AND stop IS NULL AND iif(?2 IS NULL, user_id = ?1, project_id = ?2) AND NOT direct",
    );
    let waiting: Vec<(i64, i64)> =
        query.bind(user.0).bind(project.map(|project| project.0)).fetch_all(&mut *db).await?;
    let mut stranded = Vec::new();
    for (submission, owner) in waiting {
        let mut admitted = Admitted::load(db, site, JobId(submission), UserId(owner), now).await?;
        match (admitted.accept(site, now), ended) {
            (Some(_), _) if site.is_slurm() => {}
            (Some(needs), _) if needs.running_gpus_per_user != admitted.terms.needs.running_gpus_per_user => {
                admitted.terms.needs.running_gpus_per_user = needs.running_gpus_per_user;
                hand_over_again(db, submission, &admitted.terms, now).await?;
            }
            (None, Some(raise)) => {
                admitted.standing.raises.push((None, raise.clone()));
                stranded.extend(admitted.accept(site, now).map(|_| JobId(submission)));
            }
            _ => {}
        }
    }
    let reason = "Cancelled, because it needs a raised limit that ended while it waited.";
    cancel::if_waiting(db, Jobs::Submissions(&stranded), reason).await
}

async fn hand_over_again(db: &mut Connection, submission: i64, terms: &Terms, now: i64) -> Result {
    let update = sqlx::query("UPDATE submissions SET terms = ? WHERE id = ?");
    update.bind(serde_json::to_string(terms)?).bind(submission).execute(&mut *db).await?;
    let update = sqlx::query(
        "UPDATE jobs SET not_before = coalesce(not_before, ?) WHERE submission_id = ? AND +state = 'PENDING'",
    );
    update.bind(now).bind(submission).execute(db).await?;
    Ok(())
}
