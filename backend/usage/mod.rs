//! Use over time. Attempts are split into days, the days are summed in blocks, and reports read the blocks.

mod blocks;
pub mod capacity;
mod cells;
pub mod export;
pub mod handlers;
pub mod report;
pub mod scope;
mod split;
pub mod statement;
pub mod sums;
#[cfg(test)]
mod tests;
pub mod totals;
