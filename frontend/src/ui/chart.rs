//! Charts, in SVG. Widths are percentages, so the bars stretch while the text keeps its size.

use leptos::prelude::*;
use scheduler_bridge::units::{GpuSeconds, grouped};

use super::allocation::meter;
use super::filters::JobsDuring;
use super::marks::{Marks, PLOT_HEIGHT, Piece, TOP, percent, px};
use crate::data::{Amounts, Grain, Measure, Period, Usage, day};

/// What amounts are counted in.
#[derive(Clone, Copy)]
pub struct Unit {
    pub name: &'static str,
    size: i64,
}

impl Unit {
    /// One in which `peak` is more than a few.
    pub fn of(measure: Measure, peak: i64) -> Self {
        let (name, size) = match (measure, peak) {
            (Measure::Jobs, _) => ("jobs", 1),
            (Measure::Energy, ..10_800_000) => ("Wh", 3600),
            (Measure::Energy, _) => ("kWh", 3_600_000),
            (Measure::CpuHours, ..10_800) => ("CPU-minutes", 60),
            (Measure::CpuHours, _) => ("CPU-hours", 3600),
            (_, ..180) => ("GPU-seconds", 1),
            (_, 180..10_800) => ("GPU-minutes", 60),
            _ => ("GPU-hours", 3600),
        };
        Self { name, size }
    }

    pub fn show(self, amount: i64) -> String {
        match self.size {
            1 => grouped(amount.unsigned_abs()),
            size => GpuSeconds((i128::from(amount) * 3600 / i128::from(size)) as i64).in_hours(),
        }
    }
}

/// The vertical axis: up to four whole steps.
pub(super) struct Axis {
    pub unit: Unit,
    step: i64,
    lines: i64,
}

/// Short enough for an axis.
fn brief(number: i64) -> String {
    match number {
        1_000_000.. => format!("{}M", number as f64 / 1e6),
        10_000.. => format!("{}k", number / 1000),
        _ => grouped(number.unsigned_abs()),
    }
}

impl Axis {
    pub fn to(peak: i64, measure: Measure) -> Self {
        let (peak, unit) = (peak.max(1), Unit::of(measure, peak));
        let mut steps = (0..12).flat_map(|power| [1, 2, 5].map(|digit| digit * 10_i64.pow(power)));
        let step = steps.find(|step| step.saturating_mul(unit.size * 4) >= peak).unwrap_or(peak);
        Self { unit, step, lines: (peak - 1) / step.saturating_mul(unit.size) + 1 }
    }

    pub fn y(&self, amount: i64) -> f64 {
        TOP + PLOT_HEIGHT * (1.0 - amount as f64 / (self.lines as f64 * self.step as f64 * self.unit.size as f64))
    }

    /// `labels` stand below it, each at its share of the width. `legend` has classes and their names.
    pub fn figure(
        &self,
        caption: String,
        marks: Marks,
        labels: Vec<(f64, String)>,
        legend: Vec<(String, String)>,
    ) -> AnyView {
        let grid = (0..=self.lines).map(|line| {
            let level = px(TOP + PLOT_HEIGHT * (1.0 - line as f64 / self.lines as f64)).text();
            view! {
                <line x2="100%" y1=level.clone() y2=level.clone() />
                <text class="level" x="-8" y=level>
                    {brief(line * self.step)}
                </text>
            }
        });
        let labels = labels.into_iter().map(|(at, label)| {
            view! {
                <text class="period" x=percent(at).text() y="200">
                    {label}
                </text>
            }
        });
        let legend = legend.into_iter().map(|(class, name)| view! { <li class=class>{name}</li> });
        let label = caption.clone();
        view! {
            <figure class="chart">
                <figcaption class="minor">{caption}</figcaption>
                <svg height="206" role="group" aria-label=label>
                    {grid.collect_view()}
                    {labels.collect_view()}
                    <g inner_html=marks.finish()></g>
                </svg>
                <ul class="legend">{legend.collect_view()}</ul>
            </figure>
        }
        .into_any()
    }
}

fn name(period: Period, per: Grain) -> String {
    match period.days() {
        1 => day(period.from),
        _ if per == Grain::Month && per.around(period.from) == period => period.from.format("%B %Y").to_string(),
        _ => format!("{} to {}", period.from.format("%-d %b"), day(period.to)),
    }
}

/// Short enough for a tip.
fn cut(name: &str) -> &str {
    name.char_indices().nth(22).map_or(name, |(end, _)| &name[..end])
}

