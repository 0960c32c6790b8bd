//! On the CPU.

use rayon::prelude::*;

use super::Space;
use super::packed::{Packed, ROWS, Values, offset};
use crate::{Result, vectorised};

/// A thread's share of a vector at a time. Sums are taken by these, so they do not depend on the number of threads.
const CHUNK: usize = 256 * ROWS;

#[inline(always)]
fn slice<T: Copy + Into<f64>, const WIDTH: usize>(
    bases: &[i32],
    offsets: &[u8],
    values: &[T],
    x: &[f64],
) -> [f64; ROWS] {
    let mut sums = [0.0; ROWS];
    for (slot, (base, values)) in bases.iter().zip(values.as_chunks::<ROWS>().0).enumerate() {
        if WIDTH == 0 {
            let x = &x[*base as usize..][..ROWS];
            for lane in 0..ROWS {
                sums[lane] += values[lane].into() * x[lane];
            }
        } else {
            let offsets = &offsets[slot * ROWS * WIDTH..][..ROWS * WIDTH];
            for lane in 0..ROWS {
                sums[lane] +=
                    values[lane].into() * x[(*base as usize).wrapping_add(lane + offset::<WIDTH>(offsets, lane))];
            }
        }
    }
    sums
}

#[inline(always)]
fn rows<T: Copy + Into<f64>>(matrix: &Packed, values: &[T], first: usize, x: &[f64], y: &mut [f64]) {
    for (y, pair) in y.chunks_mut(ROWS).zip(matrix.slices[first / ROWS..].windows(2)) {
        let ([slot, byte, entry, width], [next_slot, _, next_entry, _]) = (pair[0], pair[1]);
        let (bases, offsets, values) = (
            &matrix.bases[slot as usize..next_slot as usize],
            &matrix.offsets[byte as usize..],
            &values[slot as usize * ROWS..],
        );
        let sums = match width {
            0 => slice::<T, 0>(bases, offsets, values, x),
            1 => slice::<T, 1>(bases, offsets, values, x),
            2 => slice::<T, 2>(bases, offsets, values, x),
            _ => slice::<T, 4>(bases, offsets, values, x),
        };
        match <&mut [f64; ROWS]>::try_from(&mut *y) {
            Ok(y) => *y = sums,
            Err(_) => y.copy_from_slice(&sums[..y.len()]),
        }
        for entry in entry as usize..next_entry as usize {
            let [row, column] = matrix.tail[entry];
            y[row as usize % ROWS] += matrix.tail_values[entry] * x[column as usize];
        }
    }
}

impl Space for Packed {
    type Vector = Vec<f64>;

    fn vector(&self, values: &[f64]) -> Result<Vec<f64>> {
        Ok(values.into())
    }

    fn values(&self, vector: Vec<f64>) -> Result<Vec<f64>> {
        Ok(vector)
    }

    fn multiply(&self, x: &Vec<f64>, y: &mut Vec<f64>) -> Result {
        y.par_chunks_mut(CHUNK).enumerate().for_each(|(chunk, y)| {
            vectorised(
                #[inline(always)]
                || match &self.values {
                    Values::Single(values) => rows(self, values, chunk * CHUNK, x, y),
                    Values::Double(values) => rows(self, values, chunk * CHUNK, x, y),
                },
            )
        });
        Ok(())
    }

    fn dot(&self, x: &Vec<f64>, y: &Vec<f64>) -> Result<f64> {
        let dot = |(x, y)| faer::ColRef::from_slice(x).transpose() * faer::ColRef::from_slice(y);
        Ok(x.par_chunks(CHUNK).zip(y.par_chunks(CHUNK)).map(dot).collect::<Vec<f64>>().into_iter().sum())
    }

    fn combine(&self, (a, x): (f64, &Vec<f64>), (b, y): (f64, &mut Vec<f64>)) -> Result {
        y.par_chunks_mut(CHUNK)
            .zip(x.par_chunks(CHUNK))
            .for_each(|(y, x)| y.iter_mut().zip(x).for_each(|(y, x)| *y = a * x + b * *y));
        Ok(())
    }
}
