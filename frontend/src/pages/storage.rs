//! What a user keeps on the machine, against their quota.

use leptos::prelude::*;

use super::account::account_heading;
use crate::data::{Image, Storage};
use crate::ui::allocation::meter;
use crate::ui::form::post_button;
use crate::ui::table::{Column, table};
use crate::ui::text::{bytes, when};
use crate::ui::{card, empty, quiet};
use crate::{Form, Page};

pub fn page(Storage { home_bytes, quota_bytes, images, registries }: Storage, form: Form) -> Page {
    let in_images: u64 = images.iter().map(|image| image.bytes).sum();
    let used = home_bytes.unwrap_or(0) + in_images;
    let counted = match home_bytes {
        Some(home) => format!("Your home holds {}, and your images {}.", bytes(home), bytes(in_images)),
        None => "Your home is your Unix account's, so only your images count.".into(),
    };
    let amount =
        view! { <span class="number">{format!("{} of {}", bytes(used), bytes(quota_bytes))}</span> }.into_any();
    let rule =
        quiet(format!("{counted} Past the quota, uploads are refused, and a job that goes on writing is stopped."));
    let quota = card("Quota", Some(amount), [meter(&[("used", used as f64)], quota_bytes as f64), rule]);

    let row = |image: Image| {
        let delete = post_button("/account/storage/delete-image", vec![("name", image.name)], "Delete", "danger");
        vec![
            view! { <code>{image.option}</code> }.into_any(),
            when(image.changed_at),
            bytes(image.bytes).into_any(),
            delete,
        ]
    };
    let columns = [Column::Text("Image"), Column::Text("Stored"), Column::Number("Size"), Column::Actions];
    let list = match (images.is_empty(), registries.as_deref()) {
        (false, _) => table(&columns, images.into_iter().map(row)),
        (true, None) => empty("This machine runs no containers.", None),
        (true, Some([])) => empty("This site lists no registry, so give --container-image a .sqsh or .sif file.", None),
        (true, Some(all)) => empty(format!("An image that a job pulls from {} is kept here.", all.join(" or ")), None),
    };
    Page::of("Storage", [account_heading(), quota, card("Container images", None, [form.general_problems(), list])])
}
