//! `srun` and `scontrol` as a job's script finds them. They run inside the sandbox, with no more rights than the script.

use std::fs::File;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::SignalFd;
use nix::unistd::Pid;

use super::sandbox::{REQUEUE_MARK, Runtime};
use crate::container::Container;
use crate::output::{Names, expand};
use crate::problem::brief;
use crate::request::{JobRequest, Setting, options};
use crate::site::{self, hostlist};
use crate::units::JobId;

/// Those of srun that sbatch lacks. Beside the job's one node and its pinned CPUs, they change nothing, but `overlap`.
const OWN_FLAGS: &str =
    "exact kill-on-bad-exit K label l overlap preserve-env E pty quit-on-interrupt unbuffered u whole";
const OWN_WITH_VALUE: &str = "accel-bind cpu-bind cpu_bind jobid mpi relative r tres-bind wait W";
const LOCKS: &str = "/dev/shm/.steps";
const PAUSE: Duration = Duration::from_millis(50);

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_default()
}

fn number(name: &str) -> Option<i64> {
    variable(name).rsplit(':').next()?.parse().ok()
}

/// One step's options, whether it may share, and its command.
fn read(words: &[String]) -> Result<(JobRequest, bool, &[String]), String> {
    let (mut request, mut overlap, mut rest) = (JobRequest::default(), false, words);
    while let Some(word) = rest.first().filter(|word| word.starts_with('-')) {
        let name = word.trim_start_matches('-').split('=').next().unwrap_or_default();
        let name = if word.starts_with("--") { name } else { name.get(..1).unwrap_or_default() };
        let among = |list: &str| list.split(' ').any(|own| own == name);
        let used = if word == "--" {
            return Ok((request, overlap, &rest[1..]));
        } else if among(OWN_FLAGS) || among(OWN_WITH_VALUE) {
            overlap |= name == "overlap";
            1 + usize::from(among(OWN_WITH_VALUE) && word.trim_start_matches('-') == name)
        } else {
            let (settings, used) = options::read(rest)?;
            for setting in settings {
                let Setting { option, .. } = setting;
                request.set(setting).map_err(|why| format!("--{option}: {why}"))?;
            }
            used
        };
        rest = rest.get(used..).unwrap_or_default();
    }
    Ok((request, overlap, rest))
}

/// Waits until other steps leave enough CPUs and cards. They are ours while the files are open.
#[expect(clippy::disallowed_methods)]
fn claim(cpus: [usize; 2], cards: [usize; 2]) -> io::Result<(Vec<usize>, Vec<File>)> {
    std::fs::create_dir_all(LOCKS)?;
    let open = |name: String| File::create(Path::new(LOCKS).join(name));
    let free = |kind: &str, [wanted, all]: [usize; 2]| {
        let locked = |index| Some((index, open(format!("{kind}{index}")).ok().filter(|file| file.try_lock().is_ok())?));
        Some((0..all).filter_map(locked).take(wanted).collect::<Vec<_>>()).filter(|found| found.len() == wanted)
    };
    // Steps wait here in turn, so that only the first looks again and again.
    let turn = open("turn".into())?;
    turn.lock()?;
    loop {
        if let Some((cpus, cards)) = free("cpu", cpus).zip(free("card", cards)) {
            let indexes = cards.iter().map(|card| card.0).collect();
            return Ok((indexes, cpus.into_iter().chain(cards).map(|(_, file)| file).collect()));
        }
        std::thread::sleep(PAUSE);
    }
}

