//! Finds this machine's cards through NVML, and settles what the site offers. Where there is no card, GPUs are
//! simulated, and marked so wherever they appear.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;
use serde::{Deserialize, Serialize};

use crate::site::{Names, NodeGroup, Site};
use crate::units::MebiBytes;

const SIMULATED_TYPE: &str = "simulated";
const SIMULATED_SLOTS: u32 = 2;

/// A real card.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Device {
    /// Cards are named by UUID, because their indexes shift when others are hidden.
    pub uuid: String,
    /// The N of `/dev/nvidiaN`.
    pub minor: u32,
    pub gpu_type: String,
    pub memory_gb: u32,
    /// Its power limit.
    pub watts: Option<u32>,
}

#[derive(Clone, Debug)]
pub struct Machine {
    /// Has at least one node, and every GPU type that is on one.
    pub site: Site,
    /// By card index. Empty if the GPUs are simulated, or are a cluster's.
    pub devices: Vec<Device>,
    /// The CPUs that the portal may use, with the threads of a core and the cores of a socket together.
    cpus: Vec<usize>,
}

#[derive(Debug, thiserror::Error)]
pub enum HardwareError {
    #[error("the NVIDIA driver is installed, but NVML fails: {0}. Check it with nvidia-smi")]
    Nvml(#[from] NvmlError),
    #[error("the site file's nodes do not describe this machine, which has {0}. Remove them, or list this node alone")]
    Mismatch(String),
    #[error("max_gpu_watts is set, but the power limit of {0} is unknown. Give it as watts under [gpus.{0}]")]
    Watts(String),
    #[error("container_runtime is {0}, and there is no such file")]
    Runtime(PathBuf),
    #[error("a change of {0} takes a restart")]
    Restart(&'static str),
}

pub fn missing_device_node() -> Option<&'static str> {
    Some("/dev/nvidia-uvm").filter(|node| !Path::new(node).exists())
}

/// Cards that are present but unusable are an error: simulating them would charge people for CPU runs.
pub fn detect() -> Result<Vec<Device>, HardwareError> {
    let nvml = match Nvml::init() {
        Err(NvmlError::LibloadingError(_) | NvmlError::LibraryNotFound | NvmlError::DriverNotLoaded) => {
            return Ok(vec![]);
        }
        other => other?,
    };
    // CUDA makes this node on first use, through a setuid program that cannot work inside a sandbox.
    if missing_device_node().is_some()
        && let Err(error) = Command::new("nvidia-modprobe").args(["-u", "-c=0"]).status()
    {
        tracing::warn!("/dev/nvidia-uvm is missing, and nvidia-modprobe cannot make it: {error}");
    }
    let describe = |index| {
        let card = nvml.device_by_index(index)?;
        let memory_gb = (card.memory_info()?.total as f64 / f64::from(1 << 30)).round() as u32;
        let watts = card.enforced_power_limit().ok().map(|milliwatts| milliwatts.div_ceil(1000));
        Ok(Device {
            uuid: card.uuid()?,
            minor: card.minor_number()?,
            gpu_type: type_name(&card.name()?),
            memory_gb,
            watts,
        })
    };
    (0..nvml.device_count()?).map(describe).collect()
}

/// `NVIDIA H100 80GB HBM3` becomes `h100-80gb-hbm3`.
fn type_name(product: &str) -> String {
    let product = product.to_lowercase();
    let words = product.split(|c: char| !c.is_ascii_alphanumeric());
    words.filter(|word| !["", "nvidia", "geforce", "tesla"].contains(word)).collect::<Vec<_>>().join("-")
}

impl Machine {
    pub fn new(mut site: Site, devices: Vec<Device>) -> Result<Self, HardwareError> {
        let mut found = BTreeMap::new();
        for device in &devices {
            *found.entry(device.gpu_type.clone()).or_insert(0) += 1;
            let gpu = site.gpus.entry(device.gpu_type.clone()).or_default();
            gpu.memory_gb.get_or_insert(device.memory_gb);
            gpu.watts = gpu.watts.max(device.watts);
        }
        match site.nodes.as_slice() {
            [] => {
                site.nodes.push(NodeGroup { partitions: site.partitions.keys().cloned().collect(), ..this_node(found) })
            }
            [node] if node.gpus == found && node.names.all.len() == 1 => {}
            _ if devices.is_empty() => {}
            _ => return Err(HardwareError::Mismatch(format!("the GPUs {found:?}"))),
        }
        let installed = site.nodes.iter().flat_map(|node| node.gpus.keys());
        site.gpus = installed.map(|name| (name.clone(), site.gpus.get(name).cloned().unwrap_or_default())).collect();
        if let Some((name, _)) =
            site.gpus.iter().find(|(_, gpu)| gpu.watts.is_none() && site.executor.max_gpu_watts.is_some())
        {
            return Err(HardwareError::Watts(name.clone()));
        }
        let runtime = site.executor.container_runtime.take().or_else(|| system_program("apptainer"));
        site.executor.container_runtime =
            runtime.map(|path| path.canonicalize().map_err(|_| HardwareError::Runtime(path))).transpose()?;
        Ok(Self { site, devices, cpus: usable_cpus() })
    }

