//! What our own kernels need of a GPU. Tests put the host behind it, so the code that launches them runs there too.

mod card;
#[cfg(test)]
pub mod shim;

use std::marker::PhantomData;

use bytemuck::Pod;
pub use card::{Card, has_card};

use crate::Result;

/// Every parameter of every kernel has eight bytes: a pointer, a `long long` or a `double`.
const SOURCE: &str = concat!(
    include_str!("common.cu"),
    include_str!("../rnn/rnn.cu"),
    include_str!("../sparse/sparse.cu"),
    include_str!("../exact/exact.cu")
);

#[derive(Clone, Copy)]
pub struct Shape {
    pub blocks: usize,
    pub threads: usize,
    pub shared_bytes: usize,
}

impl Shape {
    /// What `sum_of_block` takes.
    pub const THREADS: usize = 256;

    pub fn blocks(blocks: usize) -> Self {
        Self { blocks, threads: Self::THREADS, shared_bytes: 8 * Self::THREADS }
    }

    /// At least a thread for each.
    pub fn threads(count: usize) -> Self {
        Self::blocks(count.div_ceil(Self::THREADS))
    }
}

/// Work is done in order, and a read waits for what came before.
pub trait Gpu {
    fn allocate(&self, bytes: usize) -> Result<u64>;
    fn free(&self, address: u64);
    fn write(&self, address: u64, bytes: &[u8]) -> Result;
    fn read(&self, address: u64, bytes: &mut [u8]) -> Result;
    fn launch(&self, kernel: &'static str, shape: Shape, arguments: &mut [u64]) -> Result;
    fn wait(&self) -> Result;
}

pub struct Buffer<'a, T> {
    gpu: &'a dyn Gpu,
    pub address: u64,
    length: usize,
    of: PhantomData<T>,
}

impl<'a, T: Pod> Buffer<'a, T> {
    /// What it holds is undefined.
    pub fn new(gpu: &'a dyn Gpu, length: usize) -> Result<Self> {
        Ok(Self { gpu, address: gpu.allocate((length * size_of::<T>()).max(8))?, length, of: PhantomData })
    }

    pub fn of(gpu: &'a dyn Gpu, values: &[T]) -> Result<Self> {
        let this = Self::new(gpu, values.len())?;
        this.set(values).map(|()| this)
    }

    /// Its first so many.
    pub fn set(&self, values: &[T]) -> Result {
        assert!(values.len() <= self.length);
        if values.is_empty() { Ok(()) } else { self.gpu.write(self.address, bytemuck::cast_slice(values)) }
    }

    pub fn get(&self, values: &mut [T]) -> Result {
        assert!(values.len() <= self.length);
        self.gpu.read(self.address, bytemuck::cast_slice_mut(values))
    }

    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); self.length];
        self.get(&mut values).map(|()| values)
    }
}

impl<T> Drop for Buffer<'_, T> {
    fn drop(&mut self) {
        self.gpu.free(self.address);
    }
}
