//! What the scheduler must know beyond single jobs: outages, and where jobs may connect to.

use frontend::data::Outage;
use scheduler_bridge::host::Host;
use scheduler_bridge::network::Permit;
use scheduler_bridge::scheduler::{self, Conditions};
use scheduler_bridge::site::Site;
use serde_json::json;
use sqlx::Row;
use sqlx::sqlite::SqliteRow;

use crate::audit::By;
use crate::db::{Columns, Connection, settings};
use crate::error::{Error, Result};
use crate::secret;

/// The setting that changes whenever they do.
pub const VERSION: &str = "conditions";
const INTERNET: &str = "internet";

/// Has the engine hand them over again.
pub async fn touch(db: &mut Connection) -> Result {
    settings::set(db, VERSION, &secret::random(8)?).await
}

/// Whether every job may reach it.
pub async fn internet(db: &mut Connection) -> Result<bool> {
    Ok(settings::get(db, INTERNET).await?.is_some_and(|open| open == "true"))
}

/// Refuses to open a network that could not be set up, since every job that has one would then fail.
pub fn check_network(host: &Host) -> Result {
    let refusal = |fix| Error::invalid("", format!("Jobs can have no network until root runs: {fix}"));
    host.network_fix().map(refusal).map_or(Ok(()), Err)
}

pub async fn set_internet(db: &mut Connection, host: &Host, open: bool, by: &By) -> Result {
    let was = internet(db).await?;
    if was == open {
        return Ok(());
    } else if open {
        check_network(host)?;
    }
    settings::set(db, INTERNET, &open.to_string()).await?;
    by.changed(db, "machine.internet", "all jobs", json!({ "internet": was }), json!({ "internet": open })).await?;
    touch(db).await
}

/// Those that are not over: drains, and then windows by their start.
pub async fn outages(db: &mut Connection, now: i64) -> Result<Vec<Outage>> {
    let outage = |row: SqliteRow| {
        Ok(Outage {
            id: row.try_get("id")?,
            node: row.try_get("node")?,
            gpu: row.try_get("card")?,
            from: row.time_if_any("starts_at")?,
            until: row.time_if_any("ends_at")?,
            reason: row.try_get("reason")?,
        })
    };
    let query = sqlx::query("SELECT * FROM outages WHERE ends_at IS NULL OR ends_at > ? ORDER BY starts_at, id");
    Ok(query.bind(now).try_map(outage).fetch_all(db).await?)
}

pub async fn read(db: &mut Connection, site: &Site, now: i64) -> Result<Conditions> {
    let query = sqlx::query_as(
        "SELECT user_id, (SELECT name FROM projects WHERE id = project_id), granted ->> 'opening', ends_at FROM requests
         WHERE state = 'approved' AND kind = 'network' AND ends_at > ? ORDER BY id",
    );
    let granted: Vec<(u32, Option<String>, String, i64)> = query.bind(now).fetch_all(&mut *db).await?;
    let permits = granted.into_iter().map(|(user, project, opening, until)| {
        Ok((user, project, Permit { opening: serde_json::from_str(&opening)?, until }))
    });
    let outages = outages(db, now).await?.into_iter().map(|Outage { node, gpu, from, until, reason, .. }| {
        let window = from.zip(until).map(|(from, until)| (from.timestamp(), until.timestamp()));
        scheduler::Outage { node, card: gpu, window, reason }
    });
    let pause = || scheduler::Outage {
        node: None,
        card: None,
        window: None,
        reason: "The portal was restored from a backup".into(),
    };
    let pause = crate::operation::status::stored(db).await?.jobs_paused.then(pause);
    Ok(Conditions {
        outages: outages.chain(pause).collect(),
        internet: internet(db).await?,
        package_index: site.package_index.clone(),
        permits: permits.collect::<Result<_>>()?,
    })
}
