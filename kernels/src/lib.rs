//! The built-in workloads. Each has a CUDA path and a CPU twin, and checks its own result.
//! Where a card was asked for and CUDA fails, the workload fails: it never falls back silently.

mod cuda;
pub mod matmul;

use std::num::NonZeroUsize;

#[derive(Debug, clap::Subcommand)]
pub enum Kernel {
    /// Multiply two random matrices, report the rate, and check the result
    Matmul(matmul::Options),
}

impl Kernel {
    /// The least that it takes: MiB of host memory, and seconds.
    pub fn demands(&self) -> (i64, i64) {
        match self {
            Self::Matmul(options) => (options.precision.mebibytes(options.size) as i64, options.seconds.into()),
        }
    }

    pub fn run(&self) -> Result<(), Error> {
        match self {
            Self::Matmul(options) => matmul::run(options),
        }
    }
}

/// Where a workload runs. Inside a job, the environment says what was allocated.
#[derive(Clone, Debug, clap::Args)]
pub struct Resources {
    #[arg(long, value_enum, default_value_t, env = "GPUPORT_DEVICE")]
    pub device: Device,
    /// CPU threads [default: all cores]
    #[arg(long, env = "SLURM_CPUS_PER_TASK")]
    pub threads: Option<NonZeroUsize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Device {
    /// A GPU if there is one, and otherwise the CPU
    #[default]
    Auto,
    Cuda,
    Cpu,
}

impl Resources {
    fn use_cuda(&self) -> bool {
        self.device == Device::Cuda || (self.device == Device::Auto && cuda::has_card())
    }

    fn threads(&self) -> usize {
        let cores = std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
        self.threads.map_or(cores, |threads| threads.min(cores)).get()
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
    #[error("the matrices need {0} MiB of memory, which is not available. Choose a smaller size")]
    OutOfMemory(usize),
    #[error("the result is wrong: its error is {error:.2e}, and rounding explains at most {tolerance:.2e}")]
    WrongResult { error: f64, tolerance: f64 },
    #[error("cannot write the report: {0}")]
    Report(#[from] std::io::Error),
}
