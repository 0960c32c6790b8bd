//! The network exceptions in force, as a file for the firewalls of a Slurm site's nodes.
//!
//! Each rule carries its own end, so a stale file opens nothing for longer than was approved.

use std::collections::BTreeSet;
use std::time::Duration;

use frontend::data::day;
use futures_util::future::join_all;
use ipnet::IpNet;
use scheduler_bridge::host::uid_of;
use scheduler_bridge::network::{Opening, is_own, range};
use sqlx::Row;
use sqlx::sqlite::SqliteRow;

use crate::accounts::Actor;
use crate::db::{Columns, Db};
use crate::error::Result;
use crate::web::{Caller, Member, Reply, attachment};

const LOOKUP: Duration = Duration::from_secs(5);
const CHAIN: &str = "inet filter gpuport_exceptions";

struct Exception {
    id: i64,
    whose: String,
    opening: Option<Opening>,
    ends_at: i64,
    unix_accounts: Vec<String>,
}

/// A name stands for the addresses that it has now.
async fn ranges(destination: &str) -> BTreeSet<IpNet> {
    if let Some(range) = range(destination) {
        return [range].into();
    }
    let found =
        tokio::time::timeout(LOOKUP, tokio::net::lookup_host((destination, 0))).await.ok().and_then(|found| found.ok());
    found
        .into_iter()
        .flatten()
        .map(|found| found.ip().to_canonical())
        .filter(|address| !is_own(*address))
        .map(IpNet::from)
        .collect()
}

async fn rules(Exception { id, whose, opening, ends_at, unix_accounts }: Exception) -> Result<String> {
    let Some(opening) = opening else { return Ok(String::new()) };
    let uids =
        tokio::task::spawn_blocking(move || BTreeSet::from_iter(unix_accounts.iter().filter_map(|name| uid_of(name))));
    let uids: Vec<_> = uids.await.map_err(std::io::Error::from)?.iter().map(u32::to_string).collect();
    let (ranges, end) = (ranges(&opening.destination).await, crate::clock::time(ends_at));
    let mut text = format!(
        "\n# Request {id}, for {whose}: {}, until {} {} UTC\n",
        opening.destination,
        day(end.date_naive()),
        end.time()
    );
    if uids.is_empty() {
        return Ok(text + "# Left out: no active user of it is linked to a Unix account.\n");
    } else if ranges.is_empty() {
        return Ok(text + "# Left out: the name has no address.\n");
    }
    let (uids, protocol, ports) = (uids.join(", "), opening.protocol.name(), opening.port_list());
    for range in ranges {
        let family = if range.addr().is_ipv4() { "ip" } else { "ip6" };
        text += &format!(
            "add rule {CHAIN} meta time < {ends_at} meta skuid {{ {uids} }} {family} daddr {range} {protocol} dport {{ {ports} }} \
             accept comment \"request {id}\"\n"
        );
    }
    Ok(text)
}

pub async fn file(db: &Db, actor: &Actor, now: i64) -> Result<String> {
    actor.require_admin()?;
    let query = sqlx::query(
        "SELECT r.id, r.ends_at, r.granted ->> 'opening' AS opening, coalesce('project ' || p.name, 'user ' || u.username) AS whose,
            (SELECT json_group_array(unix_account) FROM users WHERE status = 'active' AND unix_account IS NOT NULL AND id IN (
                SELECT r.user_id WHERE r.project_id IS NULL UNION SELECT user_id FROM members WHERE project_id = r.project_id)) AS accounts
         FROM requests r CROSS JOIN users u ON u.id = r.user_id LEFT JOIN projects p ON p.id = r.project_id
         WHERE r.state = 'approved' AND r.kind = 'network' AND r.ends_at > ? ORDER BY r.id",
    );
    let exception = |row: SqliteRow| {
        let (id, whose, ends_at) = (row.try_get("id")?, row.try_get("whose")?, row.try_get("ends_at")?);
        Ok(Exception { id, whose, ends_at, opening: row.json("opening")?, unix_accounts: row.json("accounts")? })
    };
    let exceptions = query.bind(now).try_map(exception).fetch_all(&mut *db.read().await?).await?;
    let rules: String = join_all(exceptions.into_iter().map(rules)).await.into_iter().collect::<Result<_>>()?;
    Ok(format!(
        "# gpuport's network exceptions. Load with “nft -f”, and jump to gpuport_exceptions from your output chain.\n\
         add table inet filter\nadd chain {CHAIN}\nflush chain {CHAIN}\n{rules}"
    ))
}

pub async fn download(visit: Member) -> Reply {
    attachment("gpuport.nft", "text/plain; charset=utf-8", file(&visit.app.db, &visit.actor, visit.now).await?)
}

pub async fn api(call: Caller) -> Result<String> {
    file(&call.app.db, &call.actor, call.now).await
}
