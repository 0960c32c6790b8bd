//! Which nodes a request can reach, by what it names: partitions, features, nodes and GPU types.
//! A name that is wrong is reported and then passed over, so that the rest can still be judged.

use std::collections::BTreeSet;

use super::layout::Layout;
use super::{Examination, Finding, constraint, gpu_option, gpu_value, with_gpu_type};
use crate::problem::{Fix, brief, by_likeness, listed};
use crate::request::JobRequest;
use crate::site::{NodeGroup, Site, hostlist};

#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub group: &'a NodeGroup,
    /// Its nodes that are not excluded, and how many of them the job names.
    pub count: i64,
    pub named: i64,
}

pub struct Reach<'a> {
    pub layout: Layout,
    pub candidates: Vec<Candidate<'a>>,
    /// Empty if the site has none.
    pub partitions: Vec<&'a str>,
    /// Every name was right, so what is worked out from here on is what the job would get.
    pub sound: bool,
}

impl<'a> Reach<'a> {
    /// Keeps the nodes that `keep` admits, unless that leaves none or drops one that the job names.
    pub fn narrow(&mut self, keep: impl Fn(&NodeGroup) -> bool) -> bool {
        let works = self.candidates.iter().any(|each| keep(each.group))
            && self.candidates.iter().all(|each| each.named == 0 || keep(each.group));
        self.candidates.retain(|each| !works || keep(each.group));
        self.sound &= works;
        works
    }

    /// The nodes whose limits are the ones to quote: those that are named, if any are.
    pub fn groups(&self) -> impl Iterator<Item = &'a NodeGroup> {
        self.candidates.iter().filter(|each| each.named > 0 || self.layout.named.is_empty()).map(|each| each.group)
    }
}

fn alternatives<'a>(option: &'a str, typed: &str, names: impl IntoIterator<Item = &'a str>) -> Vec<Fix> {
    by_likeness(typed, names).into_iter().take(6).map(|(_, name)| Fix::set(option, name)).collect()
}

fn nodes<'a>(site: &'a Site, request: &JobRequest, layout: &mut Layout, exam: &mut Examination) -> Vec<Candidate<'a>> {
    let all = || site.nodes.iter().flat_map(|group| &group.names.all);
    let patterns = || listed(site.nodes.iter().map(|group| &group.names.pattern), "and");
    let list = request.text("exclude").unwrap_or_default();
    let excluded = hostlist::expand(list, site.nodes.iter().map(|group| group.names.all.len()).sum::<usize>() + 100)
        .unwrap_or_else(|| vec![list.into()]);
    let (mut excluded, mut named) = (BTreeSet::from_iter(&excluded), BTreeSet::from_iter(&layout.named));
    for (option, names) in [("nodelist", &mut named), ("exclude", &mut excluded)] {
        let known: BTreeSet<_> = if names.is_empty() { BTreeSet::new() } else { all().collect() };
        if let Some(unknown) = names.difference(&known).next() {
            let cause = format!("There is no node “{}”. The nodes are {}.", brief(unknown), patterns());
            exam.findings.push(Finding::new(option, option, cause).or_remove());
            names.clear();
        }
    }
    if let Some(both) = named.intersection(&excluded).next() {
        exam.findings.push(
            Finding::new("named and excluded", "exclude", format!("{both} is both asked for and excluded."))
                .or_remove(),
        );
        excluded.clear();
    }
    let among = |group: &NodeGroup, names: &BTreeSet<&String>| {
        if names.is_empty() { 0 } else { group.names.all.iter().filter(|name| names.contains(name)).count() as i64 }
    };
    let candidate = |group: &'a NodeGroup| {
        let named = among(group, &named);
        Candidate {
            group,
            named,
            count: if group.by_name_only { named } else { group.names.all.len() as i64 - among(group, &excluded) },
        }
    };
    let candidates: Vec<_> = site.nodes.iter().map(candidate).filter(|each| each.count > 0).collect();
    exam.needs.excluded = if excluded.is_empty() { String::new() } else { list.into() };
    if named.is_empty() {
        layout.named.clear();
    }
    if candidates.is_empty() {
        exam.findings.push(Finding::new("all excluded", "exclude", "No node is left for this job.").or_remove());
    }
    candidates
}

