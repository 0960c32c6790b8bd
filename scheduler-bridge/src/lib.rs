//! Job requests, a site's hardware and rules, and the schedulers that run jobs. Nothing here knows HTTP or SQL.

pub mod advisor;
mod command;
pub mod container;
pub mod draft;
pub mod embedded;
pub mod host;
pub mod network;
pub mod output;
pub mod problem;
pub mod recipe;
pub mod request;
pub mod rules;
pub mod scheduler;
pub mod script;
pub mod site;
pub mod slurm;
pub mod terminal;
pub mod units;
