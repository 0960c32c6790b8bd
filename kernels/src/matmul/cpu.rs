//! The product through faer.

use faer::linalg::matmul::matmul;
use faer::traits::ComplexField;
use faer::{Accum, MatMut, MatRef, Par};

use super::{Element, Matrices, Options, repeat};
use crate::Error;

pub(super) fn multiply<T: Element + ComplexField>(
    options: &Options,
    Matrices { size, a, b, c }: &mut Matrices<T>,
) -> Result<(String, (u64, f64)), Error> {
    let threads = options.resources.threads();
    let parallel = if threads == 1 { Par::Seq } else { Par::rayon(threads) };
    let device = format!("the CPU ({threads} thread{}, no GPU)", if threads == 1 { "" } else { "s" });
    let [a, b] = [a, b].map(|values| MatRef::from_column_major_slice(values, *size, *size));
    let timing = repeat(options, &device, || {
        matmul(MatMut::from_column_major_slice_mut(c, *size, *size), Accum::Replace, a, b, T::ONE, parallel);
        Ok(())
    })?;
    Ok((device, timing))
}
