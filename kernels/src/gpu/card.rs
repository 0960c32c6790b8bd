//! Opens the card. The libraries are loaded at run time, so one binary works with or without a driver.
//!
//! cudarc is built for CUDA 13 because that build also looks for the libraries of CUDA 12, and resolves each function
//! on first use. Call only what both versions have. It panics on a missing library, so each is looked for first.
#![expect(unsafe_code)]

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::sync::Arc;

use cudarc::cublas::CudaBlas;
use cudarc::cusolver::DnHandle;
use cudarc::driver::{CudaContext, CudaStream, result, sys};
use cudarc::nvrtc;

use super::{Gpu, SOURCE, Shape};
use crate::{Error, Result};

pub struct Card {
    pub name: String,
    pub stream: Arc<CudaStream>,
    module: OnceCell<sys::CUmodule>,
    functions: RefCell<HashMap<&'static str, sys::CUfunction>>,
}

fn present(is_present: unsafe fn() -> bool, otherwise: &'static str) -> Result {
    // SAFETY: this loads NVIDIA's own library, as any CUDA program does.
    if unsafe { is_present() } { Ok(()) } else { Err(Error::MissingLibrary(otherwise)) }
}

fn driver() -> Result {
    present(sys::is_culib_present, "the NVIDIA driver (libcuda) is not installed")
}

pub fn has_card() -> bool {
    driver().is_ok() && CudaContext::device_count().is_ok_and(|count| count > 0)
}

/// To machine code, for an architecture such as 80. A driver that is older than NVRTC could not take its PTX.
pub(super) fn compile(architecture: i32) -> Result<Vec<u8>> {
    present(nvrtc::sys::is_culib_present, "NVRTC 12 or 13 is not installed where the loader finds it (ldconfig)")?;
    let failed = |cause: nvrtc::result::NvrtcError| Error::Compiler(cause.to_string());
    let source = CString::new(SOURCE).unwrap_or_default();
    let program = nvrtc::result::create_program(&source, None).map_err(failed)?;
    // SAFETY: the program and its source live to the end, and the buffer has the size that NVRTC gave.
    unsafe {
        let code = match nvrtc::result::compile_program(program, &[format!("--gpu-architecture=sm_{architecture}")]) {
            Ok(()) => {
                let mut size = 0;
                nvrtc::sys::nvrtcGetCUBINSize(program, &mut size).result().map_err(failed)?;
                let mut code = vec![0_u8; size];
                nvrtc::sys::nvrtcGetCUBIN(program, code.as_mut_ptr().cast()).result().map(|()| code).map_err(failed)
            }
            Err(cause) => {
                let log = nvrtc::result::get_program_log(program).map_err(failed)?;
                Err(Error::Compiler(format!("{cause}: {}", CStr::from_ptr(log.as_ptr()).to_string_lossy())))
            }
        };
        nvrtc::result::destroy_program(program).map_err(failed).and(code)
    }
}

impl Card {
    /// The first visible card. It is for the thread that opened it.
    pub fn open() -> Result<Self> {
        driver()?;
        let context = CudaContext::new(0)?;
        Ok(Self {
            name: context.name()?,
            stream: context.default_stream(),
            module: OnceCell::new(),
            functions: RefCell::default(),
        })
    }

    pub fn blas(&self) -> Result<CudaBlas> {
        present(
            cudarc::cublas::sys::is_culib_present,
            "cuBLAS 12 or 13 is not installed where the loader finds it (ldconfig)",
        )?;
        Ok(CudaBlas::new(self.stream.clone())?)
    }

    pub fn solver(&self) -> Result<DnHandle> {
        present(
            cudarc::cusolver::sys::is_culib_present,
            "cuSOLVER is not installed where the loader finds it (ldconfig)",
        )?;
        Ok(DnHandle::new(self.stream.clone())?)
    }

    /// As NVML names it.
    pub fn uuid(&self) -> Result<String> {
        let digits = String::from_iter(self.stream.context().uuid()?.bytes.map(|byte| format!("{:02x}", byte as u8)));
        Ok(format!("GPU-{}-{}-{}-{}-{}", &digits[..8], &digits[8..12], &digits[12..16], &digits[16..20], &digits[20..]))
    }

    /// Compiles our kernels, so that no timing has that in it.
    pub fn prepare(&self) -> Result<sys::CUmodule> {
        if let Some(module) = self.module.get() {
            return Ok(*module);
        }
        let (major, minor) = self.stream.context().compute_capability()?;
        let code = compile(10 * major + minor)?;
        // SAFETY: this is the image that NVRTC has made, and the context is this thread's.
        let module = unsafe { result::module::load_data(code.as_ptr().cast()) }?;
        Ok(*self.module.get_or_init(|| module))
    }
}

impl Gpu for Card {
    fn allocate(&self, bytes: usize) -> Result<u64> {
        // SAFETY: the memory is written before it is read.
        unsafe { result::malloc_sync(bytes) }.map_err(|cause| match (cause.0, result::mem_get_info()) {
            (sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY, Ok((free, _))) => Error::OutOfMemory {
                needed: bytes as u64,
                available: free as u64,
                whose: "GPU memory more",
                advice: "",
            },
            _ => cause.into(),
        })
    }

    fn free(&self, address: u64) {
        // SAFETY: only the buffer that owns it frees it, once.
        let _ = unsafe { result::free_sync(address) };
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result {
        // SAFETY: its buffer has checked the length.
        Ok(unsafe { result::memcpy_htod_sync(address, bytes) }?)
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> Result {
        // SAFETY: as above.
        Ok(unsafe { result::memcpy_dtoh_sync(bytes, address) }?)
    }

    fn launch(
        &self,
        kernel: &'static str,
        Shape { blocks, threads, shared_bytes }: Shape,
        arguments: &mut [u64],
    ) -> Result {
        let function = match self.functions.borrow_mut().entry(kernel) {
            std::collections::hash_map::Entry::Occupied(known) => *known.get(),
            // SAFETY: the module stays loaded.
            new => *new.or_insert(unsafe {
                result::module::get_function(self.prepare()?, CString::new(kernel).unwrap_or_default())
            }?),
        };
        let mut pointers = Vec::from_iter(arguments.iter_mut().map(|argument| std::ptr::from_mut(argument).cast()));
        let (grid, block) = ((blocks as u32, 1, 1), (threads as u32, 1, 1));
        // SAFETY: the tests' shim holds every launch against its kernel's number of parameters, each of which has eight bytes.
        Ok(unsafe {
            result::launch_kernel(function, grid, block, shared_bytes as u32, self.stream.cu_stream(), &mut pointers)
        }?)
    }

    fn wait(&self) -> Result {
        Ok(self.stream.synchronize()?)
    }
}
