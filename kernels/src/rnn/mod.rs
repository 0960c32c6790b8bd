//! Populations of fully connected recurrent networks. At each step a neuron applies its own function to a weighted sum of
//! all neurons' last values, the step's inputs and 1. A sequence starts from zeros, and the first neurons are the outputs.

mod activation;
mod checkpoint;
mod cpu;
mod gpu;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Instant;

use checkpoint::Checkpoint;
use rayon::prelude::*;

use crate::files::{self, Array, about, shown};
use crate::gpu::Gpu;
use crate::report::{Progress, Report, timed};
use crate::{Machine, Rate, Result, Work, counted, memory, require};

/// A GPU keeps two of a network's states in a block's shared memory.
const MAX_NEURONS: usize = 2048;
/// About so many operations are done between two looks at the clock, on a CPU's thread and on a GPU.
const BATCH: [f64; 2] = [2e9, 2e11];
/// However small a network is, a step of it takes as long as so many operations, when it runs and when it learns.
const LEAST_STEP: [f64; 2] = [5e2, 1e4];

#[derive(Debug, clap::Args)]
pub struct Files {
    /// Networks × neurons × (neurons + inputs + 1): what each neuron takes from the neurons, the inputs and a bias
    weights: PathBuf,
    /// Networks × neurons: 0 linear, 1 sigmoid, 2 tanh, 3 ReLU, 4 Gaussian, 5 softsign
    activations: PathBuf,
    /// Steps × inputs, or sequences × steps × inputs
    inputs: PathBuf,
    /// Like the inputs: what the first neurons should give
    #[arg(long)]
    targets: Option<PathBuf>,
    /// Where to write each network's mean squared error
    #[arg(long, requires = "targets", value_parser = files::named_as(&["npy", "mtx"]))]
    errors: Option<PathBuf>,
}

#[derive(Debug, clap::Args)]
pub struct Simulation {
    #[command(flatten)]
    population: Files,
    /// How many neurons are outputs, where there are no targets
    #[arg(long, default_value_t = 1, conflicts_with = "targets")]
    outputs: usize,
    /// Where to write the outputs, for each network
    #[arg(long, default_value = "outputs.npy", value_parser = files::named_as(&["npy"]))]
    out: PathBuf,
}

#[derive(Debug, clap::Args)]
pub struct Training {
    #[command(flatten)]
    population: Files,
    /// Passes over all sequences
    #[arg(long, default_value_t = 100)]
    epochs: u32,
    #[command(flatten)]
    rule: Rule,
    /// Written on USR1, on TERM and every ten minutes, and read if it is there
    #[arg(long)]
    checkpoint: Option<PathBuf>,
    /// Where to write the new weights
    #[arg(long, default_value = "trained.npy", value_parser = files::named_as(&["npy"]))]
    out: PathBuf,
}

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Rule {
    /// Times the gradient of the mean squared error
    #[arg(long, default_value_t = 0.1)]
    pub rate: f32,
    /// Change the weights after every step, by that step's error, and not after every epoch
    #[arg(long)]
    pub online: bool,
}

/// All but the weights.
pub struct Task {
    pub networks: usize,
    neurons: usize,
    width: usize,
    sequences: usize,
    steps: usize,
    outputs: usize,
    activations: Vec<u8>,
    inputs: Array<f32>,
    /// Empty if there are none.
    targets: Vec<f32>,
}

impl Task {
    /// What a neuron has a weight for.
    fn sources(&self) -> usize {
        self.neurons + self.width + 1
    }

    fn described(&self) -> String {
        format!("{} of {}", counted(self.networks, "network"), counted(self.neurons, "neuron"))
    }

    fn weights_each(&self) -> usize {
        self.neurons * self.sources()
    }

    fn outputs_each(&self) -> usize {
        self.sequences * self.steps * self.outputs
    }

    pub fn network_steps(&self) -> f64 {
        self.networks as f64 * (self.sequences * self.steps) as f64
    }

    /// Of one pass of all networks.
    pub fn operations(&self, learning: bool) -> f64 {
        2.0 * self.network_steps()
            * self.weights_each() as f64
            * if learning { (self.neurons * self.neurons) as f64 } else { 1.0 }
    }

