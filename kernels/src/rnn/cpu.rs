//! On the CPU. A thread keeps a few networks in its first cache for all of their steps.

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};
use rayon::prelude::*;

use super::Task;
use super::activation::{self, LANES, Terms, slope};
use crate::vectorised;

/// A step cannot begin before the last has ended, so a thread takes turns between networks whose weights have this many bytes.
const CACHED_BYTES: usize = 24 << 10;

/// On a line of the cache of its own.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Lanes([f32; LANES]);

/// The weights from two sources to `WIDE` vectors of neurons. Their sums are kept apart, so that an addition need not wait for the last.
type Pair<const WIDE: usize> = [[Lanes; WIDE]; 2];

#[inline(always)]
fn add<const WIDE: usize>(mut sums: Pair<WIDE>, weights: &[Pair<WIDE>], sources: &[f32]) -> Pair<WIDE> {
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
    sums
}

#[inline(always)]
fn simulate_few<const WIDE: usize>(task: &Task, weights: &[f32], activations: &[u8], outputs: &mut [f32]) {
    let (neurons, count) = (task.neurons, activations.len() / task.neurons);
    let (padded, own, mut shared) =
        (neurons.next_multiple_of(WIDE * LANES), neurons.div_ceil(2), vec![1.0; (task.width + 1).next_multiple_of(2)]);
    let (tiles, pairs) = (padded / (WIDE * LANES), own + shared.len() / 2);
    // By network, tile of neurons, and source.
    let (mut tiled, mut codes) = (vec![[[Lanes::default(); WIDE]; 2]; count * tiles * pairs], vec![0; count * padded]);
    for (row, weights) in weights.chunks(task.sources()).enumerate() {
        let place = row / neurons * padded + row % neurons;
        codes[place] = activations[row];
        for (source, weight) in (0..neurons).chain(2 * own..).zip(weights) {
            tiled[place / (WIDE * LANES) * pairs + source / 2][source % 2][place / LANES % WIDE].0[place % LANES] =
                *weight;
        }
    }
    let terms = Vec::from_iter(codes.as_chunks::<LANES>().0.iter().copied().map(Terms::of));
    let (mut states, mut sums) = (vec![0.0; count * padded], vec![[0.0; LANES]; terms.len()]);
    for (step, inputs) in task.inputs.values.chunks(task.width).enumerate() {
        if step % task.steps == 0 {
            states.fill(0.0);
        }
        shared[..inputs.len()].copy_from_slice(inputs);
        let (mut rest, mut places) = (&tiled[..], sums.as_chunks_mut::<WIDE>().0.iter_mut());
        for network in 0..count {
            for sums in places.by_ref().take(tiles) {
                let (weights, state);
                ((weights, rest), state) = (rest.split_at(pairs), &states[network * padded..]);
                let [even, odd] =
                    add(add([[Lanes::default(); WIDE]; 2], &weights[own..], &shared), &weights[..own], state);
                *sums = std::array::from_fn(|part| std::array::from_fn(|lane| even[part].0[lane] + odd[part].0[lane]));
            }
        }
        activation::values(&terms, &sums, states.as_chunks_mut().0);
        for output in 0..task.outputs {
            for network in 0..count {
                outputs[network * task.outputs_each() + step * task.outputs + output] =
                    states[network * padded + output];
            }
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
    let terms = Vec::from_iter(activations.iter().map(|code| Terms::of([*code])));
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
                (activations[neuron], own.iter().zip(&state).map(|(weight, source)| weight * source).sum());
            values[neuron] = terms[neuron].value(sum);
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
