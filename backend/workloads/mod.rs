//! The built-in workloads as jobs: alone, in chains, and as the admins' benchmark.

pub mod benchmark_handlers;
pub mod benchmarks;
pub mod chains;
