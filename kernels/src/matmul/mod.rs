//! A matrix-product benchmark. All matrices are square and stored by columns.

mod check;
mod cpu;
mod gpu;

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::{Error, Resources};

const SIZES: RangeInclusive<i64> = 1..=32_768;

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// Rows and columns of each matrix
    #[arg(long, default_value_t = 2048, value_parser = clap::value_parser!(u32).range(SIZES))]
    pub size: u32,
    #[arg(long, value_enum, default_value_t)]
    pub precision: Precision,
    /// Repeat the product for this long; 0 times it once
    #[arg(long, default_value_t = 5)]
    pub seconds: u32,
    /// Seed of the random matrices
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// Also write the report to this file, as JSON
    #[arg(long)]
    pub out: Option<PathBuf>,
    #[command(flatten)]
    pub resources: Resources,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    #[default]
    F32,
    F64,
}

impl Precision {
    fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F64 => "f64",
        }
    }

    /// The host memory that the three matrices take.
    pub fn mebibytes(self, size: u32) -> usize {
        let bytes = if self == Self::F32 { 4 } else { 8 };
        (3 * bytes * (size as usize).pow(2)).div_ceil(1 << 20)
    }
}

#[derive(Debug, Serialize)]
struct Report {
    device: String,
    size: u32,
    precision: Precision,
    products: u64,
    seconds: f64,
    gflops: f64,
    error: f64,
    tolerance: f64,
}

trait Element: Copy + Default + Into<f64> {
    const ONE: Self;
    const EPSILON: f64;
    fn nearest(value: f64) -> Self;
}

impl Element for f32 {
    const ONE: Self = 1.0;
    const EPSILON: f64 = f32::EPSILON as f64;
    fn nearest(value: f64) -> Self {
        value as f32
    }
}

impl Element for f64 {
    const ONE: Self = 1.0;
    const EPSILON: f64 = f64::EPSILON;
    fn nearest(value: f64) -> Self {
        value
    }
}

/// Two factors and room for their product, in host memory.
struct Matrices<T> {
    size: usize,
    a: Vec<T>,
    b: Vec<T>,
    c: Vec<T>,
}

impl<T: Element> Matrices<T> {
    fn random(options: &Options) -> Result<Self, Error> {
        let size = options.size as usize;
        let mut random = fastrand::Rng::with_seed(options.seed);
        let mut matrix = || {
            let mut values = Vec::new();
            let short = |_| Error::OutOfMemory(options.precision.mebibytes(options.size));
            values.try_reserve_exact(size * size).map_err(short)?;
            values.extend((0..size * size).map(|_| T::nearest(random.f64() * 2.0 - 1.0)));
            Ok::<_, Error>(values)
        };
        // The product starts as noise, so that a library which writes nothing fails the check.
        Ok(Self { size, a: matrix()?, b: matrix()?, c: matrix()? })
    }
}

/// Calls `product` once to warm up and then until the time is up. Returns the count and the time taken.
fn repeat(
    options: &Options,
    device: &str,
    mut product: impl FnMut() -> Result<(), Error>,
) -> Result<(u64, f64), Error> {
    println!("Multiplying {0} × {0} {1} matrices on {device}", options.size, options.precision.name());
    product()?;
    let (began, mut count, mut next_line) = (Instant::now(), 0, Duration::from_secs(1));
    loop {
        product()?;
        count += 1;
        let elapsed = began.elapsed();
        if elapsed.as_secs() >= options.seconds.into() {
            return Ok((count, elapsed.as_secs_f64()));
        }
        if elapsed >= next_line {
            let rate = gflops(options.size, count, elapsed.as_secs_f64());
            println!("{:>5} s  {count:>8} products  {rate:>10.1} GFLOP/s", elapsed.as_secs());
            next_line = Duration::from_secs(elapsed.as_secs() + 1);
        }
    }
}

fn gflops(size: u32, products: u64, seconds: f64) -> f64 {
    2.0 * f64::from(size).powi(3) * products as f64 / seconds / 1e9
}

fn measure<T>(options: &Options) -> Result<Report, Error>
where
    T: Element + faer::traits::ComplexField + cudarc::driver::DeviceRepr,
    cudarc::cublas::CudaBlas: cudarc::cublas::Gemm<T>,
{
    let mut matrices = Matrices::<T>::random(options)?;
    let multiply = if options.resources.use_cuda() { gpu::multiply } else { cpu::multiply };
    let (device, (products, seconds)) = multiply(options, &mut matrices)?;
    let (error, tolerance) = check::verify(&matrices)?;
    let (size, precision) = (options.size, options.precision);
    Ok(Report { device, size, precision, products, seconds, gflops: gflops(size, products, seconds), error, tolerance })
}

fn report(options: &Options) -> Result<Report, Error> {
    match options.precision {
        Precision::F32 => measure::<f32>(options),
        Precision::F64 => measure::<f64>(options),
    }
}

pub(crate) fn run(options: &Options) -> Result<(), Error> {
    let report = report(options)?;
    println!("{:.1} GFLOP/s over {} products in {:.2} s", report.gflops, report.products, report.seconds);
    println!("Result checked: error {:.2e}, within {:.2e}", report.error, report.tolerance);
    if let Some(path) = &options.out {
        std::fs::write(path, serde_json::to_string_pretty(&report).map_err(std::io::Error::from)? + "\n")?;
    }
    Ok(())
}

#[cfg(test)]
mod tests;
