//! “Which card suits this?”, inside the job form.

use leptos::prelude::*;
use scheduler_bridge::advisor::Advice;
use scheduler_bridge::problem::Fix;
use scheduler_bridge::units::GpuSeconds;

use super::JobForm;
use crate::ui::form::fix_button;
use crate::ui::table::{Column, table};
use crate::ui::text::duration;
use crate::ui::two_lines;

pub const CHECKED: [&str; 3] = ["advisor.memory", "advisor.operations", "advisor.gpus"];

pub struct Suggestion {
    pub advice: Advice,
    /// Makes the job use that card.
    pub fix: Fix,
}

fn time(seconds: f64) -> String {
    match seconds {
        ..1.0 => "under 1 s".into(),
        600.0..3600.0 => format!("{:.1} min", seconds / 60.0),
        36_000.0..1e9 => duration((seconds / 3600.0).round() as i64 * 3600),
        1e9.. => "decades".into(),
        _ => duration(seconds.round() as i64),
    }
}

pub fn ranking(suggestions: &[Suggestion]) -> AnyView {
    let timed = suggestions.iter().any(|each| each.advice.seconds.is_some());
    let row = |Suggestion { advice, fix }: &Suggestion| {
        let remark =
            advice.objection.clone().or(advice.nodes.as_ref().map(|node| format!("On {node}, which has more memory.")));
        let (speed, cost) = match timed {
            true => {
                (advice.seconds.map(time), advice.gpu_hours.map(|hours| GpuSeconds((hours * 3600.0) as i64).in_hours()))
            }
            false => (
                advice.tflops.map(|rate| ((100.0 * rate).round() / 100.0).to_string()),
                advice.relative_cost.map(|cost| format!("{cost:.1}×")),
            ),
        };
        let source = speed.as_ref().map(|_| if advice.measured { "measured" } else { "at peak" }.to_owned());
        let [speed, cost] = [speed, cost].map(|text| text.unwrap_or_else(|| "–".into()));
        vec![
            two_lines(advice.gpu_type.clone(), remark),
            two_lines(speed, source),
            cost.into_any(),
            advice.objection.is_none().then(|| fix_button(fix)).into_any(),
        ]
    };
    let [speed, cost] =
        if timed { ["Time", "GPU-hours"] } else { ["TFLOP/s", "Cost of the same work"] }.map(Column::Number);
    let ranking = (!suggestions.is_empty()).then(|| {
        view! {
            {table(&[Column::Text("Card"), speed, cost, Column::Actions], suggestions.iter().map(row))}
            <p class="minor">
                "Real programs reach a fraction of these rates, so use this to compare cards, not to set a time limit."
            </p>
        }
    });
    view! {
        <div class="compact" id="advice">
            {ranking}
        </div>
    }
    .into_any()
}

pub fn fields(JobForm { form, suggestions, .. }: &JobForm) -> AnyView {
    let precisions = [
        ("", "Choose…"),
        ("fp64", "Double (FP64)"),
        ("fp64_tensor", "Double, matrix products"),
        ("fp32", "Single (FP32)"),
        ("tf32", "TF32"),
        ("bf16", "BF16"),
        ("fp16", "Half (FP16)"),
        ("fp8", "FP8"),
    ];
    view! {
        <details class="advisor" open=!suggestions.is_empty()>
            <summary>"Which card suits my work?"</summary>
            <div class="stack">
                <div class="pair">
                    {form.field("advisor.precision", "Precision").select(precisions)}
                    {form.field(CHECKED[0], "GPU memory needed, in GB").optional().text()}
                    {form.field(CHECKED[1], "Operations in all (optional)").optional().hint("Such as 1e18.").text()}
                    {form.field(CHECKED[2], "GPUs that share the work").optional().default(1).input("number", "off")}
                </div>
                {ranking(suggestions)}
            </div>
        </details>
    }
    .into_any()
}
