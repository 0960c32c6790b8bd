//! What a job can see: the bubblewrap command that starts it. Whatever is not named here does not exist for the job.

mod container;
mod environment;
mod filter;

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub(super) use container::Runtime;

use super::spool::Launch;
use crate::command::memory_file;
use crate::host::{Identity, Shelf};

pub(crate) const SYSTEM: [&str; 10] =
    ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/sys"];
pub(crate) const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin";
const SCRIPT: &str = "/gpuport/job.sh";
const PROGRAM_FOLDER: &str = "/gpuport/bin";
/// Where `gpuport login` keeps its token, in the home. No job sees it.
pub const LOGIN_FOLDER: &str = ".config/gpuport";
/// A file of this name in its scratch folder is how a job asks to be requeued.
pub(super) const REQUEUE_MARK: &str = ".requeue";
/// Where slirp4netns passes questions on to the machine's own name server.
pub(super) const NAME_SERVER: &str = "198.18.0.3";
/// Every CUDA program needs these, besides the nodes of its own cards.
const CUDA_NODES: [&str; 3] = ["/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools"];

/// A job, and where on this machine its things are.
pub(super) struct Job<'a> {
    pub launch: &'a Launch,
    pub identity: &'a Identity,
    pub shelf: &'a Shelf,
}

/// Bubblewrap's arguments, the files that they name by descriptor, and the command to run inside.
#[derive(Default)]
pub(super) struct Plan {
    arguments: Vec<OsString>,
    files: Vec<OwnedFd>,
    command: Vec<OsString>,
}

impl Plan {
    pub fn add(&mut self, arguments: &[&dyn AsRef<OsStr>]) {
        self.arguments.extend(arguments.iter().map(|argument| argument.as_ref().into()));
    }

    /// Returns the number under which bubblewrap finds the file.
    pub fn pass(&mut self, file: impl Into<OwnedFd>) -> String {
        let file = file.into();
        let number = file.as_raw_fd().to_string();
        self.files.push(file);
        number
    }

    fn pass_bytes(&mut self, bytes: &[u8]) -> io::Result<String> {
        Ok(self.pass(memory_file(bytes)?))
    }

    /// A file in `/etc` is mounted over the machine's. Elsewhere it is written into the sandbox's own root.
    fn add_file(&mut self, path: &Path, mode: &str, text: &str) -> io::Result<()> {
        let (how, number) =
            (if path.starts_with("/etc") { "--ro-bind-data" } else { "--file" }, self.pass_bytes(text.as_bytes())?);
        self.add(&[&"--perms", &mode, &how, &number, &path]);
        Ok(())
    }

    /// The words of the command line, and the files that they name.
    pub fn finish(mut self) -> io::Result<(Vec<OsString>, Vec<OwnedFd>)> {
        self.add(&[&"--remount-ro", &"/dev", &"--remount-ro", &"/"]);
        // Passed in a file, the arguments stay out of the process list, on the host and in the sandbox.
        let mut arguments = Vec::new();
        for argument in self.arguments.iter().map(|argument| argument.as_bytes()) {
            if argument.contains(&0) {
                return Err(io::Error::other("a name holds a NUL byte"));
            }
            arguments.extend(argument.iter().chain(&[0]));
        }
        let words = ["--args".into(), self.pass_bytes(&arguments)?.into(), "--".into()];
        Ok((words.into_iter().chain(self.command).collect(), self.files))
    }
}

