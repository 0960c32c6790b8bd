//! Projects, their members, and their allocations of GPU-hours.

pub mod allocations;
pub mod api;
pub mod handlers;
pub mod invitations;
pub mod ledger;
pub mod manage;
pub mod member_pages;
pub mod members;
pub mod query;
pub mod refunds;
pub mod warnings;

scheduler_bridge::whole_number!(ProjectId);
scheduler_bridge::whole_number!(AllocationId);
