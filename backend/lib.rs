//! The portal. Each feature's folder holds its operations with their SQL, and thin page and API handlers.
//!
//! An operation takes the acting user and decides access itself, so pages, API and command line cannot differ.

mod accounts;
mod app;
mod audit;
mod chores;
pub mod cli;
mod clock;
mod commands;
mod config;
mod db;
mod demo;
mod error;
mod exceptions;
mod files;
mod history;
mod input;
mod interactive;
mod jobs;
mod machine;
mod mail;
mod metrics;
mod operation;
mod projects;
mod requests;
mod secret;
mod slots;
mod slurm;
mod spreadsheet;
mod throttle;
mod usage;
mod web;
mod workloads;

pub use web::routes::route_list;
