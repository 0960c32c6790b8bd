//! One function for each page, and one for each set of parts that an island replaces.

pub mod account;
pub mod cluster;
pub mod entry;
pub mod error;
pub mod home;
pub mod inbox;
pub mod job;
pub mod job_form;
pub mod jobs;
pub mod password;
pub mod project;
pub mod projects;
pub mod saved;
pub mod usage;
pub mod users;
