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
mod containers;
mod exceptions;
mod faults;
mod files;
mod guards;
mod isolation;
mod job_form;
mod jobs;
mod journey;
mod limits;
mod mail;
mod members;
mod network;
mod outside;
mod projects;
mod real_sbatch;
mod requests;
mod routes;
mod running;
mod scheduling;
mod security;
mod sensors;
mod site_tools;
mod standing;
mod support;
