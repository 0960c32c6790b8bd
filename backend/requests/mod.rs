//! All that people ask for and others decide: accounts, projects, hours, memberships and exceptions.
//!
//! A request is read from its form twice by the same function: when it is asked, and when it is approved, with the
//! decider's changes laid over it. So nothing is approved that could not be asked for at that moment.

pub mod api;
pub mod ask;
mod background;
pub mod decide;
pub mod inbox;
pub mod pages;
pub mod query;
mod read;
pub mod store;

use frontend::data::Offer;
pub use read::Asker;

use crate::app::App;

pub fn offer(app: &App, projects: Vec<String>) -> Offer {
    let site = &app.machine.site;
    let qos = site.qos.iter().filter(|(_, qos)| qos.projects.is_some()).map(|(name, _)| name.clone()).collect();
    Offer { projects, gpu_types: site.gpus.iter().map(|(name, gpu)| (name.clone(), gpu.price)).collect(), qos }
}
