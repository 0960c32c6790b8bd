//! What the portal's decisions ask of Slurm. Prices stay here: a balance becomes minutes on the cheapest allowed card.

use std::collections::{BTreeMap, HashMap};

use scheduler_bridge::rules::Raise;
use scheduler_bridge::site::Site;
use scheduler_bridge::slurm::plan::{Account, Member, Wanted};
use scheduler_bridge::units::Price;
use sqlx::Row;

use crate::db::{Columns, Connection};
use crate::error::Result;

/// Nothing if a card is free.
fn minutes(balance: i64, cheapest: Price) -> Option<i64> {
    balance.saturating_mul(1000).checked_div(60 * cheapest.0)
}

/// Also a number that changes whenever an admin changes an amount.
pub async fn read(db: &mut Connection, site: &Site, now: i64) -> Result<(Wanted, i64)> {
    // Slurm sets the time of running jobs aside itself, so holds do not count. It has counted what they have used so far.
    let query = sqlx::query_as(
        "SELECT j.allocation_id, j.user_id, sum(j.held), coalesce(sum(a.gpus * a.price * max(0, ? - a.started_at)), 0) / 1000
         FROM jobs j LEFT JOIN attempts a ON a.job_id = j.id AND a.ended_at IS NULL
         WHERE j.state IN ('PENDING', 'RUNNING') AND j.allocation_id IS NOT NULL GROUP BY 1, 2",
    );
    let active: Vec<(i64, i64, i64, i64)> = query.bind(now).fetch_all(&mut *db).await?;
    let (mut accrued, mut own) = (HashMap::<i64, i64>::new(), HashMap::new());
    for (allocation, user, held, so_far) in active {
        *accrued.entry(allocation).or_default() += so_far;
        own.insert((allocation, user), so_far - held);
    }
    let raises = sqlx::query(
        "SELECT user_id, project_id, granted -> 'raise' AS raise FROM requests WHERE state = 'approved' AND kind = 'limit' AND ends_at > ?",
    );
    let raise =
        |row: sqlx::sqlite::SqliteRow| Ok((row.try_get("user_id")?, row.try_get("project_id")?, row.json("raise")?));
    let raises: Vec<(i64, Option<i64>, Raise)> = raises.bind(now).try_map(raise).fetch_all(&mut *db).await?;
    let query = sqlx::query(
        "SELECT p.id AS project, p.name, a.id AS allocation, a.granted, a.used, a.gpu_types, a.member_cap, u.id AS user,
            u.unix_account, (SELECT taken FROM shares WHERE allocation_id = a.id AND user_id = u.id) AS taken
         FROM projects p LEFT JOIN allocations a ON a.project_id = p.id AND a.starts_at <= ?1 AND a.ends_at > ?1
            LEFT JOIN members m ON m.project_id = p.id LEFT JOIN users u ON u.id = m.user_id
         WHERE EXISTS (SELECT 1 FROM allocations WHERE project_id = p.id AND starts_at <= ?1)",
    );
    let (mut accounts, mut amounts) = (BTreeMap::new(), 0_i64);
    for row in query.bind(now).fetch_all(&mut *db).await? {
        let number = |column| row.try_get::<Option<i64>, _>(column).map(Option::unwrap_or_default);
        let (project, allocation, user) = (number("project")?, number("allocation")?, number("user")?);
        let (allowed, cap): (Vec<String>, Option<i64>) = (row.json("gpu_types")?, row.try_get("member_cap")?);
        let (open, barred) =
            site.gpus.iter().partition::<Vec<_>, _>(|(name, _)| allowed.is_empty() || allowed.contains(name));
        let cheapest = open.iter().map(|(_, gpu)| gpu.price).min().filter(|_| allocation > 0).unwrap_or(Price::ONE);
        let balance = number("granted")? - number("used")? - accrued.get(&allocation).unwrap_or(&0);
        amounts = amounts.wrapping_mul(31).wrapping_add(number("granted")?).wrapping_add(cap.unwrap_or(0));
        let account = accounts.entry(row.try_get::<String, _>("name")?).or_insert_with(|| Account {
            gpu_minutes: minutes(balance, cheapest),
            barred_types: barred.iter().map(|(name, _)| name.to_lowercase()).collect(),
            members: BTreeMap::new(),
        });
        let Some(unix_account) = row.try_get::<Option<String>, _>("unix_account")? else { continue };
        let taken = number("taken")? + own.get(&(allocation, user)).unwrap_or(&0);
        let theirs = raises.iter().filter(|(asker, of, _)| of.map_or(*asker == user, |of| of == project));
        let raise = theirs.fold(Raise::default(), |sum, (.., raise)| sum.and(raise));
        account.members.insert(
            unix_account.to_lowercase(),
            Member { gpu_minutes: cap.and_then(|cap| minutes(cap - taken, cheapest)), raise },
        );
    }
    let blocked = "SELECT lower(unix_account) FROM users WHERE status IN ('suspended', 'expired', 'closed') AND unix_account IS NOT NULL";
    Ok((Wanted { accounts, blocked: sqlx::query_scalar(blocked).fetch_all(db).await?.into_iter().collect() }, amounts))
}