pub fn srun(words: &[String]) -> io::Result<ExitCode> {
    let (request, overlap, command) = read(words).map_err(io::Error::other)?;
    let (program, arguments) = command.split_first().ok_or_else(|| io::Error::other("give the command to run"))?;
    let refuse = |why: String| Err(io::Error::other(why));
    let container = Container::of(&request).transpose().map_err(|(_, why)| io::Error::other(why))?;
    if request.nodes.is_some_and(|nodes| nodes.min > 1) {
        return refuse("the job has one node".into());
    }
    let asked = request.count("ntasks").or(request.count("ntasks-per-node"));
    let tasks = asked.or(number("SLURM_NTASKS")).unwrap_or(1).max(1) as usize;
    let per_task = request.count("cpus-per-task").or(number("SLURM_CPUS_PER_TASK")).unwrap_or(1).max(1) as usize;
    let (all_cpus, visible) = (number("SLURM_CPUS_ON_NODE").unwrap_or(1) as usize, variable("CUDA_VISIBLE_DEVICES"));
    let all_cards: Vec<_> = visible.split(',').filter(|card| !card.is_empty()).collect();
    let of_step = request.gpus.iter().find(|gpus| gpus.option != "gpus-per-task").map(|gpus| gpus.count as usize);
    let of_task = request.gpus.iter().find(|gpus| gpus.option == "gpus-per-task").map(|gpus| gpus.count);
    let of_task = of_task.or(number("SLURM_GPUS_PER_TASK").filter(|_| of_step.is_none())).map(|count| count as usize);
    let cards = of_task.map(|count| count.saturating_mul(tasks)).or(of_step);
    if tasks > all_cpus && !request.has("overcommit") {
        return refuse(format!("{tasks} tasks need a CPU each, and the job has {all_cpus}"));
    } else if cards > Some(all_cards.len()) {
        return refuse(format!("the step asks for {} GPUs, and the job has {}", cards.unwrap_or(0), all_cards.len()));
    }
    let (mine, _locks) = match overlap || number("SLURM_STEP_ID").is_some() {
        true => ((0..cards.unwrap_or(0)).collect(), Vec::new()),
        false => {
            claim([tasks.saturating_mul(per_task).min(all_cpus), all_cpus], [cards.unwrap_or(0), all_cards.len()])?
        }
    };

    let mut children = Vec::new();
    for rank in 0..tasks {
        let prefix = container.as_ref().map(|each| in_container(each, &request, rank)).transpose()?.unwrap_or_default();
        let mut task = Command::new(prefix.first().unwrap_or(program));
        task.args(prefix.iter().chain([program]).skip(1));
        let counts = ["SLURM_NTASKS", "SLURM_NPROCS", "SLURM_STEP_NUM_TASKS"].map(|name| (name, tasks));
        let ranks = ["SLURM_PROCID", "SLURM_LOCALID"].map(|name| (name, rank));
        let rest = [("SLURM_CPUS_PER_TASK", per_task), ("SLURM_STEP_ID", std::process::id() as usize)];
        task.args(arguments).envs(counts.into_iter().chain(ranks).chain(rest).map(|(name, n)| (name, n.to_string())));
        task.env("SLURM_STEP_NODELIST", variable("SLURM_JOB_NODELIST")).env("SLURM_LAUNCH_NODE_IPADDR", "127.0.0.1");
        task.envs(crate::recipe::exported(&request));
        if cards.is_some() {
            let own = of_task.map_or(&mine[..], |count| &mine[rank * count..][..count]);
            task.env("CUDA_VISIBLE_DEVICES", own.iter().map(|card| all_cards[*card]).collect::<Vec<_>>().join(","));
        }
        request.text("chdir").map(|folder| task.current_dir(folder));
        redirect(&mut task, &request, rank)?;
        children.push(task.spawn().map_err(|cause| io::Error::other(format!("{}: {cause}", brief(program))))?);
    }
    attend(children)
}

/// The first task alone saves the container.
fn in_container(container: &Container, request: &JobRequest, rank: usize) -> io::Result<Vec<String>> {
    let runtime = serde_json::from_str::<Runtime>(&variable(Runtime::VARIABLE));
    let mut runtime =
        runtime.map_err(|_| io::Error::other("a step gets a container only if the job's own script asks for it"))?;
    let here =
        std::env::current_dir()?.join(request.text("chdir").unwrap_or_default()).components().collect::<PathBuf>();
    let here = here.display().to_string();
    if here != variable("SLURM_SUBMIT_DIR") {
        runtime.base.clone_from(&here);
    }
    let writable = container.writable || container.save.is_some();
    let own = Container { save: container.save.clone().filter(|_| rank == 0), writable, ..container.clone() };
    Ok(runtime.prefix(&own, &here, std::process::id()))
}

