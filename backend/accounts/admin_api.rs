//! The admins' calls about users.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use frontend::data::{Account, ClassRow, NO_PROJECT, Paged, Role};
use schemars::JsonSchema;
use serde::Serialize;

use super::admin_pages::Search;
use super::{address, admin, class_list, standing, unix};
use crate::error::Result;
use crate::input::Check;
use crate::web::{Caller, Fields, Posted};
use crate::{clock, projects};

#[derive(Serialize, JsonSchema)]
pub struct User {
    #[serde(flatten)]
    account: Account,
    projects: BTreeMap<String, Role>,
}

#[derive(Serialize, JsonSchema)]
pub struct NewAccount {
    username: String,
    temporary_password: String,
}

#[derive(Serialize, JsonSchema)]
pub struct ResetLink {
    link: String,
}

pub async fn list(
    call: Caller,
    Query(Search { search, status, after }): Query<Search>,
) -> Result<Json<Paged<Account>>> {
    admin::search(&call.app.db, &call.actor, &search, status, &after).await.map(Json)
}

pub async fn one(call: Caller, Path(username): Path<String>) -> Result<Json<User>> {
    let found = admin::dossier(&call.app, &call.actor, &username).await?;
    Ok(Json(User { account: found.account, projects: found.projects.into_iter().collect() }))
}

pub async fn create(call: Caller, fields: Fields) -> Result<(StatusCode, Json<NewAccount>)> {
    let admin = fields.switch("admin")?;
    let posted = Posted { form: fields.over([("project", NO_PROJECT.into()), ("role", Role::Member.name().into())]) };
    let standing = (posted.text("project"), posted.text("role"), admin);
    let (username, temporary_password) =
        admin::create_user(&call.app, &call.actor, &posted.parse()?, standing, call.now).await?;
    Ok((StatusCode::CREATED, Json(NewAccount { username, temporary_password })))
}

pub async fn set_status(call: Caller, Path(username): Path<String>, fields: Fields) -> Result<Json<User>> {
    standing::change(&call.app, &call.actor, &username, fields.text("status"), fields.text("reason"), call.now).await?;
    one(call, Path(username)).await
}

pub async fn set_terms(call: Caller, Path(username): Path<String>, fields: Fields) -> Result<Json<User>> {
    let was = admin::dossier(&call.app, &call.actor, &username).await?.account;
    let last_day = was.expires_at.map(|end| clock::last_day(end.timestamp(), call.app.machine.site.zone()).to_string());
    let mut form = fields.over([
        ("admin", was.admin.to_string()),
        ("expires", last_day.unwrap_or_default()),
        ("version", was.version()),
    ]);
    form.set("admin", Check::alone(|check| check.switch("admin", form.text("admin")))?.to_string());
    standing::set_terms(&call.app, &call.actor, &username, &form, call.now).await?;
    one(call, Path(username)).await
}

pub async fn change_email(call: Caller, Path(username): Path<String>, fields: Fields) -> Result<Json<User>> {
    address::change_for(&call.app, &call.actor, &username, fields.text("email"), call.now).await?;
    one(call, Path(username)).await
}

pub async fn link(call: Caller, Path(username): Path<String>, fields: Fields) -> Result<Json<User>> {
    let (name, provision) = (fields.text("unix_account"), fields.switch("provision")?);
    unix::link(&call.app, &call.actor, &username, name, provision, call.now).await?;
    one(call, Path(username)).await
}

pub async fn reset_link(call: Caller, Path(username): Path<String>) -> Result<Json<ResetLink>> {
    Ok(Json(ResetLink {
        link: admin::reset_link(&call.app.db, &call.app.post, &call.actor, &username, call.now).await?,
    }))
}

pub async fn class_list(
    Caller { app, actor, now, .. }: Caller,
    Path(project): Path<String>,
    fields: Fields,
) -> Result<Json<Vec<ClassRow>>> {
    actor.require_admin()?;
    let project = projects::query::one(&app, &actor, &project, now).await?.name;
    let (text, expires) = (fields.text("list"), fields.text("expires"));
    match fields.switch("apply")? {
        true => class_list::import(&app, &actor, &project, text, expires, now).await.map(Json),
        false => class_list::preview(&app, &actor, &project, text, expires, now).await.map(Json),
    }
}
