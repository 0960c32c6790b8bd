//! Opens the card. The libraries are loaded at run time, so one binary works with or without a driver.
//!
//! cudarc is built for CUDA 13 because that build also looks for the libraries of CUDA 12, and resolves each function
//! on first use. Call only what both versions have.
#![expect(unsafe_code)]

use std::sync::Arc;

use cudarc::cublas::CudaBlas;
use cudarc::driver::{CudaContext, CudaStream};

use crate::Error;

pub struct Card {
    pub name: String,
    pub stream: Arc<CudaStream>,
    pub blas: CudaBlas,
}

fn has_driver() -> bool {
    // SAFETY: this loads NVIDIA's own library, as any CUDA program does.
    unsafe { cudarc::driver::sys::is_culib_present() }
}

pub fn has_card() -> bool {
    has_driver() && CudaContext::device_count().is_ok_and(|count| count > 0)
}

impl Card {
    /// The first visible card. cudarc panics on a missing library, so each is looked for first.
    pub fn open() -> Result<Self, Error> {
        if !has_driver() {
            return Err(Error::MissingLibrary("the NVIDIA driver (libcuda) is not installed"));
        }
        // SAFETY: as above.
        if !unsafe { cudarc::cublas::sys::is_culib_present() } {
            return Err(Error::MissingLibrary("cuBLAS 12 or 13 is not installed where the loader finds it (ldconfig)"));
        }
        let context = CudaContext::new(0)?;
        let stream = context.default_stream();
        Ok(Self { name: context.name()?, blas: CudaBlas::new(stream.clone())?, stream })
    }
}
