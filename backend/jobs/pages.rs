//! The pages that show jobs, and the streams that keep them up to date.

use axum::extract::{Path, Query};
use frontend::data::{History, Job, JobDetail, JobProgress};
use frontend::pages::home::Home;
use frontend::pages::{
    cluster as cluster_page, entry, home as home_page, job, jobs, node as node_page, queue as queue_page,
    timeline as timeline_page,
};

use super::number::Number;
use super::orders::{self, Order};
use super::{cluster, export, history, query, queue};
use crate::accounts::setup;
use crate::error::{Error, Result};
use crate::files::JobFiles;
use crate::interactive::notebook;
use crate::spreadsheet::Format;
use crate::usage::scope::Scope;
use crate::usage::sums::choices;
use crate::web::live::{self, Update};
use crate::web::{After, Member, Pairs, Posted, Reply, Visit, download};
use crate::{projects, usage};

async fn load_home(visit: &Member) -> Result<Home> {
    let Member { actor, .. } = visit;
    Ok(Home {
        jobs: query::recent(&visit.app, actor).await?,
        projects: projects::query::own(&visit.app, actor, visit.now).await?,
        cluster: cluster::supply(&visit.app, actor, visit.now).await?,
        usage: usage::report::own(&visit.app, actor, visit.now).await?,
    })
}

pub async fn home(visit: Visit) -> Reply {
    let Some(user) = &visit.user else {
        let set_up = setup::is_done(&mut *visit.app.db.read().await?).await?;
        return visit.page(|| entry::welcome(set_up));
    };
    if user.approved().is_err() {
        return visit.page(|| entry::standing(&user.account, Default::default()));
    }
    let (name, visit) = (user.account.name.clone(), Member::new(visit)?);
    let home = load_home(&visit).await?;
    visit.page(|| home_page::page(&name, home))
}

pub async fn live_home(visit: Member) -> Reply {
    live::parts(visit, |visit| async move {
        let home = load_home(&visit).await?;
        Ok(Update::new(&visit, || home_page::parts(home)))
    })
    .await
}

pub async fn list(visit: Member, filters: Query<Pairs>) -> Reply {
    let typed = Posted::of_query(filters);
    let (list, form) = match query::list(&visit.app, &visit.actor, &typed.form).await {
        Ok(list) => (Some(list), typed.form),
        Err(error) => (None, typed.refused(error)?),
    };
    let scope = Scope::visible(&mut *visit.app.db.read().await?, &visit.actor).await?;
    let choices = choices(&visit.app).await?;
    visit.form_page(form, |form| jobs::page(list, scope.only_user().is_none(), choices, form))
}

pub async fn live_list(visit: Member) -> Reply {
    live::parts(visit, |visit| async move {
        let list = query::list(&visit.app, &visit.actor, &visit.filters()).await?;
        Ok(Update::new(&visit, || jobs::parts(list)))
    })
    .await
}

pub async fn file(visit: Member, format: Format) -> Reply {
    download("jobs", format, export::file(visit.app.clone(), visit.actor.clone(), &visit.filters(), format).await?)
        .await
}

async fn progress(visit: &Member, job: Job, history: History, files: &JobFiles) -> Result<JobProgress> {
    let errors = match files.errors() {
        Some(errors) => Some(errors.log(None).await?.text),
        None => None,
    };
    let (directory, no_requeue) = (files.recipe.directory.clone(), files.recipe.requeue == Some(false));
    let notebook = notebook::is_ready(&visit.app, &visit.actor, &job).await?;
    let others = sqlx::query_scalar("SELECT EXISTS (SELECT 1 FROM jobs WHERE submission_id = ? AND +ended_at IS NULL)");
    let array_active =
        job.task.is_some() && others.bind(job.first().0).fetch_one(&mut *visit.app.db.read().await?).await?;
    Ok(JobProgress { job, history, files: files.list().await?, errors, directory, no_requeue, array_active, notebook })
}

pub async fn one(visit: Member, Path(id): Path<Number>) -> Reply {
    let JobDetail { job, history, script, .. } = query::detail(&visit.app, &visit.actor, id).await?;
    let files = JobFiles::of(&visit.app, &job).await?;
    let log = files.log(visit.filters().text("offset").parse().ok()).await?;
    let progress = progress(&visit, job, history, &files).await?;
    visit.page(|| job::page(progress, script, log))
}

pub async fn live_one(visit: Member, Path(id): Path<Number>) -> Reply {
    live::parts(visit, move |visit| async move {
        let job = query::one(&visit.app, &visit.actor, id).await?;
        let (last, files) = (!job.state.is_active(), JobFiles::of(&visit.app, &job).await?);
        let history = history::of(&visit.app, &job).await?;
        let progress = progress(&visit, job, history, &files).await?;
        Ok(Update { last, ..Update::new(&visit, || job::parts(progress)) })
    })
    .await
}

pub async fn order(visit: Member, Path((id, order)): Path<(Number, String)>, posted: Posted) -> Reply {
    let (order, page) = (Order::named(&order)?, format!("/jobs/{id}"));
    orders::give(&visit.app, &visit.actor, id, order, posted.text("array") == "true", visit.now).await?;
    visit.go(&page)
}

pub async fn queue(visit: Member, Query(page): Query<After<usize>>) -> Reply {
    let queue = queue::queue(&visit.app, &visit.actor, page.after).await?;
    visit.page(|| queue_page::page(queue))
}

pub async fn live_queue(visit: Member, Query(After { after }): Query<After<usize>>) -> Reply {
    live::parts(visit, move |visit| async move {
        let queue = queue::queue(&visit.app, &visit.actor, after).await?;
        Ok(Update::new(&visit, || queue_page::parts(queue)))
    })
    .await
}

pub async fn cluster(visit: Member) -> Reply {
    let cluster = cluster::cluster(&visit.app, &visit.actor, visit.now).await?;
    visit.page(|| cluster_page::cluster(cluster))
}

pub async fn live_cluster(visit: Member) -> Reply {
    live::parts(visit, |visit| async move {
        let cluster = cluster::cluster(&visit.app, &visit.actor, visit.now).await?;
        Ok(Update::new(&visit, || cluster_page::cluster_parts(cluster)))
    })
    .await
}

pub async fn timeline(visit: Member) -> Reply {
    let queue = queue::queue(&visit.app, &visit.actor, 0).await?;
    visit.page(|| timeline_page::page(queue))
}

pub async fn live_timeline(visit: Member) -> Reply {
    live::parts(visit, |visit| async move {
        let queue = queue::queue(&visit.app, &visit.actor, 0).await?;
        Ok(Update::new(&visit, || timeline_page::parts(queue)))
    })
    .await
}

pub async fn node(visit: Member, Path(name): Path<String>) -> Reply {
    let node = cluster::node(&visit.app, &visit.actor, &name, visit.now).await?;
    visit.page(|| node_page::page(node))
}

pub async fn live_node(visit: Member, Path(name): Path<String>) -> Reply {
    // The stream's function must be `Copy`, so it holds the node's place and not its name.
    let place = visit.app.machine.nodes().position(|(known, _)| *known == name).ok_or(Error::NotFound("node"))?;
    live::parts(visit, move |visit| async move {
        let name = visit.app.machine.nodes().nth(place).map_or("", |(name, _)| name);
        let node = cluster::node(&visit.app, &visit.actor, name, visit.now).await?;
        Ok(Update::new(&visit, || node_page::parts(node)))
    })
    .await
}
