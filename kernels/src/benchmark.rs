//! Measures a machine: products in each precision, memory, and a small network's training. A card's sensors are read meanwhile.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use nvml_wrapper::Nvml;
use nvml_wrapper::enum_wrappers::device::TemperatureSensor;
use serde::{Deserialize, Serialize};

use crate::dense::{self, Precision};
use crate::gpu::Card;
use crate::report::repeated;
use crate::rnn::{Rule, Task};
use crate::sparse::packed::Packed;
use crate::sparse::{OnGpu, Space};
use crate::{Machine, Resources, Result, Work, files};

const SAMPLE: Duration = Duration::from_millis(500);

/// Each is in operations or bytes a second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Rate {
    ProductF32,
    ProductF64,
    Bandwidth,
    Training,
}

#[derive(Debug, clap::Args)]
pub struct Options {
    /// For each measurement
    #[arg(long, default_value_t = 5.0, value_parser = seconds)]
    seconds: f64,
    /// Gets the rates and the sensors' readings, as JSON
    #[arg(long, default_value = "benchmark.json", value_parser = files::named_as(&["json"]))]
    out: PathBuf,
}

#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Sample {
    pub seconds: f32,
    pub celsius: Option<f32>,
    pub watts: Option<f32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Measured {
    pub device: String,
    pub rates: BTreeMap<Rate, f64>,
    /// A CPU has only its temperature, and only if the machine shows it.
    pub samples: Vec<Sample>,
}

#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[schemars(rename = "Measurements")]
pub struct Outcome {
    pub cpu: Measured,
    pub gpu: Option<Measured>,
}

fn seconds(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|seconds| (0.0..=600.0).contains(seconds)).ok_or("give from 0 to 600")
}

/// y = x + b y reads two vectors and writes one.
fn bandwidth(space: &impl Space, entries: usize, length: Duration) -> Result<f64> {
    let (x, mut y) = (space.vector(&vec![1.0; entries])?, space.vector(&vec![1.0; entries])?);
    let (count, seconds) = repeated(length, || space.combine((1.0, &x), (0.5, &mut y)).and_then(|()| space.wait()))?;
    Ok(24.0 * entries as f64 * count as f64 / seconds)
}

impl Rate {
    pub const ALL: [Self; 4] = [Self::ProductF32, Self::ProductF64, Self::Bandwidth, Self::Training];

    /// With the unit of a billionth of it.
    pub fn title(self) -> (&'static str, &'static str) {
        [("Product in f32", "GFLOP/s"), ("Product in f64", "GFLOP/s"), ("Memory", "GB/s"), ("Training", "GFLOP/s")]
            [self as usize]
    }

    /// A short measurement takes a smaller problem.
    fn measure(self, machine: &Machine, length: Duration) -> Result<f64> {
        let scale = if length < Duration::from_millis(200) {
            1
        } else if machine.card.is_some() {
            8
        } else {
            3
        };
        let product = |precision| Ok(1e9 * dense::rate(machine, precision, scale * scale * 96 + 288, 1, length)?.rate);
        match self {
            Self::ProductF32 => product(Precision::F32),
            Self::ProductF64 => product(Precision::F64),
            Self::Bandwidth => {
                let (entries, none) = (scale << 22, Packed::of([scale << 22, 1], Vec::new()));
                match machine.gpu()? {
                    Some(gpu) => bandwidth(&OnGpu::new(gpu, &none)?, entries, length),
                    None => bandwidth(&none, entries, length),
                }
            }
            Self::Training => {
                let (gpu, rule) = (machine.gpu()?, Rule { rate: 1e-4, online: false });
                let (task, mut weights) = Task::random(
                    if gpu.is_some() { 2048 } else { 8 * rayon::current_num_threads() },
                    [16, 2, 1],
                    [1, 50],
                    1,
                )?;
                let (count, seconds) = repeated(length, || task.learn(gpu, &mut weights, 0..task.networks, rule))?;
                Ok(task.operations(true) * count as f64 / seconds)
            }
        }
    }
}

impl Work {
    /// On this machine, whose rate is measured in about a tenth of a second.
    pub fn seconds_here(&self, resources: &Resources) -> Result<f64> {
        let machine = resources.machine()?;
        let units = if machine.card.is_some() { Self::UNITS_OF_A_CARD } else { rayon::current_num_threads() };
        Ok(self.seconds(self.rate.measure(&machine, Duration::from_millis(40))?, units))
    }
}

fn cpu_celsius() -> Option<f32> {
    let text = |folder: &std::path::Path, name: &str| std::fs::read_to_string(folder.join(name)).ok();
    let mut sensors = std::fs::read_dir("/sys/class/hwmon").ok()?.flatten().map(|entry| entry.path());
    let folder = sensors
        .find(|folder| text(folder, "name").is_some_and(|name| ["coretemp", "k10temp"].contains(&name.trim())))?;
    Some(text(&folder, "temp1_input")?.trim().parse::<f32>().ok()? / 1000.0)
}

fn sample(uuid: Option<String>, stop: Receiver<()>) -> Vec<Sample> {
    let (nvml, began) = (uuid.as_ref().and_then(|_| Nvml::init().ok()), Instant::now());
    let card = nvml.as_ref().zip(uuid.as_deref()).and_then(|(nvml, uuid)| nvml.device_by_uuid(uuid).ok());
    let read = || Sample {
        seconds: began.elapsed().as_secs_f32(),
        celsius: if uuid.is_some() {
            card.as_ref().and_then(|card| card.temperature(TemperatureSensor::Gpu).ok()).map(|celsius| celsius as f32)
        } else {
            cpu_celsius()
        },
        watts: card.as_ref().and_then(|card| card.power_usage().ok()).map(|milliwatts| milliwatts as f32 / 1000.0),
    };
    let samples = std::iter::from_fn(|| (stop.recv_timeout(SAMPLE) == Err(RecvTimeoutError::Timeout)).then(read));
    samples.filter(|sample| sample.celsius.or(sample.watts).is_some()).collect()
}

impl Options {
    fn measure(&self, machine: &Machine) -> Result<Measured> {
        let ((done, stop), uuid, device) =
            (channel(), machine.card.as_ref().map(Card::uuid).transpose()?, machine.name());
        let sampler = std::thread::spawn(move || sample(uuid, stop));
        let measure = |rate: Rate| {
            let (value, (title, unit)) = (rate.measure(machine, Duration::from_secs_f64(self.seconds))?, rate.title());
            eprintln!("{title} on {device}: {:.1} {unit}", value / 1e9);
            Ok((rate, value))
        };
        let rates = Rate::ALL.into_iter().map(measure).collect::<Result<_>>()?;
        drop(done);
        Ok(Measured { device, rates, samples: sampler.join().unwrap_or_default() })
    }

    pub(crate) fn run(&self, machine: &Machine, json: bool) -> Result {
        let gpu = machine.card.as_ref().map(|_| self.measure(machine)).transpose()?;
        let outcome = Outcome { cpu: self.measure(&Machine { card: None, repeat: 1 })?, gpu };
        if json {
            println!("{}", serde_json::json!(outcome));
        }
        files::write(&self.out, |file| Ok(serde_json::to_writer(file, &outcome)?))
    }
}