fn features(site: &Site, request: &JobRequest, reach: &mut Reach, exam: &mut Examination) {
    let known: BTreeSet<_> = site.nodes.iter().flat_map(|group| &group.features).map(String::as_str).collect();
    for (option, wanted) in
        ["constraint", "prefer", "batch"].into_iter().filter_map(|option| Some((option, request.text(option)?)))
    {
        let cause = match constraint::features(wanted).find(|name| !known.contains(name)) {
            _ if !constraint::is_well_formed(wanted) => {
                format!("--{option} takes features joined by & or |, such as a&(b|c).")
            }
            Some(unknown) => {
                format!("No node has the feature “{}”. The features are: {}.", brief(unknown), listed(&known, "and"))
            }
            None if option != "constraint" || reach.narrow(|group| constraint::allows(wanted, &group.features)) => {
                continue;
            }
            None => format!("No node that this job can have meets the constraint {}.", brief(wanted)),
        };
        let near = alternatives(option, wanted, known.iter().copied());
        exam.findings.push(Finding::new(option, option, cause).or_try(near.into_iter().take(1)).or_remove());
    }
}

fn partitions<'a>(site: &'a Site, request: &JobRequest, reach: &mut Reach<'a>, exam: &mut Examination) {
    let all = || site.partitions.keys().map(String::as_str);
    let asked: Vec<_> =
        request.text("partition").unwrap_or_default().split(',').filter(|name| !name.is_empty()).collect();
    let (has_gpus, typed) =
        (!reach.layout.gpus.is_empty(), reach.layout.gpus.iter().any(|want| want.gpu_type.is_some()));
    let default = site.partitions.iter().find(|(_, partition)| partition.default).map(|(name, _)| name.as_str());
    let others = alternatives("partition", asked.first().unwrap_or(&""), all());
    reach.partitions = all().collect();
    if let Some(unknown) = asked.iter().find(|name| !site.partitions.contains_key(**name)) {
        let known = if site.partitions.is_empty() {
            "This site has none".into()
        } else {
            format!("There are {} here", listed(all(), "and"))
        };
        let cause = format!("There is no partition “{}”. {known}.", brief(unknown));
        exam.findings.push(Finding::new("partition name", "partition", cause).or_try(others).or_remove());
        return reach.sound = false;
    }
    match default.filter(|_| asked.is_empty()).map_or(asked, |name| vec![name]) {
        _ if site.partitions.is_empty() => return,
        chosen if !chosen.is_empty() => reach.partitions.retain(|name| chosen.contains(name)),
        _ if has_gpus && !typed && site.default_gpu_type.is_none() => {
            let cause = format!(
                "A request must name a GPU type or a partition, of which there are {} here.",
                listed(all(), "and")
            );
            exam.findings.push(
                Finding::new("unplaced", "partition", cause)
                    .or_try(others.clone())
                    .or_try(site.gpus.keys().map(|name| with_gpu_type(request, name))),
            );
        }
        _ => {}
    }
    if !has_gpus
        && request.other_gres.is_empty()
        && reach.partitions.iter().all(|name| site.partitions[*name].gpu_jobs_only)
    {
        let cause = format!(
            "This job asks for no GPU, but the nodes of {} take GPU jobs only.",
            listed(&reach.partitions, "and")
        );
        let one = Fix::set("gres", gpu_value(request, "gres", None, 1));
        exam.findings.push(Finding::new("GPU jobs only", "gres", cause).or_try([one]).or_try(others));
    } else if !has_gpus && request.other_gres.is_empty() {
        reach.partitions.retain(|name| !site.partitions[*name].gpu_jobs_only);
    }
    let names = reach.partitions.clone();
    if !reach.narrow(|group| group.partitions.iter().any(|name| names.contains(&name.as_str())))
        && !reach.candidates.is_empty()
    {
        let cause = format!("The nodes that this job asks for are not in {}.", listed(&names, "or"));
        let fixes =
            all().map(|name| Fix::set("partition", name)).chain(["nodelist", "constraint", "exclude"].map(Fix::remove));
        exam.findings.push(Finding::new("partition's nodes", "partition", cause).or_try(fixes));
    }
}

