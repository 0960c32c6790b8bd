//! What one needs to know to decide a request, besides what it asks.

use frontend::data::{Account, Case, Facts, Grant, Request, Status, Wish, day};
use scheduler_bridge::problem::listed;
use scheduler_bridge::units::{GpuSeconds, Minutes, grouped};

use super::decide;
use crate::accounts::{Actor, UserId, outside, store};
use crate::app::App;
use crate::clock;
use crate::db::{Connection, word};
use crate::error::Result;
use crate::exceptions::{extension, limits, network};
use crate::projects::allocations::{self, NOBODY};
use crate::projects::{ProjectId, invitations};

struct Notes {
    facts: Facts,
    doubts: Vec<String>,
}

async fn person(db: &mut Connection, account: &Account, notes: &mut Notes) -> Result {
    notes.facts.push(("Address", account.email.clone()));
    notes.facts.extend((!account.affiliation.is_empty()).then(|| ("Affiliation", account.affiliation.clone())));
    let sql = "SELECT name FROM members JOIN projects ON id = project_id WHERE user_id = ? ORDER BY name";
    let projects: Vec<String> = sqlx::query_scalar(sql).bind(account.id).fetch_all(db).await?;
    notes.facts.extend((!projects.is_empty()).then(|| ("Member of", listed(projects, "and"))));
    Ok(())
}

/// How much of the machine the grant is, and how much others have for the same time.
async fn capacity(app: &App, db: &mut Connection, grant: &Grant, notes: &mut Notes, now: i64) -> Result {
    let (site, zone) = (&app.machine.site, app.machine.site.zone());
    let (start, end) = (clock::start_of(grant.from, zone).max(now), clock::end_of(grant.until, zone));
    let prices = app
        .machine
        .nodes()
        .flat_map(|(_, node)| &node.gpus)
        .map(|(name, count)| site.gpus[name].price.0 * i64::from(*count));
    let whole = (prices.sum::<i64>() as f64 / 1000.0 * (end - start) as f64).max(1.0);
    let promised = sqlx::query_scalar::<_, f64>(
        "SELECT total(max(granted - used, 0) * 1.0 * (min(ends_at, ?2) - max(starts_at, ?1)) / (ends_at - max(starts_at, ?3)))
         FROM allocations WHERE ends_at > ?1 AND starts_at < ?2",
    );
    let promised = promised.bind(start).bind(end).bind(now).fetch_one(db).await?;
    let [own, others] = [grant.gpu_seconds.0 as f64, promised].map(|amount| 100.0 * amount / whole);
    notes.facts.push(("Capacity", format!("{own:.1}% of all cards in that period; {others:.0}% is granted")));
    notes.doubts.extend((own > 100.0).then(|| "More than the hardware can give".into()));
    Ok(())
}

async fn allocation(app: &App, db: &mut Connection, project: ProjectId, notes: &mut Notes, now: i64) -> Result {
    let begun = allocations::all(db, project, NOBODY).await?.into_iter().find(|each| each.starts_at.timestamp() <= now);
    if let Some(latest) = begun {
        let (used, granted, until) =
            (latest.used.in_hours(), latest.granted.in_hours(), latest.terms(app.machine.site.zone()).until);
        let held = if latest.held.0 > 0 { format!(", {} held", latest.held.in_hours()) } else { String::new() };
        notes
            .facts
            .push(("Used", format!("{used} of {granted} GPU-hours ({} on the cards){held}", latest.raw.in_hours())));
        notes.facts.push(("Allocation until", day(until)));
    }
    let members = sqlx::query_scalar::<_, i64>("SELECT count(*) FROM members WHERE project_id = ?").bind(project.0);
    notes.facts.push(("Members", members.fetch_one(db).await?.to_string()));
    Ok(())
}

async fn raised(app: &App, db: &mut Connection, user: UserId, notes: &mut Notes, now: i64) -> Result {
    let site = &app.machine.site;
    let usual = site.qos.values().find(|qos| qos.default);
    let jobs = usual.and_then(|qos| qos.jobs_per_user).unwrap_or(u32::MAX).min(site.limits.jobs_per_user);
    let limits = [
        usual
            .and_then(|qos| qos.max_time)
            .into_iter()
            .chain([site.limits.max_time])
            .min()
            .filter(|most| *most != Minutes::UNLIMITED)
            .map(|most| most.to_string()),
        usual.and_then(|qos| qos.max_gpu_hours).map(|most| format!("{most} GPU-hours")),
        usual.and_then(|qos| qos.max_gpus).map(|most| format!("{most} GPU{}", if most == 1 { "" } else { "s" })),
        Some(format!("{} jobs", grouped(jobs.into()))),
    ];
    notes.facts.push(("Usual limits", limits.into_iter().flatten().collect::<Vec<_>>().join(", ")));
    let count = limits::in_force(db, user, now).await?.len();
    notes.facts.extend((count > 0).then(|| ("Raises in force", count.to_string())));
    Ok(())
}

