//! Which card suits a piece of work, by the cards' measured rates or else their peaks. Real programs reach a fraction of
//! either, so the times compare cards and promise nothing.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::site::{GpuType, Precision, Site};
use crate::units::Price;

#[derive(Clone, Copy, Debug, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Work {
    /// That in which it computes.
    pub precision: Precision,
    /// On each card.
    pub memory_gb: Option<f64>,
    /// Floating-point operations in all.
    pub operations: Option<f64>,
    /// How many cards share the work. One, if not given.
    pub gpus: Option<u32>,
}

/// The measured rates of matrix products, in TFLOP/s.
#[derive(Clone, Copy)]
pub struct Products {
    pub single: f64,
    pub double: f64,
}

#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct Advice {
    pub gpu_type: String,
    /// The nodes to name, if only their cards have the memory.
    pub nodes: Option<String>,
    /// Of one card.
    pub tflops: Option<f64>,
    /// Whether that is from a benchmark, and not the peak.
    pub measured: bool,
    pub seconds: Option<f64>,
    /// At the card's price.
    pub gpu_hours: Option<f64>,
    /// Against the cheapest suitable card, for the same work.
    pub relative_cost: Option<f64>,
    /// Why not to take it.
    pub objection: Option<String>,
}

/// Cards that are built for double precision run it at half their single rate. The others manage a 32nd or less.
fn is_poor_at_double(rates: &BTreeMap<Precision, f64>) -> bool {
    rates.get(&Precision::Fp64).zip(rates.get(&Precision::Fp32)).is_some_and(|(double, single)| double * 8.0 < *single)
}

fn advice(site: &Site, work: Work, name: &str, gpu: &GpuType, products: Option<&Products>) -> Advice {
    // A product runs on tensor cores where those take double precision.
    let double = if gpu.tflops.contains_key(&Precision::Fp64Tensor) { Precision::Fp64Tensor } else { Precision::Fp64 };
    let measured = BTreeMap::from_iter(
        products.into_iter().flat_map(|rates| [(Precision::Fp32, rates.single), (double, rates.double)]),
    );
    let mut rates = gpu.tflops.clone();
    rates.extend(&measured);
    let (gpus, wanted) = (work.gpus.unwrap_or(1).max(1), work.memory_gb.unwrap_or(0.0));
    let holds = |memory: Option<u32>| memory.is_none_or(|memory| f64::from(memory) >= wanted);
    let groups = || site.nodes.iter().filter(|group| group.gpus.contains_key(name));
    let roomy: Vec<_> = groups().filter(|group| holds(group.gpu_memory_gb.or(gpu.memory_gb))).collect();
    let cards: usize = roomy.iter().map(|group| group.names.all.len() * group.gpus[name] as usize).sum();
    let tflops = rates.get(&work.precision).copied();
    let objection = match tflops {
        _ if roomy.is_empty() => Some(format!(
            "It has only {} GB of memory.",
            groups().filter_map(|group| group.gpu_memory_gb.or(gpu.memory_gb)).max().unwrap_or(0)
        )),
        None => Some("It lacks this precision, or its rate is unknown.".into()),
        Some(_) if work.precision == Precision::Fp64 && is_poor_at_double(&rates) => {
            Some("It is poor at double precision.".into())
        }
        Some(_) if cards < gpus as usize => Some(format!("The site has only {cards} of them.")),
        Some(_) => None,
    };
    let card_seconds = work.operations.zip(tflops).map(|(operations, tflops)| operations / (tflops * 1e12));
    Advice {
        gpu_type: name.into(),
        nodes: roomy.first().filter(|_| !holds(gpu.memory_gb)).map(|group| group.names.all[0].clone()),
        tflops,
        measured: measured.contains_key(&work.precision),
        seconds: card_seconds.map(|seconds| seconds / f64::from(gpus)),
        gpu_hours: card_seconds.map(|seconds| seconds / 3600.0 * f64::from(gpu.price)),
        relative_cost: tflops.map(|tflops| f64::from(gpu.price.max(Price(1))) / tflops),
        objection,
    }
}

/// Suitable cards first, the fastest before the rest, and the cheaper of two equally fast.
pub fn advise(site: &Site, measured: &BTreeMap<String, Products>, work: Work) -> Vec<Advice> {
    let installed = site.gpus.iter().filter(|(name, _)| site.nodes.iter().any(|group| group.gpus.contains_key(*name)));
    let mut all: Vec<_> = installed.map(|(name, gpu)| advice(site, work, name, gpu, measured.get(name))).collect();
    let rank = |advice: &Advice| (advice.objection.is_some(), -advice.tflops.unwrap_or(0.0), advice.relative_cost);
    all.sort_by(|a, b| rank(a).partial_cmp(&rank(b)).unwrap_or(std::cmp::Ordering::Equal));
    let suitable = all.iter().filter(|advice| advice.objection.is_none());
    let cheapest = suitable.filter_map(|advice| advice.relative_cost).reduce(f64::min);
    all.iter_mut().for_each(|advice| {
        advice.relative_cost = advice.relative_cost.zip(cheapest).map(|(cost, cheapest)| cost / cheapest)
    });
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    fn suitable(site: &str, precision: Precision, memory_gb: f64) -> Vec<String> {
        let advice = advise(
            &Site::load(site).unwrap(),
            &BTreeMap::new(),
            Work { precision, memory_gb: Some(memory_gb), operations: None, gpus: None },
        );
        advice
            .into_iter()
            .filter(|advice| advice.objection.is_none())
            .map(|advice| advice.gpu_type + &advice.nodes.unwrap_or_default())
            .collect()
    }

    #[test]
    fn double_precision_is_steered_away_from_cards_that_are_poor_at_it() {
        assert_eq!(suitable("lille", Precision::Fp64, 1.0), ["A100-80G", "A100-HGX-80G"]);
        assert_eq!(suitable("graham", Precision::Fp64, 1.0), ["v100", "p100"]);
        assert_eq!(suitable("lingen", Precision::Fp64, 1.0), [""; 0]);
        assert_eq!(suitable("lille", Precision::Fp32, 1.0)[0], "L40S");
    }

    #[test]
    fn memory_and_precision_rule_cards_out() {
        assert_eq!(suitable("lille", Precision::Fp8, 1.0), ["L40S"]);
        assert_eq!(suitable("lille", Precision::Bf16, 60.0), ["A100-80G", "A100-HGX-80G"]);
        assert_eq!(suitable("graham", Precision::Fp16, 20.0), ["v100gra1337"]);
    }

    #[test]
    fn lingens_planning_figure_comes_out() {
        let work = Work { precision: Precision::Fp32, memory_gb: None, operations: Some(1e18), gpus: Some(24) };
        let best = advise(&Site::load("lingen").unwrap(), &BTreeMap::new(), work).remove(0);
        assert!(best.gpu_type == "rtx2080ti" && (51.0..52.0).contains(&(best.seconds.unwrap() / 60.0)), "{best:?}");
    }
}
