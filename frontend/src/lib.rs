//! Pages and components: functions from view data to HTML, with no database.
#![recursion_limit = "256"]

pub mod data;
mod frame;
pub mod pages;
mod ui;

pub use frame::{Frame, Page, Viewer, render_page, render_parts, with_silence};
pub use islands::uploaded;
pub use leptos::prelude::AnyView;
pub use ui::form::Form;
pub use ui::screen::Screen;
pub use ui::text::bytes;
