//! Through faer. A matrix that is stored by rows is, to a library that goes by columns, its own transpose.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt;
use faer::linalg::lu::partial_pivoting as lu;
use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};
use rayon::prelude::*;

use super::{Element, Method};
use crate::files::Array;

/// A thread that has a band of a product to itself, at least this wide, is a twentieth faster than one that shares it all.
const LEAST_BAND: usize = 512;

fn threads() -> Par {
    if rayon::current_num_threads() == 1 { Par::Seq } else { Par::rayon(0) }
}

fn transpose<T: Element>(array: &Array<T>) -> MatRef<'_, T> {
    MatRef::from_column_major_slice(&array.values, array.columns(), array.rows())
}

pub fn multiply<T: Element>(a: &Array<T>, b: &Array<T>, c: &mut Array<T>) {
    let c = MatMut::from_column_major_slice_mut(&mut c.values, b.columns(), a.rows());
    let (left, right, band) = (transpose(b), transpose(a), b.columns().div_ceil(rayon::current_num_threads()));
    if band < LEAST_BAND {
        return matmul(c, Accum::Replace, left, right, T::nearest(1.0), threads());
    }
    c.par_row_chunks_mut(band)
        .zip(left.par_row_chunks(band))
        .for_each(|(c, left)| matmul(c, Accum::Replace, left, right, T::nearest(1.0), Par::Seq));
}

/// Nothing if Cholesky's method breaks down.
pub fn solve<T: Element>(a: &Array<T>, mut sides: Vec<T>, method: Method) -> Option<Vec<T>> {
    let (size, count, par) = (a.rows(), sides.len() / a.rows(), threads());
    // faer pads the columns, without which a size such as 2,048 has them all compete for the same lines of the cache.
    let (mut factors, x) = (transpose(a).to_owned(), MatMut::from_column_major_slice_mut(&mut sides, size, count));
    let scratch = lu::factor::lu_in_place_scratch::<usize, T>(size, size, par, Default::default())
        .or(lu::solve::solve_transpose_in_place_scratch::<usize, T>(size, count, par))
        .or(llt::factor::cholesky_in_place_scratch::<T>(size, par, Default::default()));
    let mut memory = MemBuffer::new(scratch);
    let stack = MemStack::new(&mut memory);
    if method == Method::Cholesky {
        llt::factor::cholesky_in_place(factors.as_mut(), Default::default(), par, stack, Default::default()).ok()?;
        llt::solve::solve_in_place(factors.as_ref(), x, par, stack);
    } else {
        let (mut forward, mut back) = (vec![0_usize; size], vec![0; size]);
        let (_, order) =
            lu::factor::lu_in_place(factors.as_mut(), &mut forward, &mut back, par, stack, Default::default());
        lu::solve::solve_transpose_in_place(factors.as_ref(), factors.as_ref(), order, x, par, stack);
    }
    Some(sides)
}
