//! What the passing of time brings about. Each chore finds its work in the database, so none is lost to a restart,
//! and writes only if there is any.

use std::time::Duration;

use crate::accounts::standing;
use crate::app::App;
use crate::error::Result;
use crate::jobs::requeue;
use crate::projects::warnings;
use crate::usage::{statement, totals};
use crate::workloads::benchmarks;
use crate::{clock, exceptions, mail};

const TURN: Duration = Duration::from_secs(1);

pub async fn end_what_is_over(app: &App, now: i64) -> Result {
    standing::expire_due(app, now)
        .await
        .and(exceptions::expire_due(app, now).await)
        .and(requeue::fund_due(app, now).await)
}

/// One that fails holds up no other, and is tried again in the next turn.
async fn write_letters(app: &App, now: i64) -> Result {
    let outcomes = [
        mail::jobs::send_due(app, now).await,
        warnings::send_due(app, now).await,
        exceptions::remind_due(app, now).await,
        mail::digest::send_if_due(app, now).await,
        statement::send_due(app, now).await,
    ];
    outcomes.into_iter().collect()
}

async fn repeat<F: Future<Output = Result>>(chore: impl Fn(i64) -> F) {
    loop {
        if let Err(error) = chore(clock::now()).await {
            tracing::error!("a chore failed: {error:#}");
        }
        tokio::time::sleep(TURN).await;
    }
}

/// Letters quote logs, which may be slow to read, so nothing that must end on time waits for them.
pub async fn run(app: App) {
    tokio::join!(
        repeat(|now| end_what_is_over(&app, now)),
        repeat(|now| write_letters(&app, now)),
        repeat(|_| benchmarks::gather(&app)),
        repeat(|_| totals::catch_up(&app.db))
    );
}
