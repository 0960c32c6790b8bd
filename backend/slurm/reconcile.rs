//! Compares Slurm's database with the portal's decisions, and, once an admin has turned that on, makes it agree and
//! reads the result back. It goes round after a decision, and every twelfth poll.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use frontend::data::SlurmState;
use scheduler_bridge::problem::listed;
use scheduler_bridge::slurm::plan::{Charge, EXISTS, Plan, Step, Thing, Wanted};
use scheduler_bridge::slurm::{Associations, Failure, Finding, Setup};
use serde_json::json;

use super::{Link, wanted};
use crate::accounts::Actor;
use crate::app::App;
use crate::audit::By;
use crate::clock;
use crate::db::{Connection, settings};
use crate::error::{Error, Result};

const MANAGING: &str = "slurm_managing";
const ROUTINE: u32 = 12;
const STRANGERS_NAMED: usize = 20;
/// How long an admin who turns it on is kept waiting for the first result.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct Report {
    checked_at: Option<i64>,
    managing: bool,
    about: String,
    findings: Vec<Finding>,
    /// Still to be taken. While managing, these have failed.
    steps: Vec<Step>,
    failure: Option<String>,
    associations: HashSet<(String, String)>,
}

impl Report {
    fn failed(&self) -> bool {
        self.managing && !self.steps.iter().all(Step::may_wait)
    }

    pub fn alarm(&self) -> Option<&'static str> {
        match () {
            () if self.failed() => Some("Some decisions have failed to reach Slurm, and do not bind over SSH."),
            () if self.findings.iter().any(|finding| finding.grave) => Some("Slurm's setup needs mending."),
            () => None,
        }
    }

    /// Whether Slurm lacks the association, and is about to get it.
    pub fn will_add(&self, account: &str, user: &str) -> bool {
        let (user, sound) = (user.to_lowercase(), self.findings.iter().all(|finding| !finding.grave));
        let failed = self.steps.iter().any(|step| step.thing == Thing::new(account, &user, EXISTS));
        self.managing && sound && !failed && !self.associations.contains(&(account.into(), user))
    }

    /// Changes with what the plan would touch, and not with amounts, which move all the time.
    fn version(&self) -> String {
        let mut hasher = DefaultHasher::new();
        self.steps.iter().for_each(|step| (&step.thing, step.to.is_some()).hash(&mut hasher));
        format!("{:x}", hasher.finish())
    }
}

pub async fn charge(db: &mut Connection) -> Result<Charge> {
    let rows: Vec<(String, String, String, Option<i64>)> =
        sqlx::query_as("SELECT * FROM slurm_charge").fetch_all(db).await?;
    Ok(rows.into_iter().map(|(account, user, limit, found)| (Thing { account, user, limit }, found)).collect())
}

pub async fn note(db: &mut Connection, before: &Charge, after: &Charge) -> Result {
    for (thing, found) in
        before.iter().chain(after).filter(|(thing, _)| before.contains_key(thing) != after.contains_key(thing))
    {
        let change = sqlx::query(match after.contains_key(thing) {
            true => "INSERT OR IGNORE INTO slurm_charge VALUES (?, ?, ?, ?)",
            false => "DELETE FROM slurm_charge WHERE (account, unix_account, limit_name) = (?, ?, ?) AND found IS ?",
        });
        change.bind(&thing.account).bind(&thing.user).bind(&thing.limit).bind(found).execute(&mut *db).await?;
    }
    Ok(())
}

async fn is_managing(db: &mut Connection) -> Result<bool> {
    Ok(settings::get(db, MANAGING).await?.is_some_and(|on| on == "true"))
}

fn strangers(plan: &Plan) -> Option<Finding> {
    let named = plan.strangers.iter().take(STRANGERS_NAMED).map(|(account, user)| format!("{user} in {account}"));
    let more = plan.strangers.len().checked_sub(STRANGERS_NAMED + 1).map(|more| format!("{} more", more + 1));
    let all = listed(named.chain(more), "and");
    (!plan.strangers.is_empty()).then(|| {
        Finding::warning(format!(
            "These users have an association in Slurm and no membership in the portal: {all}. They can spend the \
             project's hours, and are left alone. Run `gpuport admin adopt-slurm` to make them members, or remove them with sacctmgr."
        ))
    })
}

struct Round<'a> {
    app: &'a App,
    link: &'a Link,
    setup: &'a Setup,
    now: i64,
}

