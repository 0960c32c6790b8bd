//! The file browser.

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{FromRequest, Multipart, Path, Query, Request};
use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use frontend::Form;
use frontend::data::Browsing;
use frontend::pages::{file, folder};
use scheduler_bridge::host::ItemKind;
use scheduler_bridge::problem::brief;

use super::places::{self, Located, above};
use super::transfer::{self, Piece};
use super::{download, log, manage, room};
use crate::error::{Error, Result};
use crate::web::{Member, Posted, Reply, as_json};

/// A page does not wait longer for its place to be measured.
const PATIENCE: Duration = Duration::from_millis(150);

async fn show(visit: &Member, path: &str, mut form: Form) -> Reply {
    let (app, query) = (&visit.app, visit.filters());
    let found = Located::find(app, &visit.actor, path).await?;
    let item = manage::look(app, &found).await?;
    let (places, kind) = (places::list(app, &visit.actor).await?, item.kind);
    let at = Browsing { places, place: found.place.clone(), inner: found.spot.path.clone(), item };
    match kind {
        ItemKind::Folder => {
            let (content, quota) = tokio::try_join!(
                manage::browse(app, &found, query.text("after")),
                room::quota(app, &found.spot, PATIENCE)
            )?;
            match query.get("parts") {
                Some(_) => visit.parts(|| folder::parts(&at, content, quota)),
                None => visit.form_page(form, |form| folder::page(at, content, quota, form)),
            }
        }
        ItemKind::File if query.get("edit").or(form.get("text")).is_some() => {
            let (text, version) = manage::text(app, &found).await?;
            if form.get("text").is_none() || form.problems.iter().any(|problem| problem.field == "version") {
                form.set("version", version);
            }
            form.values.insert(0, ("text".into(), text));
            visit.form_page(form, |form| file::editor(at, form))
        }
        ItemKind::File => {
            let offset = query.get("offset").map_or(Some(0), |offset| offset.parse().ok());
            let piece = match manage::open(app, &found).await {
                Ok(content) => Ok(log::piece(content, offset, false).await?),
                Err(refusal) => Err(refusal.to_string()),
            };
            visit.form_page(form, |form| file::page(at, piece, form))
        }
        ItemKind::Other => visit.form_page(form, |form| file::page(at, Err(file::IRREGULAR.into()), form)),
    }
}

pub async fn home(visit: Member) -> Reply {
    show(&visit, "home", Form::default()).await
}

pub async fn one(visit: Member, Path(path): Path<String>, headers: HeaderMap) -> Reply {
    match visit.filters().get("download") {
        Some(_) => download::any(&visit.app, &visit.actor, &path, &headers).await,
        None => show(&visit, &path, Form::default()).await,
    }
}

/// For the island, which sends the form's token as a header.
pub async fn put(
    visit: Member,
    Path(path): Path<String>,
    Query(piece): Query<Piece>,
    headers: HeaderMap,
    body: Body,
) -> Reply {
    let token = headers.get("x-csrf").and_then(|token| token.to_str().ok()).unwrap_or_default();
    visit.check_csrf(&Form::of([("csrf", token.into())]))?;
    let outcome = transfer::receive(&visit.app, &visit.actor, &path, piece, body.into_data_stream()).await;
    Ok(as_json(outcome.map(Json).into_response()).await)
}

/// The upload form, in a browser with no script. Returns what to say.
async fn take_files(visit: &Member, folder: &str, request: Request) -> Result<String> {
    let malformed = |cause: String| Error::invalid("", format!("The form did not arrive whole: {cause}"));
    let mut fields = Multipart::from_request(request, &()).await.map_err(|cause| malformed(cause.body_text()))?;
    let (mut form, mut count, mut kept) = (Form::default(), 0, 0);
    while let Some(mut field) = fields.next_field().await.map_err(|cause| malformed(cause.body_text()))? {
        match (field.name().unwrap_or_default().to_owned(), field.file_name().map(String::from)) {
            (name, None) if ["csrf", "replace"].contains(&name.as_str()) => {
                let mut text = Vec::new();
                while text.len() < 100
                    && let Ok(Some(chunk)) = field.chunk().await
                {
                    text.extend(chunk);
                }
                form.set(&name, String::from_utf8_lossy(&text));
            }
            (_, Some(name)) if !name.is_empty() => {
                visit.check_csrf(&form)?;
                let piece = Piece { keep: form.text("replace") != "true", ..Piece::default() };
                match transfer::receive(&visit.app, &visit.actor, &format!("{folder}/{name}"), piece, field).await {
                    Ok(_) => count += 1,
                    Err(Error::Invalid(problems)) if problems.iter().any(|problem| problem.field == "keep") => {
                        kept += 1
                    }
                    Err(error @ (Error::Invalid(_) | Error::TooLarge(_))) => {
                        return Err(Error::invalid("", format!("It stopped at {}. {error}", brief(&name))));
                    }
                    Err(error) => return Err(error),
                }
            }
            _ => {}
        }
    }
    visit.check_csrf(&form)?;
    if count + kept == 0 {
        Err(Error::invalid("", "Choose the files to upload."))
    } else {
        Ok(frontend::uploaded(count, kept))
    }
}

