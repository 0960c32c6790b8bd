//! The API's calls about projects, their people and their allocations.

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use frontend::data::{Adjustment, Allocation, Invitation, Job, Member, Paged, Project};
use schemars::JsonSchema;
use serde::Serialize;

use super::{allocations, invitations, manage, members, query, refunds};
use crate::error::{Error, Result};
use crate::input::Check;
use crate::jobs::{self, number::Number};
use crate::web::{After, Caller, Done, Fields};

#[derive(Serialize, JsonSchema)]
pub struct Allocations {
    allocations: Vec<Allocation>,
    adjustments: Vec<Adjustment>,
}

#[derive(Serialize, JsonSchema)]
pub struct InvitationLink {
    email: String,
    link: String,
}

async fn named(call: &Caller, name: &str) -> Result<Project> {
    query::one(&call.app, &call.actor, name, call.now).await
}

pub async fn list(call: Caller, Query(page): Query<After<String>>) -> Result<Json<Paged<Project>>> {
    query::list(&call.app, &call.actor, &page.after, call.now).await.map(Json)
}

pub async fn one(call: Caller, Path(name): Path<String>) -> Result<Json<Project>> {
    named(&call, &name).await.map(Json)
}

pub async fn create(call: Caller, Fields(form): Fields) -> Result<(StatusCode, Json<Project>)> {
    let name = manage::create(&call.app, &call.actor, &form, call.now).await?;
    Ok((StatusCode::CREATED, one(call, Path(name)).await?))
}

pub async fn allocations(call: Caller, Path(name): Path<String>) -> Result<Json<Allocations>> {
    let (allocations, adjustments) =
        query::history(&call.app.db, &call.actor, &named(&call, &name).await?, None).await?;
    Ok(Json(Allocations { allocations, adjustments }))
}

pub async fn grant(call: Caller, Path(name): Path<String>, Fields(form): Fields) -> Result<Json<Allocations>> {
    allocations::grant(&call.app, &call.actor, &name, &form, call.now).await?;
    self::allocations(call, Path(name)).await
}

pub async fn top_up(call: Caller, Path(name): Path<String>, Fields(form): Fields) -> Result<Json<Allocations>> {
    allocations::top_up(&call.app, &call.actor, &name, &form, call.now).await?;
    self::allocations(call, Path(name)).await
}

pub async fn amend(call: Caller, Path((name, id)): Path<(String, i64)>, fields: Fields) -> Result<Json<Allocations>> {
    call.actor.require_admin()?;
    let (all, _) = query::history(&call.app.db, &call.actor, &named(&call, &name).await?, None).await?;
    let was = all.into_iter().find(|each| each.id == id).ok_or(Error::NotFound("allocation"))?;
    let present = was.terms(call.app.machine.site.zone()).fields().into_iter();
    let form = fields.over(present.chain([("allocation", id.to_string()), ("version", was.version())]));
    allocations::amend(&call.app, &call.actor, &name, &form, call.now).await?;
    self::allocations(call, Path(name)).await
}

pub async fn refund(call: Caller, Path(id): Path<Number>, Fields(form): Fields) -> Result<Json<Job>> {
    refunds::refund(&call.app, &call.actor, id, &form, call.now).await?;
    jobs::query::one(&call.app, &call.actor, id).await.map(Json)
}

pub async fn members(
    call: Caller,
    Path(name): Path<String>,
    Query(page): Query<After<String>>,
) -> Result<Json<Paged<Member>>> {
    members::list(&call.app.db, &call.actor, &named(&call, &name).await?, &page.after).await.map(Json)
}

pub async fn set_member(call: Caller, Path((name, user)): Path<(String, String)>, fields: Fields) -> Result<Done> {
    members::change(&call.app, &call.actor, &named(&call, &name).await?, &user, Some(fields.text("role")), call.now)
        .await
        .map(Done)
}

pub async fn remove_member(call: Caller, Path((name, user)): Path<(String, String)>) -> Result<Done> {
    members::change(&call.app, &call.actor, &named(&call, &name).await?, &user, None, call.now).await.map(Done)
}

pub async fn invitations(call: Caller, Path(name): Path<String>) -> Result<Json<Vec<Invitation>>> {
    invitations::of_project(&call.app.db, &call.actor, &named(&call, &name).await?, call.now).await.map(Json)
}

/// Gives the links of those whom no mail reaches.
pub async fn invite(call: Caller, Path(name): Path<String>, fields: Fields) -> Result<Json<Vec<InvitationLink>>> {
    let (project, emails, role) = (named(&call, &name).await?, fields.text("emails"), fields.text("role"));
    let links = invitations::invite(&call.app, &call.actor, &project, emails, role, call.now).await?;
    Ok(Json(links.into_iter().map(|(email, link)| InvitationLink { email, link }).collect()))
}

pub async fn withdraw(call: Caller, Path((name, id)): Path<(String, String)>) -> Result<Done> {
    invitations::withdraw(&call.app, &call.actor, &named(&call, &name).await?, &id, call.now).await.map(Done)
}

pub async fn own_invitations(call: Caller) -> Result<Json<Vec<Invitation>>> {
    invitations::own(&call.app.db, &call.actor, call.now).await.map(Json)
}

pub async fn answer(call: Caller, Path(id): Path<String>, fields: Fields) -> Result<Done> {
    let accept = Check::alone(|check| check.switch("accept", fields.text("accept")))?;
    invitations::answer(&call.app, &call.actor, ("", &id), accept, call.now).await.map(|_| Done(()))
}
