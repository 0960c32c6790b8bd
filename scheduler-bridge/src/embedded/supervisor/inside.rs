//! A sandbox's processes, seen through its own `/proc`, which shows all of them and no other.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, PROC_SUPER_MAGIC, fstatfs, open};
use rustix::process::{Signal, pidfd_send_signal};

/// Bubblewrap's own process is 1.
const SCRIPT: u32 = 2;

/// They stand around a container, and pass every signal on to its script.
const FORWARDERS: [&str; 2] = ["contain", "starter"];

pub struct Inside(OwnedFd);

pub struct Process {
    id: u32,
    /// Its folder in `/proc` or, if its first thread has ended, that of another.
    pub folder: PathBuf,
    pub status: String,
}

fn text<'a>(lines: &'a str, name: &str) -> Option<&'a str> {
    lines.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix([':', ' ']))?.split_whitespace().next()
}

/// The number after a name, in one of the kernel's files of such lines.
pub fn field(lines: &str, name: &str) -> Option<u64> {
    text(lines, name)?.parse().ok()
}

impl Process {
    fn read(entry: fs::DirEntry) -> Option<Self> {
        let id = entry.file_name().to_str()?.parse().ok()?;
        // A process may give itself a name that is not UTF-8.
        let read = |folder: PathBuf| {
            let status = String::from_utf8_lossy(&fs::read(folder.join("status")).ok()?).into_owned();
            field(&status, "RssAnon").map(|_| Self { id, folder, status })
        };
        read(entry.path())
            .or_else(|| fs::read_dir(entry.path().join("task")).ok()?.flatten().find_map(|task| read(task.path())))
    }

    pub fn file(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.join(name)).unwrap_or_default()).into_owned()
    }

    fn catches(&self, signal: Signal) -> bool {
        let mask = |name| text(&self.status, name).and_then(|mask| u64::from_str_radix(mask, 16).ok()).unwrap_or(0);
        mask("SigCgt") >> (signal.as_raw() - 1) & 1 == 1
    }

    pub fn is_parent_of(&self, child: &Self) -> bool {
        field(&child.status, "PPid") == Some(self.id.into())
    }

    fn is_named(&self, names: &[&str]) -> bool {
        text(&self.status, "Name").is_some_and(|name| names.contains(&name))
    }

    /// A link to each.
    pub fn open_files(&self) -> impl Iterator<Item = PathBuf> {
        fs::read_dir(self.folder.join("fd")).into_iter().flatten().flatten().map(|entry| entry.path())
    }
}

impl Inside {
    /// `first` is the folder of the sandbox's first process, and `mounts` the mount namespace that it was made in.
    /// Until the sandbox is built, its root is the machine's, and afterwards the job could move it, so both are checked.
    pub fn find(first: &Path, mounts: u64) -> Option<Self> {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let this = Self(open(first.join("root/proc"), flags, Mode::empty()).ok()?);
        let namespace = |path: PathBuf| path.metadata().ok().map(|status| status.ino());
        let genuine = fstatfs(&this.0).ok()?.f_type == PROC_SUPER_MAGIC
            && namespace(first.join("ns/mnt"))? == mounts
            && namespace(this.path().join("1/ns/pid"))? == namespace(first.join("ns/pid"))?;
        genuine.then_some(this)
    }

    fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    pub fn processes(&self) -> Vec<Process> {
        fs::read_dir(self.path()).into_iter().flatten().flatten().filter_map(Process::read).collect()
    }

    pub fn signal(&self, signal: Signal, chosen: impl Fn(&Process) -> bool) {
        for process in self.processes().iter().filter(|process| process.id >= SCRIPT && chosen(process)) {
            let _ =
                File::open(self.path().join(process.id.to_string())).map(|handle| pidfd_send_signal(handle, signal));
        }
    }

    /// `--signal`: for the script's shell alone or, as in Slurm, for the tasks of srun. Without any, Slurm would tell
    /// nobody. Here the programs that catch the signal get it.
    pub fn warn(&self, signal: Signal, shell_only: bool) {
        let steps: Vec<_> = self.processes().into_iter().filter(|process| process.is_named(&["srun"])).collect();
        self.signal(signal, |process| match steps.is_empty() {
            _ if shell_only => process.id == SCRIPT,
            true => process.catches(signal) && !process.is_named(&FORWARDERS),
            false => steps.iter().any(|step| step.is_parent_of(process)),
        });
    }
}
