//! What a job can see: the bubblewrap command that starts it. Whatever is not named here does not exist for the job.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use cap_std::ambient_authority;
use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use rustix::fs::{MemfdFlags, Mode, memfd_create};
use rustix::process::{Gid, Signal, Uid, getpid, getppid, set_parent_process_death_signal, umask};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

use super::spool::{Launch, Orders};
use crate::host::{self, Identity};
use crate::output::Names;

const SYSTEM: [&str; 10] = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/sys"];
const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
const SCRIPT: &str = "/gpuport/job.sh";
const PROGRAM_FOLDER: &str = "/gpuport/bin";
/// Every CUDA program needs these, besides the nodes of its own cards.
const CUDA_NODES: [&str; 3] = ["/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools"];

/// Bubblewrap's arguments, and the files that they name by descriptor.
#[derive(Default)]
struct Plan {
    arguments: Vec<OsString>,
    files: Vec<File>,
}

impl Plan {
    fn add(&mut self, arguments: &[&dyn AsRef<OsStr>]) {
        self.arguments.extend(arguments.iter().map(|argument| argument.as_ref().into()));
    }

    /// Returns the number of an inheritable descriptor that holds `bytes`.
    fn pass(&mut self, bytes: &[u8]) -> io::Result<String> {
        let mut file = File::from(memfd_create("gpuport", MemfdFlags::empty())?);
        file.write_all(bytes)?;
        file.rewind()?;
        let number = file.as_raw_fd().to_string();
        self.files.push(file);
        Ok(number)
    }

    fn add_file(&mut self, path: &str, mode: &str, text: &str) -> io::Result<()> {
        let number = self.pass(text.as_bytes())?;
        self.add(&[&"--perms", &mode, &"--ro-bind-data", &number, &path]);
        Ok(())
    }
}

/// Prepares the job's folder and log, and starts bubblewrap as the owner. It reports on `status`, an inheritable pipe.
pub(super) fn start(orders: &Orders, status: &OwnedFd) -> io::Result<std::process::Child> {
    let Orders { launch, identity, .. } = orders;
    if identity.groups.is_some() {
        host::enter_private_namespace().map_err(|cause| io::Error::other(format!("cannot make mounts: {cause}")))?;
    }
    // The group is the owner's own, except in project folders, where it is the project's.
    umask(Mode::from_raw_mode(if identity.gid == identity.uid { 0o007 } else { 0o027 }));
    let (home, [log, errors]) = identity.in_home(|home| open_output(&home, launch).map(|files| (home, files)))?;

    let mut plan = Plan::default();
    plan.add(&[&"--unshare-all", &"--unshare-user", &"--die-with-parent", &"--new-session", &"--as-pid-1"]);
    plan.add(&[&"--hostname", &launch.placement.node, &"--json-status-fd", &status.as_raw_fd().to_string()]);
    add_devices_and_scratch(&mut plan, launch);
    add_system(&mut plan, orders)?;
    add_own_folders(&mut plan, orders, home)?;
    plan.add_file(SCRIPT, "0500", &launch.ticket.script)?;
    let folder = identity.home_in_sandbox().join(&launch.ticket.folder);
    plan.add(&[&"--remount-ro", &"/dev", &"--remount-ro", &"/", &"--chdir", &folder]);
    for (name, value) in environment(launch, identity) {
        plan.add(&[&"--setenv", &name, &value]);
    }

    // Passed in a file, the arguments stay out of the process list, on the host and in the sandbox.
    let mut arguments = Vec::new();
    for argument in plan.arguments.iter().map(|argument| argument.as_bytes()) {
        if argument.contains(&0) {
            return Err(io::Error::other("a name holds a NUL byte"));
        }
        arguments.extend(argument.iter().chain(&[0]));
    }
    let mut command = Command::new("bwrap");
    command
        .args(["--args", &plan.pass(&arguments)?, &format!("{PROGRAM_FOLDER}/gpuport"), "init", SCRIPT])
        .env_clear()
        .env("PATH", SYSTEM_PATH)
        .current_dir("/");
    command.stdin(Stdio::null()).stdout(log).stderr(errors);
    become_owner(&mut command, identity);
    command.spawn().map_err(|cause| io::Error::other(format!("cannot run bwrap: {cause}")))
}

