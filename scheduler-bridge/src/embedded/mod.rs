//! The embedded executor: a queue in memory, and for each running job a supervisor process and a sandbox.

mod hardware;
mod init;
mod probe;
mod queue;
mod run;
mod sandbox;
mod spool;
mod supervisor;

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use hardware::{Device, HardwareError, Machine, detect};
pub use init::init;
use queue::{Queue, Wait};
pub(crate) use spool::{Launch, Order, Orders, Spool};
pub use supervisor::supervise;
use tokio::sync::{mpsc, watch};

use crate::host::Host;
use crate::scheduler::{Cancel, Event, Placement, Scheduler, Ticket};
use crate::units::{JobId, Minutes};

#[derive(Clone)]
pub struct Embedded(Arc<Shared>);

struct Shared {
    machine: Machine,
    host: Host,
    spool: Spool,
    clock: fn() -> i64,
    events: mpsc::UnboundedSender<Event>,
    state: Mutex<State>,
}

struct State {
    queue: Queue,
    /// Every job from its submission until it is forgotten.
    jobs: HashMap<JobId, Stage>,
    fault: Option<String>,
}

enum Stage {
    Waiting(Box<Ticket>),
    Started(watch::Sender<Order>),
    Withdrawn,
}

impl Embedded {
    /// Picks up the jobs that were running when the portal last stopped, and tries the sandbox.
    /// `clock` gives Unix seconds.
    pub async fn start(
        machine: Machine,
        host: Host,
        data_dir: &Path,
        clock: fn() -> i64,
    ) -> io::Result<(Self, mpsc::UnboundedReceiver<Event>)> {
        let (events, receiver) = mpsc::unbounded_channel();
        let state = Mutex::new(State { queue: Queue::new(&machine), jobs: HashMap::new(), fault: None });
        let this = Self(Arc::new(Shared { machine, host, spool: Spool::open(data_dir)?, clock, events, state }));
        for launch in this.0.spool.launches()?.into_iter().filter(|launch| launch.ticket.job != probe::JOB) {
            let mut state = this.state();
            state.queue.occupy(
                launch.ticket.job,
                launch.ticket.needs.clone(),
                launch.ticket.caps.clone(),
                launch.placement.clone(),
            );
            this.begin(&mut state, launch);
        }
        this.watch_sandbox().await;
        Ok((this, receiver))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn report(&self, event: Event) {
        // Nobody listens only while the portal stops, and the spool tells its next run.
        let _ = self.0.events.send(event);
    }

    fn start_what_can(&self, state: &mut State) {
        if state.fault.is_some() {
            return;
        }
        for (job, placement) in state.queue.pass() {
            if let Some(Stage::Waiting(ticket)) = state.jobs.remove(&job) {
                self.begin(state, self.launch(*ticket, placement));
            }
        }
    }

    fn launch(&self, ticket: Ticket, placement: Placement) -> Launch {
        let Machine { site, devices } = &self.0.machine;
        let devices = placement.cards.iter().filter_map(|card| devices.get(*card as usize)).cloned().collect();
        Launch { ticket, placement, devices, read_only: site.read_only.clone(), at: (self.0.clock)() }
    }

    fn withdraw_one(&self, state: &mut State, job: JobId) {
        state.jobs.insert(job, Stage::Withdrawn);
        state.queue.remove(job);
        self.report(Event::Withdrawn { job });
    }
}

/// Only the latest order counts, and none undoes a cancel.
fn give(orders: &watch::Sender<Order>, order: Order) {
    orders.send_if_modified(|last| *last != Order::Cancel && std::mem::replace(last, order) != order);
}

impl Scheduler for Embedded {
    fn submit(&self, tickets: Vec<Ticket>) {
        let mut state = self.state();
        let mut changed = false;
        for ticket in tickets {
            if state
                .jobs
                .get(&ticket.job)
                .is_none_or(|stage| matches!(stage, Stage::Waiting(old) if old.caps != ticket.caps))
            {
                state.queue.add(ticket.job, ticket.needs.clone(), ticket.caps.clone());
                state.jobs.insert(ticket.job, Stage::Waiting(Box::new(ticket)));
                changed = true;
            }
        }
        if changed {
            self.start_what_can(&mut state);
        }
    }

    fn cancel(&self, jobs: &[(JobId, Cancel)]) {
        let mut state = self.state();
        for (job, when) in jobs {
            match state.jobs.get(job) {
                Some(Stage::Started(orders)) if *when == Cancel::Always => give(orders, Order::Cancel),
                Some(Stage::Started(_) | Stage::Withdrawn) => {}
                Some(Stage::Waiting(_)) | None => self.withdraw_one(&mut state, *job),
            }
        }
        self.start_what_can(&mut state);
    }

    fn set_time_limit(&self, job: JobId, limit: Minutes) {
        if let Some(Stage::Started(orders)) = self.state().jobs.get(&job) {
            give(orders, Order::Limit(limit));
        }
    }

    fn forget(&self, job: JobId) {
        if let Err(error) = self.0.spool.remove(job) {
            tracing::warn!(%job, "cannot clear the spool: {error}");
        }
        self.state().jobs.remove(&job);
    }

    fn waiting_reason(&self, job: JobId) -> String {
        let state = self.state();
        let words = match (state.jobs.get(&job), state.queue.reason(job)) {
            _ if state.fault.is_some() => "The sandbox is not working; an admin must mend it",
            (None | Some(Stage::Started(_)), _) => "About to start",
            (Some(Stage::Withdrawn), _) => "Being cancelled",
            (_, Err(cap)) => &cap.reason,
            (_, Ok(Wait::Gpus)) => "Waiting for GPUs to come free",
            (_, Ok(Wait::Cpus)) => "Waiting for CPUs to come free",
            (_, Ok(Wait::Memory)) => "Waiting for memory to come free",
            (_, Ok(Wait::EarlierJobs)) => "Waiting behind earlier jobs",
            (_, Ok(Wait::NoSuchNode)) => "No node has the hardware for it any more; cancel it and submit again",
        };
        words.into()
    }

    fn fault(&self) -> Option<String> {
        self.state().fault.clone()
    }
}