/// Moves or deletes those that are ticked, and stops at the first that cannot be.
async fn on_chosen(visit: &Member, folder: &str, form: &Form) -> Result {
    let (app, actor, to) = (&visit.app, &visit.actor, form.text("to").trim());
    let chosen = Vec::from_iter(form.values.iter().filter(|(field, _)| field == "chosen").map(|(_, name)| name));
    let moving = form.text("action") == "move-chosen";
    let is_folder = async || {
        Ok::<_, Error>(manage::look(app, &Located::find(app, actor, to).await?).await?.kind == ItemKind::Folder)
    };
    if chosen.is_empty() {
        return Err(Error::invalid("", "Tick the files first."));
    } else if moving && !is_folder().await.unwrap_or(false) {
        return Err(Error::invalid(
            "",
            format!("There is no folder “{}”. Give its whole path, such as home/data.", brief(to)),
        ));
    }
    for name in chosen {
        let path = format!("{folder}/{}", percent_encoding::percent_decode_str(name).decode_utf8_lossy());
        let outcome = if moving {
            manage::move_to(app, actor, &path, to).await.map(drop)
        } else {
            manage::remove(app, actor, &path).await
        };
        outcome.map_err(|error| match error {
            Error::Invalid(_) | Error::NotFound(_) => {
                Error::invalid("", format!("It stopped at {}. {error}", brief(&path)))
            }
            other => other,
        })?;
    }
    Ok(())
}

/// Returns where to go, and what to say there.
async fn perform(visit: &Member, path: &str, form: &Form) -> Result<(String, String)> {
    let (app, actor, href) = (&visit.app, &visit.actor, folder::href);
    let new = || match form.text("name").trim() {
        "" => Err(Error::invalid("name", "Give it a name.")),
        name => Ok(format!("{path}/{name}")),
    };
    Ok(match form.text("action") {
        "new-folder" => (href(&manage::make_folder(app, actor, &new()?).await?.path()), "The folder is made.".into()),
        "new-file" => {
            manage::save(app, actor, &new()?, "", None).await?;
            (href(&Located::find(app, actor, &new()?).await?.path()) + "?edit", "The file is made.".into())
        }
        "move" => (
            href(&manage::move_to(app, actor, path, form.text("new_path").trim()).await?.path()),
            "It is moved.".into(),
        ),
        "delete" => manage::remove(app, actor, path).await.map(|()| (href(above(path)), "It is deleted.".into()))?,
        "move-chosen" => on_chosen(visit, path, form).await.map(|()| (href(path), "They are moved.".into()))?,
        "delete-chosen" => on_chosen(visit, path, form).await.map(|()| (href(path), "They are deleted.".into()))?,
        "unpack" => {
            let done = manage::unpack(app, actor, path).await?;
            let left_out = format!(" Left out, as links that lead outside or as devices: {}.", done.left_out);
            let said = format!("Files unpacked: {}.{}", done.files, if done.left_out > 0 { &left_out } else { "" });
            (href(&format!("{}/{}", above(path), done.folder)), said)
        }
        action @ ("save" | "submit") => {
            manage::save(app, actor, path, form.text("text"), Some(form.text("version"))).await?;
            let found = Located::find(app, actor, path).await?;
            let job = file::job_form(&found.place, &found.spot.path, form.text("text")).filter(|_| action == "submit");
            (job.map_or_else(|| href(path) + "?edit", |(form, _)| form), "The file is saved.".into())
        }
        _ => return Err(Error::invalid("", "This page has no such action.")),
    })
}

pub async fn act(visit: Member, Path(path): Path<String>, request: Request) -> Reply {
    let path = Located::find(&visit.app, &visit.actor, &path).await?.path();
    let (outcome, posted) =
        if request.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"multipart/")) {
            (
                take_files(&visit, &path, request).await.map(|said| (folder::href(&path), said)),
                Posted { form: Form::default() },
            )
        } else {
            // Each line break of a text takes six bytes in a form.
            let posted = Posted::read(request, 7 * manage::MAX_TEXT_BYTES).await?;
            (perform(&visit, &path, &posted.form).await, posted)
        };
    match outcome {
        Ok((next, said)) => visit.done(&next, &said),
        Err(Error::TooLarge(why)) => show(&visit, &path, posted.refused(Error::invalid("", why))?).await,
        Err(error) => show(&visit, &path, posted.refused(error)?).await,
    }
}
