//! The embedded executor: a queue in memory, and for each running job a supervisor process and a sandbox.

mod current;
mod hardware;
mod probe;
mod queue;
mod run;
mod sandbox;
mod sensors;
mod spool;
pub mod steps;
mod supervisor;

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

pub use current::Current;
pub(crate) use hardware::system_program;
pub use hardware::{Device, HardwareError, Machine, detect, missing_device_node};
use queue::{Queue, Start};
pub use sandbox::LOGIN_FOLDER;
pub(crate) use sandbox::{SYSTEM, SYSTEM_PATH};
use spool::Orders;
pub(crate) use spool::{Launch, Spool};
pub(crate) use supervisor::{Cgroups, Supervisor, clear};
use tokio::sync::{mpsc, watch};

use crate::host::{Host, Worker};
use crate::network::{Access, Index};
use crate::scheduler::{Cancel, CardReading, Conditions, Event, Outage, Outlook, PastUse, Run, Scheduler, Ticket};
use crate::units::{JobId, MebiBytes, Minutes};

/// The passing of time alone can let a job start, as when maintenance ends.
const TICK: Duration = Duration::from_secs(1);
/// A forecast stands for this many times as long as it took to make, so a long queue slows nothing down.
const FORECAST_REST: u32 = 50;
const LONG_QUEUE: usize = 10_000;
const MAX_IDLE: usize = 8;
const JOINING: &str = "Joining the queue";

#[derive(Clone)]
pub struct Embedded(Arc<Shared>);

struct Shared {
    machine: Current,
    host: Host,
    spool: Spool,
    clock: fn() -> i64,
    events: mpsc::UnboundedSender<Event>,
    state: Mutex<State>,
    probing: tokio::sync::Mutex<()>,
}

struct State {
    queue: Queue,
    /// The jobs that have left the queue, until they are forgotten.
    jobs: HashMap<JobId, Stage>,
    conditions: Conditions,
    readings: Vec<CardReading>,
    forecast: Forecast,
    fault: Option<String>,
    resumed: bool,
    foresight_rest: Option<Instant>,
    /// Supervisors whose jobs are over. Forking a new one costs a fifteenth of a short job.
    idle: VecDeque<Worker>,
}

enum Stage {
    Started(watch::Sender<Orders>),
    Withdrawn,
}

#[derive(Default)]
struct Forecast {
    turns: Arc<[JobId]>,
    outlooks: HashMap<JobId, Outlook>,
    /// Until when it stands, whatever changes.
    rest: Option<Instant>,
    current: bool,
}

impl State {
    fn access(&self, ticket: &Ticket) -> Access {
        let permits = self.conditions.permits.iter().filter(|(user, project, _)| {
            project.as_ref().map_or(*user == ticket.owner.id, |project| *project == ticket.needs.account)
        });
        let index = self.conditions.package_index.as_ref().and_then(|url| Index::for_job(url, &ticket.script));
        let permits = permits.map(|(.., permit)| permit.clone()).chain(index.as_ref().map(Index::permit)).collect();
        Access { internet: self.conditions.internet, permits, index }
    }

    fn rest(&mut self, worker: Worker) {
        self.idle.push_back(worker);
        self.idle.drain(..self.idle.len().saturating_sub(MAX_IDLE));
    }

    fn order(&self, job: JobId, change: impl FnOnce(&mut Orders)) {
        if let Some(Stage::Started(orders)) = self.jobs.get(&job) {
            orders.send_if_modified(|orders| {
                let before = orders.clone();
                change(orders);
                *orders != before
            });
        }
    }

    /// Those that admins have decided, and the cards in trouble.
    fn gather_outages(&mut self) {
        let troubles = self.readings.iter().filter_map(|each| {
            let reason = format!("GPU {} {}", each.card, each.trouble.as_ref()?);
            Some(Outage { node: None, card: Some(each.card), window: None, reason })
        });
        self.queue.outages = self.conditions.outages.iter().cloned().chain(troubles).collect();
    }

