//! Dense products and solves, through faer, cuBLAS and cuSOLVER.

pub mod check;
mod cpu;
mod gpu;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::time::Duration;

use crate::files::{self, Array, Real, shown};
use crate::gpu::Card;
use crate::report::{self, Report, patiently, timed};
use crate::{Error, Machine, Rate, Result, Work, memory, require};

/// So many random right-hand sides are solved along, to tell a singular matrix.
const PROBES: usize = 8;

pub trait Element: Real + faer::traits::RealField + gpu::Element {}
impl Element for f32 {}
impl Element for f64 {}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Precision {
    F32,
    F64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Method {
    /// With partial pivoting
    #[default]
    Lu,
    /// For a symmetric, positive definite matrix
    Cholesky,
}

#[derive(Debug, clap::Args)]
pub struct Operands {
    a: PathBuf,
    b: PathBuf,
    /// [default: f32 if both files are, and otherwise f64]
    #[arg(long, value_enum)]
    precision: Option<Precision>,
    /// A .npy or .mtx file
    #[arg(long, default_value = "result.npy", value_parser = files::named_as(&["npy", "mtx"]))]
    out: PathBuf,
}

#[derive(Debug, clap::Args)]
pub struct Product {
    #[command(flatten)]
    operands: Operands,
}

#[derive(Debug, clap::Args)]
pub struct Solve {
    #[command(flatten)]
    operands: Operands,
    #[arg(long, value_enum, default_value_t)]
    method: Method,
}

#[derive(Debug, clap::Args)]
pub struct Random {
    /// Rows and columns of each matrix
    #[arg(long, default_value_t = 2048, value_parser = clap::value_parser!(u32).range(1..=32_768))]
    size: u32,
    #[arg(long, value_enum, default_value = "f32")]
    precision: Precision,
    /// Repeat the product for this long; 0 times it once
    #[arg(long, default_value_t = 5)]
    pub(crate) seconds: u32,
    /// Seed of the random matrices
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Also write the report to this file, as JSON
    #[arg(long)]
    out: Option<PathBuf>,
}

/// Calls a generic function in a precision.
macro_rules! in_precision {
    ($precision:expr, $function:ident($($argument:expr),*)) => {
        if $precision == Precision::F32 { $function::<f32>($($argument),*) } else { $function::<f64>($($argument),*) }
    };
}

impl Operands {
    fn precision(&self) -> Result<Precision> {
        let usual = || {
            Ok(if files::is_single(&self.a)? && files::is_single(&self.b)? { Precision::F32 } else { Precision::F64 })
        };
        self.precision.map_or_else(usual, Ok)
    }

    fn read<T: Element>(&self, is_system: bool) -> Result<[Array<T>; 2]> {
        let (a, b) = (Array::<T>::matrix(&self.a)?, Array::<T>::matrix(&self.b)?);
        let shapes = format!("A is {} and B is {}", shown(&a.shape), shown(&b.shape));
        require(a.shape.len() == 2, || format!("{shapes}, but A must be a matrix. Save a row as 1 × {}", a.rows()))?;
        require(!is_system || a.rows() == a.columns(), || format!("{shapes}, but A must be square"))?;
        require(a.columns() == b.rows(), || format!("{shapes}, but B needs a row for each of A's columns"))?;
        Ok([a, b])
    }

    fn work(&self, operations: fn([usize; 3]) -> f64, is_system: bool) -> Result<Work> {
        let ([a, b], is_single) = (self.read::<f64>(is_system)?, self.precision()? == Precision::F32);
        let entries = 2 * a.values.len() + 3 * b.values.len() + a.rows() * b.columns();
        let (rate, bytes) = if is_single { (Rate::ProductF32, 4) } else { (Rate::ProductF64, 8) };
        Ok(Work {
            amount: operations([a.rows(), a.columns(), b.columns()]),
            rate,
            bytes: memory::size(&[entries, bytes]),
            result_bytes: memory::size(&[a.rows(), b.columns(), bytes]),
            ..Work::NONE
        })
    }
}

fn product_operations(sizes: [usize; 3]) -> f64 {
    2.0 * sizes.iter().map(|size| *size as f64).product::<f64>()
}

fn lu_operations(sizes @ [size, ..]: [usize; 3]) -> f64 {
    product_operations([size; 3]) / 3.0 + product_operations(sizes)
}

/// `timing` is handed one product, with its operands in place.
pub fn multiply<T: Element, R>(
    card: Option<&Card>,
    (a, b): (&Array<T>, &Array<T>),
    timing: impl FnOnce(&mut dyn FnMut() -> Result) -> Result<R>,
) -> Result<(Array<T>, R)> {
    memory::check(memory::size(&[
        a.values.len() + b.values.len() + a.rows().saturating_mul(b.columns()),
        size_of::<T>(),
    ]))?;
    let mut c = Array::zeros(&[&[a.rows()], &b.shape[1..]].concat())?;
    let timed = match card {
        Some(card) => gpu::multiply(card, a, b, &mut c, timing),
        None => timing(&mut || {
            cpu::multiply(a, b, &mut c);
            Ok(())
        }),
    }?;
    Ok((c, timed))
}

/// Returns X, the time, and a low estimate of the condition number that A has once its rows are of one scale.
pub fn solve<T: Element>(
    machine: &Machine,
    a: &Array<T>,
    b: &Array<T>,
    method: Method,
) -> Result<(Array<T>, f64, f64)> {
    let (size, count) = (a.rows(), b.columns());
    memory::check(memory::size(&[size, 2 * size + 4 * (count + PROBES), size_of::<T>()]))?;
    if let Some((row, column)) = (method == Method::Cholesky).then(|| check::asymmetry(a)).flatten() {
        return Err(Error::Problem(format!(
            "A is not symmetric: see row {}, column {}. Use --method lu",
            row + 1,
            column + 1
        )));
    }
    // One right-hand side after another, as the libraries take them.
    let probes = check::probes(a, PROBES)?;
    let sides = [b.transposed().values, probes.values.clone()].concat();
    let (solved, seconds) = match &machine.card {
        Some(card) => gpu::solve(card, a, &sides, method, machine.repeat),
        None => timed(machine.repeat, || Ok(cpu::solve(a, sides.clone(), method))),
    }?;
    let solved = solved.filter(|solved| check::solves_probes(a, &probes, &solved[count * size..]));
    let mut solved = solved.ok_or_else(|| {
        let what = if method == Method::Lu { "singular" } else { "not positive definite, or singular" };
        Error::Problem(format!("A is {what}, as far as {} can tell", T::NAME))
    })?;
    let condition = check::largest(solved.drain(count * size..).map(Into::into));
    Ok((Array { shape: b.shape.iter().rev().copied().collect(), values: solved }.transposed(), seconds, condition))
}

fn finish<T: Element>(result: &Array<T>, operands: &Operands, report: Report) -> Result<Report> {
    require(result.values.iter().all(|value| (*value).into().is_finite()), || {
        format!("the result is too large for {}", T::NAME)
    })?;
    result.write(&operands.out).map(|()| report)
}

impl Product {
    pub(crate) fn work(&self) -> Result<Work> {
        self.operands.work(product_operations, false)
    }