/// Slurm fails a job whose output's folder is missing. A job's folder is new here, so it is made.
fn open_output(home: &Dir, Launch { ticket, placement, .. }: &Launch) -> io::Result<[File; 2]> {
    let names = Names {
        job: ticket.job,
        task: ticket.task,
        name: &ticket.name,
        user: &ticket.owner.name,
        node: &placement.node,
    };
    let [log, errors] = ticket.output.files(&names).map(|name| {
        let path = format!("{}/{name}", ticket.folder);
        let open = || {
            host::make_folder(home, Path::new(&path).parent().unwrap_or(Path::new(".")))?;
            let file =
                File::from(host::open_regular(home, &path, OpenOptions::new().append(true).create(true).mode(0o600))?);
            if ticket.output.append { Ok(file) } else { file.set_len(0).map(|()| file) }
        };
        open().map_err(|cause: io::Error| io::Error::other(format!("cannot write ~/{path}: {cause}")))
    });
    Ok([log?, errors?])
}

fn add_devices_and_scratch(plan: &mut Plan, launch: &Launch) {
    plan.add(&[&"--proc", &"/proc", &"--dev", &"/dev"]);
    if !launch.devices.is_empty() {
        CUDA_NODES.iter().for_each(|node| plan.add(&[&"--dev-bind-try", node, node]));
    }
    for node in launch.devices.iter().map(|device| format!("/dev/nvidia{}", device.minor)) {
        plan.add(&[&"--dev-bind", &node, &node]);
    }
    // Without a size, each of these would offer half the machine's memory.
    let bytes = launch.ticket.needs.memory.0.saturating_mul(1 << 20).to_string();
    for scratch in ["/tmp", "/dev/shm"] {
        plan.add(&[&"--size", &bytes, &"--perms", &"1777", &"--tmpfs", &scratch]);
    }
    plan.add(&[&"--symlink", &"/tmp", &"/var/tmp"]);
}

fn add_system(plan: &mut Plan, Orders { launch, identity, data_dir }: &Orders) -> io::Result<()> {
    let mut shown = Vec::new();
    for folder in SYSTEM.map(Path::new) {
        match folder.read_link() {
            Ok(target) if target.starts_with("usr") => plan.add(&[&"--symlink", &target, &folder]),
            _ => shown.push(folder),
        }
    }
    shown.extend(launch.read_only.iter().map(PathBuf::as_path));
    // Under the server's own uid, permissions keep nothing from a job, so what is the server's is covered.
    let private = [Some(data_dir.clone()), std::env::home_dir()].into_iter().flatten();
    let private = private.filter(|_| identity.groups.is_none()).filter_map(|path| path.canonicalize().ok());
    let private: Vec<_> = private.collect();
    for (folder, real) in shown.into_iter().filter_map(|folder| Some((folder, folder.canonicalize().ok()?))) {
        plan.add(&[&"--ro-bind", &folder, &folder]);
        for hidden in private.iter().filter_map(|path| path.strip_prefix(&real).ok()).map(|rest| folder.join(rest)) {
            plan.add(&[&"--size", &"4096", &"--tmpfs", &hidden]);
        }
    }
    let Identity { name, uid, gid, .. } = identity;
    let home = identity.home_in_sandbox();
    let nobody = "nobody:x:65534:65534::/:/usr/sbin/nologin";
    plan.add_file("/etc/passwd", "0644", &format!("{name}:x:{uid}:{gid}::{}:/bin/bash\n{nobody}\n", home.display()))?;
    plan.add_file("/etc/group", "0644", &format!("{name}:x:{gid}:\nnogroup:x:65534:\n"))?;
    plan.add_file("/etc/hosts", "0644", &format!("127.0.0.1 localhost {}\n::1 localhost\n", launch.placement.node))
}

fn add_own_folders(plan: &mut Plan, Orders { identity, data_dir, .. }: &Orders, home: Dir) -> io::Result<()> {
    let mut folders = vec![("--ro-bind", data_dir.join("bin"), PathBuf::from(PROGRAM_FOLDER))];
    let projects = identity.projects.iter();
    folders.extend(projects.map(|(name, folder)| ("--bind", folder.clone(), Path::new("/projects").join(name))));
    let mut sources: Vec<_> = folders.iter().map(|(_, source, _)| source.clone()).collect();
    if identity.groups.is_some() {
        let handles = sources.iter().map(|source| Dir::open_ambient_dir(source, ambient_authority()));
        sources = host::stage(&handles.chain([Ok(home)]).collect::<io::Result<Vec<_>>>()?)?;
    } else {
        sources.push(identity.home().into());
    }
    let places =
        folders.into_iter().map(|(how, _, place)| (how, place)).chain([("--bind", identity.home_in_sandbox())]);
    places.zip(sources).for_each(|((how, place), source)| plan.add(&[&how, &source, &place]));
    Ok(())
}

