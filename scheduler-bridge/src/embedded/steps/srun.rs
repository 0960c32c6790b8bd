//! Starts the tasks of one step of a job.

use std::fs::File;
use std::io::{self, BufRead, BufReader, PipeReader, Seek, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::SignalFd;
use nix::unistd::Pid;

use super::{number, variable};
use crate::container::Container;
use crate::embedded::sandbox::Runtime;
use crate::output::{Names, expand};
use crate::problem::brief;
use crate::request::{JobRequest, Setting, options};
use crate::units::JobId;

/// Those of srun that sbatch lacks. Beside the job's one node and its pinned CPUs, only those in [`Manner`] matter.
const OWN_FLAGS: &str =
    "exact kill-on-bad-exit K label l overlap preserve-env E pty quit-on-interrupt unbuffered u whole";
const OWN_WITH_VALUE: &str = "accel-bind cpu-bind cpu_bind jobid mpi relative r tres-bind wait W";
const LOCKS: &str = "/dev/shm/.steps";
const PAUSE: Duration = Duration::from_millis(50);

#[derive(Default)]
struct Manner {
    overlap: bool,
    label: bool,
    kill_on_bad_exit: bool,
    mpi: bool,
}

/// One step's options, and its command.
fn read(words: &[String]) -> Result<(JobRequest, Manner, &[String]), String> {
    let (mut request, mut manner, mut rest) = (JobRequest::default(), Manner::default(), words);
    while let Some(word) = rest.first().filter(|word| word.starts_with('-')) {
        let name = word.trim_start_matches('-').split('=').next().unwrap_or_default();
        let name = if word.starts_with("--") { name } else { name.get(..1).unwrap_or_default() };
        let among = |list: &str| list.split(' ').any(|own| own == name);
        let used = if word == "--" {
            return Ok((request, manner, &rest[1..]));
        } else if among(OWN_FLAGS) || among(OWN_WITH_VALUE) {
            let used = 1 + usize::from(among(OWN_WITH_VALUE) && word.trim_start_matches('-') == name);
            match name {
                "overlap" => manner.overlap = true,
                "l" | "label" => manner.label = true,
                "K" | "kill-on-bad-exit" => manner.kill_on_bad_exit = !word.ends_with('0'),
                "mpi" => manner.mpi = rest.get(used - 1).is_some_and(|value| !value.ends_with("none")),
                _ => {}
            }
            used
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
    Ok((request, manner, rest))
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
    let (request, manner, command) = read(words).map_err(|why| io::Error::other(why.replace("sbatch", "srun")))?;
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
    let of_step = of_step.or(request.text("gres").filter(|gres| gres.eq_ignore_ascii_case("none")).map(|_| 0));
    let of_task = request.gpus.iter().find(|gpus| gpus.option == "gpus-per-task").map(|gpus| gpus.count);
    let of_task = of_task.or(number("SLURM_GPUS_PER_TASK").filter(|_| of_step.is_none())).map(|count| count as usize);
    let cards = of_task.map(|count| count.saturating_mul(tasks)).or(of_step);
    if tasks > all_cpus && !request.has("overcommit") {
        return refuse(format!("{tasks} tasks need a CPU each, and the job has {all_cpus}"));
    } else if request.has("cpus-per-task") && tasks.saturating_mul(per_task) > all_cpus && !request.has("overcommit") {
        return refuse(format!("the step asks for {tasks} × {per_task} CPUs, and the job has {all_cpus}"));
    } else if manner.mpi && tasks > 1 {
        return refuse("there is no PMI here, so the tasks could not find each other. Use mpirun".into());
    } else if cards > Some(all_cards.len()) {
        return refuse(format!("the step asks for {} GPUs, and the job has {}", cards.unwrap_or(0), all_cards.len()));
    }
    let (mine, _locks) = match manner.overlap || number("SLURM_STEP_ID").is_some() {
        true => ((0..cards.unwrap_or(0)).collect(), Vec::new()),
        false => {
            claim([tasks.saturating_mul(per_task).min(all_cpus), all_cpus], [cards.unwrap_or(0), all_cards.len()])?
        }
    };

    let (mut children, mut labellers, step) = (Vec::new(), Vec::new(), next_step()?);
    for rank in 0..tasks {
        let prefix = container.as_ref().map(|each| in_container(each, &request, rank)).transpose()?.unwrap_or_default();
        let mut task = Command::new(prefix.first().unwrap_or(program));
        task.args(prefix.iter().chain([program]).skip(1));
        let counts = ["SLURM_NTASKS", "SLURM_NPROCS", "SLURM_STEP_NUM_TASKS"].map(|name| (name, tasks));
        let ranks = ["SLURM_PROCID", "SLURM_LOCALID"].map(|name| (name, rank));
        let rest = [("SLURM_CPUS_PER_TASK", per_task), ("SLURM_STEP_ID", step)];
        task.args(arguments).envs(counts.into_iter().chain(ranks).chain(rest).map(|(name, n)| (name, n.to_string())));
        task.env("SLURM_STEP_NODELIST", variable("SLURM_JOB_NODELIST")).env("SLURM_LAUNCH_NODE_IPADDR", "127.0.0.1");
        task.envs(crate::recipe::exported(&request));
        if cards.is_some() {
            let own = of_task.map_or(&mine[..], |count| &mine[rank * count..][..count]);
            task.env("CUDA_VISIBLE_DEVICES", own.iter().map(|card| all_cards[*card]).collect::<Vec<_>>().join(","));
        }
        request.text("chdir").map(|folder| task.current_dir(folder));
        if manner.label {
            let ((output, to_output), (errors, to_errors)) = (io::pipe()?, io::pipe()?);
            task.stdout(to_output).stderr(to_errors);
            labellers.extend([(output, rank, false), (errors, rank, true)]);
        }
        redirect(&mut task, &request, rank)?;
        children.push(task.spawn().map_err(|cause| io::Error::other(format!("{}: {cause}", brief(program))))?);
    }
    // Blocked before any thread starts, since they inherit that.
    let kept = [Signal::SIGKILL, Signal::SIGSTOP, Signal::SIGPIPE];
    let signals = SigSet::from_iter(Signal::iterator().filter(|signal| !kept.contains(signal)));
    signals.thread_block()?;
    std::thread::scope(|scope| {
        labellers.into_iter().for_each(|(pipe, rank, errors)| drop(scope.spawn(move || label(pipe, rank, errors))));
        attend(children, &signals, manner.kill_on_bad_exit)
    })
}

/// Steps are numbered from 0, by the length of a file.
fn next_step() -> io::Result<usize> {
    std::fs::create_dir_all(LOCKS)?;
    let mut count = File::options().append(true).create(true).open(Path::new(LOCKS).join("count"))?;
    count.write_all(b".")?;
    Ok(count.stream_position()? as usize - 1)
}

fn label(pipe: PipeReader, rank: usize, errors: bool) {
    for line in BufReader::new(pipe).split(b'\n').map_while(Result::ok) {
        let line = [format!("{rank}: ").as_bytes(), &line, b"\n"].concat();
        let _ = if errors { io::stderr().write_all(&line) } else { io::stdout().write_all(&line) };
    }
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
fn attend(mut tasks: Vec<Child>, signals: &SigSet, kill_on_bad_exit: bool) -> io::Result<ExitCode> {
    let (signals, mut worst) = (SignalFd::with_flags(signals, nix::sys::signalfd::SfdFlags::SFD_CLOEXEC)?, 0);
    loop {
        tasks.retain_mut(|task| {
            let Ok(Some(status)) = task.try_wait() else { return true };
            worst = worst.max(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1));
            false
        });
        if kill_on_bad_exit && worst > 0 {
            tasks.drain(..).for_each(|mut task| drop(task.kill().and(task.wait())));
        }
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