/// Each series has its colour, its name, and an amount for each of the periods.
fn stacked(usage: &Usage, measure: Measure, what: &str, series: Vec<(usize, String, Vec<i64>)>) -> AnyView {
    let count = usage.periods.len();
    let total = |period: usize| series.iter().map(|(.., values)| values[period]).sum::<i64>();
    let (axis, slot) = (Axis::to((0..count).map(total).max().unwrap_or(0), measure), 1.0 / count as f64);
    let (mut marks, jobs) = (Marks::default(), JobsDuring::new(usage.filters.iter().cloned()));
    for index in (0..count).filter(|index| total(*index) > 0) {
        let (period, left, mut below) = (usage.periods[index].0, index as f64 * slot, 0);
        let mut lines = vec![name(period, usage.per), [&axis.unit.show(total(index)), " ", axis.unit.name].concat()];
        for (colour, name, values) in series.iter().filter(|(.., values)| values[index] > 0) {
            let (bottom, top) = (axis.y(below), axis.y(below + values[index]));
            below += values[index];
            lines.extend((series.len() > 1).then(|| [cut(name), ": ", &axis.unit.show(values[index])].concat()));
            marks.bar(*colour, [left, slot], [top, bottom]);
        }
        marks.strip([left, slot], &jobs.of(period), &lines);
    }
    // Counted back from the last, and sparse enough for a phone.
    let pattern = if usage.range.days() > 366 {
        "%b %Y"
    } else if usage.per == Grain::Month {
        "%b"
    } else {
        "%-d %b"
    };
    let labels = (0..count).rev().step_by(count.div_ceil(if pattern == "%b" { 6 } else { 4 }));
    let labels =
        labels.map(|index| ((index as f64 + 0.5) * slot, usage.periods[index].0.from.format(pattern).to_string()));
    let simulated = if usage.total.simulated_gpu_seconds > 0 { ", with simulated GPUs" } else { "" };
    let caption = format!("{}{what} per {}{simulated}", axis.unit.name.replace("jobs", "Jobs"), usage.per.key());
    let legend = series.iter().map(|(colour, name, _)| (format!("series-{colour}"), name.clone())).collect();
    axis.figure(caption, marks, labels.collect(), legend)
}

/// The largest groups, and all others together.
pub fn chart(usage: &Usage) -> AnyView {
    let of = |amounts: &Amounts| usage.measure.of(amounts);
    let mut series = Vec::from_iter(
        usage.series.iter().map(|(name, amounts)| (name.clone(), Vec::from_iter(amounts.iter().map(of)))),
    );
    let rest = usage
        .periods
        .iter()
        .enumerate()
        .map(|(at, (_, all))| of(all) - series.iter().map(|each| each.1[at]).sum::<i64>());
    let rest = (format!("{} more", grouped((usage.group_count - series.len()) as u64)), rest.collect());
    series.extend((usage.group_count > series.len()).then_some(rest));
    let series = series.into_iter().enumerate().map(|(colour, (name, values))| (colour, name, values));
    let what = match usage.measure {
        Measure::Charged => " charged",
        Measure::GpuHours => " on the cards",
        Measure::Jobs => " started",
        Measure::Lost => " lost",
        Measure::CpuHours | Measure::Energy => "",
    };
    stacked(usage, usage.measure, what, series.collect())
}

pub fn losses(usage: &Usage) -> AnyView {
    let each = |of: fn(&Amounts) -> i64| Vec::from_iter(usage.periods.iter().map(|(_, amounts)| of(amounts)));
    let failed = (3, "Failed jobs".into(), each(|all| all.failed_gpu_seconds));
    let idle = (2, "Idle in other jobs".into(), each(|all| all.lost_gpu_seconds - all.failed_gpu_seconds));
    let measured = usage.total.measured_gpu_seconds > 0;
    stacked(usage, Measure::Lost, " lost", [failed].into_iter().chain(measured.then_some(idle)).collect())
}

pub struct Bar {
    pub amount: f64,
    /// Those of one series have one colour.
    pub series: String,
    pub label: String,
    pub href: String,
    pub lines: Vec<String>,
}

/// Plain numbers, side by side.
pub fn bars(caption: String, bars: Vec<Bar>) -> AnyView {
    let (count, slot) = (bars.len(), 1.0 / bars.len().max(8) as f64);
    let axis = Axis::to(bars.iter().map(|bar| bar.amount.ceil() as i64).max().unwrap_or(0), Measure::Jobs);
    let series = Vec::from_iter(std::collections::BTreeSet::from_iter(bars.iter().map(|bar| bar.series.clone())));
    let colour = |name: &String| series.partition_point(|other| other < name) % 6;
    let labels = (0..count)
        .rev()
        .step_by(count.max(8).div_ceil(4))
        .map(|index| ((index as f64 + 0.5) * slot, bars[index].label.clone()))
        .collect();
    let mut marks = Marks::default();
    for (index, bar) in bars.iter().enumerate() {
        let (place, height) = ([index as f64 * slot, slot], bar.amount * (axis.y(0) - axis.y(1)));
        marks.bar(colour(&bar.series), place, [axis.y(0) - height, axis.y(0)]);
        marks.strip(place, &bar.href, &bar.lines);
    }
    axis.figure(
        caption,
        marks,
        labels,
        series.iter().map(|name| (format!("series-{}", colour(name)), name.clone())).collect(),
    )
}

/// Each row is a name, the address of its jobs, an amount, and that in words.
pub fn ranking(rows: Vec<(String, String, i64, String)>) -> AnyView {
    let most = rows.iter().map(|row| row.2).max().unwrap_or(0) as f64;
    let rows = rows.into_iter().map(|(name, href, amount, words)| {
        view! {
            <li>
                <a href=href>{name}</a>
                <span class="number">{words}</span>
                {meter(&[("used", amount as f64)], most)}
            </li>
        }
    });
    view! { <ul class="ranking">{rows.collect_view()}</ul> }.into_any()
}

#[cfg(test)]
mod tests {
    use super::{Axis, Measure};

    #[test]
    fn the_axis_covers_its_peak_in_two_to_four_steps() {
        for peak in (1..14).flat_map(|power| [2, 3, 7].map(|digit| digit * 9_i64.pow(power))) {
            let Axis { unit, step, lines } = Axis::to(peak, Measure::Charged);
            assert!(
                (2..=4).contains(&lines) && (0..step * unit.size).contains(&(lines * step * unit.size - peak)),
                "{peak}"
            );
        }
    }
}