fn redirect(task: &mut Command, request: &JobRequest, rank: usize) -> io::Result<()> {
    let (name, user, node) = (variable("SLURM_JOB_NAME"), variable("USER"), variable("SLURMD_NODENAME"));
    let place = number("SLURM_ARRAY_JOB_ID").zip(number("SLURM_ARRAY_TASK_ID"));
    let place = place.map(|(array, index)| crate::output::Task { array: JobId(array), index: index as u32 });
    let names =
        Names { job: JobId(number("SLURM_JOB_ID").unwrap_or(0)), task: place, name: &name, user: &user, node: &node };
    let open = |pattern: &str| {
        let path = expand(pattern, &names, Some(rank));
        let file = File::options().append(true).create(true).open(&path);
        file.map_err(|cause| io::Error::other(format!("{path}: {cause}")))
    };
    request.text("output").map(open).transpose()?.map(|file| task.stdout(file));
    request.text("error").or(request.text("output")).map(open).transpose()?.map(|file| task.stderr(file));
    if rank > 0 {
        task.stdin(Stdio::null());
    }
    Ok(())
}

/// Passes signals on, and returns the highest exit code.
fn attend(mut tasks: Vec<Child>) -> io::Result<ExitCode> {
    let kept = [Signal::SIGKILL, Signal::SIGSTOP, Signal::SIGPIPE];
    let signals = SigSet::from_iter(Signal::iterator().filter(|signal| !kept.contains(signal)));
    signals.thread_block()?;
    let (signals, mut worst) = (SignalFd::with_flags(&signals, nix::sys::signalfd::SfdFlags::SFD_CLOEXEC)?, 0);
    loop {
        tasks.retain_mut(|task| {
            let Ok(Some(status)) = task.try_wait() else { return true };
            worst = worst.max(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1));
            false
        });
        if tasks.is_empty() {
            return Ok((worst as u8).into());
        }
        let Some(caught) = signals.read_signal()? else { continue };
        match Signal::try_from(caught.ssi_signo.cast_signed())? {
            Signal::SIGCHLD => {}
            // The supervisor, which has no id here, sends its last TERM to the tasks too.
            Signal::SIGTERM if caught.ssi_pid == 0 => {}
            signal => tasks.iter().for_each(|task| _ = kill(Pid::from_raw(task.id().cast_signed()), signal)),
        }
    }
}

pub fn scontrol(words: &[String]) -> io::Result<ExitCode> {
    let own =
        [variable("SLURM_JOB_ID"), format!("{}_{}", variable("SLURM_ARRAY_JOB_ID"), variable("SLURM_ARRAY_TASK_ID"))];
    match words.iter().map(String::as_str).collect::<Vec<_>>().as_slice() {
        ["show", "hostname" | "hostnames", list @ ..] => {
            let list = list.first().map_or_else(|| variable("SLURM_JOB_NODELIST"), |list| (*list).into());
            let names = hostlist::expand(&list, site::Names::MOST);
            println!("{}", names.ok_or_else(|| io::Error::other("that is not a list of nodes"))?.join("\n"));
        }
        ["requeue", _] if !variable("GPUPORT_NO_REQUEUE").is_empty() => {
            return Err(io::Error::other("this job was submitted with --no-requeue"));
        }
        ["requeue", job] if own.iter().any(|own| own == job) => {
            drop(File::create(Path::new("/tmp").join(REQUEUE_MARK))?)
        }
        _ => return Err(io::Error::other("a job can use “show hostnames” and “requeue $SLURM_JOB_ID”")),
    }
    Ok(ExitCode::SUCCESS)
}