/// Only admins are told more than the request says, and a lead who an applicant is.
pub async fn case(app: &App, actor: &Actor, request: Request, now: i64) -> Result<Case> {
    let mut notes = Notes { facts: Vec::new(), doubts: Vec::new() };
    if request.may_decide() {
        gather(app, &mut *app.db.read().await?, &request, &mut notes, now).await?;
        notes.facts.retain(|(name, _)| actor.is_admin() || *name != "Member of");
    }
    Ok(Case { request, background: notes.facts, doubts: notes.doubts })
}

async fn gather(app: &App, db: &mut Connection, request: &Request, notes: &mut Notes, now: i64) -> Result {
    let (asker, _) = decide::parties(db, request.id).await?;
    let (account, project) = (&store::by_id(db, asker.user).await?.account, asker.project.unwrap_or_default());
    if ![Status::Active, Status::Pending].contains(&account.status) {
        notes.doubts.push(format!("Account {}", word(account.status)));
    }
    match &request.asked {
        Wish::Account { .. } | Wish::Reset | Wish::Join { .. } => {
            person(db, account, notes).await?;
            notes.doubts.extend((!account.email_confirmed).then(|| "Address not confirmed".into()));
            if account.status == Status::Pending {
                notes.facts.extend(
                    outside::identities(db, asker.user).await?.into_iter().map(|each| ("Logs in as", each.label)),
                );
                notes.facts.extend(account.unix_account.clone().map(|name| ("Unix account", name)));
                let invitation = invitations::latest_for(db, &account.email, now).await?;
                notes.facts.extend(invitation.map(|each| ("Invited", format!("by {}, to {}", each.by, each.project))));
            }
        }
        Wish::Project { allocation, .. } => {
            person(db, account, notes).await?;
            capacity(app, db, allocation, notes, now).await?;
        }
        Wish::Renewal { allocation: grant } => {
            allocation(app, db, project, notes, now).await?;
            capacity(app, db, grant, notes, now).await?;
        }
        Wish::TopUp { gpu_seconds } => {
            allocation(app, db, project, notes, now).await?;
            if let Some(current) = allocations::in_force(db, project, NOBODY, now).await? {
                capacity(
                    app,
                    db,
                    &Grant { gpu_seconds: *gpu_seconds, ..current.terms(app.machine.site.zone()) },
                    notes,
                    now,
                )
                .await?;
            }
        }
        Wish::Limit { raise, .. } => {
            raised(app, db, asker.user, notes, now).await?;
            let cards: u32 = app.machine.nodes().flat_map(|(_, node)| node.gpus.values()).sum();
            notes.doubts.extend((raise.gpus > Some(cards)).then(|| format!("There are only {cards} GPUs")));
        }
        Wish::Extension { job, minutes } => {
            let Some(running) = extension::running(db, *job).await? else { return Ok(()) };
            let left = Minutes(((running.started_at + running.limit.seconds() - now) / 60).max(0));
            let (cost, funds) = (running.cost(*minutes), running.funds(db).await?);
            let waiting =
                sqlx::query_scalar::<_, i64>("SELECT count(*) FROM jobs WHERE state = 'PENDING'").fetch_one(db).await?;
            notes.facts.extend([
                (
                    "Time left",
                    format!(
                        "{left} of {}, on {} GPU{}",
                        running.limit,
                        running.gpus,
                        if running.gpus == 1 { "" } else { "s" }
                    ),
                ),
                (
                    "Cost",
                    format!(
                        "{} of the {} GPU-hours left",
                        cost.in_hours(),
                        funds.spendable().max(GpuSeconds(0)).in_hours()
                    ),
                ),
                ("Jobs waiting", waiting.to_string()),
            ]);
            notes.doubts.extend((!funds.covers(cost)).then(|| "Not enough GPU-hours".into()));
        }
        Wish::Network { opening, .. } => notes.doubts.extend(network::doubts(opening)),
    }
    Ok(())
}
