//! Use over time, as stacked bars in SVG. Widths are percentages, so the bars stretch while the text keeps its size.

use leptos::prelude::*;
use scheduler_bridge::units::{GpuSeconds, grouped};

use crate::data::{Range, Usage};

/// Further groups are drawn together.
const COLOURS: usize = 5;
const TOP: f64 = 10.0;
const PLOT_HEIGHT: f64 = 170.0;

type Series = (String, Vec<GpuSeconds>);

fn series(usage: &Usage) -> Vec<Series> {
    let named = if usage.groups.len() > COLOURS + 1 { COLOURS } else { usage.groups.len() };
    let (named, rest) = usage.groups.split_at(named);
    let together =
        (0..usage.periods.len()).map(|period| rest.iter().map(|group| group.charged_by_period[period]).sum());
    let rest = (!rest.is_empty()).then(|| (format!("{} more", rest.len()), together.collect()));
    named.iter().map(|group| (group.name.clone(), group.charged_by_period.clone())).chain(rest).collect()
}

/// The axis: its unit's name and size in seconds, and a whole step that covers `peak` seconds in at most four.
fn axis(peak: i64) -> (&'static str, i64, i64) {
    let (name, unit) = match peak {
        ..180 => ("GPU-seconds", 1),
        180..10_800 => ("GPU-minutes", 60),
        _ => ("GPU-hours", 3600),
    };
    let mut steps = (0..12).flat_map(|power| [1, 2, 5].map(|digit| digit * 10_i64.pow(power)));
    (name, unit, steps.find(|step| step * unit * 4 >= peak).unwrap_or(1))
}

pub fn chart(usage: &Usage) -> AnyView {
    let series = series(usage);
    let count = usage.periods.len();
    let total = |period: usize| series.iter().map(|(_, values)| values[period]).sum::<GpuSeconds>();
    let peak = (0..count).map(|period| total(period).0).max().unwrap_or(0).max(1);
    let (unit_name, unit, step) = axis(peak);
    let lines = (peak + step * unit - 1) / (step * unit);
    let y = |seconds: i64| TOP + PLOT_HEIGHT * (1.0 - seconds as f64 / (lines * step * unit) as f64);
    let x = |slots: f64| format!("{:.2}%", 100.0 * slots / count as f64);
    let px = |value: f64| format!("{value:.1}");
    let (period, short, long) =
        if usage.range == Range::Year { ("month", "%b", "%B %Y") } else { ("day", "%-d %b", "%-d %B %Y") };
    let amount = |seconds: GpuSeconds| match unit {
        3600 => seconds.in_hours(),
        60 => format!("{:.1}", seconds.0 as f64 / 60.0),
        _ => seconds.0.to_string(),
    };

    let grid = (0..=lines).map(|line| {
        let level = px(y(line * step * unit));
        view! {
            <line x2="100%" y1=level.clone() y2=level.clone() />
            <text class="level" x="-8" y=level>
                {grouped((line * step).unsigned_abs())}
            </text>
        }
    });
    let bars = (0..count).filter(|index| total(*index).0 > 0).map(|index| {
        let mut tip = format!("{}: {} {unit_name}", usage.periods[index].format(long), amount(total(index)));
        let (mut below, mut parts) = (0, Vec::new());
        for (colour, (name, values)) in series.iter().enumerate().filter(|(_, (_, values))| values[index].0 > 0) {
            let (bottom, top) = (y(below), y(below + values[index].0));
            below += values[index].0;
            if series.len() > 1 {
                tip += &format!("\n{name}: {}", amount(values[index]));
            }
            parts.push(view! {
                <rect
                    class=format!("series-{colour}")
                    x=x(index as f64 + 0.14)
                    width=x(0.72)
                    y=px(top)
                    height=px(bottom - top)
                />
            });
        }
        view! { <g>{leptos::svg::title().child(tip)}{parts}</g> }
    });
    // Counted back from today, and sparse enough for a phone.
    let labels =
        (0..count).rev().step_by(count.div_ceil(if usage.range == Range::Year { 6 } else { 4 })).map(|index| {
            view! {
                <text class="period" x=x(index as f64 + 0.5) y="200">
                    {usage.periods[index].format(short).to_string()}
                </text>
            }
        });
    let legend = series.iter().enumerate().map(|(colour, (name, _))| {
        view! { <li class=format!("series-{colour}")>{name.clone()}</li> }
    });
    let simulated = usage.groups.iter().any(|group| group.simulated_gpu_seconds.0 > 0);
    let caption = format!("{unit_name} charged per {period}{}", if simulated { ", with simulated GPUs" } else { "" });
    let label = caption.clone();
    view! {
        <figure class="chart">
            <figcaption class="minor">{caption}</figcaption>
            <svg height="206" role="img" aria-label=label>
                {grid.collect_view()}
                {bars.collect_view()}
                {labels.collect_view()}
            </svg>
            <ul class="legend">{legend.collect_view()}</ul>
        </figure>
    }
    .into_any()
}

#[cfg(test)]
mod tests {
    use super::axis;

    #[test]
    fn the_axis_covers_its_peak_in_two_to_four_steps() {
        for peak in (1..14).flat_map(|power| [2, 3, 7].map(|digit| digit * 9_i64.pow(power))) {
            let (_, unit, step) = axis(peak);
            assert!((step * unit + 1..=4 * step * unit).contains(&peak), "{peak}");
        }
    }
}
