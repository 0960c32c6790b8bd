//! Reads a request from its form, and checks it against the portal as it is now.

use frontend::Form;
use frontend::data::{Kind, NO_PROJECT, Wish};
use scheduler_bridge::site::Site;

use crate::accounts::UserId;
use crate::clock;
use crate::db::Connection;
use crate::error::{Error, Result};
use crate::exceptions::{extension, limits, network};
use crate::input::Check;
use crate::projects::{ProjectId, allocations, manage, members};

/// An exception is looked at again at least this often.
const LONGEST_YEARS: u32 = 2;

/// Whose request it is.
#[derive(Clone, Copy)]
pub struct Asker {
    pub user: UserId,
    pub project: Option<ProjectId>,
}

/// `check` may hold problems with the form's other fields, which are then reported with these.
pub async fn wish(
    db: &mut Connection,
    site: &Site,
    (kind, asker): (Kind, Asker),
    form: &Form,
    mut check: Check,
    now: i64,
) -> Result<Wish> {
    let project = || asker.project.ok_or_else(|| Error::invalid("project", "Choose one of the projects."));
    let until =
        |check: &mut Check| check.last_day("until", form.text("until"), clock::day_of(now, site.zone()), LONGEST_YEARS);
    let wish = match kind {
        Kind::Account => {
            let chosen = Some(form.text("project")).filter(|name| *name != NO_PROJECT);
            let project = match chosen {
                Some(name) => Some(manage::chosen(db, name).await?.1),
                None => None,
            };
            Wish::Account { project, role: check.role("role", form.text("role")) }
        }
        Kind::Reset => return Err(Error::invalid("", "A reset takes a link, which you make and hand over yourself.")),
        Kind::Project => {
            let (name, title) = manage::read_names(&mut check, form);
            check.absorb(manage::check_free(db, &name).await)?;
            Wish::Project { name, title, allocation: allocations::read(&mut check, form, site, now, now) }
        }
        Kind::Renewal => {
            let start = allocations::next_start(db, project()?, now).await?;
            let allocation = allocations::read(&mut check, form, site, start, now);
            if check.problems.is_empty() {
                allocations::free_span(db, project()?, &allocation, None, (now, site.zone())).await?;
            }
            Wish::Renewal { allocation }
        }
        Kind::TopUp => {
            allocations::to_top_up(db, project()?, now).await?;
            Wish::TopUp { gpu_seconds: check.hours("hours", form.text("hours")) }
        }
        Kind::Join if members::role_of(db, project()?, asker.user).await?.is_some() => {
            return Err(Error::invalid("project", "That membership exists already."));
        }
        Kind::Join => Wish::Join { role: check.role("role", form.text("role")) },
        Kind::Limit => Wish::Limit { raise: limits::read(&mut check, form, site), until: until(&mut check) },
        Kind::Extension => {
            let (job, minutes) = extension::read(db, &mut check, form, asker.user).await?;
            Wish::Extension { job, minutes }
        }
        Kind::Network => {
            let (opening, until) = (network::read(&mut check, form), until(&mut check));
            Wish::Network {
                opening,
                contact: network::contact(db, &mut check, form.text("contact"), asker.user).await?,
                until,
            }
        }
    };
    check.finish().map(|()| wish)
}
