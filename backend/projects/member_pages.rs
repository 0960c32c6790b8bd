//! A project's page of members, and the page of an invitation.

use axum::extract::{Path, Query};
use frontend::Form;
use frontend::data::{Kind, Project};
use frontend::pages::{invitation as invitation_page, members as members_page};

use super::{invitations, members, query};
use crate::error::Result;
use crate::requests;
use crate::web::{After, Member, Posted, Reply, Visit};

async fn show(visit: &Member, project: Project, after: &str, links: Vec<(String, String)>, form: Form) -> Reply {
    let (db, actor) = (&visit.app.db, &visit.actor);
    let mut applicants = requests::query::open_in(db, actor, project.id).await?;
    applicants.retain(|request| request.asked.kind() == Kind::Join && request.may_decide());
    let people = members_page::People {
        members: members::list(db, actor, &project, after).await?,
        invitations: invitations::of_project(db, actor, &project, visit.now).await?,
        applicants,
        links,
    };
    visit.form_page(form, |form| members_page::page(project, people, form))
}

async fn named(visit: &Member, name: &str) -> Result<Project> {
    query::one(&visit.app, &visit.actor, name, visit.now).await
}

pub async fn page(visit: Member, Path(name): Path<String>, Query(page): Query<After<String>>) -> Reply {
    show(&visit, named(&visit, &name).await?, &page.after, Vec::new(), Form::default()).await
}

async fn changed(visit: &Member, project: Project, outcome: Result, posted: Posted, message: &str) -> Reply {
    match outcome {
        Ok(()) => visit.done(&format!("/projects/{}/members", project.name), message),
        Err(error) => show(visit, project, "", Vec::new(), posted.refused(error)?).await,
    }
}

pub async fn set(visit: Member, Path(name): Path<String>, posted: Posted) -> Reply {
    let (project, role) = (named(&visit, &name).await?, Some(posted.text("role")));
    let outcome = members::change(&visit.app, &visit.actor, &project, posted.text("username"), role, visit.now).await;
    changed(&visit, project, outcome, posted, "The membership is saved.").await
}

pub async fn remove(visit: Member, Path(name): Path<String>, posted: Posted) -> Reply {
    let (project, username) = (named(&visit, &name).await?, posted.text("username"));
    let outcome = members::change(&visit.app, &visit.actor, &project, username, None, visit.now).await;
    if outcome.is_ok() && username == visit.actor.username {
        return visit.done("/projects", &format!("You have left {}.", project.name));
    }
    changed(
        &visit,
        project,
        outcome,
        posted,
        "The member is removed, and any jobs of theirs in this project are cancelled.",
    )
    .await
}

pub async fn invite(visit: Member, Path(name): Path<String>, posted: Posted) -> Reply {
    let project = named(&visit, &name).await?;
    match invitations::invite(&visit.app, &visit.actor, &project, posted.text("emails"), posted.text("role"), visit.now)
        .await
    {
        Ok(links) if !links.is_empty() => show(&visit, project, "", links, Form::default()).await,
        outcome => changed(&visit, project, outcome.map(drop), posted, "The invitations are on their way.").await,
    }
}

pub async fn withdraw(visit: Member, Path(name): Path<String>, posted: Posted) -> Reply {
    let project = named(&visit, &name).await?;
    let outcome = invitations::withdraw(&visit.app, &visit.actor, &project, posted.text("invitation"), visit.now).await;
    changed(&visit, project, outcome, posted, "The invitation is withdrawn.").await
}

pub async fn invitation(visit: Visit, query: Query<Vec<(String, String)>>) -> Reply {
    let token = Posted::of_query(query).form.value("token");
    let invitation = invitations::open(&mut *visit.app.db.read().await?, &token, visit.now).await?;
    visit.page(|| invitation_page::page(invitation, token))
}

pub async fn answer_invitation(visit: Member, posted: Posted) -> Reply {
    let (which, accept) = ((posted.text("token"), posted.text("invitation")), posted.text("answer") != "decline");
    let project = invitations::answer(&visit.app, &visit.actor, which, accept, visit.now).await?;
    match accept {
        true => visit.done(&format!("/projects/{project}"), &format!("You are a member of {project}.")),
        false => visit.done("/projects", "The invitation is declined."),
    }
}
