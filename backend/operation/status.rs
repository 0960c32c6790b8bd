//! The announcement, and what is paused after a restore. Pages read the copy in the [`App`].

use frontend::data::PortalStatus;
use serde_json::json;

use crate::accounts::Actor;
use crate::app::App;
use crate::clock::DAY;
use crate::db::{Connection, Db, settings};
use crate::error::{Error, Result};
use crate::machine::conditions;

const SETTING: &str = "status";
const MAX_ANNOUNCEMENT: usize = 500;
/// So many ids of jobs are skipped by a restore, and one for each second of its backup's age.
const SKIPPED_IDS: i64 = 1_000_000;

pub async fn stored(db: &mut Connection) -> Result<PortalStatus> {
    Ok(settings::get(db, SETTING).await?.map(|text| serde_json::from_str(&text)).transpose()?.unwrap_or_default())
}

async fn change(app: &App, actor: &Actor, event: &str, now: i64, change: impl FnOnce(&mut PortalStatus)) -> Result {
    actor.require_admin()?;
    let mut tx = app.db.write().await?;
    let was = stored(&mut tx).await?;
    let mut is = was.clone();
    change(&mut is);
    settings::set(&mut tx, SETTING, &serde_json::to_string(&is)?).await?;
    conditions::touch(&mut tx).await?;
    actor.at(now).changed(&mut tx, event, "the portal", json!(was), json!(is)).await?;
    tx.commit().await?;
    app.status.send_replace(stored(&mut *app.db.read().await?).await?);
    Ok(())
}

/// An empty one takes the banner away.
pub async fn announce(app: &App, actor: &Actor, text: &str, now: i64) -> Result {
    actor.require_admin()?;
    let text = Vec::from_iter(text.split_whitespace()).join(" ");
    if text.chars().count() > MAX_ANNOUNCEMENT || text.contains(char::is_control) {
        return Err(Error::invalid("announcement", format!("Give plain text of up to {MAX_ANNOUNCEMENT} characters.")));
    }
    change(app, actor, "portal.announced", now, |status| status.announcement = text).await
}

/// `what` is `jobs` or `mail`.
pub async fn resume(app: &App, actor: &Actor, what: &str, now: i64) -> Result {
    actor.require_admin()?;
    match what {
        "jobs" => change(app, actor, "portal.resumed", now, |status| status.jobs_paused = false).await,
        "mail" => change(app, actor, "portal.resumed", now, |status| status.mail_paused = false).await,
        _ => Err(Error::invalid("what", "Resume either jobs or mail.")),
    }
}

/// Makes a database that was copied at `taken_at` safe to go on with. `last_folders` are the highest ids of the homes and the
/// projects' folders that are there, which no new account or project may inherit.
pub async fn after_restore(db: &Db, taken_at: i64, last_folders: [i64; 2], now: i64) -> Result {
    let mut tx = db.write().await?;
    let status = PortalStatus { jobs_paused: true, mail_paused: true, ..stored(&mut tx).await? };
    settings::set(&mut tx, SETTING, &serde_json::to_string(&status)?).await?;
    let (last, on_slurm): (i64, bool) = sqlx::query_as("SELECT id, ? IN (SELECT name FROM settings) FROM last_job")
        .bind(crate::slurm::READ_UNTIL)
        .fetch_one(&mut *tx)
        .await?;
    let floor =
        last.max(i64::from(on_slurm) * crate::slurm::KEYS_ABOVE) + SKIPPED_IDS + (now - taken_at).clamp(0, 3650 * DAY);
    settings::set(&mut tx, "job_floor", &floor.to_string()).await?;
    for (table, last) in ["users", "projects"].into_iter().zip(last_folders) {
        let raise = sqlx::query(
            "INSERT INTO sqlite_sequence SELECT ?1, 0 WHERE ?1 NOT IN (SELECT name FROM sqlite_sequence);
             UPDATE sqlite_sequence SET seq = max(seq, ?2) WHERE name = ?1",
        );
        raise.bind(table).bind(last).execute(&mut *tx).await?;
    }
    // Any of these may have been ended or used since.
    sqlx::query("DELETE FROM sessions; DELETE FROM links").execute(&mut *tx).await?;
    Actor::operator()
        .at(now)
        .did(&mut tx, "portal.restored", "the portal", json!({ "backup": crate::clock::time(taken_at) }))
        .await?;
    tx.commit().await
}
