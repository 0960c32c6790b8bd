//! Launches `rnn.cu`.

use super::Task;
use crate::Result;
use crate::gpu::{Buffer, Gpu, Shape};

/// What every card gives a block.
const SHARED_BYTES: usize = 48 << 10;

fn sizes(task: &Task) -> [u64; 5] {
    [task.neurons, task.width, task.sequences * task.steps, task.steps, task.outputs].map(|size| size as u64)
}

pub fn simulate(gpu: &dyn Gpu, task: &Task, weights: &[f32], activations: &[u8], outputs: &mut [f32]) -> Result {
    let (weights, codes, inputs) =
        (Buffer::of(gpu, weights)?, Buffer::of(gpu, activations)?, Buffer::of(gpu, &task.inputs.values)?);
    let (results, with_weights) = (Buffer::new(gpu, outputs.len())?, 4 * (2 * task.neurons + task.weights_each()));
    let cached = with_weights <= SHARED_BYTES;
    let shape = Shape {
        blocks: activations.len() / task.neurons,
        threads: task.neurons.next_multiple_of(32).min(Shape::THREADS),
        shared_bytes: if cached { with_weights } else { 8 * task.neurons },
    };
    let buffers = [weights.address, codes.address, inputs.address, results.address];
    gpu.launch("rnn_simulate", shape, &mut [&buffers[..], &sizes(task), &[cached.into()]].concat())?;
    results.get(outputs)
}

pub fn learn(gpu: &dyn Gpu, task: &Task, weights: &mut [f32], activations: &[u8], factor: f32, online: bool) -> Result {
    let (changed, codes, space) = (
        Buffer::of(gpu, weights)?,
        Buffer::of(gpu, activations)?,
        Buffer::<f32>::new(gpu, (2 * task.neurons + 1) * weights.len())?,
    );
    let (inputs, targets) = (Buffer::of(gpu, &task.inputs.values)?, Buffer::of(gpu, &task.targets)?);
    let shape = Shape { shared_bytes: 12 * task.neurons, ..Shape::blocks(activations.len() / task.neurons) };
    let buffers = [changed.address, codes.address, inputs.address, targets.address, space.address];
    gpu.launch(
        "rnn_learn",
        shape,
        &mut [&buffers[..], &sizes(task), &[f64::from(factor).to_bits(), online.into()]].concat(),
    )?;
    changed.get(weights)
}
