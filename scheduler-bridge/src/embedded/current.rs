//! The machine with the site's rules as they stand, which an admin can replace while the portal runs.

use std::ops::Deref;
use std::sync::{Arc, PoisonError, RwLock};

use super::{HardwareError, Machine};
use crate::site::Site;

/// A version that has been replaced is never freed, so that anything can go on borrowing from it. Only an admin makes one.
#[derive(Clone)]
pub struct Current(Arc<RwLock<&'static Machine>>);

impl Deref for Current {
    type Target = Machine;
    fn deref(&self) -> &Machine {
        *self.0.read().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Current {
    pub fn new(machine: Machine) -> Self {
        Self(Arc::new(RwLock::new(Box::leak(Box::new(machine)))))
    }

    /// This machine under other rules, unless those change what only a start can.
    pub fn with(&self, site: Site) -> Result<Machine, HardwareError> {
        let new = if site.is_slurm() { Machine::of_cluster(site) } else { Machine::new(site, self.devices.clone())? };
        let nodes = |site: &Site| {
            Vec::from_iter(
                site.nodes.iter().map(|group| (group.names.all.clone(), group.cpus, group.memory, group.gpus.clone())),
            )
        };
        let (was, is) = (&self.site, &new.site);
        let fixed = [
            (was.scheduler != is.scheduler, "scheduler"),
            (was.name != is.name, "name"),
            (was.timezone != is.timezone, "timezone"),
            (was.slurm != is.slurm, "[slurm]"),
            (nodes(was) != nodes(is), "the nodes' names, CPUs, memory or GPUs"),
        ];
        fixed.into_iter().find(|(changed, _)| *changed).map_or(Ok(new), |(_, what)| Err(HardwareError::Restart(what)))
    }

    pub fn replace(&self, machine: Machine) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = Box::leak(Box::new(machine));
    }
}