    /// Nothing is read from this machine.
    pub fn of_cluster(site: Site) -> Self {
        Self { site, devices: Vec::new(), cpus: Vec::new() }
    }

    /// This machine's CPUs for some of a node's. Simulated nodes share them.
    pub(super) fn cpus_for(&self, node: &str, cores: &[u32]) -> Vec<usize> {
        let first = self.nodes().position(|(name, _)| name == node).unwrap_or(0);
        cores
            .iter()
            .filter_map(|core| self.cpus.get((first + *core as usize) % self.cpus.len().max(1)))
            .copied()
            .collect()
    }

    pub fn is_simulated(&self) -> bool {
        self.devices.is_empty() && !self.site.is_slurm()
    }

    /// Every node, with its group.
    pub fn nodes(&self) -> impl Iterator<Item = (&String, &NodeGroup)> {
        self.site.nodes.iter().flat_map(|group| group.names.all.iter().map(move |name| (name, group)))
    }

    /// The type of each of a node's cards, by index.
    pub fn cards<'a>(&'a self, node: &'a NodeGroup) -> Vec<&'a str> {
        if self.devices.is_empty() {
            node.gpus.iter().flat_map(|(name, count)| std::iter::repeat_n(name.as_str(), *count as usize)).collect()
        } else {
            self.devices.iter().map(|device| device.gpu_type.as_str()).collect()
        }
    }
}

/// Where a job's supervisor would find it.
pub fn system_program(name: &str) -> Option<PathBuf> {
    std::env::split_paths(super::SYSTEM_PATH).map(|folder| folder.join(name)).find(|path| path.is_file())
}

fn usable_cpus() -> Vec<usize> {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap_or_default();
    let mut cpus: Vec<_> = (0..rustix::thread::CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu)).collect();
    let place = |cpu, name| std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/topology/{name}"));
    cpus.sort_by_cached_key(|cpu| {
        ["physical_package_id", "core_id"].map(|name| place(*cpu, name).ok()?.trim().parse::<u32>().ok())
    });
    cpus
}

fn this_node(found: BTreeMap<String, u32>) -> NodeGroup {
    let system = rustix::system::sysinfo();
    let cpus = std::thread::available_parallelism().map_or(1, |cpus| cpus.get() as u32);
    let gpus = if found.is_empty() { [(SIMULATED_TYPE.into(), SIMULATED_SLOTS)].into() } else { found };
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let name = host.split('.').next().unwrap_or_default().to_owned();
    NodeGroup {
        names: Names::try_from(name).unwrap_or_else(|_| Names { pattern: "node".into(), all: vec!["node".into()] }),
        // Every card can be in use at once, even on a machine with fewer cores than cards.
        cpus: cpus.max(gpus.values().sum()),
        memory: MebiBytes((system.totalram as i64 * i64::from(system.mem_unit)) >> 20),
        gpus,
        ..NodeGroup::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::Price;

    fn card(minor: u32, product: &str) -> Device {
        Device { uuid: format!("GPU-{minor}"), minor, gpu_type: type_name(product), memory_gb: 16, watts: None }
    }

    #[test]
    fn no_card_and_no_site_file_gives_two_simulated_slots() {
        let machine = Machine::new(Site::default(), vec![]).unwrap();
        assert!(machine.is_simulated());
        assert_eq!(machine.cards(&machine.site.nodes[0]), ["simulated", "simulated"]);
    }

    #[test]
    fn found_cards_keep_their_order_and_take_the_site_files_prices() {
        let site = Site::parse("[gpus.t4]\nprice = 0.25\n[gpus.absent]").unwrap();
        let machine = Machine::new(site, vec![card(1, "Tesla T4"), card(0, "NVIDIA H100 80GB HBM3")]).unwrap();
        assert_eq!(machine.cards(&machine.site.nodes[0]), ["t4", "h100-80gb-hbm3"]);
        let prices: Vec<_> = machine.site.gpus.values().map(|gpu| gpu.price).collect();
        assert_eq!(prices, [Price::ONE, Price(250)]);
    }

    #[test]
    fn a_site_file_for_other_hardware_is_refused() {
        let error = Machine::new(Site::load("lille").unwrap(), vec![card(0, "Tesla T4")]).unwrap_err();
        assert!(error.to_string().contains("\"t4\": 1"), "{error}");
    }
}
