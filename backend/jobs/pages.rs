//! The pages that show jobs, and the streams that keep them up to date.

use axum::extract::{Path, Query};
use frontend::data::{History, Job, JobDetail, JobProgress};
use frontend::pages::home::Home;
use frontend::pages::{cluster as cluster_page, entry, home as home_page, job, jobs};

use super::number::Number;
use super::orders::{self, Order};
use super::query::{self, Filter};
use super::{cluster, history};
use crate::accounts::setup;
use crate::error::Result;
use crate::files::JobFiles;
use crate::web::live::{self, Update};
use crate::web::{After, Member, Posted, Reply, Visit};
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

pub async fn list(visit: Member, Query(filter): Query<Filter>) -> Reply {
    let list = query::list(&visit.app, &visit.actor, filter).await?;
    visit.page(|| jobs::page(list, filter.everyone))
}

pub async fn live_list(visit: Member, Query(filter): Query<Filter>) -> Reply {
    live::parts(visit, move |visit| async move {
        let list = query::list(&visit.app, &visit.actor, filter).await?;
        Ok(Update::new(&visit, || jobs::parts(list, filter.everyone)))
    })
    .await
}

async fn progress(job: Job, history: History, files: &JobFiles) -> Result<JobProgress> {
    let errors = match files.errors() {
        Some(errors) => Some(errors.log(None).await?.text),
        None => None,
    };
    let (directory, no_requeue) = (files.recipe.directory.clone(), files.recipe.requeue == Some(false));
    Ok(JobProgress { job, history, files: files.list().await?, errors, directory, no_requeue })
}

pub async fn one(visit: Member, Path(id): Path<Number>) -> Reply {
    let JobDetail { job, history, script, .. } = query::detail(&visit.app, &visit.actor, id).await?;
    let files = JobFiles::of(&visit.app, &job).await?;
    let (progress, log) = (progress(job, history, &files).await?, files.log(None).await?);
    visit.page(|| job::page(progress, script, log))
}

pub async fn live_one(visit: Member, Path(id): Path<Number>) -> Reply {
    live::parts(visit, move |visit| async move {
        let job = query::one(&visit.app, &visit.actor, id).await?;
        let (last, files) = (!job.state.is_active(), JobFiles::of(&visit.app, &job).await?);
        let history = history::of(&visit.app, &job).await?;
        let progress = progress(job, history, &files).await?;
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
    let queue = query::queue(&visit.app, &visit.actor, page.after).await?;
    visit.page(|| cluster_page::queue(queue))
}

pub async fn live_queue(visit: Member, Query(After { after }): Query<After<usize>>) -> Reply {
    live::parts(visit, move |visit| async move {
        let queue = query::queue(&visit.app, &visit.actor, after).await?;
        Ok(Update::new(&visit, || cluster_page::queue_parts(queue)))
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
