//! Freivalds' check: if C = A B, then C x = A (B x) for any x. It takes n² steps, in f64, and uses no library.

use super::{Element, Matrices};
use crate::Error;

/// Returns the error and the tolerance. Both are relative to the typical size of an entry of C x.
pub(super) fn verify<T: Element>(Matrices { size, a, b, c }: &Matrices<T>) -> Result<(f64, f64), Error> {
    let mut random = fastrand::Rng::with_seed(*size as u64);
    // With entries of ±1, a wrong entry of C shows at its full size, whichever column it is in.
    let x: Vec<f64> = (0..*size).map(|_| if random.bool() { 1.0 } else { -1.0 }).collect();
    let (expected, found) = (times(a, &times(b, &x)), times(c, &x));
    // Entries of A and B are uniform in ±1, so each of the n² terms in an entry of C x is about a third.
    let typical = *size as f64 / 3.0;
    let differences = expected.iter().zip(&found).map(|(expected, found)| (expected - found).abs() / typical);
    // `total_cmp` ranks NaN above every number, where `f64::max` would drop it.
    let error = differences.max_by(f64::total_cmp).unwrap_or(0.0);
    // Rounding errors add up like a random walk along each sum of n terms.
    let tolerance = 8.0 * (*size as f64).sqrt() * T::EPSILON;
    if error <= tolerance { Ok((error, tolerance)) } else { Err(Error::WrongResult { error, tolerance }) }
}

fn times<T: Element>(matrix: &[T], vector: &[f64]) -> Vec<f64> {
    let mut result = vec![0.0; vector.len()];
    for (column, factor) in matrix.chunks_exact(vector.len()).zip(vector) {
        result.iter_mut().zip(column).for_each(|(sum, entry)| *sum += (*entry).into() * factor);
    }
    result
}