    /// The networks, in runs that each take a moment.
    fn batches(&self, on_gpu: bool, learning: bool) -> Vec<Range<usize>> {
        let each = self.operations(learning) / self.networks as f64;
        let size = match on_gpu {
            true => ((BATCH[1] / each) as usize).max(256).min(if learning {
                (1 << 27) / (self.neurons * self.weights_each())
            } else {
                usize::MAX
            }),
            false => ((BATCH[0] / each) as usize).max(1) * rayon::current_num_threads(),
        };
        let size = size.clamp(1, self.networks);
        (0..self.networks).step_by(size).map(|first| first..self.networks.min(first + size)).collect()
    }

    /// With its weights. A sequence has `steps`.
    pub fn random(
        networks: usize,
        [neurons, width, outputs]: [usize; 3],
        [sequences, steps]: [usize; 2],
        seed: u64,
    ) -> Result<(Self, Vec<f32>)> {
        let (mut random, scale) = (fastrand::Rng::with_seed(seed), (neurons as f32).sqrt().recip());
        let weights = Array::<f32>::random(&[networks, neurons, neurons + width + 1], random.u64(..))?.values;
        let activations = (0..networks * neurons).map(|_| random.u8(..activation::COUNT)).collect();
        let (inputs, targets) = (
            Array::random(&[sequences, steps, width], random.u64(..))?,
            Array::random(&[sequences, steps, outputs], random.u64(..))?.values,
        );
        Ok((
            Self { networks, neurons, width, sequences, steps, outputs, activations, inputs, targets },
            weights.into_iter().map(|weight| weight * scale).collect(),
        ))
    }

    pub fn simulate(&self, gpu: Option<&dyn Gpu>, weights: &[f32]) -> Result<Vec<f32>> {
        let (mut outputs, mut progress) =
            (Array::zeros(&[self.networks, self.outputs_each()])?.values, Progress::new());
        for networks in self.batches(gpu.is_some(), false) {
            progress.say(|| format!("{} of {} networks", networks.start, self.networks));
            let [weights_at, activations_at, outputs_at] = [self.weights_each(), self.neurons, self.outputs_each()]
                .map(|each| networks.start * each..networks.end * each);
            let (weights, activations, outputs) =
                (&weights[weights_at], &self.activations[activations_at], &mut outputs[outputs_at]);
            match gpu {
                Some(gpu) => gpu::simulate(gpu, self, weights, activations, outputs)?,
                None => cpu::simulate(self, weights, activations, outputs),
            }
        }
        Ok(outputs)
    }

    /// One epoch of these networks.
    pub fn learn(&self, gpu: Option<&dyn Gpu>, weights: &mut [f32], networks: Range<usize>, rule: Rule) -> Result {
        let [weights_at, activations_at] =
            [self.weights_each(), self.neurons].map(|each| networks.start * each..networks.end * each);
        let (weights, activations) = (&mut weights[weights_at], &self.activations[activations_at]);
        // The error's derivative has a 2, and the mean a count.
        let factor = 2.0 * rule.rate / if rule.online { self.outputs } else { self.outputs_each() } as f32;
        match gpu {
            Some(gpu) => gpu::learn(gpu, self, weights, activations, factor, rule.online)?,
            None => cpu::learn(self, weights, activations, factor, rule.online),
        }
        Ok(())
    }

    /// That of a network that has overflowed is infinite.
    fn errors(&self, outputs: &[f32]) -> Vec<f32> {
        let squares = |outputs: &[f32]| {
            outputs.iter().zip(&self.targets).map(|(found, wanted)| f64::from(found - wanted).powi(2)).sum::<f64>()
        };
        let mean = |outputs| (squares(outputs) / self.targets.len() as f64) as f32;
        outputs
            .par_chunks(self.outputs_each())
            .map(|outputs| Some(mean(outputs)).filter(|error| !error.is_nan()).unwrap_or(f32::INFINITY))
            .collect()
    }
}

