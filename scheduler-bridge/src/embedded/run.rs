//! Follows one job from its start to its outcome.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::Interest;
use tokio::net::unix::pipe::Sender;
use tokio::sync::Notify;

use super::supervisor::not_started;
use super::{Embedded, Launch, Stage, State};
use crate::scheduler::{Event, Outcome};

const RETRY: Duration = Duration::from_secs(1);

impl Embedded {
    /// Starts the job, or picks it up if it was started before.
    pub(super) fn begin(&self, state: &mut State, launch: Launch) {
        let (this, job, cancel) = (self.clone(), launch.ticket.job, Arc::new(Notify::new()));
        state.jobs.insert(job, Stage::Started(cancel.clone()));
        self.report(Event::Started { job, at: launch.at, placement: launch.placement.clone() });
        tokio::spawn(async move {
            let outcome = this.follow(&launch, &cancel).await;
            let mut state = this.state();
            state.queue.remove(job);
            this.report(Event::Ended { job, outcome });
            this.start_what_can(&mut state);
        });
    }

    pub(super) async fn follow(&self, launch: &Launch, cancel: &Notify) -> Outcome {
        let job = launch.ticket.job;
        loop {
            match self.try_follow(launch, cancel).await {
                Ok(outcome) => return outcome,
                Err(error) if !self.0.spool.has(job) => return not_started(&error),
                // The job may be running, so its cards stay taken until we know.
                Err(error) => tracing::error!(%job, "cannot follow the job, trying again: {error}"),
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    async fn try_follow(&self, launch: &Launch, cancel: &Notify) -> io::Result<Outcome> {
        if let Some(pipe) = self.0.host.spawn(launch.clone()).await? {
            let pipe = Sender::from_owned_fd(pipe)?;
            loop {
                tokio::select! {
                    broken = pipe.ready(Interest::ERROR) => break broken.map(drop)?,
                    () = cancel.notified() => {
                        self.0.host.signal(launch.ticket.job).await.inspect_err(|_| cancel.notify_one())?;
                    }
                }
            }
        }
        self.0.spool.outcome(launch)
    }
}