impl Round<'_> {
    async fn associations(&self) -> Result<Associations, Failure> {
        self.link.commands.associations(self.setup.cluster()).await
    }

    /// The inner error means that Slurm could not be read.
    async fn go(&self, mut wanted: Wanted, before: Charge, managing: bool) -> Result<Result<Report, Failure>> {
        let mut actual = match self.associations().await {
            Ok(actual) => actual,
            Err(failure) => return Ok(Err(failure)),
        };
        wanted.accounts.values_mut().for_each(|account| account.barred_types.retain(|name| self.setup.tracks(name)));
        let (mut findings, mut plan) =
            (self.setup.examine(&actual, &self.app.machine.site), wanted.plan(&before, &actual));
        let (sound, mut failure) = (findings.iter().all(|finding| !finding.grave), None);
        if managing && sound && plan.charge != before {
            let mut tx = self.app.db.write().await?;
            note(&mut tx, &before, &plan.charge).await?;
            tx.commit().await?;
        }
        if managing && sound && !plan.steps.is_empty() {
            failure = self.link.commands.change(&plan.commands(self.setup.cluster(), &actual)).await.err();
            match self.associations().await {
                Ok(after) => actual = after.with_usage_of(&actual),
                Err(unread) => failure = Some(unread),
            }
            let left = wanted.plan(&plan.charge, &actual);
            let taken = plan
                .steps
                .iter()
                .filter(|step| !step.is_routine() && left.steps.iter().all(|other| other.thing != step.thing));
            let taken = Vec::from_iter(taken.map(Step::in_words));
            if !taken.is_empty() {
                let mut tx = self.app.db.write().await?;
                By::portal(self.now)
                    .did(&mut tx, "slurm.changed", self.setup.cluster(), json!({ "changes": taken }))
                    .await?;
                tx.commit().await?;
            }
            plan = left;
        }
        findings.extend(strangers(&plan).into_iter().chain(self.setup.loopholes(&wanted, &actual)));
        Ok(Ok(Report {
            checked_at: Some(self.now),
            about: format!("{}, Slurm {}", self.setup.cluster(), self.setup.version()),
            failure: failure.filter(|_| !plan.steps.iter().all(Step::may_wait)).map(|failure| failure.cause),
            steps: plan.steps,
            associations: actual.all.into_keys().collect(),
            managing,
            findings,
        }))
    }
}

/// What calls for a round at once if it changes: everything but how much of a budget is left.
type Decisions = (Wanted, i64, bool);

async fn turn(app: &App, link: &Link, last: &mut Option<(Decisions, Instant, Option<Setup>)>, now: i64) -> Result {
    let mut db = app.db.read().await?;
    // Read first: an association that is noted, and whose member is not seen, would be removed.
    let charge = charge(&mut db).await?;
    let ((wanted, amounts), managing) =
        (wanted::read(&mut db, &app.machine.site, now).await?, is_managing(&mut db).await?);
    drop(db);
    let (decisions, report) = ((wanted.without_amounts(), amounts, managing), link.report.borrow().clone());
    // What has failed is tried again sooner.
    let pause = link.period
        * if report.failure.is_some() || (report.managing && !report.steps.is_empty()) { ROUTINE / 4 } else { ROUTINE };
    let recent = last.as_ref().filter(|(_, at, _)| at.elapsed() < pause);
    if recent.is_some_and(|(decided, ..)| *decided == decisions) {
        return Ok(());
    }
    let (at, setup) = match recent {
        Some((_, at, Some(setup))) => (*at, Ok(setup.clone())),
        _ => (Instant::now(), link.commands.setup().await),
    };
    let outcome = match &setup {
        Ok(setup) => Round { app, link, setup, now }.go(wanted, charge, managing).await?,
        Err(failure) => Err(failure.clone()),
    };
    *last = Some((decisions, at, setup.ok()));
    let report = outcome.unwrap_or_else(|failure| Report { failure: Some(failure.cause), ..(*report).clone() });
    link.report.send_replace(Arc::new(report));
    Ok(())
}

pub async fn run(app: App, link: Arc<Link>) {
    let mut last = None;
    loop {
        if let Err(error) = turn(&app, &link, &mut last, clock::now()).await {
            tracing::error!("cannot reconcile Slurm, trying again: {error:#}");
        }
        let _ = tokio::time::timeout(link.period, link.nudge.notified()).await;
    }
}

pub fn link_for<'a>(app: &'a App, actor: &Actor) -> Result<&'a Link> {
    actor.require_admin()?;
    app.slurm.as_deref().ok_or_else(|| Error::invalid("", "This portal has the embedded executor, and no Slurm."))
}

pub async fn state(app: &App, actor: &Actor) -> Result<SlurmState> {
    let report = link_for(app, actor)?.report.borrow().clone();
    let mut db = app.db.read().await?;
    let unlinked =
        sqlx::query_scalar("SELECT count(*) FROM users WHERE status = 'imported'").fetch_one(&mut *db).await?;
    let managing = is_managing(&mut db).await?;
    Ok(SlurmState {
        cluster: report.about.clone(),
        silence: app.scheduler.silence(),
        checked_at: report.checked_at.map(clock::time),
        findings: report.findings.clone(),
        failed: managing && report.failed(),
        plan: report.steps.iter().map(Step::in_words).collect(),
        plan_version: report.version(),
        failure: report.failure.clone(),
        managing,
        unlinked,
    })
}

/// `version` is that of the plan which the admin saw.
pub async fn set_managing(app: &App, actor: &Actor, on: bool, version: &str, now: i64) -> Result {
    let link = link_for(app, actor)?;
    let (mut reports, mut tx) = (link.report.subscribe(), app.db.write().await?);
    let report = reports.borrow_and_update().clone();
    let was = is_managing(&mut tx).await?;
    if was == on {
        return Ok(());
    } else if let Some(finding) = report.findings.iter().find(|finding| on && finding.grave) {
        return Err(Error::invalid("", format!("Mend this first. {}", finding.message)));
    } else if on && (report.checked_at.is_none() || version != report.version()) {
        return Err(Error::invalid("", "The plan is not the one that you saw. Read it again, and then turn this on."));
    }
    settings::set(&mut tx, MANAGING, &on.to_string()).await?;
    actor
        .at(now)
        .changed(&mut tx, "slurm.managing", &report.about, json!({ "managing": was }), json!({ "managing": on }))
        .await?;
    tx.commit().await?;
    link.nudge.notify_one();
    let _ = tokio::time::timeout(PATIENCE, reports.wait_for(|report| report.managing == on)).await;
    Ok(())
}
