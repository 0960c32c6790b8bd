//! Times and sizes in words. Times are in the viewer's zone.

use chrono::Datelike;
use leptos::prelude::*;
use scheduler_bridge::units::{MebiBytes, Minutes, grouped};

use crate::data::{Time, day};
use crate::frame::frame;

/// As short as stays unambiguous: the clock alone for today, and the year only if it is another.
pub fn moment(at: Time) -> String {
    let frame = frame();
    let (local, now) = (at.with_timezone(&frame.zone), frame.now.with_timezone(&frame.zone));
    let pattern = match local.date_naive() {
        day if day == now.date_naive() => "%H:%M",
        day if day.year() == now.year() => "%-d %b, %H:%M",
        _ => "%-d %b %Y, %H:%M",
    };
    local.format(pattern).to_string()
}

/// A moment, in full when pointed at.
pub fn when(at: Time) -> AnyView {
    let full = at.with_timezone(&frame().zone).format("%-d %B %Y, %H:%M:%S %Z").to_string();
    view! {
        <time datetime=at.to_rfc3339() title=full>
            {moment(at)}
        </time>
    }
    .into_any()
}

pub fn date(at: Time) -> String {
    day(at.with_timezone(&frame().site_zone).date_naive())
}

/// The last day of a span that ends at midnight.
pub fn last_day(end: Time) -> String {
    date(end - chrono::Duration::seconds(1))
}

pub fn duration(seconds: i64) -> String {
    match (seconds / 60, seconds % 60) {
        (0, seconds) => format!("{seconds} s"),
        (minutes @ 1..10, seconds @ 1..) => format!("{minutes} min {seconds} s"),
        (minutes, _) => Minutes(minutes).to_string(),
    }
}

pub fn bytes(count: u64) -> String {
    match count.checked_ilog2().unwrap_or(0) / 10 {
        0 => format!("{count} B"),
        step => {
            let step = step.min(4);
            format!("{:.1} {}iB", count as f64 / (1_u64 << (10 * step)) as f64, ["K", "M", "G", "T"][step as usize - 1])
        }
    }
}

pub fn memory(size: MebiBytes) -> String {
    bytes(size.0.unsigned_abs().saturating_mul(1 << 20)).replace(".0 ", " ")
}

pub fn counted(count: impl Into<i64>, noun: &str) -> String {
    match count.into() {
        1 => format!("1 {noun}"),
        count => format!("{} {noun}s", grouped(count.unsigned_abs())),
    }
}
