//! How much of their quota a user has filled, and their cached container images.

use axum::Json;
use frontend::Form;
use frontend::data::{Image, Storage};
use frontend::pages::storage as storage_page;
use scheduler_bridge::container::option_for;
use scheduler_bridge::problem::brief;

use crate::accounts::Actor;
use crate::app::App;
use crate::clock;
use crate::error::{Error, Result};
use crate::web::{Caller, Fields, Member, Posted, Reply};

async fn measure(app: &App, actor: &Actor) -> Result<Storage> {
    let (found, executor) = (app.host.storage(&actor.owner()).await?, &app.machine.site.executor);
    let images = found.images.into_iter().map(|image| Image {
        option: option_for(&image.name),
        name: image.name,
        bytes: image.bytes,
        changed_at: clock::time(image.changed_at),
    });
    Ok(Storage {
        home_bytes: found.home_bytes,
        quota_bytes: executor.home_quota.bytes(),
        images: images.collect(),
        registries: executor.container_runtime.as_ref().map(|_| executor.registries.clone()),
    })
}

async fn delete(app: &App, actor: &Actor, name: &str) -> Result {
    app.host.delete_image(&actor.owner(), name).await.map_err(|cause| match cause.kind() {
        std::io::ErrorKind::ResourceBusy => Error::invalid("", format!("It cannot be deleted now: {cause}.")),
        _ => super::if_there::<()>(Err(cause))
            .err()
            .unwrap_or(Error::invalid("", format!("You have no image “{}”.", brief(name)))),
    })
}

async fn show(visit: &Member, form: Form) -> Reply {
    let storage = measure(&visit.app, &visit.actor).await?;
    visit.form_page(form, |form| storage_page::page(storage, form))
}

pub async fn page(visit: Member) -> Reply {
    show(&visit, Form::default()).await
}

pub async fn delete_image(visit: Member, posted: Posted) -> Reply {
    match delete(&visit.app, &visit.actor, posted.text("name")).await {
        Ok(()) => visit.done("/account/storage", "The image is deleted."),
        Err(error) => show(&visit, posted.refused(error)?).await,
    }
}

pub async fn api(call: Caller) -> Result<Json<Storage>> {
    measure(&call.app, &call.actor).await.map(Json)
}

pub async fn api_delete_image(call: Caller, fields: Fields) -> Result<Json<Storage>> {
    delete(&call.app, &call.actor, fields.text("name")).await?;
    api(call).await
}