impl Job<'_> {
    /// The sandbox for the job's script.
    pub fn plan(&self) -> io::Result<Plan> {
        let Self { launch, identity, shelf } = self;
        let (ticket, home) = (&launch.start.ticket, identity.home_in_sandbox());
        let mut plan = self.base()?;
        if !launch.devices.is_empty() {
            CUDA_NODES.iter().for_each(|node| plan.add(&[&"--dev-bind-try", node, node]));
        }
        for node in launch.devices.iter().map(|device| format!("/dev/nvidia{}", device.minor)) {
            plan.add(&[&"--dev-bind", &node, &node]);
        }
        plan.add(&[&"--bind", &identity.home(), &home, &"--ro-bind", &shelf.hosts(ticket.job), &"/etc/hosts"]);
        if identity.linked && identity.as_owner(|| identity.home().join(LOGIN_FOLDER).try_exists()).unwrap_or(false) {
            plan.add(&[&"--size", &"4096", &"--tmpfs", &home.join(LOGIN_FOLDER)]);
        }
        for (name, folder) in &identity.projects {
            plan.add(&[&"--bind", folder, &Path::new("/projects").join(name)]);
        }
        if launch.access.internet {
            plan.add_file(&resolver_file(), "0644", &format!("nameserver {NAME_SERVER}\n"))?;
        }
        plan.add_file(Path::new(SCRIPT), "0500", &ticket.script)?;
        let folder = ticket.recipe.directory.as_ref().map_or_else(|| home.join(&ticket.folder), PathBuf::from);
        plan.add(&[&"--chdir", &folder]);
        for (name, value) in environment::variables(self, &folder) {
            plan.add(&[&"--setenv", &name, &value]);
        }
        if let Some(container) = &ticket.recipe.container {
            let prefix = self.runtime(&mut plan)?.prefix(container, &folder.to_string_lossy(), 0);
            plan.command.extend(prefix.into_iter().map(OsString::from));
        } else if ticket.recipe.step_images.is_some() {
            let runtime = serde_json::to_string(&self.runtime(&mut plan)?)?;
            plan.add(&[&"--setenv", &Runtime::VARIABLE, &runtime]);
        }
        plan.command.push(SCRIPT.into());
        plan.command.extend(ticket.recipe.arguments.iter().map(OsString::from));
        Ok(plan)
    }

    /// What every sandbox has: the system, scratch and the job's tools.
    fn base(&self) -> io::Result<Plan> {
        let (start, mut plan) = (&self.launch.start, Plan::default());
        plan.add(&[&"--unshare-all", &"--unshare-user", &"--die-with-parent", &"--new-session"]);
        plan.add(&[&"--hostname", &start.placement.node, &"--proc", &"/proc", &"--dev", &"/dev"]);
        let filter = plan.pass_bytes(&filter::program())?;
        plan.add(&[&"--seccomp", &filter]);
        // Without a size, it would offer half the machine's memory.
        plan.add(&[
            &"--size",
            &start.ticket.needs.memory.bytes().to_string(),
            &"--perms",
            &"1777",
            &"--tmpfs",
            &"/dev/shm",
        ]);
        plan.add(&[&"--bind", &self.shelf.scratch(start.ticket.job), &"/tmp", &"--symlink", &"/tmp", &"/var/tmp"]);
        plan.add(&[&"--ro-bind", &self.shelf.programs(), &PROGRAM_FOLDER]);
        for folder in SYSTEM.map(Path::new) {
            match folder.read_link() {
                Ok(target) if target.starts_with("usr") => plan.add(&[&"--symlink", &target, &folder]),
                _ => self.show(&mut plan, folder),
            }
        }
        self.launch.bounds.read_only.iter().for_each(|folder| self.show(&mut plan, folder));
        let (Identity { name, uid, gid, .. }, home) = (self.identity, self.identity.home_in_sandbox());
        let users =
            format!("{name}:x:{uid}:{gid}::{}:/bin/bash\nnobody:x:65534:65534::/:/usr/sbin/nologin\n", home.display());
        plan.add_file(Path::new("/etc/passwd"), "0644", &users)?;
        plan.add_file(Path::new("/etc/group"), "0644", &format!("{name}:x:{gid}:\nnogroup:x:65534:\n"))?;
        Ok(plan)
    }

    /// Lets the job read one of the machine's folders, if that exists.
    fn show(&self, plan: &mut Plan, folder: &Path) {
        let Ok(real) = folder.canonicalize() else { return };
        plan.add(&[&"--ro-bind", &folder, &folder]);
        for hidden in self.shelf.private().iter().filter_map(|path| path.strip_prefix(&real).ok()) {
            plan.add(&[&"--size", &"4096", &"--tmpfs", &folder.join(hidden)]);
        }
    }
}

/// `/etc/resolv.conf` is often a link into `/run`, which a sandbox lacks.
fn resolver_file() -> PathBuf {
    let usual = Path::new("/etc/resolv.conf");
    usual
        .read_link()
        .map_or_else(|_| usual.into(), |target| crate::output::absolute("/", "/etc", &target.to_string_lossy()).into())
}
