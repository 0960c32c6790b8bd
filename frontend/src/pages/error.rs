use leptos::prelude::*;

use crate::Page;
use crate::ui::{Panel, link};

pub fn page(title: &'static str, message: String) -> Page {
    Page::new(
        title,
        view! {
            <Panel title=title>
                <p>{message}</p>
                <p>{link("/", "Go to the home page")}</p>
            </Panel>
        },
    )
}
