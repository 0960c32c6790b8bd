//! Projects, their members, and their allocations of GPU-hours.

pub mod allocations;
pub mod handlers;
pub mod ledger;
pub mod manage;
pub mod query;

scheduler_bridge::whole_number!(ProjectId);
scheduler_bridge::whole_number!(AllocationId);
