//! A sparse matrix times a vector, and conjugate gradients, in f64.

mod cpu;
mod gpu;
pub mod packed;
mod read;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

pub use gpu::OnGpu;
use packed::Packed;

use crate::files::{self, Array, shown};
use crate::report::{Progress, Report, timed};
use crate::{Error, Machine, Rate, Result, Work, memory, require};

/// Where a matrix and its vectors are. All but the product are for vectors with an entry for each row.
pub trait Space {
    type Vector;
    fn vector(&self, values: &[f64]) -> Result<Self::Vector>;
    fn values(&self, vector: Self::Vector) -> Result<Vec<f64>>;
    fn multiply(&self, x: &Self::Vector, y: &mut Self::Vector) -> Result;
    fn dot(&self, x: &Self::Vector, y: &Self::Vector) -> Result<f64>;
    /// y becomes a x + b y.
    fn combine(&self, x: (f64, &Self::Vector), y: (f64, &mut Self::Vector)) -> Result;
    fn wait(&self) -> Result {
        Ok(())
    }
}

#[derive(Debug, clap::Args)]
pub struct Operands {
    /// Matrix Market, SciPy's save_npz, a dense .npy, or what `pack` wrote
    matrix: PathBuf,
    vector: PathBuf,
    /// A .npy or .mtx file
    #[arg(long, default_value = "result.npy", value_parser = files::named_as(&["npy", "mtx"]))]
    out: PathBuf,
}

#[derive(Debug, clap::Args)]
pub struct Product {
    #[command(flatten)]
    pub(crate) operands: Operands,
}

#[derive(Debug, clap::Args)]
pub struct Solve {
    #[command(flatten)]
    pub(crate) operands: Operands,
    /// Stop at this residual, against the right-hand side
    #[arg(long, default_value_t = 1e-8)]
    tolerance: f64,
    /// Give up after so many [default: ten times the rows]
    #[arg(long)]
    iterations: Option<usize>,
}

#[derive(Debug, clap::Args)]
pub struct Pack {
    matrix: PathBuf,
    #[arg(long, default_value = "packed.npz", value_parser = files::named_as(&["npz"]))]
    out: PathBuf,
}

pub fn multiply(space: &impl Space, x: &[f64], rows: usize, repeat: u32) -> Result<(Vec<f64>, f64)> {
    let (x, mut y) = (space.vector(x)?, space.vector(&vec![0.0; rows])?);
    let ((), seconds) = timed(repeat, || space.multiply(&x, &mut y).and_then(|()| space.wait()))?;
    Ok((space.values(y)?, seconds))
}

/// Returns the solution, its true relative residual, and the iterations.
pub fn conjugate_gradients(
    space: &impl Space,
    b: &[f64],
    tolerance: f64,
    most: usize,
) -> Result<(Vec<f64>, f64, usize)> {
    // Squares of a very small or large right-hand side would leave the range of f64.
    let scale = b.iter().fold(f64::MIN_POSITIVE, |largest, value| largest.max(value.abs()));
    let (zeros, b) = (vec![0.0; b.len()], space.vector(&Vec::from_iter(b.iter().map(|value| value / scale)))?);
    let [mut x, mut residual, mut direction, mut image] =
        [space.vector(&zeros)?, space.vector(&zeros)?, space.vector(&zeros)?, space.vector(&zeros)?];
    let (length, mut progress, mut count, mut best) =
        (space.dot(&b, &b)?.sqrt().max(f64::MIN_POSITIVE), Progress::new(), 0, f64::INFINITY);
    // The residual that the method carries along drifts from the true one, so it starts anew from that while it gains.
    loop {
        space.multiply(&x, &mut residual).and_then(|()| space.combine((1.0, &b), (-1.0, &mut residual)))?;
        let (mut square, mut kept) = (space.dot(&residual, &residual)?, 0.0);
        let reached = square.sqrt() / length;
        if reached <= tolerance {
            return Ok((space.values(x)?.into_iter().map(|value| value * scale).collect(), reached, count));
        }
        require(count < most && reached < best, || {
            format!(
                "after {count} iterations the residual is {reached:.2e}, and not {tolerance:.0e}. The matrix is singular or ill-conditioned, or needs more --iterations"
            )
        })?;
        best = reached;
        while count < most && square.sqrt() > tolerance * length {
            space
                .combine((1.0, &residual), (kept, &mut direction))
                .and_then(|()| space.multiply(&direction, &mut image))?;
            let curvature = space.dot(&direction, &image)?;
            require(curvature > 0.0 && curvature.is_finite(), || "the matrix is not positive definite".into())?;
            space.combine((square / curvature, &direction), (1.0, &mut x))?;
            space.combine((-square / curvature, &image), (1.0, &mut residual))?;
            let next = space.dot(&residual, &residual)?;
            (kept, square, count) = (next / square, next, count + 1);
            progress.say(|| format!("iteration {count}, residual {:.2e}", square.sqrt() / length));
        }
    }
}

/// For a symmetric matrix u · A v = v · A u, and for any other that fails for nearly all u and v.
fn is_symmetric(matrix: &Packed) -> Result<bool> {
    let [u, v] = [Array::<f64>::random(&[matrix.rows], 1)?.values, Array::random(&[matrix.rows], 2)?.values];
    let (of_u, of_v) = (multiply(matrix, &u, matrix.rows, 1)?.0, multiply(matrix, &v, matrix.rows, 1)?.0);
    Ok((matrix.dot(&u, &of_v)? - matrix.dot(&v, &of_u)?).abs()
        <= 1e-6 * matrix.dot(&of_u, &of_u)?.sqrt().max(f64::MIN_POSITIVE))
}

