//! On the CPU. A thread keeps a few networks in its first cache for all of their steps.

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};
use rayon::prelude::*;

use super::Task;
use super::activation::{slope, value};
use crate::vectorised;

const LANES: usize = 16;
/// A step cannot begin before the last has ended, so a thread takes turns between networks whose weights have this many bytes.
const CACHED_BYTES: usize = 24 << 10;

/// On a line of the cache of its own.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Lanes([f32; LANES]);

/// The sums of `WIDE` vectors of neurons. Even and odd sources are added apart, so that an addition need not wait for the last.
#[inline(always)]
fn sums<const WIDE: usize>(weights: &[Lanes], sources: &[f32]) -> [Lanes; WIDE] {
    let mut sums = [[Lanes::default(); WIDE]; 2];
    let weights = weights.as_chunks::<WIDE>().0.as_chunks::<2>().0;
    for (weights, sources) in weights.iter().zip(sources.as_chunks::<2>().0) {
        for half in 0..2 {
            for part in 0..WIDE {
                for lane in 0..LANES {
                    sums[half][part].0[lane] =
                        weights[half][part].0[lane].mul_add(sources[half], sums[half][part].0[lane]);
                }
            }
        }
    }
    for part in 0..WIDE {
        for lane in 0..LANES {
            sums[0][part].0[lane] += sums[1][part].0[lane];
        }
    }
    sums[0]
}

#[inline(always)]
fn simulate_few<const WIDE: usize>(task: &Task, weights: &[f32], activations: &[u8], outputs: &mut [f32]) {
    let (neurons, count, sources) =
        (task.neurons, activations.len() / task.neurons, task.sources().next_multiple_of(2));
    let tiles = neurons.div_ceil(WIDE * LANES);
    let padded = tiles * WIDE * LANES;
    // By network, tile of neurons, and source.
    let (mut tiled, mut codes) = (vec![Lanes::default(); count * tiles * sources * WIDE], vec![0; count * padded]);
    for (row, own) in weights.chunks(task.sources()).enumerate() {
        let place = row / neurons * padded + row % neurons;
        codes[place] = activations[row].into();
        let first = place / (WIDE * LANES) * sources * WIDE + place / LANES % WIDE;
        own.iter()
            .zip(tiled[first..].iter_mut().step_by(WIDE))
            .for_each(|(weight, lanes)| lanes.0[place % LANES] = *weight);
    }
    let (mut states, mut next) = (vec![0.0; count * sources], vec![0.0; count * padded]);
    for (step, inputs) in task.inputs.values.chunks(task.width).enumerate() {
        if step % task.steps == 0 {
            next.fill(0.0);
        }
        for (state, last) in states.chunks_exact_mut(sources).zip(next.chunks_exact(padded)) {
            state[..neurons].copy_from_slice(&last[..neurons]);
            state[neurons..][..inputs.len()].copy_from_slice(inputs);
            state[neurons + inputs.len()] = 1.0;
        }
        for ((weights, state), next) in tiled
            .chunks_exact(tiles * sources * WIDE)
            .zip(states.chunks_exact(sources))
            .zip(next.chunks_exact_mut(padded))
        {
            for (weights, next) in
                weights.chunks_exact(sources * WIDE).zip(next.as_chunks_mut::<LANES>().0.as_chunks_mut::<WIDE>().0)
            {
                *next = sums::<WIDE>(weights, state).map(|lanes| lanes.0);
            }
        }
        for (sums, codes) in next.as_chunks_mut::<LANES>().0.iter_mut().zip(codes.as_chunks::<LANES>().0) {
            for lane in 0..LANES {
                sums[lane] = value(codes[lane], sums[lane]);
            }
        }
        for (outputs, next) in outputs.chunks_exact_mut(task.outputs_each()).zip(next.chunks_exact(padded)) {
            outputs[step * task.outputs..][..task.outputs].copy_from_slice(&next[..task.outputs]);
        }
    }
}

