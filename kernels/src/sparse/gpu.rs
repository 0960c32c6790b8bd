//! Launches `sparse.cu`.

use super::Space;
use super::packed::{Packed, Values};
use crate::Result;
use crate::gpu::{Buffer, Gpu, Shape};

const MOST_PARTS: usize = 1024;

pub struct OnGpu<'a> {
    gpu: &'a dyn Gpu,
    matrix: Vec<Buffer<'a, u8>>,
    rows: usize,
    is_single: bool,
    parts: Buffer<'a, f64>,
}

impl<'a> OnGpu<'a> {
    pub fn new(gpu: &'a dyn Gpu, matrix: &Packed) -> Result<Self> {
        use bytemuck::cast_slice as bytes;
        let Packed { slices, bases, offsets, tail, tail_values, rows, .. } = matrix;
        let arrays = [bytes(slices), bytes(bases), offsets, matrix.value_bytes(), bytes(tail), bytes(tail_values)];
        let (is_single, parts) = (
            matches!(matrix.values, Values::Single(_)),
            Buffer::new(gpu, Shape::threads(*rows).blocks.min(MOST_PARTS))?,
        );
        Ok(Self {
            gpu,
            matrix: arrays.into_iter().map(|array| Buffer::of(gpu, array)).collect::<Result<_>>()?,
            rows: *rows,
            is_single,
            parts,
        })
    }
}

impl<'a> Space for OnGpu<'a> {
    type Vector = Buffer<'a, f64>;

    fn vector(&self, values: &[f64]) -> Result<Self::Vector> {
        Buffer::of(self.gpu, values)
    }

    fn values(&self, vector: Self::Vector) -> Result<Vec<f64>> {
        vector.to_vec()
    }

    fn multiply(&self, x: &Self::Vector, y: &mut Self::Vector) -> Result {
        let arguments = self.matrix.iter().map(|array| array.address).chain([
            x.address,
            y.address,
            self.rows as u64,
            self.is_single.into(),
        ]);
        self.gpu.launch("sparse_multiply", Shape::threads(self.rows), &mut Vec::from_iter(arguments))
    }

    fn dot(&self, x: &Self::Vector, y: &Self::Vector) -> Result<f64> {
        let shape = Shape::blocks(Shape::threads(self.rows).blocks.min(MOST_PARTS));
        self.gpu.launch("vector_dot", shape, &mut [x.address, y.address, self.parts.address, self.rows as u64])?;
        Ok(self.parts.to_vec()?.into_iter().sum())
    }

    fn combine(&self, (a, x): (f64, &Self::Vector), (b, y): (f64, &mut Self::Vector)) -> Result {
        self.gpu.launch(
            "vector_combine",
            Shape::threads(self.rows),
            &mut [a.to_bits(), x.address, b.to_bits(), y.address, self.rows as u64],
        )
    }

    fn wait(&self) -> Result {
        self.gpu.wait()
    }
}