/// With its sequences, steps and width.
fn sequences(path: &Path) -> Result<(Array<f32>, [usize; 3])> {
    let array = Array::<f32>::read(path)?;
    let sizes = match array.shape[..] {
        [steps] => [1, steps, 1],
        [steps, width] => [1, steps, width],
        [sequences, steps, width] => [sequences, steps, width],
        _ => {
            return Err(about(path)(format!(
                "it is {}, and must be steps × values, or sequences × steps × values",
                shown(&array.shape)
            )));
        }
    };
    Ok((array, sizes))
}

impl Files {
    fn read(&self, outputs: usize) -> Result<(Task, Array<f32>)> {
        let (weights, codes, (inputs, [sequences, steps, width])) = (
            Array::<f32>::read(&self.weights)?,
            Array::<f32>::read(&self.activations)?,
            self::sequences(&self.inputs)?,
        );
        let (networks, neurons) = match weights.shape[..] {
            [networks, neurons, sources] if sources == neurons + width + 1 => (networks, neurons),
            [neurons, sources] if sources == neurons + width + 1 => (1, neurons),
            _ => {
                return Err(about(&self.weights)(format!(
                    "it is {}, and must be networks × neurons × (neurons + {width} inputs + 1)",
                    shown(&weights.shape)
                )));
            }
        };
        require(neurons <= MAX_NEURONS, || format!("a network has {MAX_NEURONS} neurons at most"))?;
        if codes.shape != [networks, neurons] && codes.shape != [neurons] {
            return Err(about(&self.activations)(format!(
                "it is {}, and must be {networks} × {neurons}, or {neurons} for all alike",
                shown(&codes.shape)
            )));
        } else if let Some(code) =
            codes.values.iter().find(|code| f32::from(**code as u8) != **code || **code as u8 >= activation::COUNT)
        {
            return Err(about(&self.activations)(format!(
                "it holds {code}, and the functions are numbered 0 to {}",
                activation::COUNT - 1
            )));
        }
        let activations = codes.values.iter().cycle().take(networks * neurons).map(|code| *code as u8).collect();
        let (targets, outputs) = match self.targets.as_deref().map(self::sequences).transpose()? {
            Some((targets, [count, length, outputs])) if [count, length] == [sequences, steps] => {
                (targets.values, outputs)
            }
            Some((targets, _)) => {
                return Err(crate::Error::Problem(format!(
                    "the inputs are {} and the targets {}, but each step needs both",
                    shown(&inputs.shape),
                    shown(&targets.shape)
                )));
            }
            None => (Vec::new(), outputs),
        };
        require((1..=neurons).contains(&outputs), || format!("{neurons} neurons cannot have {outputs} outputs"))?;
        Ok((Task { networks, neurons, width, sequences, steps, outputs, activations, inputs, targets }, weights))
    }

    /// Writes the errors, and says which is the least, and how many networks have overflowed.
    fn judge(&self, task: &Task, outputs: &[f32]) -> Result<Option<String>> {
        let errors =
            (!task.targets.is_empty()).then(|| Array { shape: vec![task.networks], values: task.errors(outputs) });
        let lost = match &errors {
            Some(errors) => errors.values.iter().filter(|error| error.is_infinite()).count(),
            None => {
                outputs.par_chunks(task.outputs_each()).filter(|own| !own.iter().all(|value| value.is_finite())).count()
            }
        };
        self.errors.iter().zip(&errors).try_for_each(|(path, errors)| errors.write(path))?;
        let best =
            errors.and_then(|errors| errors.values.into_iter().zip(0..).min_by(|one, other| one.0.total_cmp(&other.0)));
        let best = best.map(|(error, index)| format!("Least error {error:.4e}, of network {index}"));
        let lost = (lost > 0).then(|| format!("Networks that overflowed: {lost}"));
        Ok(best.into_iter().chain(lost).reduce(|best, lost| format!("{best}. {lost}")))
    }
}

impl Simulation {
    pub(crate) fn work(&self) -> Result<Work> {
        let (task, _) = self.population.read(self.outputs)?;
        let bytes = memory::size(&[task.networks, task.weights_each() + task.outputs_each(), 4]);
        Ok(Work {
            amount: task.operations(false) + LEAST_STEP[0] * task.network_steps(),
            parts: task.networks,
            rate: Rate::Training,
            bytes,
            result_bytes: memory::size(&[task.networks, task.outputs_each(), 4]),
        })
    }

