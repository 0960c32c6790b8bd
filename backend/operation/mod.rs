//! Running the portal itself: its banner and pauses, its health, and new rules.

pub mod doctor;
pub mod handlers;
pub mod reload;
pub mod restored;
pub mod status;