pub fn simulate(task: &Task, weights: &[f32], activations: &[u8], outputs: &mut [f32]) {
    let share = (activations.len() / task.neurons).div_ceil(rayon::current_num_threads());
    let few = (CACHED_BYTES / (4 * task.neurons.next_multiple_of(LANES) * task.sources())).clamp(1, share.min(8));
    let networks = weights.par_chunks(few * task.weights_each()).zip(activations.par_chunks(few * task.neurons));
    networks.zip(outputs.par_chunks_mut(few * task.outputs_each())).for_each(|((weights, activations), outputs)| {
        vectorised(
            #[inline(always)]
            || match task.neurons.div_ceil(LANES) % 2 {
                0 => simulate_few::<2>(task, weights, activations, outputs),
                _ => simulate_few::<1>(task, weights, activations, outputs),
            },
        )
    });
}

/// Williams and Zipser's rule. The derivative of neuron k by the weight from j to i is, at each step,
/// f′ₖ · (Σₗ wₖₗ · that of neuron l before + δₖᵢ · source j). For all weights at once, that sum is a matrix product.
#[inline(always)]
fn learn_one(task: &Task, weights: &mut [f32], activations: &[u8], factor: f32, online: bool) {
    let (neurons, sources, all) = (task.neurons, task.sources(), task.weights_each());
    let (mut before, mut now) = (vec![0.0; neurons * all], vec![0.0; neurons * all]);
    let (mut state, mut values, mut slopes) = (vec![1.0; sources], vec![0.0; neurons], vec![0.0; neurons]);
    let (mut scaled, mut gradient) = (vec![0.0; neurons * neurons], vec![0.0; all]);
    for (step, (inputs, targets)) in
        task.inputs.values.chunks(task.width).zip(task.targets.chunks(task.outputs)).enumerate()
    {
        if step % task.steps == 0 {
            values.fill(0.0);
            before.fill(0.0);
        }
        state[..neurons].copy_from_slice(&values);
        state[neurons..sources - 1].copy_from_slice(inputs);
        for (neuron, own) in weights.chunks_exact(sources).enumerate() {
            let (code, sum) =
                (activations[neuron].into(), own.iter().zip(&state).map(|(weight, source)| weight * source).sum());
            values[neuron] = value(code, sum);
            slopes[neuron] = slope(code, sum, values[neuron]);
            scaled[neuron * neurons..][..neurons]
                .iter_mut()
                .zip(own)
                .for_each(|(scaled, weight)| *scaled = slopes[neuron] * weight);
        }
        let (left, right) = (
            MatRef::from_column_major_slice(&before, all, neurons),
            MatRef::from_column_major_slice(&scaled, neurons, neurons),
        );
        matmul(MatMut::from_column_major_slice_mut(&mut now, all, neurons), Accum::Replace, left, right, 1.0, Par::Seq);
        for (neuron, slope) in slopes.iter().enumerate() {
            now[neuron * (all + sources)..]
                .iter_mut()
                .zip(&state)
                .for_each(|(derivative, source)| *derivative += slope * source);
        }
        for ((derivatives, found), wanted) in now.chunks_exact(all).zip(&values).zip(targets) {
            let (changed, scale) = (if online { &mut *weights } else { &mut gradient }, factor * (wanted - found));
            for (sum, derivative) in changed.iter_mut().zip(derivatives) {
                *sum += scale * derivative;
            }
        }
        std::mem::swap(&mut before, &mut now);
    }
    weights.iter_mut().zip(gradient).for_each(|(weight, change)| *weight += change);
}

pub fn learn(task: &Task, weights: &mut [f32], activations: &[u8], factor: f32, online: bool) {
    weights.par_chunks_mut(task.weights_each()).zip(activations.par_chunks(task.neurons)).for_each(
        |(weights, activations)| {
            vectorised(
                #[inline(always)]
                || learn_one(task, weights, activations, factor, online),
            )
        },
    );
}
