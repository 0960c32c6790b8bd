//! Drives the real program: its server, helper and sandbox, with a real SMTP server and a real browser.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod accounts;
mod as_root;
mod browser;
mod check;
mod command_line;
mod files;
mod guards;
mod isolation;
mod job_form;
mod jobs;
mod journey;
mod projects;
mod real_sbatch;
mod routes;
mod support;
