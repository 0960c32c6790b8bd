//! The announcement, and what is paused after a restore. Pages read the copy in the [`App`].

use frontend::data::PortalStatus;
use serde_json::json;

use crate::accounts::Actor;
use crate::app::App;
use crate::db::{Connection, settings};
use crate::error::{Error, Result};
use crate::machine::conditions;

const SETTING: &str = "status";
const MAX_ANNOUNCEMENT: usize = 500;

pub async fn stored(db: &mut Connection) -> Result<PortalStatus> {
    Ok(settings::get(db, SETTING).await?.map(|text| serde_json::from_str(&text)).transpose()?.unwrap_or_default())
}

pub(super) async fn store(db: &mut Connection, status: &PortalStatus) -> Result {
    settings::set(db, SETTING, &serde_json::to_string(status)?).await
}

async fn change(app: &App, actor: &Actor, event: &str, now: i64, change: impl FnOnce(&mut PortalStatus)) -> Result {
    actor.require_admin()?;
    let mut tx = app.db.write().await?;
    let was = stored(&mut tx).await?;
    let mut is = was.clone();
    change(&mut is);
    store(&mut tx, &is).await?;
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
