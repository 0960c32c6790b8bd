//! Reads the cards through NVML, and keeps new jobs off those in trouble.

use std::collections::HashMap;
use std::time::Duration;

use nvml_wrapper::Nvml;
use nvml_wrapper::enum_wrappers::device::{EccCounter, MemoryError, TemperatureSensor};
use nvml_wrapper::error::NvmlError;

use super::supervisor::{self, field};
use super::{Device, Embedded};
use crate::scheduler::{CardReading, Reading, Run};

const EVERY: Duration = Duration::from_secs(5);
/// A driver that takes longer hangs.
const PATIENCE: Duration = Duration::from_secs(30);
/// A card that was too hot must cool by this much.
const COOLING: f32 = 5.0;

#[derive(Default)]
struct Sample {
    reading: Reading,
    fault: Option<String>,
    /// For each process that computes on the card, whether it is a job's, if that can be told.
    processes: Vec<Option<bool>>,
}

fn if_supported<T>(value: Result<T, NvmlError>) -> Result<Option<T>, NvmlError> {
    match value {
        Err(NvmlError::NotSupported | NvmlError::NoPermission | NvmlError::FailedToLoadSymbol(_)) => Ok(None),
        other => other.map(Some),
    }
}

/// Nothing if it has ended, or lies outside our view, as when the portal runs in a container.
fn is_of_a_job(mut process: u64) -> Option<bool> {
    while process > 1 {
        let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
        if status.lines().next()?.ends_with(supervisor::NAME.to_str().ok()?) {
            return Some(true);
        }
        process = field(&status, "PPid")?;
    }
    Some(false)
}

fn sample(nvml: &Nvml, device: &Device) -> Result<Sample, NvmlError> {
    let card = nvml.device_by_uuid(device.uuid.as_str())?;
    let reading = Reading {
        busy_percent: if_supported(card.utilization_rates())?.map(|rates| rates.gpu as f32),
        memory_mb: if_supported(card.memory_info())?.map(|memory| (memory.used >> 20) as f32),
        celsius: if_supported(card.temperature(TemperatureSensor::Gpu))?.map(|celsius| celsius as f32),
        watts: if_supported(card.power_usage())?.map(|milliwatts| milliwatts as f32 / 1000.0),
    };
    let errors = if_supported(card.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile))?;
    let processes = if_supported(card.running_compute_processes())?.unwrap_or_default();
    Ok(Sample {
        reading,
        fault: (errors > Some(0)).then(|| "has had memory errors that it could not correct; reset it".into()),
        processes: processes.iter().map(|process| is_of_a_job(process.pid.into())).collect(),
    })
}

fn failed(cause: &dyn std::fmt::Display) -> Sample {
    Sample { fault: Some(format!("cannot be read: {cause}")), ..Sample::default() }
}

impl Embedded {
    /// Returns when the cards have been read once, so that no job starts on one in trouble.
    pub(super) async fn watch_cards(&self) {
        if self.0.machine.is_simulated() {
            return;
        }
        let mut nvml = self.read_cards(None).await;
        let this = self.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(EVERY).await;
                nvml = this.read_cards(nvml).await;
            }
        });
    }

    fn holders(&self) -> HashMap<u32, Run> {
        let state = self.state();
        let runs = state.queue.running();
        runs.flat_map(|(ticket, placement)| placement.cards.iter().map(|card| (*card, ticket.run()))).collect()
    }

    async fn read_cards(&self, nvml: Option<Nvml>) -> Option<Nvml> {
        let (this, devices, before) = (self.clone(), &self.0.machine.devices, self.holders());
        let mut reading = tokio::task::spawn_blocking(move || {
            let nvml = nvml.map_or_else(Nvml::init, Ok);
            let read = |device| match &nvml {
                Ok(nvml) => sample(nvml, device).unwrap_or_else(|cause| failed(&cause)),
                Err(cause) => failed(cause),
            };
            (this.0.machine.devices.iter().map(read).collect::<Vec<_>>(), nvml.ok())
        });
        let read = match tokio::time::timeout(PATIENCE, &mut reading).await {
            Ok(read) => read,
            Err(_) => {
                self.note(devices.iter().map(|_| failed(&"the driver does not answer")).collect(), &before);
                reading.await
            }
        };
        let (samples, nvml) = read.ok()?;
        self.note(samples, &before);
        nvml
    }

    /// `before` is who had the cards when the reading began.
    fn note(&self, samples: Vec<Sample>, before: &HashMap<u32, Run>) {
        let (holders, most) = (self.holders(), f32::from(self.0.machine.site.executor.max_celsius));
        let mut state = self.state();
        let judge = |(card, Sample { reading, fault, processes }): (u32, Sample)| {
            let (run, earlier) = (holders.get(&card).copied(), before.get(&card).copied());
            let was = state.readings.get(card as usize).and_then(|last| last.trouble.as_deref());
            let hot = reading.celsius >= Some(if was == Some(CardReading::HOT) { most - COOLING } else { most });
            let foreign = processes.iter().any(|ours| !ours.unwrap_or(run.or(earlier).is_some()));
            let trouble = fault.or(hot.then(|| CardReading::HOT.into()));
            let trouble = trouble.or(foreign.then(|| "is used by a process outside the portal".into()));
            if trouble.as_deref() != was {
                tracing::warn!("GPU {card} {}", trouble.as_deref().unwrap_or("is back in service"));
            }
            CardReading { card, at: self.now(), run: run.filter(|_| run == earlier), reading, trouble }
        };
        state.readings = (0..).zip(samples).map(judge).collect();
        state.gather_outages();
    }
}
