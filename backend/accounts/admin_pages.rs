//! The admins' pages about users.

use axum::extract::{Path, Query};
use frontend::Form;
use frontend::data::Status;
use frontend::pages::user::{self, Handover};
use frontend::pages::users;
use serde::Deserialize;

use super::{address, admin, standing, totp, unix};
use crate::error::Result;
use crate::input::short_name;
use crate::projects;
use crate::web::{Member, Posted, Reply};

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct Search {
    pub search: String,
    /// Only those in this state.
    pub status: Option<Status>,
    pub after: String,
}

pub async fn list(visit: Member, Query(Search { search, status, after }): Query<Search>) -> Reply {
    let accounts = admin::search(&visit.app.db, &visit.actor, &search, status, &after).await?;
    visit.page(|| users::list(accounts, Form::of([("search", search)])))
}

async fn show_new(visit: &Member, form: Form) -> Reply {
    visit.actor.require_admin()?;
    let projects = projects::query::names(&visit.app.db, &visit.actor).await?;
    visit.form_page(form, |form| users::new(form, projects))
}

pub async fn new_form(visit: Member) -> Reply {
    show_new(&visit, Form::default()).await
}

pub async fn create(visit: Member, posted: Posted) -> Reply {
    let standing = (posted.text("project"), posted.text("role"), posted.text("admin") == "true");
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
    visit.form_page(form, |form| user::page(dossier, handover, form))
}

pub async fn one(visit: Member, Path(username): Path<String>) -> Reply {
    show(&visit, &username, None, Form::default()).await
}

pub async fn reset_link(mut visit: Member, Path(username): Path<String>, _: Posted) -> Reply {
    let link = admin::reset_link(&visit.app.db, &visit.app.post, &visit.actor, &username, visit.now).await?;
    visit.refresh().await?;
    show(&visit, &username, Some(Handover::ResetLink(link)), Form::default()).await
}

/// Goes back to the user's page, with the message or with the problems.
async fn changed(visit: &Member, username: &str, outcome: Result, posted: Posted, message: &str) -> Reply {
    match outcome {
        Ok(()) => visit.done(&format!("/admin/users/{}", short_name(username)), message),
        Err(error) => show(visit, username, None, posted.refused(error)?).await,
    }
}

pub async fn link(visit: Member, Path(username): Path<String>, posted: Posted) -> Reply {
    let (name, provision) = (posted.text("unix_account"), posted.text("provision") == "true");
    let outcome = unix::link(&visit.app, &visit.actor, &username, name, provision, visit.now).await;
    changed(&visit, &username, outcome, posted, "The link is saved.").await
}

pub async fn set_status(visit: Member, Path(username): Path<String>, posted: Posted) -> Reply {
    let (status, reason) = (posted.text("status"), posted.text("reason"));
    let outcome = standing::change(&visit.app, &visit.actor, &username, status, reason, visit.now).await;
    let message = format!("The account is {status}.");
    changed(&visit, &username, outcome, posted, &message).await
}

pub async fn set_terms(visit: Member, Path(username): Path<String>, posted: Posted) -> Reply {
    let outcome = standing::set_terms(&visit.app, &visit.actor, &username, &posted.form, visit.now).await;
    if outcome.is_ok() && posted.text("admin") != "true" && short_name(&username) == visit.actor.username {
        return visit.done("/", "You are no longer an admin.");
    }
    changed(&visit, &username, outcome, posted, "The account is saved.").await
}

pub async fn change_email(visit: Member, Path(username): Path<String>, posted: Posted) -> Reply {
    let outcome = address::change_for(&visit.app, &visit.actor, &username, posted.text("email"), visit.now).await;
    let message = if visit.app.post.on {
        "The address changes once they follow the link sent to it."
    } else {
        "The address is changed."
    };
    changed(&visit, &username, outcome, posted, message).await
}

pub async fn turn_off_totp(visit: Member, Path(username): Path<String>, posted: Posted) -> Reply {
    visit.actor.require_admin()?;
    let outcome = totp::turn_off(&visit.app, visit.recent()?, &username, visit.now).await;
    changed(&visit, &username, outcome, posted, "Their two-step login is off.").await
}
