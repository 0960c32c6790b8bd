//! Measures a job's memory where no cgroup does: its processes' own pages, and all that it keeps in a tmpfs.
//! Pages that merely cache a file are not counted, since the kernel can drop them.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::Instant;

use super::inside::{Process, field};

/// An exact count walks the page tables. It rests this many times as long as it took.
const REST: u32 = 20;

/// In bytes.
#[derive(Clone, Copy)]
pub struct Use {
    pub at_least: u64,
    pub at_most: u64,
}

#[derive(Default)]
pub struct Meter {
    /// The machine's own tmpfs mounts, which a job may be shown.
    foreign: Option<HashSet<String>>,
    rest: Option<Instant>,
}

fn kib(lines: &str, names: &[&str]) -> u64 {
    names.iter().filter_map(|name| field(lines, name)).sum::<u64>() << 10
}

/// The device and the path of each.
fn tmpfs_mounts(mountinfo: &str) -> impl Iterator<Item = (&str, String)> {
    mountinfo.lines().filter(|line| line.contains(" - tmpfs ")).filter_map(|line| {
        let mut words = line.split(' ').skip(2);
        let (device, path) = (words.next()?, words.nth(1)?);
        Some((device, path.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n").replace("\\134", "\\")))
    })
}

/// Shared memory that lies in no mounted tmpfs, and not in one of the files that have been counted.
fn mapped(process: &Process, counted: &HashMap<u64, u64>) -> u64 {
    let (mut bytes, mut counts) = (0, false);
    for line in process.file("smaps").lines() {
        if line.starts_with(|c: char| !c.is_ascii_uppercase()) {
            let mut words = line.split_whitespace().skip(4);
            let (inode, name) = (words.next().and_then(|inode| inode.parse().ok()), words.next().unwrap_or_default());
            let nameless = ["/dev/zero", "/SYSV", "[anon_shmem"].iter().any(|kind| name.starts_with(kind));
            counts =
                nameless || (name.starts_with("/memfd:") && inode.is_some_and(|inode| !counted.contains_key(&inode)));
        } else if counts {
            bytes += kib(line, &["Pss"]);
        }
    }
    bytes
}

/// The size of each open memfd, by inode.
fn memory_files(processes: &[Process]) -> HashMap<u64, u64> {
    let in_memory = processes.iter().flat_map(Process::open_files).filter(|link| {
        link.read_link().is_ok_and(|target| target.as_os_str().as_encoded_bytes().starts_with(b"/memfd:"))
    });
    in_memory.flat_map(|link| link.metadata()).map(|status| (status.ino(), status.blocks() * 512)).collect()
}

/// Between vfork and exec, a child shows its waiting parent's memory as its own.
fn is_borrowing(child: &Process, processes: &[Process]) -> bool {
    let same = |parent: &Process| {
        ["VmData", "RssAnon"].iter().all(|name| field(&parent.status, name) == field(&child.status, name))
    };
    processes.iter().any(|parent| parent.is_parent_of(child) && parent.status.contains("\nState:\tD") && same(parent))
}

impl Meter {
    /// A job can mount more of them in a user namespace of its own, as a container does.
    fn tmpfs(&mut self, processes: &[Process]) -> u64 {
        let own = || fs::read_to_string("/proc/self/mountinfo").unwrap_or_default();
        let foreign = self.foreign.get_or_insert_with(|| tmpfs_mounts(&own()).map(|mount| mount.0.into()).collect());
        let (mut namespaces, mut used) = (HashSet::new(), HashMap::new());
        for process in
            processes.iter().filter(|process| namespaces.insert(process.folder.join("ns/mnt").read_link().ok()))
        {
            for (device, path) in tmpfs_mounts(&process.file("mountinfo")).filter(|mount| !foreign.contains(mount.0)) {
                let path = process.folder.join(format!("root{path}"));
                // Another mount may lie over it.
                let is_it = |id| format!("{}:{}", rustix::fs::major(id), rustix::fs::minor(id)) == device;
                if path.metadata().is_ok_and(|status| is_it(status.dev()))
                    && let Ok(disk) = rustix::fs::statvfs(&path)
                {
                    used.insert(device.to_owned(), (disk.f_blocks - disk.f_bfree) * disk.f_frsize);
                }
            }
        }
        used.values().sum()
    }

    /// Counts exactly if the job may be using more than `known`, and there is time for it.
    pub fn measure(&mut self, processes: &[Process], known: u64) -> Use {
        let files = memory_files(processes);
        let stored = self.tmpfs(processes) + files.values().sum::<u64>();
        let each = |names| processes.iter().map(move |process| kib(&process.status, names));
        // Forked processes share pages, which each of them shows as its own.
        let at_least = stored + each(&["RssAnon", "VmSwap"]).max().unwrap_or(0);
        let at_most = stored + each(&["RssAnon", "VmSwap", "RssShmem"]).sum::<u64>();
        let began = Instant::now();
        if at_most <= known || self.rest.is_some_and(|rest| began < rest) {
            return Use { at_least, at_most };
        }
        let share = |process: &Process| {
            let shares = process.file("smaps_rollup");
            kib(&shares, &["Pss_Anon", "SwapPss"])
                + if kib(&shares, &["Pss_Shmem"]) > 0 { mapped(process, &files) } else { 0 }
        };
        let shares: Vec<_> =
            processes.iter().filter(|each| !is_borrowing(each, processes)).map(|each| (each, share(each))).collect();
        // The pages of a process that ended meanwhile were counted again in the shares of later ones.
        let still = |(process, share): (&Process, u64)| {
            share.min(kib(&process.file("status"), &["RssAnon", "VmSwap", "RssShmem"]))
        };
        let exact = at_least.max(stored + shares.into_iter().map(still).sum::<u64>());
        self.rest = Some(began + REST * began.elapsed());
        Use { at_least: exact, at_most: exact }
    }
}
