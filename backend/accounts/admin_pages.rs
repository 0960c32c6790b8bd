//! The admins' inbox, and their pages about users.

use axum::extract::{Path, Query};
use frontend::Form;
use frontend::pages::inbox as inbox_page;
use frontend::pages::users::{self, Handover};
use serde::Deserialize;

use super::{UserId, admin};
use crate::error::Error;
use crate::projects;
use crate::web::{After, Member, Posted, Reply};

pub async fn inbox(visit: Member, Query(page): Query<After<i64>>) -> Reply {
    let inbox = admin::inbox(&visit.app, &visit.actor, page.after).await?;
    visit.page(|| inbox_page::page(inbox, None))
}

/// Shows the inbox from the refused row on, with the problem beside it, or the problem alone if the row is gone.
async fn refused(visit: &Member, id: UserId, posted: Posted, error: Error) -> Reply {
    let form = posted.refused(error)?;
    let inbox = admin::inbox(&visit.app, &visit.actor, id.0 - 1).await?;
    if inbox.waiting.items.first().is_none_or(|account| account.id != id.0 || account.reset_asked_at.is_some()) {
        return Err(Error::Invalid(form.problems));
    }
    visit.form_page(form, |form| inbox_page::page(inbox, Some((id.0, form))))
}

pub async fn approve(visit: Member, Path(id): Path<UserId>, posted: Posted) -> Reply {
    match admin::approve(&visit.app, &visit.actor, id, posted.text("project"), posted.role()?, visit.now).await {
        Ok(account) => visit.done("/admin", &format!("{} is approved.", account.username)),
        Err(error) => refused(&visit, id, posted, error).await,
    }
}

pub async fn reject(visit: Member, Path(id): Path<UserId>, posted: Posted) -> Reply {
    match admin::reject(&visit.app, &visit.actor, id, posted.text("reason"), visit.now).await {
        Ok(account) => visit.done("/admin", &format!("{} is rejected.", account.username)),
        Err(error) => refused(&visit, id, posted, error).await,
    }
}

pub async fn dismiss(visit: Member, Path(id): Path<UserId>, _: Posted) -> Reply {
    admin::dismiss_reset(&visit.app.db, &visit.actor, id).await?;
    visit.done("/admin", "The request is dismissed.")
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Search {
    search: String,
    after: String,
}

pub async fn list(visit: Member, Query(Search { search, after }): Query<Search>) -> Reply {
    let accounts = admin::search(&visit.app.db, &visit.actor, &search, &after).await?;
    visit.page(|| users::list(accounts, Form { values: vec![("search".into(), search)], ..Form::default() }))
}

async fn show_new(visit: &Member, form: Form) -> Reply {
    let projects = projects::query::names(&visit.app.db, &visit.actor).await?;
    visit.form_page(form, |form| users::new(form, projects))
}

pub async fn new_form(visit: Member) -> Reply {
    show_new(&visit, Form::default()).await
}

pub async fn create(visit: Member, posted: Posted) -> Reply {
    let standing = (posted.text("project"), posted.role()?, posted.text("admin") == "true");
    match admin::create_user(&visit.app, &visit.actor, &posted.parse()?, standing, visit.now).await {
        Ok((username, password)) => {
            let handover = Handover::TemporaryPassword { password, mailed: visit.app.post.on };
            show(&visit, &username, Some(handover), Form::default()).await
        }
        Err(error) => show_new(&visit, posted.refused(error)?).await,
    }
}

async fn show(visit: &Member, username: &str, handover: Option<Handover>, form: Form) -> Reply {
    let dossier = admin::dossier(&visit.app, &visit.actor, username).await?;
    visit.form_page(form, |form| users::one(dossier, handover, form))
}

pub async fn one(visit: Member, Path(username): Path<String>) -> Reply {
    show(&visit, &username, None, Form::default()).await
}

pub async fn reset_link(mut visit: Member, Path(username): Path<String>, _: Posted) -> Reply {
    let path = admin::reset_link(&visit.app.db, &visit.actor, &username, visit.now).await?;
    visit.refresh().await?;
    show(&visit, &username, Some(Handover::ResetLink(format!("{}{path}", visit.app.base_url))), Form::default()).await
}

pub async fn link(visit: Member, Path(username): Path<String>, posted: Posted) -> Reply {
    match admin::link(&visit.app, &visit.actor, &username, posted.text("unix_account")).await {
        Ok(()) => visit.done(&format!("/admin/users/{}", crate::input::short_name(&username)), "The link is saved."),
        Err(error) => show(&visit, &username, None, posted.refused(error)?).await,
    }
}