fn environment(Launch { ticket, placement, devices, .. }: &Launch, identity: &Identity) -> Vec<(&'static str, String)> {
    let home = identity.home_in_sandbox();
    let cards = placement.cards.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
    let uuids = devices.iter().map(|device| device.uuid.as_str()).collect::<Vec<_>>().join(",");
    let of_array = ticket.task.iter().flat_map(|task| {
        [
            ("SLURM_ARRAY_JOB_ID", task.array.to_string()),
            ("SLURM_ARRAY_TASK_ID", task.index.to_string()),
            ("SLURM_ARRAY_TASK_MIN", ticket.needs.indexes.0.to_string()),
            ("SLURM_ARRAY_TASK_MAX", ticket.needs.indexes.1.to_string()),
            ("SLURM_ARRAY_TASK_COUNT", ticket.needs.copies.to_string()),
        ]
    });
    let of_site = [("SLURM_JOB_PARTITION", &placement.partition), ("SLURM_JOB_QOS", &ticket.needs.qos)];
    let always = [
        ("SLURM_NTASKS", ticket.needs.tasks.to_string()),
        ("PATH", format!("{PROGRAM_FOLDER}:{SYSTEM_PATH}:/usr/local/cuda/bin")),
        ("HOME", home.display().to_string()),
        ("USER", identity.name.clone()),
        ("LOGNAME", identity.name.clone()),
        ("SHELL", "/bin/bash".into()),
        ("LANG", "C.UTF-8".into()),
        ("TMPDIR", "/tmp".into()),
        ("PYTHONUNBUFFERED", "1".into()),
        ("OMP_NUM_THREADS", ticket.needs.cpus_per_task.to_string()),
        ("CUDA_VISIBLE_DEVICES", if placement.simulated { cards.clone() } else { uuids }),
        ("GPUPORT_DEVICE", if devices.is_empty() { "cpu" } else { "cuda" }.into()),
        ("GPUPORT_SIMULATED", u8::from(placement.simulated).to_string()),
        ("SLURM_JOB_ID", ticket.job.to_string()),
        ("SLURM_JOB_NAME", ticket.name.clone()),
        ("SLURM_JOB_ACCOUNT", ticket.account.clone()),
        ("SLURM_JOB_NODELIST", placement.node.clone()),
        ("SLURM_JOB_GPUS", cards),
        ("SLURM_GPUS_ON_NODE", placement.cards.len().to_string()),
        ("SLURM_CPUS_PER_TASK", ticket.needs.cpus_per_task.to_string()),
        ("SLURM_MEM_PER_NODE", ticket.needs.memory.0.to_string()),
        ("SLURM_SUBMIT_DIR", home.join(&ticket.folder).display().to_string()),
        ("SLURM_TMPDIR", "/tmp".into()),
    ];
    always
        .into_iter()
        .chain(of_array)
        .chain(of_site.into_iter().filter_map(|(name, value)| Some((name, value.clone()?))))
        .collect()
}

#[expect(unsafe_code)]
fn become_owner(command: &mut Command, identity: &Identity) {
    let (uid, gid, supervisor) = (Uid::from_raw(identity.uid), Gid::from_raw(identity.gid), getpid());
    let groups: Option<Vec<_>> = identity.groups.as_ref().map(|ids| ids.iter().map(|id| Gid::from_raw(*id)).collect());
    let switch = move || {
        if let Some(groups) = &groups {
            set_thread_groups(groups)?;
            set_thread_res_gid(gid, gid, gid)?;
            set_thread_res_uid(uid, uid, uid)?;
        }
        // Bubblewrap asks for the same a moment later; no job may outlive a supervisor that dies before then.
        set_parent_process_death_signal(Some(Signal::KILL))?;
        if getppid() == Some(supervisor) { Ok(()) } else { Err(io::ErrorKind::Interrupted.into()) }
    };
    // SAFETY: the closure makes plain system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(switch) };
}
