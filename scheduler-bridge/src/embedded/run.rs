//! Follows one job from its start to its outcome.

use std::io;
use std::time::Duration;

use tokio::io::Interest;
use tokio::net::unix::pipe::Sender;
use tokio::sync::watch;

use super::supervisor::not_started;
use super::{Embedded, Launch, Order, Stage, State};
use crate::scheduler::{Event, Outcome};

const RETRY: Duration = Duration::from_secs(1);

impl Embedded {
    /// Starts the job, or picks it up if it was started before.
    pub(super) fn begin(&self, state: &mut State, launch: Launch) {
        let (this, job, (orders, given)) = (self.clone(), launch.ticket.job, watch::channel(Order::None));
        state.jobs.insert(job, Stage::Started(orders));
        self.report(Event::Started { job, at: launch.at, placement: launch.placement.clone() });
        tokio::spawn(async move {
            let outcome = this.follow(&launch, given).await;
            let mut state = this.state();
            state.queue.remove(job);
            this.report(Event::Ended { job, outcome });
            this.start_what_can(&mut state);
        });
    }

    pub(super) async fn follow(&self, launch: &Launch, mut orders: watch::Receiver<Order>) -> Outcome {
        let job = launch.ticket.job;
        loop {
            match self.try_follow(launch, &mut orders).await {
                Ok(outcome) => return outcome,
                Err(error) if !self.0.spool.has(job) => return not_started(&error),
                // The job may be running, so its cards stay taken until we know.
                Err(error) => tracing::error!(%job, "cannot follow the job, trying again: {error}"),
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    async fn try_follow(&self, launch: &Launch, orders: &mut watch::Receiver<Order>) -> io::Result<Outcome> {
        if let Some(pipe) = self.0.host.spawn(launch.clone()).await? {
            let pipe = Sender::from_owned_fd(pipe)?;
            loop {
                tokio::select! {
                    broken = pipe.ready(Interest::ERROR) => break broken.map(drop)?,
                    Ok(()) = orders.changed() => {
                        let order = *orders.borrow();
                        self.0.host.signal(launch.ticket.job, order).await.inspect_err(|_| orders.mark_changed())?;
                    }
                }
            }
        }
        self.0.spool.outcome(launch)
    }
}
