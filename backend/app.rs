//! What every operation works with.

use std::sync::Arc;

use scheduler_bridge::embedded::Machine;
use scheduler_bridge::host::Host;
use scheduler_bridge::scheduler::Scheduler;
use tokio_util::sync::CancellationToken;

use crate::accounts::password::Passwords;
use crate::config::Config;
use crate::db::Db;
use crate::files::room::Rooms;
use crate::interactive::notebook::Passes;
use crate::mail::Post;
use crate::slurm;
use crate::throttle::Throttle;

pub type App = Arc<Services>;

pub struct Services {
    pub db: Db,
    pub config: Config,
    /// Links are built from this, never from a request's `Host`. It has no slash at its end.
    pub base_url: String,
    pub machine: Machine,
    pub host: Host,
    pub scheduler: Box<dyn Scheduler>,
    /// Nothing with the embedded executor.
    pub slurm: Option<Arc<slurm::Link>>,
    pub post: Post,
    pub passwords: Passwords,
    pub throttle: Throttle,
    pub rooms: Rooms,
    pub rates: crate::workloads::benchmarks::Rates,
    /// By user id.
    pub folder_downloads: crate::slots::Slots<u32>,
    pub notebooks: Passes,
    pub demo: bool,
    /// Cancelled when the server is told to stop.
    pub stopping: CancellationToken,
}

impl Services {
    pub fn is_https(&self) -> bool {
        self.base_url.starts_with("https:")
    }
}