    pub(crate) fn run(&self, machine: &Machine) -> Result<Report> {
        let ((task, weights), gpu) = (self.population.read(self.outputs)?, machine.gpu()?);
        let (outputs, seconds) = timed(machine.repeat, || task.simulate(gpu, &weights.values))?;
        let note = self.population.judge(&task, &outputs)?;
        let steps = if task.inputs.shape.len() == 3 { &task.inputs.shape[..2] } else { &task.inputs.shape[..1] };
        Array { shape: [&[task.networks], steps, &[task.outputs]].concat(), values: outputs }.write(&self.out)?;
        let what = format!("Ran {} for {}", task.described(), counted(task.sequences * task.steps, "step"));
        Ok(Report {
            note,
            ..Report::new(what, machine, seconds, (task.network_steps() / 1e6, "million network steps/s"))
        })
    }
}

impl Training {
    fn read(&self) -> Result<(Task, Array<f32>, u64)> {
        require(self.population.targets.is_some(), || "training needs --targets".into())?;
        require(self.rule.rate.is_finite() && self.rule.rate > 0.0, || "the rate must be above 0".into())?;
        let (task, weights) = self.population.read(1)?;
        let bytes =
            memory::size(&[8, rayon::current_num_threads().min(task.networks), task.neurons, task.weights_each()]);
        Ok((task, weights, bytes))
    }

    pub(crate) fn work(&self) -> Result<Work> {
        let (task, _, bytes) = self.read()?;
        let bytes = bytes + memory::size(&[task.networks, task.weights_each() + task.outputs_each(), 4]);
        Ok(Work {
            amount: f64::from(self.epochs) * (task.operations(true) + LEAST_STEP[1] * task.network_steps()),
            parts: task.networks,
            rate: Rate::Training,
            bytes,
            result_bytes: memory::size(&[task.networks, task.weights_each(), 4]),
        })
    }

    pub(crate) fn run(&self, machine: &Machine) -> Result<Report> {
        let ((task, mut weights, bytes), gpu) = (self.read()?, machine.gpu()?);
        memory::check(if gpu.is_some() { 0 } else { bytes })?;
        let mut checkpoint = self
            .checkpoint
            .as_deref()
            .map(|path| Checkpoint::new(path, &task, &weights.values, self.rule))
            .transpose()?;
        // Networks learn apart, so all of the state is their weights, and how many of their epochs are done.
        let before = checkpoint.as_ref().map_or(Ok(0), |checkpoint| checkpoint.resume(&mut weights.values))?;
        let (all, mut done) = (u64::from(self.epochs) * task.networks as u64, before);
        require(done <= all, || "the checkpoint has more epochs than --epochs".into())?;
        let (batch, began, mut progress) =
            (task.batches(gpu.is_some(), true)[0].len(), Instant::now(), Progress::new());
        while done < all {
            let first = (done % task.networks as u64) as usize;
            let networks = first..task.networks.min(first + batch);
            done += networks.len() as u64;
            task.learn(gpu, &mut weights.values, networks, self.rule)?;
            checkpoint
                .iter_mut()
                .filter(|_| done < all)
                .try_for_each(|checkpoint| checkpoint.keep_if_due(&weights.values, done))?;
            progress.say(|| format!("{:.1} of {} epochs", done as f64 / task.networks as f64, self.epochs));
        }
        let (seconds, steps) =
            (began.elapsed().as_secs_f64(), (all - before) as f64 * (task.sequences * task.steps) as f64);
        let outputs = task.simulate(gpu, &weights.values)?;
        require(task.errors(&outputs).iter().any(|error| error.is_finite()), || {
            "every network has overflowed. Try a lower --rate, or smaller weights".into()
        })?;
        let note = self.population.judge(&task, &outputs)?;
        weights.write(&self.out)?;
        checkpoint.into_iter().for_each(Checkpoint::remove);
        let what = format!("Trained {} for {}", task.described(), counted(self.epochs, "epoch"));
        Ok(Report { note, ..Report::new(what, machine, seconds, (steps / 1e3, "thousand network steps/s")) })
    }
}
