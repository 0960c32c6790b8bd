//! The fields for what a job gets. They offer only what this user may use, and whatever else the script names.

use leptos::prelude::*;
use scheduler_bridge::site::{Precision, Site};

use super::JobForm;
use crate::data::GpuSupply;
use crate::pages::cluster::describe;
use crate::ui::two_lines;

fn gpu_card(site: &Site, gpu: &GpuSupply) -> AnyView {
    let rates = site.gpus.get(&gpu.name).map(|gpu| &gpu.tflops).filter(|rates| !rates.is_empty()).map(|rates| {
        let shown = [(Precision::Fp64, "FP64"), (Precision::Fp32, "FP32"), (Precision::Fp16, "FP16")];
        let rate = |(precision, name)| {
            view! {
                <span>
                    <small>{name}</small>
                    {rates.get(&precision).map_or("–".into(), f64::to_string)}
                </span>
            }
        };
        view! {
            <span class="rates" title="Peak TFLOP/s">
                {shown.map(rate)}
            </span>
        }
    });
    let free = format!("{} of {} free", gpu.free, gpu.total);
    two_lines(
        gpu.name.clone(),
        view! {
            <div>{describe(gpu)}</div>
            <div>{free}</div>
            {rates}
        },
    )
}

/// The fields whose choices or labels depend on the script: project, GPU type, partition and QoS.
fn choices(site: &Site, JobForm { form, projects, cluster, .. }: &JobForm) -> [AnyView; 4] {
    let projects = projects.iter().map(|project| {
        let left =
            project.allocation.as_ref().map(|allocation| format!("{} GPU-hours left", allocation.left.in_hours()));
        (project.name.clone(), format!("{} ({})", project.name, left.unwrap_or_else(|| "no allocation".into())))
    });
    let types = cluster.gpu_types.iter().map(|gpu| (gpu.name.clone(), gpu_card(site, gpu)));
    let must_place = !site.partitions.is_empty() && site.partitions.values().all(|partition| !partition.default);
    let any = site.default_gpu_type.as_ref().map_or_else(
        || {
            two_lines(
                "Any",
                match (must_place, site.is_slurm()) {
                    (true, _) => "In a partition that you choose below",
                    (_, true) => "Whichever Slurm gives",
                    _ => "The cheapest that is free",
                },
            )
        },
        |name| two_lines("Not named", format!("The site's default, {name}")),
    );
    let any = (cluster.gpu_types.len() > 1).then(|| (String::new(), any));
    let named = |name: &String| (name.clone(), name.clone());
    let default = |name: Option<&String>, otherwise: &str| {
        (String::new(), name.map_or(otherwise.into(), |name| format!("Default ({name})")))
    };
    let partitions =
        [default(site.partitions.iter().find(|each| each.1.default).map(|each| each.0), "That of the GPU type")];
    let qos = site
        .qos
        .iter()
        .filter(|(_, qos)| !qos.default && qos.admits(&form.value("project")))
        .map(|(name, _)| named(name));
    [
        form.field("project", "Project").select(projects),
        form.field(
            "gpu_type",
            if site.gpus.values().all(|gpu| gpu.tflops.is_empty()) {
                "GPU type"
            } else {
                "GPU type, with peak TFLOP/s"
            },
        )
        .cards(types.chain(any).collect()),
        form.field("partition", "Partition").select(partitions.into_iter().chain(site.partitions.keys().map(named))),
        form.field("qos", "QoS").select(
            [default(site.qos.iter().find(|each| each.1.default).map(|each| each.0), "None")].into_iter().chain(qos),
        ),
    ]
}

fn labels(view: &JobForm) -> [(&'static str, &'static str); 3] {
    let label = |option| match option {
        "gpus-per-task" => "GPUs per task",
        "gpus-per-socket" => "GPUs per socket",
        "cpus-per-gpu" => "CPUs per GPU",
        "cpus-per-task" => "CPUs per task",
        "mem" => "Memory",
        "mem-per-cpu" => "Memory per CPU",
        "mem-per-gpu" => "Memory per GPU",
        _ => "GPUs",
    };
    std::array::from_fn(|index| (["gpus", "cpus", "memory"][index], label(view.options[index])))
}

pub fn parts(site: &Site, view: &JobForm) -> Vec<AnyView> {
    choices(site, view)
        .into_iter()
        .chain(labels(view).map(|(field, label)| view.form.field(field, label).label()))
        .collect()
}

pub fn fields(site: &Site, view: &JobForm) -> AnyView {
    let (form, [project, gpu_type, partition, qos]) = (&view.form, choices(site, view));
    let [gpus, cpus, memory] = labels(view).map(|(field, label)| form.field(field, label).optional());
    view! {
        <div class="pair">{project}{form.field("name", "Job name (optional)").optional().text()}</div>
        {gpu_type}
        {view.has_rates.then(|| super::advisor::fields(view))}
        <div class="pair">
            {gpus.input("number", "off")} {cpus.hint("Left empty: 1.").input("number", "off")}
            {memory.hint(format!("Such as 16G. Left empty: {} per CPU.", site.limits.memory_per_cpu)).text()}
            {form.field("time_limit", "Time limit").optional().hint("Such as 30m, 2h or 1d 12h.").text()}
            {(site.partitions.len() > 1).then_some(partition)} {(site.qos.len() > 1).then_some(qos)}
        </div>
    }
    .into_any()
}