impl Operands {
    fn read(&self) -> Result<(Packed, Array<f64>)> {
        let (vector, matrix) = (Array::<f64>::matrix(&self.vector)?, read::matrix(&self.matrix)?);
        require(vector.rows() == matrix.columns && vector.columns() == 1, || {
            format!(
                "the matrix is {} × {}, so the vector needs {1} entries, and it is {}",
                matrix.rows,
                matrix.columns,
                shown(&vector.shape)
            )
        })?;
        Ok((matrix, vector))
    }

    /// `rounds` gives the number of products from that of the rows.
    pub(crate) fn work(&self, rounds: fn(usize) -> usize) -> Result<Work> {
        let (matrix, _) = self.read()?;
        let bytes = memory::size(&[matrix.entries + 2 * matrix.rows, read::BYTES_EACH]);
        Ok(Work {
            amount: (matrix.traffic() * rounds(matrix.rows)) as f64,
            rate: Rate::Bandwidth,
            bytes,
            result_bytes: 8 * matrix.rows as u64,
            ..Work::NONE
        })
    }

    fn write(&self, like: &Array<f64>, values: Vec<f64>) -> Result {
        require(values.iter().all(|value| value.is_finite()), || "the result is too large for f64".into())?;
        Array { shape: [&[values.len()], &like.shape[1..]].concat(), values }.write(&self.out)
    }
}

impl Product {
    pub(crate) fn run(&self, machine: &Machine) -> Result<Report> {
        let (matrix, x) = self.operands.read()?;
        let (y, seconds) = match machine.gpu()? {
            Some(gpu) => multiply(&OnGpu::new(gpu, &matrix)?, &x.values, matrix.rows, machine.repeat),
            None => multiply(&matrix, &x.values, matrix.rows, machine.repeat),
        }?;
        self.operands.write(&x, y)?;
        let what =
            format!("Multiplied {} × {} with {} entries by a vector", matrix.rows, matrix.columns, matrix.entries);
        Ok(Report::new(what, machine, seconds, (2e-9 * matrix.entries as f64, "GFLOP/s")))
    }
}

impl Solve {
    /// A mesh takes iterations by its width, each of which costs about three products.
    pub(crate) fn work(&self) -> Result<Work> {
        self.operands.work(|rows| 3 * rows.isqrt())
    }

    pub(crate) fn run(&self, machine: &Machine) -> Result<Report> {
        let (matrix, b) = self.operands.read()?;
        require(self.tolerance > 0.0, || "the tolerance must be above 0".into())?;
        require(matrix.rows == matrix.columns, || {
            format!("the matrix is {} × {}, and must be square", matrix.rows, matrix.columns)
        })?;
        memory::check(memory::size(&[matrix.rows, 7 * 8]))?;
        if !is_symmetric(&matrix)? {
            return Err(Error::Problem("the matrix is not symmetric".into()));
        }
        let (most, on_gpu) = (
            self.iterations.unwrap_or(10 * matrix.rows),
            machine.gpu()?.map(|gpu| OnGpu::new(gpu, &matrix)).transpose()?,
        );
        let ((x, residual, count), seconds) = timed(machine.repeat, || match &on_gpu {
            Some(space) => conjugate_gradients(space, &b.values, self.tolerance, most),
            None => conjugate_gradients(&matrix, &b.values, self.tolerance, most),
        })?;
        self.operands.write(&b, x)?;
        let what = format!("Solved {0} × {0} with {1} entries in {count} iterations", matrix.rows, matrix.entries);
        Ok(Report { residual: Some(residual), ..Report::new(what, machine, seconds, (count as f64, "iterations/s")) })
    }
}

/// Returns its number of entries.
pub fn pack(matrix: &Path, out: &Path) -> Result<usize> {
    let matrix = crate::report::patiently("reading", || read::matrix(matrix))?;
    files::write(out, |file| matrix.write(file)).map(|()| matrix.entries)
}

impl Pack {
    pub(crate) fn run(&self, machine: &Machine) -> Result<Report> {
        let (entries, seconds) = timed(1, || pack(&self.matrix, &self.out))?;
        let [before, after] = [&self.matrix, &self.out].map(|path| path.metadata().map_or(0, |status| status.len()));
        let report = Report::new(
            format!("Packed {entries} entries"),
            machine,
            seconds,
            (1e-6 * entries as f64, "million entries/s"),
        );
        Ok(Report { note: Some(format!("{before} bytes became {after}")), ..report })
    }
}

/// Symmetric and positive definite, with entries up to `reach` from the diagonal, a few long rows, and some of the diagonals whole.
pub fn random(size: usize, reach: usize, seed: u64) -> Vec<packed::Triplet> {
    let (mut random, mut entries) = (fastrand::Rng::with_seed(seed), Vec::new());
    for row in 0..size {
        let scattered = if row < size / 2 {
            0
        } else if random.usize(..200) == 0 {
            90
        } else {
            2
        };
        for distance in (0..scattered).map(|_| random.usize(1..=reach)).chain([1]).filter(|distance| *distance <= row) {
            let ([row, column], value) = (
                [row as u32, (row - distance) as u32],
                if seed.is_multiple_of(2) { 0.5 } else { 1.0 / distance as f64 },
            );
            entries.extend([(row, column, -value), (column, row, -value), (row, row, value), (column, column, value)]);
        }
        entries.push((row as u32, row as u32, 4.0));
    }
    entries
}
