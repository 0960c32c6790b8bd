//! What is wrong with a running portal, each with its fix.

use frontend::data::{Checkup, Health, MailHealth};
use scheduler_bridge::embedded;

use crate::accounts::Actor;
use crate::app::App;
use crate::error::Result;
use crate::mail::outbox;

const LITTLE_ROOM: u64 = 2 << 30;
const NO_ROOM: u64 = 100 << 20;

type Verdict = (Health, String);

fn sandbox(app: &App) -> Verdict {
    match (app.scheduler.fault(), app.host.network_fix()) {
        (Some(fault), _) => (Health::Problem, fault),
        _ if !app.host.separates_owners() => {
            (Health::Warning, "It works, but all jobs have one uid. For real users, start gpuport as root.".into())
        }
        (_, Some(fix)) => (Health::Warning, format!("It works, but jobs can have no network. Run: {fix}")),
        _ => (Health::Fine, "It works, and each account has its own uid.".into()),
    }
}

fn gpus(app: &App) -> Verdict {
    let troubles =
        app.scheduler.readings().into_iter().filter_map(|each| Some(format!("GPU {} {}", each.card, each.trouble?)));
    match (troubles.reduce(|all, next| format!("{all}; {next}")), embedded::missing_device_node()) {
        _ if app.machine.is_simulated() => (
            Health::Warning,
            "They are simulated. Install NVIDIA's driver until nvidia-smi works, and restart gpuport.".into(),
        ),
        (Some(troubles), _) => (Health::Problem, format!("{troubles}. Look at it with nvidia-smi.")),
        (_, Some(node)) => (Health::Problem, format!("CUDA needs {node}. Run: nvidia-modprobe -u -c=0")),
        _ => (Health::Fine, format!("Cards in service: {}.", app.machine.devices.len())),
    }
}

async fn mail(app: &App, actor: &Actor) -> Result<Verdict> {
    let Some(sender) = &app.sender else {
        return Ok((Health::Warning, "It is off. Run “gpuport admin setup”, and restart gpuport.".into()));
    };
    let paused = app.status.borrow().mail_paused;
    Ok(match (sender.check().await, outbox::health(app, actor).await?) {
        (Err(cause), _) => (
            Health::Problem,
            format!("The server cannot be used ({cause}). Start it, or mend smtp_url in gpuport.toml."),
        ),
        _ if paused => (Health::Problem, "It is paused since a restore. Run: gpuport admin resume mail".into()),
        (_, MailHealth::Failing { waiting, error }) => {
            (Health::Warning, format!("Messages that failed: {waiting}, the last {error}. See Admin, Mail."))
        }
        _ => (Health::Fine, "The server answers.".into()),
    })
}

fn disk(app: &App) -> Result<Verdict> {
    let disk = rustix::fs::statvfs(&app.db.folder).map_err(std::io::Error::from)?;
    let (free, fix) = (disk.f_bavail * disk.f_frsize, " Delete something on the data folder's disk, or enlarge it.");
    let said = format!("{} are free.", frontend::bytes(free));
    Ok(match free {
        _ if disk.f_files > 0 && disk.f_favail < 1000 => (Health::Problem, format!("It is out of inodes.{fix}")),
        ..NO_ROOM => (Health::Problem, said + fix),
        NO_ROOM..LITTLE_ROOM => (Health::Warning, said + fix),
        _ => (Health::Fine, said),
    })
}

fn scheduler(app: &App) -> Verdict {
    match app.slurm.as_ref().and_then(|link| link.alarm()) {
        _ if app.status.borrow().jobs_paused => {
            (Health::Problem, "No job starts since a restore. Run: gpuport admin resume jobs".into())
        }
        _ if app.scheduler.silence().is_some() => {
            (Health::Problem, "Slurm does not answer. Try `scontrol ping` and `sacct` on this machine.".into())
        }
        Some(alarm) => (Health::Warning, format!("{alarm} See Admin, Slurm.")),
        None if app.slurm.is_some() => (Health::Fine, "Slurm answers.".into()),
        None if app.host.has_cgroups() => {
            (Health::Fine, "The embedded executor runs, and cgroups limit memory.".into())
        }
        None => (
            Health::Warning,
            "It runs, but memory is only polled. The package's service gives it cgroups, on cgroup v2.".into(),
        ),
    }
}

/// As it now lies on the disk, where only an admin's own command can read it.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct SiteFile {
    pub name: Option<String>,
    pub fault: Option<String>,
}

impl SiteFile {
    pub fn checkup(self) -> Checkup {
        let (health, message) = match (self.fault, self.name) {
            (Some(fault), _) => {
                (Health::Problem, format!("Mend it, or the portal cannot start again with it. {fault}"))
            }
            (None, Some(name)) => (Health::Fine, format!("{name} has no fault.")),
            (None, None) => (Health::Fine, "There is none, so the defaults hold.".into()),
        };
        Checkup { part: "Site file", health, message }
    }
}

pub async fn examine(app: &App, actor: &Actor) -> Result<Vec<Checkup>> {
    actor.require_admin()?;
    let own = app.slurm.is_none().then(|| [("Sandbox", sandbox(app)), ("GPUs", gpus(app))]);
    let all = own.into_iter().flatten().chain([
        ("Mail", mail(app, actor).await?),
        ("Disk", disk(app)?),
        ("Scheduler", scheduler(app)),
    ]);
    Ok(all.map(|(part, (health, message))| Checkup { part, health, message }).collect())
}
