//! The page that takes a class list, shows what it would do, and does it.

use axum::extract::{Path, Request};
use frontend::Form;
use frontend::pages::class_list;

use super::read::MAX_BYTES;
use crate::error::Error;
use crate::projects;
use crate::web::{Member, Posted, Reply};

pub async fn form(visit: Member, Path(project): Path<String>) -> Reply {
    visit.actor.require_admin()?;
    let project = projects::query::one(&visit.app, &visit.actor, &project, visit.now).await?.name;
    visit.page(|| class_list::page(project, Form::default(), None))
}

pub async fn take(visit: Member, Path(project): Path<String>, request: Request) -> Reply {
    let (app, actor) = (&visit.app, &visit.actor);
    actor.require_admin()?;
    let project = projects::query::one(app, actor, &project, visit.now).await?.name;
    let posted = Posted::with_text_file(request, "list", 3 * MAX_BYTES).await?;
    let (text, expires) = (posted.text("list"), posted.text("expires"));
    let outcome = match posted.form.problems.clone() {
        unreadable if !unreadable.is_empty() => Err(Error::Invalid(unreadable)),
        _ if posted.text("action") != "import" => super::preview(app, actor, &project, text, expires, visit.now).await,
        _ => {
            let rows = super::import(app, actor, &project, text, expires, visit.now).await?;
            return visit.page(|| class_list::done(project, rows, app.post.on));
        }
    };
    match outcome {
        Ok(rows) => visit.page(|| class_list::page(project, posted.form, Some(rows))),
        Err(error) => visit.refuse(error, posted, |form| class_list::page(project, form, None)),
    }
}