    fn forecast(&mut self, now: i64) -> &Forecast {
        let began = Instant::now();
        if !self.forecast.current && self.forecast.rest.is_none_or(|rest| rest <= began) {
            let all: Vec<_> = self.queue.forecast(now).collect();
            let (turns, outlooks) = (all.iter().map(|(job, _)| *job).collect(), all.into_iter().collect());
            self.forecast = Forecast { turns, outlooks, rest: None, current: true };
            self.forecast.rest = Some(began + FORECAST_REST * began.elapsed());
        }
        &self.forecast
    }
}

impl Embedded {
    /// Picks up the jobs that were running when the portal last stopped, and tries the sandbox.
    /// `clock` gives Unix seconds.
    pub async fn start(
        machine: Current,
        host: Host,
        data_dir: &Path,
        clock: fn() -> i64,
    ) -> io::Result<(Self, mpsc::UnboundedReceiver<Event>)> {
        let (events, receiver) = mpsc::unbounded_channel();
        let (jobs, conditions, readings, forecast, fault, resumed, foresight_rest, idle) = Default::default();
        let state = Mutex::new(State {
            queue: Queue::new(&machine),
            jobs,
            conditions,
            readings,
            forecast,
            fault,
            resumed,
            foresight_rest,
            idle,
        });
        let this = Self(Arc::new(Shared {
            machine,
            host,
            spool: Spool::open(data_dir)?,
            clock,
            events,
            state,
            probing: Default::default(),
        }));
        for launch in this.0.spool.launches()?.into_iter().filter(|launch| launch.start.ticket.job != probe::JOB) {
            let mut state = this.state();
            state.queue.occupy(launch.start.clone());
            this.begin(&mut state, launch);
        }
        this.watch_cards().await;
        this.watch_sandbox().await;
        let ticking = this.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(TICK).await;
                ticking.start_what_can(&mut ticking.state());
            }
        });
        Ok((this, receiver))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn now(&self) -> i64 {
        (self.0.clock)()
    }

    fn report(&self, event: Event) {
        // Nobody listens only while the portal stops, and the spool tells its next run.
        let _ = self.0.events.send(event);
    }

    /// Follows every change to the queue.
    fn start_what_can(&self, state: &mut State) {
        state.forecast.current = false;
        while state.resumed
            && state.fault.is_none()
            && let Some(start) = state.queue.start_next(self.now())
        {
            let access = state.access(&start.ticket);
            self.begin(state, self.launch(start, access));
        }
    }

    fn launch(&self, start: Start, access: Access) -> Launch {
        let machine = &self.0.machine;
        let devices = start.placement.cards.iter().filter_map(|card| machine.devices.get(*card as usize)).cloned();
        let cpus = machine.cpus_for(&start.placement.node, &start.cores);
        Launch { devices: devices.collect(), cpus, bounds: machine.site.bounds(), access, start }
    }
}

/// Every call is safe to repeat, and an event may be reported again after a restart, until the job is forgotten.
impl Embedded {
    /// Tells what is on record, once all waiting jobs have been submitted. None starts before. A run that the scheduler
    /// does not know is reported as ended.
    pub fn resume(&self, running: &[Run], past: &[PastUse]) {
        let mut state = self.state();
        past.iter().for_each(|past| state.queue.note(past));
        for run in running.iter().filter(|run| !state.jobs.contains_key(&run.job)) {
            self.report(Event::Ended { run: *run, outcome: spool::lost() });
        }
        state.resumed = true;
        self.start_what_can(&mut state);
    }

    /// It also takes the site's rules anew. Jobs that wait keep the terms on which they were admitted.
    pub fn set_conditions(&self, conditions: Conditions) {
        let mut state = self.state();
        state.queue.follow(&self.0.machine.site);
        state.conditions = conditions;
        state.gather_outages();
        for (ticket, _) in state.queue.running() {
            state.order(ticket.job, |orders| orders.access = Some(state.access(ticket)));
        }
        self.start_what_can(&mut state);
    }

