//! The product through cuBLAS. Transfers are not timed.

use cudarc::cublas::sys::cublasOperation_t::CUBLAS_OP_N;
use cudarc::cublas::{CudaBlas, Gemm, GemmConfig};
use cudarc::driver::DeviceRepr;

use super::{Element, Matrices, Options, repeat};
use crate::Error;
use crate::cuda::Card;

#[expect(unsafe_code)]
pub(super) fn multiply<T: Element + DeviceRepr>(
    options: &Options,
    matrices: &mut Matrices<T>,
) -> Result<(String, (u64, f64)), Error>
where
    CudaBlas: Gemm<T>,
{
    let Card { name, stream, blas } = Card::open()?;
    let (a, b) = (stream.clone_htod(&matrices.a)?, stream.clone_htod(&matrices.b)?);
    let mut c = stream.clone_htod(&matrices.c)?;
    let (n, transa, transb) = (options.size.cast_signed(), CUBLAS_OP_N, CUBLAS_OP_N);
    let shape = GemmConfig { transa, transb, m: n, n, k: n, alpha: T::ONE, lda: n, ldb: n, beta: T::default(), ldc: n };
    let timing = repeat(options, &name, || {
        // SAFETY: each of the three buffers holds n × n elements, which is what the shape describes.
        unsafe { blas.gemm(shape, &a, &b, &mut c) }?;
        Ok(stream.synchronize()?)
    })?;
    stream.memcpy_dtoh(&c, &mut matrices.c)?;
    stream.synchronize()?;
    Ok((name, timing))
}
