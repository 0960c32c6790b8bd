//! Keeps a job from filling the disk, on any file system. Measuring a folder is slow, so it is done only when the disk
//! has filled by enough that a quota could have been passed.

use std::path::PathBuf;
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::{Duration, Instant};

use super::inside::{Process, field};
use crate::embedded::sandbox::Job;
use crate::host::disk;
use crate::units::MebiBytes;

/// What a job may write while a folder that it shares is too full, so that a job can still tidy up.
const LEEWAY: u64 = 16 << 20;
/// Others may free space as fast as the job fills it, so a folder is measured this often at least.
const RECOUNT: Duration = Duration::from_secs(60);
/// A folder rests this many times as long as it took to measure.
const REST: u32 = 10;

struct Quota {
    what: String,
    folders: Vec<PathBuf>,
    most: MebiBytes,
    /// Others write there too.
    shared: bool,
    /// At the last count: the folder's size, the disk's use, when that was, and how long it took.
    last: Option<(u64, u64, Instant, Duration)>,
}

impl Quota {
    fn is_passed(&mut self) -> bool {
        let (on_disk, most) = (disk::used(&self.folders[0]), self.most.bytes());
        let due = self.last.is_none_or(|(size, then, at, took)| {
            at.elapsed() >= REST * took
                && (size + on_disk.saturating_sub(then) > most || at.elapsed() >= RECOUNT + REST * REST * took)
        });
        if on_disk > most && due {
            let began = Instant::now();
            self.last = Some((disk::size_of(&self.folders), on_disk, Instant::now(), began.elapsed()));
        }
        on_disk > most && self.last.is_some_and(|(size, ..)| size > most)
    }
}

pub struct Quotas {
    /// After each round: the quota that is passed, if any, and whether its folder is shared.
    rounds: Receiver<Option<(String, bool)>>,
    /// What the job had written when the last round that found all well began, and when the present one did.
    written: [u64; 2],
}

impl Quotas {
    pub fn watch(Job { launch, identity, shelf }: &Job) -> Self {
        let (ticket, bounds) = (&launch.start.ticket, &launch.bounds);
        let quota = |what: String, folders, most, shared| Quota { what, folders, most, shared, last: None };
        let own = identity.counted_folders(shelf);
        let what =
            if own.len() > 1 { "Your home, with your container images," } else { "Your cache of container images" };
        let mut quotas = vec![
            quota("Its scratch folder".into(), vec![shelf.scratch(ticket.job)], bounds.scratch, false),
            quota(what.into(), own, bounds.home, true),
        ];
        quotas.extend(identity.projects.iter().map(|(name, folder)| {
            quota(format!("The folder /projects/{name}"), vec![folder.clone()], bounds.project, true)
        }));
        let (sender, rounds) = sync_channel(0);
        std::thread::spawn(move || {
            let mut round = || {
                let passed = quotas.iter_mut().find_map(|quota| quota.is_passed().then_some(&*quota))?;
                Some((
                    format!("{} holds more than its quota of {}, so the job was stopped.", passed.what, passed.most),
                    passed.shared,
                ))
            };
            while sender.send(round()).is_ok() {}
        });
        Self { rounds, written: [0; 2] }
    }

    /// Why the job must be stopped, if it must. A process's count takes in those of its children that have ended.
    pub fn breach(&mut self, processes: &[Process]) -> Option<String> {
        let passed = self.rounds.try_recv().ok()?;
        let written: u64 = processes.iter().filter_map(|process| field(&process.file("io"), "write_bytes")).sum();
        let [before, began] = self.written;
        self.written = [if passed.is_none() { began } else { before }, written];
        passed.filter(|(_, shared)| !shared || written > before + LEEWAY).map(|(why, _)| why)
    }
}