    /// A ticket for a job that still waits replaces the earlier one.
    pub fn submit(&self, tickets: Vec<Ticket>) {
        let mut state = self.state();
        for ticket in tickets {
            if !state.jobs.contains_key(&ticket.job) {
                state.queue.add(ticket);
            }
        }
        self.start_what_can(&mut state);
    }

    /// Gives back those of the jobs that still wait, with no event.
    pub fn recall(&self, jobs: &[JobId]) {
        let mut state = self.state();
        jobs.iter().for_each(|job| drop(state.queue.take_out(*job)));
        self.start_what_can(&mut state);
    }

    /// Ends jobs. Each is reported as [`Event::Ended`] or, if it had not started, [`Event::Withdrawn`].
    pub fn cancel(&self, jobs: &[(JobId, Cancel)]) {
        let mut state = self.state();
        for &(job, when) in jobs {
            if let Entry::Vacant(stage) = state.jobs.entry(job) {
                stage.insert(Stage::Withdrawn);
                state.queue.take_out(job);
                self.report(Event::Withdrawn { job });
            } else if when == Cancel::Always {
                state.order(job, |orders| orders.cancel = true);
            }
        }
        self.start_what_can(&mut state);
    }

    /// Changes the time limit of a running job. One that has run for longer already is stopped.
    pub fn set_time_limit(&self, job: JobId, limit: Minutes) {
        let mut state = self.state();
        state.queue.set_time_limit(job, limit);
        state.order(job, |orders| orders.limit = Some(limit));
    }

    /// The run's end is on record, so what is kept about it can go.
    pub fn forget(&self, job: JobId) {
        if let Err(error) = self.0.spool.remove(job) {
            tracing::warn!(%job, "cannot clear the spool: {error}");
        }
        self.state().jobs.remove(&job);
    }
}

impl Scheduler for Embedded {
    fn outlook(&self, job: JobId) -> Outlook {
        let mut state = self.state();
        match state.jobs.get(&job) {
            Some(Stage::Started(_)) => Outlook { reason: "About to start".into(), start: Some(self.now()) },
            Some(Stage::Withdrawn) => Outlook::unplanned("Being cancelled"),
            None if state.fault.is_some() => Outlook::unplanned("No job can start until an admin mends the machine"),
            None => {
                state.forecast(self.now()).outlooks.get(&job).cloned().unwrap_or_else(|| Outlook::unplanned(JOINING))
            }
        }
    }

    fn foresee(&self, ticket: Ticket) -> Outlook {
        let (mut state, job, began) = (self.state(), JobId(i64::MAX), Instant::now());
        // Behind a very long queue, the last job's outlook stands in while this rests.
        if state.foresight_rest.is_some_and(|rest| began < rest) {
            let forecast = state.forecast(self.now());
            return forecast
                .turns
                .last()
                .and_then(|last| forecast.outlooks.get(last))
                .cloned()
                .unwrap_or_else(|| Outlook::unplanned(JOINING));
        }
        state.queue.add(Ticket { job, ..ticket });
        let found = state.queue.forecast(self.now()).find(|(each, _)| *each == job);
        state.queue.take_out(job);
        state.foresight_rest = (state.queue.len() > LONG_QUEUE).then(|| began + FORECAST_REST * began.elapsed());
        found.map_or_else(|| Outlook::unplanned(JOINING), |(_, outlook)| outlook)
    }

    fn turns(&self) -> Arc<[JobId]> {
        self.state().forecast(self.now()).turns.clone()
    }

    fn peak_memory(&self, job: JobId) -> Option<MebiBytes> {
        self.0.spool.outcome(job).ok()?.peak_memory
    }

    fn readings(&self) -> Vec<CardReading> {
        self.state().readings.clone()
    }

    fn fault(&self) -> Option<String> {
        self.state().fault.clone()
    }
}

/// The portal's allocator turns huge pages off for its process, and all that it starts would inherit that.
pub fn allow_huge_pages() {
    let _ = rustix::thread::disable_transparent_huge_pages(false);
}