    pub(crate) fn run(&self, machine: &Machine) -> Result<Report> {
        fn run<T: Element>(operands: &Operands, machine: &Machine) -> Result<Report> {
            let [a, b] = &operands.read::<T>(false)?;
            let (c, ((), seconds)) = patiently("multiplying", || {
                multiply(machine.card.as_ref(), (a, b), |product| timed(machine.repeat, product))
            })?;
            let what = format!("Multiplied {} by {} in {}", shown(&a.shape), shown(&b.shape), T::NAME);
            let amount = (product_operations([a.rows(), a.columns(), b.columns()]) / 1e9, "GFLOP/s");
            finish(
                &c,
                operands,
                Report { residual: Some(check::of_product(a, b, &c)), ..Report::new(what, machine, seconds, amount) },
            )
        }
        in_precision!(self.operands.precision()?, run(&self.operands, machine))
    }
}

impl Solve {
    pub(crate) fn work(&self) -> Result<Work> {
        self.operands.work(lu_operations, true)
    }

    pub(crate) fn run(&self, machine: &Machine) -> Result<Report> {
        fn run<T: Element>(Solve { operands, method }: &Solve, machine: &Machine) -> Result<Report> {
            let [a, b] = &operands.read::<T>(true)?;
            let (x, seconds, condition) = patiently("factoring", || solve(machine, a, b, *method))?;
            let note = (condition * T::EPSILON > 1e-3).then(|| {
                let better = if T::NAME == "f32" { "--precision f64" } else { "exact-solve" };
                format!("A is ill-conditioned (about {condition:.0e}), so few of X's digits may be right. Try {better}")
            });
            let (name, saved) =
                if *method == Method::Lu { ("LU", 0.0) } else { ("Cholesky", product_operations([a.rows(); 3]) / 6.0) };
            let what = format!("Solved {} by {name} in {}", shown(&a.shape), T::NAME);
            let amount = ((lu_operations([a.rows(), a.rows(), b.columns()]) - saved) / 1e9, "GFLOP/s");
            finish(
                &x,
                operands,
                Report {
                    residual: Some(check::of_solution(a, b, &x)),
                    note,
                    ..Report::new(what, machine, seconds, amount)
                },
            )
        }
        in_precision!(self.operands.precision()?, run(self, machine))
    }
}

/// Multiplies random matrices for so long, and checks the result.
pub fn rate(machine: &Machine, precision: Precision, size: usize, seed: u64, length: Duration) -> Result<Report> {
    fn run<T: Element>(machine: &Machine, size: usize, seed: u64, length: Duration) -> Result<Report> {
        memory::check(memory::size(&[3, size, size, size_of::<T>()]))?;
        let (a, b) = (&Array::<T>::random(&[size; 2], seed)?, &Array::random(&[size; 2], !seed)?);
        let (c, (count, seconds)) =
            multiply(machine.card.as_ref(), (a, b), |product| report::repeated(length, product))?;
        let what = format!("Multiplied {size} × {size} in {}, {count} times,", T::NAME);
        let report =
            Report::new(what, machine, seconds, (count as f64 * product_operations([size; 3]) / 1e9, "GFLOP/s"));
        Ok(Report {
            residual: Some(check::of_random_product(a, b, &c)?),
            note: Some("Result checked".into()),
            ..report
        })
    }
    in_precision!(precision, run(machine, size, seed, length))
}

impl Random {
    pub(crate) fn bytes(&self) -> u64 {
        memory::size(&[3, self.size as usize, self.size as usize, if self.precision == Precision::F32 { 4 } else { 8 }])
    }

    pub(crate) fn run(&self, machine: &Machine) -> Result<Report> {
        let report =
            rate(machine, self.precision, self.size as usize, self.seed, Duration::from_secs(self.seconds.into()))?;
        self.out
            .iter()
            .try_for_each(|path| files::write(path, |file| Ok(serde_json::to_writer_pretty(file, &report)?)))?;
        Ok(report)
    }
}
