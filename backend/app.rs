//! What every operation works with.

use std::sync::Arc;

use frontend::data::PortalStatus;
use scheduler_bridge::embedded::Current;
use scheduler_bridge::host::Host;
use scheduler_bridge::scheduler::Scheduler;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::accounts::password::Passwords;
use crate::config::Config;
use crate::db::Db;
use crate::files::room::Rooms;
use crate::interactive::notebook::Passes;
use crate::mail::{Post, Sender};
use crate::slots::Slots;
use crate::slurm;
use crate::throttle::Throttle;
use crate::web::https::Certificate;
use crate::workloads::benchmarks::Rates;

pub type App = Arc<Services>;

pub struct Services {
    pub db: Db,
    pub config: Config,
    /// Links are built from this, never from a request's `Host`. It has no slash at its end.
    pub base_url: String,
    pub machine: Current,
    pub host: Host,
    pub scheduler: Box<dyn Scheduler>,
    /// Nothing with the embedded executor.
    pub slurm: Option<Arc<slurm::Link>>,
    pub post: Post,
    pub passwords: Passwords,
    pub throttle: Throttle,
    pub rooms: Rooms,
    pub rates: Rates,
    /// By user id.
    pub folder_downloads: Slots<u32>,
    /// Likewise.
    pub streams: Slots<u32>,
    pub notebooks: Passes,
    pub status: watch::Sender<PortalStatus>,
    /// Nothing if mail is off.
    pub sender: Option<Sender>,
    /// Nothing unless the portal speaks HTTPS itself.
    pub certificate: Option<Certificate>,
    pub demo: bool,
    /// Cancelled when the server is told to stop.
    pub stopping: CancellationToken,
}

impl Services {
    pub fn is_https(&self) -> bool {
        self.base_url.starts_with("https:")
    }
}
