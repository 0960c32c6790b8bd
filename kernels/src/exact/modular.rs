//! Matrices of small integers, on the CPU or through `exact.cu`. Residues lie around zero, and the prime is so small that no
//! sum of products leaves 64 bits, so nothing is reduced until it is needed.

use rayon::prelude::*;

use crate::gpu::{Buffer, Gpu, Shape};
use crate::report::Progress;
use crate::{Result, vectorised};

/// Fewer entries than this are not worth waking a thread for.
const SHARE: usize = 1 << 15;

#[inline(always)]
pub fn balanced(value: i64, prime: i64) -> i32 {
    ((value + prime / 2).rem_euclid(prime) - prime / 2) as i32
}

/// By Fermat's theorem.
fn inverse_of(value: i32, prime: i64) -> i64 {
    (0..32).rev().fold(1, |power, bit| {
        power * power % prime * if (prime - 2) >> bit & 1 == 1 { value.into() } else { 1 } % prime
    })
}

enum Tableau<'a> {
    Cpu(Vec<i64>),
    Gpu(&'a dyn Gpu, Buffer<'a, i64>, Buffer<'a, i32>),
}

impl Tableau<'_> {
    fn column(&self, size: usize, step: usize, prime: i64) -> Result<Vec<i32>> {
        match self {
            Self::Cpu(matrix) => Ok(matrix[step..].iter().step_by(size).map(|value| balanced(*value, prime)).collect()),
            Self::Gpu(gpu, matrix, column) => {
                gpu.launch(
                    "exact_column",
                    Shape::threads(size),
                    &mut [matrix.address, column.address, size as u64, step as u64, prime as u64],
                )?;
                column.to_vec()
            }
        }
    }

    /// `factors` is the column, with the pivot's row brought `from` its place.
    fn eliminate(&mut self, factors: &[i32], step: usize, from: usize, prime: i64) -> Result {
        let (size, inverse) = (factors.len(), inverse_of(factors[step], prime));
        match self {
            Self::Cpu(matrix) => {
                matrix[from * size + step] = 1;
                let pivots = Vec::from_iter(
                    matrix[from * size..][..size]
                        .iter()
                        .map(|value| balanced(i64::from(balanced(*value, prime)) * inverse, prime)),
                );
                matrix.copy_within(step * size..(step + 1) * size, from * size);
                matrix.par_chunks_mut(size).zip(factors).with_min_len(SHARE.div_ceil(size)).for_each(
                    |(row, factor)| {
                        row[step] = 0;
                        vectorised(
                            #[inline(always)]
                            || {
                                row.iter_mut()
                                    .zip(&pivots)
                                    .for_each(|(value, pivot)| *value -= i64::from(*factor) * i64::from(*pivot))
                            },
                        )
                    },
                );
                matrix[step * size..].iter_mut().zip(pivots).for_each(|(value, pivot)| *value = pivot.into());
                Ok(())
            }
            Self::Gpu(gpu, matrix, column) => {
                column.set(factors)?;
                gpu.launch(
                    "exact_pivot",
                    Shape::threads(size),
                    &mut [matrix.address, size as u64, step as u64, from as u64, inverse as u64, prime as u64],
                )?;
                gpu.launch(
                    "exact_eliminate",
                    Shape::threads(size * size),
                    &mut [matrix.address, column.address, size as u64, step as u64],
                )
            }
        }
    }
}

/// By Gauss and Jordan, in place. Nothing if the matrix is singular modulo the prime.
pub fn invert(gpu: Option<&dyn Gpu>, matrix: Vec<i64>, size: usize, prime: i64) -> Result<Option<Vec<i32>>> {
    let mut tableau = match gpu {
        Some(gpu) => Tableau::Gpu(gpu, Buffer::of(gpu, &matrix)?, Buffer::new(gpu, size)?),
        None => Tableau::Cpu(matrix),
    };
    let (mut origins, mut progress) = (Vec::new(), Progress::new());
    for step in 0..size {
        let mut factors = tableau.column(size, step, prime)?;
        let Some(from) = (step..size).find(|row| factors[*row] != 0) else { return Ok(None) };
        factors.swap(step, from);
        tableau.eliminate(&factors, step, from, prime)?;
        origins.push(from);
        progress.say(|| format!("inverting: column {step} of {size}"));
    }
    let matrix = match tableau {
        Tableau::Cpu(matrix) => matrix,
        Tableau::Gpu(_, matrix, _) => matrix.to_vec()?,
    };
    let mut inverse: Vec<_> = matrix.into_par_iter().map(|value| balanced(value, prime)).collect();
    // Rows that changed places in the matrix are columns of its inverse.
    inverse
        .par_chunks_mut(size)
        .for_each(|row| origins.iter().enumerate().rev().for_each(|(step, from)| row.swap(step, *from)));
    Ok(Some(inverse))
}

/// One that is multiplied by many vectors.
pub enum Matrix<'a> {
    Cpu(Vec<i32>),
    Gpu { gpu: &'a dyn Gpu, entries: Buffer<'a, i32>, vector: Buffer<'a, i32>, sums: Buffer<'a, i64>, rows: usize },
}

impl<'a> Matrix<'a> {
    pub fn new(gpu: Option<&'a dyn Gpu>, entries: Vec<i32>, columns: usize) -> Result<Self> {
        let (Some(gpu), rows) = (gpu, entries.len() / columns) else { return Ok(Self::Cpu(entries)) };
        Ok(Self::Gpu {
            gpu,
            entries: Buffer::of(gpu, &entries)?,
            vector: Buffer::new(gpu, columns)?,
            sums: Buffer::new(gpu, rows)?,
            rows,
        })
    }

    pub fn times(&self, factors: &[i32]) -> Result<Vec<i64>> {
        match self {
            Self::Cpu(entries) => {
                let sum = |row: &[i32]| {
                    vectorised(
                        #[inline(always)]
                        || {
                            row.iter()
                                .zip(factors)
                                .map(|(entry, factor)| i64::from(*entry) * i64::from(*factor))
                                .sum::<i64>()
                        },
                    )
                };
                Ok(entries
                    .par_chunks(factors.len())
                    .with_min_len((8 * SHARE).div_ceil(factors.len()))
                    .map(sum)
                    .collect())
            }
            Self::Gpu { gpu, entries, vector, sums, rows } => {
                vector.set(factors)?;
                gpu.launch(
                    "exact_multiply",
                    Shape::blocks(*rows),
                    &mut [entries.address, vector.address, sums.address, factors.len() as u64],
                )?;
                sums.to_vec()
            }
        }
    }
}
