//! The built-in workloads. Each has a CUDA path and a CPU twin.
//! Where a card was asked for and CUDA fails, the workload fails: it never falls back silently.

pub mod benchmark;
mod call;
mod dense;
mod exact;
mod files;
mod gpu;
mod memory;
mod report;
mod rnn;
mod self_test;
mod sparse;

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;

pub use benchmark::Rate;
pub use call::{Call, Role, Word};
use gpu::{Card, Gpu};
pub use memory::fits;
pub use report::Report;
pub use sparse::pack;

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

#[derive(Debug, clap::Subcommand)]
pub enum Kernel {
    /// Run a population of recurrent networks over input sequences
    Rnn(rnn::Simulation),
    /// Train such a population by real-time recurrent learning
    RnnTrain(rnn::Training),
    /// Multiply two dense matrices
    Product(dense::Product),
    /// Solve a dense system A X = B
    Solve(dense::Solve),
    /// Multiply a sparse matrix by a vector
    Spmv(sparse::Product),
    /// Solve a sparse, symmetric and positive definite system by conjugate gradients
    Cg(sparse::Solve),
    /// Compress a sparse matrix, for spmv and cg
    Pack(sparse::Pack),
    /// Solve a system of integers or fractions exactly
    ExactSolve(exact::Solve),
    /// Multiply two random matrices, report the rate, and check the result
    Matmul(dense::Random),
    /// Measure this machine's CPU and GPU
    Benchmark(benchmark::Options),
    /// Hold the GPU's results against the CPU's, on random problems
    SelfTest,
}

/// Where and how a workload runs. Inside a job, the environment says what was allocated.
#[derive(Clone, Debug, clap::Args)]
pub struct Resources {
    #[arg(long, global = true, value_enum, default_value_t, env = "GPUPORT_DEVICE")]
    pub device: Device,
    /// CPU threads [default: all cores]
    #[arg(long, global = true, env = "SLURM_CPUS_PER_TASK")]
    pub threads: Option<NonZeroUsize>,
    /// Compute it so many times, and report the median time
    #[arg(long, global = true, default_value = "1")]
    pub repeat: NonZeroU32,
    /// Print the report as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Device {
    /// A GPU if there is one, or if Slurm has allocated one, and otherwise the CPU
    #[default]
    Auto,
    Cuda,
    Cpu,
}

/// What a workload runs on.
struct Machine {
    card: Option<Card>,
    repeat: u32,
}

impl Machine {
    /// Ready for our own kernels.
    fn gpu(&self) -> Result<Option<&dyn Gpu>> {
        self.card.as_ref().map(|card| card.prepare().map(|_| card as _)).transpose()
    }

    fn name(&self) -> String {
        let cpu = || format!("the CPU ({}, no GPU)", counted(rayon::current_num_threads(), "thread"));
        self.card.as_ref().map_or_else(cpu, |card| card.name.clone())
    }
}

impl Resources {
    fn machine(&self) -> Result<Machine> {
        let cores = std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
        // A second workload in this process keeps the first one's threads.
        let _ = rayon::ThreadPoolBuilder::new()
            .num_threads(self.threads.map_or(cores, |threads| threads.min(cores)).get())
            .build_global();
        let is_allocated = std::env::var("SLURM_GPUS_ON_NODE").is_ok_and(|count| count != "0");
        let uses_card =
            self.device == Device::Cuda || (self.device == Device::Auto && (is_allocated || gpu::has_card()));
        Ok(Machine { card: uses_card.then(Card::open).transpose()?, repeat: self.repeat.get() })
    }
}

impl Kernel {
    /// The least that it takes, as far as its options say: MiB of host memory, and seconds.
    pub fn demands(&self) -> (i64, i64) {
        match self {
            Self::Matmul(options) => (options.bytes().div_ceil(1 << 20) as i64, options.seconds.into()),
            _ => (0, 0),
        }
    }

