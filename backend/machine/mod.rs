//! The machine itself: what admins decide about it, and what its sensors show.

pub mod conditions;
pub mod handlers;
mod outages;
pub mod sensors;
mod trace;
