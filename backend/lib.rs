//! The portal. Each feature's folder holds its operations with their SQL, and thin page and API handlers.
//!
//! An operation takes the acting user and decides access itself, so pages, API and command line cannot differ.

mod accounts;
mod app;
pub mod cli;
mod clock;
mod config;
mod db;
mod demo;
mod error;
mod files;
mod input;
mod jobs;
mod mail;
mod projects;
mod secret;
mod throttle;
mod usage;
mod web;

pub use web::routes::route_list;
