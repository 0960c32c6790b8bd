//! Through cuBLAS and cuSOLVER, to which a matrix that is stored by rows is its own transpose. Transfers are not timed.
#![expect(unsafe_code)]

use std::ffi::c_void;
use std::ptr::null_mut;
use std::time::Instant;

use cudarc::cublas::sys::cublasOperation_t::CUBLAS_OP_N;
use cudarc::cublas::{result, sys};
use cudarc::cusolver::sys::cublasFillMode_t::CUBLAS_FILL_MODE_LOWER as LOWER;
use cudarc::cusolver::sys::cublasOperation_t::CUBLAS_OP_T;
use cudarc::cusolver::sys::{self as solver, cudaDataType};

use super::Method;
use crate::files::{Array, Real};
use crate::gpu::{Buffer, Card, Gpu};
use crate::{Result, require};

type Gemm<T> = unsafe fn(
    sys::cublasHandle_t,
    sys::cublasOperation_t,
    sys::cublasOperation_t,
    i32,
    i32,
    i32,
    *const T,
    *const T,
    i32,
    *const T,
    i32,
    *const T,
    *mut T,
    i32,
) -> Result<(), result::CublasError>;

pub trait Element: Real {
    const KIND: cudaDataType;
    const GEMM: Gemm<Self>;
}

impl Element for f32 {
    const KIND: cudaDataType = cudaDataType::CUDA_R_32F;
    const GEMM: Gemm<Self> = result::sgemm;
}

impl Element for f64 {
    const KIND: cudaDataType = cudaDataType::CUDA_R_64F;
    const GEMM: Gemm<Self> = result::dgemm;
}

pub fn multiply<T: Element, R>(
    card: &Card,
    a: &Array<T>,
    b: &Array<T>,
    c: &mut Array<T>,
    timing: impl FnOnce(&mut dyn FnMut() -> Result) -> Result<R>,
) -> Result<R> {
    let sizes = [b.columns(), a.rows(), a.columns()];
    require(sizes.iter().all(|size| *size <= i32::MAX as usize), || "cuBLAS takes no side of 2³¹ or more".into())?;
    let (blas, [m, n, k], [one, zero]) = (card.blas()?, sizes.map(|size| size as i32), [1.0, 0.0].map(T::nearest));
    let (left, right, product) =
        (Buffer::of(card, &b.values)?, Buffer::of(card, &a.values)?, Buffer::of(card, &c.values)?);
    let product_of = |m, n| {
        let (left, right, product) = (left.address as *const T, right.address as *const T, product.address as *mut T);
        // SAFETY: the buffers hold at least m × k, k × n and m × n elements.
        unsafe {
            T::GEMM(*blas.handle(), CUBLAS_OP_N, CUBLAS_OP_N, m, n, k, &one, left, m, right, k, &zero, product, m)
        }?;
        card.wait()
    };
    // The first call loads the library's code.
    product_of(1, 1)?;
    let timed = timing(&mut || product_of(m, n))?;
    product.get(&mut c.values).map(|()| timed)
}

/// Nothing if the factoring breaks down. With the median time.
pub fn solve<T: Element>(
    card: &Card,
    a: &Array<T>,
    sides: &[T],
    method: Method,
    repeat: u32,
) -> Result<(Option<Vec<T>>, f64)> {
    let (handle, n, count, kind) = (card.solver()?, a.rows() as i64, (sides.len() / a.rows()) as i64, T::KIND);
    let (factors, x) = (Buffer::<T>::new(card, a.values.len())?, Buffer::<T>::new(card, sides.len())?);
    let (pivots, status) = (Buffer::<i64>::new(card, a.rows())?, Buffer::<i32>::new(card, 1)?);
    let (cu, usual, [matrix, right]) =
        (handle.cu(), null_mut(), [factors.address, x.address].map(|address| address as *mut c_void));
    let (order, info, mut on_card, mut on_host) = (pivots.address as *mut i64, status.address as *mut i32, 0, 0);
    // SAFETY: the matrix has n × n elements. Null stands for the usual algorithm.
    unsafe {
        match method {
            Method::Lu => {
                solver::cusolverDnXgetrf_bufferSize(cu, usual, n, n, kind, matrix, n, kind, &mut on_card, &mut on_host)
            }
            Method::Cholesky => solver::cusolverDnXpotrf_bufferSize(
                cu,
                usual,
                LOWER,
                n,
                kind,
                matrix,
                n,
                kind,
                &mut on_card,
                &mut on_host,
            ),
        }
    }
    .result()?;
    let (card_space, mut host_space, mut times) =
        (Buffer::<u8>::new(card, on_card)?, vec![0_u64; on_host.div_ceil(8)], Vec::new());
    let (there, here) = (card_space.address as *mut c_void, host_space.as_mut_ptr().cast());
    for _ in 0..repeat {
        factors.set(&a.values).and(x.set(sides))?;
        let began = Instant::now();
        // SAFETY: the workspaces have the sizes that were asked for, and there is a pivot for each row.
        unsafe {
            match method {
                Method::Lu => solver::cusolverDnXgetrf(
                    cu, usual, n, n, kind, matrix, n, order, kind, there, on_card, here, on_host, info,
                ),
                Method::Cholesky => solver::cusolverDnXpotrf(
                    cu, usual, LOWER, n, kind, matrix, n, kind, there, on_card, here, on_host, info,
                ),
            }
        }
        .result()?;
        if status.to_vec()? != [0] {
            return Ok((None, 0.0));
        }
        // SAFETY: the right-hand sides have n × count elements.
        unsafe {
            match method {
                Method::Lu => solver::cusolverDnXgetrs(
                    cu,
                    usual,
                    CUBLAS_OP_T,
                    n,
                    count,
                    kind,
                    matrix,
                    n,
                    order,
                    kind,
                    right,
                    n,
                    info,
                ),
                Method::Cholesky => {
                    solver::cusolverDnXpotrs(cu, usual, LOWER, n, count, kind, matrix, n, kind, right, n, info)
                }
            }
        }
        .result()?;
        card.wait()?;
        times.push(began.elapsed());
    }
    times.sort_unstable();
    Ok((Some(x.to_vec()?), times[times.len() / 2].as_secs_f64()))
}
