//! Takes over what a cluster has: accounts as projects, their users as members, and the history. Doing so again adds
//! only what is new. Nothing in Slurm changes.

use std::collections::HashMap;

use chrono::NaiveDate;
use frontend::data::Role;
use scheduler_bridge::site::Site;
use scheduler_bridge::slurm::plan::{EXISTS, Thing};
use scheduler_bridge::slurm::{Associations, Commands, Failure, Setup};
use scheduler_bridge::units::grouped;
use serde_json::json;

use super::{poll, reconcile};
use crate::accounts::{Actor, imported};
use crate::clock::{self, DAY};
use crate::db::{Connection, Db, settings, word};
use crate::error::{Error, Result};
use crate::projects::manage;
use crate::usage::totals;

/// With fewer rows than this, the next call reads more days.
const QUIET: usize = 5000;

fn unanswered(failure: Failure) -> Error {
    Error::invalid("", format!("cannot read the cluster: {failure}"))
}

async fn read(site: &Site) -> Result<(Setup, Associations)> {
    let commands = Commands::new(site.slurm);
    let setup = commands.setup().await.map_err(unanswered)?;
    let associations = commands.associations(setup.cluster()).await.map_err(unanswered)?;
    Ok((setup, associations))
}

async fn counts(db: &mut Connection) -> Result<[u64; 3]> {
    let sql = "SELECT (SELECT count(*) FROM projects), (SELECT count(*) FROM users), (SELECT count(*) FROM jobs)";
    Ok(sqlx::query_as::<_, (u64, u64, u64)>(sql).fetch_one(db).await?.into())
}

async fn import_members(db: &mut Connection, associations: &Associations, now: i64) -> Result {
    let before = reconcile::charge(db).await?;
    let mut after = before.clone();
    for (account, user) in associations.all.keys().filter(|(account, _)| account != "root") {
        let project = manage::of_account(db, account, now).await?;
        // Someone who was removed in the portal is not brought back.
        if !user.is_empty() && after.insert(Thing::new(account, user, EXISTS), Some(1)).is_none() {
            let member = imported::holder(db, user, now).await?;
            let insert = sqlx::query("INSERT OR IGNORE INTO members (project_id, user_id, role) VALUES (?, ?, ?)");
            insert.bind(project.0).bind(member.0).bind(word(Role::Member)).execute(&mut *db).await?;
        }
    }
    reconcile::note(db, &before, &after).await
}

/// Returns what it has added, in a sentence.
pub async fn import(db: &Db, actor: &Actor, site: &Site, since: Option<NaiveDate>, now: i64) -> Result<String> {
    actor.require_admin()?;
    let from = since.map_or(now - 365 * DAY, |day| clock::start_of(day, site.zone()));
    if !(now - 30 * 365 * DAY..=now).contains(&from) {
        return Err(Error::invalid("", "--since must be a day in the last 30 years"));
    }
    let (setup, associations) = read(site).await?;
    totals::align(db, site.zone()).await?;
    let mut tx = db.write().await?;
    let before = counts(&mut tx).await?;
    import_members(&mut tx, &associations, now).await?;
    if settings::get(&mut tx, poll::READ_UNTIL).await?.is_none() {
        settings::set(&mut tx, poll::READ_UNTIL, &now.to_string()).await?;
    }
    tx.commit().await?;
    let (mut start, mut span) = (from, DAY);
    while start <= now {
        let rows = Commands::new(site.slurm).ended_between(start, now.min(start + span)).await.map_err(unanswered)?;
        start += span;
        span = if rows.len() < QUIET { span * 2 } else { span / 2 }.clamp(DAY, 8 * DAY);
        let rows = Vec::from_iter(rows.iter().filter(|row| !row.is_stub() || row.ended_at + poll::STUB_SECONDS < now));
        poll::record_ended(db, site, &rows, &HashMap::new(), now).await?;
    }
    let mut tx = db.write().await?;
    let after = counts(&mut tx).await?;
    let [projects, users, jobs] = [0, 1, 2].map(|kind| after[kind].saturating_sub(before[kind]));
    actor
        .at(now)
        .did(&mut tx, "slurm.adopted", setup.cluster(), json!({ "projects": projects, "users": users, "jobs": jobs }))
        .await?;
    tx.commit().await?;
    let [projects, users, jobs] = [projects, users, jobs].map(grouped);
    Ok(format!("New from {}: projects {projects}, users {users}, jobs {jobs}.", setup.cluster()))
}

/// Fails if something must be mended.
pub async fn doctor(actor: &Actor, site: &Site) -> Result<String> {
    actor.require_admin()?;
    let (setup, associations) = read(site).await?;
    let findings = setup.examine(&associations, site);
    let grave = findings.iter().filter(|finding| finding.grave).count();
    let verdict = match (grave, findings.len()) {
        (0, 0) => "nothing is missing or unsafe",
        (0, _) => "it will work, with these warnings",
        _ => "mend each problem below",
    };
    let lines =
        findings.iter().map(|each| format!("\n{}: {}", if each.grave { "problem" } else { "warning" }, each.message));
    let text = format!("{}, Slurm {}: {verdict}.{}", setup.cluster(), setup.version(), lines.collect::<String>());
    if grave == 0 { Ok(text) } else { Err(Error::invalid("", text)) }
}
