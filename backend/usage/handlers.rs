//! The usage page, statements, and the figures as files and through the API.

use crate::error::Result;
use axum::Json;
use axum::extract::{Path, Query};
use frontend::Form;
use frontend::data::{Project, Statement};
use frontend::pages::{statement as statement_page, usage};

use super::export::Table;
use super::sums::choices;
use super::{report, statement};
use crate::accounts::Actor;
use crate::app::App;
use crate::projects;
use crate::spreadsheet::{Format, Sheet};
use crate::web::{Caller, Member, Pairs, Posted, Reply, download};

pub async fn page(visit: Member, query: Query<Pairs>) -> Reply {
    let typed = Posted::of_query(query);
    let (report, form) = match report::report(&visit.app, &visit.actor, &typed.form, visit.now).await {
        Ok(report) => (Some(report), typed.form),
        Err(error) => (None, typed.refused(error)?),
    };
    let projects = projects::query::own(&visit.app, &visit.actor, visit.now).await?;
    let whose = match projects.iter().any(Project::is_managed) {
        _ if visit.actor.is_admin() => "Everyone’s jobs.",
        true => "Your jobs, and all in the projects that you lead or manage.",
        false => "Your jobs.",
    };
    let choices = choices(&visit.app).await?;
    visit.form_page(form, |form| usage::page(report, projects, choices, whose, form))
}

async fn rows(app: App, actor: &Actor, form: &Form, format: Format, now: i64) -> Reply {
    let table = Table::read(&app.db, actor, form, app.machine.site.zone(), now).await?;
    let (mut sheet, pieces) = Sheet::new(format, table.headings(), &app.db.folder)?;
    tokio::spawn(async move {
        let outcome = table.write(&app.db, &app.machine.site, &mut sheet, now).await;
        sheet.finish(outcome).await;
    });
    download("usage", format, pieces).await
}

pub async fn file(visit: Member, format: Format) -> Reply {
    rows(visit.app.clone(), &visit.actor, &visit.filters(), format, visit.now).await
}

pub async fn api(Caller { app, actor, now, .. }: Caller, format: Format, query: Query<Pairs>) -> Reply {
    rows(app, &actor, &Posted::of_query(query).form, format, now).await
}

pub async fn statement(visit: Member, Path(project): Path<String>) -> Reply {
    let statement = statement::of(&visit.app, &visit.actor, &project, visit.filters().text("month"), visit.now).await?;
    visit.page(|| statement_page::page(statement))
}

pub async fn api_statement(call: Caller, Path(project): Path<String>, query: Query<Pairs>) -> Result<Json<Statement>> {
    statement::of(&call.app, &call.actor, &project, Posted::of_query(query).text("month"), call.now).await.map(Json)
}
