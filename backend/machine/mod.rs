//! The machine itself: what admins decide about it, and what its sensors show.

pub mod conditions;
pub mod handlers;
mod outages;
pub mod sensors;
mod trace;

use crate::accounts::Actor;
use crate::app::App;
use crate::error::{Error, Result};

/// A cluster's nodes are drained, and its network is governed, with the site's own tools.
fn require_keeper(app: &App, actor: &Actor) -> Result {
    actor.require_admin()?;
    if app.slurm.is_some() {
        Err(Error::Forbidden("Slurm runs the nodes here. Drain and reserve them with scontrol."))
    } else {
        Ok(())
    }
}
