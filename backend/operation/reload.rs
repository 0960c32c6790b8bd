//! Puts a new site file, and a renewed certificate, in force: both or neither.

use serde_json::Value;

use crate::accounts::Actor;
use crate::app::App;
use crate::cli::{SITE_SETTING, parse_site};
use crate::db::settings;
use crate::error::Result;
use crate::machine::conditions;
use crate::usage::capacity::Capacity;
use crate::web::https::Pem;

pub async fn reload(app: &App, actor: &Actor, site: &str, pem: Option<Pem>, now: i64) -> Result {
    actor.require_admin()?;
    let machine = app.machine.with(parse_site(site)?).map_err(anyhow::Error::from)?;
    let acceptor = pem.as_ref().map(Pem::acceptor).transpose()?;
    let mut tx = app.db.write().await?;
    settings::set(&mut tx, SITE_SETTING, site).await?;
    Capacity::of(&machine.site).store(&mut tx).await?;
    actor.at(now).did(&mut tx, "portal.reloaded", "the site file", Value::Null).await?;
    tx.commit().await?;
    app.machine.replace(machine);
    app.certificate.iter().zip(acceptor).for_each(|(certificate, new)| certificate.replace(new));
    if let Err(cause) = wake_scheduler(app).await {
        tracing::warn!("waiting jobs meet the new rules only at the next change: {cause}");
    }
    Ok(())
}

async fn wake_scheduler(app: &App) -> Result {
    let mut tx = app.db.write().await?;
    conditions::touch(&mut tx).await?;
    tx.commit().await
}
