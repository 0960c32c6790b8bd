//! Follows one job from its start to its outcome.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::unix::pipe::Sender;
use tokio::sync::watch;

use super::supervisor::not_started;
use super::{Embedded, Launch, Orders, Stage, Start, State};
use crate::scheduler::{Event, JobState, Outcome};

const RETRY: Duration = Duration::from_secs(1);

impl Embedded {
    /// Starts the job, or picks it up if it was started before.
    pub(super) fn begin(&self, state: &mut State, launch: Launch) {
        let (this, run, (orders, given)) = (self.clone(), launch.start.ticket.run(), watch::channel(Orders::default()));
        state.jobs.insert(run.job, Stage::Started(orders));
        tokio::spawn(async move {
            let Start { at, placement, ticket, .. } = &launch.start;
            // Only once there is a record, so that a job which is known to run can be picked up.
            let started = || this.report(Event::Started { run, at: *at, placement: placement.clone() });
            let followed = this.follow(&launch, given, &started).await;
            // If an empty job cannot start in its place either, the rest of the queue would fail after this one.
            let fault = match &followed {
                Ok(outcome) if outcome.state != JobState::Failed || outcome.exit_code.is_some() => None,
                _ => this.probe(Some(&launch)).await,
            };
            let outcome = match (followed, fault) {
                (Ok(outcome), None) => outcome,
                (Err(error), None) => {
                    started();
                    not_started(&error)
                }
                (Ok(outcome), Some(fault)) => {
                    this.suspend(&mut this.state(), fault);
                    Outcome {
                        state: if outcome.elapsed_seconds == 0 { JobState::Requeued } else { outcome.state },
                        ..outcome
                    }
                }
                (Err(_), Some(fault)) => {
                    let mut state = this.state();
                    state.jobs.remove(&run.job);
                    state.queue.finish(run.job, 0);
                    state.queue.add(ticket.clone());
                    return this.suspend(&mut state, fault);
                }
            };
            let mut state = this.state();
            state.queue.finish(run.job, outcome.elapsed_seconds);
            this.report(Event::Ended { run, outcome });
            this.start_what_can(&mut state);
        });
    }

    /// Fails only if nothing was started. `started` is called at least once otherwise.
    pub(super) async fn follow(
        &self,
        launch: &Launch,
        mut orders: watch::Receiver<Orders>,
        started: &(impl Fn() + Sync),
    ) -> io::Result<Outcome> {
        let job = launch.start.ticket.job;
        loop {
            match self.try_follow(launch, &mut orders, started).await {
                // The job may be running, so its cards stay taken until we know.
                Err(error) if self.0.spool.has(job) => tracing::error!(%job, "cannot follow the job: {error}"),
                outcome => return outcome,
            }
            orders.mark_changed();
            tokio::time::sleep(RETRY).await;
        }
    }

    async fn try_follow(
        &self,
        launch: &Launch,
        orders: &mut watch::Receiver<Orders>,
        started: &(impl Fn() + Sync),
    ) -> io::Result<Outcome> {
        let (job, idle) = (launch.start.ticket.job, self.state().idle.pop_front());
        let (pipe, worker) = self.0.host.spawn(launch.clone(), idle).await?;
        started();
        if let Some(mut pipe) = pipe.map(Sender::from_owned_fd).transpose()? {
            loop {
                tokio::select! {
                    broken = pipe.ready(Interest::ERROR) => break broken.map(drop)?,
                    Ok(()) = orders.changed() => {}
                }
                // The first line break ends whatever a killed portal left half written.
                let line = format!("\n{}\n", serde_json::to_string(&*orders.borrow_and_update())?);
                if pipe.write_all(line.as_bytes()).await.is_err() {
                    pipe.ready(Interest::ERROR).await?;
                }
            }
        }
        self.state().rest(worker);
        let outcome = self.0.spool.outcome(job)?;
        if (outcome.state == JobState::NodeFail || self.0.spool.has_scratch(job))
            && let Err(error) = self.0.host.clear(job).await
        {
            tracing::warn!(%job, "cannot remove the job's scratch folder: {error}");
        }
        Ok(outcome)
    }
}
