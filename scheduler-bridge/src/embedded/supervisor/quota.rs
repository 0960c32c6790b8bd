//! Keeps a job from filling the disk, on any file system. Measuring a folder is slow, so it is done only when the job
//! has written enough, or the disk has filled by enough, that a quota could have been passed.
//!
//! Other jobs write to a home and a project's folder too. So a job answers only for as much of such a folder's growth
//! past its quota as it wrote, anywhere, in the same time.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use super::inside::{Process, field};
use crate::embedded::sandbox::Job;
use crate::host::disk;
use crate::units::MebiBytes;

/// What a job may add to a shared folder that is too full, so that a job can still tidy up.
const LEEWAY: u64 = 16 << 20;
/// Space can be taken without writing, by fallocate. A home that grows by this and a tenth of its quota stops all of its
/// owner's jobs.
const UNEXPLAINED: u64 = 1 << 30;
/// Others may free space just as the job takes some without writing, so a folder is measured this often at least.
const RECOUNT: Duration = Duration::from_secs(60);
/// A folder rests this many times as long as it took to measure.
const REST: u32 = 10;

#[derive(Default)]
struct Counter {
    folders: Vec<PathBuf>,
    most: u64,
    /// The disk's use, and what the job had written, at the last round.
    seen: [u64; 2],
    /// The most that the folder can hold by now. Space that others free takes nothing off.
    bound: u64,
    /// When it was last counted, and how long that took.
    last: Option<(Instant, Duration)>,
}

impl Counter {
    /// Nothing while the last count stands. A folder on a disk that holds less than its quota counts as empty.
    fn size(&mut self, written: u64) -> Option<u64> {
        let on_disk = disk::used(&self.folders[0]);
        let [on_disk_before, written_before] = std::mem::replace(&mut self.seen, [on_disk, written]);
        self.bound += on_disk.saturating_sub(on_disk_before).max(written.saturating_sub(written_before));
        if on_disk <= self.most {
            return Some(0);
        }
        let due = self.last.is_none_or(|(at, took)| {
            at.elapsed() >= REST * took && (self.bound > self.most || at.elapsed() >= RECOUNT + REST * REST * took)
        });
        let began = Instant::now();
        self.bound = due.then(|| disk::size_of(&self.folders))?;
        self.last = Some((Instant::now(), began.elapsed()));
        Some(self.bound)
    }
}

#[derive(Clone, Copy)]
enum Kind {
    Scratch,
    Home,
    Project,
}

struct Quota {
    kind: Kind,
    what: String,
    most: MebiBytes,
    /// At the last count: its size, and what the job had written when that began.
    last: Option<(u64, u64)>,
    /// Past the quota: how much it has grown, and how much of that the job could have written.
    grown: u64,
    blamed: u64,
}

pub struct Quotas {
    quotas: Vec<Quota>,
    /// Begins a round, with what the job has written.
    begin: Sender<u64>,
    /// The size of each.
    rounds: Receiver<Vec<Option<u64>>>,
    /// What the job had written when the present round began.
    written: u64,
    device: Option<u64>,
}

/// With its log, which this process writes. A process's count takes in those of its children that have ended.
fn written(processes: &[Process]) -> u64 {
    let own = std::fs::read_to_string("/proc/self/io").unwrap_or_default();
    processes.iter().map(|process| process.file("io")).chain([own]).filter_map(|io| field(&io, "write_bytes")).sum()
}

impl Quotas {
    pub fn watch(Job { launch, identity, shelf }: &Job) -> Self {
        let (scratch, bounds, own) =
            (shelf.scratch(launch.start.ticket.job), &launch.bounds, identity.counted_folders(shelf));
        let device = scratch.metadata().ok().map(|status| status.dev());
        let home =
            if own.len() > 1 { "Your home, with your container images," } else { "Your cache of container images" };
        let projects = identity.projects.iter().map(|(name, folder)| {
            (Kind::Project, format!("The folder /projects/{name}"), vec![folder.clone()], bounds.project)
        });
        let all = [
            (Kind::Scratch, "Its scratch folder".into(), vec![scratch], bounds.scratch),
            (Kind::Home, home.into(), own, bounds.home),
        ];
        let both = all.into_iter().chain(projects).map(|(kind, what, folders, most)| {
            (
                Quota { kind, what, most, last: None, grown: 0, blamed: 0 },
                Counter { folders, most: most.bytes(), ..Counter::default() },
            )
        });
        let (quotas, mut counters) = both.unzip::<_, _, _, Vec<_>>();
        let ((begin, begun), (sender, rounds)) = (channel(), channel());
        let mut round = move |written| sender.send(counters.iter_mut().map(|each| each.size(written)).collect());
        std::thread::spawn(move || [0].into_iter().chain(begun).try_for_each(&mut round));
        Self { quotas, begin, rounds, written: written(&[]), device }
    }

    /// The files that it has open for writing, and that no folder holds. They count as scratch.
    fn nameless(&self, processes: &[Process]) -> u64 {
        let links = processes.iter().flat_map(Process::open_files);
        let written = links.filter(|link| link.symlink_metadata().is_ok_and(|link| link.mode() & 0o200 != 0));
        let files = written
            .flat_map(|link| link.metadata())
            .filter(|file| file.nlink() == 0 && Some(file.dev()) == self.device);
        files.map(|file| (file.ino(), file.blocks() * 512)).collect::<HashMap<_, _>>().values().sum()
    }

    /// Why the job must be stopped, if it must.
    pub fn breach(&mut self, processes: &[Process]) -> Option<String> {
        let (sizes, now, nameless) = (self.rounds.try_recv().ok()?, written(processes), self.nameless(processes));
        let began = std::mem::replace(&mut self.written, now);
        self.begin.send(now).ok()?;
        for (quota, size) in self.quotas.iter_mut().zip(sizes) {
            let most = quota.most.bytes();
            if let Some((size, (before, then))) = size.and_then(|size| Some((size, quota.last.replace((size, began))?)))
            {
                let growth = size.saturating_sub(before.max(most));
                let (grown, blamed) = if size > most { (quota.grown, quota.blamed) } else { (0, 0) };
                (quota.grown, quota.blamed) = (grown + growth, blamed + growth.min(now.saturating_sub(then)));
            }
            let passed = match quota.kind {
                Kind::Scratch => quota.last.map_or(0, |last| last.0) + nameless > most,
                Kind::Home => quota.blamed > LEEWAY || quota.grown > UNEXPLAINED + most / 10,
                Kind::Project => quota.blamed > LEEWAY,
            };
            if passed {
                return Some(format!(
                    "{} holds more than its quota of {}, so the job was stopped.",
                    quota.what, quota.most
                ));
            }
        }
        None
    }
}
