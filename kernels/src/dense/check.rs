//! Checks results in f64, with no library, in about the time that it takes to read a matrix.

use rayon::prelude::*;

use crate::files::{Array, Real};
use crate::{Error, Result};

/// Of a solution with many columns, so many are checked.
const CHECKED_COLUMNS: usize = 16;

fn of_rows<T: Real>(matrix: &Array<T>, each: impl Fn(&[T]) -> f64 + Sync + Send) -> Vec<f64> {
    matrix.values.par_chunks(matrix.columns()).map(each).collect()
}

fn times<T: Real, V: Real>(matrix: &Array<T>, vector: &[V]) -> Vec<f64> {
    of_rows(matrix, |row| row.iter().zip(vector).map(|(entry, factor)| (*entry).into() * (*factor).into()).sum())
}

/// `total_cmp` ranks NaN above every number, where `f64::max` would drop it.
pub fn largest(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().map(f64::abs).max_by(f64::total_cmp).unwrap_or(0.0)
}

fn length(values: impl Iterator<Item = f64> + Clone) -> f64 {
    let scale = largest(values.clone()).max(f64::MIN_POSITIVE);
    scale * values.map(|value| (value / scale).powi(2)).sum::<f64>().sqrt()
}

fn wide<T: Real>(values: &[T]) -> impl Iterator<Item = f64> + Clone {
    values.iter().map(|value| (*value).into())
}

/// Freivalds' check: if C = A B, then C x = A (B x). With entries of ±1 in x, a wrong entry of C shows at its full size.
/// The difference is taken against the lengths of A's row and of B.
pub fn of_product<T: Real>(a: &Array<T>, b: &Array<T>, c: &Array<T>) -> f64 {
    let mut random = fastrand::Rng::with_seed(b.columns() as u64);
    let x = Vec::from_iter((0..b.columns()).map(|_| if random.bool() { 1.0 } else { -1.0 }));
    let (expected, found, of_b) =
        (times(a, &times(b, &x)), times(c, &x), length(of_rows(b, |row| length(wide(row))).into_iter()));
    let scales = of_rows(a, |row| (length(wide(row)) * of_b).max(f64::MIN_POSITIVE));
    largest(expected.into_iter().zip(found).zip(scales).map(|((expected, found), scale)| (expected - found) / scale))
}

/// With random signs, rounding errors add up like a random walk, and stay below a few units in that measure.
pub fn of_random_product<T: Real>(a: &Array<T>, b: &Array<T>, c: &Array<T>) -> Result<f64> {
    let (error, tolerance) = (of_product(a, b, c), 8.0 * T::EPSILON);
    let wrong =
        || Error::WrongResult(format!("its error is {error:.2e}, and rounding explains at most {tolerance:.2e}"));
    (error <= tolerance).then_some(error).ok_or_else(wrong)
}

/// ‖A x − b‖ / (‖A‖ ‖x‖ + ‖b‖), in the maximum norm, of the worst column.
pub fn of_solution<T: Real>(a: &Array<T>, b: &Array<T>, x: &Array<T>) -> f64 {
    let (of_a, count) = (largest(of_rows(a, |row| wide(row).map(f64::abs).sum())), b.columns());
    largest((0..count).step_by(count.div_ceil(CHECKED_COLUMNS)).map(|column| {
        let [b, x] = [b, x].map(|matrix| Vec::from_iter(wide(&matrix.values).skip(column).step_by(count)));
        let residual = largest(times(a, &x).into_iter().zip(&b).map(|(found, wanted)| found - wanted));
        residual / (of_a * largest(x) + largest(b)).max(f64::MIN_POSITIVE)
    }))
}

/// Beyond what rounding explains.
pub fn asymmetry<T: Real>(a: &Array<T>) -> Option<(usize, usize)> {
    let (size, at) = (a.rows(), |row: usize, column: usize| a.values[row * a.rows() + column].into());
    let differs = |row, column| {
        (at(row, column) - at(column, row)).abs()
            > 100.0 * T::EPSILON * at(row, row).abs().sqrt() * at(column, column).abs().sqrt()
    };
    (0..size).into_par_iter().find_map_first(|row| Some((row, (0..row).find(|column| differs(row, *column))?)))
}

/// Random right-hand sides, one after another, with each entry at the scale of its row.
pub fn probes<T: Real>(a: &Array<T>, count: usize) -> Result<Array<T>> {
    let (mut probes, scales) = (Array::<T>::random(&[count, a.rows()], 1)?, of_rows(a, |row| largest(wide(row))));
    probes
        .values
        .iter_mut()
        .zip(scales.iter().cycle())
        .for_each(|(entry, scale)| *entry = T::nearest((*entry).into() * scale));
    Ok(probes)
}

/// A singular matrix leaves the part of a probe that lies outside its range, whatever the pivots were rounded to. That part is
/// about 0.6 long.
pub fn solves_probes<T: Real>(a: &Array<T>, probes: &Array<T>, solved: &[T]) -> bool {
    let scales = of_rows(a, |row| largest(wide(row)));
    probes.values.chunks(a.rows()).zip(solved.chunks(a.rows())).all(|(probe, x)| {
        length(
            times(a, x)
                .into_iter()
                .zip(wide(probe))
                .zip(&scales)
                .map(|((found, wanted), scale)| (found - wanted) / scale),
        ) < 0.2
    })
}
