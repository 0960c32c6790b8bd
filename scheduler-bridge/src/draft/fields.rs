//! The form's fields that are views of options: what each shows of a request, and how it changes one.

use askama::Template;

use crate::problem::{Edit, brief};
use crate::request::JobRequest;
use crate::rules::{gpu_option, gpu_value};
use crate::script::{Reader, quote};
use crate::site::{GpuType, Site};
use crate::units::{MebiBytes, Minutes};

/// In the order in which they are written into a new script.
pub const FIELDS: [&str; 10] =
    ["name", "project", "partition", "qos", "nodes", "gpu_type", "gpus", "cpus", "memory", "time_limit"];

/// The option that a field stands for. A script that asks for CPUs, memory or GPUs in another way keeps its way.
pub fn option(field: &str, request: &JobRequest) -> &'static str {
    match field {
        "name" => "job-name",
        "project" => "account",
        "partition" => "partition",
        "qos" => "qos",
        "nodes" => "nodes",
        "gpu_type" | "gpus" => gpu_option(request),
        "cpus" if request.has("cpus-per-gpu") => "cpus-per-gpu",
        "cpus" => "cpus-per-task",
        "memory" => request.memory.map_or("mem", |memory| memory.option()),
        _ => "time",
    }
}

pub fn shown(field: &str, request: &JobRequest) -> String {
    let option = option(field, request);
    let mut gpus = request.gpus.iter().filter(|gpus| gpus.option == option);
    match field {
        "gpu_type" => gpus.next().and_then(|gpus| gpus.gpu_type.clone()),
        "gpus" => Some(gpus.map(|gpus| gpus.count).sum::<i64>().to_string()),
        "memory" => request.memory.map(|memory| memory.mb.to_string()),
        "time_limit" => request.time_limit.map(|limit| limit.to_string()),
        "project" => request.text(option).map(str::to_lowercase),
        _ => request.text(option).map(String::from),
    }
    .unwrap_or_default()
}

/// What was typed, as [`shown`] would give it. The error says why it cannot be read.
pub fn meaning(field: &str, typed: &str) -> Result<String, String> {
    let typed = typed.trim();
    let count = |least: u32| {
        typed.parse::<i32>().ok().filter(|count| *count >= least.cast_signed()).map(|count| count.to_string())
    };
    match field {
        "gpus" if typed.is_empty() => Ok("0".into()),
        _ if typed.is_empty() => Ok(String::new()),
        "gpus" | "cpus" => count(u32::from(field == "cpus")).ok_or_else(|| {
            format!("“{}” is not a number of {}.", brief(typed), field.to_uppercase().replace('S', "s"))
        }),
        "memory" => typed.parse::<MebiBytes>().map(|size| size.to_string()),
        "time_limit" => match typed.parse::<Minutes>()? {
            Minutes(0) => Err("A time limit is at least a minute. For none, write “unlimited”.".into()),
            limit => Ok(limit.to_string()),
        },
        "project" => Ok(typed.to_lowercase()),
        _ if typed.contains(char::is_control) => Err("This must be one line of text.".into()),
        _ => Ok(typed.into()),
    }
}

/// The edits that give a field the meaning `value`. `gpu_type` is the type to keep, if the script has no GPUs just now.
pub fn edits(field: &str, value: &str, gpu_type: &str, request: &JobRequest) -> Result<Vec<Edit>, String> {
    let option = option(field, request);
    let gpus = |gpu_type: &str, count: i64| match count {
        0 if request.other_gres.is_empty() || option != "gres" => Edit::remove(option),
        _ => Edit::set(option, gpu_value(request, option, Some(gpu_type).filter(|name| !name.is_empty()), count)),
    };
    let edit = match field {
        "gpu_type" if value.contains([',', ':']) => return Err("Choose one of the GPU types.".into()),
        "gpu_type" => gpus(value, shown("gpus", request).parse().unwrap_or(0).max(1)),
        "gpus" => gpus(
            &if request.gpus.is_empty() { gpu_type.into() } else { shown("gpu_type", request) },
            value.parse().unwrap_or(0),
        ),
        _ if value.is_empty() => Edit::remove(option),
        "time_limit" => Edit::set(option, value.parse::<Minutes>()?.slurm()),
        _ => Edit::set(option, value),
    };
    match &edit {
        Edit::Set { value, .. } => JobRequest::default().set(crate::request::Setting { option, value: value.clone() }),
        _ => Ok(()),
    }
    .map(|()| vec![edit])
    .map_err(|why| format!("“{}” cannot be used: {why}.", brief(value)))
}

/// The CPUs and memory that a GPU type's template suggests for a request, as fields show them.
pub fn suggested(site: &Site, request: &JobRequest) -> [(&'static str, String); 2] {
    let (gpu, count) = (site.gpus.get(&shown("gpu_type", request)), shown("gpus", request).parse::<i64>().unwrap_or(0));
    let cpus = gpu.and_then(|gpu| gpu.cpus).map(|each| (i64::from(each) * count).to_string());
    let memory = gpu.and_then(|gpu| gpu.memory).map(|each| MebiBytes(each.0.saturating_mul(count)).to_string());
    [("cpus", cpus), ("memory", memory)].map(|(field, value)| (field, value.filter(|_| count > 0).unwrap_or_default()))
}

#[derive(Template)]
#[template(path = "preamble.txt")]
struct Preamble<'a> {
    gpu: &'a GpuType,
    modules: Vec<String>,
}

/// What a script for the request's GPU type starts with.
pub fn preamble(site: &Site, request: &JobRequest) -> String {
    let render = |gpu: &GpuType| {
        Preamble { gpu, modules: gpu.modules.iter().map(|name| quote(name, Reader::Shell)).collect() }.render().ok()
    };
    site.gpus.get(&shown("gpu_type", request)).and_then(render).unwrap_or_default().trim().replace('\r', "")
}