    /// Reads the inputs, and says how much work they are, by which rate, and how many bytes of memory it takes.
    pub fn work(&self) -> Result<Work> {
        match self {
            Self::Rnn(options) => options.work(),
            Self::RnnTrain(options) => options.work(),
            Self::Product(options) => options.work(),
            Self::Solve(options) => options.work(),
            Self::Spmv(options) => options.operands.work(|_| 1),
            Self::Cg(options) => options.work(),
            Self::ExactSolve(options) => options.work(),
            _ => Ok(Work { bytes: (self.demands().0 as u64) << 20, ..Work::NONE }),
        }
    }

    fn run(&self, resources: &Resources) -> Result {
        let machine = &if let Self::Pack(_) = self {
            Resources { device: Device::Cpu, ..resources.clone() }.machine()
        } else {
            resources.machine()
        }?;
        let report = match self {
            Self::Rnn(options) => options.run(machine),
            Self::RnnTrain(options) => options.run(machine),
            Self::Product(options) => options.run(machine),
            Self::Solve(options) => options.run(machine),
            Self::Spmv(options) => options.run(machine),
            Self::Cg(options) => options.run(machine),
            Self::Pack(options) => options.run(machine),
            Self::ExactSolve(options) => options.run(machine),
            Self::Matmul(options) => options.run(machine),
            Self::Benchmark(options) => return options.run(machine, resources.json),
            Self::SelfTest => return self_test::run(machine),
        }?;
        println!("{}", if resources.json { serde_json::json!(report).to_string() } else { report.to_string() });
        Ok(())
    }
}

/// A rough measure, from which a time can be told.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    pub amount: f64,
    pub rate: Rate,
    /// Of memory.
    pub bytes: u64,
    pub result_bytes: u64,
    /// How many threads, or multiprocessors of a card, it can keep busy.
    pub parts: usize,
}

impl Work {
    /// Multiprocessors, roughly, of the cards that sites have.
    pub const UNITS_OF_A_CARD: usize = 100;
    pub const NONE: Self = Self { amount: 0.0, rate: Rate::Bandwidth, bytes: 0, result_bytes: 0, parts: usize::MAX };

    /// At the `rate` of a device that has so many threads or multiprocessors.
    pub fn seconds(&self, rate: f64, units: usize) -> f64 {
        self.amount / rate * (units as f64 / self.parts as f64).max(1.0)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("a GPU was asked for, but {0}")]
    MissingLibrary(&'static str),
    #[error("CUDA failed: {0}")]
    Driver(#[from] cudarc::driver::DriverError),
    #[error("cuBLAS failed: {0}")]
    Blas(#[from] cudarc::cublas::result::CublasError),
    #[error("cuSOLVER failed: {0}")]
    Solver(#[from] cudarc::cusolver::result::CusolverError),
    #[error("NVRTC cannot compile the kernels for this card: {0}")]
    Compiler(String),
    #[error("it needs about {} MiB of {whose}, and {} MiB are available{advice}", .needed >> 20, .available >> 20)]
    OutOfMemory { needed: u64, available: u64, whose: &'static str, advice: &'static str },
    #[error("{}: {why}", .path.display())]
    File { path: PathBuf, why: String },
    /// The inputs are readable, and are no such problem.
    #[error("{0}")]
    Problem(String),
    #[error("the result is wrong: {0}")]
    WrongResult(String),
    #[error("it was told to stop, and has written its checkpoint. The same command goes on from there")]
    Checkpointed {
        /// By the warning that its time is nearly up.
        warned: bool,
    },
}

impl From<String> for Error {
    fn from(problem: String) -> Self {
        Self::Problem(problem)
    }
}

impl From<&str> for Error {
    fn from(problem: &str) -> Self {
        Self::Problem(problem.into())
    }
}

fn counted(count: impl std::fmt::Display, noun: &str) -> String {
    format!("{count} {noun}{}", if count.to_string() == "1" { "" } else { "s" })
}

fn require(holds: bool, problem: impl FnOnce() -> String) -> Result {
    if holds { Ok(()) } else { Err(Error::Problem(problem())) }
}

/// Runs `work` compiled for this CPU's vector instructions. All that it calls must be inlined.
#[inline(always)]
fn vectorised<T>(work: impl FnOnce() -> T) -> T {
    pulp::Arch::new().dispatch(work)
}
