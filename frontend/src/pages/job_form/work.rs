//! The presets, each followed by its own fields. The style sheet shows those of the chosen one, with no script.

use leptos::prelude::*;
use scheduler_bridge::site::{Field, Kind, Preset, Site};

use crate::Form;
use crate::ui::form::choice;
use crate::ui::two_lines;

fn control(form: &Form, preset: &Preset, field: &Field) -> AnyView {
    let key = preset.key(field);
    let label = if field.optional && field.kind != Kind::Code {
        format!("{} (optional)", field.label)
    } else {
        field.label.clone()
    };
    let input = form.field(&key, &label).optional().default(&field.default).hint(&field.hint);
    match field.kind {
        _ if !field.choices.is_empty() => input.select(field.choices.iter().map(|choice| (choice, choice))),
        Kind::Code => view! { <div class="wide">{input.textarea(5, "code")}</div> }.into_any(),
        Kind::Number => input.input("number", "off"),
        Kind::File | Kind::Program => {
            let upload = form
                .field(&format!("upload:{key}"), &format!("{label}: upload it"))
                .optional()
                .hint(&field.hint)
                .input("file", "off");
            vec![upload, form.field(&key, "Or its path in your home").optional().text()].into_any()
        }
        _ => input.text(),
    }
}

pub fn fields(site: &Site, form: &Form) -> AnyView {
    let chosen = form.value("preset");
    let each = |preset: &Preset| {
        let controls: Vec<_> = preset.fields.iter().map(|field| control(form, preset, field)).collect();
        let usable = preset.id == chosen
            || site.executor.container_runtime.is_some()
            || site.is_slurm()
            || preset.options().all(|option| !option.contains("container"));
        let about =
            two_lines(preset.title.clone(), if usable { &preset.description } else { "Not on this portal" }.to_owned());
        let card = choice("preset", &preset.id, usable.then_some(preset.id == chosen), about);
        view! {
            {card}
            <div class="preset pair">{controls}</div>
        }
    };
    let mut presets = Vec::from_iter(site.presets());
    presets.sort_by_key(|preset| &preset.group);
    let groups = presets.chunk_by(|one, next| one.group == next.group).map(|group| {
        let cards =
            view! { <div class="choices presets">{group.iter().map(|preset| each(preset)).collect_view()}</div> };
        let (name, is_open) = (group[0].group.clone(), group.iter().any(|preset| preset.id == chosen));
        if name.is_empty() {
            return cards.into_any();
        }
        view! {
            <details class="more-presets" open=is_open>
                <summary>{name}</summary>
                {cards}
            </details>
        }
        .into_any()
    });
    view! {
        <fieldset class="field">
            <legend>"What to run"</legend>
            {groups.collect_view()}
        </fieldset>
    }
    .into_any()
}
