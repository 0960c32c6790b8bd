//! Sensor readings over time, as four small plots. A quantity that the card does not report has none.

use leptos::prelude::*;
use scheduler_bridge::scheduler::Reading;

use super::group;
use super::text::moment;
use crate::data::Point;

/// Its name, its unit, the least that its axis reaches, and its value.
type Quantity = (&'static str, &'static str, f32, fn(&Reading) -> Option<f32>);

const QUANTITIES: [Quantity; 4] = [
    ("Busy", "%", 100.0, |reading| reading.busy_percent),
    ("GPU memory", " GiB", 1.0, |reading| reading.memory_mb.map(|size| size / 1024.0)),
    ("Temperature", " °C", 100.0, |reading| reading.celsius),
    ("Power", " W", 10.0, |reading| reading.watts),
];

fn amount(value: f32, unit: &str) -> String {
    format!("{value:.*}{unit}", usize::from(unit == " GiB" && value.fract() != 0.0))
}

/// Such as `97% busy · 31.2 GiB · 71 °C · 288 W`.
pub fn in_words(reading: &Reading) -> String {
    let values = QUANTITIES.iter().filter_map(|(_, unit, _, value)| {
        Some(amount(value(reading)?, unit).replace('%', "% busy").replace(' ', "\u{a0}"))
    });
    values.collect::<Vec<_>>().join(" · ")
}

fn plot(points: &[Point], (colour, (name, unit, least, value)): (usize, Quantity)) -> Option<AnyView> {
    let values: Vec<_> = points.iter().filter_map(|point| Some((point.at, value(&point.reading)?))).collect();
    let (first, last) = (values.first()?.0, values.last()?.0);
    let peak = values.iter().map(|value| value.1).fold(0.0, f32::max);
    let step = 10_f32.powf(peak.max(least).log10().floor());
    let top = (peak.max(least) / step).ceil() * step;
    let span = (last - first).num_seconds().max(1) as f32;
    let place = |x: f32, value: f32| format!("{x:.1},{:.1}", 100.0 * (1.0 - value / top));
    let line = match values.as_slice() {
        [(_, only)] => vec![place(0.0, *only), place(1000.0, *only)],
        all => {
            all.iter().map(|(at, value)| place(1000.0 * (*at - first).num_seconds() as f32 / span, *value)).collect()
        }
    };
    let (line, summary) = (line.join(" "), format!("peak {}", amount(peak, unit)));
    let (area, label) = (format!("0,100 {line} 1000,100"), format!("{name} over time, {summary}"));
    let view = view! {
        <figure class=format!("plot series-{colour}")>
            <figcaption>{name} <span class="minor">{summary}</span></figcaption>
            <span class="minor">{amount(top, unit)}</span>
            <svg viewBox="0 0 1000 100" preserveAspectRatio="none" role="img" aria-label=label>
                <polygon points=area />
                <polyline points=line />
            </svg>
            <div class="minor">
                <span>{moment(first)}</span>
                <span>{moment(last)}</span>
            </div>
        </figure>
    };
    Some(view.into_any())
}

pub fn plots(points: &[Point]) -> AnyView {
    group("plots", QUANTITIES.into_iter().enumerate().filter_map(|quantity| plot(points, quantity)))
}
