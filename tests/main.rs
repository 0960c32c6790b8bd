//! Drives the real program: its server, helper and sandbox, with a real SMTP server and a real browser.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod accounts;
mod as_root;
mod audit;
mod browser;
mod browser_requests;
mod check;
mod class_list;
mod command_line;
mod exceptions;
mod files;
mod guards;
mod isolation;
mod job_form;
mod jobs;
mod journey;
mod mail;
mod members;
mod outside;
mod projects;
mod real_sbatch;
mod requests;
mod routes;
mod security;
mod site_tools;
mod standing;
mod support;
