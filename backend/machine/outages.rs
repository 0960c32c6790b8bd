//! Drains and maintenance windows. Neither ends a running job.

use chrono::{DateTime, LocalResult, NaiveDateTime};
use chrono_tz::Tz;
use frontend::Form;
use frontend::data::Outage;
use scheduler_bridge::embedded::Machine;
use scheduler_bridge::problem::brief;

use super::conditions;
use crate::accounts::Actor;
use crate::app::App;
use crate::clock::{self, DAY};
use crate::error::{Error, Result};
use crate::input::Check;

const MOST: usize = 200;
const FURTHEST: i64 = 2 * 366 * DAY;

/// A time without an offset is in `zone`.
fn moment(text: &str, zone: Tz) -> std::result::Result<i64, &'static str> {
    let text = text.trim().to_uppercase().replacen(' ', "T", 1);
    if let Ok(exact) = DateTime::parse_from_rfc3339(&text) {
        return Ok(exact.timestamp());
    }
    let local = NaiveDateTime::parse_from_str(&text, "%Y-%m-%dT%H:%M").or_else(|_| text.parse());
    match local.map_err(|_| "Give a date and a time, such as 2030-12-31 08:00.")?.and_local_timezone(zone) {
        LocalResult::Single(moment) => Ok(moment.timestamp()),
        _ => Err("The clocks change then, so that time comes twice or never. Give another."),
    }
}

fn window(check: &mut Check, form: &Form, zone: Tz, now: i64) -> Option<(i64, i64)> {
    if form.text("part") != "window" && ["from", "until"].iter().all(|field| form.text(field).trim().is_empty()) {
        return None;
    }
    let [from, until] =
        ["from", "until"].map(|field| moment(form.text(field), zone).map_err(|why| check.fail(field, why)).ok());
    match from.zip(until)? {
        (from, until) if until <= from.max(now) => {
            check.fail("until", "It must end after it begins, and in the future.")
        }
        (_, until) if until > now + FURTHEST => check.fail("until", "That is over two years away. Check the year."),
        (from, until) => return Some((from.max(now), until)),
    }
    None
}

fn place(check: &mut Check, form: &Form, machine: &Machine) -> (Option<String>, Option<u32>) {
    let (typed, gpu) = (form.text("node").trim(), check.count("gpu", form.text("gpu")));
    let named = machine.nodes().find(|(name, _)| name.eq_ignore_ascii_case(typed));
    let node = named.or(machine.nodes().next().filter(|_| typed.is_empty() && machine.nodes().nth(1).is_none()));
    match (node.map(|(_, group)| machine.cards(group).len()), gpu) {
        (None, _) if !typed.is_empty() => check.fail("node", format!("There is no node “{}”.", brief(typed))),
        (None, Some(_)) => check.fail("node", "Name the node that has this GPU."),
        (Some(cards), Some(gpu)) if gpu as usize >= cards => {
            check.fail("gpu", format!("It has {cards} GPUs, which are numbered from 0."));
        }
        _ => {}
    }
    (named.map(|(name, _)| name.clone()), gpu)
}

fn details(outage: &Outage) -> serde_json::Value {
    let times = [("from", outage.from), ("until", outage.until)]
        .map(|(name, at)| (name, at.map(|at| at.to_rfc3339()).unwrap_or_default()));
    crate::audit::values(times.into_iter().chain([("reason", outage.reason.clone())]))
}

/// Booking the same again changes nothing.
pub async fn add(app: &App, actor: &Actor, form: &Form, zone: Tz, now: i64) -> Result<Outage> {
    super::require_keeper(app, actor)?;
    let mut check = Check::default();
    let ((node, gpu), window) = (place(&mut check, form, &app.machine), window(&mut check, form, zone, now));
    if gpu.is_some() && window.is_some() {
        check.fail("gpu", "Maintenance is for whole nodes. Drain a single GPU, with no times.");
    }
    let reason = check.filled("reason", form.text("reason"));
    let reason = check.line("reason", reason, 200);
    check.finish()?;
    let (from, until) = window.unzip();
    let mut outage = Outage { id: 0, node, gpu, from: from.map(clock::time), until: until.map(clock::time), reason };

    let mut tx = app.db.write().await?;
    let booked = conditions::outages(&mut tx, now).await?;
    if let Some(same) = booked.iter().find(|each| Outage { id: 0, ..(*each).clone() } == outage) {
        return tx.commit().await.map(|()| same.clone());
    } else if window.is_none()
        && booked.iter().any(|each| (&each.node, each.gpu, each.from) == (&outage.node, gpu, None))
    {
        return Err(Error::invalid("", format!("{} is drained already.", outage.what())));
    } else if booked.len() >= MOST {
        return Err(Error::invalid("", format!("There may be {MOST} drains and windows at a time. End some first.")));
    }
    sqlx::query("DELETE FROM outages WHERE ends_at <= ?").bind(now).execute(&mut *tx).await?;
    let insert = sqlx::query("INSERT INTO outages (node, card, starts_at, ends_at, reason) VALUES (?, ?, ?, ?, ?)");
    let insert = insert.bind(&outage.node).bind(gpu).bind(from).bind(until).bind(&outage.reason);
    outage.id = insert.execute(&mut *tx).await?.last_insert_rowid();
    let event = if window.is_some() { "machine.maintenance_booked" } else { "machine.drained" };
    actor.at(now).did(&mut tx, event, &outage.what(), details(&outage)).await?;
    conditions::touch(&mut tx).await?;
    tx.commit().await.map(|()| outage)
}

/// Does nothing to one that is over.
pub async fn end(app: &App, actor: &Actor, id: i64, now: i64) -> Result {
    super::require_keeper(app, actor)?;
    let mut tx = app.db.write().await?;
    if let Some(outage) = conditions::outages(&mut tx, now).await?.into_iter().find(|outage| outage.id == id) {
        sqlx::query("DELETE FROM outages WHERE id = ?").bind(id).execute(&mut *tx).await?;
        actor
            .at(now)
            .changed(&mut tx, "machine.resumed", &outage.what(), details(&outage), serde_json::Value::Null)
            .await?;
        conditions::touch(&mut tx).await?;
    }
    tx.commit().await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_read_as_people_write_it_unless_the_clocks_make_it_ambiguous() {
        for text in ["2030-07-01T08:00", " 2030-07-01 8:00 ", "2030-07-01 08:00:00", "2030-07-01t06:00:00z"] {
            assert_eq!(moment(text, Tz::Europe__Paris), Ok(1_909_116_000), "{text}");
        }
        for text in ["", "2030-07-01", "01/07/2030 08:00", "2030-03-31 02:30", "2030-10-27 02:30"] {
            assert!(moment(text, Tz::Europe__Paris).is_err(), "{text}");
        }
    }
}
