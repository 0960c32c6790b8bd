//! What is left of an allocation, day by day, and where the recent pace leads.

use chrono::{Days, NaiveDate};
use leptos::prelude::*;

use super::chart::Axis;
use super::filters::JobsDuring;
use super::marks::Marks;
use crate::data::{Allocation, BurnDown, Measure, Period, Project, day};
use crate::frame::frame;

/// More days share a point.
const POINTS: usize = 40;

pub fn burn_down(project: &Project, allocation: &Allocation, BurnDown { from, left }: &BurnDown) -> AnyView {
    let zone = frame().site_zone;
    let (axis, last) = (Axis::to(allocation.granted.0, Measure::Charged), allocation.terms(zone).until);
    let days = Period { from: *from, to: last }.days() as f64;
    let end_of = |day: NaiveDate| (((day - *from).num_days() + 1) as f64 / days).min(1.0);
    let line = |marks: &mut Marks, class, (x1, y1): (f64, i64), (x2, y2): (f64, i64)| {
        marks.line(class, [x1, x2], [y1, y2].map(|y| axis.y(y.max(0))))
    };
    let (mut marks, mut before) = (Marks::default(), (0.0, allocation.granted.0));
    line(&mut marks, "even", before, (1.0, 0));
    let (step, jobs) = (left.len().div_ceil(POINTS).max(1), JobsDuring::new([("project", project.name.clone())]));
    for (first, amounts) in (0..).step_by(step).zip(left.chunks(step)) {
        let period = Period { from: *from + Days::new(first), to: *from + Days::new(first + amounts.len() as u64 - 1) };
        let point = (end_of(period.to), amounts[amounts.len() - 1]);
        line(&mut marks, "course", before, point);
        let words = [day(period.to), [&axis.unit.show(point.1.max(0)), " ", axis.unit.name, " left"].concat()];
        marks.strip([before.0, point.0 - before.0], &jobs.of(period), &words);
        before = point;
    }
    let mut legend = vec![("course".into(), "Left".into()), ("even".into(), "If spent evenly".to_owned())];
    let runs_out = project.runs_out_at.filter(|_| before.1 > 0).map(|at| at.with_timezone(&zone).date_naive());
    if let Some(out) = runs_out {
        line(&mut marks, "ahead", before, (end_of(out), 0));
        legend.push(("ahead".into(), format!("At the recent pace, it runs out on {}", day(out))));
    }
    let pattern = if days > 200.0 { "%b %Y" } else { "%-d %b" };
    let labels =
        [0.08, 0.36, 0.64, 0.92].map(|at| (at, (*from + Days::new((at * days) as u64)).format(pattern).to_string()));
    let lasts = if runs_out.is_none() && before.1 > 0 { ", which they should last until" } else { "" };
    let caption = format!("{} left, up to {}{lasts}", axis.unit.name, day(last));
    axis.figure(caption, marks, labels.into(), legend)
}
