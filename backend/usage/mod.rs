//! GPU-hours over time: totals that are kept as attempts end, and the reports that read them.

pub mod handlers;
pub mod report;
pub mod totals;