fn gpu_types(site: &Site, request: &JobRequest, reach: &mut Reach, exam: &mut Examination) {
    let (option, has) = (gpu_option(request), |group: &NodeGroup, name: &str| group.gpus.contains_key(name));
    let default = site.default_gpu_type.as_ref().filter(|name| reach.groups().any(|group| has(group, name)));
    for index in 0..reach.layout.gpus.len() {
        let name = reach.layout.gpus[index].gpu_type.clone().or(default.cloned());
        reach.layout.gpus[index].gpu_type = name.clone();
        if reach.narrow(|group| name.as_ref().map_or(!group.gpus.is_empty(), |name| has(group, name)))
            || reach.candidates.is_empty()
        {
            continue;
        }
        let installed: BTreeSet<_> =
            site.nodes.iter().flat_map(|group| group.gpus.keys()).map(String::as_str).collect();
        let name = name.unwrap_or_default();
        let homes: BTreeSet<_> =
            site.nodes.iter().filter(|group| has(group, &name)).flat_map(|group| &group.partitions).collect();
        let placed =
            ["partition", "nodelist", "constraint", "exclude"].into_iter().filter(|option| request.has(option));
        let cause = match () {
            () if installed.is_empty() => "This site has no GPUs.".into(),
            () if name.is_empty() => "The nodes that this job asks for have no GPUs.".into(),
            () if !installed.contains(name.as_str()) => {
                format!("There is no GPU type “{}”. There are {} here.", brief(&name), listed(&installed, "and"))
            }
            () if !homes.is_empty() && homes.iter().all(|home| !reach.partitions.contains(&home.as_str())) => {
                format!(
                    "The {name} cards are in {} and not in {}.",
                    listed(&homes, "and"),
                    listed(&reach.partitions, "or")
                )
            }
            () => format!("The nodes that this job asks for have no {name} cards, or not with its other GPUs."),
        };
        let moves = homes.iter().map(|home| Fix::set("partition", home)).chain(placed.map(Fix::remove));
        let types = by_likeness(&name, installed.iter().copied())
            .into_iter()
            .take(6)
            .map(|(_, other)| with_gpu_type(request, other));
        exam.findings.push(Finding::new("gpu type", option, cause).or_try(moves.chain(types)).or_remove());
        return reach.layout.gpus.iter_mut().for_each(|want| want.gpu_type = None);
    }
}

pub fn of<'a>(site: &'a Site, request: &JobRequest, mut layout: Layout, exam: &mut Examination) -> Reach<'a> {
    let before = exam.findings.len();
    let candidates = nodes(site, request, &mut layout, exam);
    let mut reach = Reach { layout, candidates, partitions: Vec::new(), sound: exam.findings.len() == before };
    features(site, request, &mut reach, exam);
    partitions(site, request, &mut reach, exam);
    gpu_types(site, request, &mut reach, exam);
    let known = |entry: &&String| {
        site.other_gres.iter().any(|name| entry.split(':').next() == Some(name)) || entry.ends_with(":0")
    };
    if let Some(unknown) = request.other_gres.iter().find(|entry| !known(entry)) {
        let gpus: Vec<_> =
            request.text("gres").unwrap_or_default().split(',').filter(|entry| entry != unknown).collect();
        let as_type = site
            .gpus
            .contains_key(unknown.split(':').next().unwrap_or_default())
            .then(|| Fix::set("gres", format!("gpu:{unknown}")));
        let finding = Finding::new("other gres", "gres", format!("There is no resource “{}” here.", brief(unknown)));
        exam.findings.push(
            finding.or_try(as_type).or_try((!gpus.is_empty()).then(|| Fix::set("gres", gpus.join(",")))).or_remove(),
        );
    }
    reach
}
